"""A column's values by subject and time, and the sample in which they are judged."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ....core import tables
from ....core.tables import Booleans, Floats, Integers

# So many rows show what a column is, and a larger table then costs no more.
_SAMPLE_ROWS, _LEAST_SUBJECTS = 20_000, 20
# Single precision, and the six digits of "%g", lose up to this share of a value.
_SINGLE = 1e-6
# Months and years of unequal length bend a line by less than this share of its rise.
_CALENDAR = 1e-3
# As shares of the gap between visits: a step of time that is too fine to be planned,
# and the coarsest that can be a rounding.
_FINE_STEP, _COARSE_STEP = 0.02, 0.25
_NEXT_STEP = 1.5  # times closer than so many steps are neighbors on the grid
_MOST_DECIMALS = 8  # a value that needs more is taken to be exact


@dataclass(frozen=True)
class History:
    """The rows that have a time and a value, in order of subject and time."""

    subject: Integers
    time: Floats
    value: Floats
    subjects: int  # with those that have no such row

    @classmethod
    def of(cls, row_start: Integers, time: Floats, value: Floats) -> "History":
        """Return the history of a panel's rows, among which NaN is missing."""
        count = len(row_start) - 1
        subject = np.repeat(np.arange(count), np.diff(row_start))
        known = ~(np.isnan(time) | np.isnan(value))
        whole = cls(subject, time, value, count)
        return whole if known.all() else whole.where(known)

    def where(self, kept: Booleans) -> "History":
        """Return some of the rows."""
        return History(
            self.subject[kept], self.time[kept], self.value[kept], self.subjects
        )

    @cached_property
    def starts(self) -> Integers:
        """The first row of each subject that has one."""
        return np.flatnonzero(np.append(True, self.subject[1:] != self.subject[:-1]))[
            : len(self.subject)
        ]

    @cached_property
    def onward(self) -> Booleans:
        """For each row but the last, whether the next is its subject's, and later."""
        return (self.subject[1:] == self.subject[:-1]) & (np.diff(self.time) > 0)

    @cached_property
    def moves(self) -> Floats:
        """The sizes of the changes from one visit to the next, where there are any."""
        changes = np.abs(np.diff(self.value)[self.onward])
        return changes[changes > 0]

    @cached_property
    def gap(self) -> float:
        """The median time between visits, or 0."""
        gaps = np.diff(self.time)[self.onward]
        return float(np.median(gaps)) if len(gaps) else 0.0

    def reduce(self, how: np.ufunc, values: Floats) -> Floats:
        """Return a sum or an extreme for each subject: NaN for one with no row."""
        result = np.full(self.subjects, np.nan)
        result[self.subject[self.starts]] = how.reduceat(values, self.starts)
        return result

    def first(self, values: Floats) -> Floats:
        """Return each subject's first value: NaN for one with no row."""
        result = np.full(self.subjects, np.nan)
        result[self.subject[self.starts]] = values[self.starts]
        return result

    def spread(self, values: Floats) -> Floats:
        """Return the range of each subject's values."""
        return self.reduce(np.maximum, values) - self.reduce(np.minimum, values)

    def own_slopes(self) -> tuple[Floats, Floats]:
        """Return each subject's least-squares slope, NaN if none, and its weight."""
        time = self.time - self.first(self.time)[self.subject]
        counts = np.bincount(self.subject, minlength=self.subjects)
        time -= (self.reduce(np.add, time) / np.maximum(counts, 1))[self.subject]
        rise = self.value - self.first(self.value)[self.subject]
        weight = np.nan_to_num(self.reduce(np.add, time**2))
        divisor = np.where(weight > 0, weight, np.nan)
        return self.reduce(np.add, time * rise) / divisor, weight

    @cached_property
    def time_step(self) -> float:
        """The step to which the times seem to be rounded, or 0.

        Times that are planned, as whole days or half years are, have not been rounded.
        """
        step = resolution(self.time)
        if step <= _FINE_STEP * self.gap or (step < 1 and not self.gap):
            return step
        is_dense = np.diff(np.unique(self.time)).min() < _NEXT_STEP * step
        return step if is_dense and step <= _COARSE_STEP * self.gap else 0.0

    def rounding(self, slope: float, time_step: float) -> float:
        """Return how wide a band rounding can make of a line with some slope."""
        return (
            resolution(self.value)
            + abs(slope) * (time_step + _CALENDAR * np.ptp(self.time))
            + _SINGLE * np.abs(self.value).max()
        )


