"""Cross-validation: the layout of folds, held-out predictions, and their metrics."""

from dataclasses import dataclass

import numpy as np

from scalegk.errors import InputError
from scalegk.inference.design import Design
from scalegk.inference.mixed import MixedModel, Solved
from scalegk.variables import Floats, Indexes, Texts


def random_folds(ids: Texts, folds: int, seed: int, repeat: int) -> Indexes:
    """Deal samples into folds of equal size. A sample's records stay together, and row order plays no part."""
    samples, of_record = np.unique(ids, return_inverse=True)
    if not 2 <= folds <= len(samples):
        raise InputError(f"Cannot make {folds} folds of {len(samples):,} samples. Ask for 2 to {len(samples):,}.")
    return (np.random.default_rng([seed, 2, repeat]).permutation(len(samples)) % folds)[of_record]


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Predictions of held-out records, and their part due to fixed effects. NaN where there is none.

    `fixed` is measured from the training records' mean, and not from the intercept: the intercept depends on
    the baseline level and on the covariates' origin, and its noise from fold to fold would pass for accuracy.
    """

    predicted: Floats
    fixed: Floats


def predict_held_out(model: MixedModel, solved: Solved, training: Design, held_out: Design, sample: Indexes) -> HeldOut:
    """Predict the records of `sample`, whose fixed design is `held_out`."""
    genetic = model.cross(solved.estimates.variances).matmul(solved.sample_weights[:, None])[:, 0]
    kept, effects = solved.basis.kept, solved.fixed
    centre = training.matrix[:, kept].mean(axis=0)
    fixed = (held_out.matrix[:, kept] - centre) @ effects
    fixed[~solved.basis.estimable(training.matrix, held_out.matrix)] = np.nan
    return HeldOut(centre @ effects + fixed + genetic[sample], fixed)


def metrics(observed: Floats, predicted: Floats, fixed: Floats) -> dict[str, float]:
    """The metrics of `scalegk.variables.METRICS`. Accuracy gets no credit for the fixed effects."""
    scored = ~np.isnan(predicted)
    observed, predicted, fixed = observed[scored], predicted[scored], fixed[scored]
    r, slope = _regression(observed - fixed, predicted - fixed)
    return {
        "n": len(observed),
        "left_out": len(scored) - len(observed),
        "r": r,
        "r_total": _regression(observed, predicted)[0],
        "mse": float(np.mean((observed - predicted) ** 2)) if len(observed) else np.nan,
        "slope": slope,
    }


def _regression(y: Floats, x: Floats) -> tuple[float, float]:
    """The correlation and the slope of y on x; NaN if either does not vary."""
    if len(x) < 2 or any(np.ptp(v) <= 1e-13 * (np.abs(v).max() + np.ptp(y)) for v in (x, y)):
        return np.nan, np.nan
    (xx, xy), (_, yy) = np.cov(x, y)
    return float(xy / np.sqrt(xx * yy)), float(xy / xx)
