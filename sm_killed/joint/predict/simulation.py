"""Simulate cohorts that are followed the way a fitted one was.

Each new subject copies a fitted one: its covariates, entry, and pattern of visits and
missing markers, which is carried on past that subject's own end.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...core.parallel import Seed
from ...core.tables import Floats, Integers
from ...exceptions import SizeError
from ..data.panel import Panel
from ..kernel.simulating import simulate_histories
from ..kernel.sites import allocate
from ..likelihood.sites import MEASUREMENTS, SURVIVAL, Origins, Probes, SiteBuilder
from .follow_up import EVENT, as_recorded, coarsen, draw_follow_up, schedule_visits
from .posterior import Posterior

MAX_ROWS = 100_000_000
_CHUNK_ROWS = 300_000
_STAGES = 7  # each doubles the time followed
_NODES = 64  # at least, in each stage; about each, the hazard is held level
_MOST_TRIES = 2**16  # for one subject to survive to its entry


class _Lives(NamedTuple):
    """Simulated visits, and each subject's end and its cause, or -1 if censored."""

    visits: pd.DataFrame
    end: Floats
    cause: Integers


class _Stage(NamedTuple):
    """What the kernel drew for one stretch of follow-up."""

    signals: Floats  # by measurement
    cause: Floats  # by subject; -1 if it lives on
    lived: Floats  # within the stage, if it died
    states: Floats  # at the stage's end


