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
from ..core.tables import Booleans, Floats, Integers
from ..exceptions import DataError, SizeError
from .bouts import Observed
from .cells import Tally
from .clock import HOUR, Clock
from .dispersion import apply_dispersions
from .renewal import Trail
from .segments import Bouts, Segments, count, enumerate_parts, split
from .variances import MAX_ENTRIES, estimate

MAX_CELLS = 5_000_000
# Against that limit, a split at the clock costs a tenth of a cell. Windows far from
# the origin lose precision even if few are observed, so they count too.
TICKS_A_CELL, SKIPPED_A_CELL = 10, 1e5

# A batch is sized by its memory, in units of one segment's.
BATCH = 100_000
ENTRIES_A_SEGMENT, LEAST_CELL_COST = 4, 10  # a cell has states**2 entries
BLOCK_ENTRIES_A_SEGMENT = 20  # so has an observation interval, of several bouts
MARGIN = 4  # the bouts before a batch: those that reach into it, and those they follow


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

    @property
    def cell_width(self) -> float:
        """The shortest stretch of time at whose edges a new cell may begin."""
        return min(self.window, self.tick) if self.hourly else self.window


class _Batch(NamedTuple):
    """One task: it counts the cells from `low` up to `high`, as (subject, window)."""

    rows: slice  # the bouts that it needs
    low: tuple[int, int]
    high: tuple[int, int]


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


def _cells_added(bouts: Bouts, plan: Plan) -> Floats:
    """Return the cells that each bout reaches, and the one before it does not."""
    width = plan.cell_width
    first = np.floor(bouts.start / width)
    last = np.maximum(np.ceil((bouts.start + bouts.length) / width) - 1, first)
    cells = last - first
    cells[1:] += (first[1:] != last[:-1]) | (bouts.subject[1:] != bouts.subject[:-1])
    return cells


