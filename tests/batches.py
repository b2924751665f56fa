"""Cut a cohort into batches as laboratories send them, and read a merged store back by its labels."""

import numpy as np
import pandas as pd
import xarray as xr

import scalegk as sk
from tests import builders

COMPLEMENT = {"A": "T", "C": "G", "G": "C", "T": "A", "": ""}
PAIRS = np.array([["A", "G"], ["C", "T"], ["G", "T"], ["C", "A"]], object)


def cohort(samples=60, markers=300, missing=0.03, seed=0):
    """Return dosages, (samples, markers), and a Dataset of them with alleles that show their strand."""
    x = builders.dosages(samples, markers, missing, seed)
    ds = builders.dataset(x)
    ds["variant_allele"].values[:] = PAIRS[np.random.default_rng(seed).integers(len(PAIRS), size=markers)]
    return x, ds


def respelt(ds, seed, swapped=0.4, flipped=0.3):
    """The same genotypes, with samples and markers shuffled, some alleles swapped, and some on the other strand."""
    random = np.random.default_rng(seed)
    ds = ds.isel({axis: random.permutation(ds.sizes[axis]) for axis in ("samples", "variants")})
    ds = builders.swap_alleles(ds, random.random(ds.sizes["variants"]) < swapped)
    return flip(ds, random.random(ds.sizes["variants"]) < flipped)


def flip(ds, which):
    ds = ds.copy(deep=True)
    alleles = ds["variant_allele"].values
    alleles[which] = np.frompyfunc(COMPLEMENT.get, 1, 1)(alleles[which])
    return ds


def tiny(ids, **markers):
    """A batch of markers such as ``m1=("A/G", "0/1 1/1")``, which is at position 1. ``_1`` is there with no name."""
    calls = [[call.replace(".", "-1").split("/") for call in text.split()] for _, text in markers.values()]
    calls = [[[*call, "-2"][:2] for call in row] for row in calls]
    alleles = [spelt.split("/") for spelt, _ in markers.values()]
    width = max(map(len, alleles))
    variables = {
        "call_genotype": (("variants", "samples", "ploidy"), np.array(calls).astype(np.int8)),
        "sample_id": ("samples", ids.split()),
        "variant_id": ("variants", ["." if name.startswith("_") else name for name in markers]),
        "contig_id": ("contigs", ["1"]),
        "variant_contig": ("variants", np.zeros(len(markers), int)),
        "variant_position": ("variants", [int(name.strip("_m")) for name in markers]),
        "variant_allele": (
            ("variants", "alleles"),
            np.array([(row + [""] * width)[:width] for row in alleles], object),
        ),
    }
    return xr.Dataset(variables)


def spelt_calls(ds):
    """Return each marker's calls in letters, such as ``"AG GG .."``, by the marker's position."""
    rows = []
    for alleles, calls in zip(ds["variant_allele"].values, ds["call_genotype"].values, strict=True):
        letters = [*(allele or "?" for allele in alleles), "", "."]
        rows.append(" ".join("".join(sorted(letters[index] for index in call)) for call in calls))
    return rows


def dosages_like(merged, truth):
    """Return the merged dosages, (samples, markers), in the order of `truth`, and counting its second allele."""
    samples = pd.Index(merged["sample_id"].values).get_indexer(truth["sample_id"].values)
    variants = pd.Index(merged["variant_id"].values).get_indexer(truth["variant_id"].values)
    assert min(samples.min(), variants.min()) >= 0
    if "call_dosage" in merged:
        x = merged["call_dosage"].values
    else:
        calls = merged["call_genotype"].values
        x = np.where((calls < 0).any(axis=2), np.nan, calls.sum(axis=2))
    x = x[np.ix_(variants, samples)].T
    pairs = zip(merged["variant_allele"].values[variants, 0], truth["variant_allele"].values[:, 0], strict=True)
    return np.where([first in (true, COMPLEMENT[true]) for first, true in pairs], x, 2 - x)


def table(store, name, merge=1):
    return pd.read_csv(store / "merges" / str(merge) / f"{name}.csv", keep_default_na=False)


def write_vcf(ds, path, dosages=None):
    """Write the calls as a VCF, with any `dosages`, (variants, samples), as DS."""
    lines = [
        "##fileformat=VCFv4.2",
        *(f"##contig=<ID={name}>" for name in ds["contig_id"].values),
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="">',
        '##FORMAT=<ID=DS,Number=A,Type=Float,Description="">',
        "\t".join(["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *ds["sample_id"].values]),
    ]
    contigs = ds["contig_id"].values[ds["variant_contig"].values]
    columns = contigs, ds["variant_position"].values, ds["variant_id"].values, *ds["variant_allele"].values.T
    for k, (calls, *labels) in enumerate(zip(ds["call_genotype"].values.tolist(), *columns, strict=True)):
        cells = ["/".join("." if index == -1 else str(index) for index in call if index > -2) for call in calls]
        if dosages is not None:
            cells = [f"{cell}:{dosage:g}" for cell, dosage in zip(cells, dosages[k], strict=True)]
        lines.append("\t".join([*map(str, labels), ".", ".", ".", "GT" if dosages is None else "GT:DS", *cells]))
    path.write_text("\n".join(lines) + "\n")
    return path


def write_bed(ds, path):
    sk.write_genotypes(ds, path)
    return path
