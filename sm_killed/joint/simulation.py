"""Simulate cohorts that are followed the way a fitted one was.

Each new subject copies a fitted one: its covariates, entry, and pattern of visits and
missing markers, which is carried on past that subject's own end.
"""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from ..exceptions import SizeError
from ..parallel import Seed
from ..tables import Floats, Integers
from .conditioning import Setting
from .kernel.future import live
from .outcomes import MAX_STEPS
from .panel import Layout, Marker, Panel, gather, ranges
from .paths import build_paths
from .trends import trend_at

MAX_ROWS = 100_000_000
_CHUNK_ROWS = 300_000
_EVENT = "_died"  # kept only if someone is censored
_STAGES = 7  # each doubles the time followed
_INVERSES: dict[str, Any] = {
    "log": np.exp,
    "log1p": np.expm1,
    "log2": np.exp2,
    "log10": lambda values: 10**values,
}


def simulate(
    setting: Setting, n: int | None = None, *, rng: Seed = None, censor: Any = None
) -> pd.DataFrame:
    """Return a cohort; `KilledResults.simulate` describes the arguments."""
    panel, known, layout = setting.panel, setting.panel.known, setting.spec.layout
    generator = np.random.default_rng(rng)
    n = len(panel) if n is None else n
    if n < 1 or n != int(n):
        raise ValueError("n= is the number of subjects, at least 1.")
    if n * len(panel.rows) / len(panel) > MAX_ROWS:
        raise SizeError(f"{n:,} subjects would take over {MAX_ROWS:,} rows.")
    # Each fitted subject in turn, and a random choice for the remainder.
    whole, rest = divmod(int(n), len(panel))
    chosen = np.append(
        np.tile(np.arange(len(panel)), whole), generator.permutation(len(panel))[:rest]
    )
    copied = np.argsort(panel.rank)[chosen]
    if censor is None:
        censor = known.entry[copied] + _draw_follow_up(panel, len(copied), generator)
    censor = np.broadcast_to(np.asarray(censor, dtype=float), len(copied))
    if not np.all(censor >= known.entry[copied]):
        raise ValueError("censor= must not come before any subject's entry.")
    if panel.layout.discrete:
        censor = np.floor(censor)

    frames, done = [], np.zeros(len(copied), dtype=bool)
    size, tries = 1 + _CHUNK_ROWS * len(panel) // len(panel.rows), 1
    while not done.all():  # again for those who died before their entry
        if tries > 2**16:
            raise ValueError("Under these parameters, almost nobody survives to entry.")
        pending = np.flatnonzero(~done)
        for part in np.array_split(
            pending, min(1 + len(pending) * tries // size, len(pending))
        ):
            part = np.repeat(part, tries)
            frame = _cohort(setting, part, copied[part], censor[part], generator)
            if len(frame):
                done[frame[layout.subject] - 1] = True
                frames.append(_finish(frame, panel))
        tries *= 4
    result = pd.concat(frames, ignore_index=True)
    if tries > 4:
        result = result.sort_values(layout.subject, kind="stable", ignore_index=True)
    if _EVENT in result:
        died = result.pop(_EVENT)
        if not died.all():
            result["event"] = died.astype(int)
    result.attrs["simulated"] = True
    return result


def _draw_follow_up(panel: Panel, count: int, rng: np.random.Generator) -> Floats:
    """Draw times from entry to censoring, from their Kaplan-Meier estimate."""
    known = panel.known
    censored = known.cause < 0
    if not censored.any():
        return np.full(count, np.inf)
    length = known.duration - known.entry
    order = np.lexsort([censored, length])
    uncensored = np.cumprod(1 - censored[order] / np.arange(len(order), 0, -1))
    position = np.searchsorted(-uncensored, -rng.random(count))
    return length[order][np.minimum(position, len(order) - 1)]


def _schedule(panel: Panel, copied: Integers, stop: Floats) -> tuple[Panel, Integers]:
    """Return the visits that copies would have up to `stop`, and the rows copied."""
    layout, known = panel.layout, panel.known
    first, counts = panel.row_start[copied], np.diff(panel.row_start)[copied]
    entry, end = known.entry[copied], known.duration[copied]
    last = panel.row_time[first + counts - 1]
    if layout.discrete:  # the steps from entry to the end repeat
        repeated = panel.count_rows(copied, entry)
        cycle = np.maximum(panel.count_rows(copied, end) - repeated, 0)
        counts, period = repeated + cycle - first, np.maximum(end - entry, 1)
        more = cycle * np.ceil(np.maximum(stop - end, 0) / period).astype(np.int64)
    else:  # visits go on at the subject's mean gap
        gaps = np.diff(panel.row_time)[np.diff(panel.row_subject) == 0]
        usual = np.median(gaps[gaps > 0]) if np.any(gaps > 0) else np.inf
        period = (last - panel.row_time[first]) / np.maximum(counts - 1, 1)
        period = np.maximum(np.where(period > 0, period, usual), usual / 10)
        skipped = np.floor(np.maximum(end - last, 0) / period)
        more = np.maximum(np.floor((stop - last) / period) - skipped, 0).astype(
            np.int64
        )
        repeated, cycle = first, counts
    more = np.maximum(more, counts == 0)
    owner = np.repeat(np.arange(len(copied)), counts + more)
    extra = ranges(-counts, counts + more)  # negative among the subject's own rows
    laps, place = np.divmod(extra, np.maximum(cycle, 1)[owner])
    rows = np.where(extra < 0, (first + counts)[owner] + extra, repeated[owner] + place)
    rows = np.minimum(rows, panel.row_start[copied + 1][owner] - 1)
    time = panel.row_time[rows]
    if layout.discrete:
        time = np.where(extra < 0, time, time + (laps + 1) * period[owner])
    else:
        time = np.where(
            extra < 0, time, last[owner] + (skipped[owner] + extra + 1) * period[owner]
        )
    keep = (time <= stop[owner]) | (np.diff(owner, prepend=-1) > 0)
    owner, rows, time, own = owner[keep], rows[keep], time[keep], extra[keep] < 0

    # Later rows copy the pattern of measurements, but keep the last covariates.
    held = np.where(own, rows, panel.row_start[copied + 1][owner] - 1)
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
    )
    for k, marker in enumerate(layout.markers):
        mine = np.flatnonzero(schedule.obs_marker == k)
        values = trend_at(schedule, k, owner[obs_row[mine]], schedule.obs_time[mine])
        design[mine, : len(marker.trend.names)] = values
    return schedule, np.column_stack([rows, held])


