"""The path from a log to its counts, and the estimates made from counts."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from .. import storage
from ..core import tables
from ..core.tables import Booleans, Floats, Integers
from .bouts import find_bouts
from .cells import Tally
from .clock import DAY, SECONDS, Clock, read_hours
from .records import Layout, read_log
from .tally import Plan, tally
from .variances import BY_BLOCKS, COV_TYPES, HALF


@dataclass(frozen=True, eq=False)
class Counts:
    """The cells of a log, with the labels and settings that give them meaning."""

    cells: Tally
    subjects: pd.Index  # named for the log's column
    states: pd.Index
    origins: np.ndarray
    frame: Floats
    max_gap: Floats
    ends: Floats  # the age at which each subject was last observed
    at_risk: Floats  # the share of its observed time that can show a transition
    resolution: float  # the finest step of time that the log tells apart
    plan: Plan
    adjusted: bool  # for rare events: see `_rarity` and `component`

    @cached_property
    def logit(self) -> Floats:
        """The logit of each cell's fractions, (cells, states)."""
        exposure = self.cells.exposure
        logit = self.logits(exposure)
        if self.adjusted:
            seen = exposure > 0
            alone = seen & (seen.sum(axis=1, keepdims=True) == 1)
            logit += self._rarity(alone, ~alone) - self._rarity(~seen, seen)
        return logit

    def _rarity(self, empty: Booleans, full: Booleans) -> Floats:
        """Return how far to lower the log of the half event that stands in for none.

        Half an event in every empty window would be a floor, and flatten any effect
        on a rare behavior. The k-th empty window since a full one is taken for the
        middle of 2k - 1 that share the half. Later windows have no say.
        """
        so_far = empty.cumsum(axis=0)
        is_first = np.diff(self.cells.subject, prepend=-1)[:, None] != 0
        before = np.where(full | is_first, so_far - empty, 0)
        place = so_far - np.maximum.accumulate(before, axis=0)
        return np.log(np.where(empty, 2 * place - 1, 1))

    @cached_property
    def time_at_risk(self) -> Floats:
        """The time in each state that can show an exit, (cells, states)."""
        return self.cells.exposure * self.at_risk[self.cells.subject, None]

    def logits(self, exposure: Floats) -> Floats:
        """Return the log of the time in each state over the time out of it.

        A side with no time gets half of its mean visit in the whole log, shrunk so
        that it stays below the time observed.
        """
        time, visits = self.cells.exposure.sum(axis=0), self.cells.visits.sum(axis=0)
        total = exposure.sum(axis=-1, keepdims=True)
        sides = []
        for side in (np.eye(len(time)), 1 - np.eye(len(time))):
            visit = (time @ side) / np.maximum(visits @ side, 1)
            half = HALF * np.where(visit > 0, visit, time.sum() / visits.sum())
            seen = exposure @ side
            sides.append(np.where(seen > 0, seen, half * total / (half + total)))
        return np.log(sides[0] / sides[1])

    def _long_table(
        self, states: dict[str, Integers], columns: dict[str, np.ndarray]
    ) -> pd.DataFrame:
        """Unroll columns of shape (cells, k), whose k entries `states` label."""
        cells, repeats = self.cells, columns["exposure"].shape[1]
        table = {
            "subject": self.subjects.take(cells.subject.repeat(repeats)),
            "window": cells.window.repeat(repeats),
        }
        if self.plan.hourly:
            table["hour"] = cells.hour.repeat(repeats)
        for name, codes in states.items():
            table[name] = self.states.take(np.tile(codes, len(cells.window)))
        return pd.DataFrame(table | {name: c.ravel() for name, c in columns.items()})

    def fractions(self) -> pd.DataFrame:
        """Return one row a cell and state."""
        cells, states = self.cells, np.arange(len(self.states))
        fraction = cells.exposure / cells.exposure.sum(axis=1, keepdims=True)
        slope = expit(self.logit) * expit(-self.logit)
        columns = {
            "exposure": cells.exposure,
            "fraction": fraction,
            "logit": self.logit,
            "logit_var": cells.logit_var,
            "fraction_var": cells.logit_var * slope**2,
            "bouts": cells.bouts,
        }
        return self._long_table({"state": states}, columns)

    def rates(self) -> pd.DataFrame:
        """Return one row a cell and ordered pair of states."""
        source, target = np.nonzero(1 - np.eye(len(self.states)))
        count = self.cells.transitions[:, source, target]
        exposure = self.time_at_risk[:, source]
        log_rate = log_rates(count, exposure)
        log_rate_var = self.cells.log_rate_var[:, source, target]
        columns = {
            "count": count,
            "exposure": exposure,
            "rate": count / np.where(exposure > 0, exposure, np.nan),
            "rate_var": log_rate_var * np.exp(2 * log_rate),
            "log_rate": log_rate,
            "log_rate_var": log_rate_var,
        }
        return self._long_table({"source": source, "target": target}, columns)

    @cached_property
    def components(self) -> dict[str, tuple[int, ...]]:
        """Each state, and each transition that occurs in the log, by name."""
        names = [str(state) for state in self.states]
        found: dict[str, tuple[int, ...]] = {name: (i,) for i, name in enumerate(names)}
        for i, j in np.argwhere(self.cells.transitions.any(axis=0)):
            name = f"{names[i]}_to_{names[j]}"
            while name in found:
                name += "_rate"
            found[name] = (i, j)
        return found

    def component(self, name: str) -> tuple[Floats, Floats]:
        """Return a logit fraction or log rate in each cell, and its variance."""
        cells, index = self.cells, self.components[name]
        if len(index) == 1:
            return self.logit[:, index[0]], cells.logit_var[:, index[0]]
        i, j = index
        count, time = cells.transitions[:, i, j], self.time_at_risk[:, i]
        values, variances = log_rates(count, time), cells.log_rate_var[:, i, j]
        if self.adjusted:
            # A count that is high by chance also gets more weight. Less half its
            # variance, the log rate has a weighted mean that is unbiased.
            empty, full = (count == 0) & (time > 0), count > 0
            rarity = self._rarity(empty[:, None], full[:, None])[:, 0]
            values -= np.where(full, variances / 2, rarity)
        return values, variances

    def to_plain(self) -> dict[str, Any]:
        """Return builtin and numpy values, for saving."""
        clock = self.plan.clock
        return {
            "cells": self.cells._asdict(),
            "subjects": _pack(self.subjects),
            "states": _pack(self.states),
            "origins": self.origins,
            "frame": self.frame,
            "max_gap": self.max_gap,
            "ends": self.ends,
            "at_risk": self.at_risk,
            "resolution": self.resolution,
            "adjusted": self.adjusted,
            "plan": vars(self.plan) | {"clock": None},
            "clock": vars(clock) | {"zones": sorted(clock.zones)},
        }

    @classmethod
    def from_plain(cls, state: dict[str, Any]) -> "Counts":
        """Invert `to_plain`."""
        zones = frozenset(state["clock"]["zones"])
        clock = Clock(**state["clock"] | {"zones": zones})
        return cls(
            Tally(**state["cells"]),
            pd.Index(storage.unpack(state["subjects"]).iloc[:, 0]),
            pd.Index(storage.unpack(state["states"]).iloc[:, 0]),
            state["origins"],
            state["frame"],
            state["max_gap"],
            state["ends"],
            state["at_risk"],
            state["resolution"],
            Plan(**state["plan"] | {"clock": clock}),
            state["adjusted"],
        )

    @staticmethod
    def migrate(state: dict[str, Any]) -> dict[str, Any]:
        """Add what format 1 lacks, so that its numbers stay as they were."""
        # Observation ended no sooner than the cells show.
        cells, ends = state["cells"], np.zeros(len(state["origins"]))
        opened = (cells["window"] - 1) * state["plan"]["window"]
        np.maximum.at(ends, cells["subject"], opened + cells["exposure"].sum(axis=1))
        return state | {"ends": ends, "at_risk": np.ones(len(ends)), "adjusted": False}