def _check_size(bouts: Bouts, cells: Floats, plan: Plan, states: int) -> None:
    """Refuse too many cells, before any is made."""
    farthest = np.ceil((bouts.start + bouts.length).max() / plan.cell_width) - 1
    ticks = bouts.length.sum() / plan.tick
    size = max(cells.sum() + 1, farthest / SKIPPED_A_CELL, ticks / TICKS_A_CELL)
    most = min(MAX_CELLS, MAX_ENTRIES // states**2)
    if size > most:
        raise SizeError(
            f"The log comes to about {size:.3g} windows or hours, and the limit for "
            f"{states} states is {most:,}. Is window={plan.window:g} in the units of "
            "the log's times, and are the durations?"
        )


def _batches(bouts: Bouts, plan: Plan, states: int) -> list[_Batch]:
    """Divide the bouts into tasks of about equal memory, or refuse too many cells."""
    cells = _cells_added(bouts, plan)
    _check_size(bouts, cells, plan, states)
    bout_cost = 1 + (plan.blocks == "intervals") * states**2 / BLOCK_ENTRIES_A_SEGMENT
    cell_cost = max(states**2 / ENTRIES_A_SEGMENT, LEAST_CELL_COST)
    work = np.cumsum(bout_cost + cells * cell_cost + bouts.length / plan.tick)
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
    return [
        _Batch(slice(max(rows[i] - MARGIN, 0), rows[i + 1] + 1), marks[i], marks[i + 1])
        for i in range(len(marks) - 1)
    ]


def _tally_batch(
    observed: Observed, plan: Plan, batch: _Batch
) -> tuple[Tally, Trail] | None:
    """Count a batch's cells, or return None if nothing in it is kept."""
    pieces, window, keep = _split_at_windows(observed, plan, batch)
    hour = np.zeros(len(window), np.int64)
    if np.isfinite(plan.tick):
        pieces, parent, clock = _split_at_clock(pieces, observed, plan)
        window, keep = window[parent], keep[parent]
        if plan.hours is not None:
            opens, closes = plan.hours
            keep &= (clock - opens) % 24 < ((closes - opens) % 24 or 24)
        hour = clock.astype(np.int64) % 24 * plan.hourly
    gathered = _gather_by_cell(pieces, window, hour, keep)
    if gathered is None:
        return None
    segments, heads = gathered

    states = len(observed.states)
    exposure, transitions = count(segments, len(heads), states)
    visits, complete = _visits(segments, len(heads), states)
    logit_var, log_rate_var = estimate(
        segments, exposure, transitions, visits, plan.cov_type, plan.blocks
    )
    keys = pieces.cell[heads].astype(np.int64), window[heads] + 1, hour[heads]
    sizes = np.bincount(segments.cell)
    return (
        Tally(*keys, exposure, visits, complete, transitions, logit_var, log_rate_var),
        Trail(sizes, segments.length, segments.state, segments.source),
    )


def _split_at_windows(
    observed: Observed, plan: Plan, batch: _Batch
) -> tuple[Segments, Integers, Booleans]:
    """Return pieces of bouts, their windows from 0, and which are the batch's own.

    Until `_gather_by_cell`, a piece's ``cell`` is its subject.
    """
    bouts = observed.bouts.take(batch.rows)
    before = np.roll(bouts.state, 1)
    source = np.where(bouts.joined & (before != bouts.state), before, -1)
    pieces = Segments(bouts.subject, *bouts[1:], source)
    pieces, window, _ = _split_evenly(pieces, 0.0, plan.window, observed.rounding)
    subject = pieces.cell
    is_own = _from(subject, window, batch.low) & ~_from(subject, window, batch.high)
    return pieces, window, is_own


def _split_at_clock(
    pieces: Segments, observed: Observed, plan: Plan
) -> tuple[Segments, Integers, Floats]:
    """Return finer pieces, the row that each came from, and its hour of the day."""
    # Clocks change by whole hours, so the hours' edges keep their phase.
    phase = plan.clock.time_of_day(observed.origins[pieces.cell], 0.0) % HOUR
    phase /= plan.clock.seconds or np.nan
    pieces, _, parent = _split_evenly(pieces, phase, plan.tick, observed.rounding)
    subject = pieces.cell
    inside = pieces.start + np.maximum(pieces.length / 2, observed.rounding[subject])
    clock = plan.clock.time_of_day(observed.origins[subject], inside) / HOUR
    return pieces, parent, clock


def _gather_by_cell(
    pieces: Segments, window: Integers, hour: Integers, keep: Booleans
) -> tuple[Segments, Integers] | None:
    """Sort the kept pieces into the cells that have any time, if there are such.

    Also return the row in `pieces` of each cell's first.
    """
    is_new = np.append(True, (np.diff(pieces.cell) != 0) | (np.diff(window) != 0))
    key = np.cumsum(is_new) * 24 + hour
    keep = keep & (np.bincount(key, pieces.length * keep)[key] > 0)
    if not keep.any():
        return None
    joined = pieces.joined & np.append(False, keep[:-1] & (np.diff(key) == 0))
    order = np.flatnonzero(keep)
    order = order[np.argsort(key[order], kind="stable")]
    is_new = np.append(True, np.diff(key[order]) != 0)
    segments = pieces._replace(joined=joined).take(order)
    return segments._replace(cell=np.cumsum(is_new) - 1), order[is_new]


def _from(subject: Any, window: Integers, mark: tuple[int, int]) -> Booleans:
    """Mark the cells at or after a subject and window."""
    return (subject > mark[0]) | ((subject == mark[0]) & (window >= mark[1]))


def _split_evenly(
    pieces: Segments, phase: Any, width: float, rounding: Floats
) -> tuple[Segments, Integers, Integers]:
    """Split where age + phase is a multiple of width; return each slot and parent."""
    start, slack = pieces.start + phase, rounding[pieces.cell]
    first = np.floor((start + slack) / width).astype(np.int64)
    last = np.ceil((start + pieces.length - slack) / width).astype(np.int64) - 1
    cuts = np.maximum(last - first, 0)
    cut, nth = enumerate_parts(cuts)
    pieces, parent = split(pieces, cut, (first[cut] + nth + 1) * width - start[cut])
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
