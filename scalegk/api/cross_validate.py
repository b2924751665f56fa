"""The verb that cross-validates one model, or several on the same splits."""

import xarray as xr

from scalegk.api.fit import fit
from scalegk.api.verb import from_arguments, verb
from scalegk.estimators.base import MethodLike
from scalegk.kernels.spec import KernelsLike
from scalegk.results.indexed import indexed
from scalegk.runtime.resources import Runtime
from scalegk.typedefs import Names
from scalegk.workflow.cross_validate import validate_models
from scalegk.workflow.formula import Formula, Variances
from scalegk.workflow.validation.comparison import Models
from scalegk.workflow.validation.splits import Splitter


@verb(fit)
def cross_validate(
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
    models: Models | None = None,
    layout: str = "k-fold",
    folds: int | None = None,
    fold_column: str | None = None,
    group: str | None = None,
    repeats: int | None = None,
    test_share: float | None = None,
    test_from: str | float | None = None,
    secondary: Names = (),
    lr: bool | None = None,
    heritability: float | None = None,
    top: float = 0.15,
    solver: str = "auto",
    seed: int = 0,
    runtime: Runtime | None = None,
) -> xr.Dataset:
    """Predict held-out records from the others. Nothing that uses phenotypes sees the held-out ones.

    The kernels use no phenotypes, so they are built once, from all samples. Metrics compare records only within
    folds and environments. Samples with the same genotypes are one line, which random splits keep on one side.

    Parameters
    ----------
    models
        In place of ``kernels``, a mapping from names to several models' kernels. They meet the same splits, and are
        compared with GBLUP by REML, which is added if it is not among them. A method may stand alone, or in a list of
        kernels: ``{"A": "bayes-a", "K": ["gibbs", "gaussian"]}``.
    layout
        ``"k-fold"``; ``"subsample"``; ``"generations"``; ``"within-family"``; ``"across-family"``; ``"new-lines"``,
        ``"new-environments"`` or ``"new-cells"``; or ``"leave-one-out"``, at the variances of one fit.
    folds
        The number of random folds; 10 by default.
    fold_column
        A variable that gives each record's fold instead. A record without one is always in training.
    group
        A variable of families, generations or environments, as the layout needs. k-fold and subsample keep its
        groups whole. Families come from the pedigree by default.
    repeats
        How many times to split. For ``"generations"``, more than one bootstraps the training set.
    test_share
        The share that is held out, for the layouts that hold out a part once in each repeat.
    test_from
        The first generation that is held out; by default the last.
    secondary
        Traits whose records are never held out, such as those from a drone. They are fitted together with `traits`,
        and are not scored. What they tell of a record's residual earns no credit. Among `models`, the GBLUP that is
        added does without them.
    lr
        Whether to compare each fold's breeding values with those from the whole data, by the LR method of Legarra and
        Reverter (2018). It costs one more solve for each fold. By default, one split of ``"generations"`` does.
    heritability
        For the accuracy r/h. By default, the share of the first model's genetic terms, averaged over the training
        sets. Where it is too small or too uncertain to divide by, the accuracy is NaN.
    top
        The share of the best records on which kappa measures agreement.
    seed
        Seed of the splits, of the bootstrap, and of all that is random in a fit.

    Returns
    -------
    xarray.Dataset
        ``r``, ``r_total``, ``mse``, ``slope``, ``kappa`` and ``accuracy``, pooled over folds; the same by fold as
        ``fold_r`` and so on; their means over repeats as ``score``, with 95% intervals; and each record's ``observed``
        and ``predicted``, with the ``observed_adjusted`` and ``predicted_adjusted`` that r compares. Binary and
        ordinal traits also have ``auc`` and ``auc_total``. With `models`, these lie along ``models``, and
        ``difference`` is from the first. The LR method gives ``lr``, with ``lr_low`` and ``lr_high``.

    Examples
    --------
    >>> import scalegk as sk
    >>> ds = sk.simulate(samples=200, variants=500, seed=1)
    >>> result = sk.cross_validate(ds, traits="trait", folds=5)
    >>> result["fold_r"].dims
    ('traits', 'repeats', 'folds')
    >>> result["r"].item() > 0.2
    True

    A Gaussian kernel against GBLUP, on the same folds:

    >>> result = sk.cross_validate(ds, traits="trait", folds=5, models={"RKHS": "gaussian"})
    >>> result["models"].values.tolist()
    ['GBLUP', 'RKHS']
    """
    formula = from_arguments(Formula, locals())
    splitter = from_arguments(Splitter, locals())
    result = validate_models(ds, formula, models, splitter, heritability, top, solver, seed, runtime or Runtime())
    return indexed(result, ds)
