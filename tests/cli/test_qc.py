"""`scalegk qc` on real data, and its lists in a later command."""

import subprocess
import sys

import bed_reader
import numpy as np
import pandas as pd

import scalegk as sk
from tests import builders, populations


def test_the_files_and_their_use(cli, tmp_path):
    random = np.random.default_rng(0)
    x, parents, duplicates, true_parents = populations.plant_faults(random, populations.herd(random, 40, 3, 2000), 1)
    ids = builders.ids(len(x))
    ids[0] = "=1+1<script>"
    x = populations.mistyped(random, x)
    x[0, ::2] = np.nan
    x[:, 7] = 2
    bed = builders.write_bed(tmp_path / "herd.bed", x, iid=ids)
    pedigree = builders.write_pedigree(tmp_path / "pedigree.csv", np.column_stack([ids, np.append(ids, "0")[parents]]))
    out = tmp_path / "qc"
    said = cli("qc", bed, "--pedigree", pedigree, "--maf", 0.01, "--out", out).output
    assert f"{len(x) - 2} of {len(x)} samples" in said

    samples, variants, pairs, links = (
        pd.read_csv(out / f"{name}.csv") for name in ("samples", "variants", "duplicates", "parentage")
    )
    assert list(samples)[:5] == ["id", "call_rate", "heterozygosity", "passed", "reason"]
    assert list(pairs)[:3] == ["id", "other_id", "concordance"]
    assert list(links)[:6] == ["id", "role", "parent", "conflict_rate", "passed", "suggested"]
    assert (samples["id"][0], samples["reason"][0]) == ("'=1+1<script>", "low call rate")
    assert set(zip(pairs["id"], pairs["other_id"], strict=True)) == duplicates
    assert links[~links["passed"]].set_index(["id", "role"])["suggested"].to_dict() == true_parents
    assert np.array_equal(variants["passed"], variants["maf"] >= 0.01)
    page = (out / "report.html").read_text(encoding="utf-8")
    assert page.count("<img") == 4
    assert "<script>" not in page

    clean = sk.select(sk.open_genotypes(bed), keep=out / "keep.txt", extract=out / "extract.txt")
    assert list(clean["sample_id"].values) == list(samples["id"][samples["passed"]])
    assert list(clean["variant_id"].values) == list(variants["variant"][variants["passed"]])
    assert "--overwrite" in cli("qc", bed, "--out", out, status=2).output


def test_the_lists_hold_any_id(cli, tmp_path):
    names = ["id", "Smith, J", "rs1;rs2", "1:100:A:C,T", '"Daisy"', "'=x", "=x", "a\tb", "007", "7"]
    ds = builders.dataset(builders.dosages(20, 100))
    ds["sample_id"].values[:10] = ds["variant_id"].values[:10] = names
    sk.write_genotypes(ds, tmp_path / "calls.vcz")
    cli("qc", tmp_path / "calls.vcz", "--out", tmp_path / "qc")
    clean = sk.select(ds, keep=tmp_path / "qc" / "keep.txt", extract=tmp_path / "qc" / "extract.txt")
    checked = sk.qc(ds)
    for kind in ("sample", "variant"):
        assert list(clean[f"{kind}_id"].values) == list(ds[f"{kind}_id"].values[checked[f"{kind}_passed"].values])


def test_the_wheat_panel_stays_whole(data):
    checked = sk.qc(sk.open_genotypes(data / "wheat" / "markers.csv"))
    assert checked["sample_passed"].all()
    assert checked["variant_passed"].all()
    assert checked["pair_may_be_sisters"].all()
    assert (checked["variant_hwe_p_value"] < 1e-6).mean() > 0.99


def test_errors_that_cluster_on_a_chromosome_do_not_part_two_copies_of_a_mouse(data):
    checked = sk.qc(sk.open_genotypes(data / "mice" / "mouse_hs1940.bed"))
    assert checked["pair_duplicate"].values.tolist() == [True] * 9


def test_the_markers_of_one_gene_make_no_duplicates(data, caplog):
    checked = sk.qc(sk.open_genotypes(data / "lct" / "LCT.bed"))
    assert checked["sample_passed"].all()
    assert "All markers are on one contig" in caplog.text


def test_faults_that_are_planted_among_the_mice(data):
    """No parent of a mouse is genotyped, so some get offspring here. Each wrong sire is the true one's full sib."""
    with bed_reader.open_bed(data / "mice" / "mouse_hs1940.bed") as bed:
        x = bed.read(np.s_[:400, :12_000:3], dtype="float64")
        families = pd.factorize(bed.father[:400])[0]
    random = np.random.default_rng(0)
    parents = random.choice(400, (60, 2), replace=False)
    offspring = random.binomial(1, x[parents] / 2).sum(axis=1)
    true_parents = {}
    for k, sire in enumerate(parents[:20, 0].copy()):
        if len(sibs := np.setdiff1d(np.flatnonzero(families == families[sire]), parents[k])):
            parents[k, 0] = sibs[0]
            true_parents[f"s{400 + k}", "sire"] = f"s{sire}"
    pedigree = np.vstack([np.full((400, 2), -1), parents, np.full((5, 2), -1)])
    checked = sk.qc(populations.dataset(populations.mistyped(random, np.vstack([x, offspring, x[:5]])), pedigree))
    as_they_came = {(f"s{i}", f"s{j}") for j in range(400) for i in np.flatnonzero(np.mean(x[:j] != x[j], 1) < 0.01)}
    assert populations.pairs(checked) == as_they_came | {(f"s{k}", f"s{460 + k}") for k in range(5)}
    assert len(true_parents) > 10
    suggested = populations.wrong_parents(checked)
    assert suggested.keys() == true_parents.keys()
    for link, true in true_parents.items():
        assert suggested[link] == true or as_they_came & {(true, suggested[link]), (suggested[link], true)}


def test_a_small_fit_points_them_out_without_numba(tmp_path):
    rows = builders.pedigree(60)
    x = builders.gene_drop(rows, 1000)
    x[0] = x[1]
    genotypes = builders.write_dosages(tmp_path / "calls.csv", x, prefix="p")
    table = builders.write_table(tmp_path / "y.csv", builders.ids(60, "p"), {"y": np.arange(60.0) % 7})
    pedigree = builders.write_pedigree(tmp_path / "pedigree.csv", rows)
    program = f"""
import sys, scalegk as sk
ds = sk.add_pedigree(sk.open_genotypes({str(genotypes)!r}), {str(pedigree)!r})
sk.fit(sk.add_phenotypes(ds, {str(table)!r}), traits="y", kernels="additive")
assert "numba" not in sys.modules
"""
    warnings = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True).stderr
    assert "such as 'p0' and 'p1'" in warnings
    assert "with 'p0'" in warnings
