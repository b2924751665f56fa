"""The command that tests sets of variants."""

from pathlib import Path
from typing import Any

import click
import xarray as xr

import scalegk as sk
from scalegk.analysis.background import RELATEDNESS
from scalegk.cli import options, outputs, summaries
from scalegk.cli.reading import Inputs, columns_in_use, with_inputs
from scalegk.cli.run import Run, with_run
from scalegk.formats.attributes import CODING, PLOIDY
from scalegk.formats.genotypes.registry import is_table
from scalegk.inference.sets.methods import TESTS
from scalegk.kernels.spec import named
from scalegk.kernels.terms import KernelTerms


@click.command("set-test")
@options.genotypes
@options.traits
@click.option(
    "--sets",
    type=options.PATH,
    metavar="FILE",
    help="A table of set and variant, or a .bed of regions. [default: sgkit's windows]",
)
@options.repeatable(
    "--method",
    "methods",
    "SPEC",
    f"A test; by default ksir. The names, with their keys, are {options.names_with_keys(TESTS)}.",
)
@options.repeatable("--kernel", "kernel_specs", "SPEC", "A kernel for ksir; by default ibs.")
@options.fixed_effects
@click.option(
    "--relatedness",
    type=click.Choice(RELATEDNESS),
    default="loco",
    show_default=True,
    help="The null model's polygenic term: without the set's chromosome, with it, or none.",
)
@options.pedigree
@click.option("--family", metavar="COL", help="A column of families to permute within, in place of that term.")
@click.option("--unrelated", is_flag=True, help="Leave out samples until no two are close relatives.")
@click.option(
    "--permutations",
    type=options.count_of("permutations"),
    metavar="B",
    help="The most for a set. [default: enough for Bonferroni]",
)
@click.option("--alpha", type=float, default=0.05, show_default=True, help="The level of the Bonferroni threshold.")
@click.option("--maf", type=float, metavar="MIN", default=0.0, help="The least minor allele frequency.")
@click.option("--max-maf", type=float, metavar="MAX", default=0.5, help="The greatest, for tests of rare variants.")
@click.option("--call-rate", type=float, metavar="MIN", default=0.0, help="The least call rate of a variant.")
@options.annotations
@click.option("--features", is_flag=True, help="Also write each sample's reduced feature for each set.")
@click.option("--candidates", metavar="GENOTYPES", help="Other samples whose features to write.")
@options.seed
@options.out_directory
@options.dry_run
@with_run
@with_inputs
def set_test(
    run: Run,
    inputs: Inputs,
    kernel_specs: tuple[str, ...],
    sets: Path | None,
    candidates: str | None,
    out: Path,
    **keywords: Any,
) -> None:
    """Test genes or pathways for association, by kernel sliced inverse regression or the usual tests.

    DIR gets sets.csv, report.html and run.log, and features.csv if asked.
    """
    kernels = named(kernel_specs or "ibs")
    input_paths = inputs.paths(kernels.values()) + [path for path in (sets, candidates) if path]

    def read_arguments() -> dict[str, Any]:
        terms = KernelTerms(kernels)
        ds = inputs.open(terms, for_traits=True, columns=columns_in_use(keywords, terms))
        others = _open_candidates(candidates, ds, inputs) if candidates else None
        return {"ds": ds, "kernels": kernel_specs, "sets": sets, "candidates": others, **keywords}

    if run.dry_run:
        run.show_plan(out, read_arguments())
        return
    with run.results(out, outputs.SET_TEST_FILES, input_paths) as folder:
        scan = sk.set_test(**read_arguments(), runtime=run.runtime_in(folder))
        outputs.write_set_tests(scan, folder)
        run.report(scan, folder)
    summaries.show_set_tests(scan, run.terminal)
    run.done(f"the tests of {scan.sizes['sets']:,} sets to {out}")


def _open_candidates(path: str, tested: xr.Dataset, inputs: Inputs) -> xr.Dataset:
    """Open the candidates' genotypes in the way that those of the `tested` samples were."""
    ploidy = tested.attrs.get(PLOIDY)
    if not is_table(Path(path)):
        return sk.open_genotypes(path, ploidy=ploidy, dosages=inputs.dosages)
    coding = tested.attrs.get(CODING)
    return sk.open_genotypes(path, ploidy=ploidy, dosages=inputs.dosages, coding=coding, missing=inputs.missing_calls)
