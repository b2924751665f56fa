"""k-fold cross-validation, with the variances estimated again in each fold."""

import logging
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from scalegk.api.genotypes import report_dropped, source_of
from scalegk.api.model import spread_over
from scalegk.api.records import Names, Table, resolve
from scalegk.api.training import Training, provenance, train
from scalegk.errors import InputError, some
from scalegk.inference.design import coded
from scalegk.inference.folds import metrics, predict_held_out, random_folds
from scalegk.inference.mixed import Records, naming, sharing_records
from scalegk.kernels.spec import KernelsLike, named
from scalegk.runtime.progress import stage
from scalegk.runtime.resources import Runtime
from scalegk.variables import METRICS, VERSION, Array, Texts, described

log = logging.getLogger(__name__)


def cross_validate(
    ds: xr.Dataset,
    *,
    traits: Names,
    kernels: KernelsLike = "additive",
    covariates: Names = (),
    factors: Names = (),
    folds: int | None = None,
    fold_column: str | None = None,
    repeats: int = 1,
    solver: str = "auto",
    seed: int = 0,
    runtime: Runtime | None = None,
) -> xr.Dataset:
    """Predict each fold's records from the others. Nothing that uses phenotypes sees the held-out ones.

    The kernels use no phenotypes, so they are built once, from all samples. Other parameters are `fit`'s.

    Parameters
    ----------
    folds
        The number of random folds; 10 by default. A sample's records stay in one fold.
    fold_column
        A variable that gives each record's fold instead. A record without one is always in training.
    repeats
        How many times to deal the random folds.
    seed
        Seed of the random folds, and of the probes of ``"cg"``.

    Returns
    -------
    ``r``, ``r_total``, ``mse`` and ``slope`` pooled over folds; the same by fold as ``fold_r`` and so on; and
    ``observed`` and ``predicted`` for each record.
    """
    if fold_column is not None and (folds is not None or repeats != 1):
        raise InputError("A fold column fixes the folds, so neither a number of folds nor repeats can be given.")
    if not all(isinstance(count, Integral) and count >= 1 for count in (10 if folds is None else folds, repeats)):
        raise InputError(f"folds and repeats are counts, not {folds!r} and {repeats!r}. A column is fold_column.")
    runtime = runtime or Runtime()
    with runtime.activate():
        recipes, source = named(kernels), source_of(ds)
        table = Table.of(ds, source.samples, traits, covariates, factors)
        column = None if fold_column is None else table.labels(resolve(ds, fold_column))

        def deal(records: Records, rows: Array) -> Texts:
            ids = source.samples[records.sample]
            if column is None:
                return _random_layout(records, ids, folds or 10, repeats, seed)
            return _given_layout(records, ids, column[rows], str(fold_column))

        deal(*table.records())  # so that a fault shows before the long work
        training = train(source, table, recipes, solver, seed, runtime)
        records = training.records
        layout = deal(records, training.rows)
        labels = [label for label in coded(np.unique(layout))[0] if label]
        results = _validate(training, layout, labels)
    ids, observed = source.samples[records.sample], np.array(list(records.traits.values()))
    for trait, held_out, predicted in zip(records.traits, layout != "", results["predicted"], strict=True):
        unseen = ids[np.any(held_out & np.isnan(predicted), axis=0)]
        report_dropped(f"records of {trait!r} have a factor level unseen in training, and are not scored", unseen)
        never = ids[records.used(trait) & ~held_out[0]]
        report_dropped(f"records of {trait!r} have no fold, and are only used in training", never)
    return xr.Dataset(
        described(
            **results, **_metrics(observed, results, layout, labels), record_id=ids, observed=observed, fold=layout
        ),
        {
            "traits": list(records.traits),
            "repeats": np.arange(1, repeats + 1),
            "folds": labels,
            "components": training.components,
        },
        {"scalegk_version": VERSION, **provenance(training, table)},
    )


def _random_layout(records: Records, ids: Texts, folds: int, repeats: int, seed: int) -> Texts:
    """Each record's fold, (traits, repeats, records), with "" where it is never held out."""
    layout = np.full((len(records.traits), repeats, len(ids)), "", object)
    for t, trait in enumerate(records.traits):
        used = records.used(trait)
        for repeat in range(repeats):
            layout[t, repeat, used] = (random_folds(ids[used], folds, seed, repeat) + 1).astype(str).tolist()
    return layout


def _given_layout(records: Records, ids: Texts, labels: Texts, name: str) -> Texts:
    split = (ids[1:] == ids[:-1]) & (labels[1:] != labels[:-1])
    if split.any():
        raise InputError(
            f"The column {name!r} puts records of one sample in different folds ({some(np.unique(ids[1:][split]))}), "
            "so it would be predicted from itself. Give each sample one fold."
        )
    for trait in records.traits:
        present = set(labels[records.used(trait)])
        if len(present) < 2:
            raise InputError(
                f"The column {name!r} gives every record of {trait!r} the fold {some(present)}, which leaves "
                "no records to train on, or none to hold out."
            )
    return np.array([[np.where(records.used(trait), labels, "")] for trait in records.traits])


def _validate(training: Training, layout: Texts, labels: list[str]) -> dict[str, Array]:
    records, components = training.records, training.components
    place = {trait: t for t, trait in enumerate(records.traits)}
    results = {name: np.full(layout.shape, np.nan) for name in ("predicted", "predicted_fixed")}
    shape = (*layout.shape[:2], len(labels), len(components))
    results |= {name: np.full(shape, np.nan) for name in ("fold_variance", "fold_variance_mc_error")}
    with stage("Cross-validation", layout.shape[1] * len(labels)) as advance:
        for repeat, f in np.ndindex(layout.shape[1], len(labels)):
            held = {trait: layout[t, repeat] == labels[f] for trait, t in place.items()}
            used = {trait: records.used(trait) & ~flags for trait, flags in held.items() if flags.any()}
            for rows, group in sharing_records(used):
                model = training.model(rows)
                for trait in group:
                    t, out = place[trait], held[trait]
                    with naming(f"Trait {trait!r}, fold {labels[f]}"):
                        solved = model.fit(records.traits[trait][rows])[0]
                    found = predict_held_out(
                        model, solved, records.design[rows], records.design[out], records.sample[out]
                    )
                    results["predicted"][t, repeat, out] = found.predicted
                    results["predicted_fixed"][t, repeat, out] = found.fixed
                    for name, values in (("", solved.estimates.variances), ("_mc_error", solved.estimates.mc_error)):
                        results[f"fold_variance{name}"][t, repeat, f] = spread_over(
                            components, solved.components, values
                        )
            advance()
    return results


def _metrics(observed: Array, results: Mapping[str, Array], layout: Texts, labels: list[str]) -> dict[str, Any]:
    def scores(t: int, repeat: int, rows: Array) -> list[float]:
        found = metrics(
            observed[t, rows], *(results[name][t, repeat, rows] for name in ("predicted", "predicted_fixed"))
        )
        return [found[name] for name in METRICS]

    table = np.empty((len(METRICS), *layout.shape[:2], 1 + len(labels)))
    for t, repeat in np.ndindex(layout.shape[:2]):
        subsets = [layout[t, repeat] != "", *(layout[t, repeat] == label for label in labels)]
        table[:, t, repeat] = np.transpose([scores(t, repeat, rows) for rows in subsets])
    found = {
        name: part.astype(int) if name in ("n", "left_out") else part for name, part in zip(METRICS, table, strict=True)
    }
    return {name: part[..., 0] for name, part in found.items()} | {
        f"fold_{name}": part[..., 1:] for name, part in found.items()
    }