def _cohort(
    setting: Setting,
    labels: Integers,
    copied: Integers,
    censor: Floats,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Live out some candidates; keep the first of each label to reach its entry."""
    spec, panel = setting.spec, setting.panel
    layout, m = spec.layout, spec.states
    end, cause = censor.copy(), np.full(len(copied), -1)
    alive, origins, start = np.arange(len(copied)), None, 0.0
    rule, pieces = setting.rule._replace(nodes=64), []
    for stage in range(_STAGES):
        reach = layout.follow_up[1] * 2**stage
        reach = min(reach, MAX_STEPS) if layout.discrete else reach
        stop = np.minimum(censor[alive], reach)
        schedule, rows = _schedule(panel, copied[alive], stop)
        everyone = np.arange(len(alive))
        paths = build_paths(
            spec,
            schedule,
            rule,
            everyone,
            stop,
            obs_stop=schedule.count_obs(everyone, stop),
            origins=origins,
            probes=(np.ones(len(alive), dtype=np.int64), stop),
        )
        signals = np.full(len(schedule.obs_time), np.nan)
        deaths, states = np.full((len(alive), 2), -1.0), np.zeros((len(alive), m))
        live(
            paths.table,
            paths.data,
            setting.onward,
            setting.makeham,
            rng,
            signals,
            deaths,
            states,
        )
        died = deaths[:, 0] >= 0
        time = np.minimum(start + deaths[:, 1], stop)
        end[alive] = np.where(died, np.ceil(time) if layout.discrete else time, stop)
        cause[alive] = deaths[:, 0]
        wanted = (schedule.row_time > start) & (schedule.row_time <= reach)
        if not stage:
            wanted |= (schedule.row_time == 0) | (
                np.diff(schedule.row_subject, prepend=-1) > 0
            )
        pieces.append(
            _rows(setting, schedule, signals, rng).assign(
                _who=alive[schedule.row_subject], _row=rows[:, 0], _held=rows[:, 1]
            )[wanted]
        )
        going = ~died & (censor[alive] > reach)
        alive, start = alive[going], reach
        if not len(alive) or reach == MAX_STEPS:
            break
        summaries = np.zeros((len(alive), m + 1, m + 1))
        summaries[:, 0, :m], summaries[:, 0, m] = states[going], reach
        origins = np.arange(len(alive)), summaries
    if len(alive):
        warnings.warn(
            f"{len(alive)} simulated subjects outlived time {start:g} and are censored "
            "there: under these parameters some may never die. Choose censor=.",
            stacklevel=4,
        )

    entry = panel.known.entry[copied]
    entered = np.flatnonzero((end > entry) | (cause < 0))
    kept = np.zeros(len(copied), dtype=bool)
    kept[entered[np.unique(labels[entered], return_index=True)[1]]] = True
    frame = pd.concat(pieces).sort_values("_who", kind="stable")
    who, time = frame["_who"].to_numpy(), frame[layout.time].to_numpy()
    lived, first = time <= end[who], np.diff(who, prepend=-1) > 0
    lower, upper = _interval(layout, panel, who, time, end, censor, rng)
    frame.loc[first & ~lived, [layout.time, *(k.name for k in layout.markers)]] = np.nan
    frame = frame[kept[who] & (lived | first)]
    who = frame.pop("_who").to_numpy()
    lower, upper = np.where(cause < 0, end, lower), np.where(cause < 0, end, upper)
    return frame.assign(
        **{layout.subject: labels[who] + 1},
        _lower=lower[who],
        _upper=upper[who],
        _cause=cause[who],
        _entry=entry[who],
    )


def _rows(
    setting: Setting, schedule: Panel, signals: Floats, rng: np.random.Generator
) -> pd.DataFrame:
    """Add each marker's own noise to its signals."""
    columns = {schedule.layout.time: schedule.row_time}
    for k, marker in enumerate(schedule.layout.markers):
        mine = np.flatnonzero((schedule.obs_marker == k) & ~np.isnan(signals))
        signal, extra = signals[mine], schedule.obs_extra[mine]
        scale = setting.coefficients.scale[k]
        values: Any
        if marker.family == "gaussian":
            values = rng.normal(signal, np.sqrt(scale + extra))
        elif marker.family == "binomial":
            values = rng.binomial(extra.astype(np.int64), expit(signal))
        else:
            frailty = rng.gamma(1 / scale, scale, len(mine)) if scale > 1e-12 else 1.0
            values = rng.poisson(np.minimum(frailty * np.exp(signal.clip(max=30)), 9e6))
        columns[marker.name] = np.full(len(schedule.row_time), np.nan)
        columns[marker.name][schedule.obs_row[mine]] = values
    return pd.DataFrame(columns)


def _interval(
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


def _finish(frame: pd.DataFrame, panel: Panel) -> pd.DataFrame:
    """Give the columns the names, order and coding of the fitted table."""
    layout, outcome = panel.layout, panel.layout.outcome
    columns = {name: frame[name] for name in (layout.subject, layout.time)}
    for name in [
        *layout.trend_columns,
        *(layout.hazard.columns if layout.hazard else ()),
    ]:
        columns[name] = panel.rows[name].array[frame["_held"].to_numpy()]
    for marker in layout.markers:
        columns.update(_undo(marker, frame[marker.name]))
        if marker.extra is not None:
            columns[marker.extra] = panel.rows[marker.extra].array[
                frame["_row"].to_numpy()
            ]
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
        columns[_EVENT] = cause >= 0
    if outcome.causes is not None:
        name = outcome.event if isinstance(outcome.causes, list) else outcome.causes
        others = panel.rows[name][panel.known.cause[panel.row_subject] < 0]
        assert layout.causes is not None
        labels = pd.Series([*layout.causes, others.iloc[0] if len(others) else 0])
        columns[name] = labels.to_numpy()[cause]
    result = pd.DataFrame(columns)
    if layout.discrete:
        for name in (layout.time, outcome.duration, outcome.entry):
            if name is not None and result[name].notna().all():
                result[name] = result[name].astype(np.int64)
    return result


def _undo(marker: Marker, values: pd.Series) -> dict[str, pd.Series]:
    """Return a marker in its own column if its transform has a known inverse."""
    match = re.fullmatch(r"(?:np\.|numpy\.)?(\w+)\((.*)\)", marker.name)
    if (
        match
        and match[1] in _INVERSES
        and [match[2].strip()] == marker.response.columns
    ):
        return {marker.response.columns[0]: _INVERSES[match[1]](values)}
    return {marker.name: values}
