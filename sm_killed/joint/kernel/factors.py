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
from .elementary import exp, log_sum
from .quads import WIDTH, Quad, first, if_less, quads, repeat, sqrt, total

GAUSSIAN, POISSON, NEGATIVE_BINOMIAL, BINOMIAL, EVENT_IN_STEP, EVENT, PROBE = range(7)

MOST_LOG_RATE = 200.0  # so that sums and squares of rates stay finite

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(10)
_PADDING = 0, -len(_NODES) % WIDTH
_NODES, _WEIGHTS = np.pad(_NODES, _PADDING), np.pad(_WEIGHTS / _WEIGHTS.sum(), _PADDING)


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
    site.target_slope = site.target_precision = site.by_scale = 0.0
    site.noise = 1.0
    if site.kind == GAUSSIAN:
        site.center, site.precision, site.noise = site.value, 1.0, scale + known
    elif site.kind == BINOMIAL:
        site.parameter = known
    else:
        site.parameter = scale
        site.offset += known


@inlined
def factor(kind: int, y: float, parameter: float, s: Quad) -> tuple[Quad, ...]:
    """Return log f, its slope, its curvature and its derivative in the dispersion."""
    zero = repeat(0.0)
    if kind == EVENT:
        return s, repeat(1.0), zero, zero
    if kind == BINOMIAL:
        trials, small = parameter, exp(if_less(s, -s, s, -s))
        share = 1 / (1 + small)
        p, softplus = if_less(0.0, s, share, small * share), log_sum(1.0, small)
        value = y * s - trials * (if_less(s, 0.0, 0.0, s) + softplus)
        return value, y - trials * p, trials * small * share * share, zero
    held = if_less(MOST_LOG_RATE, s, MOST_LOG_RATE, s)
    rate = exp(held)
    if kind == POISSON:
        return y * s - rate, y - rate, rate, zero
    if kind == NEGATIVE_BINOMIAL:
        x = parameter * rate
        log, share, inverse = log_sum(1.0, x), 1 / (1 + x), 1 / x
        ratio = if_less(1e-100, x, log * inverse, 1.0)
        bend = if_less(1e-5, x, (ratio - share) * inverse, 0.5 - x * (2 / 3))
        value = y * (s - log) - rate * ratio
        curvature = rate * (1 + parameter * y) * share * share
        return value, (y - rate) * share, curvature, rate * (rate * bend - y * share)
    # An event in a step. Its chance over its rate cancels where the rate is small.
    survival = exp(-rate)
    series = 1 - rate * (1 / 2 - rate * (1 / 6 - rate * (1 / 24 - rate * (1 / 120))))
    ratio = if_less(rate, 4e-3, series, (1 - survival) / rate)
    slope = survival / ratio
    curvature = slope * (slope + rate - 1)
    curvature = if_less(curvature, 0.0, 0.0, curvature)
    return held + log_sum(0.0, ratio), slope, curvature, zero


@helper
def _factor_at(site: Any, s: float) -> tuple[float, ...]:
    """Return what `factor` does, at one signal."""
    at = factor(site.kind, site.value, site.parameter, repeat(s))
    return first(at[0]), first(at[1]), first(at[2]), first(at[3])


@helper
def expect(site: Any, mean: float, var: float) -> tuple[float, float]:
    """Set a site's targets under a Gaussian signal, by Gauss-Hermite quadrature.

    Returns E log f, and the variance of what a quadratic leaves of log f.
    """
    sd = sqrt(var)
    if sd < 1e-4 or site.kind == EVENT:
        value, site.target_slope, site.target_precision, site.by_scale = _factor_at(
            site, mean
        )
        return value - 0.5 * var * site.target_precision, 0.0
    nodes, weights = quads(_NODES), quads(_WEIGHTS)
    logs = quads(on_stack((len(_NODES),)))
    values = slopes = bends = by_scale = residuals = repeat(0.0)
    for q in range(len(nodes)):
        at = factor(site.kind, site.value, site.parameter, mean + sd * nodes[q])
        logs[q] = at[0]
        values += weights[q] * at[0]
        slopes += weights[q] * at[1]
        bends -= weights[q] * at[1] * nodes[q]  # the rule's own derivative
        by_scale += weights[q] * at[3]
    value, slope, precision = total(values), total(slopes), total(bends) / sd
    for q in range(len(nodes)):
        z = sd * nodes[q]
        residual = logs[q] - (value + slope * z - 0.5 * precision * (z * z - var))
        residuals += weights[q] * residual * residual
    site.target_slope, site.target_precision = slope, max(precision, 0.0)
    site.by_scale = total(by_scale)
    return value, total(residuals)


@helper
def first_guess(site: Any, mean: float, var: float) -> None:
    """Give a site a first pseudo-observation, from its value or the filter so far."""
    if site.kind == POISSON and site.value == 0:
        log_rate = mean + 0.5 * min(var, 2.0)
        rate = math.exp(min(log_rate, MOST_LOG_RATE))
        if rate * var > 0.1:  # the site itself pulls the signal down
            rate = (math.log1p(rate * var) + max(log_rate - MOST_LOG_RATE, 0.0)) / var
            mean -= rate * var
        site.center, site.slope, site.precision = mean, -rate, rate
        return
    if site.kind == BINOMIAL:
        mean = math.log((site.value + 0.5) / (site.parameter - site.value + 0.5))
    elif site.kind != EVENT and site.kind != EVENT_IN_STEP:
        mean = math.log(site.value + 0.5)
    site.center = mean
    _, site.slope, site.precision, _ = _factor_at(site, mean)
