"""Read the table that a model fits, and learn from it how to read any other."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ...core import formulas
from ...core.formulas import Design
from ...core.tables import Floats, Integers
from ...exceptions import DataError
from .layout import Layout, Marker
from .measurements import read_measurements
from .panel import Panel
from .reading import (
    Rows,
    assemble,
    check_fixed,
    read_covariates,
    read_follow_up,
    sort_rows,
)
from .time_columns import Sample, describe_curve, learn_line

# A covariate's mean, in SDs, past which a plain level can underflow.
_FARTHEST_COVARIATE = 500
# A trend's start is fitted to no more stretches than this, of as many measurements.
_STRETCHES = 1000


def learn_panel(
    frame: pd.DataFrame,
    layout: Layout,
    hazard: str | None,
    namespace: Mapping[str, Any],
) -> Panel:
    """Read the table that a model fits, and complete its layout."""
    rows = sort_rows(frame, layout)
    measured = read_measurements(rows.frame, rows.who, layout, namespace=namespace)
    if hazard is None:
        covariates = read_covariates(rows, layout)
    else:
        covariates = _learn_hazard(hazard, rows, layout, namespace)
    outcomes = read_follow_up(rows, layout, measured.row)
    lines = _learn_time_columns(rows, layout)
    panel = assemble(layout, rows, measured, covariates, outcomes, lines)
    if not layout.causes:
        raise DataError("There are no events, so the causes are unknown.")
    if outcomes.duration.any():
        layout.lifetime = float(np.median(outcomes.duration[outcomes.duration > 0]))
    layout.follow_up = (float(outcomes.entry.min()), float(outcomes.duration.max()))
    for name in layout.trend_columns:
        if name not in layout.lines and _changes(panel.rows[name], panel.row_start):
            layout.varying.append(name)
    for index, marker in enumerate(layout.markers):
        _fit_trend(panel, index, marker)
    return replace(panel, source=frame)


def check_estimable(panel: Panel) -> None:
    """Refuse to fit a panel that cannot determine the hazard or a trend."""
    layout = panel.layout
    for cause, label in enumerate(layout.causes or ()):
        if not np.any(panel.known.cause == cause):
            which = "" if label is None else f" of cause {label!r}"
            raise DataError(
                f"There are no events{which}, so the hazard cannot be estimated. "
                "Check that the event column marks events, not censoring."
            )
    if layout.hazard is not None:
        formulas.check_rank(panel.covariates, layout.hazard.names, constant=True)
        far = np.abs(
            panel.covariates.mean(0)
        ) > _FARTHEST_COVARIATE * panel.covariates.std(0)
        if far.any() and not layout.axis.logs_level:
            name = layout.hazard.names[far.argmax()]
            raise DataError(
                f"The hazard covariate {name!r} lies so far from zero that the "
                f"baseline's level would underflow. Write center({name})."
            )
    for index, marker in enumerate(layout.markers):
        design, _, _ = _measurements(panel, index)
        if not len(design):
            raise DataError(
                f"{marker.name!r} is never measured: its values are all missing."
            )
        formulas.check_rank(design, marker.trend.names)
        if not marker.varies:
            raise DataError(f"{marker.name!r} does not vary about its trend.")


def _learn_hazard(formula: str, rows: Rows, layout: Layout, namespace: Any) -> Floats:
    """Fit the hazard's formula; return each subject's covariates."""
    layout.hazard, covariates = Design.fit(
        formula, rows.firsts, rows.ids, intercept=False, namespace=namespace
    )
    if layout.time in {*layout.hazard.columns} - {layout.outcome.entry}:
        raise DataError(
            f"hazard= takes covariates that are fixed within a subject, and "
            f"{layout.time!r} is the time. The baseline gives the course over time."
        )
    check_fixed(rows, layout.hazard.columns)
    return covariates


def _learn_time_columns(rows: Rows, layout: Layout) -> dict[str, Floats]:
    """Find the trends' columns that move with time; return the subjects' lines."""
    frame = rows.frame
    trends = [marker.trend for marker in layout.markers]
    carried = {name for trend in trends for name in trend.carried}
    labeled = {name for trend in trends for name in trend.labeled}
    names = [name for name in layout.trend_columns if name not in carried]
    if not names:
        return {}
    # An outcome explains nothing, since a new subject has none. Entry is known.
    outcomes = set(layout.outcome.names) - {layout.outcome.entry}
    others = [
        name
        for name in dict.fromkeys([*layout.columns, *frame.columns])
        if name not in {layout.subject, layout.time, *outcomes}
    ]
    measured = {name for m in layout.markers for name in m.response.columns}
    sample = Sample(frame, rows.start, frame[layout.time], measured, others)
    lines = {}
    for name in names:
        history = sample.history(name, name in labeled)
        # With one visit each, a function of time shows only across the subjects.
        may_hide = not history.onward.any() and name not in layout.outcome.names
        if not (len(history.moves) or may_hide):
            continue
        line = None if name in labeled else learn_line(name, history, sample)
        if line is not None:
            with suppress(DataError):  # the rows outside the sample may disprove it
                lines[name] = line.place(
                    frame, rows.start, rows.who, layout.outcome.entry is None
                )
                layout.lines[name] = line
                continue
        if refusal := describe_curve(name, history, sample, name in labeled):
            layout.curves[name] = refusal
    return lines


def _changes(values: pd.Series, row_start: Integers) -> bool:
    """Tell whether a column differs within any subject."""
    codes = pd.factorize(values)[0]
    return bool(np.any(codes != np.repeat(codes[row_start[:-1]], np.diff(row_start))))


def _measurements(panel: Panel, index: int) -> tuple[Floats, Floats, Floats]:
    """Return a marker's design, its times, and its values on the link's scale."""
    marker, mine = panel.layout.markers[index], panel.measurements_of(index)
    return (
        panel.obs_design[mine, : len(marker.trend.names)],
        panel.obs_time[mine],
        marker.law.linearize(panel.obs_value[mine], panel.obs_extra[mine]),
    )


def _fit_trend(panel: Panel, index: int, marker: Marker) -> None:
    """Fit a marker's trend by least squares, for the search to begin at."""
    design, times, value = _measurements(panel, index)
    marker.start = [0.0] * design.shape[1]
    if not len(value):
        return
    if len(value) > _STRETCHES**2:
        starts = np.linspace(0, len(value) - _STRETCHES, _STRETCHES).astype(np.int64)
        some = (starts[:, None] + np.arange(_STRETCHES)).ravel()
        design, times, value = design[some], times[some], value[some]
    norms = np.maximum(np.sqrt(np.einsum("ij,ij->j", design, design)), 1e-300)
    start = np.linalg.lstsq(design / norms, value)[0] / norms
    residuals = value - design @ start
    sd = float(np.std(residuals))
    marker.varies = bool(sd > 1e-13 * np.abs(value).max())
    marker.start, marker.sd = start.tolist(), sd if marker.varies else 1.0
    onward = np.diff(times) > 0  # nearly all such pairs are of one subject
    if marker.varies and onward.any():
        steps = np.diff(residuals)[onward]
        marker.noise = float(np.clip(np.mean(steps**2) / 2 / sd**2, 0.01, 0.95))
