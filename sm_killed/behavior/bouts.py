"""Turn each subject's records into exact bouts of observed behavior."""

from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..core import tables
from ..core.parallel import compiled
from ..core.tables import Booleans, Floats
from ..exceptions import DataError
from . import misreadings
from .clock import DAY, Clock
from .deaths import cut_at, find_stillness, warn_of_stillness
from .frame_rates import JITTER, frame_periods
from .lives import read_deaths, read_origins
from .records import Block, Layout, Log, Records, read_only, stretches
from .segments import Bouts

GAP_IN_FRAMES = 1.5  # a longer step has lost a frame
PERIOD_ERROR = 1e-6  # a max_gap this share below the frame period is meant to equal it
SLOWED_FRAMES = 20  # so many lone frames, evenly spaced, are no accident
PRECISION = 2e-14  # the relative error of times saved with 15 digits
# Rates allow for the last frames of looks this short and this many. Otherwise those
# are under 5 % of the time, or too few to matter, and frames give the rates of bouts.
SHORT_BURST, MANY_BURSTS = 22, 100
SHORTEST_BOUTS = 0.01  # the quantile of their lengths that stands for a frame period
MISSPELLED = 0.8  # labels this much alike, by difflib's ratio, differ by a slip

# Bouts may miss each other by the last digit saved, if a typical one is many times as
# long and the digit is too fine to be a unit. With no such digit, by single precision.
DIGITS_A_BOUT, COARSEST_DIGIT, SINGLE_PRECISION = 50, 0.05, 1e-7


class Observed(NamedTuple):
    """The bouts of a log, and for each subject what was inferred on the way."""

    bouts: Bouts
    states: pd.Index
    origins: NDArray[Any]
    frame: Floats
    max_gap: Floats
    rounding: Floats  # times closer than this are equal

    def ends(self) -> Floats:
        """Return the age at which each subject was last observed, or 0."""
        bouts, ends = self.bouts, np.zeros(len(self.origins))
        last = np.flatnonzero(np.diff(bouts.subject, append=-1))
        ends[bouts.subject[last]] = bouts.start[last] + bouts.length[last]
        return ends

    def resolution(self) -> float:
        """Return the finest step of time that the log tells apart."""
        if (self.frame > 0).any():
            return float(np.median(self.frame[self.frame > 0]))
        lengths = self.bouts.length[self.bouts.length > 0]
        return float(np.quantile(lengths, SHORTEST_BOUTS, method="lower"))

    def shares_at_risk(self) -> Floats:
        """Return the share of each subject's observed time that can show a transition.

        None can be seen during the last frame before a gap.
        """
        shares, bouts = np.ones(len(self.origins)), self.bouts
        if (self.frame > 0).any():
            gaps = np.bincount(bouts.subject, ~bouts.joined, len(shares)) - 1
            time = np.bincount(bouts.subject, bouts.length, len(shares))
            lost = gaps * self.frame
            in_bursts = (gaps >= MANY_BURSTS) & (time < SHORT_BURST * lost)
            shares[in_bursts] -= lost[in_bursts] / time[in_bursts]
        return shares


def find_bouts(
    log: Log,
    layout: Layout,
    *,
    birth: Any,
    death: Any,
    unobserved: list[Any],
    states: Any,
    max_gap: float | None,
    window: float,
) -> Observed:
    """Return the observed bouts of every subject."""
    origins = read_origins(log, birth)
    deaths = read_deaths(log, death, origins, born=birth is not None)
    if layout.has_bouts:
        misreadings.refuse_timeless_labels(log, layout.state)
    bouts, frame, gaps, rounding = _all_bouts(log, layout.has_bouts, origins, max_gap)
    if layout.has_bouts and max_gap is None:
        misreadings.refuse_isolated_bouts(log, bouts)
    if states is None and not log.is_categorical:
        misreadings.refuse_counts(log, bouts, frame, layout.state, unobserved)
    if states is None and max_gap is None and not layout.has_bouts:
        misreadings.refuse_lone_label(log, bouts, layout.state)

    bouts = cut_at(bouts, deaths, rounding)
    bouts, kept = _keep_observed(bouts, log.states, unobserved, states)
    # Where the unit of time is not known, a window is most often a day.
    day = DAY / log.clock.seconds if log.clock.seconds else window
    stopped = find_stillness(bouts, np.isnan(deaths), day / 2)
    if np.isfinite(stopped).any():
        warn_of_stillness(log.subjects[np.isfinite(stopped)])
        bouts = cut_at(bouts, stopped, rounding)
    return Observed(bouts, kept, origins, frame, gaps, rounding)


