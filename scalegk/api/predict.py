"""Score new samples with a fitted model."""

from dataclasses import dataclass

import xarray as xr

from scalegk.api import alignment
from scalegk.api.genotypes import PathLike, report_uncalled
from scalegk.api.model import Model, TraitFit, stacked
from scalegk.api.setting import Setting, Subject, plan_for
from scalegk.inference.blup import Predictor
from scalegk.inference.mixed import has_repeats
from scalegk.kernels.matrices import unstored
from scalegk.linalg.operators import CrossCovariance, RecordMap
from scalegk.planning.plan import Plan
from scalegk.planning.planner import Wishes
from scalegk.runtime.progress import stage
from scalegk.runtime.resources import Capacity, Runtime
from scalegk.runtime.tiling import Tiling
from scalegk.variables import VERSION, Floats, described


def predict(
    ds: xr.Dataset,
    *,
    model: xr.Dataset | PathLike,
    training: xr.Dataset | PathLike | None = None,
    min_overlap: float = 0.9,
    trust_alleles: bool = False,
    solver: str = "auto",
    reliability: str = "auto",
    seed: int = 0,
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
    solver, reliability, seed
        As for `fit`. Reliabilities need the training kernels again; the genetic values do not.

    Returns
    -------
    ``genetic_value``, ``se``, ``reliability`` and, where there is an additive term, ``breeding_value``, by
    trait and sample. The attribute ``match`` counts how the markers matched.
    """
    runtime = runtime or Runtime()
    with runtime.activate():
        scoring = Scoring.of(ds, model, training, min_overlap)
        plan = scoring.plan(Wishes(solver, reliability, seed=seed), runtime)
        with Setting.opened(scoring.subject, plan, runtime) as setting:
            by_trait = scoring.run(setting, training, trust_alleles)
    return xr.Dataset(
        described(**stacked(by_trait), sample_id=scoring.new.source.samples),
        {"traits": list(scoring.model.traits)},
        {"scalegk_version": VERSION, "match": alignment.match_report(scoring.new), "plan": plan.summary()},
    )


@dataclass(frozen=True, eq=False)
class Scoring:
    """A model with its training genotypes and the candidates', both aligned to it."""

    model: Model
    old: alignment.Aligned
    new: alignment.Aligned

    @classmethod
    def of(
        cls, ds: xr.Dataset, model: xr.Dataset | PathLike, training: xr.Dataset | PathLike | None, min_overlap: float
    ) -> "Scoring":
        saved = Model(model)
        new = alignment.align_candidates(ds, saved, min_overlap)
        return cls(saved, alignment.align_training(saved, training, ds), new)

    @property
    def subject(self) -> Subject:
        return Subject(self.model.samples, self.model.variants, self.model.fitted.kernels)

    def plan(self, wishes: Wishes, runtime: Runtime, capacity: Capacity | None = None) -> Plan:
        fits, wanted, new = self.model.traits.values(), wishes.reliability != "none", self.new.source
        job = self.subject.job(
            self.old.source,
            chunk_bytes=max(self.old.source.chunk_bytes, new.chunk_bytes),
            records=max(len(fit.sample) for fit in fits) if wanted else 0,
            repeats=any(has_repeats(fit.sample) for fit in fits),
            fixed=max(len(fit.design.terms) for fit in fits),
            scored=len(fits) if wanted else 0,
            candidates=len(new.samples),
            candidate_bytes_per_call=new.bytes_per_call,
        )
        return plan_for(self.subject, job, wishes, runtime, capacity)

    def run(
        self, setting: Setting, training: xr.Dataset | PathLike | None, trust_alleles: bool
    ) -> list[dict[str, Floats]]:
        """Each trait's values. No tile of the kernel between candidates and training samples is kept."""
        model, fitted, plan = self.model, self.model.fitted, setting.plan
        shelf = setting.shelf(plan.genotypes)
        cohort = self.old.read(plan.tiling, shelf)
        alignment.verify_training(cohort, model, training)
        candidates = self.new.read(Tiling.regular(len(self.new.source.samples), plan.tile_size), shelf)
        if not trust_alleles:
            alignment.check_unnamed_alleles(self.new, candidates, model)
        has_calls = candidates.has_calls(fitted.markers)
        report_uncalled(self.new.source, has_calls)
        between = list(unstored(fitted, candidates, cohort).values())
        among = None if plan.reliability == "none" else setting.kernels(fitted, cohort, model.training["fingerprint"])

        def score(fit: TraitFit) -> dict[str, Floats]:
            centred = (
                None
                if among is None
                else setting.model(among, fit.sample, fit.design).centred(fit.variances, model.has_calls)
            )
            simulation = setting.simulation(fitted, cohort, fit.variances)
            cross = CrossCovariance(fit.variances[: len(between)], between, RecordMap(fit.sample, cohort.tiling))
            return Predictor(fitted, fit.weights, fit.shift, centred, simulation).score(candidates, has_calls, cross)

        by_trait = []
        with stage("Predicting", len(model.traits)) as advance:
            for fit in model.traits.values():
                by_trait.append(score(fit))
                advance()
        return by_trait
