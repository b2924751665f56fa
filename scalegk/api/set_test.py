"""The verb that tests sets of variants for association with traits."""

import xarray as xr

from scalegk.api.fit import fit
from scalegk.api.verb import from_arguments, verb
from scalegk.dataset.sets import SetsLike
from scalegk.kernels.spec import KernelsLike
from scalegk.results.indexed import indexed
from scalegk.runtime.resources import Runtime
from scalegk.typedefs import Names
from scalegk.workflow.set_test import run_set_tests
from scalegk.workflow.sets.options import SetTestOptions


@verb(fit)
def set_test(
    ds: xr.Dataset,
    *,
    traits: Names,
    sets: SetsLike = None,
    methods: Names = "ksir",
    kernels: KernelsLike | None = None,
    covariates: Names = (),
    factors: Names = (),
    keep_outliers: bool = False,
    relatedness: str = "loco",
    family: str | None = None,
    unrelated: bool = False,
    permutations: int | None = None,
    alpha: float = 0.05,
    maf: float = 0.0,
    max_maf: float = 0.5,
    call_rate: float = 0.0,
    features: bool = False,
    candidates: xr.Dataset | None = None,
    seed: int = 0,
    runtime: Runtime | None = None,
) -> xr.Dataset:
    """Test each set by kernel sliced inverse regression (Zhu, Li and Zhou 2012), or by the usual other tests.

    A trait with two values is binary, and the larger is the case. A sample has one record. The reduction is redone for
    each permutation, and each set's genotypes are read once for all traits and tests.

    Parameters
    ----------
    sets
        A table of sets and variants or a BED file of regions, either of which may be a DataFrame; or a mapping from
        names to variants' ids. By default, sgkit's windows in `ds`.
    methods
        One test or several, as SPECs such as ``"ksir:slices=10"``: ``ksir`` (kernel sliced inverse regression, the
        default), ``sir`` (its linear form), ``pca`` (the first principal component), ``regression`` (on all variants),
        ``vt`` (variable threshold), ``kbac`` (clusters of rare variants, for a binary trait) or ``skat``.
    kernels
        One kernel or several for ``ksir``, which tests with each; ``"ibs"`` by default. A kernel is learnt on each
        set's own variants.
    relatedness
        The polygenic term of the null model, which allows for relatives and populations. ``"loco"`` leaves out the
        set's chromosome, ``"genome"`` keeps it in, and ``"none"`` takes the samples to be unrelated. With few
        markers, any pedigree of `add_pedigree` or of a .fam is used too.
    family
        A variable of families to permute within, in place of the polygenic term.
    unrelated
        Leave out samples until no two are close relatives.
    permutations
        The most for a set; one that is plainly null stops early. By default 10,000 or, if more, 5 × sets/`alpha`.
    alpha
        The level of Bonferroni's threshold, which the default number of permutations lets a p-value pass.
    maf, max_maf
        The least and the greatest minor allele frequency of a variant that is tested, among each trait's records.
    call_rate
        The least share of each trait's records in which a variant that is tested has a call.
    features
        Also give ``feature``: each sample's genotypes in each set, reduced to one number by ``ksir``, ``sir`` or
        ``pca``.
    candidates
        The genotypes of other samples, for which to give the same function as ``candidate_feature``.
    seed
        Seed of the permutations, and of all that is random in the kernels and the polygenic term.

    Returns
    -------
    xarray.Dataset
        ``statistic``, ``p_value``, ``permutations``, ``p_bonferroni``, ``q_value``, ``n_tested`` and a ``note`` for any
        set that was not tested, by trait, test and set; and each set's ``n_variants`` and ``n_unknown``.

    Examples
    --------
    Two genes, of which the first holds a variant that acts on the trait:

    >>> import scalegk as sk
    >>> ds = sk.simulate(samples=200, variants=20, seed=1)
    >>> dosage = ds["call_genotype"].isel(variants=0).sum("ploidy")
    >>> ds["risk"] = ds["trait"] + 3 * dosage
    >>> ids = ds["variant_id"].values
    >>> genes = {"A": ids[:5], "B": ids[10:]}
    >>> result = sk.set_test(
    ...     ds, traits="risk", sets=genes, methods=["ksir", "regression"], relatedness="none", permutations=99
    ... )
    >>> result["tests"].values.tolist()
    ['ksir ibs', 'regression']
    >>> result["p_value"].sel(traits="risk", sets="A").values.tolist()
    [0.01, 0.01]
    """
    options = from_arguments(SetTestOptions, locals())
    return indexed(run_set_tests(ds, options, runtime or Runtime()), ds)