def _all_bouts(
    log: Log, has_bouts: bool, origins: NDArray[Any], max_gap: float | None
) -> tuple[Bouts, Floats, Floats, Floats]:
    """Return the bouts of every label; and frame periods, max_gap and rounding."""
    count = len(log.subjects)
    frame = np.full(count, np.nan) if has_bouts else frame_periods(log, max_gap)
    gaps, rounding = np.empty(count), np.empty(count)
    parts = []
    for index, blocks in enumerate(log.blocks):
        subject = _Subject(log.subjects[index], origins[index], blocks, log.clock)
        if has_bouts:
            *columns, gaps[index] = subject.scored_bouts(max_gap)
        else:
            *columns, gaps[index] = subject.framed_bouts(frame[index], max_gap)
        rounding[index] = subject.rounding
        parts.append(columns)
    owner = np.repeat(np.arange(count, dtype=np.int32), [len(p[0]) for p in parts])
    bouts = Bouts(owner, *map(np.concatenate, zip(*parts, strict=True)))
    return bouts, frame, gaps, rounding


class _Subject:
    """One subject's records. Each method returns columns of `Bouts`, and max_gap."""

    def __init__(self, label: Any, origin: Any, blocks: list[Block], clock: Clock):
        self.label, self.origin, self.blocks, self.clock = label, origin, blocks, clock
        ends = np.array([origin, blocks[0].first, max(block.last for block in blocks)])
        if clock.kind == "timestamps":  # each end of a span is a whole nanosecond
            self.rounding = PRECISION * np.abs(self.ages(ends)).max() + 2 / clock.scale
        else:
            self.rounding = PRECISION * np.abs(ends).max()

    def ages(self, times: NDArray[Any]) -> Floats:
        return (times - self.origin) / self.clock.scale

    def scored_bouts(self, max_gap: float | None) -> tuple[Any, ...]:
        """Check rows that are bouts already, and find which of them touch."""
        columns = zip(*stretches(self.blocks), strict=True)
        times, states, lengths = map(np.concatenate, columns)
        if np.isnan(lengths[:-1]).any():
            self.refuse(
                "a bout with no duration",
                times[np.isnan(lengths).argmax()],
                "Only the last bout may be open: fill it in or, if it is a point "
                "event, remove its row.",
            )
        lengths = np.nan_to_num(lengths)
        steps = np.diff(times) / self.clock.scale
        pauses = steps - lengths[:-1]
        slack = self.rounding
        if (np.abs(pauses) > slack).any():
            slack += _last_digit(np.concatenate([steps, lengths]), lengths, slack)
        overlaps = (pauses < -slack) | ((steps == 0) & (lengths[1:] == lengths[:-1]))
        if overlaps.any():
            self.refuse(
                "overlapping bouts",
                times[overlaps.argmax() + 1],
                "A subject has one state at a time. Check for repeated rows, point "
                "events, the unit of the durations, times saved with too few digits, "
                "and a clock that restarts or is set back.",
            )
        joined = np.append(False, pauses <= max(slack, (max_gap or 0) + self.rounding))
        reported = slack - self.rounding if max_gap is None else max_gap
        return self.ages(times), lengths, states, joined, reported

    def framed_bouts(self, frame: float, max_gap: float | None) -> tuple[Any, ...]:
        """Merge frames. Each lasts until the next or, before a gap, for one period."""
        gap = GAP_IN_FRAMES * frame if max_gap is None else max_gap
        if gap + self.rounding < frame * (1 - PERIOD_ERROR):
            raise ValueError(
                f"max_gap={gap:g} is less than the {frame:g} between the frames of "
                f"subject {self.label}, so every step would be a gap."
            )
        limit = (gap + self.rounding) * self.clock.scale
        runs = [self._runs(records, limit) for records in stretches(self.blocks)]
        first, last, states = map(np.concatenate, zip(*runs, strict=True))
        pauses = first[1:] - last[:-1]
        joined = np.append(False, pauses <= limit)
        if max_gap is None:
            self._check_frame_rate(first, pauses, (first == last) & ~joined)
        lengths = (last - first) / self.clock.scale
        lengths[:-1] += np.where(joined[1:], pauses / self.clock.scale, frame)
        lengths[-1] += frame
        return self.ages(first), lengths, states, joined, gap

    def _runs(self, records: Records, limit: float) -> tuple[Any, ...]:
        times, states = (read_only(column) for column in records[:2])
        heads = _run_heads(times, states, limit)
        first, last = times[heads[:-1]], times[heads[1:] - 1]
        conflicts = first[1:] - last[:-1] <= self.rounding * self.clock.scale
        if conflicts.any():
            self.refuse(
                "conflicting frames",
                last[conflicts.argmax()],
                "A subject has one state at a time. Check for times saved with too "
                "few digits, and a clock that restarts or is set back.",
            )
        return first, last, states[heads[:-1]]

    def _check_frame_rate(self, first: Any, pauses: Any, lone: Booleans) -> None:
        """Refuse a run of evenly spaced lone frames: the camera slowed down."""
        even = lone[1:-1] & (np.abs(np.diff(pauses)) < JITTER * pauses[1:])
        total = np.cumsum(even)
        slowed = total[SLOWED_FRAMES:] - total[:-SLOWED_FRAMES] == SLOWED_FRAMES
        if slowed.any():
            self.refuse(
                "a change of frame rate",
                first[slowed.argmax() + 2],
                "Give max_gap=, the longest step between frames that is no gap.",
            )

    def refuse(self, problem: str, time: Any, remedy: str) -> None:
        when = self.clock.show(time)
        raise DataError(f"Subject {self.label} has {problem} at time {when}. {remedy}")


