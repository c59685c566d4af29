"""Read the markers' values from a table's rows, with their trends' designs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...core import formulas, tables
from ...core.formulas import Design
from ...core.tables import Booleans, Floats, Integers
from .layout import Layout, Marker
from .trends import trend_design


class Measurements(NamedTuple):
    """One entry for each marker measured in a row, in the order of the rows."""

    row: Integers
    marker: Any
    value: Floats
    known: Floats  # its family's known constant
    design: Floats  # of its trend, padded with zeros to the widest


def read_measurements(
    frame: pd.DataFrame,
    who: Any,
    layout: Layout,
    hidden: Booleans | None = None,
    namespace: Mapping[str, Any] | None = None,
) -> Measurements:
    """Read all the markers, but not in the rows that are `hidden`.

    With a `namespace`, their formulas are fitted to this table first.
    """
    rows = np.arange(len(frame))
    if hidden is not None and hidden.any():
        rows, frame, who = rows[~hidden], frame.loc[~hidden], who[~hidden]
    return _merge(
        [
            _read_marker(rows, frame, who, layout, index, namespace)
            for index in range(len(layout.markers))
        ]
    )


def _read_marker(
    rows: Integers,
    frame: pd.DataFrame,
    who: Any,
    layout: Layout,
    index: int,
    namespace: Mapping[str, Any] | None,
) -> Measurements:
    marker = layout.markers[index]
    left, right = formulas.split(marker.formula)
    if namespace is None:
        value = _read_values(frame, who, marker)
    else:
        left = f"`{left}`" if left in frame else left
        marker.response, value = Design.fit_response(
            left, frame, who, namespace=namespace
        )
    seen = ~np.isnan(value)
    if namespace is not None and not seen.any():  # the trend still needs its names
        timed = frame.fillna({layout.time: 0.0})
        marker.trend, _ = Design.fit(right, timed, who, namespace=namespace)
        namespace = None
    if not seen.all():
        rows, frame, who, value = rows[seen], frame.loc[seen], who[seen], value[seen]
    clock = frame[layout.time]
    layout.axis.check_measured(clock, tables.numbers(clock, who), who)
    if namespace is None:
        design = trend_design(layout, marker, frame, who)
    else:
        marker.trend, design = Design.fit(right, frame, who, namespace=namespace)

    known = np.full(len(frame), marker.law.default_known)
    if marker.extra is not None and len(frame):
        known = marker.law.read_known(tables.column(frame, marker.extra), who)
    marker.law.check(pd.Series(value, name=left, copy=False), known, who)
    return Measurements(rows, np.full(len(rows), index, np.uint8), value, known, design)


def _read_values(frame: pd.DataFrame, who: Any, marker: Marker) -> Floats:
    if marker.name not in frame:
        return marker.response.response(frame, who)
    # A transformed marker may come ready made, as it does from a simulation.
    given = tables.code_yes_and_no(frame[marker.name])
    return tables.numbers(given, who, allow_missing=True).copy()


def _merge(parts: Sequence[Measurements]) -> Measurements:
    """Put several markers' measurements in the order of their rows."""
    if len(parts) == 1:
        return parts[0]
    width = max(part.design.shape[1] for part in parts)
    padded = [
        part._replace(
            design=np.pad(part.design, [(0, 0), (0, width - part.design.shape[1])])
        )
        for part in parts
    ]
    joined = Measurements._make(map(np.concatenate, zip(*padded, strict=True)))
    order = np.argsort(joined.row, kind="stable")
    return Measurements._make(column[order] for column in joined)
