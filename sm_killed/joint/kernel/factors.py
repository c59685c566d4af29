"""The kinds of factor, and the pseudo-observations that they call for.

With s the signal, y the site's value, and `known` its constant:

=================== ============================================ =====================
Kind                Factor, less what does not depend on s       `known`
=================== ============================================ =====================
GAUSSIAN            ``N(y; s, scale + known)``                   A variance
POISSON             ``exp(y s - exp(s))``                        Added to s
NEGATIVE_BINOMIAL   Mean ``exp(s)``, and dispersion `scale`      Added to s
BINOMIAL            Log odds s                                   The number of trials
EVENT_IN_STEP       ``1 - exp(-exp(s))``                         Added to s
EVENT               ``exp(s)``                                   Added to s
PROBE               1: the signal's law is reported
=================== ============================================ =====================

Surviving a stretch of time is a Poisson count of zero. A new kind needs its number, and
a branch in `factor`. `prepare` and `first_guess` have defaults that suit a count.
"""

import math
from typing import Any

import numpy as np

from .compiling import helper, inlined, on_stack

GAUSSIAN, POISSON, NEGATIVE_BINOMIAL, BINOMIAL, EVENT_IN_STEP, EVENT, PROBE = range(7)

MOST_LOG_RATE = 200.0  # so that sums and squares of rates stay finite

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(10)
_WEIGHTS /= _WEIGHTS.sum()


@inlined
def is_approximated(kind: int) -> bool:
    """Tell whether a kind of factor needs a pseudo-observation."""
    return kind != GAUSSIAN and kind != PROBE


@inlined
def has_dispersion(kind: int) -> bool:
    """Tell whether a non-Gaussian factor depends on its predictor's scale."""
    return kind == NEGATIVE_BINOMIAL


@inlined
def prepare(site: Any, known: float, scale: float) -> None:
    """Give a site its constants. Its kind, value and offset are already set."""
    site.center = site.slope = site.precision = site.parameter = 0.0
    site.target_slope = site.target_precision = site.by_dispersion = 0.0
    site.noise = 1.0
    if site.kind == GAUSSIAN:
        site.center, site.precision, site.noise = site.value, 1.0, scale + known
    elif site.kind == BINOMIAL:
        site.parameter = known
    else:
        site.parameter = scale
        site.offset += known


@helper
def factor(kind: int, y: float, parameter: float, s: float) -> tuple[float, ...]:
    """Return log f, its slope, its curvature and its derivative in the dispersion."""
    if kind == EVENT:
        return s, 1.0, 0.0, 0.0
    if kind == BINOMIAL:
        trials, small = parameter, math.exp(-abs(s))
        p = (1.0 if s > 0 else small) / (1 + small)
        softplus = max(s, 0.0) + math.log1p(small)
        return y * s - trials * softplus, y - trials * p, trials * p * (1 - p), 0.0
    rate = math.exp(min(s, MOST_LOG_RATE))
    if kind == POISSON:
        return y * s - rate, y - rate, rate, 0.0
    if kind == NEGATIVE_BINOMIAL:
        x = parameter * rate
        log, share = math.log1p(x), 1 / (1 + x)
        bend = (log - x * share) / (x * x) if x > 1e-5 else 0.5 - 2 * x / 3
        value = y * (s - log) - rate * (log / x if x > 0 else 1.0)
        curvature = rate * (1 + parameter * y) * share * share
        return value, (y - rate) * share, curvature, rate * (rate * bend - y * share)
    if rate < 1e-8:  # an event in a step, where the closed form cancels
        return s - rate / 2, 1 - rate / 2, rate / 2, 0.0
    chance = -math.expm1(-rate)
    slope = rate * (1 - chance) / chance
    return math.log(chance), slope, max(slope * (slope + rate - 1), 0.0), 0.0


@helper
def expect(site: Any, mean: float, var: float) -> tuple[float, float]:
    """Set a site's targets under a Gaussian signal, by Gauss-Hermite quadrature.

    Returns E log f, and the variance of what a quadratic leaves of log f.
    """
    sd = math.sqrt(var)
    if sd < 1e-4 or site.kind == EVENT:
        value, site.target_slope, site.target_precision, site.by_dispersion = factor(
            site.kind, site.value, site.parameter, mean
        )
        return value - 0.5 * var * site.target_precision, 0.0
    logs = on_stack((len(_NODES),))
    value = slope = precision = by_dispersion = residual = 0.0
    for q in range(len(_NODES)):
        at = factor(site.kind, site.value, site.parameter, mean + sd * _NODES[q])
        logs[q] = at[0]
        value += _WEIGHTS[q] * at[0]
        slope += _WEIGHTS[q] * at[1]
        precision -= _WEIGHTS[q] * at[1] * _NODES[q] / sd  # the rule's own derivative
        by_dispersion += _WEIGHTS[q] * at[3]
    for q in range(len(_NODES)):
        z = sd * _NODES[q]
        fitted = value + slope * z - 0.5 * precision * (z * z - var)
        residual += _WEIGHTS[q] * (logs[q] - fitted) ** 2
    site.target_slope, site.target_precision = slope, max(precision, 0.0)
    site.by_dispersion = by_dispersion
    return value, residual


@inlined
def first_guess(site: Any, mean: float, var: float) -> None:
    """Give a site a first pseudo-observation, from its value or the filter so far."""
    if site.kind == POISSON and site.value == 0:
        rate = math.exp(min(mean + 0.5 * min(var, 2.0), MOST_LOG_RATE))
        if rate * var > 0.1:  # the site itself pulls the signal down
            rate = math.log1p(rate * var) / var
            mean -= rate * var
        site.center, site.slope, site.precision = mean, -rate, rate
        return
    if site.kind == BINOMIAL:
        mean = math.log((site.value + 0.5) / (site.parameter - site.value + 0.5))
    elif site.kind != EVENT and site.kind != EVENT_IN_STEP:
        mean = math.log(site.value + 0.5)
    site.center = mean
    _, site.slope, site.precision, _ = factor(
        site.kind, site.value, site.parameter, mean
    )
