"""Score the held-out predictions of all models, and return them as one Dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import fields

import numpy as np
import xarray as xr

from scalegk.dataset.account import report_dropped
from scalegk.errors import InputError
from scalegk.inference.validation.held_out import HeldOut
from scalegk.inference.validation.lr_method import LR_STATISTICS
from scalegk.names import PERMANENT, RESIDUAL
from scalegk.results.fit import spread_over
from scalegk.results.validation_variables import SUMMARISED
from scalegk.results.variables import described
from scalegk.typedefs import Array, Flags, Floats, Indexes, Texts
from scalegk.workflow.validation.folds import ModelPredictions
from scalegk.workflow.validation.problem import ValidationProblem
from scalegk.workflow.validation.scores import HeldOutScorer, with_accuracy

_OF_CLASSES = ["auc", "auc_total"]


def validation_dataset(
    validation: ValidationProblem, predictions: Mapping[str, ModelPredictions], heritability: float | None, top: float
) -> xr.Dataset:
    """Return the result of a cross-validation. Models are scored on the records that all of them predict."""
    table = validation.table
    models = list(predictions.values())
    in_any = np.any([model.rows for model in models], axis=0)
    in_all = np.all([model.rows for model in models], axis=0)
    report_dropped(
        "records are not in every model, and so are scored in none", table.ids[table.sample[in_any & ~in_all]]
    )
    ids = table.ids[table.sample[in_any]]
    labels = np.where(in_all, validation.labels, "")[..., in_any]
    observed = np.array([table.numbers(trait)[in_any] for trait in validation.traits])
    parts = {}
    for part in fields(HeldOut):
        by_model = [getattr(model.held_out, part.name)[..., in_any] for model in models]
        parts[part.name] = np.where(labels != "", by_model, np.nan)
    held_out = HeldOut(**parts)
    shared = np.array([model.shared[..., in_any] for model in models])
    for t, trait in enumerate(validation.traits):
        _report_unscored(trait, ids, labels[t] != "", held_out.predicted[:, t])
        if validation.splitter.layout == "k-fold":
            without_fold = ids[~np.isnan(observed[t]) & in_all[in_any] & (labels[t, 0] == "")]
            report_dropped(f"records of {trait!r} have no fold, and are only used in training", without_fold)

    ordinal = any(problem.estimator.ordinal for problem in validation.problems.values())
    has_classes = [ordinal or len(np.unique(values[~np.isnan(values)])) == 2 for values in observed]
    splitter = validation.splitter
    by_trait = []
    for t, trait in enumerate(validation.traits):
        scorer = HeldOutScorer(
            validation.environments(trait)[in_any],
            validation.folds,
            splitter.leaves_one_out,
            splitter.bootstraps_training,
            top,
            validation.seed,
        )
        of_trait = HeldOut(**{name: values[:, t] for name, values in parts.items()})
        scores = scorer.score_trait(observed[t], of_trait, labels[t], has_classes[t], shared[:, t])
        estimates = [(model.heritability[t], model.residual[t]) for model in models]
        by_trait.append(with_accuracy(scores, trait, int(np.sum(~np.isnan(observed[t]))), heritability, estimates))

    components = _components(models)
    arrays = {"predicted": held_out.predicted, "predicted_fixed": held_out.fixed} | _fold_variances(models, components)
    for name, values in by_trait[0].items():  # The traits come after the models, where a variable has those.
        arrays[name] = np.stack([scores[name] for scores in by_trait], axis=min(values.ndim, 1))
    arrays |= _fold_mixing(models)
    arrays |= _lr_variables(models, table.sample[in_any], labels, scorer.folds)
    secondary = [trait for trait in table.traits if trait not in validation.traits]
    if secondary:
        arrays["predicted_shared"] = np.where(np.isnan(held_out.predicted), np.nan, shared)
    coordinates = {
        "models": list(predictions),
        "traits": validation.traits,
        "repeats": np.arange(1, labels.shape[1] + 1),
        "folds": scorer.folds,
        "components": components,
        "metrics": list(SUMMARISED),
    }
    if "lr" in arrays:
        coordinates["lr_statistics"] = list(LR_STATISTICS)
    if table.rows is not None:
        arrays["record_row"] = table.rows[in_any]
    variables = described(**arrays, record_id=ids, observed=observed, fold=labels)
    result = xr.Dataset(variables, coordinates, {"top": top, "secondary": secondary})
    if any(has_classes):
        return result
    return result.drop_vars([*_OF_CLASSES, *(f"fold_{name}" for name in _OF_CLASSES)]).drop_sel(metrics=_OF_CLASSES)


def of_one_model(result: xr.Dataset) -> xr.Dataset:
    """Return the result of a lone model without the dimension and the variables that compare models."""
    differences = [name for name in result if "difference" in str(name)]
    return result.drop_vars(differences).isel(models=0, drop=True)


def _report_unscored(trait: str, ids: Texts, held_out: Flags, predicted: Floats) -> None:
    """Name the records that are `held_out`, (repeats, rows), and that some model cannot predict."""
    unpredicted = np.isnan(predicted)
    if unpredicted.any(axis=0).all():
        raise InputError(
            f"No held-out record of {trait!r} can be predicted: each has a level of a factor that its training set "
            "lacks. Give that column as --random, or choose another layout."
        )
    unseen = ids[np.any(held_out & unpredicted, axis=(0, 1))]
    report_dropped(f"records of {trait!r} have a factor level unseen in training, and are not scored", unseen)


def _components(models: Sequence[ModelPredictions]) -> list[str]:
    """Return the components of all models, with the permanent environment and the residual last."""
    names = dict.fromkeys(name for model in models for name in model.components)
    return sorted(names, key=lambda name: (name == RESIDUAL, name == PERMANENT))


def _fold_variances(models: Sequence[ModelPredictions], components: list[str]) -> dict[str, Array]:
    def along_components(model: ModelPredictions, values: Floats) -> Floats:
        return np.moveaxis(spread_over(components, model.components, np.moveaxis(values, -1, 0)), 0, -1)

    return {
        "fold_variance": np.array([along_components(model, model.variance) for model in models]),
        "fold_variance_mc_error": np.array([along_components(model, model.variance_mc_error) for model in models]),
    }


def _lr_variables(
    models: Sequence[ModelPredictions], sample: Indexes, labels: Texts, folds: list[str]
) -> dict[str, Array]:
    """Return what the LR method found, if any model has that. `sample` has each record's, and `labels` its folds."""
    if not any(model.lr for model in models):
        return {}
    counts = np.zeros((len(models), *models[0].heritability.shape), int)
    statistics = np.full((3, *counts.shape, len(LR_STATISTICS)), np.nan)
    values = np.full((2, len(models), *labels.shape), np.nan)
    for m, model in enumerate(models):
        for (t, repeat, fold), comparison in model.lr.items():
            counts[m, t, repeat, fold] = len(comparison.focal)
            statistics[:, m, t, repeat, fold] = comparison.statistics.T
            rows = np.flatnonzero((labels[t, repeat] == folds[fold]) & np.isin(sample, comparison.focal))
            places = np.searchsorted(comparison.focal, sample[rows])
            values[:, m, t, repeat, rows] = comparison.partial[places], comparison.whole[places]
    names = ("lr_focal", "lr", "lr_low", "lr_high", "lr_partial", "lr_whole")
    return dict(zip(names, (counts, *statistics, *values), strict=True))


def _fold_mixing(models: Sequence[ModelPredictions]) -> dict[str, Array]:
    """Say whether the chains mixed, if any model has chains. A model without them counts as mixed."""
    if all(model.mixed is None for model in models):
        return {}
    always = np.ones(models[0].heritability.shape, bool)
    return {"fold_mixed": np.array([always if model.mixed is None else model.mixed for model in models])}
