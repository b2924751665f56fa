"""Restricted maximum likelihood by average information (Gilmour, Thompson and Cullis 1995).

For y ~ N(Fβ, V) with V = Σθ_k·V_k, N records and f fixed effects:

    ℓ = −½[(N − f)·log 2π + log det V + log det F'V⁻¹F + y'Py]
    score_k = ½[y'PV_kPy − tr(PV_k)]            information_kl = ½·y'PV_k·P·V_lPy
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scalegk.errors import ConvergenceError, InputError, some
from scalegk.inference import newton
from scalegk.inference.design import Basis
from scalegk.inference.projection import Projection
from scalegk.linalg.contract import Solver
from scalegk.runtime.progress import stage
from scalegk.variables import Flags, Floats

MONTE_CARLO_SHARE = 0.15  # of the standard error
RESIDUAL_BOUND = 1e-6  # of the trait's variance: a kernel can be singular, and V must not be
_TOLERANCE = 1e-6  # the length of the last step, in standard errors
_ROUGH_TOLERANCE = 2e-3  # the same, where Monte Carlo error or rounding is larger than that
_MOST_EVALUATIONS = 200
_SHRINK = 10  # a variance falls by this factor at most in one step: far off, the quadratic model overshoots


@dataclass(frozen=True, eq=False)
class RemlFit:
    """Variances, and what follows from them. `weights` is Py, and `spread` is what a unit variance explains."""

    variances: Floats
    covariance: Floats
    mc_error: Floats
    on_boundary: Flags
    spread: Floats
    log_likelihood: float
    log_likelihood_mc_error: float
    fixed: Floats
    fixed_se: Floats
    weights: Floats
    evaluations: int

    @property
    def se(self) -> Floats:
        return np.sqrt(self.covariance.diagonal())

    @property
    def share(self) -> Floats:
        explained = self.variances * self.spread
        return explained / explained.sum()

    @property
    def share_se(self) -> Floats:
        jacobian = (np.eye(len(self.spread)) - self.share[:, None]) * self.spread / (self.variances @ self.spread)
        return np.sqrt(np.einsum("ik,kl,il->i", jacobian, self.covariance, jacobian))


@dataclass(frozen=True, eq=False)
class _Point:
    """The likelihood and its derivatives at `variances`, with the Monte Carlo errors of the first two."""

    variances: Floats
    value: float
    value_error: float
    score: Floats
    score_covariance: Floats
    information: Floats
    weights: Floats


class _Likelihood:
    """Evaluates ℓ, and keeps the last projection only: each may hold a whole factor."""

    def __init__(self, solver: Solver, fixed: Floats, y: Floats) -> None:
        self.solver, self.fixed, self.y = solver, fixed, y
        self.evaluations = 0
        self._last: tuple[_Point, Projection] | None = None

    def __call__(self, variances: Floats) -> _Point:
        self._last = None
        self.evaluations += 1
        inverse = self.solver.invert(variances)
        projection, weights = Projection.of(inverse, self.fixed, self.y[:, None])
        working = self.solver.covariance.products(weights)[:, :, 0].T
        information = working.T @ projection.apply(working) / 2
        logdet, traces = inverse.logdet(), inverse.traces(projection.removed)
        point = _Point(
            variances,
            -(logdet.value[0] + projection.logdet_fixed + self.y @ weights[:, 0]) / 2,
            logdet.error[0] / 2,
            (weights[:, 0] @ working - traces.value) / 2,
            traces.covariance / 4,
            (information + information.T) / 2,
            weights[:, 0],
        )
        self._last = point, projection
        return point

    def projection(self, point: _Point) -> Projection:
        if self._last is not None and self._last[0] is point:
            return self._last[1]
        self._last = None
        return Projection.of(self.solver.invert(point.variances), self.fixed, self.y[:, None])[0]


def reml(solver: Solver, basis: Basis, y: Floats, names: Sequence[str]) -> tuple[RemlFit, Projection]:
    """Estimate the variances of the solver's terms, called `names`, and the fixed effects in `basis`."""
    records, columns = basis.vectors.shape
    if records < columns + len(names) + 1:
        raise InputError(
            f"{records} records are too few for {columns} fixed effects and {len(names)} variances. "
            "Give more records, or fit a smaller model."
        )
    # P ignores the part of y that the fixed effects span, so taking it out first only saves rounding.
    mean = y.mean()
    fitted = basis.vectors.T @ (y - mean)
    rest = y - mean - basis.vectors @ fitted
    fitted[0] += mean * records**0.5
    variance = rest @ rest / (records - columns)
    if variance <= 1e-20 * y.var() + (1e-14 * mean) ** 2:
        raise InputError("The fixed effects explain all of the variation, which leaves no variance to estimate.")

    spread = _spread(solver, names)
    lower = np.append(np.zeros(len(names) - 1), RESIDUAL_BOUND * variance)
    likelihood = _Likelihood(solver, basis.vectors, rest)
    point = likelihood(variance / 2 * np.append(1 / spread[:-1] / (len(names) - 1), 1))
    _require_identifiable(point, names)
    point = _climb(likelihood, point, lower, variance / spread)
    # In a small sample, ℓ can have a second peak where all kernels vanish. Its height needs no solve.
    if -(records - columns) * (np.log(variance) + 1) / 2 > point.value + 3 * point.value_error + 1e-6:
        start = likelihood(np.append(lower[:-1], variance))
        point = _climb(likelihood, start, lower, variance / spread)
    while np.any(_mc_error(point, lower) > MONTE_CARLO_SHARE * np.sqrt(newton.inverse(point.information).diagonal())):
        likelihood.solver = likelihood.solver.refined()
        point = _climb(likelihood, likelihood(point.variances), lower, variance / spread)

    projection = likelihood.projection(point)
    to_terms = np.linalg.inv(basis.triangle)
    constant = (records - columns) * np.log(2 * np.pi) / 2 + np.log(np.abs(basis.triangle.diagonal())).sum()
    fit = RemlFit(
        variances=point.variances,
        covariance=newton.inverse(point.information),
        mc_error=_mc_error(point, lower),
        on_boundary=point.variances <= lower,
        spread=spread,
        log_likelihood=float(point.value - constant),
        log_likelihood_mc_error=float(point.value_error),
        fixed=to_terms @ (fitted + projection.root @ (projection.removed.T @ rest)),
        fixed_se=np.linalg.norm(to_terms @ projection.root, axis=1),
        weights=point.weights,
        evaluations=likelihood.evaluations,
    )
    return fit, projection


