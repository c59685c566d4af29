"""A marker's trend at any time: its value, its slope and its integral.

Between rows, covariates other than time keep their last value.
"""

from typing import Any

import numpy as np
import pandas as pd

from ..tables import Floats, Integers
from .panel import Layout, Marker, Panel

ASSOCIATIONS = ("value", "slope", "cumulative")


def trend_design(layout: Layout, marker: Marker, frame: Any, who: Any) -> Floats:
    """Evaluate a trend. Past the fitted times, a spline in time goes on straight."""
    design = marker.trend
    bounded = any("upper_bound" in state for state in design.transforms.values())
    if not (bounded and layout.time in design.columns and len(frame)):
        return design.transform(frame, who)
    low, high = marker.span
    time = frame[layout.time].to_numpy()
    inside = np.clip(time, low, high)
    frame = frame.copy(deep=False)
    frame[layout.time] = inside
    matrix = design.transform(frame, who)
    if len(outside := np.flatnonzero(inside != time)):
        nudge = np.sign(inside - time)[outside] * 1e-6 * (high - low)
        frame = frame.iloc[outside].copy()
        frame[layout.time] = inside[outside] + nudge
        change = design.transform(frame, who[outside]) - matrix[outside]
        matrix = matrix.copy()
        matrix[outside] += change * ((time - inside)[outside] / nudge)[:, None]
    return matrix


def rows_at(panel: Panel, subjects: Integers, known: Floats) -> Integers:
    """Return each subject's last row up to a time, or else its first."""
    first = panel.row_start[subjects]
    if not panel.layout.trend_columns:
        return first
    return np.maximum(panel.count_rows(subjects, known) - 1, first)


def trend_at(
    panel: Panel,
    marker: int,
    subjects: Integers,
    times: Floats,
    kind: str = "value",
    known: Floats | None = None,
) -> Floats:
    """Return the design of a trend's value, slope or integral at some times.

    With `known`, rows later than those times are not looked at.
    """
    layout = panel.layout
    known = times if known is None else np.minimum(times, known)
    rows = rows_at(panel, subjects, known)
    if kind == "value":
        return _evaluate(panel, marker, rows, subjects, times)
    if kind == "slope":
        step = 1e-5 * np.maximum(times, layout.lifetime)
        low, high = np.maximum(times - step, times / 2), times + step
        rise = _evaluate(panel, marker, rows, subjects, high)
        rise = rise - _evaluate(panel, marker, rows, subjects, low)
        return rise / (high - low)[:, None]

    # Up to each time's own row, then on from that row.
    owner, first = panel.row_subject, panel.row_start[:-1]
    starts = panel.row_time.copy()
    starts[first] = 0.0
    total = _integrate(panel, marker, rows, subjects, starts[rows], times)
    whole = np.flatnonzero(np.isin(owner, subjects) & (np.diff(owner, append=-1) == 0))
    pieces = np.zeros((len(owner), total.shape[1]))
    pieces[whole + 1] = _integrate(
        panel, marker, whole, owner[whole], starts[whole], starts[whole + 1]
    )
    return total + pd.DataFrame(pieces).groupby(owner).cumsum().to_numpy()[rows]


def _integrate(
    panel: Panel,
    marker: int,
    rows: Integers,
    owner: Integers,
    low: Floats,
    high: Floats,
) -> Floats:
    trend = panel.layout.markers[marker].trend
    straight = set(trend.terms) <= {"1", panel.layout.time}
    nodes, weights = np.polynomial.legendre.leggauss(1 if straight else 12)
    half = (high - low) / 2
    total: Any = 0.0
    for node, weight in zip(nodes, weights, strict=True):
        times = low + half * (1 + node)
        total = total + weight * _evaluate(panel, marker, rows, owner, times)
    return half[:, None] * total


def _evaluate(
    panel: Panel, index: int, rows: Integers, subjects: Integers, times: Floats
) -> Floats:
    layout = panel.layout
    marker = layout.markers[index]
    columns: dict[Any, Any] = {
        name: panel.rows[name].array[rows]
        for name in marker.trend.columns
        if name != layout.time
    }
    frame = pd.DataFrame(columns | {layout.time: times}, copy=False)
    who = pd.Categorical.from_codes(subjects, panel.ids, validate=False)
    return trend_design(layout, marker, frame, who)
