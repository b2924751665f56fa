"""The command that cross-validates."""

from pathlib import Path
from typing import Any

import click

import scalegk as sk
from scalegk.cli import options, summaries, validation_outputs
from scalegk.cli.parsing import MarkerOptions, parse_models, parse_variances, with_markers
from scalegk.cli.reading import Inputs, columns_in_use, with_inputs
from scalegk.cli.run import Run, with_run
from scalegk.errors import InputError
from scalegk.kernels.terms import KernelTerms
from scalegk.workflow.validation.splits import LAYOUTS


@click.command()
@options.genotypes_if_needed
@options.model
@options.repeatable(
    "--model", "model_texts", "[NAME=]SPEC+SPEC", "A model to compare with GBLUP; one SPEC may be a method."
)
@click.option(
    "--layout", type=click.Choice(list(LAYOUTS)), default="k-fold", show_default=True, help="What is held out."
)
@click.option(
    "--folds", type=options.count_of("folds", least=2), metavar="K", help="The number of random folds. [default: 10]"
)
@click.option("--fold-column", metavar="COL", help="A column that gives each record's fold.")
@click.option("--group", metavar="COL", help="The families, generations or environments of the layout.")
@click.option(
    "--repeats", type=options.count_of("repeats"), metavar="R", help="Times to split. [default: by the layout]"
)
@click.option("--test-share", type=float, metavar="SHARE", help="The share held out. [default: by the layout]")
@click.option("--test-from", metavar="VALUE", help="The first generation that is held out. [default: the last]")
@options.repeatable("--secondary", "secondary", "TRAIT", "A trait of which the held-out candidates keep their records.")
@click.option("--lr/--no-lr", default=None, help="Use the LR method too. [default: with the layout generations]")
@click.option("--heritability", type=float, metavar="H2", help="For the accuracy r/h. [default: estimated]")
@click.option("--top", type=float, metavar="SHARE", default=0.15, show_default=True, help="The share for kappa.")
@options.out_directory
@options.work
@with_run
@with_inputs
@with_markers
def cv(
    run: Run,
    inputs: Inputs,
    markers: MarkerOptions,
    kernel_specs: tuple[str, ...],
    model_texts: tuple[str, ...],
    variance_texts: tuple[str, ...],
    out: Path,
    **keywords: Any,
) -> None:
    """Cross-validate a model, or compare several, with a new fit in each fold.

    DIR gets report.html, cv_summary.csv, cv.csv, cv_predictions.csv, cv_variance.csv and run.log, and by the LR method
    lr.csv.
    """
    if kernel_specs and model_texts:
        raise InputError("Give either --kernel, for one model, or --model, to compare several.")
    # One model is kept as a comparison of one, with no name and no method of its own.
    models = parse_models(model_texts, markers) or {"": (None, markers.kernels(kernel_specs))}
    terms_by_model = [KernelTerms(kernels) for _, kernels in models.values()]
    input_paths = inputs.paths(factor for terms in terms_by_model for factor in terms.factors)
    variances = parse_variances(variance_texts, inputs.variances_from)

    def read_arguments() -> dict[str, Any]:
        # If any model reaches the ungenotyped relatives, the Dataset must hold them.
        widest_terms = max(
            terms_by_model, key=lambda terms: (terms.reaches_relatives, terms.of_parents, terms.needs_data)
        )
        ds = inputs.open(widest_terms, for_traits=True, columns=columns_in_use(keywords, *terms_by_model))
        completed = {}
        for name, (method, kernels) in models.items():
            chosen = kernels or markers.default_kernels(ds, keywords["traits"], method or keywords["method"])
            completed[name] = [method, chosen] if method else chosen
        choice = {"models": completed} if model_texts else {"kernels": completed[""]}
        return {"ds": ds, "variances": variances, **choice, **keywords}

    if run.dry_run:
        run.show_plan(out, read_arguments())
        return
    with run.results(out, validation_outputs.VALIDATION_FILES, input_paths) as folder:
        result = sk.cross_validate(**read_arguments(), runtime=run.runtime_in(folder))
        validation_outputs.write_validation(result, folder)
        run.report(result, folder)
    summaries.show_validation(result, run.terminal)
    validation_outputs.show_lr(result, run.terminal)
    run.done(f"the results of {result.sizes['folds'] * result.sizes['repeats']} splits to {out}")
