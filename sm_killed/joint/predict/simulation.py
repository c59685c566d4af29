"""Simulate cohorts that are followed the way a fitted one was.

Each new subject copies a fitted one: its covariates, entry, and pattern of visits and
missing markers, which is carried on past that subject's own end.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from ...core.parallel import Seed
from ...core.tables import Floats, Integers
from ...exceptions import SizeError
from ..data.outcomes import MAX_STEPS
from ..data.panel import Panel
from ..likelihood.kernel.future import live
from ..likelihood.paths import build_paths
from .conditioning import Setting
from .follow_up import EVENT, as_recorded, coarsen, draw_follow_up, schedule_visits

MAX_ROWS = 100_000_000
_CHUNK_ROWS = 300_000
_STAGES = 7  # each doubles the time followed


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
        censor = known.entry[copied] + draw_follow_up(panel, len(copied), generator)
    censor = np.broadcast_to(np.asarray(censor, dtype=float), len(copied))
    if not np.all(censor >= known.entry[copied]):
        raise ValueError("censor= must not come before any subject's entry.")
    if unit := (1 if layout.discrete else layout.outcome.interval):
        # Follow-up ends at a census, or deaths just before it would go unrecorded.
        censor = np.maximum(np.floor(censor / unit + 1e-9) * unit, known.entry[copied])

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
        schedule, rows = schedule_visits(panel, copied[alive], stop)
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
