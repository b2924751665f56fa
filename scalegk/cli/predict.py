"""The command that scores new samples."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

import scalegk as sk
from scalegk.cli import options, outputs, summaries
from scalegk.cli.reading import Inputs, columns_in_use, with_inputs
from scalegk.cli.run import Run, with_run
from scalegk.errors import quoted
from scalegk.formats.genotypes.registry import is_table
from scalegk.results.exported import load_model
from scalegk.results.saved import SavedModel
from scalegk.workflow.prediction.problem import RULES

log = logging.getLogger(__name__)


@click.command()
@click.argument("model", type=options.PATH)
@options.genotypes_if_needed
@options.pedigree
@click.option(
    "--training",
    metavar="GENOTYPES",
    help="The training genotypes, if they have moved; for an export, a reference panel.",
)
@options.repeatable(
    "--kernel-file", "kernel_file_texts", "[OLD=]FILE", "An omics table or a kernel that has the candidates too."
)
@click.option(
    "--min-overlap",
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    default=0.9,
    show_default=True,
    help="The least share of the model's markers that must have calls in GENOTYPES.",
)
@click.option("--impute", type=click.Choice(RULES), help="For the candidates' missing calls. [default: as in the fit]")
@click.option("--trust-alleles", is_flag=True, help="Do not check frequencies where alleles have no names.")
@click.option("--crosses", type=options.FILE, help="A table of the parents of each cross to predict.")
@options.kriging
@options.tables("A table of the candidates' own records, or of their covariates and factors for --kriging.")
@options.repeatable(
    "--secondary",
    "secondary",
    "TRAIT",
    "A trait of which the candidates' own records count; by default, all in --pheno of a multi-trait model.",
)
@options.solver
@options.reliability
@options.seed
@options.out_directory
@options.work
@with_run
@with_inputs
def predict(
    run: Run, inputs: Inputs, model: Path, kernel_file_texts: tuple[str, ...], out: Path, **keywords: Any
) -> None:
    """Score new samples with a saved model.

    MODEL is the model.zarr of a fit, or an export. DIR gets predictions.csv and run.log, and more as the model has it.
    """
    saved = load_model(model)
    inputs = _read_as_in_training(inputs, saved)
    is_joint = "traits_1" in saved.ds.dims
    if inputs.phenotypes and is_joint and not (keywords["secondary"] or keywords["kriging"]):
        keywords["secondary"] = True  # The table can be for nothing else.
    elif inputs.phenotypes and saved.terms.needs_data and not (keywords["secondary"] or keywords["kriging"]):
        log.warning("Nothing in --pheno is used. For the candidates' own records of a trait, give --secondary.")
    kernel_files = _parse_kernel_files(kernel_file_texts)
    input_paths = [*inputs.paths(), *kernel_files.values(), *filter(None, [keywords["crosses"]])]

    def read_arguments() -> dict[str, Any]:
        columns = columns_in_use({**saved.ds.attrs, "traits": saved.traits}, saved.terms)
        ds = inputs.open(saved.terms, list(kernel_files.values()), columns=columns)
        return {"ds": ds, "model": saved.ds, "kernel_files": kernel_files, **keywords}

    if run.dry_run:
        run.show_plan(out, read_arguments())
        return
    with run.results(out, outputs.PREDICTION_FILES, input_paths) as folder:
        # The training calls may be read again, and their temporary files must not move into place with the results.
        scores = sk.predict(**read_arguments(), runtime=run.runtime_in(folder.parent))
        outputs.write_sample_tables(scores, folder)
        outputs.write_account(scores, folder)
    summaries.show_predictions(scores, run.terminal)
    if "genetic_value" not in scores and "cross_value" not in scores:
        log.warning("No term of the model gives these ids a value. The fit's random.csv has the effects of its levels.")
    if scores.attrs["secondary"]:
        run.terminal.say(f"The values include the candidates' own records of {quoted(scores.attrs['secondary'], 20)}.")
    run.done(f"predictions to {out}")


def _read_as_in_training(inputs: Inputs, saved: SavedModel) -> Inputs:
    """Return the inputs with the coding and the ploidy of the training dosages, where the options give none."""
    if inputs.genotypes and is_table(Path(inputs.genotypes[0])):
        coding = inputs.coding or saved.training["coding"]
        return replace(inputs, coding=coding, ploidy=inputs.ploidy or saved.markers.ploidy)
    if inputs.dosages or saved.training["opened"].get("dosages"):
        dosages = inputs.dosages or None  # None takes the dosages if the file has them.
        return replace(inputs, dosages=dosages, ploidy=inputs.ploidy or saved.markers.ploidy)
    return inputs


def _parse_kernel_files(texts: Sequence[str]) -> Mapping[str, str]:
    """Return the file of each ``[OLD=]FILE`` by the name of the one that it replaces, or by "" if it names none."""
    files = {}
    for text in texts:
        if Path(text).exists():  # Its own name may hold an equals sign.
            files[""] = text
        else:
            old, _, new = text.rpartition("=")
            files[old] = new
    return files
