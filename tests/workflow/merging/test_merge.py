"""A cohort that is cut into batches merges back to itself, and all that is done is said."""

import os
import shutil
import subprocess
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import scalegk as sk
from scalegk.formats import layout
from scalegk.formats.genotypes import call_chunks
from scalegk.planning.costs import PROCESS_BYTES
from scalegk.workflow.merging import budget
from tests import builders
from tests.batches import cohort, dosages_like, flip, respelt, spelt_calls, table, tiny, write_bed, write_vcf
from tests.populations import mistyped


@pytest.fixture
def store(tmp_path):
    return tmp_path / "cohort.vcz"


@pytest.fixture
def small_chunks(monkeypatch):
    """Cut even a small cohort into several chunks and tiles each way."""
    monkeypatch.setitem(layout.CHUNKS, "variants", 128)
    monkeypatch.setitem(layout.CHUNKS, "samples", 20)
    monkeypatch.setattr(call_chunks, "_CHUNK_VARIANTS", 110)
    monkeypatch.setattr(budget, "_TILE_CALLS", 110 * 40)


def test_batches_and_chips_in_any_format_merge_back(tmp_path, store, scheduler, small_chunks):
    x, ds = cohort()
    parts = [(slice(0, 30), slice(0, 200)), (slice(0, 45), slice(150, 300)), (slice(25, 60), slice(0, 300))]
    first, second, third = (respelt(ds.isel(samples=s, variants=v), seed) for seed, (s, v) in enumerate(parts))
    sk.write_genotypes(third, tmp_path / "third.vcz")
    files = write_bed(first, tmp_path / "first.bed"), write_vcf(second, tmp_path / "second.vcf"), tmp_path / "third.vcz"
    merged = sk.merge(files, store)
    assert_array_equal(dosages_like(merged, ds), x)
    assert_array_equal(merged["variant_id"], ds["variant_id"])
    assert "call_dosage" not in merged
    assert not merged["call_conflict"].any()
    batches = table(store, "batches")
    assert batches[["new_samples", "retyped", "new_variants"]].values.tolist() == [
        [30, 0, 200],
        [15, 30, 100],
        [15, 20, 0],
    ]
    assert_array_equal(batches.new_variants + batches.same + batches.swapped + batches.other_strand, [200, 150, 300])
    assert sorted(path.name for path in tmp_path.iterdir() if path.name.startswith(".")) == []


def test_predictions_are_those_of_the_whole_cohort(store):
    x, ds = cohort(missing=0)
    ds["y"] = "samples", builders.trait(x, {"additive": 1})
    merged = sk.merge([respelt(ds.isel(samples=slice(k, k + 25)), k) for k in (0, 20, 35)], store)
    expected = sk.fit(ds, traits="y")
    for result in (sk.fit(merged, traits="y"), sk.predict(merged, model=expected)):
        values = pd.Series(result["genetic_value"].values[0], result["sample_id"].values)
        assert_allclose(values[ds["sample_id"].values], expected["genetic_value"][0], atol=1e-7)


