"""The variational lower bound on a history's log integral."""

import math

import numpy as np

from .compiling import helper, inlined
from .elementary import exp
from .factors import MOST_LOG_RATE, POISSON, expect
from .filtering import run_filter, smooth
from .quads import sqrt
from .records import Job, Work

_MAX_ITERATIONS = 300
# After so many iterations rounding is the likely obstacle, and the tolerance is eased.
_PATIENCE, _EASING = 100, 1e3
# Remembered pseudo-observations that take longer than this are a worse start than none.
_WARM_ITERATIONS = 40
# Damping is never stronger than the first, and is dropped when as weak as the second.
_LEAST_PACE, _NEARLY_FULL_PACE = 0.05, 0.8


@inlined
def _assess(factors: int, work: Work, spread: float) -> tuple[float, float, float]:
    """Set each factor's targets, under the smoothed law of its signal.

    Returns what the true factors add to the pseudo-observations' log integral, the
    distance from the targets, and a bound on the SD of the log importance weights.
    """
    value = distance = weight_sd = 0.0
    for f in range(factors):
        site = work.sites[work.approximated[f]]
        var, shift = spread * site.var, site.mean - site.center
        if site.kind == POISSON:  # in closed form
            rate = exp(min(site.mean + 0.5 * var, MOST_LOG_RATE))
            value += site.value * site.mean - rate
            site.target_slope, site.target_precision = site.value - rate, rate
            # An upper bound on sqrt(exp(v) - 1 - v - v**2 / 2) up to v = 4.
            weight_sd += rate * var * sqrt(var * (1 / 6)) * (1 + 0.25 * var)
        else:
            expected, residual = expect(site, site.mean, var)
            value += expected
            weight_sd += sqrt(residual)
        value -= site.slope * shift - 0.5 * site.precision * (shift * shift + var)
        in_slope = site.target_slope - site.slope + site.precision * shift
        in_precision = site.target_precision - site.precision
        distance += (abs(in_slope) + abs(in_precision)) / (1 + site.precision)
    return value, distance, weight_sd


@inlined
def _damp(factors: int, work: Work, spread: float, pace: float) -> float:
    """Return the next pace by Aitken's rule, against the swings of a large variance."""
    along = length = 0.0
    for f in range(factors):
        site = work.sites[work.approximated[f]]
        var = spread * site.var
        change = site.target_precision - site.precision - site.precision_step
        along -= site.precision_step * change * var * var
        length += change * change * var * var
    pace = max(pace * along / length, _LEAST_PACE) if along > 0 else 1.0
    return 1.0 if pace > _NEARLY_FULL_PACE else pace


@inlined
def _advance(factors: int, work: Work, pace: float) -> None:
    """Move each pseudo-observation a share of the way to its target."""
    for f in range(factors):
        site = work.sites[work.approximated[f]]
        excess = (site.target_precision - site.precision) * site.var
        if site.kind == POISSON and excess > 2:  # Newton crawls down an exponential
            rate = site.precision + (1 + math.log(excess - 1) + 1) / site.var
            drop = math.log(site.target_precision / rate)
            site.target_slope = site.value - rate * (1 + drop)
            site.target_precision = rate
        site.slope -= site.precision * (site.mean - site.center)
        site.center = site.mean
        site.slope_step = site.target_slope - site.slope
        site.precision_step = site.target_precision - site.precision
        site.slope += pace * site.slope_step
        site.precision += pace * site.precision_step


@inlined
def _retreat(factors: int, work: Work, pace: float) -> None:
    """Take back a share of the last update."""
    for f in range(factors):
        site = work.sites[work.approximated[f]]
        site.slope -= pace * site.slope_step
        site.precision = max(site.precision - pace * site.precision_step, 0.0)


@helper
def solve(
    n: int, factors: int, work: Work, job: Job, cold: bool
) -> tuple[float, float]:
    """Iterate the pseudo-observations to their fixed point, where the filter is left.

    Returns the lower bound, and a bound on the SD of the log importance weights; NaN
    if it fails. With ``job.spread`` 0 this is the iterated Kalman filter, which finds
    the mode. Unless `cold`, the sites hold pseudo-observations to start from.
    """
    best, pace = -np.inf, 1.0
    for iteration in range(_MAX_ITERATIONS):
        quadratic, log_det = run_filter(n, work, cold and iteration == 0)
        smooth(n, work)
        value, distance, weight_sd = _assess(factors, work, job.spread)
        value += quadratic + job.spread * log_det
        if distance < job.tolerance * (1 if iteration < _PATIENCE else _EASING):
            return value, weight_sd
        is_far = not distance < 1 + 0.5 * factors
        if not cold and (is_far or iteration > _WARM_ITERATIONS):
            break
        if value > best - 1e-9 * (1 + abs(best)):
            best = value
            pace = _damp(factors, work, job.spread, pace) if iteration else 1.0
            _advance(factors, work, pace)
        elif iteration:  # it overshot
            pace /= 2
            _retreat(factors, work, pace)
        else:
            break
    return np.nan, np.nan
