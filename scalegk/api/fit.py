"""The verb that fits a model."""

from collections.abc import Mapping

import xarray as xr

from scalegk.api.verb import from_arguments, verb
from scalegk.estimators.base import MethodLike
from scalegk.kernels.spec import KernelsLike
from scalegk.planning.workload import PlanOptions
from scalegk.results.indexed import indexed
from scalegk.runtime.resources import Runtime
from scalegk.typedefs import Names
from scalegk.workflow.fit import fit_model
from scalegk.workflow.formula import Formula, Variances
from scalegk.workflow.prevalence import Prevalence


@verb()
def fit(
    ds: xr.Dataset,
    *,
    traits: Names,
    kernels: KernelsLike | None = None,
    covariates: Names = (),
    factors: Names = (),
    random: Names = (),
    residual_by: str | None = None,
    residual_cov: str | None = None,
    permanent_environment: bool = True,
    parent_groups: bool = False,
    trend: str | None = None,
    index: Mapping[str, float] | None = None,
    weights: Names | None = None,
    variances: Variances | None = None,
    mean: float | None = None,
    precorrect: bool = False,
    multi_trait: bool | None = None,
    keep_outliers: bool = False,
    impute: str | None = None,
    method: MethodLike | None = None,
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
    """Fit y = Fβ + Σ_k g_k + e, with g_k ~ N(0, σ²_k·K_k), for each trait on its own records.

    The genotypes are read once and the kernels built once, whatever the number of traits.

    Parameters
    ----------
    ds
        Genotypes in sgkit's layout, with the phenotypes as variables (see `add_phenotypes`).
    traits
        The name of the variable to analyse, or several.
    covariates, factors
        Names of variables that are fixed effects. Covariates are numeric, and factors are categorical whatever
        their type. There is always an intercept. The covariate ``"a:b"`` is the product of two. ``"herd@milk"`` is an
        effect of that trait alone and ``"herd@milk+fat"`` of those two, so that a record without it keeps the others.
        A covariate with two dimensions, such as sgkit's ``"sample_pca_projection"``, gives one for each column, and
        ``"sample_pca_projection[0]"`` is the first alone.
    random
        Names of categorical variables whose levels have independent effects, with one variance for each variable.
        Here and among the `factors`, ``"a:b"`` has the combinations of two, and ``"id"`` the records' own ids.
    residual_by
        A categorical variable for each of whose levels the residual has its own variance.
    residual_cov
        The residual's covariance among traits that are fitted together: ``"us"``, ``"diag"``, ``"cs"`` or ``"faK"``.
        By default it is unstructured for up to 10 traits, and beyond that the first ``cov`` among the kernels.
    permanent_environment
        Whether the repeated records of a sample share an effect. Beside a random regression, it is a curve too.
    parent_groups
        Give each code for an unknown parent in the pedigree, such as ``UPG1``, a genetic mean of its own, in the
        kernels ``pedigree`` and ``single_step``. All values include it, and ``group_effect`` has the groups'.
    trend
        A variable such as the year of birth, for each of whose levels the mean breeding value is given with its error,
        as ``trend_mean``. A numeric one also gives ``trend_slope``.
    index
        The weight of each trait in a selection index, which gives ``index_value`` with its reliability. The traits
        are then fitted together.
    kernels
        A kernel or SPEC, several, or a mapping from names to them. Each has its own variance, or several if it
        has the keys ``of``, ``by``, ``on`` or ``cov`` (see `scalegk.kernels.additive`). The default is
        ``"additive"`` or, after `add_pedigree`, ``"single_step"`` if ungenotyped relatives have records of a trait,
        and ``"pedigree"`` if there are no genotypes at all. A model of marker effects stays ``"additive"``.
    weights
        A variable of precisions, or one for each trait: a record's residual variance is σ²/w.
    variances
        Variances to keep fixed: a mapping from some or all components to a number for each trait (with
        `multi_trait`, a matrix), or an earlier model or its path, whose estimated bandwidths are kept too.
    mean
        A known mean, in place of any fixed effect.
    precorrect
        Take the fixed effects out by least squares first, and fit what is left with an intercept alone.
    multi_trait
        Fit the traits together, with covariances between them in every component. Any may be missing in a record.
    impute
        What a missing call counts as, in each kernel that has no ``missing`` of its own: ``"auto"`` (the default),
        ``"neighbours"``, ``"mean"`` or ``"sample"``. `scalegk.kernels.additive` explains them.
    keep_outliers
        Take wild values as they are. By default, a value that looks like a missing code or a typing slip is an error.
    method
        ``"reml"`` (the default), ``"gibbs"``, ``"svr"``, ``"lasso"``, or a model of `fit_markers`, with any parameters
        as in a SPEC: ``"gibbs:prior=published"``.
    chains
        How many chains a sampler runs; 4 by default.
    iterations, burn_in
        The iterations of each chain, and how many of them come first and are discarded. The default of the former
        depends on the method, and that of the latter is a fifth.
    thin
        Keep one iteration in so many. The default depends on the method.
    ordinal
        The traits are binary or ordered classes, given as numbers: fit the threshold model, by Gibbs sampling.
    prevalence
        The share of cases in the population, for all binary traits or as a mapping from some. Their heritabilities,
        which are on the observed scale, are then also given on that of the liability, as ``liability_heritability``.
    kriging
        Also give ``kriged``, each sample's fixed part plus its genetic value, with its standard error. It is simple
        kriging with a known `mean`, universal with covariates or factors, and otherwise ordinary.
    solver
        ``"auto"``; ``"spectral"``, ``"cholesky"`` or ``"cg"`` among the records; or ``"equations"`` among markers,
        lines or a pedigree's members. ``"cg"`` is stochastic, and so is ``"equations"`` for a large pedigree.
    reliability
        ``"exact"``, ``"estimated"`` (by simulation, with ``reliability_error``), ``"none"``, or ``"auto"``:
        exact unless that costs too much. Standard errors of the genetic values go with them.
    keep_genotypes
        Whether to put the training genotypes in the model. Otherwise it holds their location.
    seed
        Seed of the chains, of stochastic REML, of estimated reliabilities, of sampled calls and of centroids.
    runtime
        The memory, threads and work directory that the run may use. By default it takes what the machine has.

    Returns
    -------
    xarray.Dataset
        The model, which ``to_zarr`` or ``to_netcdf`` saves and `predict` takes. It has ``variance`` by component,
        ``heritability``, ``fixed`` by term, ``genetic_value``, ``se`` and ``reliability`` by sample, and ``residual``
        by record, each by trait and each with a description. The samples are indexed by their ids, and `add_results`
        joins them to `ds`. It holds the training records: to share a model, see `export`.

    Examples
    --------
    GBLUP of a simulated trait:

    >>> import scalegk as sk
    >>> ds = sk.simulate(samples=200, variants=500, seed=1)
    >>> model = sk.fit(ds, traits="trait")
    >>> model["genetic_value"].shape
    (1, 200)
    >>> round(model["heritability"].sel(traits="trait", measures="narrow").item(), 1)
    0.5

    Additive and dominance kernels, each with its own variance:

    >>> model = sk.fit(ds, traits="trait", kernels=["additive", "dominance"])
    >>> model["components"].values.tolist()
    ['additive', 'dominance', 'residual']
    """
    formula = from_arguments(Formula, locals())
    options = PlanOptions(solver, reliability, kriging=kriging, seed=seed)
    return indexed(fit_model(ds, formula, options, runtime or Runtime(), prevalence, keep_genotypes), ds)
