"""From a user's table to a panel."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...core import tables
from ...core.spells import constant_within
from ...core.tables import Booleans, Floats, Integers
from ...exceptions import DataError
from .layout import Layout
from .measurements import Measurements, read_measurements
from .outcomes import Outcomes, read_outcomes
from .panel import Panel

_ROUNDING = 1e-9  # by which a measurement may come after the end, as a share of it


class Rows(NamedTuple):
    """A table's rows, in order of subject and time.

    Attributes
    ----------
    ids : Index
        The subjects' labels.
    codes, who : ndarray, Categorical
        The subject of each row: its position among `ids`, and its label.
    time : ndarray
        0 where it is missing.
    start : ndarray
        Each subject's first row, and then the number of rows.
    hidden : ndarray, optional
        The rows after a landmark, which are kept only for their covariates.
    """

    frame: pd.DataFrame
    ids: pd.Index
    codes: Integers
    who: Any
    time: Floats
    start: Integers
    hidden: Booleans | None

    @property
    def firsts(self) -> pd.DataFrame:
        """Each subject's first row."""
        return self.frame.iloc[self.start[:-1]]


def join_tables(data: Any, subjects: Any, key: Any) -> pd.DataFrame:
    """Return a prepared table, with the columns of a table of subjects added."""
    frame = tables.prepare(data)
    if subjects is None:
        return frame
    subjects = tables.prepare(subjects)
    if key not in subjects.columns and subjects.index.name == key:
        subjects = subjects.reset_index()
    ids, visited = tables.column(subjects, key), tables.column(frame, key)
    tables.labels(ids)
    remedy = "subjects= needs exactly one row for each subject, with the same label."
    tables.refuse(ids, ids.duplicated(), "has repeats", remedy, ids)
    position = pd.Index(ids.astype(object)).get_indexer(visited.astype(object))
    tables.refuse(visited, position < 0, "is not in subjects=", remedy, visited)
    unvisited = np.setdiff1d(np.arange(len(ids)), position)
    joined = subjects.iloc[np.append(position, unvisited)].reset_index(drop=True)
    frame = frame.reset_index(drop=True)
    for name in frame.columns.intersection(joined.columns).drop(key):
        mine = frame[name].astype(object)
        theirs = joined[name].astype(object).iloc[: len(frame)]
        differs = mine.notna() & (mine.fillna(np.nan) != theirs.fillna(np.nan))
        remedy = "Keep it in one of the two tables."
        tables.refuse(mine, differs, "disagrees with subjects=", remedy, visited)
    return joined.join(frame[frame.columns.difference(joined.columns, sort=False)])


def read_panel(
    frame: pd.DataFrame, layout: Layout, outcomes: bool, until: Any = None
) -> Panel:
    """Read a table as a fitted model read its own.

    `until` is a landmark, or a Series of them by subject: later rows are not read.
    """
    rows = sort_rows(frame, layout, until)
    measured = read_measurements(rows.frame, rows.who, layout, rows.hidden)
    covariates = read_covariates(rows, layout)
    known = read_follow_up(rows, layout, measured.row) if outcomes else None
    lines = {
        name: line.place(rows.frame, rows.start, rows.who, layout.outcome.entry is None)
        for name, line in layout.lines.items()
    }
    return assemble(layout, rows, measured, covariates, known, lines)


def by_subject(value: Any, ids: pd.Index, keyword: str) -> Floats:
    """Return a time for each subject, from a number or a Series by subject."""
    if isinstance(value, Mapping):
        value = pd.Series(value)
    if not isinstance(value, pd.Series):
        if np.ndim(value):
            raise TypeError(f"{keyword}= is a number, or a Series indexed by subject.")
        value = pd.Series(value, ids)
    return tables.numbers(value.reindex(ids).rename(keyword), ids, nonnegative=True)


