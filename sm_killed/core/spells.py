"""Who was at risk when, and how each spell ended: the one reader of follow-up.

A spell is a stretch of time in which a subject was seen to be at risk. It begins at
entry, and ends in an event or in censoring. `read_spells` checks each spell by itself,
and `order_spells` checks a subject's spells against each other.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ..exceptions import DataError
from . import tables
from .tables import Booleans, Floats, Integers

# The share of an event's interval that lies after the recorded time.
ALIGN = {"end": 0.0, "center": 0.5, "start": 1.0}

# Times that were computed to meet may miss by this share, from rounding in arithmetic.
_ROUNDING = 1e-9

# Bounds that differ by this share, in their last digits, are one exact time.
_LAST_DIGITS = 1e-14

# Marks an empty cell. No time is negative, and NaN would not equal itself.
_UNKNOWN = -1.0

_NO_TIME_AT_RISK = (
    "An event needs some time at risk. If times are rounded down, give the end of each "
    "interval, or in a frailty model say so with interval= and align='start'."
)


@dataclass(frozen=True)
class Spells:
    """When some spells began and ended, and how.

    Attributes
    ----------
    entry : ndarray
    lower, duration : ndarray
        An event fell in ``(lower, duration]``. They are equal for an event whose time
        is exact, and for censoring. Always ``entry <= lower <= duration``.
    cause : ndarray
        The cause of the event, from 0, or -1 for censoring.
    """

    entry: Floats
    lower: Floats
    duration: Floats
    cause: Integers

    def take(self, positions: Integers) -> Self:
        """Return some of the spells."""
        return type(self)(*(values[positions] for values in vars(self).values()))


@dataclass(frozen=True)
class SpellColumns:
    """A table's columns of follow-up, under the keywords that users give them.

    Attributes
    ----------
    duration : Series, optional
        The time of the event or of censoring. Beside `bounds` it is optional, and gives
        only the time of a spell that `event` marks as censored.
    event : Series, optional
        1 for an event. Left out, every spell that is not open ends in one.
    entry : Series, optional
    bounds : pair of Series, optional
        Each event fell in ``(lower, upper]``. A spell whose upper bound is missing or
        infinite is open: it is censored at the lower one.
    causes : Series or list, optional
        The column of each event's cause, or the labels in `event` that are events.
    interval : float, optional
        Each event fell in an interval of this width.
    align : {"end", "center", "start"}
        Where in that interval `duration` lies.
    """

    duration: pd.Series | None = None
    event: pd.Series | None = None
    entry: pd.Series | None = None
    bounds: tuple[pd.Series, pd.Series] | None = None
    causes: pd.Series | list[Any] | None = None
    interval: float | None = None
    align: str = "end"

    def __post_init__(self) -> None:
        tables.choice("align", self.align, ALIGN)
        is_aligned = self.align != "end"
        if self.bounds is not None and (self.interval is not None or is_aligned):
            raise ValueError("Give bounds= or interval=, not both.")
        if self.interval is None and is_aligned:
            raise ValueError(f"align={self.align!r} needs interval=, the width.")
        if self.interval is not None and not 0 < self.interval < np.inf:
            raise ValueError(f"interval={self.interval} must be a positive width.")

    @property
    def indicator(self) -> pd.Series | None:
        """The column of 0 and 1 that marks events, if there is one."""
        return None if isinstance(self.causes, list) else self.event

    @property
    def end(self) -> pd.Series:
        """The column that says by when an event had happened."""
        end = self.duration if self.bounds is None else self.bounds[1]
        assert end is not None
        return end


@dataclass(frozen=True)
class SpellRows:
    """How a table's rows hold spells: one each, or one repeated on a subject's visits.

    Attributes
    ----------
    who : array_like, optional
        The subject of each row, for errors to name.
    spell, first : ndarray, optional
        Where spells are repeated: the spell of each row, and the first row of each.
    """

    who: Any = None
    spell: Integers | None = None
    first: Integers | None = None

    def by_spell(self, column: pd.Series, values: np.ndarray) -> np.ndarray:
        """Return one value a spell, from the `values` read from a column's rows."""
        if self.spell is None or self.first is None:
            return values
        return constant_within(column, values, self.spell, self.first, self.who)

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """Return one value a row, from one a spell."""
        return values if self.spell is None else values[self.spell]

    def times(self, column: pd.Series, blank: float | None = None) -> Floats:
        """Read each spell's time. An empty cell is refused, or else means `blank`."""
        times = tables.numbers(
            column,
            self.who,
            allow_missing=blank is not None,
            allow_infinite=blank == np.inf,
            nonnegative=True,
        )
        if blank is not None and np.isnan(times).any():
            times = np.where(np.isnan(times), blank, times)
        return self.by_spell(column, times)

    def refuse(
        self, column: pd.Series, bad: Booleans, problem: str, remedy: str
    ) -> None:
        """Raise a `DataError` about the spells where `bad` holds, if any."""
        if bad.any():
            tables.refuse(column, self.by_row(bad), problem, remedy, self.who)


