"""From a user's table to a panel."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ...core import formulas, tables
from ...core.formulas import Design
from ...core.tables import Floats, Integers
from ...exceptions import DataError
from .outcomes import check_steps, constant_within, read_outcomes
from .panel import Layout, Marker, Panel
from .time_columns import Sample, describe_curve, learn_line
from .trends import trend_design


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


def learn_panel(
    frame: pd.DataFrame,
    layout: Layout,
    hazard: str | None,
    namespace: Mapping[str, Any],
) -> Panel:
    """Read the table that a model fits, and complete its layout."""
    panel = _read(frame, layout, True, None, (hazard, namespace))
    outcomes = panel.known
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
        far = np.abs(panel.covariates.mean(0)) > 500 * panel.covariates.std(0)
        if layout.discrete and far.any():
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


def read_panel(
    frame: pd.DataFrame, layout: Layout, outcomes: bool, until: Any = None
) -> Panel:
    """Read a table as a fitted model read its own.

    `until` is a landmark, or a Series of them by subject: later rows are not read.
    """
    return _read(frame, layout, outcomes, until, None)


def by_subject(value: Any, ids: pd.Index, keyword: str) -> Floats:
    """Return a time for each subject, from a number or a Series by subject."""
    if isinstance(value, Mapping):
        value = pd.Series(value)
    if not isinstance(value, pd.Series):
        if np.ndim(value):
            raise TypeError(f"{keyword}= is a number, or a Series indexed by subject.")
        value = pd.Series(value, ids)
    return tables.numbers(value.reindex(ids).rename(keyword), ids, nonnegative=True)


def _read(
    frame: pd.DataFrame,
    layout: Layout,
    with_outcomes: bool,
    until: Any,
    learning: tuple[str | None, Mapping[str, Any]] | None,
) -> Panel:
    if not len(frame):
        raise DataError(
            "The table has no rows. A subject with no measurement needs one row, with "
            "its label and covariates, and the marker left empty."
        )
    codes, ids = tables.labels(tables.column(frame, layout.subject))
    who = pd.Categorical.from_codes(codes, ids)
    clock = tables.column(frame, layout.time)
    time = tables.numbers(clock, who, allow_missing=True, nonnegative=True)
    if layout.discrete:
        check_steps(clock, time, who)
    frame = frame.copy(deep=False)
    frame[layout.time] = time
    key = np.nan_to_num(time)
    del time
    rows: Any = slice(None)
    if np.any(
        np.where(codes[1:] == codes[:-1], key[1:] < key[:-1], codes[1:] < codes[:-1])
    ):
        rows = np.lexsort([key, codes])
    hidden = None
    if until is not None:
        # A subject with only later rows keeps its first, for the covariates.
        rows = np.arange(len(frame))[rows]
        later = (key > by_subject(until, ids, "at")[codes])[rows]
        keep = ~later | np.append(True, np.diff(codes[rows]) > 0)
        rows, hidden = rows[keep], later[keep]
    frame, codes, who, key = frame.iloc[rows], codes[rows], who[rows], key[rows]
    row_start = np.searchsorted(codes, np.arange(len(ids) + 1))

    namespace = None if learning is None else learning[1]
    parts = [
        _read_marker(frame, who, layout, marker, hidden, namespace)
        for marker in layout.markers
    ]
    obs_row, value, extra, design, obs_marker = _merge(parts)
    obs_time = key[obs_row]

    covariates = np.empty((len(ids), 0))
    if learning is not None and learning[0] is not None:
        layout.hazard, _ = Design.fit(
            learning[0],
            frame.iloc[row_start[:-1]],
            ids,
            intercept=False,
            namespace=namespace,
        )
    if layout.hazard is not None:
        reads_time = layout.time in {*layout.hazard.columns} - {layout.outcome.entry}
        if reads_time and learning is not None:
            raise DataError(
                f"hazard= takes covariates that are fixed within a subject, and "
                f"{layout.time!r} is the time. The baseline gives the course over time."
            )
        for name in layout.hazard.columns:
            values = tables.column(frame, name)
            seen = pd.factorize(values)[0]
            remedy = "Fill them in: a hazard covariate is needed on each row."
            tables.refuse(values, seen < 0, "has missing values", remedy, who)
            constant_within(values, seen, codes, row_start[:-1], who)
        covariates = layout.hazard.transform(frame.iloc[row_start[:-1]], ids)

    outcomes = None
    if with_outcomes:
        outcomes, layout.causes = read_outcomes(
            frame,
            layout.outcome,
            codes,
            row_start[:-1],
            who,
            layout.discrete,
            layout.causes,
        )
        after = np.zeros(len(frame), dtype=bool)
        after[obs_row] = True
        after &= key > (outcomes.duration * (1 + 1e-9))[codes]
        problem = "has measurements after the event or the end of follow-up"
        remedy = "Use one clock and unit for both, or remove those rows."
        tables.refuse(frame[layout.time], after, problem, remedy, who)
        np.minimum(obs_time, outcomes.duration[codes[obs_row]], out=obs_time)

    if learning is not None:
        lines = _learn_time_columns(frame, layout, row_start, who)
    else:
        lines = {
            name: line.place(frame, row_start, who, layout.outcome.entry is None)
            for name, line in layout.lines.items()
        }
    used = {
        c: tables.column(frame, c).array.copy() for c in layout.columns if c in frame
    }
    kept = pd.DataFrame(used, copy=False)
    for name in layout.trend_columns:
        blank = tables.missing(tables.column(kept, name))
        # On rows with no measurement, the nearest value stands in.
        if blank.any() and name not in lines:
            source = pd.Series(np.where(blank, np.nan, kept.index))
            source = source.groupby(codes).ffill().groupby(codes).bfill()
            nearest = np.where(source.isna(), kept.index, source).astype(int)
            kept[name] = kept[name].iloc[nearest].array
    obs_start = np.searchsorted(obs_row, row_start)
    panel = Panel(
        layout,
        ids,
        kept,
        row_start,
        key,
        obs_start,
        obs_time,
        obs_row,
        obs_marker,
        value,
        extra,
        design,
        covariates,
        outcomes,
        lines,
    )
    if outcomes is None:
        return panel
    # A subject that was measured was alive.
    lower = np.maximum(outcomes.lower, panel.last_visit)
    return replace(panel, outcomes=replace(outcomes, lower=lower))


def _learn_time_columns(
    frame: pd.DataFrame, layout: Layout, row_start: Integers, who: Any
) -> dict[str, Floats]:
    """Find the trends' columns that move with time; return the subjects' lines."""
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
    sample = Sample(frame, row_start, frame[layout.time], measured, others)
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
                    frame, row_start, who, layout.outcome.entry is None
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


def _read_marker(
    frame: pd.DataFrame,
    who: Any,
    layout: Layout,
    marker: Marker,
    hidden: Any,
    namespace: Mapping[str, Any] | None,
) -> tuple[Integers, Floats, Floats, Floats]:
    """Return the rows that measure a marker, its values, extras and trend design."""
    left, right = formulas.split(marker.formula)
    rows = np.arange(len(frame))
    if hidden is not None and hidden.any():
        rows, frame, who = rows[~hidden], frame.loc[~hidden], who[~hidden]
    # A transformed marker may come ready made, as it does from a simulation.
    if namespace is None and marker.name in frame:
        given = tables.code_yes_and_no(frame[marker.name])
        value = tables.numbers(given, who, allow_missing=True).copy()
    elif namespace is None:
        value = marker.response.response(frame, who)
    else:
        left = f"`{left}`" if left in frame else left
        marker.response, value = Design.fit_response(
            left, frame, who, namespace=namespace
        )
    seen = ~np.isnan(value)
    if namespace is not None and not seen.any():  # the trend still needs its names
        stand_in = frame.fillna({layout.time: 0.0})
        marker.trend, _ = Design.fit(right, stand_in, who, namespace=namespace)
        namespace = None
    if not seen.all():
        rows, frame, who, value = rows[seen], frame.loc[seen], who[seen], value[seen]
    time = tables.numbers(frame[layout.time], who)
    if layout.discrete:
        remedy = "Steps count from 1: add 1 to the times and the durations."
        tables.refuse(frame[layout.time], time < 1, "has a step 0", remedy, who)
    if namespace is None:
        design = trend_design(layout, marker, frame, who)
    else:
        marker.trend, design = Design.fit(right, frame, who, namespace=namespace)

    extra = np.full(len(frame), float(marker.family == "binomial"))
    if marker.extra is not None and len(frame):
        given = tables.column(frame, marker.extra)
        extra = tables.numbers(given, who, nonnegative=True).copy()
        if marker.family != "gaussian":
            remedy = "Leave the marker empty where nothing could be seen."
            tables.refuse(given, extra == 0, "has zeros", remedy, who)
            extra = extra if marker.family == "binomial" else np.log(extra)
    if marker.family != "gaussian":
        most = extra if marker.family == "binomial" else 1e7
        tables.refuse(
            pd.Series(value, name=left),
            (value < 0) | (value % 1 > 0) | (value > most),
            f"is not a {marker.family} count",
            "Counts are whole numbers from 0 to ten million, or to trials= if "
            "binomial. For a measurement, use family='gaussian'.",
            who,
        )
    return rows, value, extra, design


def _merge(parts: Sequence[tuple[Any, ...]]) -> Any:
    """Put several markers' measurements in the order of their rows."""
    if len(parts) == 1:
        return *parts[0], np.zeros(len(parts[0][0]), dtype=np.uint8)
    width = max(part[3].shape[1] for part in parts)
    padded = [
        (*arrays, np.pad(design, [(0, 0), (0, width - design.shape[1])]))
        for *arrays, design in parts
    ]
    arrays = [np.concatenate(column) for column in zip(*padded, strict=True)]
    counts = [len(part[0]) for part in parts]
    arrays.append(np.repeat(np.arange(len(parts), dtype=np.uint8), counts))
    order = np.argsort(arrays[0], kind="stable")
    return [array[order] for array in arrays]


def _measurements(panel: Panel, index: int) -> tuple[Floats, Floats, Floats]:
    """Return a marker's design, its times, and its values on the link's scale."""
    marker = panel.layout.markers[index]
    mine = panel.obs_marker == index if len(panel.layout.markers) > 1 else slice(None)
    value, extra = panel.obs_value[mine], panel.obs_extra[mine]
    if marker.family == "binomial":
        value = np.log((value + 0.5) / (extra - value + 0.5))
    elif marker.family != "gaussian":
        value = np.log(value + 0.5) - extra
    return (
        panel.obs_design[mine, : len(marker.trend.names)],
        panel.obs_time[mine],
        value,
    )


def _fit_trend(panel: Panel, index: int, marker: Marker) -> None:
    """Fit a marker's trend by least squares, for the search to begin at."""
    design, times, value = _measurements(panel, index)
    marker.start = [0.0] * design.shape[1]
    if not len(value):
        return
    if len(value) > 10**6:  # a thousand stretches of a thousand are enough
        starts = np.linspace(0, len(value) - 1000, 1000).astype(np.int64)
        some = (starts[:, None] + np.arange(1000)).ravel()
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
