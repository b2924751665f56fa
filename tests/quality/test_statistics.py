"""The statistics are sgkit's and PLINK 2's, and the default limits follow the cohort."""

import math

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import scalegk as sk
from scalegk.planning import quality as planning
from scalegk.quality.hardy_weinberg import exact_p_values
from tests import builders, populations
from tests.populations import dataset, failures, mistyped


def breeds(random, sizes=(80, 60, 40), markers=2000, fst=0.15):
    ancestral = random.uniform(0.1, 0.9, markers)
    weight = 1 / fst - 1
    frequencies = random.beta(weight * ancestral, weight * (1 - ancestral), (len(sizes), markers))
    return random.binomial(2, np.repeat(frequencies, sizes, axis=0)).astype(float)


@pytest.fixture(scope="module")
def x():
    random = np.random.default_rng(0)
    x = mistyped(random, breeds(random), missing=0.02)
    x[:, 0] = 0
    return x


@pytest.fixture(scope="module")
def checked(x):
    return sk.qc(dataset(x))


def test_plink(x, checked, plink2, tmp_path):
    bed = builders.write_bed(tmp_path / "calls.bed", x, chromosome=["1"] * 2000, bp_position=np.arange(1, 2001))
    stem = plink2("--bfile", bed.with_suffix(""), "--missing", "--hardy", "--freq")
    by_sample, by_variant, hardy, frequencies = (
        pd.read_csv(f"{stem}.{ending}", sep="\t") for ending in ("smiss", "vmiss", "hardy", "afreq")
    )
    assert_allclose(1 - checked["sample_call_rate"], by_sample["F_MISS"], rtol=1e-5)
    assert_allclose(1 - checked["variant_call_rate"], by_variant["F_MISS"], rtol=1e-5)
    assert_allclose(checked["variant_frequency"], frequencies["ALT_FREQS"], rtol=1e-5)
    assert_allclose(checked["variant_heterozygosity"], hardy["O(HET_A1)"], rtol=1e-5)
    assert_allclose(checked["variant_hwe_p_value"], hardy["P"], rtol=1e-5)
    assert_allclose(1 - checked["variant_inbreeding"], hardy["O(HET_A1)"] / hardy["E(HET_A1)"], rtol=1e-5)


def test_sgkit(x, checked, sgkit):
    ds = dataset(x)
    by_sample = sgkit.sample_stats(ds, merge=False).compute()
    by_variant = sgkit.variant_stats(ds, merge=False).compute()
    assert_allclose(checked["sample_call_rate"], by_sample["sample_call_rate"])
    assert_allclose(checked["sample_heterozygosity"], by_sample["sample_n_het"] / by_sample["sample_n_called"])
    assert_allclose(checked["variant_call_rate"], by_variant["variant_call_rate"])
    assert_allclose(checked["variant_frequency"], by_variant["variant_allele_frequency"][:, 1])
    assert_allclose(checked["variant_heterozygosity"], by_variant["variant_n_het"] / by_variant["variant_n_called"])


