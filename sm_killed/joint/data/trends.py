"""A marker's trend at any time: its value, its slope and its integral.

Between rows, a column that is linear in time goes on along its line, and any other
covariate keeps its last value.
"""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from ...core.tables import Floats, Integers
from .layout import Layout, Marker
from .panel import Panel

# For a trend's integral. A jump's error falls only as fast as the nodes' spacing.
_SMOOTH_NODES, _JAGGED_NODES = 12, 96
_BATCH = 2**16  # times that are evaluated together, if a rule has so many
_SLOPE_STEP = 1e-5  # of a central difference, as a share of the time
_TANGENT_STEP = 1e-6  # as a share of the measured times


def trend_design(layout: Layout, marker: Marker, frame: Any, who: Any) -> Floats:
    """Evaluate a trend. Past the fitted times, a spline in time goes on straight."""
    if marker.span is None or not len(frame):
        return marker.trend.transform(frame, who, times=layout.time_columns)

    def at(times: Floats) -> Floats:
        moved = frame.copy(deep=False)
        moved[layout.time] = times
        return marker.trend.transform(moved, who)

    # A result saved in format version 1, whose whole trend goes along its tangent.
    time, (low, high) = frame[layout.time].to_numpy(), marker.span
    inside = np.clip(time, low, high)
    step = _TANGENT_STEP * (high - low)
    matrix = at(inside)
    change = matrix - at(inside - step * np.sign(time - inside))
    return matrix + change * (np.abs(time - inside) / step)[:, None]


def trend_at(
    panel: Panel,
    marker: int,
    subjects: Integers,
    times: Floats,
    known: Floats | None = None,
) -> Floats:
    """Return the design of a trend at some times.

    With `known`, rows later than those times are not looked at.
    """
    return _evaluate(
        panel, marker, _rows_at(panel, subjects, times, known), subjects, times
    )


def trend_slope(
    panel: Panel,
    marker: int,
    subjects: Integers,
    times: Floats,
    known: Floats | None = None,
) -> Floats:
    """Return the design of a trend's slope; see `trend_at`."""
    rows = _rows_at(panel, subjects, times, known)
    step = _SLOPE_STEP * np.maximum(times, panel.layout.lifetime)
    low, high = np.maximum(times - step, times / 2), times + step
    rise = _evaluate(panel, marker, rows, subjects, high)
    rise = rise - _evaluate(panel, marker, rows, subjects, low)
    return rise / (high - low)[:, None]


def trend_integral(
    panel: Panel,
    marker: int,
    subjects: Integers,
    times: Floats,
    known: Floats | None = None,
) -> Floats:
    """Return the design of a trend's integral from time 0; see `trend_at`."""
    rows = _rows_at(panel, subjects, times, known)
    # Up to each time's own row, then on from that row.
    owner, first = panel.row_subject, panel.row_start[:-1]
    starts = panel.row_time.copy()
    starts[first] = 0.0
    total = _integrate(panel, marker, rows, subjects, starts[rows], times)
    if np.array_equal(rows, first[subjects]):
        return total
    whole = np.flatnonzero(np.isin(owner, subjects) & (np.diff(owner, append=-1) == 0))
    pieces = np.zeros((len(owner), total.shape[1]))
    pieces[whole + 1] = _integrate(
        panel, marker, whole, owner[whole], starts[whole], starts[whole + 1]
    )
    return total + pd.DataFrame(pieces).groupby(owner).cumsum().to_numpy()[rows]


def _rows_at(
    panel: Panel, subjects: Integers, times: Floats, known: Floats | None
) -> Integers:
    """Return each subject's last known row up to a time, or else its first."""
    first = panel.row_start[subjects]
    if not panel.layout.trends_differ:
        return first
    until = times if known is None else np.minimum(times, known)
    return np.maximum(panel.count_rows(subjects, until) - 1, first)


def _integrate(
    panel: Panel,
    marker: int,
    rows: Integers,
    owner: Integers,
    low: Floats,
    high: Floats,
) -> Floats:
    layout = panel.layout
    count = _SMOOTH_NODES if layout.trends_are_smooth else _JAGGED_NODES
    if layout.markers[marker].trend.is_linear_in(layout.time_columns):
        count = 1
    nodes, weights = _rule(count)
    half, size = (high - low) / 2, max(_BATCH // max(len(low), 1), 1)
    total: Any = 0.0
    for first in range(0, count, size):
        batch = slice(first, first + size)
        times = low + half * (1 + nodes[batch, None])
        repeated = np.tile(rows, len(times)), np.tile(owner, len(times))
        designs = _evaluate(panel, marker, *repeated, times.ravel())
        designs = designs.reshape(*times.shape, designs.shape[1])
        for weight, design in zip(weights[batch], designs, strict=True):
            total = total + weight * design
    return half[:, None] * total


_rule = cache(np.polynomial.legendre.leggauss)


def _evaluate(
    panel: Panel, index: int, rows: Integers, subjects: Integers, times: Floats
) -> Floats:
    layout = panel.layout
    marker = layout.markers[index]
    columns: dict[Any, Any] = {
        name: panel.along_line(name, subjects, times)
        if name in layout.lines
        else panel.rows[name].array[rows]
        for name in marker.trend.columns
        if name != layout.time
    }
    frame = pd.DataFrame(columns | {layout.time: times}, copy=False)
    who = pd.Categorical.from_codes(subjects, panel.ids, validate=False)
    return trend_design(layout, marker, frame, who)
