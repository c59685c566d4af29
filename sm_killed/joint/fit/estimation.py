"""Maximum likelihood from start to finish, with the approximations' effect measured.

The first approximation is the variational bound under the coarsest quadrature. At its
maximum, the gradient of a finer one tells how far that would move the estimates. Only
if it matters is the finer one maximized. The curvature then confirms the maximum.
"""

from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ...core.parallel import serial_blas
from ...core.tables import Booleans, Floats, Integers
from ..likelihood.marginal import Checked, Likelihood, Plan
from ..parameters.cholesky import pin_covariances
from .curvature import FLAT, Curvature
from .optimizer import (
    Objective,
    Point,
    gain_tolerance,
    maximize,
    maximize_from,
    objective,
)
from .record import Fit, record
from .search import search_starts

# The most antithetic pairs under which to maximize. Newton steps on more may follow.
MAX_OPTIMIZER_PAIRS = 256
# In standard errors: a bias this small adds under 0.4 % to a mean squared error.
_NEGLIGIBLE_SHIFT = 0.06
# A shift this small beside the spread of one subject's estimate leaves the curvature
# as it was, so the bound can measure it without sampling.
_SAME_CURVATURE = 0.01
_DIFFERENCING_BOUND = 1e-7  # differences magnify the error of fitting the bound

# The optimizer only estimates what is left to gain, so the curvature allows it more.
_CONVERGENCE_MARGIN = 10
_MAX_RESTARTS = 4  # from a point that the curvature does not confirm
_ESCAPE_STEPS = (0.5, -0.5, 0.05, -0.05)  # standard errors from a saddle point

_NEWTON_GAIN = 1.0  # with more than this left to gain, a Newton step is not trusted
# With four times the draws, the noise that is left is 1 / sqrt(3) of the step.
_MORE_DRAWS, _NOISE_LEFT = 4, 0.58
# That noise in standard errors: the aim, and the most that passes without a warning.
_NOISE_AIM, NOISE_LIMIT = 0.1, 0.2


class _Corrected(NamedTuple):
    """The maximum under a plan that is fine enough, and the shift that it removed."""

    point: Point
    plan: Plan
    checked: Checked
    shift: float
    steps: int


class _Confirmed(NamedTuple):
    """A point with its curvature, and what a Newton step would still gain."""

    point: Point
    curvature: Curvature
    gain: float
    steps: int


@serial_blas()
def estimate(
    likelihood: Likelihood,
    params: Floats,
    free: Booleans,
    search: bool,
    maxiter: int,
    clusters: Integers | None = None,
) -> Fit:
    """Fit the free parameters, from `params` or by a search around them."""
    spec = likelihood.spec
    likelihood.forget()
    params, free = pin_covariances(spec.blocks, params, free)
    if search:
        params = search_starts(likelihood, params, free, maxiter)
    params = spec.canonical(params, free)
    first = Plan(spec.first_rule(params))
    point, plan, checked, shift, steps = _maximize_and_correct(
        likelihood, first, params, free, maxiter
    )

    is_slight = shift < _SAME_CURVATURE * np.sqrt(len(likelihood.panel))
    curvature_plan = plan._replace(pairs=0) if is_slight else plan
    found = _confirm(likelihood, plan, curvature_plan, point, maxiter, clusters)
    params = spec.canonical(found.point.params, free)
    if not np.array_equal(params, found.point.params):
        flipped, _ = maximize_from(likelihood, plan, params, free, maxiter=0)
        found = _confirm(likelihood, plan, curvature_plan, flipped, maxiter, clusters)
    noise = 0.0
    if plan.pairs and maxiter and found.gain < _NEWTON_GAIN:
        found, noise = _reduce_noise(likelihood, plan, found)

    if found.point is not point or checked.plan.pairs == MAX_OPTIMIZER_PAIRS:
        checked = likelihood.check(found.point.params)
    return replace(
        record(likelihood, found.point, found.curvature, found.gain, checked),
        converged=_has_converged(found.gain, plan),
        iterations=steps + found.steps,
        corrected=plan != first,
        shift=shift,
        steady=noise < NOISE_LIMIT,
    )


@serial_blas()
def describe(
    likelihood: Likelihood, params: Floats, free: Booleans, clusters: Integers | None
) -> Fit:
    """Return a fit's record at given parameters, with no search."""
    likelihood.forget()
    checked = likelihood.check(params)
    if checked.evaluation.total == -np.inf:
        raise ValueError("The likelihood cannot be computed at these parameters.")
    plan = checked.plan._replace(pairs=min(checked.plan.pairs, MAX_OPTIMIZER_PAIRS))
    point, _ = maximize_from(likelihood, plan, params, free, maxiter=0)
    _, curvature, gain, _ = _confirm(likelihood, plan, plan, point, 0, clusters)
    return replace(record(likelihood, point, curvature, gain, checked), params=params)