def test_the_exact_test_against_whole_numbers():
    def p_value(zeros, ones, twos):
        samples = zeros + ones + twos
        alleles = ones + 2 * min(zeros, twos)
        ways = {
            mixed: math.comb(samples, mixed) * math.comb(samples - mixed, (alleles - mixed) // 2) * 2**mixed
            for mixed in range(alleles % 2, alleles + 1, 2)
        }
        return sum(count for count in ways.values() if count <= ways[ones]) / sum(ways.values())

    tables = [(5, 0, 0), (0, 1, 0), (1, 2, 1), (14, 57, 50), (0, 300, 0), (200, 0, 200), (900, 0, 900), (410, 980, 610)]
    assert_allclose(exact_p_values(np.array(tables).T), [p_value(*table) for table in tables], rtol=1e-9)


def test_the_components_are_those_of_a_dense_decomposition(x, checked):
    common = x[:, checked["variant_maf"].values >= 0.05]
    mean = np.nanmean(common, axis=0)
    left, values, _ = np.linalg.svd(
        np.nan_to_num((common - mean) / np.sqrt(mean * (1 - mean / 2))), full_matrices=False
    )
    scores = checked["sample_pca_projection"].values * np.mean(common >= 0, axis=1)[:, None]
    assert_allclose(np.abs(scores[:, :2]), np.abs(left[:, :2] * values[:2]), atol=1e-4)
    assert_allclose(checked["sample_pca_explained_variance_ratio"], values[:10] ** 2 / np.sum(values**2), rtol=1e-3)


def test_breeds_pass_and_faults_do_not(x, checked):
    assert checked["sample_passed"].all()
    assert failures(checked, "variant") == {"m0": "monomorphic"}
    assert (checked["variant_hwe_p_value"] < 1e-6).sum() > 20
    assert failures(sk.qc(dataset(x), hwe=1e-6), "variant").keys() > {"m0"}

    random = np.random.default_rng(1)
    x = x.copy()
    x[3, random.random(2000) < 0.3] = np.nan
    x[5] = np.where(x[100] == x[170], x[100], 1)  # a mixture of two
    x[6] = 2 * random.binomial(1, np.nan_to_num(x[6]) / 2)  # an inbred animal
    x[random.random(180) < 0.3, 1] = np.nan
    x[:, 2] = np.where(random.random(180) < 0.95, 1, 0)  # two loci that are typed as one
    x[:, 3] = 2 * random.integers(2, size=180)  # heterozygotes that are called as either homozygote
    x[:, 4] = 2 * (np.arange(180) < 80)  # a fixed difference between breeds
    x[:, 5] = np.nan
    x[4] = np.nan
    faulty = sk.qc(dataset(x))
    assert failures(faulty) == {"s3": "low call rate", "s4": "no calls", "s5": "high heterozygosity"}
    assert failures(faulty, "variant") == {
        "m0": "monomorphic",
        "m1": "low call rate",
        "m2": "too many heterozygotes",
        "m3": "too few heterozygotes",
        "m5": "no calls",
    }
    assert (faulty["sample_chip"] == 1).all()


def test_low_coverage_is_judged_against_itself(x):
    random = np.random.default_rng(2)
    rates = np.append(np.full(6, 0.9), random.uniform(0.3, 0.6, 174))
    sparse = dataset(np.where(random.random(x.shape) < rates[:, None], np.nan, x))
    checked = sk.qc(sparse)
    assert failures(checked) == {f"s{k}": "low call rate" for k in range(6)}
    assert (checked["sample_chip"] == 1).all()
    assert set(failures(checked, "variant").values()) == {"monomorphic"}
    assert not checked.sizes["pairs"]
    assert not sk.qc(sparse, sample_call_rate=0.9)["sample_passed"].any()


def test_three_chips_of_which_two_share_no_marker_and_a_y_chromosome():
    random = np.random.default_rng(3)
    x = breeds(random, sizes=(120,), markers=4000)
    x[115] = x[110]
    sex = 1 + np.arange(120) % 2
    x[:, 3800:] = np.where(sex[:, None] == 1, 2 * random.integers(2, size=(120, 200)), np.nan)
    x = mistyped(random, x)
    x[60:100, np.arange(4000) % 2 == 0] = np.nan
    x[100:, np.arange(4000) % 8 != 0] = np.nan
    x[70, random.random(4000) < 0.3] = np.nan
    checked = sk.qc(dataset(x, sex=sex, last_contig="Y"))
    assert np.array_equal(checked["sample_chip"], np.repeat([1, 2, 3], [60, 40, 20]))
    assert populations.pairs(checked) == {("s110", "s115")}
    assert failures(checked).keys() - {"s110", "s115"} == {"s70"}
    assert "low call rate" not in failures(checked, "variant").values()


def test_tiles_on_disk_give_the_same(scheduler, monkeypatch, tmp_path):
    random = np.random.default_rng(4)
    x, parents, *_ = populations.plant_faults(random, populations.herd(random, 40, 3, 2000), count=2)
    ds = dataset(mistyped(random, x), parents)
    whole = sk.qc(ds)
    monkeypatch.setattr("scalegk.workflow.qc.plan_quality", lambda *_: planning.QualityPlan(50, "disk", 640, 0))
    tiled = sk.qc(ds, runtime=sk.Runtime(temporary_dir=tmp_path))
    xr.testing.assert_allclose(whole.drop_dims("principal_components"), tiled.drop_dims("principal_components"))
    assert_allclose(whole["sample_pca_projection"], tiled["sample_pca_projection"], atol=1e-2)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("shape", [(1, 300), (2, 300), (30, 5), (3, 1)])
def test_very_few_samples_or_markers(shape, tmp_path):
    checked = sk.qc(builders.dataset(np.random.default_rng(5).integers(3, size=shape).astype(float)))
    assert checked["sample_passed"].all()
    sk.write_report(checked, tmp_path / "report.html")


def test_errors(x):
    with pytest.raises(sk.InputError, match=r"call_rate must be a share between 0 and 1, not 90"):
        sk.qc(dataset(x), call_rate=90)
    with pytest.raises(sk.InputError, match="No sample has any call"):
        sk.qc(dataset(x * np.nan))
    with pytest.raises(sk.InputError, match="Only diploids"):
        sk.qc(dataset(x, ploidy=4), hwe=1e-6)
    with pytest.raises(sk.ResourceError, match="needs at least"):
        sk.qc(dataset(x), runtime=sk.Runtime(memory="100MB"))
