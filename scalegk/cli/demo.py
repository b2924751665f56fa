"""The command that shows the main job from end to end, on a simulated cohort."""

import shlex
import tempfile
from contextlib import ExitStack
from pathlib import Path

import click
import numpy as np
import xarray as xr

import scalegk as sk
from scalegk.cli import options, outputs, summaries, validation_outputs
from scalegk.cli.data import write_cohort
from scalegk.cli.run import Run, with_run

_SAMPLES = 1200
_VARIANTS = 5000
_HERITABILITY = 0.5
_FOLDS = 5
_FILES = ("training.vcz", "candidates.vcz", "phenotypes.csv", "candidates.csv")


@click.command()
@click.option("--out", type=options.PATH, metavar="DIR", help="Keep the data and results here. [default: keep nothing]")
@options.seed
@with_run
def demo(run: Run, out: Path | None, seed: int) -> None:
    """Simulate a cohort, fit GBLUP, cross-validate it beside the Gaussian kernel, and score candidates."""
    with ExitStack() as stack:
        home = out or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        with run.results(home, list({*_FILES, *outputs.FIT_FILES, *validation_outputs.VALIDATION_FILES})) as folder:
            true_values = _simulate(run, folder, seed)
            ds = sk.add_phenotypes(sk.open_genotypes(folder / "training.vcz"), folder / "phenotypes.csv")
            model = _fit(run, ds, folder, home.resolve(), seed)
            _cross_validate(run, ds, folder, seed)
            _score_candidates(run, model, true_values, folder)
    if out is None:
        run.terminal.say(f"\nDone in {run.seconds:.1f} s. To keep the files: scalegk demo --out DIR")
        return
    data = [str(out / "training.vcz"), "--pheno", str(out / "phenotypes.csv"), "--trait", "trait"]
    run.terminal.say(f"\nThe same fit as a command: {shlex.join(['scalegk', 'fit', *data, '--out', 'results'])}")
    run.done(f"the data and results to {out}")


def _simulate(run: Run, folder: Path, seed: int) -> xr.DataArray:
    """Write the files of a training set and of candidates, and return the candidates' true genetic values."""
    cohort = sk.simulate(
        samples=_SAMPLES, variants=_VARIANTS, additive=_HERITABILITY, missing=0.005, seed=seed, runtime=run.runtime
    )
    is_candidate = np.arange(_SAMPLES) % 6 == 0
    write_cohort(cohort.isel(samples=~is_candidate), folder / "training.vcz", folder / "phenotypes.csv", run)
    write_cohort(cohort.isel(samples=is_candidate), folder / "candidates.vcz", None, run)
    run.terminal.say(
        f"Simulated {np.sum(~is_candidate):,} phenotyped samples and {is_candidate.sum()} candidates in families, with "
        f"{_VARIANTS:,} markers and a heritability of {_HERITABILITY}."
    )
    return cohort["trait_genetic"][is_candidate]


def _fit(run: Run, ds: xr.Dataset, folder: Path, home: Path, seed: int) -> xr.Dataset:
    """Fit, write and show GBLUP. All that is in `folder` will move to `home`."""
    model = sk.fit(ds, traits="trait", seed=seed, runtime=run.runtime)
    model.attrs["training"]["location"] = str(home / "training.vcz")
    outputs.write_fit(model, folder)
    run.report(model, folder)
    run.terminal.say("\nGBLUP by REML:")
    summaries.show_fit(model, run.terminal)
    return model


def _cross_validate(run: Run, ds: xr.Dataset, folder: Path, seed: int) -> None:
    """Show the validations of two kernels, and write that of GBLUP."""
    results = {
        kernel: sk.cross_validate(ds, traits="trait", kernels=kernel, folds=_FOLDS, seed=seed, runtime=run.runtime)
        for kernel in ("additive", "gaussian")
    }
    validation_outputs.write_validation(results["additive"], folder)
    metrics = ("r", "mse", "slope")
    table = {"kernel": list(results)}
    for metric in metrics:
        table[metric] = [result[metric].item() for result in results.values()]
    run.terminal.say(f"\n{_FOLDS}-fold cross-validation, with REML in each fold:")
    run.terminal.table(table)


def _score_candidates(run: Run, model: xr.Dataset, true_values: xr.DataArray, folder: Path) -> None:
    """Write the candidates' predictions, and say how accurate they are."""
    scores = sk.predict(sk.open_genotypes(folder / "candidates.vcz"), model=model, runtime=run.runtime)
    outputs.write_predictions(scores, folder / "candidates.csv")
    accuracy = np.corrcoef(scores["genetic_value"][0], true_values)[0, 1]
    promised = scores["reliability"].mean().item() ** 0.5
    run.terminal.say(
        f"\nThe candidates' predictions correlate {accuracy:.2f} with their true genetic values; "
        f"their reliabilities promised {promised:.2f}."
    )
    summaries.show_highest_values(scores, run.terminal)
