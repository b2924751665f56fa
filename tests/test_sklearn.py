"""`KernelRegressor` is an estimator of scikit-learn, and gives the answers of `fit` and `predict`."""

import doctest
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_selection import VarianceThreshold
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import scalegk as sk
from scalegk.sklearn import KernelRegressor
from tests import builders

X = builders.dosages(60, 80, missing=0.01)
Y = builders.trait(X, {"additive": 1})


def test_it_passes_the_estimator_checks():
    check_estimator(KernelRegressor(), on_skip=None)


@pytest.mark.parametrize("kernels", ["additive", ["additive", "gaussian:h=1"]])
def test_it_gives_what_fit_gives_also_after_pickling(kernels):
    weights = 1 + np.arange(60) % 3
    ds = builders.dataset(X, "call_dosage", y=Y, w=weights)
    model = sk.fit(ds.isel(samples=slice(45)), traits="y", kernels=kernels, weights="w")
    scores = sk.predict(ds.isel(samples=slice(45, None)), model=model, kriging=True)
    regressor = pickle.loads(pickle.dumps(KernelRegressor(kernels).fit(X[:45], Y[:45], weights[:45])))
    assert_allclose(regressor.model_["variance"], model["variance"])
    assert_allclose(regressor.predict(X[45:]), scores["kriged"][0])
    assert_allclose(regressor.predict(X[45:], return_std=True), [scores["kriged"][0], scores["kriged_se"][0]])


def test_it_is_searched_in_a_pipeline():
    pipeline = make_pipeline(VarianceThreshold(), KernelRegressor())
    grid = {"kernelregressor__kernels": ["additive", sk.kernels.gaussian(h=1)]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, Y)
    values, errors = search.best_estimator_.predict(X, return_std=True)
    assert np.corrcoef(values, Y)[0, 1] > 0.5
    assert np.all(errors > 0)


def test_the_columns_of_a_table_name_the_markers():
    dosages = np.nan_to_num(X)
    table = pd.DataFrame(dosages, columns=builders.ids(80, "m"))
    chosen = KernelRegressor(sk.kernels.additive(variants=table.columns[:30].tolist())).fit(table, Y)
    assert_allclose(chosen.predict(table), KernelRegressor().fit(dosages[:, :30], Y).predict(dosages[:, :30]))


def test_a_loss_gives_its_fitted_values_and_no_errors():
    regressor = KernelRegressor("gaussian:h=1", method="svr").fit(X, Y)
    assert_allclose(regressor.predict(X), regressor.model_["fitted"][0])
    with pytest.raises(sk.InputError, match="no standard errors"):
        regressor.predict(X, return_std=True)


def test_codes_for_missing_calls_do_not_pass_in_silence(caplog):
    with pytest.raises(sk.InputError, match="Make a missing call NaN"):
        KernelRegressor().fit(np.nan_to_num(X, nan=-1), Y)
    with pytest.raises(sk.InputError, match="no dosage between 0 and 2"):
        KernelRegressor(ploidy=2).fit(np.nan_to_num(X, nan=9), Y)
    assert KernelRegressor().fit(2 * X, Y).ploidy_ == 4
    assert "the ploidy is taken to be 4" in caplog.text


def test_the_example_prints_what_it_says():
    assert not doctest.testmod(sk.sklearn).failed
