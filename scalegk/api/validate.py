"""k-fold cross-validation, with the variances estimated again in each fold."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from scalegk.api.genotypes import report_dropped
from scalegk.api.model import spread_over
from scalegk.api.records import Names, resolve
from scalegk.api.training import Fit, Request, Training
from scalegk.errors import InputError, some
from scalegk.inference.design import coded
from scalegk.inference.folds import HeldOut, metrics, predict_held_out, random_folds
from scalegk.inference.mixed import MixedModel, Records, Solved, sharing_records
from scalegk.inference.reml import RemlFit
from scalegk.kernels.spec import KernelsLike
from scalegk.planning.planner import Wishes
from scalegk.runtime.progress import stage
from scalegk.runtime.resources import Runtime
from scalegk.variables import METRICS, VERSION, Array, Flags, Texts, described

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
    runtime = runtime or Runtime()
    with runtime.activate():
        request = Request.of(ds, traits, kernels, covariates, factors)
        dealer = Folds.of(request, folds, fold_column, repeats, seed)
        with request.train(request.plan(Wishes(solver, seed=seed), runtime, dealer.count), runtime) as training:
            records, source = training.records, training.source
            layout = dealer.layout(records, training.rows)
            labels = _labels(layout)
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
        {"scalegk_version": VERSION, **training.provenance()},
    )


@dataclass(frozen=True, eq=False)
class Folds:
    """How records are dealt into folds: at random, or as the `column` called `name` says."""

    request: Request
    folds: int
    repeats: int
    seed: int
    name: str | None
    column: Texts | None

    @classmethod
    def of(cls, request: Request, folds: int | None, name: str | None, repeats: int, seed: int) -> "Folds":
        if name is not None and (folds is not None or repeats != 1):
            raise InputError("A fold column fixes the folds, so neither a number of folds nor repeats can be given.")
        folds = 10 if folds is None else folds
        if not all(isinstance(count, Integral) and count >= 1 for count in (folds, repeats)):
            raise InputError(f"folds and repeats are counts, not {folds!r} and {repeats!r}. A column is fold_column.")
        table = request.table
        return cls(request, folds, repeats, seed, name, None if name is None else table.labels(resolve(table.ds, name)))

    @property
    def count(self) -> int:
        """The folds of all repeats. Any fault in the layout shows here, before the long work."""
        return self.repeats * len(_labels(self.layout(*self.request.table.records())))

    def layout(self, records: Records, rows: Flags) -> Texts:
        """Each record's fold, (traits, repeats, records), with "" where it is never held out."""
        ids = self.request.source.samples[records.sample]
        if self.column is None:
            return _random_layout(records, ids, self.folds, self.repeats, self.seed)
        return _given_layout(records, ids, self.column[rows], str(self.name))


def _labels(layout: Texts) -> list[str]:
    return coded(np.array(list(set(layout.flat) - {""}), object))[0]


def _random_layout(records: Records, ids: Texts, folds: int, repeats: int, seed: int) -> Texts:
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
    places: dict[Fit, tuple[int, int, int]] = {}
    for repeat, f in np.ndindex(layout.shape[1], len(labels)):
        held = {trait: layout[t, repeat] == labels[f] for trait, t in place.items()}
        used = {trait: records.used(trait) & ~flags for trait, flags in held.items() if flags.any()}
        for rows, group in sharing_records(used):
            places |= {Fit(f"Trait {name!r}, fold {labels[f]}", name, rows): (place[name], repeat, f) for name in group}

    def predict(fit: Fit, model: MixedModel, solved: Solved) -> tuple[Flags, HeldOut, list[str], RemlFit]:
        out, design = records.used(fit.trait) & ~fit.rows, records.design
        found = predict_held_out(model, solved, design[fit.rows], design[out], records.sample[out])
        return out, found, solved.components, solved.estimates

    with stage("Cross-validation", len(places)) as advance:
        for at, (out, found, names, estimates) in zip(
            places.values(), training.run(list(places), predict), strict=True
        ):
            results["predicted"][(*at[:2], out)] = found.predicted
            results["predicted_fixed"][(*at[:2], out)] = found.fixed
            results["fold_variance"][at] = spread_over(components, names, estimates.variances)
            results["fold_variance_mc_error"][at] = spread_over(components, names, estimates.mc_error)
            advance()
    for trait, genetic in zip(place, results["fold_variance"][..., : len(training.kernels)].sum(axis=-1), strict=True):
        if np.any(genetic == 0):
            log.warning(
                "%r has no genetic variance in %d folds. Those predict their training mean, which lowers pooled r.",
                trait, np.sum(genetic == 0),
            )  # fmt: skip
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