class Sample:
    """Subjects spread over a sorted table: all of them, unless it is large.

    Parameters
    ----------
    time : Series
        The times as numbers, under the name of their column.
    markers : collection of str
        The columns of the measurements.
    candidates : collection of str
        The columns that may explain another, in order of preference.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        row_start: Integers,
        time: pd.Series,
        markers: Collection[Any],
        candidates: Collection[Any],
    ) -> None:
        counts = np.diff(row_start)
        every = max(min(len(frame) // _SAMPLE_ROWS, len(counts) // _LEAST_SUBJECTS), 1)
        rows: Any = slice(None)
        if every > 1:
            chosen = np.arange(len(counts)) % every == 0
            rows, counts = np.flatnonzero(np.repeat(chosen, counts)), counts[chosen]
        self._frame, self._candidates = frame.iloc[rows], candidates
        self._markers = sorted(markers)
        self._row_start = np.append(0, np.cumsum(counts))
        self._time, self.time_name = time.to_numpy()[rows], time.name

    def history(self, name: Any, labeled: bool) -> History:
        """Return a column's numbers, or codes for its labels."""
        column = tables.column(self._frame, name)
        if labeled:
            values = np.where(tables.missing(column), np.nan, pd.factorize(column)[0])
        else:
            values = tables.numbers(column, allow_missing=True)
        return History.of(self._row_start, self._time, values)

    def without_repeats(self, history: History) -> History:
        """Return one row a visit, and one copy of a subject that was resampled.

        Copies agree with each other whatever the column is, which is no evidence.
        """
        is_new_visit = np.append(True, history.onward)
        is_new_visit[history.starts] = True
        return history.where(is_new_visit & ~self._is_copy[history.subject])

    @cached_property
    def _is_copy(self) -> Booleans:
        """Mark each subject whose times and measurements are an earlier one's."""
        rows = pd.util.hash_pandas_object(self._frame[self._markers], index=False)
        rows = pd.util.hash_array(rows.to_numpy() ^ pd.util.hash_array(self._time))
        return pd.Index(np.add.reduceat(rows, self._row_start[:-1])).duplicated()

    @cached_property
    def fixed(self) -> dict[Any, pd.Series]:
        """The columns that have one value a subject, as numbers where they are."""
        first = self._row_start[:-1]
        found = {}
        for name in self._candidates:
            # A column that the model does not use may hold anything, such as lists.
            with suppress(ValueError, TypeError):
                column = tables.column(self._frame, name)
                codes = pd.factorize(column)[0]
                own = np.repeat(codes[first], np.diff(self._row_start))
                if codes.max() > 0 and np.array_equal(codes, own):
                    found[name] = values = column.iloc[first].reset_index(drop=True)
                    pd.to_numeric(values)  # fails at once on labels, which stay
                    found[name] = pd.Series(tables.numbers(values, allow_missing=True))
        return found


def resolution(values: Floats) -> float:
    """Return the last decimal place of the largest values, or 0 if they are exact.

    They are the coarsest if significant digits were kept, of which there are at least
    three. So 10, 20 and 30 are given to 1.
    """
    sizes = np.abs(values[:: 1 + len(values) // _SAMPLE_ROWS])
    power = int(np.floor(np.log10(max(sizes.max(), 1e-300))))
    largest = sizes[sizes >= 10.0**power]
    for digits in range(min(2 - power, 0), _MOST_DECIMALS + 1):
        if np.allclose(largest.round(digits), largest, rtol=1e-12, atol=0):
            return 10.0**-digits
    return 0.0
