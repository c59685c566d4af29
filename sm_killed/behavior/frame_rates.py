"""Find the time between each subject's frames, or that its rows are not frames."""

import numpy as np
from numpy.typing import NDArray

from ..core.tables import Floats
from ..exceptions import DataError
from . import misreadings
from .records import STRETCH, Log, stretches

# The first rows of a subject, which show its frame rate. They lie in its first stretch
# however the log is cut into pieces.
SAMPLE = STRETCH // 10
FEWEST_STEPS = 3  # fewer may be alike by chance
JITTER = 0.25  # steps within this share of each other are alike
# Gaps only lengthen steps, so the period is sought at these eighths of their order.
EIGHTHS = np.array([1, 2, 4])

# The share of steps that must be alike for rows to be frames. More is asked where the
# states suggest something else: a change at almost every row, as in a log of bouts,
# or almost as often as by chance, as among point events.
EVEN_FRAMES, EVEN_IF_EVENTS, EVEN_IF_BOUTS = 0.3, 0.6, 0.8
ALMOST_EVERY_ROW, ALMOST_BY_CHANCE = 0.95, 0.8


def frame_periods(log: Log, max_gap: float | None) -> Floats:
    """Return each subject's time between frames, or 0 if its rows are not frames."""
    periods = np.full(len(log.subjects), np.nan)
    sure = np.zeros(len(log.subjects), bool)
    for index, blocks in enumerate(log.blocks):
        times, states, _ = next(stretches(blocks))
        steps = np.diff(times[:SAMPLE]) / log.clock.scale
        if not len(steps := steps[steps > 0]):
            continue
        usual, even = _usual_steps(steps)
        # The mean undoes rounding: steps of 33, 33 and 34 ms are 30 frames a second.
        periods[index], sure[index] = usual.mean(), len(usual) >= FEWEST_STEPS
        if len(steps) >= FEWEST_STEPS and even < _least_even(states[:SAMPLE], log):
            if max_gap is None:
                raise DataError(
                    f"The times of subject {log.subjects[index]} are too uneven for "
                    "frames. For one row a bout, give duration= or end=. If each row "
                    "lasts until the next, give max_gap=np.inf. If many frames were "
                    "lost, give max_gap=, the longest step that is no gap. "
                    + misreadings.COUNT_EVENTS
                )
            periods[index], sure[index] = 0.0, True
    return _fill_unsure(periods, sure)


def _usual_steps(steps: Floats) -> tuple[Floats, float]:
    """Return the steps that round to one period, and the share within its jitter."""
    ordered = np.sort(steps)
    candidates = ordered[(len(steps) - 1) * EIGHTHS // 8]
    low, high = np.searchsorted(ordered, np.outer([1 - JITTER, 1 + JITTER], candidates))
    best = np.argmax(high - low)
    usual = ordered[np.abs(ordered / candidates[best] - 1) < 0.5]
    return usual, (high - low)[best] / len(steps)


def _least_even(states: NDArray[np.int16], log: Log) -> float:
    """Return the share of steps that must be alike, for these rows to be frames."""
    changes = np.mean(np.diff(states) != 0)
    if changes > ALMOST_EVERY_ROW:
        return EVEN_IF_BOUTS
    # A behavior lasts from frame to frame. Events follow each other as if by chance.
    by_chance = 1 - np.sum((np.bincount(states + 1) / len(states)) ** 2)
    is_random = changes > ALMOST_BY_CHANCE * by_chance or len(log.states) == 1
    if is_random and len(states) >= misreadings.FEWEST_ROWS:
        return EVEN_IF_EVENTS
    return EVEN_FRAMES


def _fill_unsure(periods: Floats, sure: NDArray[np.bool_]) -> Floats:
    """Give the subjects with too few frames the period of the others."""
    if sure.any():
        return np.where(sure, periods, np.median(periods[sure]))
    if np.isnan(periods).all():
        raise DataError(
            "No subject has two frames, so the frame rate is unknown. For one row a "
            "bout, give duration= or end=."
        )
    return np.full(len(periods), np.nanmin(periods))
