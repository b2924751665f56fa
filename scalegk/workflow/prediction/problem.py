"""A saved model, with its training genotypes and the candidates' both aligned to it."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import xarray as xr

from scalegk.analysis.equation_sizes import equation_sizes
from scalegk.analysis.genotypes import sample_faults
from scalegk.analysis.inputs import DatasetInputs, moved_files
from scalegk.analysis.training_set import TrainingSet, model_sizes
from scalegk.dataset.account import Account
from scalegk.errors import InputError, quoted
from scalegk.estimators.base import Feature, estimator_of
from scalegk.formats.tables.frames import TableLike
from scalegk.inference.blup.crosses import Crosses
from scalegk.inference.model.components import components_of
from scalegk.inference.model.design import Design
from scalegk.inference.model.records import Records
from scalegk.kernels.genomic import IMPUTING
from scalegk.names import PERMANENT
from scalegk.planning.plan import Plan
from scalegk.planning.planner import RELIABILITIES
from scalegk.planning.workload import PlanOptions, Workload
from scalegk.results.exported import ExportedModel, load_model
from scalegk.results.marker_effects import holds_all_effects
from scalegk.results.saved import SavedModel
from scalegk.runtime.resources import Capacity, Runtime
from scalegk.typedefs import Flags, Names, PathLike
from scalegk.workflow.prediction.alignment import AlignedGenotypes, align_candidates
from scalegk.workflow.prediction.crosses import CrossesLike, crosses_of
from scalegk.workflow.prediction.own_records import OwnRecords, secondary_traits
from scalegk.workflow.prediction.training_genotypes import (
    REMEDY,
    TrainingNotFoundError,
    align_training,
    training_without_calls,
)
from scalegk.workflow.records import design_of_samples

log = logging.getLogger(__name__)

KernelFiles: TypeAlias = TableLike | Mapping[str, TableLike]

RULES = (*IMPUTING, "mean")
"""The ways in which the missing calls of candidates may be filled."""


@dataclass(frozen=True, eq=False, kw_only=True)
class PredictionOptions:
    """The parameters of `predict` that say which model scores the candidates, how they are matched, and for what."""

    model: xr.Dataset | PathLike
    training: xr.Dataset | PathLike | None = None
    kernel_files: KernelFiles | None = None
    min_overlap: float = 0.9
    impute: str | None = None
    trust_alleles: bool = False
    kriging: bool = False
    crosses: CrossesLike | None = None
    secondary: Names | bool = ()
    reliability: str = "auto"


@dataclass(frozen=True, eq=False)
class PredictionProblem:
    """What `predict` is asked. Any fault that the labels can show shows here, before a call is read.

    Attributes
    ----------
    ds
        The candidates.
    training
        The model's samples and kernels, with the files that they need taken again.
    aligned_training, aligned_candidates
        How to read each set of genotypes with the model's markers and alleles.
    by_effects
        Whether the values come from the model's mean marker effects alone, and so without errors.
    own_records
        Any records of the candidates' secondary traits, with the model's.
    """

    ds: xr.Dataset
    options: PredictionOptions
    model: SavedModel
    training: TrainingSet
    aligned_training: AlignedGenotypes
    aligned_candidates: AlignedGenotypes
    by_effects: bool
    own_records: OwnRecords | None = None

    @classmethod
    def of(cls, ds: xr.Dataset, options: PredictionOptions) -> "PredictionProblem":
        """Open the model, match the candidates to it, and find its training genotypes if they are needed."""
        model = load_model(options.model)
        candidates = align_candidates(ds, model, options.min_overlap)
        inputs = DatasetInputs(ds, candidates.source, 0, files=moved_files(model.terms, options.kernel_files))
        terms = model.terms.map(lambda factor: factor.rebind(inputs))
        lost = model.samples[model.known & ~terms.covers(model.samples)]
        if len(lost) or not terms.covers(candidates.source.samples).any():
            raise InputError(
                f"The file of a kernel lacks {quoted(lost if len(lost) else candidates.source.samples)}. Give one that "
                "holds both the training samples and the candidates, with --kernel-file."
            )
        own_records = None
        if secondary := secondary_traits(ds, model, options.secondary):
            own_records = OwnRecords.of(ds, model, secondary, candidates.source.samples)
        aligned, by_effects = _choose_training(model, options, ds, bool(secondary))
        if options.impute is not None:
            _check_imputation(options.impute, model)
        training = TrainingSet(model.ds, aligned.source, model.variants, terms)
        return cls(ds, options, model, training, aligned, candidates, by_effects, own_records)

    @property
    def solved(self) -> TrainingSet:
        """The samples whose records are solved: the model's, and then any candidates with records of their own."""
        if self.own_records is None:
            return self.training
        source = self.training.source
        later_ids = np.append(source.relatives, self.own_records.added_ids)
        return replace(self.training, source=replace(source, relatives=later_ids))

    @property
    def records(self) -> Records:
        """The model's records, with any of the candidates."""
        return (self.own_records or self.model).records

    def among(self, known: Flags) -> "PredictionProblem":
        """Return the problem with the own records of the `known` candidates alone, and log what becomes of all."""
        if self.own_records is None:
            return self
        ids = self.aligned_candidates.source.samples
        return replace(self, own_records=OwnRecords.of(self.ds, self.model, self.own_records.traits, ids, known))

    @property
    def reads_training(self) -> bool:
        """Whether the training genotypes are read."""
        return self.model.needs_training and not self.by_effects

    def for_imputing(self) -> "PredictionProblem":
        """Return the problem with the training genotypes after all, since imputation needs more than the model has."""
        try:
            aligned = align_training(self.model, self.options.training, self.ds)
        except TrainingNotFoundError as error:
            raise InputError(
                "Some candidates lack too many of their calls, and to impute them this model needs its training "
                f"genotypes, which {error.whereabouts}. Give their location with --training (training= in Python), or "
                "--impute mean, which holds those candidates back."
            ) from None
        training = replace(self.training, source=aligned.source)
        return replace(self, training=training, aligned_training=aligned, by_effects=False)

    def crosses(self) -> Crosses | None:
        """Return any crosses that are to be predicted, whose parents must be among the candidates."""
        if self.options.crosses is None:
            return None
        terms = self.training.terms
        if not terms.of_parents:
            raise InputError("Crosses need a model of their parents, with terms such as additive:of=dent.")
        tested = Crosses.tested(self.model.records, terms.parents, len(self.model.samples))
        return crosses_of(self.options.crosses, terms, self.aligned_candidates.source.samples, tested)

    def kriging_design(self) -> Design:
        """Return the candidates' fixed effects, coded as the model's."""
        model = self.model
        if isinstance(model, ExportedModel) or Feature.KRIGING not in estimator_of(model.method).features:
            raise InputError("Kriging needs a model that was fitted by reml, and not exported.")
        notes = model.ds.attrs
        ids = self.aligned_candidates.source.samples
        keep_outliers = notes.get("keep_outliers", False)
        columns = design_of_samples(
            self.ds, ids, notes["covariates"], notes["factors"], model.means, self.options.reliability, keep_outliers
        )
        return self.records.design.like(len(ids), *columns)

    def plan(self, options: PlanOptions, runtime: Runtime, capacity: Capacity | None = None) -> Plan:
        """Plan the prediction."""
        if not self.by_effects:
            return self.solved.plan(self._workload(options), options, runtime, capacity)
        candidates = self.aligned_candidates.source
        workload = Workload(
            samples=len(candidates.samples),
            markers=len(candidates.variants),
            bytes_per_call=candidates.bytes_per_call,
            kernels=0,
            ingredients=0,
            chunk_bytes=candidates.chunk_bytes,
            traits=len(self.model.traits),
        )
        if options.reliability in RELIABILITIES:  # The planner refuses any other word.
            options = replace(options, reliability="none")
        return self.training.plan(workload, options, runtime, capacity)

    def _workload(self, options: PlanOptions) -> Workload:
        """Only reliabilities and the candidates' own records need the training records to be solved again."""
        model = self.model
        estimator = estimator_of(model.method)
        training = self.training.source
        candidates = self.aligned_candidates.source
        with_errors = options.reliability != "none" and Feature.STANDARD_ERRORS in estimator.features
        records = self.records
        solves = with_errors or self.own_records is not None
        rows = max(int(records.used(fit.traits).sum()) for fit in model.fits) if solves else 0
        fullest = max(model.fits, key=lambda fit: len(fit.names))
        ids = self.solved.source.ids
        components = components_of(self.training.terms, records, ids, PERMANENT in fullest.names, len(fullest.traits))
        equations = None
        if solves and estimator.uses_solver:
            largest = max(model.fits, key=lambda fit: records.used(fit.traits).sum())
            has_permanent = PERMANENT in largest.names
            equations = equation_sizes(
                self.solved, records, largest.traits, has_permanent, options.solver, given=largest.given
            )
        return self.solved.workload(
            equations=equations,
            relatives=len(training.relatives) if model.terms.single_step else 0,
            bytes_per_call=max(training.bytes_per_call, candidates.bytes_per_call if self.own_records else 0),
            **model_sizes(model.terms, components, records.design, len(fullest.traits), rows, fullest.names),
            method=estimator,
            markers=len((training if self.reads_training else candidates).variants),
            chunk_bytes=max(training.chunk_bytes, candidates.chunk_bytes),
            traits_with_errors=len(model.traits) if with_errors else 0,
            candidates=len(candidates.samples),
            candidate_bytes_per_call=candidates.bytes_per_call,
        )

    def account(self, known: Flags) -> Account:
        """Return which candidates and markers were used, and why each of the others was not."""
        aligned = self.aligned_candidates
        ids = aligned.source.samples
        account = Account(self.ds)
        account.sift("samples", ids, sample_faults(self.training.terms, ids, known))
        if self.model.terms.uses_calls:
            matched = aligned.chosen >= 0
            account.add("markers", matched.sum(), {"no match among the model's markers that vary": aligned.others})
            faults = {outcome: aligned.outcome == outcome for outcome in sorted(set(aligned.outcome[~matched]))}
            account.sift("model's markers", self.model.variants.labels[self.model.varies], faults)
        if self.own_records is not None:
            self.own_records.add_to(account)
        return account


