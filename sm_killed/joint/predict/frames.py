"""Predictions as the frames that a user gets, which `KilledResults` describes.

`draws` are parameter vectors from the estimates' asymptotic law, one a row.
"""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ...core.inference.covariance import check_alpha
from ...core.parallel import Seed, run_tasks
from ...core.tables import Floats
from ..data.quadrature import Rule
from .forecast import Forecast
from .grid import Grid
from .landmarks import Horizons, Landmarks, Reader, check_cells
from .lifespan import summarize_life
from .population import describe

# The errors allowed in the forecast of one draw. They are small beside the spread of
# the draws, whose quantiles make an interval, and they cancel in an average of draws.
_QUANTILE_TOLERANCE, _AVERAGE_TOLERANCE = 0.003, 0.01
_POPULATION_TIMES = 50  # by default


def survival(landmarks: Landmarks, horizons: Horizons) -> pd.DataFrame:
    """Return the chance of surviving each horizon, as landmarks by horizons."""
    posterior, who, times, labels = landmarks
    grid = Grid.to_horizons(posterior, horizons.distinct)
    chances, _ = Forecast(posterior, who, times).curves(grid)
    return pd.DataFrame(chances[:, horizons.position], labels, horizons.labels)


def incidence(landmarks: Landmarks, horizons: Horizons) -> pd.DataFrame:
    """Return the cumulative incidences, as landmarks by (cause, horizon)."""
    posterior, who, times, labels = landmarks
    grid = Grid.to_horizons(posterior, horizons.distinct)
    _, chances = Forecast(posterior, who, times).curves(grid, causes=True)
    frames = {
        "event" if cause is None else cause: pd.DataFrame(
            chances[:, horizons.position, k], labels, horizons.labels
        )
        for k, cause in enumerate(posterior.spec.layout.causes or ())
    }
    return pd.concat(frames, axis=1, names=["cause"])