def _pack(labels: pd.Index) -> dict[Any, Any]:
    return storage.pack(labels.to_frame(name=labels.name))


def log_rates(count: np.ndarray, exposure: Floats) -> Floats:
    """Return log(count / exposure), with half a count for none; NaN with no time."""
    return np.log(np.maximum(count, HALF) / np.where(exposure > 0, exposure, np.nan))


def count_log(
    log: Any,
    *,
    hourly: bool,
    subject: Hashable,
    time: Hashable,
    state: Hashable,
    duration: Hashable | None,
    end: Hashable | None,
    window: Any,
    birth: Any,
    death: Any,
    hours: tuple[float, float] | None,
    unobserved: Any,
    states: Iterable[Any] | None,
    max_gap: Any,
    unit: str | None,
    timezone: Any,
    cov_type: str,
    blocks: str,
    reader: Any,
    n_jobs: int | None,
    progress: bool | None,
) -> Counts:
    """Read a log and count it. The keywords are those of `summarize_behavior`."""
    _check_keywords(cov_type, blocks, unit, duration, end)
    hours = read_hours(hours)
    hidden = list(unobserved) if pd.api.types.is_list_like(unobserved) else [unobserved]
    given = {"birth": birth, "death": death}
    dates = {key: value for key, value in given.items() if isinstance(value, str)}
    unlabeled = any(pd.isna(label) or label == "" for label in hidden)
    layout = Layout(
        subject, time, state, duration, end, dates, unlabeled, timezone, unit
    )

    read = read_log(log, layout, reader, n_jobs, progress)
    clock = _settle_clock(read.clock, layout, window, hourly or hours is not None)
    width = clock.span("window", "1D" if window is None else window)
    if not 0 < width < np.inf:
        raise ValueError(f"window={window!r} must be a positive, finite length.")
    gap = None if max_gap is None else clock.span("max_gap", max_gap)
    observed = find_bouts(
        read._replace(clock=clock),
        layout,
        **given,
        unobserved=hidden,
        states=states,
        max_gap=gap,
        window=width,
    )
    plan = Plan(width, hours, hourly, cov_type, blocks, clock)
    return Counts(
        tally(observed, plan),
        read.subjects,
        observed.states,
        observed.origins,
        observed.frame,
        observed.max_gap,
        observed.ends(),
        observed.shares_at_risk(),
        observed.resolution(),
        plan,
        adjusted=not hourly,
    )