def _choose_training(
    model: SavedModel, options: PredictionOptions, ds: xr.Dataset, solves_anew: bool
) -> tuple[AlignedGenotypes, bool]:
    """Return the training samples with any genotypes that are to be read, and whether marker effects replace those."""
    if isinstance(model, ExportedModel):
        if options.reliability in ("exact", "estimated"):
            raise InputError("An exported model has no reliabilities, since they need the training samples.")
        return training_without_calls(model), True
    if not model.needs_training:
        return training_without_calls(model), False
    if solves_anew or not holds_all_effects(model):
        return align_training(model, options.training, ds), False
    gives_errors = Feature.STANDARD_ERRORS in estimator_of(model.method).features
    if options.reliability == "none" or (options.reliability == "auto" and not gives_errors):
        return training_without_calls(model), True
    try:
        return align_training(model, options.training, ds), False
    except TrainingNotFoundError as error:
        if options.reliability != "auto" or options.kriging:
            raise
        lacking = "errors or chances of classes" if "classes" in model.ds.dims else "standard errors or reliabilities"
        log.warning(
            "The values come without %s, since those need the model's training genotypes, which %s. %s "
            "--reliability none asks for the values alone.",
            lacking,
            error.whereabouts,
            REMEDY,
        )
        return training_without_calls(model), True


def _check_imputation(rule: str, model: SavedModel) -> None:
    if rule not in RULES:
        raise InputError(f"Candidates are imputed by one of {quoted(RULES)}, and not by {rule!r}.")
    for kernel in model.terms.genomic:
        if kernel.view.as_called or (rule == "mean" and kernel.fill == "sample"):
            raise InputError(f"The kernel {kernel.spec} fills missing calls in its own way. Leave out --impute.")
