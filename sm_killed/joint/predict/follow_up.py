"""How simulated subjects are followed and recorded: like the fitted ones they copy."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...core.kaplan_meier import reverse_kaplan_meier
from ...core.tables import Floats, Integers
from ..data.layout import Layout, Marker
from ..data.panel import Panel
from ..data.ragged import gather, ranges
from ..data.trends import trend_at

EVENT = "_died"  # kept only if someone is censored
_INVERSES: dict[Any, Any] = {
    np.log: np.exp,
    np.log1p: np.expm1,
    np.log2: np.exp2,
    np.log10: lambda values: 10**values,
}


def draw_follow_up(panel: Panel, count: int, rng: np.random.Generator) -> Floats:
    """Draw times from entry to censoring, from their Kaplan-Meier estimate."""
    known = panel.known
    censored = known.cause < 0
    if not censored.any():
        return np.full(count, np.inf)
    curve = reverse_kaplan_meier(known.duration - known.entry, censored)
    position = np.searchsorted(-curve.survival, -rng.random(count))
    return curve.times[np.minimum(position, len(curve.times) - 1)]


class _Pattern(NamedTuple):
    """How some subjects' visits go on: their `own` rows, and then `more`.

    Those repeat, in turn, the `cycle` rows that start at row `repeated`. `time_of`
    gives their times, from each one's owner, its number among the owner's later rows,
    the whole cycles before it, and the time of the row that it copies.
    """

    own: Integers
    more: Integers
    repeated: Integers
    cycle: Integers
    time_of: Any


def _repeat_steps(panel: Panel, copied: Integers, stop: Floats) -> _Pattern:
    """Return the pattern in which the steps from entry to the end come round again."""
    entry, end = panel.known.entry[copied], panel.known.duration[copied]
    repeated = panel.count_rows(copied, entry)
    cycle = np.maximum(panel.count_rows(copied, end) - repeated, 0)
    period = np.maximum(end - entry, 1)
    more = cycle * np.ceil(np.maximum(stop - end, 0) / period).astype(np.int64)

    def time_of(
        owner: Integers, number: Integers, laps: Integers, then: Floats
    ) -> Floats:
        return then + (laps + 1) * period[owner]

    own = repeated + cycle - panel.row_start[copied]
    return _Pattern(own, more, repeated, cycle, time_of)


def _keep_mean_gap(panel: Panel, copied: Integers, stop: Floats) -> _Pattern:
    """Return the pattern in which visits go on, after the end, at their mean gap."""
    first, own = panel.row_start[copied], np.diff(panel.row_start)[copied]
    last = panel.row_time[first + own - 1]
    gaps = np.diff(panel.row_time)[np.diff(panel.row_subject) == 0]
    usual = np.median(gaps[gaps > 0]) if np.any(gaps > 0) else np.inf
    gap = (last - panel.row_time[first]) / np.maximum(own - 1, 1)
    gap = np.maximum(np.where(gap > 0, gap, usual), usual / 10)
    skipped = np.floor(np.maximum(panel.known.duration[copied] - last, 0) / gap)
    more = np.maximum(np.floor((stop - last) / gap) - skipped, 0).astype(np.int64)

    def time_of(
        owner: Integers, number: Integers, laps: Integers, then: Floats
    ) -> Floats:
        return last[owner] + (skipped[owner] + number + 1) * gap[owner]

    return _Pattern(own, more, first, own, time_of)


class Schedule(NamedTuple):
    """Visits whose markers are yet to be drawn, and the fitted rows they copy."""

    panel: Panel
    rows: Integers  # for its pattern of measurements
    held: Integers  # for its covariates, which keep their last value past the end


def schedule_visits(panel: Panel, copied: Integers, stop: Floats) -> Schedule:
    """Return the visits of copies of some subjects, up to `stop`."""
    owner, time, rows, held = _copy_rows(panel, copied, stop)
    visits = _panel_of_visits(panel, copied, owner, time, rows, held)
    return Schedule(visits, rows, held)


def _copy_rows(
    panel: Panel, copied: Integers, stop: Floats
) -> tuple[Integers, Floats, Integers, Integers]:
    """Return each visit's owner and time, and the `rows` and `held` of `Schedule`."""
    go_on = _repeat_steps if panel.layout.axis.step else _keep_mean_gap
    pattern = go_on(panel, copied, stop)
    counts = pattern.own + np.maximum(pattern.more, pattern.own == 0)
    owner = np.repeat(np.arange(len(copied)), counts)
    rows, last = (
        ranges(panel.row_start[copied], counts),
        panel.row_start[copied + 1] - 1,
    )

    added = counts - pattern.own
    later = ranges(np.cumsum(counts) - added, added)
    whose, number = owner[later], ranges(np.zeros_like(added), added)
    laps, place = np.divmod(number, np.maximum(pattern.cycle, 1)[whose])
    held = rows.copy()
    held[later] = last[whose]
    rows[later] = np.minimum(pattern.repeated[whose] + place, held[later])
    time = panel.row_time[rows]
    time[later] = pattern.time_of(whose, number, laps, time[later])

    keep = (time <= stop[owner]) | (np.diff(owner, prepend=-1) > 0)
    return owner[keep], time[keep], rows[keep], held[keep]


