"""Times in logs: numbers, elapsed times and timestamps, and the hours of the day."""

import re
from dataclasses import dataclass
from datetime import timedelta, timezone
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from ..core import tables
from ..core.tables import Floats
from ..exceptions import DataError

DAY = 86_400.0
HOUR = 3_600.0
NOT_A_TIME = np.iinfo(np.int64).min
SECONDS = {"ms": 1e-3, "s": 1.0, "min": 60.0, "h": HOUR, "D": DAY}

_OFFSET = r"(Z|UTC|[+-]\d\d:?\d\d|[+-]\d\d)$"
_DATE = re.compile(r"\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}(\D|$)|.*[a-z].* \d{4}\b")
_ELAPSED = re.compile(r"-?\d+ days?|\d+:\d")


class Times(NamedTuple):
    """A column of times.

    Timestamps are integer nanoseconds, in UTC if they have a zone. Elapsed times are
    seconds, and numbers stay as they are.
    """

    values: NDArray[Any]
    kind: str  # "timestamps", "elapsed times" or "numbers"
    zones: frozenset[str] = frozenset()

    @property
    def missing(self) -> tables.Booleans:
        if self.kind == "timestamps":
            return self.values == NOT_A_TIME
        return np.isnan(self.values)


@dataclass(frozen=True)
class Clock:
    """How a whole log tells time. Spans are seconds, or the units of its numbers."""

    kind: str
    zones: frozenset[str]
    unit: str | None

    @property
    def seconds(self) -> float | None:
        """The seconds in a span of 1, if known."""
        return SECONDS.get(self.unit or "") if self.kind == "numbers" else 1.0

    @property
    def scale(self) -> float:
        """The stored values in a span of 1."""
        return 1e9 if self.kind == "timestamps" else 1.0

    @property
    def zone(self) -> Any:
        """The time zone of the local clock."""
        if len(self.zones) > 1:
            raise DataError(
                "The timestamps have several UTC offsets, so the local clock is not "
                "known. Name it, as in timezone='Europe/Berlin'."
            )
        return next(iter(self.zones), None)

    def span(self, keyword: str, value: Any) -> float:
        """Read a keyword that is a length of time."""
        if isinstance(value, str | timedelta | np.timedelta64):
            if self.seconds is None:
                raise ValueError(
                    f"{keyword}={value!r} needs the unit of the log's times. Give "
                    f"unit='s' or another, or give {keyword} in the log's own units."
                )
            if isinstance(value, str) and not re.search("[a-zA-Z:]", value):
                raise ValueError(f"{keyword}={value!r} has no unit, as '1D' has.")
            if isinstance(value, str) and value.isalpha():
                value = f"1{value}"
            value = pd.Timedelta(value) / pd.Timedelta(seconds=1) / self.seconds
        if not isinstance(value, Real) or not float(value) >= 0:
            raise ValueError(
                f"{keyword} must be a number or a span such as '1D', not {value!r}."
            )
        return float(value)

    def stamps(self, values: ArrayLike) -> pd.Index:
        """Return stored values as the user would write them."""
        if self.kind != "timestamps":
            return pd.Index(values)
        stamps = pd.DatetimeIndex(np.asarray(values).view("M8[ns]"))
        if not self.zones:
            return stamps
        zone = self.zone if len(self.zones) == 1 else "UTC"
        return stamps.tz_localize("UTC").tz_convert(zone)

    def show(self, value: Any) -> str:
        """Return one stored value for a message."""
        if self.kind == "timestamps":
            return str(self.stamps([value])[0])
        return f"{value:.15g}"

    def time_of_day(self, origins: NDArray[Any], ages: Floats | float) -> Floats:
        """Return the seconds since local midnight. Numbers count from a midnight."""
        if self.kind != "timestamps":
            return (origins + ages) * (self.seconds or np.nan) % DAY
        instants = origins + np.round(np.multiply(ages, 1e9)).astype(np.int64)
        if self.zone is not None:
            instants = self.stamps(instants).tz_localize(None).to_numpy().view(np.int64)
        return instants % int(DAY * 1e9) / 1e9

    def align(self, column: pd.Series, who: ArrayLike) -> NDArray[Any]:
        """Read births or deaths as values that compare with the log's."""
        times = read_times(column, who)
        if times.kind != self.kind and "timestamps" in (times.kind, self.kind):
            raise DataError(
                f"Column {column.name!r} holds {times.kind}, and the log {self.kind}. "
                "Give both in one form."
            )
        if times.zones and not self.zones:
            raise DataError(
                f"Column {column.name!r} has a time zone, and the log has none. Name "
                "the log's, as in timezone='Europe/Berlin'."
            )
        if self.zones and not times.zones:
            times = read_times(column, who, self.zone)
        if times.kind == "elapsed times":
            return times.values * self.span(str(column.name), "1s")
        return times.values


