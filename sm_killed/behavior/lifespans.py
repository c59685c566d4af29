"""Read a table of lifespans in whole windows, as the joint models count them."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..core import tables
from ..core.tables import Booleans, Floats, Integers
from ..exceptions import DataError, SizeError
from .clock import DAY, SECONDS, read_times
from .counts import Counts

MAX_ROWS = 50_000_000
# Lifespans are in other units if they are both many windows, and many times the log.
MANY_WINDOWS, TIMES_THE_LOG = 1000, 100
ROUNDING = 1e-9  # in windows: a change of units must not carry a lifespan over an edge


class Lifespans(NamedTuple):
    """One entry a subject. The log's subjects need not be all of them."""

    subjects: pd.Index
    duration: Integers  # the window of death, or the last whole window survived
    event: Booleans
    others: pd.DataFrame  # the table's remaining columns
    position: Integers  # where each of the log's subjects stands here
    overrun: Booleans  # whether the log goes on after the lifespan


def read_lifespans(
    table: Any,
    counts: Counts,
    *,
    subject: Hashable | None = None,
    duration: Hashable = "lifespan",
    event: Hashable | None = None,
    unit: str | None = None,
    truncate: bool = False,
) -> Lifespans:
    """Check lifespans against a log. The keywords are those of ``to_frame``."""
    tables.choice("unit", unit, [None, "window", *SECONDS])
    subject = counts.subjects.name if subject is None else subject
    if isinstance(table, pd.Series):
        table = pd.DataFrame({subject: table.index, duration: table.array})
    frame, subjects = _one_row_each(table, subject)
    position = subjects.get_indexer(counts.subjects)
    remedy = "Give every subject of the log a lifespan, under the same label."
    logged = counts.subjects.to_series(name=subject)
    tables.refuse(logged, position < 0, "lacks labels of the log", remedy, logged)

    column = tables.column(frame, duration)
    windows = _windows(column, subjects, position, counts, unit)
    died = np.ones(len(frame), dtype=bool)
    if event is not None:
        died = tables.indicator(tables.column(frame, event), subjects)
    _check_size(column, windows, counts.cells.window.max(), unit)
    reached = np.ceil(windows - ROUNDING).astype(np.int64)
    whole = np.where(died, reached, np.floor(windows + ROUNDING)).astype(np.int64)
    remedy = "Windows count from 1. Correct it, or remove the subject."
    tables.refuse(column, whole < 1, "ends before window 1 does", remedy, subjects)
    if not truncate:
        _refuse_later_windows(column, reached, subjects, position, counts)

    overrun = np.zeros(len(frame), dtype=bool)
    # A last frame may reach past the death that it shows.
    last_seen = (counts.ends - np.nan_to_num(counts.frame)) / counts.plan.window
    overrun[position] = last_seen > windows[position] + ROUNDING
    used = [tables.column(frame, c).name for c in (subject, duration, event or subject)]
    return Lifespans(subjects, whole, died, frame.drop(columns=used), position, overrun)


def _one_row_each(table: Any, subject: Hashable) -> tuple[pd.DataFrame, pd.Index]:
    """Return a table of one row a subject, in order of their labels, and the labels."""
    frame = tables.prepare(table)
    if subject not in frame.columns and subject in frame.index.names:
        frame = frame.reset_index(subject)
    who = tables.column(frame, subject)
    codes, subjects = tables.labels(who)
    remedy = "The table of lifespans has one row a subject."
    tables.refuse(who, np.bincount(codes)[codes] > 1, "has repeats", remedy, who)
    return frame.iloc[np.argsort(codes)], subjects


def _check_size(column: pd.Series, windows: Floats, last: int, unit: Any) -> None:
    """Refuse too many windows, or far more than the `last` that the log has."""
    is_assumed = unit is None and column.dtype.kind not in "mM"
    is_long = np.median(windows) > max(MANY_WINDOWS, TIMES_THE_LOG * last)
    if (is_assumed and is_long) or windows.clip(0).sum() > MAX_ROWS:
        raise SizeError(
            f"The lifespans come to {windows.sum():,.0f} windows (the limit is "
            f"{MAX_ROWS:,}), and the log ends in window {last:,}. Is {column.name!r} "
            "in windows? To confirm or correct that, give unit='window', 'D' or "
            "another."
        )


def _refuse_later_windows(
    column: pd.Series,
    reached: Integers,
    who: pd.Index,
    position: Integers,
    counts: Counts,
) -> None:
    """Refuse a log that has windows after the last that a subject reached."""
    owner = position[counts.cells.subject]
    late = np.bincount(owner, counts.cells.window > reached[owner], len(who)) > 0
    remedy = (
        "Check that lifespans count from the same origin as the windows (see "
        "birth=). If recording went on afterward, summarize the log with death=, "
        "or give truncate=True."
    )
    tables.refuse(column, late, "ends before the log does", remedy, who)


def _windows(
    column: pd.Series, who: pd.Index, position: Integers, counts: Counts, unit: Any
) -> Floats:
    """Return lifespans in windows, from numbers, timedeltas or dates of death."""
    clock, width = counts.plan.clock, counts.plan.window
    times = read_times(column, who)
    if times.kind != "numbers" and unit is not None:
        raise ValueError(
            f"unit= is for numbers, and {column.name!r} holds {times.kind}."
        )
    if times.kind == "timestamps":
        deaths = clock.align(column, who)
        unlogged = ~np.isin(np.arange(len(who)), position)
        remedy = "Give lifespans, not dates, or remove the subjects with no log."
        tables.refuse(column, unlogged, "has dates with no origin", remedy, who)
        local = clock.time_of_day(deaths, 0.0)
        # A bare date means some time that day, not its first instant.
        ages = (deaths - counts.origins[np.argsort(position)]) / clock.scale
        return (ages + (0 if local.any() else DAY - 1)) / width
    if times.kind == "elapsed times":
        return times.values * clock.span(str(column.name), "1s") / width
    if unit is None and clock.seconds and not np.isclose(width * clock.seconds, DAY):
        raise DataError(
            f"A window is not one day, so the unit of {column.name!r} is not clear. "
            "Give unit='window', unit='D' or another."
        )
    if unit in (None, "window"):
        return times.values
    return times.values * clock.span("unit", f"1{unit}") / width
