"""The commands that fit, validate and predict."""

from functools import partial
from pathlib import Path
from typing import Any

import click
import xarray as xr

import scalegk.api.fit
import scalegk.api.predict
from scalegk.api.genotypes import open_genotypes
from scalegk.api.model import open_model
from scalegk.api.phenotypes import add_phenotypes
from scalegk.api.validate import cross_validate
from scalegk.cli import options, outputs
from scalegk.cli.run import Run, show_plan, with_run
from scalegk.formats.dosage import is_table
from scalegk.kernels.spec import named
from scalegk.variables import PLOIDY


def _open(settings: dict[str, Any]) -> xr.Dataset:
    """Open the genotypes and join the phenotypes, taking their options out of `settings`."""
    named(settings["kernels"])  # a mistyped kernel need not wait for a large table
    take = settings.pop
    ds = open_genotypes(take("genotypes"), coding=take("coding"), ploidy=take("ploidy"), missing=take("missing_calls"))
    id_column, missing = take("id_column"), take("missing")
    for path in take("phenotypes"):
        ds = add_phenotypes(ds, path, id_column=id_column, missing=missing)
    return ds


@click.command()
@options.genotypes
@options.model
@options.reliability
@click.option(
    "--keep-genotypes", is_flag=True, help="Put the training genotypes in the model, not just their location."
)
@options.out_directory
@options.work
@with_run
def fit(run: Run, out: Path, **settings: Any) -> None:
    """Estimate variances by REML, and predict every genotyped sample.

    GENOTYPES is a .vcz, a .bed or a dosage table. DIR gets variance.csv, fixed.csv, predictions.csv,
    model.zarr and run.log.
    """
    if run.dry_run:
        settings.pop("keep_genotypes")
        return show_plan(run, out, _open(settings), **settings)
    with run.results(out, outputs.FIT, [settings["genotypes"], *settings["phenotypes"]]) as folder:
        ds = _open(settings)
        model = scalegk.api.fit.fit(ds, runtime=run.beside(folder), **settings)
        outputs.write_fit(model, folder)
    outputs.show_fit(model, run.terminal)
    run.done(f"the model and predictions for {model.sizes['samples']:,} samples to {out}")


@click.command()
@options.genotypes
@options.model
@click.option("--folds", type=click.IntRange(min=2), metavar="K", help="The number of random folds. [default: 10]")
@click.option("--fold-column", metavar="COL", help="A column that gives each record's fold.")
@click.option(
    "--repeats", type=options.COUNT, metavar="R", default=1, show_default=True, help="Times to deal the random folds."
)
@options.out_directory
@options.work
@with_run
def cv(run: Run, out: Path, **settings: Any) -> None:
    """Cross-validate a model, with REML in each fold.

    DIR gets cv.csv, cv_predictions.csv, cv_variance.csv and run.log.
    """
    if run.dry_run:
        settings["folds"] = settings["folds"] or (None if settings["fold_column"] else 10)
        return show_plan(run, out, _open(settings), **settings)
    with run.results(out, outputs.VALIDATE, [settings["genotypes"], *settings["phenotypes"]]) as folder:
        ds = _open(settings)
        result = cross_validate(ds, runtime=run.beside(folder), **settings)
        outputs.write_validation(result, folder)
    outputs.show_validation(result, run.terminal)
    run.done(f"the results of {result.sizes['folds']} folds to {out}")


@click.command()
@click.argument("model", type=options.PATH)
@options.genotypes
@click.option("--training", metavar="GENOTYPES", help="The training genotypes, if they have moved since the fit.")
@click.option(
    "--min-overlap", type=click.FloatRange(0, 1), metavar="SHARE", default=0.9, show_default=True,
    help="The least share of the model's markers that GENOTYPES must have.",
)  # fmt: skip
@click.option("--trust-alleles", is_flag=True, help="Do not check frequencies where alleles have no names.")
@options.solver
@options.reliability
@options.seed
@options.out_directory
@options.work
@with_run
def predict(
    run: Run, model: Path, genotypes: str, coding: str | None, ploidy: int | None, missing_calls: tuple[str, ...],
    out: Path, **settings: Any,
) -> None:  # fmt: skip
    """Score new samples with a saved model.

    MODEL is the model.zarr of a fit. DIR gets predictions.csv and run.log.
    """
    saved = open_model(model)
    if is_table(Path(genotypes)):
        coding, ploidy = coding or saved.attrs["training"]["coding"], ploidy or saved.attrs[PLOIDY]
    read = partial(open_genotypes, genotypes, coding=coding, ploidy=ploidy, missing=missing_calls)
    if run.dry_run:
        settings.pop("trust_alleles")
        return show_plan(run, out, read(), model=saved, **settings)
    with run.results(out, outputs.PREDICT, [genotypes]) as folder:
        ds = read()
        result = scalegk.api.predict.predict(ds, model=saved, runtime=run.beside(folder), **settings)
        outputs.write_predictions(result, folder)
    run.terminal.say("Markers: " + "; ".join(f"{name} {count:,}" for name, count in result.attrs["match"].items()))
    outputs.show_predictions(result, run.terminal)
    run.done(f"predictions to {out}")
