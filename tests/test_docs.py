"""The examples of the manual run, and say what they give."""

import json
import re
import runpy
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import scalegk as sk
from tests import builders
from tests.formats.genotypes.test_streamed_vcf import write_vcf

ROOT = Path(__file__).parents[1]


def follow(page, cli, blocks=None):
    """Run a page's examples, or its first `blocks`, and return the names that its Python leaves. Install nothing."""
    names = {}
    text = (ROOT / page).read_text(encoding="utf-8")
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL)[:blocks]:
        if language == "python":
            exec(block, names)
            continue
        for line in block.replace("\\\n", " ").splitlines():
            if line.startswith("scalegk "):
                cli(*shlex.split(line, comments=True)[1:])
            elif line.startswith("tail "):
                subprocess.run(line, shell=True, check=True)
    return names


def test_the_readme(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert follow("README.md", cli)["cv"]["r"].item() > 0.2
    assert (tmp_path / "scores/predictions.csv").exists()


def test_the_tutorial(cli, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file in (data / "mice").glob("mouse_hs1940.*"):
        (tmp_path / file.name).symlink_to(file)
    best = follow("docs/tutorial.md", cli)["best"]
    assert round(pd.read_csv("gblup/variance.csv").share[0], 2) == 0.61
    assert len(pd.read_csv("gblup/left_out.csv")) == 1230
    assert round(pd.read_csv("compared/cv_summary.csv").estimate[0], 1) == 0.7
    assert round(pd.read_csv("families/cv_summary.csv").estimate[0], 1) == 0.6
    assert_allclose(pd.read_csv("scores/predictions.csv", index_col="id").genetic_value[best.index], best, atol=1e-6)


@pytest.mark.usefixtures("sgkit")
def test_the_page_on_large_files(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_vcf(tmp_path / "herd.vcf.gz", builders.dosages(30, 40))
    builders.write_table(tmp_path / "weights.csv", builders.ids(30), {"weight": [k % 7 for k in range(30)]})
    assert follow("docs/converting.md", cli)["common"].sizes["variants"] > 20


@pytest.mark.parametrize("page", ["kernels", "models", "validation"])
def test_the_first_example_of_a_page(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ds = sk.simulate(samples=90, variants=200, seed=1)
    sk.write_genotypes(ds, "herd.bed")
    numbers = np.arange(90)
    columns = {"milk": ds["trait"].values, "herd": numbers % 2, "age": 20 + numbers % 7, "year": 2020 + numbers // 30}
    builders.write_table(tmp_path / "milk.csv", ds["sample_id"].values, columns)
    follow(f"docs/{page}.md", cli, blocks=1)
    assert list(tmp_path.glob("*/report.html"))


def test_the_page_for_python(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(follow("docs/python.md", cli)["best"]) == 5


@pytest.mark.usefixtures("sgkit")
def test_the_notebook(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for cell in json.loads((ROOT / "docs" / "sgkit.ipynb").read_text(encoding="utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            assert not cell["outputs"]
            exec("".join(cell["source"]), names)
    assert names["ds"].sizes["samples"] == 295
    assert names["model"].sizes["terms"] == 4
    assert names["cv"]["r"].min() > 0.2
    assert_allclose(names["scores"]["genetic_value"][0], names["best"]["genetic_value"])
    assert names["sk"].plots.reliabilities(names["model"])._repr_png_().startswith(b"\x89PNG")


def link(data, folder, **files):
    for name, source in files.items():
        (folder / f"{name}.csv").symlink_to(data / f"{source}.csv")


def figures(page):
    return re.findall(r"\b\d\.\d\d\b", (ROOT / page).read_text(encoding="utf-8"))


def test_the_page_for_animal_breeders(cli, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    link(data / "gryphon", tmp_path, pedigree="pedigree", gryphons="phenotypes")
    link(data / "blupf90_longitudinal", tmp_path, herd="pedigree", weights="phenotypes")
    follow("docs/animals.md", cli)
    variances = pd.read_csv("maternal/variance.csv").variance[:2]
    assert [f"{variance:.2f}" for variance in variances] == figures("docs/animals.md")
    for table in ("maternal/effects", "both/index", "curves/curves"):
        assert pd.read_csv(f"{table}.csv").reliability.between(0, 1).all()
    for table in ("both/trend", "forward/lr", "curves/heritability_at"):
        assert len(pd.read_csv(f"{table}.csv")) > 3


def test_the_page_for_plant_breeders(cli, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    link(
        data, tmp_path, field="nin_field/phenotypes", trials="potato_met/phenotypes", hybrids="maize_hybrids/phenotypes"
    )
    dent, flint = (pd.read_csv(data / "maize_hybrids" / f"markers_{group}.csv.gz") for group in ("dent", "flint"))
    pd.concat([dent, flint]).to_csv("parents.csv", index=False)
    pd.DataFrame({"dent": dent.iloc[:20, 0], "flint": flint.iloc[:20, 0]}).to_csv("untested.csv", index=False)
    follow("docs/plants.md", cli)
    assert [f"{rho:.2f}" for rho in pd.read_csv("field/bandwidths.csv").value] == figures("docs/plants.md")
    assert pd.read_csv("joined/environments.csv").reliability.between(0, 1).sum() == 41 * 3
    assert pd.read_csv("crosses/crosses.csv").reliability.between(0, 1).sum() == 20


def test_the_two_responses_give_the_table_of_the_example():
    page = (ROOT / "docs" / "examples.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    printed = re.findall(r"(\d\.\d\d) \(0\.", page.partition("Simulated |")[2])
    assert [f"{share:.2f}" for share in names["shares"].flat] == printed


def test_the_reference_is_current():
    write_page = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["page"]
    assert (ROOT / "docs" / "reference.md").read_text(encoding="utf-8") == write_page()


def test_the_reference_gives_every_parameter_of_every_function():
    page = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    for section in page.split("\n### ")[1:]:
        functions, _, parameters = section.partition("| Parameter | Functions | Meaning |")
        first_cells = re.findall(r"^\| (`.*?`) \|", parameters, re.MULTILINE)
        described = set(re.findall(r"\w+", " ".join(first_cells)))
        for name, listed in re.findall(r"^\| `(\w+)\((.+?)\)` \|", functions, re.MULTILINE):
            assert {entry.partition("=")[0] for entry in listed.split(", ")} <= described, name


def test_every_link_leads_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for link in re.findall(r"\]\((?!https)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), (page.name, link)
