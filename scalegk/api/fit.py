"""Fit a mixed model by REML, and predict every genotyped sample."""

import logging
from typing import Any

import numpy as np
import xarray as xr

from scalegk.api.genotypes import report_dropped
from scalegk.api.model import estimates_of, make_model
from scalegk.api.records import Names
from scalegk.api.training import Fit, Request, Training
from scalegk.errors import some
from scalegk.inference.blup import Predictor
from scalegk.inference.breeding import dominance_shift, has_breeding_value
from scalegk.inference.mixed import MixedModel, Solved, naming, sharing_records
from scalegk.kernels.spec import KernelsLike
from scalegk.linalg.operators import CrossCovariance
from scalegk.planning.planner import Wishes
from scalegk.runtime.resources import Runtime

log = logging.getLogger(__name__)


def fit(
    ds: xr.Dataset,
    *,
    traits: Names,
    kernels: KernelsLike = "additive",
    covariates: Names = (),
    factors: Names = (),
    solver: str = "auto",
    reliability: str = "auto",
    keep_genotypes: bool = False,
    seed: int = 0,
    runtime: Runtime | None = None,
) -> xr.Dataset:
    """Fit y = Fβ + Σ_k g_k + e, with g_k ~ N(0, σ²_k·K_k), by REML, for each trait on its own records.

    The genotypes are read once and the kernels built once, whatever the number of traits.

    Parameters
    ----------
    ds
        Genotypes in sgkit's layout, with the phenotypes as variables (see `add_phenotypes`).
    traits, covariates, factors
        Names of variables. Covariates are numeric, and factors categorical whatever their type.
    kernels
        A kernel or SPEC, several, or a mapping from names to them. Each has its own variance.
    solver
        ``"auto"``, ``"spectral"``, ``"cholesky"`` or ``"cg"``. Only ``"cg"`` is stochastic.
    reliability
        ``"exact"``, ``"estimated"`` (by simulation, with ``reliability_error``), ``"none"``, or ``"auto"``:
        exact unless that costs too much. Standard errors of the genetic values go with them.
    keep_genotypes
        Whether to put the training genotypes in the model. Otherwise it holds their location.
    seed
        Seed of the probes of ``"cg"``, and of estimated reliabilities.

    Returns
    -------
    The model: a plain Dataset of variances, fixed effects and genetic values, which ``to_zarr`` saves and
    `predict` takes.
    """
    runtime = runtime or Runtime()
    with runtime.activate():
        request = Request.of(ds, traits, kernels, covariates, factors)
        with request.train(request.plan(Wishes(solver, reliability, seed=seed), runtime), runtime) as training:
            records, by_trait = training.records, {}
            groups = sharing_records({trait: records.used(trait) for trait in records.traits})
            fits = [Fit(f"Trait {trait!r}", trait, rows) for rows, group in groups for trait in group]
            for one, cross, solved in training.run(fits, _with_cross, centred=reliability != "none"):
                _report(training, one.trait, solved)
                with naming(one.name):
                    by_trait[one.trait] = estimates_of(training, solved) | _values(training, cross, solved)
                del solved  # it may hold a factor, and the next trait needs the room
            return make_model(ds, training, by_trait, keep_genotypes)


def _with_cross(one: Fit, model: MixedModel, solved: Solved) -> tuple[Fit, CrossCovariance, Solved]:
    return one, model.cross(solved.estimates.variances), solved


def _report(training: Training, trait: str, solved: Solved) -> None:
    found = solved.estimates
    aliased = training.records.design.terms[solved.basis.aliased]
    report_dropped(f"fixed effects are aliased with others for {trait!r}, and are dropped", aliased)
    log.info(
        "Trait %r: REML converged in %d evaluations, log-likelihood %.4f.",
        trait,
        found.evaluations,
        found.log_likelihood,
    )
    if found.mc_error.any():
        share = np.max(found.mc_error / found.se)
        log.info("Trait %r: the Monte Carlo error of the variances is at most %.2f standard errors.", trait, share)
    if found.on_boundary.any():
        bounded = some(np.array(solved.components)[found.on_boundary])
        log.warning("Trait %r: the variance of %s is on its lower bound.", trait, bounded)


def _values(training: Training, cross: CrossCovariance, solved: Solved) -> dict[str, Any]:
    fitted, cohort = training.fitted, training.cohort
    shift = dominance_shift(fitted, cohort, cross.variances, solved.sample_weights)
    simulation = training.setting.simulation(fitted, cohort, solved.estimates.variances)
    values = Predictor(fitted, solved.sample_weights, shift, solved.centred, simulation).score(
        cohort, training.has_calls, cross
    )
    return values | ({"variant_dominance_shift": shift} if has_breeding_value(fitted) else {})
