"""The verb that scores new samples with a fitted model."""

import xarray as xr

from scalegk.api.fit import fit
from scalegk.api.verb import from_arguments, verb
from scalegk.planning.workload import PlanOptions
from scalegk.results.indexed import indexed
from scalegk.runtime.resources import Runtime
from scalegk.typedefs import Names, PathLike
from scalegk.workflow.predict import predict_candidates
from scalegk.workflow.prediction.crosses import CrossesLike
from scalegk.workflow.prediction.problem import KernelFiles, PredictionOptions


@verb(fit)
def predict(
    ds: xr.Dataset,
    *,
    model: xr.Dataset | PathLike,
    training: xr.Dataset | PathLike | None = None,
    kernel_files: KernelFiles | None = None,
    min_overlap: float = 0.9,
    impute: str | None = None,
    trust_alleles: bool = False,
    kriging: bool = False,
    crosses: CrossesLike | None = None,
    secondary: Names | bool = (),
    solver: str = "auto",
    reliability: str = "auto",
    seed: int = 0,
    runtime: Runtime | None = None,
) -> xr.Dataset:
    """Predict the genetic values of the samples in `ds`. Without `secondary`, each is scored as if it were alone.

    Variants and alleles are matched by name, and the samples are centred on the training frequencies. If the model
    uses a pedigree, `ds` must hold the candidates' (see `add_pedigree`), unless the model already has them.

    A model whose kernels are all linear in the markers, such as ``additive`` and ``dominance``, holds their effects.
    Its values need no training genotypes, and only its reliabilities do. It also reads them to impute poorly typed
    candidates, unless the fit imputed samples too and so kept the linkage. A marker model never needs them, and any
    other model on genotypes always does, as does one whose kernels interact with environments.

    Parameters
    ----------
    crosses
        For a model of parents: a table, or a mapping or DataFrame of its columns, that names the parents of each cross
        to predict. They must be in `ds`. The result then has ``cross_value``, with its error and reliability.
    ds
        The genotypes of the candidates, in sgkit's layout.
    model
        What `fit` or `export` returned, or its path. An exported model gives values without their errors.
    training
        The training genotypes, if they are no longer where the model was fitted. Any format and order will
        do, and further samples or markers; their calls must have the model's fingerprint. For an exported model,
        any well-typed genotypes of the population, from which poorly typed candidates are imputed.
    kernel_files
        For an omics or imported kernel: a file or a DataFrame that holds the candidates as well as the training
        samples, if the model's own does not. With several such kernels, a mapping from the names of their files.
    min_overlap
        The least share of the model's markers that must have a call in `ds`. The rest count as missing.
    impute
        ``"auto"``, ``"neighbours"`` or ``"mean"``, for the candidates alone. By default, as in the fit.
    trust_alleles
        Skip the check of frequencies that guards markers whose alleles are not named.
    kriging
        Also give ``kriged``, each candidate's fixed part plus its genetic value, with its standard error. `ds` must
        then hold the model's covariates and factors.
    secondary
        Those of the model's traits of which the candidates' own records in `ds` are to count, or True for all that it
        has. They are solved together with the training records, at the model's variances, so `ds` must hold the
        model's other columns too. A new level of a factor gets an effect of its own, and a record that the model has
        already counts once.
    reliability
        ``"exact"``, ``"estimated"``, ``"none"``, or ``"auto"``: exact unless that costs too much. Reliabilities need
        the training genotypes. If a linear model's cannot be found, ``"auto"`` warns and gives the values alone, and
        ``"exact"`` and ``"estimated"`` are errors. With ``"none"`` they are not looked for.
    seed
        Seed of estimated reliabilities.

    Returns
    -------
    xarray.Dataset
        ``genetic_value``, ``se``, ``reliability`` and, where there is an additive term, ``breeding_value``, by trait
        and sample, with each component's values. Where the breeding value is not the genetic value, it has
        ``breeding_value_se`` and ``breeding_value_reliability``. The attribute ``match`` counts how the markers
        matched.

    Examples
    --------
    >>> import scalegk as sk
    >>> ds = sk.simulate(samples=200, variants=500, seed=1)
    >>> model = sk.fit(ds.isel(samples=slice(150)), traits="trait")
    >>> scores = sk.predict(ds.isel(samples=slice(150, None)), model=model)
    >>> scores["genetic_value"].shape
    (1, 50)
    """
    asked = from_arguments(PredictionOptions, locals())
    options = PlanOptions(solver, reliability, kriging=kriging, seed=seed)
    return indexed(predict_candidates(ds, asked, options, runtime or Runtime()), ds)