def survival_interval(
    landmarks: Landmarks,
    horizons: Horizons,
    draws: Floats,
    alpha: float,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Return `survival` with its quantiles over the draws, by landmark and horizon."""
    tails = _tails(alpha)
    posterior, who, times, _ = landmarks
    forecast = Forecast(posterior, who, times, tolerance=_QUANTILE_TOLERANCE)
    # Draws whose baselines call for the same quadrature share a grid.
    grids: dict[Rule, Grid] = {}
    for nearby in map(posterior.at, [posterior.params, *draws]):
        if nearby.rule not in grids:
            grids[nearby.rule] = Grid.to_horizons(nearby, horizons.distinct)
    drawn = run_tasks(
        partial(_survival_under, forecast, grids),
        list(draws),
        n_jobs=n_jobs,
        progress=progress,
        description="Parameter draws",
    )
    estimate = survival(landmarks, horizons).to_numpy().ravel()
    lower, upper = np.quantile(drawn, tails, axis=0)[..., horizons.position]
    columns = {
        "survival": estimate,
        "lower": np.minimum(lower.ravel(), estimate),
        "upper": np.maximum(upper.ravel(), estimate),
    }
    return pd.DataFrame(columns, _by_horizon(landmarks, horizons))


def remaining_life(
    landmarks: Landmarks,
    restrict: float | None,
    alpha: float = 0.05,
    draws: Floats | None = None,
) -> pd.DataFrame:
    """Return the mean and quantiles of remaining life, mixed over any draws."""
    posterior, who, times, labels = landmarks
    survival_levels = np.array([0.5, *_tails(alpha)[::-1]])
    if draws is None:
        forecasts = [Forecast(posterior, who, times)]
    else:
        rough = Forecast(posterior, who, times, tolerance=_AVERAGE_TOLERANCE)
        forecasts = [rough.under(params) for params in draws]
    mean, quantiles = summarize_life(forecasts, survival_levels, restrict)
    _warn_if_infinite(mean)
    columns = ["mean", "median", "lower", "upper"]
    return pd.DataFrame(np.column_stack([mean, quantiles]), labels, columns)


def draw_remaining_life(landmarks: Landmarks, size: int, rng: Seed) -> pd.DataFrame:
    """Draw remaining lives, by inverting each survival curve at uniform levels."""
    posterior, who, times, labels = landmarks
    check_cells(len(who) * size)
    levels = 1 - np.random.default_rng(rng).random((len(who), size))
    # The mean is not wanted, and a restricted one is quick.
    _, lives = summarize_life([Forecast(posterior, who, times)], levels, 1.0)
    return pd.DataFrame(lives, labels).rename_axis(columns="draw")


def markers(landmarks: Landmarks, horizons: Horizons, alpha: float) -> pd.DataFrame:
    """Return the markers' forecasts, by landmark, horizon and marker."""
    posterior, layout = landmarks.posterior, landmarks.posterior.spec.layout
    layout.check_continued()
    tails, count = _tails(alpha), len(horizons.labels)
    who, at = np.repeat(landmarks.subjects, count), np.repeat(landmarks.times, count)
    then = at + np.tile(horizons.distinct[horizons.position], len(landmarks.times))
    layout.axis.check(pd.Series(then, name="at + horizons"), then)
    seen = posterior.panel.count_obs(who, at)
    moments = posterior.filtered(who, then, then, seen, at).markers
    rows, frames = _by_horizon(landmarks, horizons), {}
    for k, marker in enumerate(layout.markers):
        center, var, log_exp = (values[:, k] for values in moments)
        scale = posterior.coefficients.scale[k]
        mean, (lower, upper) = marker.law.forecast(center, var, log_exp, scale, tails)
        columns = {"mean": mean, "sd": np.sqrt(var), "lower": lower, "upper": upper}
        frames[marker.name] = pd.DataFrame(columns, rows)
    frame = pd.concat(frames, axis=1, names=["marker", None])
    return frame.stack("marker", future_stack=True)


def population(reader: Reader, times: Any, restrict: float | None) -> pd.DataFrame:
    """Return the population's curves and the fitted cohort's, by time."""
    posterior, layout = reader.cohort(), reader.layout
    if times is None:
        times = layout.axis.spread(*layout.follow_up, _POPULATION_TIMES)
    labels, distinct, position = reader.population_times(times)
    frame = describe(posterior, distinct, reader.restriction(restrict))
    _warn_if_infinite(frame["remaining_life"].to_numpy())
    return frame.iloc[position].set_axis(labels.rename("time"))


def _survival_under(
    forecast: Forecast, grids: dict[Rule, Grid], params: Floats
) -> Floats:
    """Return survival to the grids' horizons, under one draw of the parameters."""
    forecast = forecast.under(params)
    grid = grids[forecast.posterior.rule].under(forecast.posterior)
    return forecast.curves(grid)[0]


def _by_horizon(landmarks: Landmarks, horizons: Horizons) -> pd.MultiIndex:
    """Return the labels of each horizon at each landmark. A horizon may repeat."""
    codes, distinct = horizons.labels.factorize()
    blank = pd.DataFrame(0, landmarks.labels, distinct.rename(horizons.labels.name))
    first = len(distinct) * np.arange(len(blank))
    return blank.stack(future_stack=True).index[(first[:, None] + codes).ravel()]


def _tails(alpha: float) -> Floats:
    check_alpha(alpha)
    return np.array([alpha / 2, 1 - alpha / 2])


def _warn_if_infinite(mean: Floats) -> None:
    if np.isinf(mean).any():
        warnings.warn(
            "Under this model the mean remaining life is infinite: a hazard that does "
            "not rise surely enough, as with a random slope or a falling rate, lets "
            "some subjects live on without end. Use the median, or restrict= for the "
            "mean up to a horizon.",
            stacklevel=4,
        )
