"""The non-Gaussian factors, and the Gaussian stand-ins that they call for."""

import math
from typing import Any

import numpy as np

from .compiling import helper, inlined, on_stack
from .records import (
    BINOMIAL,
    DIED,
    NEGATIVE_BINOMIAL,
    POISSON,
)

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(10)
_WEIGHTS /= _WEIGHTS.sum()


@helper
def factor(kind: int, y: float, extra: float, s: float) -> tuple[float, ...]:
    """Return log f, its slope, its curvature and its derivative in the dispersion."""
    if kind == DIED:
        return s, 1.0, 0.0, 0.0
    if kind == BINOMIAL:
        small = math.exp(-abs(s))
        p = (1.0 if s > 0 else small) / (1 + small)
        softplus = max(s, 0.0) + math.log1p(small)
        return y * s - extra * softplus, y - extra * p, extra * p * (1 - p), 0.0
    rate = math.exp(min(s, 200.0))
    if kind == POISSON:
        return y * s - rate, y - rate, rate, 0.0
    if kind == NEGATIVE_BINOMIAL:
        x = extra * rate
        log, share = math.log1p(x), 1 / (1 + x)
        bend = (log - x * share) / (x * x) if x > 1e-5 else 0.5 - 2 * x / 3
        value = y * (s - log) - rate * (log / x if x > 0 else 1.0)
        curvature = rate * (1 + extra * y) * share * share
        return value, (y - rate) * share, curvature, rate * (rate * bend - y * share)
    if rate < 1e-8:  # died within a step
        return s - rate / 2, 1 - rate / 2, rate / 2, 0.0
    dead = -math.expm1(-rate)
    slope = rate * (1 - dead) / dead
    return math.log(dead), slope, max(slope * (slope + rate - 1), 0.0), 0.0


@helper
def expect(site: Any, mean: float, var: float) -> tuple[float, float]:
    """Set the stand-in that a site wants; return E log f and the misfit's variance."""
    sd = math.sqrt(var)
    if sd < 1e-4 or site.kind == DIED:
        value, site.want_slope, site.want_precision, site.by_extra = factor(
            site.kind, site.value, site.extra, mean
        )
        return value - 0.5 * var * site.want_precision, 0.0
    logs = on_stack((len(_NODES),))
    value = slope = precision = by_extra = misfit = 0.0
    for q in range(len(_NODES)):
        at = factor(site.kind, site.value, site.extra, mean + sd * _NODES[q])
        logs[q] = at[0]
        value += _WEIGHTS[q] * at[0]
        slope += _WEIGHTS[q] * at[1]
        precision -= _WEIGHTS[q] * at[1] * _NODES[q] / sd  # the rule's own derivative
        by_extra += _WEIGHTS[q] * at[3]
    for q in range(len(_NODES)):
        z = sd * _NODES[q]
        fitted = value + slope * z - 0.5 * precision * (z * z - var)
        misfit += _WEIGHTS[q] * (logs[q] - fitted) ** 2
    site.want_slope, site.want_precision = slope, max(precision, 0.0)
    site.by_extra = by_extra
    return value, misfit


@inlined
def first_guess(site: Any, mean: float, var: float) -> None:
    """Give a site a first stand-in, from the data or from the filter so far."""
    if site.kind == POISSON and site.value == 0:
        at = min(mean + 0.5 * min(var, 2.0), 200.0)
        rate = math.exp(at)
        if rate * var > 0.1:
            rate = math.log1p(rate * var) / var
            mean -= rate * var
        site.center, site.slope, site.precision = mean, -rate, rate
        return
    if site.kind == BINOMIAL:
        mean = math.log((site.value + 0.5) / (site.extra - site.value + 0.5))
    elif site.kind <= NEGATIVE_BINOMIAL:
        mean = math.log(site.value + 0.5)
    site.center = mean
    _, site.slope, site.precision, _ = factor(site.kind, site.value, site.extra, mean)
