"""The commands that fit a model of kernels or of marker effects."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import xarray as xr

import scalegk as sk
from scalegk.cli import options, outputs, summaries
from scalegk.cli.parsing import (
    MarkerOptions,
    check_marker_model,
    parse_index,
    parse_prevalence,
    parse_variances,
    with_markers,
)
from scalegk.cli.reading import Inputs, columns_in_use, with_inputs
from scalegk.cli.run import Run, with_run
from scalegk.errors import InputError
from scalegk.kernels.linear import additive
from scalegk.kernels.terms import KernelTerms

_prevalence = options.repeatable(
    "--prevalence",
    "prevalence_texts",
    "[TRAIT=]P",
    "The population's share of cases, for a binary trait's heritability on the liability scale.",
)


@click.command()
@options.genotypes_if_needed
@options.model
@click.option("--index", "index_text", metavar="TRAIT=WEIGHT,...", help="A selection index, with its reliability.")
@click.option("--trend", metavar="COL", help="Give the mean breeding value in each level, such as a year of birth.")
@_prevalence
@options.kriging
@options.reliability
@click.option(
    "--keep-genotypes", is_flag=True, help="Put the training genotypes in the model, not just their location."
)
@options.out_directory
@options.work
@with_run
@with_inputs
@with_markers
def fit(
    run: Run,
    inputs: Inputs,
    markers: MarkerOptions,
    kernel_specs: tuple[str, ...],
    variance_texts: tuple[str, ...],
    index_text: str | None,
    prevalence_texts: tuple[str, ...],
    out: Path,
    **keywords: Any,
) -> None:
    """Estimate variances, by REML or Gibbs sampling, and predict every sample.

    GENOTYPES is a .vcz, .bed, .pgen, VCF or table, or one for each chromosome; imported, pedigree, iid and ar1
    kernels need none. DIR gets report.html, variance.csv, fixed.csv, predictions.csv, residuals.csv, model.zarr,
    run.log and more.
    """
    kernels = markers.kernels(kernel_specs)
    input_paths = inputs.paths(kernels.values())
    variances = parse_variances(variance_texts, inputs.variances_from)
    prevalence = parse_prevalence(prevalence_texts)
    keywords["index"] = parse_index(index_text)

    def read_arguments() -> dict[str, Any]:
        terms = KernelTerms(kernels)
        ds = inputs.open(terms, for_traits=True, columns=columns_in_use(keywords, terms))
        chosen = kernels or markers.default_kernels(ds, keywords["traits"], keywords["method"])
        return {"ds": ds, "kernels": chosen, "variances": variances, "prevalence": prevalence, **keywords}

    _plan_or_fit(run, sk.fit, read_arguments, input_paths, out)


@click.command("fit-markers")
@options.genotypes
@options.marker_model
@_prevalence
@options.out_directory
@options.work
@with_run
@with_inputs
@with_markers
def fit_markers(
    run: Run,
    inputs: Inputs,
    markers: MarkerOptions,
    model_specs: tuple[str, ...],
    chromosome: tuple[str, ...],
    annotation: str | None,
    prevalence_texts: tuple[str, ...],
    out: Path,
    **keywords: Any,
) -> None:
    """Sample marker effects, and predict every sample.

    DIR gets the files of fit, with markers.csv, windows.csv and diagnostics.csv.
    """
    if len(model_specs) > 1:
        raise InputError("fit-markers takes one --model. cv compares several.")
    kernel = additive().on(chromosome=chromosome or None, annotation=annotation or None)
    kernels = markers.kernels({"additive": kernel})
    check_marker_model(model_specs[0])
    input_paths = inputs.paths(kernels.values())
    prevalence = parse_prevalence(prevalence_texts)

    def read_arguments() -> dict[str, Any]:
        terms = KernelTerms(kernels)
        ds = inputs.open(terms, for_traits=True, columns=columns_in_use(keywords, terms))
        return {"ds": ds, "model": model_specs[0], "kernels": kernels, "prevalence": prevalence, **keywords}

    _plan_or_fit(run, sk.fit_markers, read_arguments, input_paths, out)


def _plan_or_fit(
    run: Run,
    verb: Callable[..., xr.Dataset],
    read_arguments: Callable[[], dict[str, Any]],
    input_paths: Sequence[Path | str],
    out: Path,
) -> None:
    """Print the plan in a dry run. Otherwise fit the model with `verb`, write it to `out`, and summarise it.

    The inputs are read only once the folder of results is open, so that its log tells of the reading.
    """
    if run.dry_run:
        run.show_plan(out, read_arguments())
        return
    with run.results(out, outputs.FIT_FILES, input_paths) as folder:
        model = verb(**read_arguments(), runtime=run.runtime_in(folder))
        outputs.write_fit(model, folder)
        run.report(model, folder)
    summaries.show_fit(model, run.terminal)
    run.done(f"the model and predictions for {model.sizes['samples']:,} samples to {out}")