def _spread(solver: Solver, names: Sequence[str]) -> Floats:
    """Each kernel's mean diagonal less its mean entry; for the residual, its mean diagonal."""
    covariance = solver.covariance
    diagonal = covariance.diagonals.mean(axis=1)
    spread = diagonal - covariance.products(np.ones((len(covariance.labels), 1))).mean(axis=(1, 2)) / len(
        covariance.labels
    )
    spread[-1] = diagonal[-1]
    flat = ~(spread > 1e-10 * diagonal + 1e-14)
    if flat.any():
        raise InputError(
            f"The kernel {some(np.array(names)[flat])} does not vary among the records, so its variance cannot "
            "be estimated. Check that the samples' genotypes differ, and the kernel's parameters."
        )
    return spread


def _require_identifiable(point: _Point, names: Sequence[str]) -> None:
    # In units of the starting variances, each of which explains a like share.
    values, vectors = np.linalg.eigh(point.information * np.outer(point.variances, point.variances))
    if values[0] < 1e-12 * values[-1]:
        tied = [name for name, part in zip(names, vectors[:, 0], strict=True) if abs(part) > 0.01]
        others = "each other" if len(tied) > 1 else "the fixed effects"
        raise InputError(
            f"The variance of {some(tied)} cannot be estimated: in these records they cannot be told from "
            f"{others}. Leave one out, or change the kernel's parameters."
        )


def _climb(likelihood: _Likelihood, point: _Point, lower: Floats, unit: Floats) -> _Point:
    """Newton steps, halved until ℓ rises. `unit` is the variance at which a term would explain everything."""
    information = point.information
    with stage("REML") as advance:
        while True:
            current = point.variances
            floor = np.maximum(np.where(current < 0.01 * unit, 0, current / _SHRINK), lower)
            floor[-1] = max(current[-1] / _SHRINK, lower[-1])
            step = newton.bounded_step(point.score, information, floor - current)
            length = np.sqrt(abs(step @ information @ step))
            landing = np.any((step <= lower - current) & (step < 0))
            held_back = np.any((step <= floor - current) & (floor > lower))
            tolerance = _ROUGH_TOLERANCE if point.score_covariance.any() else _TOLERANCE
            if length < tolerance and not (landing or held_back):
                return point
            trial = _search(likelihood, point, step, floor, length, tolerance)
            if trial is None and length < _ROUGH_TOLERANCE:
                return point
            if trial is None or likelihood.evaluations > _MOST_EVALUATIONS:
                raise ConvergenceError(
                    f"REML did not converge in {likelihood.evaluations} evaluations: the next step is "
                    f"{length:.2g} standard errors, from the variances {current.round(6).tolist()}. "
                    "Some kernels may be nearly alike; try fewer."
                )
            information = trial.information
            if 0 < length < 1:
                information = newton.secant_update(information, trial.variances - current, point.score - trial.score)
            point = trial
            advance()


def _search(
    likelihood: _Likelihood, point: _Point, step: Floats, floor: Floats, length: float, tolerance: float
) -> _Point | None:
    for halvings in range(12):
        moved = step / 2**halvings
        trial = likelihood(np.where(moved <= floor - point.variances, floor, point.variances + moved))
        gain = trial.value - point.value
        # Within the Monte Carlo or rounding error, ℓ and the scores may disagree. The root of the scores is
        # what we seek, so they judge the step.
        noise = point.value_error + trial.value_error + np.sqrt(abs(moved @ point.score_covariance @ moved))
        if abs(gain) < 4 * noise + 1e-6:
            gain = (point.score + trial.score) @ moved / 2
        if gain > 0 or length < tolerance:
            return trial
        if length / 2**halvings < 4 * tolerance:
            break
    return None


def _mc_error(point: _Point, lower: Floats) -> Floats:
    """The scores' Monte Carlo error, carried to the variances that are free to move."""
    free = np.ix_(*[point.variances > lower] * 2)
    sensitivity = np.zeros(point.information.shape)
    sensitivity[free] = newton.inverse(point.information[free])
    return np.sqrt(np.abs(np.diagonal(sensitivity @ point.score_covariance @ sensitivity)))
