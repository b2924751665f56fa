"""A fit from top to bottom: check the problem, plan, read the genotypes once, estimate, and return the model."""

from dataclasses import replace

import xarray as xr

from scalegk.analysis.analysis import Analysis
from scalegk.analysis.response import by_records
from scalegk.analysis.storage import Storage
from scalegk.errors import InputError
from scalegk.estimators.base import Feature
from scalegk.formats.stored import keep_every_chunk
from scalegk.planning.workload import PlanOptions
from scalegk.results.liability import with_scales
from scalegk.results.model import model_dataset, with_genotypes
from scalegk.results.variables import described
from scalegk.runtime.resources import Runtime
from scalegk.workflow.formula import Formula
from scalegk.workflow.prevalence import Prevalence, prevalences_of
from scalegk.workflow.problem import GROUPS_NEED, Problem
from scalegk.workflow.provenance import account_of, provenance_of
from scalegk.workflow.records import design_of_samples
from scalegk.workflow.suspects import point_out_suspects
from scalegk.workflow.trend import trend_levels


def fit_model(
    ds: xr.Dataset,
    formula: Formula,
    options: PlanOptions,
    runtime: Runtime,
    prevalence: Prevalence | None,
    keep_genotypes: bool,
) -> xr.Dataset:
    """Do what `scalegk.fit` describes."""
    with runtime.activate(), Storage(runtime) as storage:
        # Every fault that the labels can show is found before the long work.
        problem = Problem.of(ds, formula, options.seed)
        estimator = problem.estimator
        table = problem.table
        prevalences = prevalences_of(prevalence, problem)
        if formula.parent_groups and not problem.formula.has_parent_groups:
            raise InputError(f"{GROUPS_NEED} Give one of those, or fit no groups.")
        trend = None
        if formula.trend is not None:
            if not problem.training.terms.genetic:
                raise InputError("A trend needs a kernel of the records' own ids, which gives each sample a value.")
            trend = trend_levels(ds, table.ids, formula.trend, table.keep_outliers)
        if options.kriging:
            estimator.require(Feature.KRIGING)
            if not problem.training.terms.genetic:
                raise InputError("Kriging needs a kernel of the records' own ids, which gives each sample a value.")
            columns = design_of_samples(
                table.ds,
                table.ids,
                table.covariates,
                table.factors,
                formula.means,
                options.reliability,
                table.keep_outliers,
            )
        plan = problem.plan(options, runtime)

        # The genotypes are read and the kernels built once, whatever the number of traits.
        analysis = Analysis.open(problem.training, plan, storage)
        point_out_suspects(analysis)
        records, _ = problem.records(analysis.genotypes.known)
        records = replace(records, trend=trend)
        analysis.check_kernels()

        # Traits with the same records go one after the other, so that they can share a solver.
        responses = [response for group in by_records(problem.responses(records)) for response in group]
        kriging_design = records.design.like(len(table.ids), *columns) if options.kriging else None
        fits = list(estimator.fit(analysis, responses, kriging_design))

        model = model_dataset(analysis, records, problem.components(records), fits)
        model = with_scales(model, estimator.ordinal, prevalences)
        model = model.assign(described(**account_of(problem, analysis).variables()))
        model = model.assign_attrs(provenance_of(problem, analysis, records))
        return keep_every_chunk(with_genotypes(model, analysis) if keep_genotypes else model)