def _maximize_and_correct(
    likelihood: Likelihood, first: Plan, params: Floats, free: Booleans, maxiter: int
) -> _Corrected:
    """Maximize under the first plan, and again while a finer one moves an estimate."""
    is_misleading = likelihood.is_poorly_bounded(params)
    point, steps = maximize_from(
        likelihood, first, params, free, 0 if is_misleading else maxiter
    )
    if point.value == -np.inf:
        raise ValueError(
            "The likelihood cannot be computed at the start. Check start_params and "
            "the fixed values: variances and covariances must form a valid matrix."
        )
    checked = likelihood.check(point.params, most=MAX_OPTIMIZER_PAIRS)
    largest_shift, plan = 0.0, first
    while maxiter and _is_finer(checked.plan, plan):
        function = objective(likelihood, checked.plan)
        finer = point.under(function)
        shift = _shift(point, point.axes, finer.gradient - point.gradient)
        largest_shift = max(largest_shift, shift)
        is_maximized = plan != first or not is_misleading
        if is_maximized and shift < _NEGLIGIBLE_SHIFT:
            break
        plan = checked.plan
        point, more = maximize(function, finer, gain_tolerance(plan), maxiter)
        steps += more
        checked = likelihood.check(point.params, most=MAX_OPTIMIZER_PAIRS)
    return _Corrected(point, plan, checked, largest_shift, steps)


def _confirm(
    likelihood: Likelihood,
    plan: Plan,
    curvature_plan: Plan,
    point: Point,
    maxiter: int,
    clusters: Integers | None,
) -> _Confirmed:
    """Measure the curvature, and maximize in its metric until it shows a maximum."""
    function, steps = objective(likelihood, plan), 0
    precise = objective(likelihood, curvature_plan, _DIFFERENCING_BOUND)
    curvature = Curvature.at(precise, point, clusters)
    for _ in range(_MAX_RESTARTS if maxiter else 0):
        if _has_converged(curvature.newton_gain(point.gradient), plan):
            break
        axes = curvature.principal_axes
        start = _escape(function, point, axes[:, 0]) if curvature.is_saddle else point
        better, more = maximize(function, start, gain_tolerance(plan), maxiter, axes)
        if better is point:
            break
        point, steps = better, steps + more + 1
        curvature = Curvature.at(precise, point, clusters)
    return _Confirmed(point, curvature, curvature.newton_gain(point.gradient), steps)


def _escape(function: Objective, saddle: Point, axis: Floats) -> Point:
    """Return the highest of a saddle point and some points along its upward axis."""
    step = axis / max(saddle.transform.relative_length(axis), 1)
    trials = [saddle.moved(function, length * step) for length in _ESCAPE_STEPS]
    return max(saddle, *trials, key=attrgetter("value"))


def _reduce_noise(
    likelihood: Likelihood, plan: Plan, found: _Confirmed
) -> tuple[_Confirmed, float]:
    """Take Newton steps on ever more draws; return the noise left, in errors, too."""
    point, curvature, gain, steps = found
    axes = curvature.principal_axes[:, curvature.eigen[0] >= FLAT]
    pairs, most, noise = plan.pairs, likelihood.most_pairs(plan.rule), 0.0
    while pairs < most:
        pairs = min(_MORE_DRAWS * pairs, most)
        finer = objective(likelihood, plan._replace(pairs=pairs))
        gradient = point.under(finer).gradient
        shift, step = _shift(point, axes, gradient), axes @ (gradient @ axes)
        step /= max(shift, point.transform.relative_length(step), 1)
        moved = point.moved(objective(likelihood, plan), step)
        point = moved if moved.value > -np.inf else point
        gain = float(np.sum((_NOISE_LEFT * gradient @ axes) ** 2) / 2)
        noise = _NOISE_LEFT * shift
        if noise < _NOISE_AIM:
            break
    return _Confirmed(point, curvature, gain, steps), noise


def _has_converged(gain: float, plan: Plan) -> bool:
    return bool(gain < _CONVERGENCE_MARGIN * gain_tolerance(plan))


def _is_finer(plan: Plan, other: Plan) -> bool:
    return plan.rule.nodes > other.rule.nodes or plan.pairs > other.pairs


def _shift(point: Point, axes: Floats, change: Floats) -> float:
    """Return how many standard errors a change of gradient moves any estimate."""
    basis = (point.jacobian @ axes)[point.transform.free]
    errors = np.maximum(np.linalg.norm(basis, axis=1), np.finfo(float).tiny)
    return float(np.abs(basis @ (change @ axes) / errors).max(initial=0))