def read_times(
    column: pd.Series, who: ArrayLike, zone: Any = None, allow_missing: bool = False
) -> Times:
    """Read numbers, timedeltas, timestamps, or any of these saved as text."""
    zones: frozenset[str] = frozenset()
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if tables.is_text(column):
        column, zones = _parse(column, who)
    if column.dtype.kind == "M":
        times = _timestamps(column, who, zone, zones)
    elif column.dtype.kind == "m":
        spans = pd.TimedeltaIndex(column) / pd.Timedelta(seconds=1)
        times = Times(spans.to_numpy(), "elapsed times")
    else:
        return Times(
            tables.numbers(column, who, allow_missing=allow_missing), "numbers"
        )
    if not allow_missing:
        tables.refuse_missing(column, times.missing, who)
    return times


def read_hours(hours: Any) -> tuple[float, float] | None:
    """Check a range of hours, which may run through midnight."""
    if hours is None:
        return None
    ends = np.asarray(hours)
    if (
        ends.shape != (2,)
        or ends.dtype.kind not in "iuf"
        or not (0 <= ends[0] < 24 and 0 <= ends[1] <= 24 and ends[0] != ends[1])
        or not np.allclose(ends * 60, np.round(ends * 60), rtol=0, atol=1e-6)
    ):
        raise ValueError(
            f"hours={hours!r} is not a range of the clock in whole minutes, such as "
            "(7, 19), (6.5, 18.5) or, through midnight, (19, 7)."
        )
    return float(ends[0]), float(ends[1])


def _timestamps(
    column: pd.Series, who: ArrayLike, zone: Any, offsets: frozenset[str]
) -> Times:
    stamps = pd.DatetimeIndex(column)
    if zone is not None and stamps.tz is None:
        stamps = stamps.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
        problem = "has times that a clock change skips or repeats"
        remedy = "Give the times in UTC or with their offsets, or remove those rows."
        bad = stamps.isna() & column.notna().to_numpy()
        tables.refuse(column, bad, problem, remedy, who)
    if zone is not None:
        offsets = frozenset([_zone_name(stamps.tz_convert(zone))])
    elif stamps.tz is not None and not offsets:
        offsets = frozenset([_zone_name(stamps)])
    values = stamps.asi8 if stamps.unit == "ns" else stamps.as_unit("ns").asi8
    return Times(values, "timestamps", offsets)


def _zone_name(stamps: pd.DatetimeIndex) -> str:
    """Return a name that pandas reads as the zone, whichever library made it."""
    zone = stamps.tz
    if (offset := zone.utcoffset(None)) is not None:
        return str(timezone(offset))
    return f"dateutil/{zone._filename}" if hasattr(zone, "_filename") else str(zone)


def _parse(column: pd.Series, who: ArrayLike) -> tuple[pd.Series, frozenset[str]]:
    """Convert text that holds dates or elapsed times, and return its UTC offsets."""
    cells = (str(cell).strip() for cell in column.dropna())
    first = next(filter(None, cells), "")
    is_elapsed = bool(_ELAPSED.match(first))
    if not is_elapsed and not _DATE.match(first):
        return column, frozenset()
    text = column.astype("string").str.strip().replace("", None)
    if is_elapsed:
        parsed = pd.to_timedelta(text.where(text.str.contains("[:d]")), errors="coerce")
        remedy = "Write elapsed times as hours:minutes:seconds."
    else:
        parsed = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
        remedy = (
            "Only the form 2024-01-31 07:00:00 is read, since 01/02/2024 is "
            "ambiguous. Convert the column with pd.to_datetime(..., format=...)."
        )
    unread = parsed.isna() & text.notna()
    tables.refuse(column, unread, "has text that is no time", remedy, who)
    if is_elapsed:
        return parsed, frozenset()
    offsets = _utc_offsets(text, column, who)
    return (parsed if offsets else parsed.dt.tz_localize(None)), offsets


def _utc_offsets(text: pd.Series, column: pd.Series, who: ArrayLike) -> frozenset[str]:
    """Return the offsets that a column's timestamps, as `text`, end in: all or none."""
    timed = text.str.len() > len("2024-01-31")
    tails = text.where(timed, "").where(text.notna()).str[-len("+01:00") :]
    tails = tails.drop_duplicates().dropna()
    offsets = tails.str.extract(_OFFSET, expand=False).drop_duplicates()
    if offsets.isna().all():
        return frozenset()
    if offsets.hasnans:
        bare = text.notna() & ~(timed & text.str.extract(_OFFSET, expand=False).notna())
        problem = "has times with and without a UTC offset"
        remedy = "Write them all one way."
        tables.refuse(column, bare.to_numpy(bool, na_value=False), problem, remedy, who)
    shifts = (pd.Timestamp(f"2000-01-01 00:00{mark}").utcoffset() for mark in offsets)
    return frozenset(str(timezone(shift)) for shift in shifts)
