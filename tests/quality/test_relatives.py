"""Every planted duplicate and wrong parent is found at 1% of errors, and no other."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import scalegk as sk
from tests import populations
from tests.populations import cross, dataset, doubled_haploids, failures, mistyped, pairs, wrong_parents


@pytest.mark.parametrize("seed", range(2))
def test_a_selected_herd(seed):
    random = np.random.default_rng(seed)
    x, parents, duplicates, true_parents = populations.plant_faults(random, populations.herd(random))
    x = mistyped(random, x)
    checked = sk.qc(dataset(x, parents))
    assert pairs(checked) == duplicates
    assert not pairs(checked, duplicate=False)
    assert wrong_parents(checked) == true_parents
    assert len(failures(checked)) == len(duplicates)
    assert set(failures(checked, "variant").values()) <= {"monomorphic"}

    common = x[:, checked["variant_maf"].values >= 0.05]
    true_links = checked.isel(links=checked["link_passed"].values)
    offspring, parent = (
        common[[int(name[1:]) for name in true_links[key].values]] for key in ("link_id", "link_parent")
    )
    gaps = np.abs(offspring - parent)
    assert_allclose(true_links["link_conflict_rate"], np.sum(gaps == 2, axis=1) / np.sum(gaps >= 0, axis=1))
    first, second = (common[int(checked[key].values[0][1:])] for key in ("pair_id", "pair_other_id"))
    assert_allclose(checked["pair_concordance"][0], np.sum(first == second) / np.sum(first + second >= 0))


@pytest.mark.parametrize("kind", ["two chips", "tetraploid", "dosages"])
def test_other_calls(kind):
    random = np.random.default_rng(5)
    ploidy = 4 if kind == "tetraploid" else 2
    animals = populations.herd(random, generations=3, markers=6000, ploidy=ploidy)
    x, parents, duplicates, true_parents = populations.plant_faults(random, animals)
    x = mistyped(random, x, ploidy=ploidy)
    on_small_chip = np.arange(len(x)) % 3 == 0
    if kind == "two chips":
        x[np.ix_(on_small_chip, np.arange(6000) % 3 > 0)] = np.nan
    if kind == "dosages":
        x = np.clip(x + random.normal(0, 0.06, x.shape), 0, 2).round(2)
    checked = sk.qc(dataset(x, parents, ploidy=ploidy, variable="call_dosage"))
    assert pairs(checked) == duplicates
    assert wrong_parents(checked) == true_parents
    assert len(failures(checked)) == len(duplicates)
    assert set(failures(checked, "variant").values()) <= {"monomorphic"}
    assert np.array_equal(checked["sample_chip"], 1 + on_small_chip * (kind == "two chips"))


@pytest.mark.parametrize("kind", ["low coverage", "deep coverage", "uncertain heterozygotes", "filled by the mean"])
def test_uncertain_dosages_make_no_false_duplicate(kind):
    random = np.random.default_rng(6)
    x = populations.herd(random, generations=2).x
    x = np.vstack([x, x[[3, 150]]])
    x = {
        "low coverage": populations.sequenced(random, x, depth=0.3),
        "deep coverage": populations.sequenced(random, x, depth=12),
        "uncertain heterozygotes": np.where(x == 1, random.uniform(0.7, 0.85, x.shape), x),
        "filled by the mean": np.where(random.random(x.shape) < 0.1, x.mean(axis=0), x),
    }[kind]
    checked = sk.qc(dataset(x, variable="call_dosage"), runtime=sk.Runtime(tile_size=64))
    assert pairs(checked) == (set() if kind == "low coverage" else {("s3", "s200"), ("s150", "s201")})


def test_two_samples_with_fractional_dosages_can_be_copies():
    random = np.random.default_rng(7)
    x = populations.sequenced(random, populations.herd(random, generations=1).x[[*range(100), 0]], depth=20)
    assert pairs(sk.qc(dataset(x[[0, 100]], variable="call_dosage"))) == {("s0", "s1")}


@pytest.mark.parametrize(("name", "has_sexes"), [("X", False), ("30", True)])
def test_a_sex_chromosome_makes_no_conflict_and_shows_swapped_parents(name, has_sexes):
    random = np.random.default_rng(6)
    animals = populations.herd(random, generations=2, with_x=True)
    animals.parents[150] = animals.parents[150, ::-1]
    sire, dam = (f"s{parent}" for parent in animals.parents[150])
    given = animals.sex.copy()
    given[161] = 1
    checked = sk.qc(
        dataset(mistyped(random, animals.x), animals.parents, given if has_sexes else None, last_contig=name)
    )
    assert wrong_parents(checked) == {("s150", "sire"): dam, ("s150", "dam"): sire}
    assert set(checked["link_reason"].values) == {"", "sire and dam are swapped"}
    assert np.array_equal(checked["sample_genetic_sex"], np.array(["", "male", "female"])[animals.sex])
    assert np.array_equal(checked["variant_autosomal"], np.arange(4000) < 3800)
    assert checked["sample_passed"].all()
    assert checked["variant_passed"].all()


def test_two_samples_that_have_changed_places():
    random = np.random.default_rng(7)
    animals = populations.herd(random, generations=2)
    x = mistyped(random, animals.x)
    x[[110, 190]] = x[[190, 110]]
    expected = {
        (f"s{sample}", role): f"s{parent}"
        for sample, other in ((110, 190), (190, 110))
        for role, parent in zip(("sire", "dam"), animals.parents[other], strict=True)
    }
    assert wrong_parents(sk.qc(dataset(x, animals.parents))) == expected


def test_no_one_is_suggested_where_the_true_sire_is_no_sample():
    """The offspring's dam, its own offspring and its duplicate have no opposing homozygotes with it either."""
    random = np.random.default_rng(8)
    animals = populations.herd(random, generations=3)
    child = animals.parents[-1, 0]
    true_sire = animals.parents[child, 0]
    x = mistyped(random, np.vstack([animals.x, animals.x[child]]))
    x[true_sire] = np.nan
    parents = np.vstack([animals.parents, [-1, -1]])
    parents[child] = np.setdiff1d(np.arange(0, 100, 2), parents)[0], -1
    parents[-3, 0] = -1  # an offspring that is not recorded as one
    checked = sk.qc(dataset(x, parents))
    assert wrong_parents(checked) == {(f"s{child}", "sire"): ""}
    assert set(checked["link_reason"].values[checked["link_parent"] == f"s{true_sire}"]) == {
        "not tested: too few shared calls"
    }


