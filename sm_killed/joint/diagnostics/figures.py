"""The plots of a fitted model: what each one shows, as frames for `plots.joint`.

The ``plot_`` methods of `KilledResults` describe the arguments.
"""

from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...core import tables
from ...core.tables import Floats
from ...exceptions import SizeError
from ..data.panel import Panel
from ..parameters.dynamics import tagged
from ..predict import frames
from ..predict.aging import aging_frame
from ..predict.forecast import Forecast
from ..predict.landmarks import Horizons, Landmarks, Reader
from ..predict.lifespan import has_finite_mean
from ..predict.population import describe
from ..predict.posterior import Posterior
from .accuracy import critical
from .residuals import Innovations
from .whiteness import MarkerSeries, read_lags

if TYPE_CHECKING:
    from ...plots.canvas import Axes, Figure

MAX_SUBJECTS = 50
# The points of a population's curve, and of a forecast's: enough to look smooth.
_CURVE_POINTS, _FORECAST_POINTS = 30, 41


def choose_subjects(reader: Reader, ids: Any, data: Any, subjects: Any) -> Posterior:
    """Read the subjects to plot: by default, those at the quartiles of follow-up."""
    panel = reader.histories(data, subjects).panel
    if ids is None:
        order = np.argsort(panel.known.duration, kind="stable")
        ids = panel.ids[order[[len(order) // 4, 3 * len(order) // 4]]]
    listed = list(ids) if pd.api.types.is_list_like(ids) else [ids]
    return reader.of(_take(panel, listed))


def choose_landmark(
    reader: Reader, subject: Any, data: Any, subjects: Any, at: Any
) -> Landmarks:
    """Read one subject's landmark, with its history up to there."""
    rows = _take(reader.landmarks(data, subjects, at).posterior.panel, [subject]).rows
    (start,) = reader.landmarks(rows, None, at).times
    return reader.landmarks(rows, None, start)


def markers(panel: Panel, fig: "Figure | None") -> "Figure":
    """Plot the measurements of a few subjects."""
    series = {
        marker.name: {
            _label(panel, subject): _measurements(panel, i, k)
            for i, subject in enumerate(panel.ids)
        }
        for k, marker in enumerate(panel.layout.markers)
    }
    return _plots().markers(series, panel.layout.time, fig)


def aging(chosen: Posterior, kind: str, alpha: float, fig: "Figure | None") -> "Figure":
    """Plot the first state and the log hazards of a few subjects."""
    spec, z = chosen.spec, critical(alpha)
    by_subject = (
        aging_frame(chosen, kind).set_index("time").groupby("subject", sort=False)
    )
    columns = {next(iter(spec.dynamics.signals)): ("mean", "sd")}
    for cause in spec.causes:
        names = tagged("log_hazard", cause), tagged("log_hazard_sd", cause)
        columns[tagged("Log hazard", cause)] = names
    panels = {
        name: {
            _label(chosen.panel, subject): _ribbon(rows[mean], z * rows[sd])
            for subject, rows in by_subject
        }
        for name, (mean, sd) in columns.items()
    }
    return _plots().ribbons(panels, spec.layout.time, fig)


def population(cohort: Posterior, fig: "Figure | None") -> "Figure":
    """Plot the population's survival and hazard beside the cohort's."""
    return _plots().population(_curves(cohort), cohort.spec.layout.time, fig)


def remaining_life(
    reader: Reader, chosen: Posterior, restrict: float | None, fig: "Figure | None"
) -> "Figure":
    """Plot the mean remaining life of the population, and of a few subjects."""
    cohort = reader.cohort()
    restrict = reader.restriction(restrict) or _needed_restriction(cohort)
    life = frames.remaining_life(reader.all_landmarks(chosen), restrict)["mean"]
    lives = {
        _label(chosen.panel, subject): values.droplevel(0)
        for subject, values in life.groupby(level=0, sort=False)
    }
    quantity = "Mean remaining life" + (f", up to {restrict:.3g}" if restrict else "")
    curves = _curves(cohort, restrict, life=True)
    return _plots().remaining_life(curves, lives, quantity, reader.layout.time, fig)


def prediction(
    landmark: Landmarks,
    horizon: float | None,
    draws: Floats,
    alpha: float,
    fig: "Figure | None",
) -> "Figure":
    """Plot one subject's markers up to a landmark, their forecast, and its survival."""
    panel, (start,) = landmark.posterior.panel, landmark.times
    layout, reach = panel.layout, panel.layout.lifetime
    if horizon is not None:
        reach = Horizons.read(horizon, layout.axis, "horizon").distinct.max()
    steps = layout.axis.nearest(np.linspace(0, reach, _FORECAST_POINTS))
    horizons, times = landmark.horizons(steps), start + steps
    survival = frames.survival_interval(landmark, horizons, draws, alpha)
    ahead = frames.markers(landmark, horizons, alpha)
    history, forecasts = {}, {}
    for k, marker in enumerate(layout.markers):
        history[marker.name] = _measurements(panel, 0, k).loc[:start]
        forecasts[marker.name] = ahead.xs(marker.name, level="marker").set_axis(times)
    title = f"{_label(panel, panel.ids[0])}, from {layout.time} {start:.4g}"
    return _plots().prediction(
        history, forecasts, survival.set_axis(times), layout.time, title, fig
    )


def calibration(table: pd.DataFrame, ax: "Axes | None") -> "Figure":
    """Plot a table of calibration, with a line for each landmark and horizon."""
    table, groups = table.reset_index("group"), {}
    for key in table.index.unique():
        pairs = zip(table.index.names, np.atleast_1d(key), strict=True)
        groups[", ".join(f"{name} {v:g}" for name, v in pairs)] = table.loc[[key]]
    return _plots().calibration(groups, ax)


def diagnostics(
    cohort: Posterior,
    innovations: Innovations,
    variable: int | str,
    lags: int,
    fig: "Figure | None",
    figsize: tuple[float, float] | None,
) -> "Figure":
    """Plot a marker's innovations by time, by quantile and by lag, and survival."""
    each = MarkerSeries.each(innovations)
    choices = dict(enumerate(each)) | {series.name: series for series in each}
    series = choices[tables.choice("variable", variable, choices)]
    value, pairs = series.autocorrelation(read_lags(lags).max())
    lagged = pd.DataFrame({"value": value, "pairs": pairs}, 1 + np.arange(len(pairs)))
    times = pd.Index(series.time, name=cohort.spec.layout.time)
    errors = pd.Series(series.value, times, name=series.name)
    return _plots().diagnostics(
        errors, lagged[pairs > 0], _curves(cohort), fig, figsize
    )


def _plots() -> ModuleType:
    """Import the drawing code on first use, since matplotlib is slow to load."""
    from ...plots import joint

    return joint


def _needed_restriction(cohort: Posterior) -> float | None:
    """Return the median follow-up, if a whole mean life is infinite or was not seen."""
    known = cohort.panel.known
    is_unfinished = np.any(known.cause[known.duration == known.duration.max()] < 0)
    at_birth = Forecast(cohort, np.zeros(1, np.int64), np.zeros(1))
    if not is_unfinished and has_finite_mean(at_birth).all():
        return None
    median = float(np.median(known.duration - known.entry))
    return cohort.spec.layout.axis.round_up(median)


def _curves(
    cohort: Posterior, restrict: float | None = None, life: bool = False
) -> pd.DataFrame:
    layout = cohort.spec.layout
    times = layout.axis.spread(*layout.follow_up, _CURVE_POINTS)
    return describe(cohort, times, restrict, life).set_axis(times)


def _ribbon(mean: pd.Series, half: pd.Series) -> pd.DataFrame:
    return pd.DataFrame({"mean": mean, "lower": mean - half, "upper": mean + half})


def _label(panel: Panel, subject: Any) -> str:
    return f"{panel.layout.subject} {subject}"


def _take(panel: Panel, ids: list[Any]) -> Panel:
    if not 1 <= len(ids) <= MAX_SUBJECTS:
        raise SizeError(f"A plot shows from 1 to {MAX_SUBJECTS} subjects.")
    positions = panel.ids.get_indexer(ids)
    if np.any(positions < 0):
        raise ValueError(
            f"There is no subject {ids[positions.argmin()]!r}. The labels are like "
            f"{panel.ids[:3].tolist()}."
        )
    return panel.take(np.unique(positions))


def _measurements(panel: Panel, subject: int, marker: int) -> pd.Series:
    """Return a subject's values of a marker; a count's, per exposure or trial."""
    mine = (panel.obs_subject == subject) & (panel.obs_marker == marker)
    law = panel.layout.markers[marker].law
    values = law.per_unit(panel.obs_value[mine], panel.obs_extra[mine])
    return pd.Series(values, panel.obs_time[mine])
