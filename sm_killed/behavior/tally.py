"""Count bouts by cell: a window of one subject, or one clock hour of such a window.

Cells are half-open. A bout is split at their edges, and a transition belongs to the
cell in which the new bout starts.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..core.parallel import run_threads
from ..core.tables import Floats, Integers
from ..exceptions import DataError, SizeError
from .bouts import Observed
from .clock import HOUR, Clock
from .dispersion import apply_dispersions
from .renewal import Trail
from .segments import Bouts, Segments, count, split
from .variances import MAX_ENTRIES, estimate

MAX_CELLS = 5_000_000
BATCH = 100_000  # about the segments, or entries / 4, that one task holds


@dataclass(frozen=True)
class Plan:
    """How to cut and count."""

    window: float
    hours: tuple[float, float] | None
    hourly: bool
    cov_type: str
    blocks: str
    clock: Clock

    @property
    def tick(self) -> float:
        """The step of the clock at which to split bouts, in the log's units."""
        if self.hours is None and not self.hourly:
            return np.inf
        minutes = [round(60 * hour) for hour in self.hours or ()]
        return 60 * math.gcd(60, *minutes) / (self.clock.seconds or np.nan)


class Tally(NamedTuple):
    """The sufficient statistics of each cell with any observed time."""

    subject: Integers  # (cells,)
    window: Integers  # (cells,)
    hour: Integers  # (cells,), 0 unless hourly
    exposure: Floats  # (cells, states), (5.8)
    visits: Integers  # (cells, states), bouts seen in whole or in part
    bouts: Integers  # (cells, states), (5.7)
    transitions: Integers  # (cells, states, states), (5.6)
    logit_var: Floats  # (cells, states)
    log_rate_var: Floats  # (cells, states, states)


def tally(observed: Observed, plan: Plan) -> Tally:
    """Count every subject's bouts."""
    bouts = observed.bouts
    if not bouts.length.any():
        raise DataError(
            "The log has no observed time. Check the durations, unobserved= and death=."
        )
    batches = _batches(bouts, plan, len(observed.states))
    parts = run_threads(partial(_tally_batch, observed, plan), batches)
    if not (parts := [part for part in parts if part is not None]):
        raise DataError(f"The log has no observed time within hours={plan.hours}.")
    cells = Tally(*_concatenate(part[0] for part in parts))
    if plan.cov_type == "renewal":
        apply_dispersions(cells, Trail(*_concatenate(part[1] for part in parts)))
    return cells