class SpellOrder(NamedTuple):
    """The order of some spells by subject and time.

    Attributes
    ----------
    rows : ndarray, (spells,)
        The position that each spell had.
    first : ndarray, (subjects,)
        The position in this order of each subject's first spell.
    labels : Index, (subjects,)
    """

    rows: Integers
    first: Integers
    labels: pd.Index


def read_spells(
    columns: SpellColumns, rows: SpellRows, known_causes: list[Any] | None = None
) -> tuple[Spells, list[Any]]:
    """Return a table's spells, and the labels of their causes: [None] without any.

    `known_causes` are the labels of a fitted model, for a new table to keep to.
    """
    upper = rows.times(columns.end, blank=None if columns.bounds is None else np.inf)
    cause, labels = _read_causes(columns, rows, np.isfinite(upper), known_causes)
    has_event = cause >= 0
    if columns.bounds is not None:
        lower, upper = _between(columns, rows, has_event, upper)
    elif columns.interval is not None:
        lower, upper = _around(upper, has_event, columns.interval, columns.align)
    else:
        lower = upper
    entry = _read_entry(columns, rows, upper, has_event)
    return Spells(entry, np.maximum(lower, entry), upper, cause), labels


def order_spells(spells: Spells, subject: pd.Series, time: pd.Series) -> SpellOrder:
    """Put spells in order of subject and time. Errors name the column `time`.

    A subject's spells may leave gaps, but may not overlap, or go on after an event.
    """
    codes, labels = tables.labels(subject)
    has_event = spells.cause >= 0
    rows = np.lexsort((has_event, spells.duration, spells.entry, codes))
    codes = codes[rows]
    is_followed = np.append(np.diff(codes) == 0, False)

    def refuse(bad: Booleans, problem: str, remedy: str) -> None:
        if bad.any():
            tables.refuse(time.iloc[rows], bad, problem, remedy, labels[codes])

    overlaps = spells.lower[rows] * (1 - _ROUNDING) > np.roll(spells.entry[rows], -1)
    remedy = "With subject=, give each spell's start with entry=, and remove repeats."
    refuse(is_followed & overlaps, "has overlapping spells", remedy)
    remedy = "Only a subject's last spell may end in the event."
    refuse(is_followed & has_event[rows], "has an event before a later spell", remedy)
    return SpellOrder(rows, np.flatnonzero(np.diff(codes, prepend=-1)), labels)


def constant_within(
    column: pd.Series, values: np.ndarray, codes: Integers, first: Integers, who: Any
) -> np.ndarray:
    """Return one value a subject, from a column that must not vary within one.

    `values` were read from the column, `codes` give the subject of each row, and
    `first` a row of each subject.
    """
    each = values[first]
    remedy = "Give each subject one value, the same on all of its rows."
    differs = each[codes] != values
    tables.refuse(column, differs, "differs within a subject", remedy, who)
    return each


