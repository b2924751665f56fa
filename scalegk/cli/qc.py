"""The command that checks samples, markers and parents."""

from pathlib import Path
from typing import Any

import click
import xarray as xr

import scalegk as sk
from scalegk.cli import options
from scalegk.cli.reading import Inputs, with_inputs
from scalegk.cli.run import Run, with_run
from scalegk.cli.terminal import Terminal
from scalegk.formats.tables.table import write_table
from scalegk.report.quality import describe_quality, failed_links, failures
from scalegk.results.indexed import variants_of
from scalegk.typedefs import Texts

_FILES = (
    "samples.csv",
    "variants.csv",
    "duplicates.csv",
    "near_isogenic.csv",
    "parentage.csv",
    "principal_components.csv",
    "keep.txt",
    "extract.txt",
    "report.html",
)
# The columns of each table. A variable's name is that of its column after a prefix.
_SAMPLE_COLUMNS = (
    *("id", "call_rate", "heterozygosity", "passed", "reason"),
    *("inbreeding", "chip", "chip_call_rate", "given_sex", "genetic_sex"),
)
_VARIANT_COLUMNS = (
    *("locus", "call_rate", "frequency", "maf", "heterozygosity", "inbreeding", "hwe_p_value", "passed", "reason"),
    *("chip_call_rate", "autosomal"),
)
_PAIR_COLUMNS = ("id", "other_id", "concordance", "markers")
_DUPLICATE_COLUMNS = (*_PAIR_COLUMNS, "may_be_sisters")
_LINK_COLUMNS = ("id", "role", "parent", "conflict_rate", "passed", "suggested", "reason", "markers")
_MOST_ROWS = 10


def _limit(flag: str, metavar: str, text: str, default: str, most: float = 1) -> options.Decorator:
    return click.option(flag, type=click.FloatRange(0, most), metavar=metavar, help=f"{text} [default: {default}]")


@click.command()
@options.genotypes
@options.pedigree
@_limit(
    "--sample-call-rate", "MIN", "The least call rate of a sample, on its own chip.", "0.9, or less if most lack many"
)
@_limit("--heterozygosity", "MAX", "The greatest heterozygosity of a sample.", "by the cohort")
@_limit("--concordance", "MIN", "The least concordance of duplicates.", "by the cohort")
@click.option("--keep-duplicates", is_flag=True, help="List duplicates, but keep them all, as for clones or twins.")
@_limit("--call-rate", "MIN", "The least call rate of a marker, on the chips that have it.", "as for samples")
@_limit("--maf", "MIN", "The least minor allele frequency.", "any that varies", most=0.5)
@_limit("--hwe", "P", "The least p-value of the Hardy-Weinberg test; 0 fails none.", "fail only the cohort's outliers")
@_limit("--conflict-rate", "MAX", "The greatest share of opposing homozygotes for a parent.", "by the cohort's errors")
@options.out_directory
@click.option("--work-dir", metavar="DIR|URL", help="A place that all workers see, for calls that do not fit memory.")
@with_run
@with_inputs
def qc(run: Run, inputs: Inputs, out: Path, **keywords: Any) -> None:
    """Check samples, markers and parents, and list those to keep.

    DIR gets samples.csv, variants.csv, duplicates.csv, near_isogenic.csv, parentage.csv, principal_components.csv,
    keep.txt and extract.txt for --keep and --extract, report.html and run.log.
    """
    with run.results(out, _FILES, inputs.paths()) as folder:
        checked = sk.qc(inputs.open(), **keywords, runtime=run.runtime_in(folder))
        _write_tables(checked, folder)
        sk.write_report(checked, folder / "report.html", warnings=run.terminal.warnings)
    _show(checked, run.terminal)
    run.done(f"the quality control to {out}")


def _write_tables(checked: xr.Dataset, folder: Path) -> None:
    """Write the tables, each with its header even if it has no rows, and the two lists."""
    ids = checked["sample_id"].values
    labels = variants_of(checked).labels
    is_duplicate = checked["pair_duplicate"].values
    write_table(folder / "samples.csv", _columns(checked, "sample", _SAMPLE_COLUMNS))
    write_table(folder / "variants.csv", {"variant": labels, **_columns(checked, "variant", _VARIANT_COLUMNS)})
    write_table(folder / "duplicates.csv", _columns(checked.isel(pairs=is_duplicate), "pair", _DUPLICATE_COLUMNS))
    write_table(folder / "near_isogenic.csv", _columns(checked.isel(pairs=~is_duplicate), "pair", _PAIR_COLUMNS))
    write_table(folder / "parentage.csv", _columns(checked, "link", _LINK_COLUMNS))
    scores = zip(checked["principal_components"].values, checked["sample_pca_projection"].values.T, strict=True)
    write_table(folder / "principal_components.csv", {"id": ids, **dict(scores)})
    _write_list(folder / "keep.txt", ids[checked["sample_passed"].values])
    _write_list(folder / "extract.txt", labels[checked["variant_passed"].values])


def _columns(checked: xr.Dataset, prefix: str, headers: tuple[str, ...]) -> dict[str, Any]:
    return {header: checked[f"{prefix}_{header}"].values for header in headers}


def _write_list(path: Path, names: Texts) -> None:
    path.write_text("".join(f"{name}\n" for name in names), encoding="utf-8", newline="")


def _show(checked: xr.Dataset, terminal: Terminal) -> None:
    """Say what was found, count the failures by their reasons, and show the first parents that conflict."""
    for sentence in describe_quality(checked):
        terminal.say(sentence)
    for columns in (failures(checked), failed_links(checked, _MOST_ROWS)):
        if len(next(iter(columns.values()))):
            terminal.say()
            terminal.table({header.lower().replace(" ", "_"): list(values) for header, values in columns.items()})
    terminal.say()
