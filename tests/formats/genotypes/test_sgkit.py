"""sgkit's own functions work on the stores that scalegk writes, and agree with plain formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import scalegk as sk
from scalegk.formats import layout
from tests import builders
from tests.formats.genotypes.test_other_formats import AWKWARD, dosages
from tests.formats.genotypes.test_streamed_vcf import write_vcf
from tests.libraries import import_sgkit
from tests.reference import dense

sgkit = import_sgkit()

X = builders.dosages(20, 30, 0.05)
WRITERS = {"bed": builders.write_bed, "csv": builders.write_dosages, "vcf": write_vcf}


@pytest.fixture(autouse=True)
def several_chunks(monkeypatch):
    monkeypatch.setattr(layout, "CHUNKS", {"variants": 16, "samples": 12})


def converted(path, cli):
    cli("convert", path, path.with_suffix(".vcz"))
    ds = sgkit.load_dataset(path.with_suffix(".vcz"))
    sgkit.variables.validate(ds, *(name for name in ds if name in sgkit.variables.SgkitVariables.registered_variables))
    return ds


@pytest.mark.parametrize("source", WRITERS)
def test_statistics_of_converted_stores(source, tmp_path, cli):
    ds = converted(WRITERS[source](tmp_path / f"x.{source}", X), cli)
    assert_array_equal(dosages(ds), X)
    assert_allclose(sgkit.variant_stats(ds)["variant_allele_frequency"][:, 1], dense.means(X) / 2)
    assert_allclose(sgkit.sample_stats(ds)["sample_n_het"], np.sum(X == 1, axis=1))
    assert "0/0" in repr(sgkit.display_genotypes(ds))
    for opened in (ds, sk.open_genotypes(tmp_path / "x.vcz")):
        assert_allclose(sk.kernel_matrix(opened, impute="mean"), dense.kernel("additive", X), atol=1e-12)


def test_phased_haploid_and_multi_allelic_calls_without_ids(tmp_path, cli):
    (tmp_path / "x.vcf").write_text(AWKWARD)
    ds = converted(tmp_path / "x.vcf", cli)
    assert sgkit.variant_stats(ds)["variant_allele_count"].values.tolist() == [[3, 2, 2], [2, 2, 0], [0, 0, 0]]
    assert "1|2" in repr(sgkit.display_genotypes(ds))


def test_analyses_of_a_simulated_store(tmp_path, cli):
    cli("simulate", "--samples", 12, "--variants", 48, "--loci", 10, "--family-size", 1, "--out", tmp_path)
    ds = sgkit.load_dataset(tmp_path / "genotypes.vcz")
    assert sgkit.window_by_position(ds, size=10**9).sizes["windows"] == ds.sizes["contigs"]
    p_values = sgkit.hardy_weinberg_test(ds)["variant_hwe_p_value"].values
    assert np.all((p_values > 0) & (p_values <= 1 + 1e-12))
    x = dosages(ds)
    ds = ds.isel(variants=x.std(axis=0) > 0).assign(call_dosage=lambda ds: ds["call_genotype"].sum("ploidy"))
    x = dosages(ds)
    frequencies = x.mean(axis=0) / 2
    ds["frequency"] = "variants", frequencies
    kinship = sgkit.genomic_relationship(ds, estimator="VanRaden", ancestral_frequency="frequency")
    assert_allclose(kinship["stat_genomic_relationship"], dense.kernel("additive", x), atol=1e-12)
    scaled = (x - 2 * frequencies) / np.sqrt(frequencies * (1 - frequencies))
    first_component = np.linalg.svd(scaled)[0][:, 0]
    projection = sgkit.pca(ds, n_components=1)["sample_pca_projection"].values[:, 0]
    assert abs(np.corrcoef(projection, first_component)[0, 1]) > 0.999


def test_a_store_of_fractional_dosages(tmp_path, cli):
    x = builders.dosages(20, 30) * 0.9
    ds = converted(builders.write_dosages(tmp_path / "x.csv", x), cli)
    ds["frequency"] = ds["call_dosage"].mean("samples") / 2
    kinship = sgkit.genomic_relationship(ds, estimator="VanRaden", ancestral_frequency="frequency", ploidy=2)
    assert_allclose(kinship["stat_genomic_relationship"], dense.kernel("additive", x), atol=1e-12)
