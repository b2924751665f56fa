"""Score new samples with a fitted model."""

import logging
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr

from scalegk.api import alignment
from scalegk.api.genotypes import PathLike, report_uncalled
from scalegk.api.model import Model, TraitFit, stacked
from scalegk.genotypes.cohort import Cohort
from scalegk.genotypes.source import Source
from scalegk.inference.blup import Uncertainty, genetic_values
from scalegk.inference.mixed import MixedModel, has_repeats
from scalegk.kernels.fitted import build
from scalegk.linalg.operators import CrossCovariance, RecordMap
from scalegk.linalg.tiled import TiledMatrix
from scalegk.planning.planner import Job, Plan, plan_fit
from scalegk.runtime.progress import stage
from scalegk.runtime.resources import Runtime
from scalegk.variables import VERSION, Flags, described

log = logging.getLogger(__name__)


def predict(
    ds: xr.Dataset,
    *,
    model: xr.Dataset | PathLike,
    training: xr.Dataset | PathLike | None = None,
    min_overlap: float = 0.9,
    trust_alleles: bool = False,
    reliability: bool = True,
    runtime: Runtime | None = None,
) -> xr.Dataset:
    """Predict the genetic values of the samples in `ds`. A sample's result does not depend on the others.

    Variants and alleles are matched by name, and the samples are centred on the training frequencies.

    Parameters
    ----------
    model
        What `fit` returned, or the path of a saved model.
    training
        The training genotypes, if they are no longer where the model was fitted. Any format and order will
        do, and further samples or markers; their calls must have the model's fingerprint.
    min_overlap
        The least share of the model's markers that `ds` must have. The rest count as missing.
    trust_alleles
        Skip the check of frequencies that guards markers whose alleles are not named.
    reliability
        Whether to compute standard errors and reliabilities, which takes one factorisation for each trait.

    Returns
    -------
    ``genetic_value``, ``se``, ``reliability`` and, where there is an additive term, ``breeding_value``, by
    trait and sample. The attribute ``match`` counts how the markers matched.
    """
    runtime = runtime or Runtime()
    with runtime.activate():
        saved = Model(model)
        new, old = (alignment.align_candidates(ds, saved, min_overlap), alignment.align_training(saved, training, ds))
        plan = plan_fit(
            _job(saved, old.source, new.source, reliability), runtime.capacity(), runtime.tile_size, "auto", 0
        )
        log.info("Plan: %s.", plan)
        cohort = old.read(plan.tiling)
        alignment.verify_training(cohort, saved, training)
        candidates = new.read(plan.candidates)
        if not trust_alleles:
            alignment.check_unnamed_alleles(new, candidates, saved)
        has_calls = candidates.has_calls(saved.fitted.markers)
        report_uncalled(new.source, has_calls)

        among = dict(zip(saved.fitted.kernels, build(saved.fitted, cohort), strict=True)) if reliability else None
        batches = candidates.batches(plan.batch)
        between = lru_cache(1)(lambda batch: build(saved.fitted, cohort, batch))
        by_trait = [
            _score(saved, fit, _uncertainty(saved, fit, among, plan), batches, between, has_calls)
            for fit in saved.traits.values()
        ]
    return xr.Dataset(
        described(**stacked(by_trait), sample_id=new.source.samples),
        {"traits": list(saved.traits)},
        {"scalegk_version": VERSION, "match": alignment.match_report(new)},
    )


def _job(model: Model, old: Source, new: Source, reliability: bool) -> Job:
    fits = model.traits.values()
    return Job(
        len(old.samples),
        len(old.variants),
        old.bytes_per_call,
        len(model.fitted.kernels),
        records=max(len(fit.sample) for fit in fits) if reliability else 0,
        repeats=any(has_repeats(fit.sample) for fit in fits),
        sharing=0,
        fixed=max(len(fit.design.terms) for fit in fits),
        candidates=len(new.samples),
        candidate_bytes_per_call=new.bytes_per_call,
    )


def _uncertainty(model: Model, fit: TraitFit, kernels: dict[str, TiledMatrix] | None, plan: Plan) -> Uncertainty | None:
    if kernels is None:
        return None
    mixed = MixedModel(kernels, model.samples, fit.sample, fit.design, plan.make_solver)
    return Uncertainty.of(mixed.projection(fit.variances), mixed.cross(fit.variances), model.has_calls)


def _score(
    model: Model,
    fit: TraitFit,
    uncertainty: Uncertainty | None,
    batches: list[tuple[slice, Cohort]],
    between: Callable[[Cohort], list[TiledMatrix]],
    has_calls: Flags,
) -> dict[str, Any]:
    """One trait. Only one batch of the kernel between candidates and training samples is held at a time."""
    parts = []
    with stage("Predicting", len(batches)) as advance:
        for at, batch in batches:
            kernels = between(batch)
            cross = CrossCovariance(fit.variances[: len(kernels)], kernels, RecordMap(fit.sample, kernels[0].columns))
            parts.append(genetic_values(model.fitted, batch, has_calls[at], cross, fit.weights, fit.shift, uncertainty))
            advance()
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
