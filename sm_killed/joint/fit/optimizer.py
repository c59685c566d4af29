"""Maximize a likelihood that has one score a subject.

Each step starts from the BHHH metric of its `Point`. Recent secants correct that, as in
L-BFGS, and a backtracking line search takes the step.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from ...core.tables import Floats
from .point import Objective, Point

_KEPT_SECANTS = 12  # older ones describe another place
_LEAST_BEND = 1e-3  # a secant whose slope changes by a smaller share is mostly noise
_MAX_RESCALING = 3.0  # of the metric by the last secant, which sees one direction only

_MAX_FAILURES = 2  # of line searches in a row; after so many, old secants are dropped
_MAX_SLOW_STEPS = 3  # in a row, each of which gains less than a sampled run's tolerance

# In sizes: the metric may be far too flat away from the maximum.
_LONGEST_STEP, _LONGEST_EXTENSION = 2.0, 3.0
_SUFFICIENT_RISE = 1e-4  # of what the slope promises: Armijo's usual constant
_MAX_BACKTRACKS = 25  # each at least halves the step
_SHRINKAGE = (0.1, 0.5)  # the usual safeguards on a step found by interpolation
_RETREAT = 0.3  # from a point that has no value
# While this share of the slope remains, the step grows: half the way to where the
# slope seems to vanish, but by a factor within these, and only so many times.
_STILL_STEEP, _GROWTH, _MAX_EXTENSIONS = 0.75, (3, 30), 8
# A polish takes some steps of so many standard errors at most, to a gradient of so few.
_POLISHING_STEPS, _POLISHING_REACH, _POLISHED = 4, 0.5, 0.02


class Secant(NamedTuple):
    """A step, the fall in the gradient over it, and 1 over their inner product."""

    step: Floats
    change: Floats
    scale: float


def maximize(
    function: Objective,
    point: Point,
    tolerance: float,
    maxiter: int,
    *,
    axes: Floats | None = None,
    secants: list[Secant] | None = None,
    stop: Callable[[Point, float], bool] | None = None,
) -> tuple[Point, int, Literal["top", "stopped", "maxiter"]]:
    """Ascend until less than `tolerance` seems left to gain; count the steps.

    Parameters
    ----------
    axes : ndarray, optional
        Replaces the BHHH metric.
    secants : list, optional
        Those of an earlier run. It is kept up to date for a later one.
    stop : callable, optional
        ``stop(point, gain)`` may end the run early.
    """
    secants = [] if secants is None else secants
    failures = slow_steps = 0
    for iteration in range(maxiter):
        if point.value == -np.inf:
            return point, iteration, "top"
        metric = point.axes if axes is None else axes
        step = _quasi_newton_step(point.gradient, metric, secants)
        gain = 0.5 * float(step @ point.gradient)
        if gain < max(tolerance, point.noise**2 / 8):  # a step of half the noise
            return point, iteration, "top"
        if stop and stop(point, gain):
            return point, iteration, "stopped"
        step /= max(point.relative_length(step) / _LONGEST_STEP, 1)
        trial, verdict = _line_search(function, point, step, tolerance)
        if verdict == "higher":
            is_slow = trial.noise > 0 and trial.value < point.value + tolerance
            secants[:] = _add_secant(secants, point, trial)
            point, failures, slow_steps = trial, 0, (slow_steps + 1) * is_slow
        else:
            failures += 1
            if verdict == "noise" or failures > _MAX_FAILURES:
                return point, iteration, "top"
            # The secants misled, or the metric lacks a curvature that the trial shows.
            known = secants if failures < _MAX_FAILURES else []
            secants[:] = _add_secant(known, point, trial)
        if slow_steps == _MAX_SLOW_STEPS:
            return point, iteration + 1, "top"
    return point, maxiter, "maxiter"


def polish(function: Objective, point: Point, secants: list[Secant]) -> Point:
    """Return a point within reach where the gradient vanishes more nearly.

    It goes by the gradient alone, whose root is not quite a sampled value's top.
    """

    def slope(at: Point) -> float:
        return float(np.linalg.norm(at.gradient @ at.axes))

    best = point
    for _ in range(_POLISHING_STEPS):
        if slope(best) < _POLISHED:
            break
        step = _quasi_newton_step(point.gradient, point.axes, secants)
        length = np.sqrt(step @ point.gradient)
        step /= max(float(length) / _POLISHING_REACH, point.relative_length(step), 1)
        moved = point.moved(function, step)
        if not moved.value > best.value - _POLISHING_REACH:
            break
        point, secants = moved, _add_secant(secants, point, moved)
        best = min(best, point, key=slope)
    return best


def _add_secant(secants: list[Secant], old: Point, new: Point) -> list[Secant]:
    """Remember a step, if the likelihood was concave along it."""
    if new.value == -np.inf:
        return secants
    step, change = new.x - old.x, old.gradient - new.gradient
    bend = float(step @ change)
    if not bend > _LEAST_BEND * abs(step @ old.gradient):
        return secants
    return [*secants, Secant(step, change, 1 / bend)][-_KEPT_SECANTS:]


def _quasi_newton_step(gradient: Floats, axes: Floats, secants: list[Secant]) -> Floats:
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
) -> tuple[Point, Literal["higher", "lower", "noise"]]:
    """Backtrack to a sufficient rise, if there is one worth having.

    A sampled gradient is not quite the sampled value's own. Where the gradients tell of
    a rise and the values do not, no shorter step would mend that.
    """
    slope, length = float(step @ point.gradient), 1.0
    for _ in range(_MAX_BACKTRACKS):
        trial = point.moved(function, length * step)
        rise, promised = trial.value - point.value, length * slope
        if rise > _SUFFICIENT_RISE * promised:
            best = trial if length < 1 else _extend(function, point, step, trial)
            return best, "higher"
        if rise > -point.evaluation.error:
            by_gradients = (promised + length * step @ trial.gradient) / 2
            if 0 < by_gradients < point.evaluation.error:
                return trial, "noise"
        if promised < tolerance:
            break
        # The top of the parabola through both values and the first slope.
        share = 0.5 * promised / (promised - rise) if rise > -np.inf else _RETREAT
        length *= np.clip(share, *_SHRINKAGE)
    return trial, "lower"


def _extend(function: Objective, point: Point, step: Floats, best: Point) -> Point:
    """Go on past a full step, which reached `best`, while the rise stays steep."""
    slope, length = float(step @ point.gradient), 1.0
    for _ in range(_MAX_EXTENSIONS):
        remaining = float(step @ best.gradient) / slope
        if not remaining > _STILL_STEEP:
            break
        room = _LONGEST_EXTENSION / max(point.relative_length(step), 1e-300)
        growth = np.clip(0.5 / max(1 - remaining, 1e-9), *_GROWTH)
        length *= max(min(growth, 0.999 * room / length), _GROWTH[0])
        if length > room:
            break
        further = point.moved(function, length * step)
        if not further.value > best.value:
            break
        best = further
    return best