def lines_and_crosses(random):
    """Twelve inbred parents, six families of ten doubled haploids, and an F1 and an F2 of the first two parents."""
    inbreds = np.repeat(populations.founders(random, 12, 4000, ploidy=1), 2, axis=1)
    hybrids = cross(random, inbreds[::2], inbreds[1::2])
    lines = doubled_haploids(random, np.repeat(hybrids, 10, axis=0))
    haplotypes = np.concatenate([inbreds, lines, hybrids[:1], cross(random, hybrids[:1], hybrids[:1])])
    parents = np.vstack([np.full((12, 2), -1), np.repeat(np.arange(12).reshape(6, 2), 10, axis=0), [[0, 1], [0, 1]]])
    return haplotypes.sum(axis=1).astype(float), parents


def test_inbred_lines_are_tested_against_both_parents():
    random = np.random.default_rng(9)
    x, parents = lines_and_crosses(random)
    parents[15, 0] = 6
    parents[40, 1] = 0
    parents[60, 1] = -1
    checked = sk.qc(dataset(mistyped(random, x), parents))
    assert wrong_parents(checked) == {("s15", "sire"): "s0", ("s40", "dam"): "s5"}
    assert checked["link_reason"].values[checked["link_id"] == "s60"] == "not tested: an inbred line needs both parents"
    assert checked["sample_passed"].all()
    assert not checked.sizes["pairs"]
    assert set(failures(checked, "variant").values()) <= {"monomorphic"}


def test_near_isogenic_lines_are_no_duplicates():
    random = np.random.default_rng(10)
    x, _ = lines_and_crosses(random)
    backcrossed = x[[0, 0, 0]]
    for line, start in zip(backcrossed[:2], (300, 2500), strict=True):
        line[start : start + 80] = x[1, start : start + 80]  # 2% of the genome, which differs at 0.7% of the markers
    x = mistyped(random, np.vstack([x[:72], backcrossed]))
    shuffled = dataset(x).isel(variants=random.permutation(4000))
    checked = sk.qc(shuffled)
    assert pairs(checked) == {("s0", "s74")}
    assert pairs(checked, duplicate=False) >= {("s0", "s72"), ("s0", "s73"), ("s72", "s74"), ("s73", "s74")}
    assert len(failures(checked)) == 1
    assert sk.qc(shuffled, keep_duplicates=True)["sample_passed"].all()

    without_map = sk.qc(shuffled.drop_vars(["variant_contig", "variant_position"]))
    assert ("s0", "s74") in pairs(without_map)
    assert without_map["sample_passed"].all()


def test_no_line_of_a_narrow_cross_is_lost_on_a_thin_map():
    """The parents of the first thirty lines differ only on parts of five chromosomes."""
    random = np.random.default_rng(13)
    inbreds = np.repeat(populations.founders(random, 62, 1600, ploidy=1), 2, axis=1)
    is_shared = (np.arange(1600) >= 400) | (np.arange(1600) % 80 >= 40)
    inbreds[1][:, is_shared] = inbreds[0][:, is_shared]
    family = doubled_haploids(random, cross(random, inbreds[[0] * 30], inbreds[[1] * 30]))
    checked = sk.qc(dataset(mistyped(random, np.concatenate([family, inbreds[2:], inbreds[-1:]]).sum(axis=1))))
    assert failures(checked) == {"s90": "duplicate of s89"}
    assert len(pairs(checked, duplicate=False)) > 30


def test_full_sibs_are_kept_where_two_chips_share_only_one_region():
    random = np.random.default_rng(14)
    x = populations.herd(random, generations=2).x
    x[::2, :1960] = x[1::2, 2040:] = np.nan
    checked = sk.qc(dataset(mistyped(random, x)))
    assert checked.sizes["pairs"]
    assert checked["sample_passed"].all()