def _read_causes(
    columns: SpellColumns, rows: SpellRows, is_closed: Booleans, known: list[Any] | None
) -> tuple[Integers, list[Any]]:
    """Return how each spell ended, and the labels of the causes."""
    has_event = is_closed
    if (event := columns.indicator) is not None:
        has_event = rows.by_spell(event, tables.indicator(event, rows.who))
        remedy = "Give the end of the interval, or mark the row as censored."
        rows.refuse(columns.end, has_event & ~is_closed, "is open for an event", remedy)
    if columns.causes is None:
        return np.where(has_event, 0, -1), [None]
    has_event = rows.by_row(has_event)
    if isinstance(columns.causes, list):
        assert columns.event is not None
        return _code_causes(columns.event, has_event, rows, columns.causes, others=1)
    if event is None and columns.bounds is None:
        has_event = _is_nonzero(columns.causes, rows.who)
    return _code_causes(columns.causes, has_event, rows, known, others=0)


def _is_nonzero(causes: pd.Series, who: Any) -> Booleans:
    """Mark the events where only the column of causes tells them from censoring."""
    try:
        return tables.numbers(causes, who) != 0
    except DataError as error:
        raise DataError(
            f"Column {causes.name!r} does not show who is censored. Code censoring "
            f"as 0, or give event={causes.name!r} and causes=[the events' labels]."
        ) from error


def _code_causes(
    column: pd.Series,
    used: Booleans,
    rows: SpellRows,
    labels: list[Any] | None,
    others: int,
) -> tuple[Integers, list[Any]]:
    """Code the `used` rows by `labels`, or by their own. The rest are censored.

    So are those with another label, of which there may be as many as `others`.
    """
    who = rows.who
    codes, found = tables.labels(column[used], None if who is None else who[used])
    labels = found.tolist() if labels is None else labels
    cause = np.full(len(column), -1)
    cause[used] = pd.Index(labels).get_indexer(found)[codes]
    if len(set(found) - set(labels)) > others:
        remedy = f"The causes are {labels}; mark all censoring with one label."
        tables.refuse(column, used & (cause < 0), "has other labels", remedy, who)
    return rows.by_spell(column, cause), labels


def _around(
    times: Floats, has_event: Booleans, width: float, align: str
) -> tuple[Floats, Floats]:
    """Return the ends of the events' intervals, which have a common width."""
    upper = times + has_event * (ALIGN[align] * width)
    lower = upper - has_event * width
    return np.where(has_event & (lower < _ROUNDING * width), 0.0, lower), upper


def _between(
    columns: SpellColumns, rows: SpellRows, has_event: Booleans, upper: Floats
) -> tuple[Floats, Floats]:
    """Return the ends of each event's own interval, and the time of each censoring."""
    assert columns.bounds is not None
    start, end = columns.bounds
    lower = rows.times(start, blank=_UNKNOWN)
    if columns.duration is not None and columns.indicator is not None:
        censored_at = rows.times(columns.duration, blank=_UNKNOWN)
        lower = np.where(has_event | (censored_at == _UNKNOWN), lower, censored_at)
    remedy = "Give the last time at which the subject was seen alive, which may be 0."
    rows.refuse(start, lower == _UNKNOWN, "has missing values", remedy)
    is_wide = has_event & (np.abs(upper - lower) > _LAST_DIGITS * lower)
    upper = np.where(is_wide, upper, lower)
    remedy = "Give bounds=(lower, upper) in that order."
    rows.refuse(end, upper < lower, "is below the lower bound", remedy)
    return lower, upper


def _read_entry(
    columns: SpellColumns, rows: SpellRows, end: Floats, has_event: Booleans
) -> Floats:
    """Return when each spell began, which is before any event in it."""
    problem = "leaves no time at risk before an event"
    rows.refuse(columns.end, has_event & (end == 0), problem, _NO_TIME_AT_RISK)
    if columns.entry is None:
        return np.zeros(len(end))
    entry = rows.times(columns.entry)
    remedy = "Entry and exit are times on one clock, and entry comes first."
    rows.refuse(columns.entry, entry > end, "is after the exit", remedy)
    rows.refuse(columns.entry, has_event & (entry == end), problem, _NO_TIME_AT_RISK)
    return entry
