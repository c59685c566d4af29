"""Refuse logs that would pass for logs of states: counts, and point events."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from ..core.tables import Floats, Integers
from ..exceptions import DataError
from .records import Log, stretches
from .segments import Bouts

COUNT_EVENTS = (
    "A point event, such as a lever press, takes no time and so has no fraction. "
    "Count such rows by subject and window with pd.crosstab, with 0 for a window "
    "that has none, and model the counts with JointModel's family='poisson'."
)

FEWEST_ROWS = 30  # fewer show no shape
FEWEST_EVENTS = 3  # one or two bouts of a state may have been rounded to nothing
SAMPLE = 10_000  # bouts, to tell whether all have one length
ONE_LENGTH, MOST_BOUTS = 0.05, 0.9  # they have, if most are within this share of it
MANY_INTERVALS = 20  # a subject: so many gaps are no accidents of recording
MANY_VALUES = 20  # few lists of behaviors are longer
FLEETING = 2  # rows: a count changes at almost every one, and a state lasts
RARE_ROWS, RARE_SHARE = 30, 1e-3  # the largest count of a sample is below one of these
WIDEST_STEP = 3  # counts skip few values, and codes may leap to 99


def refuse_counts(
    log: Log, bouts: Bouts, frame: Floats, column: Hashable, unobserved: list[Any]
) -> None:
    """Refuse a column of numbers that behave as amounts, and not as codes."""
    codes = np.flatnonzero(~log.states.isin(unobserved))
    labels = log.states[codes].astype(str)
    values = pd.to_numeric(labels, errors="coerce").to_numpy(float)
    if len(values) < 3 or np.isnan(values).any():
        return
    is_measured = len(values) > MANY_VALUES and (values % 1 != 0).any()
    if is_measured or _are_counts(
        np.sort(values), codes[values.argsort()], bouts, frame
    ):
        raise DataError(
            f"Column {column!r} looks like counts or measurements, not states: it has "
            f"{len(values)} values from {values.min():g} to {values.max():g}. Make "
            f"states of them, as in log[{column!r}] > 0, or sum them by subject and "
            "window and model the sums. If they are codes of behaviors, list them in "
            "states=."
        )


def _are_counts(values: Floats, codes: Integers, bouts: Bouts, frame: Floats) -> bool:
    """Tell whether states, by value, are fleeting, and many or ever rarer."""
    step = frame[bouts.subject]
    if np.isnan(frame).all():  # bouts of one length are the bins of a counter
        lengths = bouts.length[:: 1 + len(step) // SAMPLE]
        step[:] = np.median(lengths)
        if np.isclose(lengths, step[0], rtol=ONE_LENGTH).mean() < MOST_BOUTS:
            return False
    if not step.all():
        return False
    is_new = np.diff(bouts.state, prepend=-1) != 0
    # Rows with no label have state -1.
    rows = np.bincount(bouts.state + 1, bouts.length / step)[codes + 1]
    runs = np.bincount(bouts.state + 1, is_new)[codes + 1]
    # The least value is left out, since counts stay at zero for long.
    if rows.sum() < FEWEST_ROWS or rows[1:].sum() >= FLEETING * runs[1:].sum():
        return False
    largest = rows[-max(len(rows) // 3, 1) :]
    is_rare = rows[-1] <= max(RARE_ROWS, RARE_SHARE * rows.sum())
    thins_out = is_rare and largest.mean() < rows.mean() / 2
    steps = np.diff(values)
    is_scale = steps.mean() <= WIDEST_STEP * np.median(steps)
    return len(codes) > MANY_VALUES or (thins_out and is_scale)


def refuse_timeless_labels(log: Log, column: Hashable) -> None:
    """Refuse labels whose rows never last, in a log of bouts."""
    rows, lasting = np.zeros((2, len(log.states) + 1))
    for blocks in log.blocks:
        for records in stretches(blocks):
            codes = records.states + 1
            rows += np.bincount(codes, minlength=len(rows))
            lasting[codes[records.lengths > 0]] = 1
        rows[codes[-1]] -= 1  # a last bout may be open
    timeless = ((rows >= FEWEST_EVENTS) & (lasting == 0))[1:]
    if timeless.any():
        others = "" if timeless.all() else " Summarize the other rows without them."
        raise DataError(
            f"Column {column!r} has labels whose rows have no duration: "
            f"{log.states[timeless].tolist()}. {COUNT_EVENTS}{others}"
        )


def refuse_lone_label(log: Log, bouts: Bouts, column: Hashable) -> None:
    """Refuse frames in bursts that all have one label: they are its occurrences."""
    intervals = (~bouts.joined).sum()
    if len(log.states) == 1 and intervals > MANY_INTERVALS * len(log.subjects):
        raise DataError(
            f"Column {column!r} has the one label {log.states.tolist()[0]!r}, with "
            f"many gaps between its rows. {COUNT_EVENTS} If the rows are frames, list "
            "the behaviors in states=."
        )


def refuse_isolated_bouts(log: Log, bouts: Bouts) -> None:
    """Refuse many bouts of which none touches the next."""
    if len(bouts.start) > MANY_INTERVALS * len(log.subjects) and not bouts.joined.any():
        raise DataError(
            "No bout starts where the one before ends, so no transition can be "
            "counted. Check the unit of the durations. If the subject was watched in "
            "the pauses, add rows for them, or give max_gap= to bridge short ones; if "
            f"it was not, give max_gap=0. {COUNT_EVENTS}"
        )