def _check_keywords(
    cov_type: str, blocks: str, unit: str | None, duration: Hashable, end: Hashable
) -> None:
    """Refuse the keywords that are wrong whatever the log holds."""
    tables.choice("cov_type", cov_type, COV_TYPES)
    tables.choice("blocks", blocks, ["auto", "intervals"])
    tables.choice("unit", unit, [None, *SECONDS])
    if blocks != "auto" and cov_type not in BY_BLOCKS:
        raise ValueError("blocks= is for cov_type='sandwich' or 'jackknife'.")
    if duration is not None and end is not None:
        raise ValueError("Give duration= or end=, not both.")


def _settle_clock(clock: Clock, layout: Layout, window: Any, by_hour: bool) -> Clock:
    """Check that the log's times can say what the keywords ask of them."""
    if layout.timezone is not None and clock.kind != "timestamps":
        raise ValueError(
            "timezone= is for timestamps. Convert Unix times with "
            "pd.to_datetime(..., unit='s', utc=True)."
        )
    if layout.unit and clock.kind != "numbers" and layout.duration is None:
        raise ValueError(f"unit= is for numbers, and the log holds {clock.kind}.")
    if clock.seconds is None and not isinstance(window, str) and window == DAY:
        return Clock(clock.kind, clock.zones, "s")
    if clock.seconds is None and (by_hour or window is None):
        raise ValueError(
            "The log's times are numbers, so the length of a day is not known. Give "
            "unit='s' or another" + ("." if by_hour else ", or window= in their units.")
        )
    return clock