def _panel_of_visits(
    panel: Panel,
    copied: Integers,
    owner: Integers,
    time: Floats,
    rows: Integers,
    held: Integers,
) -> Panel:
    layout = panel.layout
    obs, edges = gather(
        np.searchsorted(panel.obs_row, np.arange(len(panel.rows) + 1)), rows
    )
    obs_row = np.repeat(np.arange(len(rows)), np.diff(edges))
    row_start = np.searchsorted(owner, np.arange(len(copied) + 1))
    design = np.zeros((len(obs), panel.obs_design.shape[1]))
    schedule = Panel(
        layout,
        pd.RangeIndex(len(copied)),
        panel.rows[layout.trend_columns].iloc[held],
        row_start,
        time,
        edges[row_start],
        time[obs_row],
        obs_row,
        panel.obs_marker[obs],
        np.zeros(len(obs)),
        panel.obs_extra[obs],
        design,
        panel.covariates[copied],
        None,
        panel.lines_of(copied),
    )
    for k, marker in enumerate(layout.markers):
        mine = np.flatnonzero(schedule.obs_marker == k)
        values = trend_at(schedule, k, owner[obs_row[mine]], schedule.obs_time[mine])
        design[mine, : len(marker.trend.names)] = values
    return schedule


def coarsen(
    layout: Layout,
    panel: Panel,
    who: Integers,
    time: Floats,
    end: Floats,
    censor: Floats,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Coarsen times of death to a grid, or to the visits on either side."""
    if width := layout.outcome.interval:
        upper = np.ceil(end / width) * width
        return upper - width, upper
    if layout.outcome.bounds is None:
        return end, end
    known = panel.known
    exact = np.mean((known.lower == known.duration)[known.cause >= 0])
    before = time <= end[who]
    lower = np.zeros(len(end))
    upper = np.minimum(
        censor,
        layout.follow_up[1]
        * 2 ** np.ceil(np.log2(np.maximum(end / layout.follow_up[1], 1))),
    )
    np.maximum.at(lower, who[before], time[before])
    np.minimum.at(upper, who[~before], time[~before])
    seen = rng.random(len(end)) < exact
    return np.where(seen, end, lower), np.where(seen, end, upper)


def as_recorded(frame: pd.DataFrame, panel: Panel) -> pd.DataFrame:
    """Give the columns the names, order and coding of the fitted table."""
    layout, outcome = panel.layout, panel.layout.outcome
    columns = {name: frame[name] for name in (layout.subject, layout.time)}
    held = frame["_held"].to_numpy()
    for name in [
        *layout.trend_columns,
        *(layout.hazard.columns if layout.hazard else ()),
        *(name for name in layout.line_sources if name in panel.rows),
    ]:
        columns[name] = panel.rows[name].array[held]
    for name in layout.lines:
        # A subject with no visit still needs a time for its place on the line.
        time = columns[layout.time] = frame[layout.time].fillna(frame["_entry"])
        columns[name] = panel.along_line(name, panel.row_subject[held], time.to_numpy())
    for marker in layout.markers:
        columns.update(_undo(marker, frame[marker.name]))
        if marker.extra is not None:
            columns[marker.extra] = panel.rows[marker.extra].array[
                frame["_row"].to_numpy()
            ]
    result = pd.DataFrame(columns | _outcome_columns(frame, panel))
    for name in (layout.time, outcome.duration, outcome.entry):
        if name is not None and result[name].notna().all():
            result[name] = layout.axis.labels(result[name].to_numpy())
    return result


def _outcome_columns(frame: pd.DataFrame, panel: Panel) -> dict[Any, Any]:
    """Return the columns of follow-up, coded as in the fitted table."""
    layout, outcome = panel.layout, panel.layout.outcome
    columns: dict[Any, Any] = {}
    cause = frame["_cause"].to_numpy()
    if outcome.bounds is None:
        columns[outcome.duration] = frame["_upper"]
    else:
        columns[outcome.bounds[0]] = frame["_lower"]
        columns[outcome.bounds[1]] = frame["_upper"].where(cause >= 0, np.inf)
    if outcome.entry is not None:
        columns[outcome.entry] = frame["_entry"]
    if outcome.event is not None:
        columns[outcome.event] = (cause >= 0).astype(int)
    elif outcome.causes is None and outcome.bounds is None:
        columns[EVENT] = cause >= 0
    if outcome.causes is not None:
        name = outcome.event if isinstance(outcome.causes, list) else outcome.causes
        others = panel.rows[name][panel.known.cause[panel.row_subject] < 0]
        assert layout.causes is not None
        labels = pd.Series([*layout.causes, others.iloc[0] if len(others) else 0])
        columns[name] = labels.to_numpy()[cause]
        if isinstance(others.dtype, pd.CategoricalDtype):  # its labels are meant
            columns[name] = pd.Categorical(columns[name], labels.unique())
    return columns


def _undo(marker: Marker, values: pd.Series) -> dict[str, pd.Series]:
    """Return a marker in its own column if its transform has a known inverse."""
    match = re.fullmatch(r"(?:np\.|numpy\.)?(\w+)\((.*)\)", marker.name)
    if match and [match[2].strip()] == marker.response.columns:
        # The user's own log may be any function.
        function = marker.response.objects.get(match[1], getattr(np, match[1], None))
        for known, inverse in _INVERSES.items():
            if function is known:
                return {marker.response.columns[0]: inverse(values)}
    return {marker.name: values}