@compiled
def _run_heads(times: NDArray[Any], states: NDArray[np.int16], limit: float) -> Any:
    """Return the rows that follow a change of state or a gap, and both ends."""
    heads = np.empty(len(times) + 1, np.int64)
    heads[0], found = 0, np.uint64(1)
    for row in range(np.uint64(1), np.uint64(len(times))):
        above = row - np.uint64(1)
        heads[found] = row
        is_head = (states[row] != states[above]) | (times[row] - times[above] > limit)
        found += np.uint64(is_head)
    heads[found] = len(times)
    return heads[: found + np.uint64(1)]


def _last_digit(spans: Floats, lengths: Floats, rounding: float) -> float:
    """Return the error of times saved to a few decimals, if small beside a bout."""
    typical = np.median(lengths)
    for digit in 10.0 ** -np.arange(1, 10):
        if np.abs(spans - np.round(spans / digit) * digit).max() <= rounding:
            is_fine = digit <= min(typical / DIGITS_A_BOUT, COARSEST_DIGIT)
            return digit if is_fine else 0.0
    return SINGLE_PRECISION * typical


def _keep_observed(
    bouts: Bouts, found: pd.Index, unobserved: list[Any], wanted: Any
) -> tuple[Bouts, pd.Index]:
    """Drop the unobserved bouts; return the rest, recoded, and their states."""
    hidden = found.isin(unobserved)
    if wanted is None:
        _check_spelling(found, unobserved)
    # A label that comes only after death is no state.
    hidden |= np.bincount(bouts.state + 1, minlength=len(found) + 1)[1:] == 0
    kept = found[~hidden] if wanted is None else pd.Index(list(wanted))
    if kept.has_duplicates or kept.isin(unobserved).any():
        raise ValueError("states= must name each observed state once, and no other.")
    codes = np.where(hidden, -1, kept.get_indexer(found))
    if (unknown := (codes < 0) & ~hidden).any():
        raise DataError(
            f"The log has states that states= lacks: {found[unknown].tolist()}. Add "
            "them to states= or to unobserved=."
        )
    state = np.append(codes, -1).astype(np.int16)[bouts.state]
    bouts.joined[1:] &= state[:-1] >= 0
    bouts = bouts._replace(state=state)
    return bouts.take(state >= 0) if (state < 0).any() else bouts, kept


def _check_spelling(found: pd.Index, unobserved: list[Any]) -> None:
    """Refuse an unobserved label that the log lacks, if it has one much like it."""
    spelled = {tables.fold(label): label for label in found[~found.isin(unobserved)]}
    for label in unobserved:
        if pd.isna(label) or label in found:
            continue
        close = get_close_matches(tables.fold(label), spelled, 1, cutoff=MISSPELLED)
        if close:
            raise DataError(
                f"The unobserved label {label!r} is not in the log, which has "
                f"{spelled[close[0]]!r}. Write it as the log does or, if that is a "
                "behavior, list the behaviors in states=."
            )
