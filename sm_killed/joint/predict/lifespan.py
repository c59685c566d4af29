"""The mean and quantiles of remaining life, and the behavior of its far tail."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from ...core.tables import Booleans, Floats, Integers
from .forecast import Forecast
from .grid import Grid

# How far to look, in median lifetimes; each stage takes those that the last left open.
_REACHES = (4.0, 64.0, 1e6)
_FAR_FUTURE = np.array([1.0, 1e5, 1e8])  # at which a hazard's growth is judged


def summarize_life(
    forecasts: Sequence[Forecast], levels: Floats, restrict: float | None = None
) -> tuple[Floats, Floats]:
    """Return the mean of remaining life, and when survival falls to some levels.

    Several forecasts of the same landmarks are mixed equally. `levels` is
    (landmarks, k) or (k,). With `restrict`, the mean is of life cut off there. A
    mean or a quantile that does not exist is inf.
    """
    first = forecasts[0]
    count, layout = len(first.at), first.posterior.spec.layout
    levels = np.broadcast_to(levels, (count, np.shape(levels)[-1]))

    def mixed(reach: float, which: Integers, purpose: str) -> tuple[Grid, Floats]:
        survival: Any = 0.0
        for forecast in forecasts:
            grid = Grid.to_reach(forecast.posterior, reach)
            grid.purpose = purpose
            survival = survival + forecast.curves(grid, which)[0] / len(forecasts)
        return grid, survival

    mean, quantiles = np.full(count, np.inf), np.full(levels.shape, np.inf)
    want_mean = np.zeros(count, dtype=bool)
    if restrict is None:
        want_mean = np.all(
            [has_finite_mean(forecast) for forecast in forecasts], axis=0
        )
    else:
        grid, survival = mixed(restrict, np.arange(count), "mean")
        mean = survival @ grid.area
    for multiple, purpose in product(_REACHES, ("quantiles", "mean")):
        is_open = want_mean | np.isinf(quantiles).any(axis=1)
        which = np.flatnonzero(is_open & (want_mean == (purpose == "mean")))
        if not len(which):
            continue
        reach = multiple * layout.lifetime
        grid, survival = mixed(layout.axis.round_up(reach), which, purpose)
        found = layout.axis.round_up(_invert(grid.edges, survival, levels[which]))
        quantiles[which] = np.where(np.isinf(quantiles[which]), found, quantiles[which])
        area = np.einsum("le,e->l", survival, grid.area)
        done = want_mean[which] & (survival[:, -1] * reach < 1e-3 * area)
        mean[which[done]], want_mean[which[done]] = area[done], False
    return mean, quantiles


def far_future(forecast: Forecast) -> tuple[Floats, Floats, Floats]:
    """Return three ever more distant times, and the log hazard's drift and variance."""
    posterior = forecast.posterior
    layout, loading = posterior.spec.layout, posterior.hazard_loadings
    times = layout.axis.round_up(layout.lifetime) * _FAR_FUTURE
    with np.errstate(all="ignore"):
        move, noise = posterior.spec.transitions(posterior.coefficients, times)
        lead = loading @ move
        var = np.einsum("tci,lij,tcj->ltc", lead, forecast.starts[:, 1:], lead)
        var += np.einsum("ci,tij,cj->tc", loading, noise, loading)
        drift = forecast.offsets(np.arange(len(forecast.at)), times)
        drift += np.einsum("tci,li->ltc", lead, forecast.starts[:, 0])
    return times, drift, var


def has_finite_mean(forecast: Forecast) -> Booleans:
    """Tell which landmarks have a remaining life whose mean exists.

    It does when some cause's cumulative hazard outgrows its own uncertainty. It does
    not under a falling Gompertz rate, a random walk with no rising trend, or a random
    slope, which leaves some subjects a hazard that falls forever.
    """
    times, drift, var = far_future(forecast)
    growth = drift - drift[:, :1] + np.log(times / times[0])[:, None]
    ratio = growth / np.sqrt(var + 1)
    finite = (ratio[:, 2] > 0) & (ratio[:, 2] > 1.2 * ratio[:, 1])
    return finite.any(axis=1) | forecast.posterior.makeham.any()


def _invert(edges: Floats, survival: Floats, levels: Floats) -> Floats:
    """Interpolate the log cumulative hazard in log time; inf past the last edge."""
    after = np.array(
        [np.searchsorted(-s, -level) for s, level in zip(survival, levels, strict=True)]
    ).reshape(levels.shape)
    high = np.clip(after, 1, len(edges) - 1)
    hazard = -np.log(np.clip(survival, 1e-300, 1 - 1e-16))
    below, above = (np.take_along_axis(hazard, i, axis=1) for i in (high - 1, high))
    target, start, stop = -np.log(levels), edges[high - 1], edges[high]
    with np.errstate(all="ignore"):
        share = np.log(target / below) / np.log(above / below)
        time = np.where(
            high > 1, start * (stop / start) ** share, stop * target / above
        )
    return np.where(after == len(edges), np.inf, time)
