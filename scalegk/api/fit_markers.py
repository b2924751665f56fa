"""The verb that fits a model of marker effects."""

from collections.abc import Iterable

import xarray as xr

from scalegk.api.fit import fit
from scalegk.api.verb import from_arguments, verb
from scalegk.kernels import additive
from scalegk.kernels.spec import KernelsLike
from scalegk.planning.workload import PlanOptions
from scalegk.results.indexed import indexed
from scalegk.runtime.resources import Runtime
from scalegk.typedefs import Names, PathLike
from scalegk.workflow.fit import fit_model
from scalegk.workflow.formula import Formula, Variances
from scalegk.workflow.marker_model import marker_formula
from scalegk.workflow.prevalence import Prevalence


@verb(fit, additive)
def fit_markers(
    ds: xr.Dataset,
    *,
    traits: Names,
    model: str = "bayes-a",
    window: int | None = None,
    share: float | None = None,
    prior: str | None = None,
    df: float | None = None,
    heritability: float | None = None,
    form: str | None = None,
    dominance: bool | None = None,
    polygenic: float | None = None,
    likelihood: str | None = None,
    loci: float | None = None,
    most_loci: int | None = None,
    tau: float | None = None,
    moves: int | None = None,
    threshold: float | None = None,
    spacing: float | None = None,
    relatedness: str | None = None,
    chromosome: Names | None = None,
    variants: Iterable[str] | PathLike | None = None,
    annotation: str | None = None,
    exclude: bool = False,
    maf: float | None = None,
    call_rate: float | None = None,
    missing: str | None = None,
    kernels: KernelsLike | None = None,
    covariates: Names = (),
    factors: Names = (),
    random: Names = (),
    weights: Names | None = None,
    variances: Variances | None = None,
    mean: float | None = None,
    precorrect: bool = False,
    multi_trait: bool | None = None,
    keep_outliers: bool = False,
    impute: str | None = None,
    chains: int | None = None,
    iterations: int | None = None,
    burn_in: int | None = None,
    thin: int | None = None,
    ordinal: bool = False,
    prevalence: Prevalence | None = None,
    kriging: bool = False,
    solver: str = "auto",
    reliability: str = "auto",
    keep_genotypes: bool = False,
    seed: int = 0,
    runtime: Runtime | None = None,
) -> xr.Dataset:
    """Sample the effects of the markers, and predict every sample. It is `fit` with one of these methods.

    Parameters
    ----------
    model
        ``"bayes-a"``, ``"antedependence"``, ``"rjmcmc"`` or ``"single-snp"``. Its settings may also be given as in a
        SPEC: ``"rjmcmc:loci=5"``. The first two fit several traits together, unless ``multi_trait=False``.
    window
        How many neighbouring markers make a window of the results; 25 by default.
    share
        For bayes-a and antedependence: the share of the genetic variance with which a window counts; 0.01 by default.
    prior
        For those two: ``"weak"``, the default, or ``"published"`` for the priors of their papers.
    df, heritability
        For bayes-a of one trait: the degrees of freedom of the published priors, and the heritability on which they
        centre. To give either is to ask for those priors.
    form
        For antedependence: whether an effect depends on its neighbour's by a ``"scalar"``, the default, or a
        ``"matrix"`` over the traits.
    dominance
        For rjmcmc and single-snp: whether markers have dominance effects too. By default only single-snp's do.
    polygenic
        For those two: the heritability of a pedigree term beside the markers. By default there is none.
    likelihood
        For rjmcmc: ``"integrated"``, the default, ``"profile"`` or ``"two-stage"``.
    loci, most_loci
        For rjmcmc: the prior mean of the number of markers in the model, by default 1, and its limit, by default 200.
    tau
        For rjmcmc: an effect's prior variance over the residual and polygenic ones together; 0.1 by default.
    moves
        For rjmcmc: how many changes each iteration proposes; 100 by default.
    threshold, spacing
        For single-snp: the likelihood ratio that a marker must pass, by default 15.14, and the centimorgans within
        which only the best is kept, by default 2.
    relatedness
        For single-snp: the polygenic term of its tests. ``"loco"``, the default, leaves out the marker's chromosome,
        ``"genome"`` keeps it in, and ``"none"`` takes the samples to be unrelated.
    kernels
        One additive kernel that chooses the markers, in place of `chromosome`, `maf` and the like.
    multi_trait
        Whether to fit the traits together, with covariances. By default they are, if the model can.
    variances, ordinal, kriging, solver
        They are for models of kernels, and no marker model takes any but the default.
    reliability
        ``"auto"`` or ``"exact"`` for standard errors and reliabilities from the draws, or ``"none"``.

    Returns
    -------
    xarray.Dataset
        A model as from `fit`, with ``variant_effect``, the ``window_`` variables and, where markers are selected,
        ``variant_inclusion``. `predict` needs no training genotypes for it.

    Examples
    --------
    >>> import scalegk as sk
    >>> ds = sk.simulate(samples=100, variants=200, seed=1)
    >>> model = sk.fit_markers(ds, traits="trait", model="bayes-a", chains=2, iterations=500, window=50)
    >>> model["variant_effect"].shape
    (1, 200)
    """
    arguments = dict(locals())
    formula = marker_formula(from_arguments(Formula, arguments), model, arguments)
    options = PlanOptions(solver, reliability, kriging=kriging, seed=seed)
    return indexed(fit_model(ds, formula, options, runtime or Runtime(), prevalence, keep_genotypes), ds)