def sort_rows(frame: pd.DataFrame, layout: Layout, until: Any = None) -> Rows:
    """Put a table in order, and drop its rows after any landmarks."""
    if not len(frame):
        raise DataError(
            "The table has no rows. A subject with no measurement needs one row, with "
            "its label and covariates, and the marker left empty."
        )
    codes, ids = tables.labels(tables.column(frame, layout.subject))
    who = pd.Categorical.from_codes(codes, ids)
    clock = tables.column(frame, layout.time)
    time = tables.numbers(clock, who, allow_missing=True, nonnegative=True)
    layout.axis.check(clock, time, who)
    frame = frame.copy(deep=False)
    frame[layout.time] = time
    time = np.nan_to_num(time)
    order: Any = slice(None)
    is_same = codes[1:] == codes[:-1]
    if np.any(np.where(is_same, time[1:] < time[:-1], codes[1:] < codes[:-1])):
        order = np.lexsort([time, codes])
    hidden = None
    if until is not None:
        # A subject with only later rows keeps its first, for the covariates.
        order = np.arange(len(frame))[order]
        later = (time > by_subject(until, ids, "at")[codes])[order]
        keep = ~later | np.append(True, np.diff(codes[order]) > 0)
        order, hidden = order[keep], later[keep]
    start = np.searchsorted(codes[order], np.arange(len(ids) + 1))
    return Rows(
        frame.iloc[order], ids, codes[order], who[order], time[order], start, hidden
    )


def read_covariates(rows: Rows, layout: Layout) -> Floats:
    """Return each subject's hazard covariates."""
    if layout.hazard is None:
        return np.empty((len(rows.ids), 0))
    check_fixed(rows, layout.hazard.columns)
    return layout.hazard.transform(rows.firsts, rows.ids)


def check_fixed(rows: Rows, covariates: list[str]) -> None:
    """Refuse hazard covariates that are missing, or that change within a subject."""
    for name in covariates:
        values = tables.column(rows.frame, name)
        seen = pd.factorize(values)[0]
        remedy = "Fill them in: a hazard covariate is needed on each row."
        tables.refuse(values, seen < 0, "has missing values", remedy, rows.who)
        constant_within(values, seen, rows.codes, rows.start[:-1], rows.who)


def read_follow_up(rows: Rows, layout: Layout, measured: Integers) -> Outcomes:
    """Return the subjects' outcomes, which no `measured` row may come after."""
    outcomes, layout.causes = read_outcomes(
        rows.frame,
        layout.outcome,
        rows.codes,
        rows.start[:-1],
        rows.who,
        layout.axis,
        layout.causes,
    )
    after = np.zeros(len(rows.frame), dtype=bool)
    after[measured] = True
    after &= rows.time > (outcomes.duration * (1 + _ROUNDING))[rows.codes]
    problem = "has measurements after the event or the end of follow-up"
    remedy = "Use one clock and unit for both, or remove those rows."
    tables.refuse(rows.frame[layout.time], after, problem, remedy, rows.who)
    return outcomes


def assemble(
    layout: Layout,
    rows: Rows,
    measured: Measurements,
    covariates: Floats,
    outcomes: Outcomes | None,
    lines: dict[str, Floats],
) -> Panel:
    """Return the panel of what was read."""
    obs_time = rows.time[measured.row]
    if outcomes is not None:
        np.minimum(obs_time, outcomes.duration[rows.codes[measured.row]], out=obs_time)
    panel = Panel(
        layout,
        rows.ids,
        _columns_to_keep(rows, layout),
        row_start=rows.start,
        row_time=rows.time,
        obs_start=np.searchsorted(measured.row, rows.start),
        obs_time=obs_time,
        obs_row=measured.row,
        obs_marker=measured.marker,
        obs_value=measured.value,
        obs_extra=measured.known,
        obs_design=measured.design,
        covariates=covariates,
        outcomes=outcomes,
        lines=lines,
    )
    if outcomes is None:
        return panel
    # A subject that was measured was alive.
    lower = np.maximum(outcomes.lower, panel.last_visit)
    return replace(panel, outcomes=replace(outcomes, lower=lower))


def _columns_to_keep(rows: Rows, layout: Layout) -> pd.DataFrame:
    """Copy the columns that the model reads.

    A trend's covariate may be blank on a row with no measurement, and takes the
    subject's nearest value.
    """
    frame, codes = rows.frame, rows.codes
    used = {
        c: tables.column(frame, c).array.copy() for c in layout.columns if c in frame
    }
    kept = pd.DataFrame(used, copy=False)
    for name in layout.trend_columns:
        blank = tables.missing(tables.column(kept, name))
        if blank.any() and name not in layout.lines:
            source = pd.Series(np.where(blank, np.nan, kept.index))
            source = source.groupby(codes).ffill().groupby(codes).bfill()
            nearest = np.where(source.isna(), kept.index, source).astype(int)
            kept[name] = kept[name].iloc[nearest].array
    return kept
