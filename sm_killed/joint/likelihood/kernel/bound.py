"""The best Gaussian lower bound on a path's log integral."""

import math

import numpy as np

from .compiling import exp, helper
from .factors import expect
from .filtering import run_filter, smooth
from .records import (
    POISSON,
    Coefficients,
    Job,
    Streams,
    Work,
)

_MAX_ITERATIONS = 300


@helper
def solve(
    n: int,
    factors: int,
    data: Streams,
    c: Coefficients,
    work: Work,
    job: Job,
    cold: bool,
) -> tuple[float, float]:
    """Iterate the stand-ins to their fixed point, where the filter is left.

    Returns the lower bound, and a bound on the SD of the log importance weights.
    With ``job.spread`` 0 this is the iterated Kalman filter, which finds the mode.
    """
    best, pace = -np.inf, 1.0
    for iteration in range(_MAX_ITERATIONS):
        quadratic, log_det = run_filter(n, c.loading, work, cold and iteration == 0)
        smooth(n, data, c, work)
        value = quadratic + job.spread * log_det
        distance = misfit = along = length = 0.0
        for f in range(factors):
            site = work.sites[work.open[f]]
            var, shift = job.spread * site.var, site.mean - site.center
            if site.kind == POISSON:
                rate = exp(min(site.mean + 0.5 * var, 200.0))
                value += site.value * site.mean - rate
                site.want_slope, site.want_precision = site.value - rate, rate
                # An upper bound on sqrt(exp(v) - 1 - v - v**2 / 2) up to v = 4.
                misfit += rate * var * math.sqrt(var / 6) * (1 + 0.25 * var)
            else:
                expected, residual = expect(site, site.mean, var)
                value += expected
                misfit += math.sqrt(residual)
            value -= site.slope * shift - 0.5 * site.precision * (shift * shift + var)
            by_slope = site.want_slope - site.slope + site.precision * shift
            by_precision = site.want_precision - site.precision
            distance += (abs(by_slope) + abs(by_precision)) / (1 + site.precision)
            if iteration:
                change = by_precision - site.move_precision
                along -= site.move_precision * change * var * var
                length += change * change * var * var
        if distance < job.tolerance * (1 if iteration < 100 else 1e3):
            return value, misfit
        if not cold and (iteration > 40 or not distance < 1 + 0.5 * factors):
            return np.nan, np.nan  # the remembered stand-ins are a poor start
        if not value > best - 1e-9 * (1 + abs(best)):  # overshot: go back half way
            if not iteration:
                return np.nan, np.nan
            pace /= 2
            for f in range(factors):
                site = work.sites[work.open[f]]
                site.slope -= pace * site.move_slope
                site.precision = max(site.precision - pace * site.move_precision, 0.0)
            continue
        best = value
        # Aitken's rule damps the swings that a large variance sets off.
        pace = min(max(pace * along / length, 0.05), 1.0) if along > 0 else 1.0
        if pace > 0.8:
            pace = 1.0
        for f in range(factors):
            site = work.sites[work.open[f]]
            excess = (site.want_precision - site.precision) * site.var
            if site.kind == POISSON and excess > 2:  # Newton crawls down an exponential
                rate = site.precision + (1 + math.log(excess - 1) + 1) / site.var
                drop = math.log(site.want_precision / rate)
                site.want_slope = site.value - rate * (1 + drop)
                site.want_precision = rate
            site.slope -= site.precision * (site.mean - site.center)
            site.center = site.mean
            site.move_slope = site.want_slope - site.slope
            site.move_precision = site.want_precision - site.precision
            site.slope += pace * site.move_slope
            site.precision += pace * site.move_precision
    return np.nan, np.nan
