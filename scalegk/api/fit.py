"""Fit a mixed model by REML, and predict every genotyped sample."""

import logging
from typing import Any

import numpy as np
import xarray as xr

from scalegk.api.genotypes import report_dropped, source_of
from scalegk.api.model import estimates_of, make_model
from scalegk.api.records import Names, Table
from scalegk.api.training import Training, provenance, train
from scalegk.errors import some
from scalegk.inference.blup import Uncertainty, genetic_values
from scalegk.inference.breeding import dominance_shift, has_breeding_value
from scalegk.inference.mixed import MixedModel, naming, sharing_records
from scalegk.kernels.spec import KernelsLike, named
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
    reliability: bool = True,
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
        Whether to compute the standard errors and reliabilities of the genetic values.
    keep_genotypes
        Whether to put the training genotypes in the model. Otherwise it holds their location.
    seed
        Seed of the probes of ``"cg"``.

    Returns
    -------
    The model: a plain Dataset of variances, fixed effects and genetic values, which ``to_zarr`` saves and
    `predict` takes.
    """
    runtime = runtime or Runtime()
    with runtime.activate():
        recipes, source = named(kernels), source_of(ds)
        table = Table.of(ds, source.samples, traits, covariates, factors)
        training = train(source, table, recipes, solver, seed, runtime)
        records, by_trait = training.records, {}
        for used, group in sharing_records({trait: records.used(trait) for trait in records.traits}):
            with naming(f"Trait {group[0]!r}"):
                model = training.model(used)
            aliased = records.design.terms[model.basis.aliased]
            report_dropped(f"fixed effects are aliased with others for {some(group)}, and are dropped", aliased)
            for trait in group:
                with naming(f"Trait {trait!r}"):
                    by_trait[trait] = _fit_trait(training, model, trait, reliability)
        return make_model(ds, training, by_trait, provenance(training, table), keep_genotypes)


def _fit_trait(training: Training, model: MixedModel, trait: str, reliability: bool) -> dict[str, Any]:
    records, fitted = training.records, training.fitted
    solved, projection = model.fit(records.traits[trait][records.used(trait)])
    estimates = solved.estimates
    log.info(
        "Trait %r: REML converged in %d evaluations, log-likelihood %.4f.",
        trait,
        estimates.evaluations,
        estimates.log_likelihood,
    )
    if estimates.mc_error.any():
        share = np.max(estimates.mc_error / estimates.se)
        log.info("Trait %r: the Monte Carlo error of the variances is at most %.2f standard errors.", trait, share)
    if estimates.on_boundary.any():
        log.warning(
            "Trait %r: the variance of %s is on its lower bound.",
            trait,
            some(np.array(solved.components)[estimates.on_boundary]),
        )
    cross = model.cross(estimates.variances)
    shift = dominance_shift(fitted, training.cohort, cross.variances, solved.sample_weights)
    uncertainty = Uncertainty.of(projection, cross, training.has_calls) if reliability else None
    values = genetic_values(
        fitted, training.cohort, training.has_calls, cross, solved.sample_weights, shift, uncertainty
    )
    return (
        estimates_of(training, solved)
        | values
        | ({"variant_dominance_shift": shift} if has_breeding_value(fitted) else {})
    )