def test_plink_makes_the_same_calls_and_conflicts(tmp_path, store):
    if not shutil.which("plink1.9"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("plink1.9 is not installed.")
    _, ds = cohort(missing=0.1)
    random = np.random.default_rng(1)
    files = []
    for k, (samples, variants) in enumerate(
        [(slice(35), slice(250)), (slice(25, 60), slice(50, 300)), (slice(20, 40), slice(300))]
    ):
        batch = respelt(ds.isel(samples=samples, variants=variants), k, flipped=0)
        calls = batch["call_genotype"].values
        calls[random.random(calls.shape[:2]) < 0.01] = 0, 1
        calls[random.random(calls.shape[:2]) < 0.1] = -1
        files.append(write_bed(batch, tmp_path / f"batch{k}.bed"))
    (tmp_path / "list").write_text("".join(f"{file.with_suffix('')}\n" for file in files))
    options = ["--merge-list", tmp_path / "list", "--memory", "640", "--out", tmp_path / "plink"]
    subprocess.run(["plink1.9", *options], check=True, capture_output=True)
    merged = sk.merge(files, store)
    assert_array_equal(dosages_like(merged, ds), dosages_like(sk.open_genotypes(tmp_path / "plink.bed"), ds))
    assert table(store, "batches").conflicts.sum() == merged["call_conflict"].sum() > 50


def test_plink2_joins_chromosomes_alike(tmp_path, store, plink2):
    _, ds = cohort()
    files = [
        write_bed(ds.isel(variants=part), tmp_path / f"chr{k}.bed")
        for k, part in enumerate([slice(99), slice(99, 300)])
    ]
    joined = plink2(
        "--bfile",
        files[0].with_suffix(""),
        "--pmerge",
        *(files[1].with_suffix(s) for s in (".bed", ".bim", ".fam")),
        "--make-bed",
    )
    merged = sk.merge(str(tmp_path / "chr*.bed"), store)
    assert_array_equal(dosages_like(merged, ds), dosages_like(sk.open_genotypes(f"{joined}.bed"), ds))
    assert set(table(store, "samples").outcome) == {"new", "joined, with too few calls to check"}


@pytest.mark.parametrize(
    ("first", "second", "outcome", "calls"),
    [
        (("A/G", "0/1"), ("G/A", "0/0"), "alleles swapped", "AG GG"),
        (("A/G", "0/0"), ("C/T", "0/0"), "other strand", "AA GG"),
        (("A/T", "0/0"), ("T/A", "0/0"), "alleles swapped", "AA TT"),
        (("A/G", "0/0"), ("A/C", "1/1"), "other alleles", "AA .."),
        (("A/G", "0/1"), ("G/A/T", "0/2"), "alleles swapped", "AG GT"),
        (("A/G", "0/1"), ("G/0", "0/0"), "alleles swapped", "AG GG"),
        (("A/0", "0/0"), ("G/A", "0/1"), "alleles swapped", "AA AG"),
        (("A/0", "0/0"), ("T/C", "1/1"), "other strand", "AA GG"),
        (("A/0", "0/0"), ("G/0", "0/0"), "alleles swapped", "AA GG"),
        (("A/0", "0/0"), ("A/0", "0/0"), "same alleles", "AA AA"),
        (("0/A", "0/0"), ("A/G", "1/1"), "alleles swapped", "GG GG"),
        (("0/A", "0/1"), ("0/G", "0/0"), "alleles swapped", "AG AA"),
        (("0/0", "./."), ("A/G", "1/1"), "alleles not named", ".. GG"),
        (("A/B", "0/0"), ("B/A", "0/0"), "alleles coded 1/2 or A/B", "AA BB"),
        (("A/AT", "0/0"), ("AT/A", "0/0"), "an insertion for a deletion, or the reverse", "AA .."),
    ],
)
def test_alleles(store, first, second, outcome, calls):
    merged = sk.merge([tiny("a", m1=first), tiny("b", m1=second)], store)
    assert spelt_calls(merged) == [calls]
    assert ["same alleles", *table(store, "variants").outcome[1:]][-1] == outcome


def test_without_names_other_alleles_are_another_variant(store):
    first = tiny("a", _1=("A/G", "0/1"), _2=("A/AT", "0/1"), _3=("C/T", "0/1"))
    second = tiny("b", _1=("A/C", "1/1"), _2=("AT/A", "0/0"), m3=("C/T", "1/1")).assign(contig_id=("contigs", ["chr1"]))
    merged = sk.merge([first, second, second.assign(sample_id=("samples", ["c"]))], store)
    assert spelt_calls(merged) == ["AG .. ..", ".. CC CC", "AAT .. ..", ".. ATAT ATAT", "CT TT TT"]
    assert merged["variant_id"].values[-1] == "m3"
    assert merged["contig_id"].values.tolist() == ["1"]


def test_a_marker_that_a_chip_has_twice_is_not_added_again(store):
    chip = tiny("a", m1=("A/G", "0/0"), m2=("A/G", "1/1")).isel(variants=[0, 0, 1])
    other = tiny("b", m3=("A/G", "0/1"))
    merged = sk.merge([chip, other, chip.assign(sample_id=("samples", ["c"]))], store)
    assert spelt_calls(merged) == ["AA .. AA", "AA .. AA", "GG .. GG", ".. AG .."]


def test_positions_that_disagree_are_pointed_out(store):
    second = tiny("b", m1=("A/G", "0/0"), m3=("A/G", "0/0")).assign(variant_position=("variants", [9, 2]))
    sk.merge([tiny("a", m1=("A/G", "0/0"), m2=("A/G", "0/0")), second], store)
    assert table(store, "variants").note.tolist()[2:] == [
        "the store has it at 1:1",
        "m2 has the same position and alleles",
    ]


@pytest.mark.parametrize("one_by_one", [False, True])
def test_a_t_markers_are_used_where_the_strand_is_that_of_the_batch_that_brought_them(store, one_by_one):
    x, ds = cohort(40, 200, missing=0)
    ds["variant_allele"].values[[0, 199]] = "A", "T"
    other_chip = flip(ds, np.arange(200) % 2 == 1)
    batches = [ds.isel(variants=slice(150)), other_chip, other_chip, ds]
    batches = [batch.isel(samples=slice(10 * k, 10 * k + 10)) for k, batch in enumerate(batches)]
    merged = sk.merge(batches[:2] if one_by_one else batches, store)
    for batch in batches[2:] if one_by_one else ():
        merged = sk.merge([store, batch], store)
    dosages = dosages_like(merged, ds)
    x[:10, 150:] = np.nan
    assert_array_equal(dosages[:, 1:199], x[:, 1:199])
    assert_array_equal(dosages[:, 0], np.where(np.isin(np.arange(40) // 10, (0, 3)), x[:, 0], np.nan))
    assert_array_equal(dosages[:, 199], np.where(np.isin(np.arange(40) // 10, (1, 2)), x[:, 199], np.nan))
    assert table(store, "variants").query("used == 'no'").outcome.iloc[0] == "A/T or C/G among strand flips"


def test_two_families_that_are_fixed_for_opposite_alleles_of_a_t_markers(store, caplog):
    """Each names only the allele that it has. The first has no call at one marker, and so names none there."""
    x = 2.0 * (np.random.default_rng(0).random((40, 100)) < 0.5)
    x[:, :30] = 2 * (np.arange(40) >= 20)[:, None]
    x[:20, 30] = np.nan
    ds = builders.dataset(x)
    ds["variant_allele"].values[:30] = "A", "T"
    first, second = (ds.isel(samples=slice(k, k + 20)).copy(deep=True) for k in (0, 20))
    first["variant_allele"].values[:30, 1] = second["variant_allele"].values[:30, 0] = ""
    first["variant_allele"].values[30] = ""
    assert spelt_calls(sk.merge([first, second], store)) == spelt_calls(ds)
    assert "names cannot show" not in caplog.text


def test_typing_errors_make_no_other_individual_where_few_markers_vary(store):
    random = np.random.default_rng(0)
    x = random.binomial(2, 0.5 * (np.arange(5000) < 350), (100, 5000))
    typings = [builders.dataset(mistyped(random, calls)) for calls in (x, x[[*range(19), 50]])]
    with pytest.raises(sk.InputError, match=r"do: 's19' in [^;]*$"):
        sk.merge(typings, store)


def test_a_batch_with_another_kind_of_alleles_is_refused(store):
    _, ds = cohort(4, 30)
    coded = ds.assign(variant_allele=(("variants", "alleles"), [["1", "2"]] * 30))
    with pytest.raises(sk.InputError, match=r"new: 30 of the 30 markers .* has 1/2 for"):
        sk.merge({"old": ds, "new": coded}, store)


def test_unnamed_alleles_are_held_to_their_frequencies(tmp_path, store, caplog):
    x = np.random.default_rng(0).binomial(2, np.linspace(0.05, 0.5, 300), (80, 300)).astype(float)
    first = builders.write_bed(tmp_path / "first.bed", x[:50])
    merged = sk.merge([first, builders.write_dosages(tmp_path / "same.csv", x[50:], "t")], store)
    assert_array_equal(merged["call_genotype"].sum("ploidy").T, x)
    assert "At 300 markers, names cannot show that same.csv" in caplog.text
    turned = builders.write_dosages(tmp_path / "turned.csv", 2 - x[50:], "u")
    with pytest.raises(sk.InputError, match=r"turned.csv: At \d+% of the markers .* --trust-alleles"):
        sk.merge([store, turned], store)
    assert sk.merge([store, turned], store, trust_alleles=True).sizes["samples"] == 110


def test_a_table_of_zeros_and_ones_is_read_as_the_others_show(tmp_path, store):
    lone = builders.write_dosages(tmp_path / "lone.csv", np.array([[0.0, 1, 1]]), "t")
    x = np.array([[0.0, 1, 2], [2, 1, 0]])
    merged = sk.merge([lone, builders.write_dosages(tmp_path / "many.csv", x)], store)
    assert merged["call_genotype"].sum("ploidy").values[:, 0].tolist() == [0, 1, 1]
    files = [builders.write_bed(tmp_path / "many.bed", x), lone]
    with pytest.raises(sk.InputError, match=r"lone.csv: Its values do not show .* --coding"):
        sk.merge(files, store, overwrite=True)
    assert sk.merge(files, store, coding="01", overwrite=True)["call_genotype"].sum("ploidy").values[2, 2] == 2


def test_typings_agree_fill_and_conflict(store):
    first = tiny("a b c d e", m1=("A/G", "0/1 ./. 0/0 1/1 0/0"))
    second = tiny("a b c d e", m1=("G/A", "0/1 0/0 0/1 0 ./."))
    merged = sk.merge([first, second], store)
    assert spelt_calls(merged) == ["AG GG .. G AA"]
    samples = table(store, "samples")[5:]
    assert samples[["compared", "conflicts", "filled"]].T.values.tolist() == [
        [1, 0, 1, 1, 0],
        [0, 0, 1, 0, 0],
        [0, 1, 0, 0, 0],
    ]
    assert table(store, "variants").conflicts.tolist() == [0, 1]
    # A conflict stays one, whichever of the batches comes again, and in whichever store.
    assert spelt_calls(sk.merge([store, second], store)) == ["AG GG .. G AA"]
    assert spelt_calls(sk.merge([first, store], store.with_name("other.vcz"))) == ["AG GG .. G AA"]


def test_a_sib_under_the_same_id_is_named_and_a_poor_typing_is_not(store, caplog):
    ds = sk.simulate(samples=40, variants=1500, family_size=10, seed=1)[
        ["call_genotype", "sample_id", "variant_id"]
    ].load()
    ids = ds["sample_id"].values
    again = ds.isel(samples=[0, 2, 3, 20]).copy(deep=True).assign(sample_id=("samples", ids[[0, 1, 3, 30]]))
    again["call_genotype"].values[::25, 2] = 0, 1
    batches = {"first": ds, "again": again}
    with pytest.raises(
        sk.InputError, match=rf"do: '{ids[1]}' in first and in again \(\d+ of 1,500 calls, \d+%\); '{ids[30]}'[^;]*$"
    ):
        sk.merge(batches, store)
    assert not store.exists()
    sk.merge(batches, store, trust_ids=True)
    assert table(store, "samples").outcome[40:].tolist() == ["joined", "joined, though they differ"] * 2
    assert "They are joined all the same" in caplog.text


def test_dosages_join_hard_calls_and_haploid_calls_stay(tmp_path, store):
    hard = write_vcf(tiny("a b c", m1=("A/G", "0/1 0/0 1")), tmp_path / "hard.vcf")
    imputed = tiny("a b d e f", m1=("G/A", "0/1 0/1 0/0 0 0/1"))
    imputed = write_vcf(imputed, tmp_path / "imputed.vcf", [[0.8, 1.2, 0.05, 0.25, 1.4]])
    for order in (slice(None), slice(None, None, -1)):
        merged = sk.merge([hard, imputed][order], store, dosages=True, overwrite=True)
        merged = merged.isel(samples=np.argsort(merged["sample_id"].values))
        dosages = np.array([1, np.nan, 2, 1.95, 1.5, 0.6])
        assert_allclose(merged["call_dosage"][0], dosages if order.step is None else 2 - dosages, rtol=1e-5)
        assert spelt_calls(merged) == ["AG .. G GG . .."]
        assert layout.haploid_calls(merged).compute().tolist() == [[False, False, True, False, True, False]]


def test_polyploids_and_phase(store):
    calls = np.array([[[0, 0, 1, 0], [1, 1, 1, 0]]], np.int8)
    first = (
        tiny("a b", m1=("A/G", "0 0")).drop_vars("call_genotype").assign(call_genotype=(layout.CALL_DIMENSIONS, calls))
    )
    second = builders.swap_alleles(first, [0]).assign(sample_id=("samples", ["a", "c"]))
    merged = sk.merge([first, second.assign(call_genotype_phased=(("variants", "samples"), [[False, True]]))], store)
    assert merged["call_genotype"].values.tolist() == [[[0, 0, 1, 0], [1, 1, 1, 0], [1, 1, 1, 0]]]
    assert merged["call_genotype_phased"].values.tolist() == [[False, False, True]]
    with pytest.raises(sk.InputError, match=r"cohort\.vcz has ploidy 4, and batch 2 \(2\) has 2"):
        sk.merge([store, tiny("d", m1=("A/G", "0/1"))], store)


def test_sexes_and_parents_are_kept_and_contradictions_are_named(tmp_path, store, caplog):
    x = np.ones((3, 2))
    first = {"iid": ["sire", "dam", "kid"], "sex": [1, 2, 0], "father": ["0", "0", "sire"], "cm_position": [1.5, 2]}
    second = {"iid": ["kid", "dam", "pup"], "sex": [2, 1, 1], "mother": ["dam", "0", "kid"]}
    files = [builders.write_bed(tmp_path / f"{k}.bed", x, **fam) for k, fam in enumerate((first, second))]
    merged = sk.merge(files, store)
    assert merged["sample_sex"].values.tolist() == [1, -1, 2, 1]
    assert merged["sample_paternal_id"].values.tolist() == ["0", "0", "sire", "0"]
    assert merged["sample_maternal_id"].values.tolist() == ["0", "0", "dam", "kid"]
    assert merged["variant_cm"].values.tolist() == [1.5, 2]
    assert table(store, "samples").note[4] == "sample_sex was 2 and is 1 here"
    assert "1 samples have another sample_sex in 1.bed, and it is now unknown: 'dam'" in caplog.text
    assert sk.add_pedigree(merged).sizes["individuals"] == 4


def test_a_sample_is_known_whether_or_not_its_fam_repeats_ids(tmp_path, store):
    x = np.ones((2, 2))
    first = builders.write_bed(tmp_path / "first.bed", x, fid=["F", "G"], iid=["1", "1"])
    second = builders.write_bed(tmp_path / "second.bed", x, fid=["G", "G"], iid=["1", "2"], father=["0", "1"])
    merged = sk.merge([first, second], store)
    assert merged["sample_id"].values.tolist() == ["F_1", "G_1", "2"]
    assert merged["sample_paternal_id"].values[2] == "G_1"


def test_the_command_selects_among_all_batches_and_says_what_it_did(tmp_path, store, cli):
    _, ds = cohort(20, 100)
    files = [write_bed(ds.isel(samples=slice(k, k + 10)), tmp_path / f"batch{k}.bed") for k in (0, 10)]
    ids = ds["sample_id"].values
    (tmp_path / "remove").write_text(f"{ids[12]}\n")
    (tmp_path / "exclude").write_text(f"{ds['variant_id'].values[5]}\n")
    output = cli(
        "merge", *files, "--remove", tmp_path / "remove", "--exclude", tmp_path / "exclude", "--out", store
    ).output
    assert output.splitlines()[2].split() == ["batch10.bed", "9", "0", "99", "1", "1"]
    assert "19 samples and 99 markers" in output
    assert table(store, "samples").query("outcome == 'left out'")[["id", "note"]].values.tolist() == [
        [ids[12], "left out by remove"]
    ]
    assert "name it among the genotypes" in cli("merge", files[0], "--out", store, status=2).output
    assert "No batch was given" in cli("merge", store, "--out", store, status=2).output
    assert "more than once" in cli("merge", files[0], files[0], "--out", tmp_path / "x.vcz", status=2).output
    assert "must end in .vcz" in cli("merge", *files, "--out", tmp_path / "x.bed", status=2).output
    assert "The merge needs" in cli("merge", store, files[1], "--out", store, "--memory", "100MB", status=2).output


def test_a_value_that_is_no_call_is_named(store, small_chunks):
    _, ds = cohort()
    ds["call_genotype"].values[200, 30] = 5
    with pytest.raises(
        sk.InputError, match=f"'{ds['sample_id'].values[30]}' at variant '{ds['variant_id'].values[200]}' holds 5"
    ):
        sk.merge(ds, store)


def test_shuffled_batches_stream_within_the_budget_and_report_progress(tmp_path, store):
    x = np.random.default_rng(0).integers(3, size=(1000, 6000), dtype=np.int8)
    names = np.array(builders.ids(6000, "m"))
    order = np.random.default_rng(1).permutation(6000)
    files = [
        builders.write_bed(tmp_path / "first.bed", x),
        builders.write_bed(tmp_path / "second.bed", x[:, order], "t", sid=names[order]),
    ]
    room = 34_000_000  # which is less than the calls take with their mask
    labels = set()
    runtime = sk.Runtime(memory=PROCESS_BYTES + room, progress=lambda label, *_: labels.add(label))
    sk.merge(tiny("a", m1=("A/G", "0/1")), store)  # for its imports
    tracemalloc.start()
    merged = sk.merge(files, store, overwrite=True, runtime=runtime)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < room
    assert {"Reading first.bed", "Matching markers", "Writing"} <= labels
    assert_array_equal(merged["call_genotype"][:, -1].sum("ploidy"), x[-1])


def test_tables_of_letters_merge_back_though_each_shows_only_some_alleles(tmp_path, store):
    _, ds = cohort(12, 60)
    truth = np.array([row.split() for row in spelt_calls(ds)])
    calls = pd.DataFrame(truth.T, pd.Index(ds["sample_id"].values, name="id"), ds["variant_id"].values)
    for k, part in enumerate([slice(2), slice(2, 4), slice(4, 12)]):
        calls.replace("..", "NA")[part].to_csv(tmp_path / f"plate{k}.csv")
    assert spelt_calls(sk.merge(str(tmp_path / "plate*.csv"), store)) == spelt_calls(ds)
    assert table(store, "variants").alleles.str.contains(".", regex=False).any()
