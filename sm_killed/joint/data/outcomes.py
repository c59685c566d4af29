"""Read when and how each subject's follow-up began and ended."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...core import tables
from ...core.tables import Floats, Integers
from ...exceptions import DataError
from .time_axis import TimeAxis


@dataclass(frozen=True)
class Outcomes:
    """One value a subject. An event fell in ``(lower, duration]``, or at both."""

    entry: Floats
    lower: Floats
    duration: Floats
    cause: Integers  # -1 for a censored subject

    def take(self, subjects: Integers) -> "Outcomes":
        """Return the outcomes of some subjects."""
        return Outcomes(*(values[subjects] for values in vars(self).values()))


@dataclass
class OutcomeColumns:
    """The user's keywords that describe the outcome."""

    duration: Any = None
    event: Any = None
    entry: Any = None
    bounds: Any = None
    interval: float | None = None
    causes: Any = None

    def __post_init__(self) -> None:
        if (self.duration is None) == (self.bounds is None):
            raise TypeError("Give either duration= or, for intervals, bounds=.")
        if self.bounds is not None:
            if isinstance(self.bounds, str) or len(self.bounds) != 2:
                raise TypeError("bounds= names two columns: lower and upper.")
            if self.interval is not None:
                raise TypeError("Give either bounds= or interval=, not both.")
            self.bounds = list(self.bounds)
        if self.interval is not None and not 0 < self.interval < np.inf:
            raise ValueError("interval= is a width, above zero.")
        if not (self.causes is None or isinstance(self.causes, str)):
            self.causes = list(self.causes)
            if len(set(self.causes)) < len(self.causes):
                raise ValueError("causes= lists each label once.")
            if self.event is None:
                raise TypeError("With causes= as labels, event= names their column.")

    @property
    def names(self) -> list[Any]:
        """The columns that the keywords name."""
        cause = self.causes if isinstance(self.causes, str) else None
        named = [self.duration, self.event, self.entry, cause, *(self.bounds or ())]
        return [name for name in named if name is not None]


def constant_within(
    values: pd.Series, read: Any, codes: Integers, first: Integers, who: Any
) -> Any:
    """Return one value a subject, from a column that must not vary within one."""
    each = read[first]
    differs = (each[codes] != read).reshape(len(read), -1).any(axis=1)
    remedy = "Give each subject one value, the same on all of its rows."
    tables.refuse(values, differs, "differs within a subject", remedy, who)
    return each


def read_outcomes(
    frame: pd.DataFrame,
    columns: OutcomeColumns,
    codes: Integers,
    first: Integers,
    who: Any,
    axis: TimeAxis,
    known: list[Any] | None,
) -> tuple[Outcomes, list[Any]]:
    """Return the outcomes, and the causes' labels: `known`, or those in the table."""

    def per_subject(name: Any, read: Callable[[pd.Series], Any]) -> Any:
        values = tables.column(frame, name)
        return constant_within(values, read(values), codes, first, who)

    def times(values: pd.Series) -> Floats:
        result = tables.numbers(values, who, nonnegative=True)
        axis.check(values, result, who)
        return result

    def open_ended(values: pd.Series) -> Floats:
        result = tables.numbers(values, who, allow_missing=True, allow_infinite=True)
        return np.where(np.isnan(result), np.inf, result)

    def refuse(name: Any, bad: Any, problem: str, remedy: str) -> None:
        if bad.any():
            tables.refuse(tables.column(frame, name), bad[codes], problem, remedy, who)

    died = np.ones(len(first), dtype=bool)
    if columns.event is not None and not isinstance(columns.causes, list):
        died = per_subject(columns.event, lambda v: tables.indicator(v, who))
    if columns.bounds is None:
        end = columns.duration
        duration = per_subject(end, times)
        lower = np.maximum(duration - (columns.interval or 0), 0)
    else:
        start, end = columns.bounds
        lower, duration = per_subject(start, times), per_subject(end, open_ended)
        refuse(end, duration < lower, f"is below {start!r}", "Check their order.")
        if columns.event is not None and not isinstance(columns.causes, list):
            remedy = "An event needs an upper bound."
            refuse(end, died & np.isinf(duration), "is open", remedy)
        died = died & np.isfinite(duration)

    cause, labels = np.where(died, 0, -1), [None]
    if columns.causes is not None:
        listed = isinstance(columns.causes, list)
        values = tables.column(frame, columns.event if listed else columns.causes)
        known = columns.causes if listed else known
        by_row, labels = _read_causes(values, died[codes], columns, known, who)
        cause = constant_within(values, by_row, codes, first, who)
    if columns.bounds is not None:
        duration = np.where(cause >= 0, duration, lower)
    lower = np.where(cause >= 0, lower, duration)

    entry = np.zeros(len(first))
    remedy = "Time counts from each subject's origin, and an event comes after it."
    refuse(end, (cause >= 0) & (duration == 0), "has an event at time 0", remedy)
    if columns.entry is not None:
        entry = per_subject(columns.entry, times)
        late = (entry > duration) | ((entry == duration) & (cause >= 0))
        remedy = "A subject is alive at entry, on the same clock as its duration."
        refuse(columns.entry, late, f"is not before {end!r}", remedy)
    axis.check_total(duration, end)
    return Outcomes(entry, np.maximum(lower, entry), duration, cause), labels


def _read_causes(
    values: pd.Series, died: Any, columns: OutcomeColumns, known: Any, who: Any
) -> tuple[Integers, list[Any]]:
    listed = isinstance(columns.causes, list)
    if not listed and columns.event is None and columns.bounds is None:
        try:
            died = tables.numbers(values, who) != 0
        except DataError as error:
            raise DataError(
                f"Column {values.name!r} does not show who is censored. Code censoring "
                f"as 0, or give event={values.name!r} and causes=[the events' labels]."
            ) from error
    codes, found = tables.labels(values[died], who[died])
    labels = found.tolist() if known is None else known
    cause = np.full(len(values), -1)
    cause[died] = pd.Index(labels).get_indexer(found)[codes]
    # With listed causes, one other label marks censoring.
    if len(set(found) - set(labels)) > listed:
        remedy = f"The causes are {labels}; mark all censoring with one label."
        tables.refuse(values, died & (cause < 0), "has other labels", remedy, who)
    return cause, labels
