"""Maximize a likelihood that has one score a subject.

The outer product of the subjects' scores estimates the information at every step for
free, as in the method of Berndt, Hall, Hall and Hausman (BHHH). Recent secants correct
it, as in L-BFGS, and a backtracking line search takes the step. All work is in that
metric, so units, shifts and nearly collinear terms do not slow or upset the search.

References
----------
Berndt, E., Hall, B., Hall, R. and Hausman, J. (1974). Estimation and inference in
nonlinear structural models. Annals of Economic and Social Measurement 3, 653-665.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ...core.parallel import serial_blas
from ...core.tables import Booleans, Floats
from ..likelihood.marginal import Evaluation, Likelihood, Plan
from ..parameters.reparameterization import Reparameterization

# The log-likelihood left to gain at a maximum, without and with sampling noise.
_EXACT_TOLERANCE, _NOISY_TOLERANCE = 1e-5, 5e-3
# How closely the variational bound is fitted. A rough search needs less.
_FINE_BOUND, _ROUGH_BOUND = 1e-5, 1e-3
_MAX_SCORE = 1e150  # its square must not overflow

# The BHHH metric need not be exact, so it takes about this many subjects at most.
_METRIC_SUBJECTS = 4000
# Ridges, as shares of the metric's diagonal. Under two subjects a coordinate cannot be
# trusted to span all directions; otherwise the ridge only keeps the factor regular.
_FEW_SUBJECTS_RIDGE, _LEAST_RIDGE = 0.1, 1e-18
# Where the scores are all near zero, a standard error is taken as this many sizes.
_WIDEST_ERROR = 2.0

_KEPT_SECANTS = 12  # older ones describe another place
_LEAST_BEND = 1e-3  # a secant whose slope changes by a smaller share is mostly noise
_MAX_RESCALING = 3.0  # of the metric by the last secant, which sees one direction only
_EARLIEST_GIVING_UP = 2  # steps; the first predictions of the gain have no secants

# In sizes: the metric may be far too flat away from the maximum.
_LONGEST_STEP, _LONGEST_EXTENSION = 2.0, 3.0
_SUFFICIENT_RISE = 1e-4  # of what the slope promises: Armijo's usual constant
_MAX_BACKTRACKS = 25  # each at least halves the step
_SHRINKAGE = (0.1, 0.5)  # the usual safeguards on a step found by interpolation
# While this share of the slope remains, the step grows by a factor, up to a limit.
_STILL_STEEP, _GROWTH, _MAX_GROWTH = 0.75, 3, 100

Objective = Callable[[Floats], Evaluation]


def objective(
    likelihood: Likelihood, plan: Plan, tolerance: float = _FINE_BOUND
) -> Objective:
    """Return the likelihood with its scores, for a run of nearby evaluations."""
    return partial(
        likelihood.evaluate,
        plan=plan,
        gradient=True,
        tolerance=tolerance,
        remember=True,
    )


def gain_tolerance(plan: Plan) -> float:
    """Return the log-likelihood that may be left to gain at a maximum."""
    return _NOISY_TOLERANCE if plan.pairs else _EXACT_TOLERANCE


@dataclass
class Point:
    """The likelihood at the unconstrained coordinates `x`."""

    transform: Reparameterization
    x: Floats
    params: Floats
    jacobian: Floats
    evaluation: Evaluation

    @classmethod
    def at(
        cls, function: Objective, transform: Reparameterization, params: Floats
    ) -> "Point":
        """Evaluate at some parameters."""
        return cls._evaluate(function, transform, transform.unconstrain(params))

    def under(self, function: Objective) -> "Point":
        """Evaluate another approximation of the likelihood here."""
        return self._evaluate(function, self.transform, self.x)

    def moved(self, function: Objective, step: Floats) -> "Point":
        """Evaluate a step away."""
        return self._evaluate(function, self.transform, self.x + step)

    @cached_property
    def value(self) -> float:
        """The log-likelihood; -inf if it or its gradient could not be computed."""
        has_gradient = np.all(np.abs(self.score) < _MAX_SCORE)
        return self.evaluation.total if has_gradient else -np.inf

    @cached_property
    def score(self) -> Floats:
        """The gradient in the parameters."""
        with np.errstate(all="ignore"):
            return self.evaluation.scores.sum(axis=0)

    @cached_property
    def gradient(self) -> Floats:
        """The gradient in the coordinates."""
        return self.score @ self.jacobian

    @cached_property
    def axes(self) -> Floats:
        """Directions about one standard error long, as columns.

        ``axes @ axes.T`` is the BHHH estimate of the coordinates' covariance.
        """
        scores = self.evaluation.scores
        n, k = len(scores), len(self.x)
        every = max(n // _METRIC_SUBJECTS, 1)
        scores = scores[::every] @ self.jacobian * np.sqrt(every)
        squares = np.einsum("ij,ij->j", scores, scores)
        ridge = squares * (_FEW_SUBJECTS_RIDGE if n < 2 * k else _LEAST_RIDGE)
        ridge += self.transform.curvature_of_squares(self.score)
        ridge += (1 / _WIDEST_ERROR / self.transform.sizes) ** 2
        stacked = np.vstack([scores, np.diag(np.sqrt(np.where(ridge > 0, ridge, 1.0)))])
        upper = lapack.dgeqrf(stacked)[0][:k]
        return np.triu(lapack.dtrtri(upper)[0])

    @classmethod
    def _evaluate(
        cls, function: Objective, transform: Reparameterization, x: Floats
    ) -> "Point":
        params, jacobian = transform.constrain(x)
        return cls(transform, x, params, jacobian, function(params))


GiveUp = Callable[[Point, float], bool]


@serial_blas()
def maximize_from(
    likelihood: Likelihood,
    plan: Plan,
    params: Floats,
    free: Booleans,
    maxiter: int,
    tolerance: float | None = None,
    give_up: GiveUp | None = None,
) -> tuple[Point, int]:
    """Run `maximize` on the free parameters, under one plan."""
    tolerance = tolerance or gain_tolerance(plan)
    bound_tolerance = _FINE_BOUND if tolerance < _ROUGH_BOUND else _ROUGH_BOUND
    function = objective(likelihood, plan, bound_tolerance)
    transform = Reparameterization(likelihood.spec, params, free)
    start = Point.at(function, transform, params)
    return maximize(function, start, tolerance, maxiter, give_up=give_up)


class _Secant(NamedTuple):
    """A step, the fall in the gradient over it, and 1 over their inner product."""

    step: Floats
    change: Floats
    scale: float


def maximize(
    function: Objective,
    point: Point,
    tolerance: float,
    maxiter: int,
    axes: Floats | None = None,
    give_up: GiveUp | None = None,
) -> tuple[Point, int]:
    """Ascend until less than `tolerance` seems left to gain; count the steps.

    `axes` replaces the BHHH metric. ``give_up(point, gain)`` may end the run early.
    """
    secants: list[_Secant] = []
    for iteration in range(maxiter):
        if point.value == -np.inf or not len(point.x):
            return point, iteration
        metric = point.axes if axes is None else axes
        step = _quasi_newton_step(point.gradient, metric, secants)
        gain = 0.5 * float(step @ point.gradient)
        if gain < tolerance:
            return point, iteration
        if give_up and iteration >= _EARLIEST_GIVING_UP and give_up(point, gain):
            return point, iteration
        step /= max(point.transform.relative_length(step) / _LONGEST_STEP, 1)
        better = _line_search(function, point, step, tolerance)
        if better is not None:
            secants, point = _add_secant(secants, point, better), better
        elif secants:  # they may have misled: try the metric alone
            secants = []
        else:
            return point, iteration
    return point, maxiter


def _add_secant(secants: list[_Secant], old: Point, new: Point) -> list[_Secant]:
    """Remember a step, if the likelihood was concave along it."""
    step, change = new.x - old.x, old.gradient - new.gradient
    bend = float(step @ change)
    if not bend > _LEAST_BEND * abs(step @ old.gradient):
        return secants
    return [*secants, _Secant(step, change, 1 / bend)][-_KEPT_SECANTS:]


def _quasi_newton_step(
    gradient: Floats, axes: Floats, secants: list[_Secant]
) -> Floats:
    """Return the step of L-BFGS's two loops, which start from ``axes @ axes.T``."""
    if secants:  # the BHHH metric is off by a factor where the model fits badly
        factor = secants[-1].scale * np.sum((secants[-1].change @ axes) ** 2)
        axes = axes / np.sqrt(np.clip(factor, 1 / _MAX_RESCALING, _MAX_RESCALING))
    weights = []
    for secant in reversed(secants):
        weights.append(secant.scale * (secant.step @ gradient))
        gradient = gradient - weights[-1] * secant.change
    step = axes @ (gradient @ axes)
    for secant, weight in zip(secants, reversed(weights), strict=True):
        step += (weight - secant.scale * (secant.change @ step)) * secant.step
    return step


def _line_search(
    function: Objective, point: Point, step: Floats, tolerance: float
) -> Point | None:
    """Backtrack to a sufficient rise; return None if there is none worth having."""
    slope, length = float(step @ point.gradient), 1.0
    for _ in range(_MAX_BACKTRACKS):
        trial = point.moved(function, length * step)
        rise, promised = trial.value - point.value, length * slope
        if rise > _SUFFICIENT_RISE * promised:
            return trial if length < 1 else _extend(function, point, step, trial)
        if promised < tolerance:
            break
        # The top of the parabola through both values and the first slope.
        length *= np.clip(0.5 * promised / (promised - rise), *_SHRINKAGE)
    return None


def _extend(function: Objective, point: Point, step: Floats, best: Point) -> Point:
    """Go on past a full step, which reached `best`, while the rise stays steep."""
    slope, length = float(step @ point.gradient), 1.0
    while length < _MAX_GROWTH and step @ best.gradient > _STILL_STEEP * slope:
        length *= _GROWTH
        if point.transform.relative_length(length * step) > _LONGEST_EXTENSION:
            break
        further = point.moved(function, length * step)
        if not further.value > best.value:
            break
        best = further
    return best