def simulate(
    posterior: Posterior, n: int | None = None, *, rng: Seed = None, censor: Any = None
) -> pd.DataFrame:
    """Return a cohort; `KilledResults.simulate` describes the arguments."""
    panel, layout = posterior.panel, posterior.spec.layout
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
    censor = _end_of_follow_up(panel, copied, censor, generator)

    frames, done = [], np.zeros(len(copied), dtype=bool)
    rows = _CHUNK_ROWS * _NODES // posterior.rule_of(_NODES).nodes
    size, tries = 1 + rows * len(panel) // len(panel.rows), 1
    while not done.all():  # again for those who died before their entry
        if tries > _MOST_TRIES:
            raise ValueError("Under these parameters, almost nobody survives to entry.")
        pending = np.flatnonzero(~done)
        for part in np.array_split(
            pending, min(1 + len(pending) * tries // size, len(pending))
        ):
            part = np.repeat(part, tries)
            frame = _cohort(posterior, part, copied[part], censor[part], generator)
            if len(frame):
                done[frame[layout.subject] - 1] = True
                frames.append(as_recorded(frame, panel))
        tries *= 4
    result = pd.concat(frames, ignore_index=True)
    if tries > 4:
        result = result.sort_values(layout.subject, kind="stable", ignore_index=True)
    if EVENT in result:
        died = result.pop(EVENT)
        if not died.all():
            result["event"] = died.astype(int)
    result.attrs["simulated"] = True
    return result


def _end_of_follow_up(
    panel: Panel, copied: Integers, censor: Any, rng: np.random.Generator
) -> Floats:
    """Return the time at which each subject is censored, if it lives so long."""
    layout, entry = panel.layout, panel.known.entry[copied]
    if censor is None:
        censor = entry + draw_follow_up(panel, len(copied), rng)
    censor = np.broadcast_to(np.asarray(censor, dtype=float), len(copied))
    if not np.all(censor >= entry):
        raise ValueError("censor= must not come before any subject's entry.")
    if unit := layout.axis.step or layout.outcome.interval:
        # Follow-up ends at a census, or deaths just before it would go unrecorded.
        censor = np.maximum(np.floor(censor / unit + 1e-9) * unit, entry)
    return censor


def _draw_stage(
    posterior: Posterior,
    schedule: Panel,
    stop: Floats,
    origins: Origins | None,
    rng: np.random.Generator,
) -> _Stage:
    """Draw scheduled subjects' signals and deaths, from their origins up to `stop`."""
    everyone = np.arange(len(schedule))
    histories = SiteBuilder(posterior.spec, schedule).histories(
        posterior.rule_of(_NODES),
        everyone,
        stop,
        obs_stop=schedule.count_obs(everyone, stop),
        origins=origins,
        probes=Probes.one_each(stop),
    )
    signals = np.full(len(schedule.obs_time), np.nan)
    deaths = np.full((len(schedule), 2), -1.0)
    states = np.zeros((len(schedule), posterior.spec.states))
    simulate_histories(
        histories.records,
        histories.table,
        posterior.onward,
        *allocate(int(histories.records["sites"].max()), posterior.onward),
        MEASUREMENTS,
        SURVIVAL,
        posterior.makeham,
        rng,
        signals,
        deaths,
        states,
    )
    return _Stage(signals, deaths[:, 0], deaths[:, 1], states)


def _live(
    posterior: Posterior, copied: Integers, censor: Floats, rng: np.random.Generator
) -> _Lives:
    """Follow copies of fitted subjects from time 0, in stages of doubling length."""
    layout, m = posterior.spec.layout, posterior.spec.states
    end, cause = censor.copy(), np.full(len(copied), -1)
    alive, origins, start, pieces = np.arange(len(copied)), None, 0.0, []
    for stage in range(_STAGES):
        reach = min(layout.follow_up[1] * 2**stage, layout.axis.limit)
        stop = np.minimum(censor[alive], reach)
        schedule, rows, held = schedule_visits(posterior.panel, copied[alive], stop)
        drawn = _draw_stage(posterior, schedule, stop, origins, rng)
        died = drawn.cause >= 0
        death = layout.axis.round_up(np.minimum(start + drawn.lived, stop))
        end[alive], cause[alive] = np.where(died, death, stop), drawn.cause

        wanted = (schedule.row_time > start) & (schedule.row_time <= reach)
        if not stage:  # each subject has a first row, whatever its time
            is_first = np.diff(schedule.row_subject, prepend=-1) > 0
            wanted |= is_first | (schedule.row_time == 0)
        pieces.append(
            _measure(posterior, schedule, drawn.signals, rng).assign(
                _who=alive[schedule.row_subject], _row=rows, _held=held
            )[wanted]
        )

        going = ~died & (censor[alive] > reach)
        alive, start = alive[going], reach
        if not len(alive) or reach == layout.axis.limit:
            break
        states = np.zeros((len(alive), m + 1, m + 1))
        states[:, 0, :m], states[:, 0, m] = drawn.states[going], reach
        origins = Origins(np.arange(len(alive)), states)
    if len(alive):
        warnings.warn(
            f"{len(alive)} simulated subjects outlived time {start:g} and are censored "
            "there: under these parameters some may never die. Choose censor=.",
            stacklevel=5,
        )
    return _Lives(pd.concat(pieces).sort_values("_who", kind="stable"), end, cause)


def _cohort(
    posterior: Posterior,
    labels: Integers,
    copied: Integers,
    censor: Floats,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Live out some candidates; keep the first of each label to reach its entry."""
    panel, layout = posterior.panel, posterior.spec.layout
    frame, end, cause = _live(posterior, copied, censor, rng)
    entry = panel.known.entry[copied]
    entered = np.flatnonzero((end > entry) | (cause < 0))
    kept = np.zeros(len(copied), dtype=bool)
    kept[entered[np.unique(labels[entered], return_index=True)[1]]] = True
    who, time = frame["_who"].to_numpy(), frame[layout.time].to_numpy()
    lived, first = time <= end[who], np.diff(who, prepend=-1) > 0
    lower, upper = coarsen(layout, panel, who, time, end, censor, rng)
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


def _measure(
    posterior: Posterior, schedule: Panel, signals: Floats, rng: np.random.Generator
) -> pd.DataFrame:
    """Add each marker's own noise to its signals."""
    columns = {schedule.layout.time: schedule.row_time}
    for k, marker in enumerate(schedule.layout.markers):
        mine = np.flatnonzero((schedule.obs_marker == k) & ~np.isnan(signals))
        scale = posterior.coefficients.scale[k]
        values = marker.law.draw(signals[mine], schedule.obs_extra[mine], scale, rng)
        columns[marker.name] = np.full(len(schedule.row_time), np.nan)
        columns[marker.name][schedule.obs_row[mine]] = values
    return pd.DataFrame(columns)