def test_errors_at_fixed_markers_are_allowed_for_among_few_samples():
    """There any wrong call makes its marker a common one."""
    random = np.random.default_rng(15)
    adults = populations.founders(random, 3, 4000, frequency=random.beta(0.25, 0.9, 4000))
    x = np.concatenate([adults, cross(random, adults[[0, 0]], adults[[1, 1]])]).sum(axis=1)
    parents = np.array([[-1, -1]] * 3 + [[0, 1], [2, 1]])
    assert wrong_parents(sk.qc(dataset(mistyped(random, x), parents))).keys() == {("s4", "sire")}
    assert pairs(sk.qc(dataset(mistyped(random, x[[0, 0]])))) == {("s0", "s1")}
    assert not sk.qc(dataset(mistyped(random, x[3:]))).sizes["pairs"]


def test_poor_calls_do_not_fail_every_parent(caplog):
    random = np.random.default_rng(16)
    animals = populations.herd(random, generations=2)
    animals.parents[150, 0] = np.setdiff1d(np.arange(0, 100, 2), animals.parents)[0]
    assert wrong_parents(sk.qc(dataset(mistyped(random, animals.x, 0.04), animals.parents))).keys() == {
        ("s150", "sire")
    }
    sk.qc(dataset(mistyped(random, animals.x, 0.15), animals.parents))
    assert "200 of 200 links to a parent fail" in caplog.text


def test_a_pedigree_of_sires_alone_gets_the_sire_and_not_the_dam():
    random = np.random.default_rng(17)
    animals = populations.herd(random, generations=2, markers=2000)
    true_sire = animals.parents[110, 0]
    animals.parents[:, 1] = -1
    animals.parents[110, 0] = animals.parents[190, 0]
    checked = sk.qc(dataset(mistyped(random, animals.x), animals.parents))
    assert wrong_parents(checked) == {("s110", "sire"): f"s{true_sire}"}


def test_no_forebear_is_suggested_for_the_parent_of_a_selfed_plant():
    random = np.random.default_rng(18)
    plants = [populations.founders(random, 20, 2000)]
    for _ in range(3):
        plants.append(cross(random, plants[-1], plants[-1]))
    parents = np.maximum(np.arange(80) - 20, -1)[:, None].repeat(2, axis=1)
    parents[[25, 70]] += 1
    checked = sk.qc(dataset(mistyped(random, np.concatenate(plants).sum(axis=1)), parents))
    expected = {"s25": "s5", "s70": ""}
    assert wrong_parents(checked) == {(name, role): expected[name] for name in expected for role in ("sire", "dam")}


def test_a_tester_s_rare_alleles_pass_among_lines_and_two_loci_in_one_do_not():
    random = np.random.default_rng(19)
    inbreds = np.repeat(populations.founders(random, 300, 2000, ploidy=1), 2, axis=1)
    x = np.concatenate([inbreds, cross(random, inbreds[[0] * 30], inbreds[1:31])]).sum(axis=1)
    x[:, 0] = random.integers(2, size=330)
    assert failures(sk.qc(dataset(mistyped(random, x))), "variant") == {"m0": "too many heterozygotes"}


def test_a_testcross_and_many_clones():
    """No two hybrids of one tester have opposing homozygotes. Of forty clones, one stays."""
    random = np.random.default_rng(11)
    inbreds = np.repeat(populations.founders(random, 61, 2000, ploidy=1), 2, axis=1)
    hybrids = cross(random, inbreds[[0] * 60], inbreds[1:])
    x = np.concatenate([inbreds, hybrids, hybrids[[-1] * 40]]).sum(axis=1).astype(float)
    parents = np.full((len(x), 2), -1)
    parents[61:121] = np.column_stack([np.zeros(60), np.arange(1, 61)])
    parents[70, 1] = 30
    checked = sk.qc(dataset(mistyped(random, x), parents))
    assert wrong_parents(checked) == {("s70", "dam"): "s10"}
    assert failures(checked) == {f"s{k}": "duplicate of s120" for k in range(121, 161)}


def test_a_fit_points_them_out(caplog):
    random = np.random.default_rng(12)
    animals = populations.herd(random, generations=2, with_x=True)
    x = mistyped(random, animals.x)

    def warnings_of_fit():
        caplog.clear()
        ds = dataset(x, animals.parents, animals.sex, last_contig="30").assign(y=("samples", np.arange(200.0) % 7))
        sk.fit(ds, traits="y", variances={"additive": 1, "residual": 1}, reliability="none")
        return [message for message in caplog.messages if "scalegk qc" in message]

    assert not warnings_of_fit()
    strangers = np.setdiff1d(np.arange(100), animals.parents)
    x[strangers[0]] = mistyped(random, animals.x[strangers[1]])
    animals.parents[130, 0] = strangers[2]
    of_duplicates, of_parents = warnings_of_fit()
    assert of_duplicates.startswith(f"2 samples have nearly the same calls as another, such as 's{strangers[0]}' and")
    assert f"1 samples conflict with their listed parents, such as 's130' with 's{strangers[2]}'." in of_parents
