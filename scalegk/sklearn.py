"""scalegk as an estimator of scikit-learn, on an array of dosages."""

import logging
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from scalegk.api.fit import fit
from scalegk.api.predict import predict
from scalegk.errors import InputError
from scalegk.estimators.base import Feature, MethodLike, estimator_of
from scalegk.formats.attributes import PLOIDY
from scalegk.kernels.spec import KernelsLike
from scalegk.names import INTERCEPT
from scalegk.runtime.resources import Runtime
from scalegk.typedefs import Array, Floats

__all__ = ["KernelRegressor"]

log = logging.getLogger(__name__)

_TRAIT = "y"
_ALLELES = np.array(["OTHER", "COUNTED"], object)  # Named alleles tell predict that both arrays count the same one.


class KernelRegressor(RegressorMixin, BaseEstimator):
    """Regression on genomic kernels, y = μ + Σ_k g_k + e, as `scalegk.fit` does it. By default it is GBLUP by REML.

    X has a row for each sample and a column for each marker. It holds dosages from 0 to the ploidy, with NaN for a
    missing call. Do not standardise it: each kernel centres it on the training frequencies.

    Parameters
    ----------
    kernels
        A kernel or SPEC, several, or a mapping from names to them. Each has its own variance.
    method
        ``"reml"``, ``"gibbs"``, ``"svr"`` or ``"lasso"``, with any parameters as in a SPEC.
    variances
        Variances to keep fixed, by the names of the components, of which the last is ``"residual"``.
    ploidy
        The largest dosage that there can be. By default it is 2, or the least even number that no dosage exceeds.
    impute, solver, seed, runtime
        As in `scalegk.fit`.

    Attributes
    ----------
    model_
        What `scalegk.fit` returned, with ``variance``, ``heritability`` and any ``variant_effect``. Its trait is ``y``.
    intercept_
        The estimate of μ.
    ploidy_
        The ploidy that was used.
    X_fit_
        A copy of the training dosages, which most predictions need.
    n_features_in_, feature_names_in_
        The number of markers and, if X was a DataFrame, their names.

    Examples
    --------
    >>> import scalegk as sk
    >>> from scalegk.sklearn import KernelRegressor
    >>> ds = sk.simulate(samples=200, variants=500, seed=1)
    >>> X = ds["call_genotype"].sum("ploidy").values.T
    >>> regressor = KernelRegressor("gaussian").fit(X[:150], ds["trait"].values[:150])
    >>> values, errors = regressor.predict(X[150:], return_std=True)
    >>> values.shape
    (50,)
    """

    def __init__(
        self,
        kernels: KernelsLike = "additive",
        *,
        method: MethodLike = "reml",
        variances: Mapping[str, float] | None = None,
        ploidy: int | None = None,
        impute: str | None = None,
        solver: str = "auto",
        seed: int = 0,
        runtime: Runtime | None = None,
    ) -> None:
        self.kernels = kernels
        self.method = method
        self.variances = variances
        self.ploidy = ploidy
        self.impute = impute
        self.solver = solver
        self.seed = seed
        self.runtime = runtime

    def fit(self, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None) -> Self:
        """Estimate the variances and the genetic values.

        Parameters
        ----------
        X
            Dosages, (samples, markers).
        y
            A phenotype for each sample. None is refused for being an outlier.
        weights
            Precisions: a record's residual variance is σ²/w. They are not scikit-learn's ``sample_weight``, which
            counts copies of a record.
        """
        dosages, phenotypes = validate_data(
            self, X, y, ensure_all_finite="allow-nan", ensure_min_samples=3, y_numeric=True, copy=True
        )
        self.ploidy_ = self._ploidy_of(dosages)
        self.X_fit_ = dosages
        ds = self._dataset(dosages, "training").assign({_TRAIT: ("samples", phenotypes.astype(float))})
        if weights is not None:
            precisions = np.asarray(weights, float)
            if precisions.shape != phenotypes.shape:
                raise InputError(f"The weights have the shape {precisions.shape}, and y {phenotypes.shape}.")
            ds["weights"] = "samples", precisions
        self.model_ = fit(
            ds,
            traits=_TRAIT,
            kernels=self.kernels,
            weights=None if weights is None else "weights",
            variances=self.variances,
            keep_outliers=True,
            impute=self.impute,
            method=self.method,
            solver=self.solver,
            reliability="none",
            seed=self.seed,
            runtime=self.runtime,
        )
        self.intercept_ = self.model_["fixed"].sel(terms=INTERCEPT).item()
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """Return the intercept plus each sample's genetic value.

        Parameters
        ----------
        X
            Dosages, (samples, markers), of the same markers and alleles as in `fit`.
        return_std
            Also return the standard errors, without a new record's residual. Under REML they include the error of the
            intercept, as ``kriged_se`` does. A sampler gives the posterior standard deviation of the genetic value.
        """
        check_is_fitted(self)
        dosages = validate_data(self, X, ensure_all_finite="allow-nan", reset=False)
        estimator = estimator_of(self.model_.attrs["method"])
        if return_std and Feature.STANDARD_ERRORS not in estimator.features:
            raise InputError(f"The method {estimator.name} gives no standard errors. Use reml or gibbs.")
        kriging = return_std and Feature.KRIGING in estimator.features
        scores = predict(
            self._dataset(dosages, "candidate"),
            model=self.model_,
            training=self._dataset(self.X_fit_, "training"),
            min_overlap=0,
            kriging=kriging,
            solver=self.solver,
            reliability="auto" if return_std else "none",
            seed=self.seed,
            runtime=self.runtime,
        )
        values = self.intercept_ + scores["genetic_value"].values[0]
        return (values, scores["kriged_se" if kriging else "se"].values[0]) if return_std else values

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.positive_only = True
        return tags

    def _ploidy_of(self, dosages: Array) -> int:
        if self.ploidy is not None:
            if self.ploidy < 2 or self.ploidy % 1:
                raise InputError(f"The ploidy must be a whole number, 2 or more, not {self.ploidy}.")
            return int(self.ploidy)
        largest = float(np.fmax.reduce(dosages, axis=None))
        if not largest > 2:
            return 2
        ploidy = 2 * math.ceil(largest / 2)
        log.warning(
            "The dosages go up to %g, so the ploidy is taken to be %d. Give ploidy=, and NaN for a missing call.",
            largest,
            ploidy,
        )
        return ploidy

    def _dataset(self, dosages: Array, role: str) -> xr.Dataset:
        """Return dosages, (samples, markers), in sgkit's layout. The ids begin with the samples' `role`."""
        if np.fmin.reduce(dosages, axis=None) < 0:
            raise InputError(
                "Negative values in data passed to KernelRegressor, which takes dosages from 0 to the ploidy. Make a "
                "missing call NaN, add 1 to codes of −1, 0 and 1, and do not standardise."
            )
        samples, markers = dosages.shape
        names = getattr(self, "feature_names_in_", [f"x{k}" for k in range(markers)])
        calls = dosages.view(np.int8) if dosages.dtype == bool else dosages
        variables = {
            "call_dosage": (("samples", "variants"), calls),
            "sample_id": ("samples", np.array([f"{role} {k}" for k in range(samples)], object)),
            "variant_id": ("variants", np.array(names, object)),
            "variant_allele": (("variants", "alleles"), np.tile(_ALLELES, (markers, 1))),
        }
        return xr.Dataset(variables, attrs={PLOIDY: self.ploidy_})