def _concatenate(records: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
    return map(np.concatenate, zip(*records, strict=True))


def _batches(bouts: Bouts, plan: Plan, states: int) -> list[tuple[Any, ...]]:
    """Refuse too many cells; cut the rest into ranges of rows and of windows."""
    width = min(plan.window, plan.tick) if plan.hourly else plan.window
    first = np.floor(bouts.start / width)
    last = np.maximum(np.ceil((bouts.start + bouts.length) / width) - 1, first)
    cells = last - first
    cells[1:] += (first[1:] != last[:-1]) | (bouts.subject[1:] != bouts.subject[:-1])
    total = cells.sum() + 1
    # Splitting at the clock costs a tenth of a cell; far windows lose precision.
    ticks = bouts.length.sum() / plan.tick
    most = min(MAX_CELLS, MAX_ENTRIES // states**2)
    if (size := max(total, last.max() / 1e5, ticks / 10)) > most:
        raise SizeError(
            f"The log comes to about {size:.3g} windows or hours, and the limit for "
            f"{states} states is {most:,}. Is window={plan.window:g} in the units of "
            "the log's times, and are the durations?"
        )
    # Robust variances hold a matrix of counts for each block of bouts.
    each = 1 + (plan.blocks == "intervals") * states**2 / 20
    work = np.cumsum(each + cells * max(states**2 / 4, 10) + bouts.length / plan.tick)
    # A batch owns the windows from that of its first bout to that of the next batch's.
    cuts = np.unique(np.searchsorted(work, np.arange(0, work[-1], BATCH)))
    marks = [(bouts.subject[c], int(bouts.start[c] // plan.window)) for c in cuts]
    marks = [(0, 0), *sorted(set(marks[1:]) - {(0, 0)}), (bouts.subject[-1] + 1, 0)]

    def row(subject: int, window: int) -> int:
        low, high = np.searchsorted(
            bouts.subject, np.array([subject, subject + 1], np.int32)
        )
        return low + np.searchsorted(bouts.start[low:high], window * plan.window)

    rows = [row(*mark) for mark in marks]
    # The margin holds the bouts that reach into the batch, and those they follow.
    return [
        (slice(max(rows[i] - 4, 0), rows[i + 1] + 1), marks[i], marks[i + 1])
        for i in range(len(marks) - 1)
    ]


def _tally_batch(observed: Observed, plan: Plan, batch: Any) -> Any:
    """Return a batch's `Tally` and `Trail`, or None if nothing in it is kept."""
    rows, low, high = batch
    bouts = observed.bouts.take(rows)
    states = len(observed.states)
    before = np.roll(bouts.state, 1)
    source = np.where(bouts.joined & (before != bouts.state), before, -1)
    pieces = Segments(bouts.subject, *bouts[1:], source)

    pieces, window, _ = _split_evenly(pieces, 0.0, plan.window, observed.rounding)
    subject = pieces.cell
    keep = _from(subject, window, low) & ~_from(subject, window, high)
    hour = np.zeros(len(window), np.int64)
    if np.isfinite(plan.tick):
        # Clocks change by whole hours, so the hours' edges keep their phase.
        phase = plan.clock.time_of_day(observed.origins[subject], 0.0) % HOUR
        phase /= plan.clock.seconds or np.nan
        pieces, _, parent = _split_evenly(pieces, phase, plan.tick, observed.rounding)
        subject, window, keep = pieces.cell, window[parent], keep[parent]
        inside = pieces.start + np.maximum(
            pieces.length / 2, observed.rounding[subject]
        )
        clock = plan.clock.time_of_day(observed.origins[subject], inside) / HOUR
        if plan.hours is not None:
            opens, closes = plan.hours
            keep &= (clock - opens) % 24 < ((closes - opens) % 24 or 24)
        hour = clock.astype(np.int64) % 24 * plan.hourly

    is_new = np.append(True, (np.diff(subject) != 0) | (np.diff(window) != 0))
    key = np.cumsum(is_new) * 24 + hour
    keep &= np.bincount(key, pieces.length * keep)[key] > 0
    if not keep.any():
        return None
    joined = pieces.joined & np.append(False, keep[:-1] & (np.diff(key) == 0))
    order = np.flatnonzero(keep)
    order = order[np.argsort(key[order], kind="stable")]
    is_new = np.append(True, np.diff(key[order]) != 0)
    heads = order[is_new]
    segments = pieces._replace(joined=joined).take(order)
    segments = segments._replace(cell=np.cumsum(is_new) - 1)

    exposure, transitions = count(segments, len(heads), states)
    visits, complete = _visits(segments, len(heads), states)
    logit_var, log_rate_var = estimate(
        segments, exposure, transitions, visits, plan.cov_type, plan.blocks
    )
    keys = subject[heads].astype(np.int64), window[heads] + 1, hour[heads]
    sizes = np.bincount(segments.cell)
    return (
        Tally(*keys, exposure, visits, complete, transitions, logit_var, log_rate_var),
        Trail(sizes, segments.length, segments.state, segments.source),
    )


def _from(subject: Any, window: Integers, mark: tuple[int, int]) -> Any:
    return (subject > mark[0]) | ((subject == mark[0]) & (window >= mark[1]))


def _split_evenly(
    pieces: Segments, phase: Any, width: float, rounding: Floats
) -> tuple[Segments, Integers, Integers]:
    """Split where age + phase is a multiple of width; return each slot and parent."""
    start, slack = pieces.start + phase, rounding[pieces.cell]
    first = np.floor((start + slack) / width).astype(np.int64)
    last = np.ceil((start + pieces.length - slack) / width).astype(np.int64) - 1
    cuts = np.maximum(last - first, 0)
    cut = np.repeat(np.arange(len(cuts)), cuts)
    nth = np.arange(len(cut)) - np.repeat(np.cumsum(cuts) - cuts, cuts) + 1
    pieces, parent = split(pieces, cut, (first[cut] + nth) * width - start[cut])
    slot = (first - np.cumsum(cuts + 1) + cuts + 1)[parent] + np.arange(len(parent))
    return pieces, slot, parent


def _visits(segments: Segments, cells: int, states: int) -> tuple[Integers, Integers]:
    """Count all bouts, and those whose start and end were both seen in the cell."""
    heads = np.flatnonzero(~segments.joined | (segments.source >= 0))
    entered = segments.joined[heads]
    complete = entered & np.append(entered[1:], False)
    index = segments.cell[heads] * states + segments.state[heads]
    return (
        np.bincount(index, minlength=cells * states).reshape(cells, states),
        np.bincount(index[complete], minlength=cells * states).reshape(cells, states),
    )
