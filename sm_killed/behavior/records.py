"""Read a log, whole or in pieces, into each subject's records in order of time.

Pieces are compressed without loss as they arrive, and joined subject by subject
afterward. So they may be cut anywhere and come in any order, and no result depends
on how.
"""

import os
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.errors import EmptyDataError, ParserError

from ..core import tables
from ..core.parallel import compiled, run_tasks, run_threads
from ..core.tables import Floats, Integers
from ..exceptions import DataError, SizeError
from .clock import Clock, Times, read_times

MAX_STATES = 500
STRETCH = 200_000  # the fewest rows that are joined at a time
CSV_ROWS = 1_000_000  # the rows of a file that are read at a time
ROW_NUMBERS = 10_000  # more subjects than this, with one row each, are row numbers
THREADED_ROWS = 20_000  # the rows a subject from which threads repay their cost
FIRST_RUNS = 20 * MAX_STATES  # enough to refuse a column of ids before it is all read


@dataclass(frozen=True)
class Layout:
    """The columns of a log, and how to read its times."""

    subject: Hashable
    time: Hashable
    state: Hashable
    duration: Hashable | None
    end: Hashable | None
    dates: dict[str, str]  # the columns that birth= and death= name, if any
    unlabeled: bool  # whether a row without a state is unobserved time
    timezone: Any
    unit: str | None

    @property
    def has_bouts(self) -> bool:
        return self.duration is not None or self.end is not None


class Records(NamedTuple):
    """Rows of one subject. State -1 has no label; frames have no lengths."""

    times: NDArray[Any]
    states: NDArray[np.int16]
    lengths: Floats

    def sorted(self) -> "Records":
        """Order the rows by time, then by length."""
        if (self.times[1:] > self.times[:-1]).all():
            return self
        if not len(self.lengths):
            order = np.argsort(self.times)
            return Records(self.times[order], self.states[order], self.lengths)
        order = np.lexsort((self.lengths, self.times))
        return Records(self.times[order], self.states[order], self.lengths[order])


class Block:
    """The sorted records of one subject in one piece."""

    def __init__(self, records: Records, compress: bool) -> None:
        self.first, self.last = records.times[0], records.times[-1]
        self.recode = np.empty(0, np.int16)  # from the piece's states to the log's
        self._content: Records | list[bytes] = records
        if compress:
            # Even the bit patterns of evenly spaced floats differ almost evenly.
            steps = np.diff(records.times.view(np.int64), prepend=0)
            columns = (steps, records.states, records.lengths)
            self._content = [zlib.compress(column.tobytes(), 1) for column in columns]

    def open(self) -> Records:
        """Return the records, with the states coded as in the whole log."""
        if isinstance(self._content, Records):
            times, states, lengths = self._content
        else:
            steps, codes, spans = map(zlib.decompress, self._content)
            times = np.frombuffer(steps, np.int64).cumsum().view(self.first.dtype)
            states, lengths = np.frombuffer(codes, np.int16), np.frombuffer(spans)
        if not np.array_equal(self.recode[:-1], np.arange(len(self.recode) - 1)):
            states = self.recode[states]
        return Records(times, states, lengths)


class Piece(NamedTuple):
    """One table of a log, with a block for each of its subjects."""

    subjects: pd.Series
    states: pd.Series
    blocks: list[Block]
    dates: dict[str, pd.Series]  # births and deaths by subject, as written
    clock: Clock


class Log(NamedTuple):
    """A whole log, with the blocks of each subject in order of time."""

    subjects: pd.Index
    states: pd.Index
    blocks: list[list[Block]]
    dates: dict[str, list[pd.Series]]
    clock: Clock
    is_categorical: bool  # whether the column of states is


def read_log(
    source: Any,
    layout: Layout,
    reader: Callable[[Any], Any] | None,
    n_jobs: int | None,
    progress: bool | None,
) -> Log:
    """Read a table, a file, or an iterable of either."""
    if isinstance(source, pd.DataFrame | Mapping):
        if reader is not None:
            raise ValueError("reader= is for files, and the log is already a table.")
        pieces = [_read_table(source, layout, compress=False)]
    else:
        items = [source] if isinstance(source, str | os.PathLike) else source
        read = partial(_read_item, layout=layout, reader=reader)
        parts = run_tasks(
            read, items, n_jobs=n_jobs, progress=progress, description="Reading"
        )
        pieces = [piece for part in parts for piece in part]
    return _join([piece for piece in pieces if piece is not None], layout)


def stretches(blocks: list[Block]) -> Iterator[Records]:
    """Yield one subject's records in order, joining the blocks that interleave."""
    held: list[Records] = []
    rows, reach = 0, blocks[0].last
    for block in blocks:
        if rows >= STRETCH and block.first > reach:
            yield _merge(held)
            held, rows = [], 0
        held.append(block.open())
        rows, reach = rows + len(held[-1].times), max(reach, block.last)
    yield _merge(held)


def _merge(parts: list[Records]) -> Records:
    if len(parts) == 1:
        return parts[0]
    return Records(*map(np.concatenate, zip(*parts, strict=True))).sorted()


def _read_item(
    item: Any, layout: Layout, reader: Callable[[Any], Any] | None
) -> list[Piece | None]:
    is_file = isinstance(item, str | os.PathLike)
    if reader is None and not is_file and not isinstance(item, pd.DataFrame):
        raise TypeError(
            "A log is a DataFrame, a file, or an iterable of either; this one holds "
            f"a {type(item).__name__}."
        )
    content = reader(item) if reader else _read_file(item) if is_file else item
    frames: Iterable[Any] = [content] if isinstance(content, pd.DataFrame) else content
    try:
        return [_read_table(frame, layout, compress=True) for frame in frames]
    except (DataError, EmptyDataError, ParserError, UnicodeDecodeError) as error:
        if not is_file:
            raise
        advice = "" if reader else " To read files another way, give reader=."
        raise DataError(f"In {os.fspath(item)}: {str(error).strip()}{advice}") from None


def _read_file(path: Any) -> Iterator[pd.DataFrame]:
    if Path(path).suffix.lower() == ".parquet":
        yield pd.read_parquet(path)
    else:
        with pd.read_csv(path, chunksize=CSV_ROWS, low_memory=False) as chunks:
            yield from chunks


def _read_table(table: Any, layout: Layout, compress: bool) -> Piece | None:
    frame = tables.prepare(table)
    if not len(frame):
        return None
    who = tables.column(frame, layout.subject)
    heads = tables.run_starts(who)
    owners, subjects = _labels(who.iloc[heads], None)
    if len(subjects) == len(frame) > ROW_NUMBERS and not compress:
        raise SizeError(
            f"Each of the {len(frame):,} rows has a subject of its own. Is "
            f"{layout.subject!r} a row number, and not the animal?"
        )
    times = read_times(tables.column(frame, layout.time), who, layout.timezone)
    clock = Clock(times.kind, times.zones, layout.unit)
    codes, states = _read_states(tables.column(frame, layout.state), who, layout)
    lengths = _read_lengths(frame, who, times, clock, layout)

    grouped, ranges = _group([times.values, codes, lengths], heads, owners)

    def block(rows: slice) -> Block:
        return Block(Records(*(column[rows] for column in grouped)).sorted(), compress)

    is_large = len(frame) > THREADED_ROWS * len(ranges)
    blocks = run_threads(block, ranges) if is_large else list(map(block, ranges))

    dates = {
        keyword: _distinct(tables.column(frame, name), who, heads)
        for keyword, name in layout.dates.items()
    }
    return Piece(subjects, states, blocks, dates, clock)


def _distinct(column: pd.Series, who: pd.Series, heads: Integers) -> pd.Series:
    """Return the values that a column takes for each subject, indexed by subject."""
    rows = np.union1d(heads, tables.run_starts(column))
    values = column.iloc[rows].set_axis(who.iloc[rows].to_numpy())
    pairs = pd.DataFrame({"who": values.index, "value": values.array})
    return values[~pairs.duplicated().to_numpy()]


def _labels(values: pd.Series, who: Any) -> tuple[Integers, pd.Series]:
    """Return codes, and labels that keep a categorical's order when concatenated."""
    codes, found = tables.labels(values, who)
    is_categorical = isinstance(values.dtype, pd.CategoricalDtype)
    return codes, pd.Series(found, dtype=values.dtype if is_categorical else None)


def _read_states(
    column: pd.Series, who: pd.Series, layout: Layout
) -> tuple[NDArray[np.int16], pd.Series]:
    heads = tables.run_starts(column)
    values, owners = column.iloc[heads], who.iloc[heads]
    blank = tables.missing(values)
    if not layout.unlabeled:
        remedy = (
            "If those rows are unobserved time, give unobserved=[None]. pandas reads "
            "the labels 'None' and 'NA' as missing, unless keep_default_na=False."
        )
        tables.refuse(values, blank, "has missing labels", remedy, owners)
    _check_states(values.iloc[:FIRST_RUNS].nunique(), column.name)
    codes = np.full(len(heads), -1, np.int16)
    rows = ~blank if blank.any() else slice(None)
    codes[rows], states = _labels(values.iloc[rows], owners.iloc[rows])
    _check_states(len(states), column.name)
    return np.repeat(codes, np.diff(heads, append=len(column))), states


def _check_states(count: int, name: Hashable) -> None:
    if count > MAX_STATES:
        raise SizeError(
            f"Column {name!r} has at least {count:,} states, and the limit is "
            f"{MAX_STATES}. Is it an id or a measurement, and not a behavior? Make "
            f"states of a count or a speed, as in log[{name!r}] > 0."
        )


def _read_lengths(
    frame: pd.DataFrame, who: pd.Series, times: Times, clock: Clock, layout: Layout
) -> Floats:
    """Return the length of each bout, with NaN for one that is still open."""
    if not layout.has_bouts:
        return np.empty(0)
    name = layout.duration if layout.end is None else layout.end
    column = tables.column(frame, name)
    given = read_times(column, who, layout.timezone, allow_missing=True)
    if given.missing.all():
        return np.full(len(frame), np.nan)
    if layout.end is not None:
        if (given.kind, bool(given.zones)) != (times.kind, bool(times.zones)):
            raise DataError(
                f"Columns {layout.time!r} and {name!r} tell time in different ways. "
                "Give both in one form, with or without a time zone."
            )
        spans = (given.values - times.values) / clock.scale
        lengths = np.where(given.missing, np.nan, spans)
    elif given.kind == "timestamps":
        raise DataError(f"Column {name!r} holds dates: name it in end=, not duration=.")
    elif given.kind == "elapsed times":
        lengths = given.values * clock.span(str(name), "1s")
    elif times.kind == "numbers":
        lengths = given.values
    else:
        lengths = given.values * clock.span("unit", f"1{layout.unit or 's'}")
    if len(negative := np.flatnonzero(lengths < 0)):
        row = negative[0]
        raise DataError(
            f"Column {name!r} gives subject {who.iloc[row]} a negative duration at "
            f"time {clock.show(times.values[row])}. Correct or remove that row, and "
            "check for codes that mean missing."
        )
    return lengths


def _join(pieces: list[Piece], layout: Layout) -> Log:
    if not pieces:
        raise DataError("The log has no rows.")
    if len({(piece.clock.kind, bool(piece.clock.zones)) for piece in pieces}) > 1:
        raise DataError(
            f"The pieces of the log tell time in different ways in {layout.time!r}. "
            "Give them all in one form, with or without a time zone."
        )
    zones = frozenset().union(*(piece.clock.zones for piece in pieces))
    owners, subjects = _unite([piece.subjects for piece in pieces])
    recodes, states = _unite([piece.states for piece in pieces])
    _check_states(len(states), layout.state)
    blocks: list[list[Block]] = [[] for _ in subjects]
    for piece, codes, recode in zip(pieces, owners, recodes, strict=True):
        lookup = np.append(recode, -1).astype(np.int16)
        for owner, block in zip(codes, piece.blocks, strict=True):
            block.recode = lookup
            blocks[owner].append(block)
    for own in blocks:
        own.sort(key=lambda block: block.first)
    dates = {key: [piece.dates[key] for piece in pieces] for key in layout.dates}
    clock = Clock(pieces[0].clock.kind, zones, layout.unit)
    is_categorical = all(piece.states.dtype == "category" for piece in pieces)
    return Log(subjects, states, blocks, dates, clock, is_categorical)


def _unite(parts: list[pd.Series]) -> tuple[list[Integers], pd.Index]:
    """Return each piece's labels as codes into those of the whole log."""
    together = pd.concat([part for part in parts if len(part)] or parts[:1])
    codes, found = tables.labels(together)
    return np.split(codes, np.cumsum([len(part) for part in parts])[:-1]), found


def read_only(values: NDArray[Any]) -> NDArray[Any]:
    """Return a contiguous, read-only view, so that a kernel is compiled only once."""
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view


def _group(
    columns: list[NDArray[Any]], heads: Integers, owners: Integers
) -> tuple[list[NDArray[Any]], list[slice]]:
    """Bring each owner's runs of rows together; return the columns and its range."""
    edges = np.append(heads, len(columns[0]))
    if len(heads) == owners.max() + 1:
        return columns, [slice(edges[i], edges[i + 1]) for i in np.argsort(owners)]
    bounds = np.append(0, np.bincount(owners, np.diff(edges)).cumsum()).astype(np.int64)

    def regroup(column: NDArray[Any]) -> NDArray[Any]:
        result, bits = np.empty(len(column), column.dtype), f"i{column.itemsize}"
        if len(column):
            source = read_only(column).view(bits)
            _scatter(source, edges, owners, bounds.copy(), result.view(bits))
        return result

    return run_threads(regroup, columns), list(map(slice, bounds[:-1], bounds[1:]))


@compiled
def _scatter(
    source: Any, edges: Integers, owners: Integers, filled: Integers, target: Any
) -> None:
    for run, owner in enumerate(owners):
        first, place = np.uint64(edges[run]), np.uint64(filled[owner])
        size = edges[run + 1] - edges[run]
        for i in range(np.uint64(size)):
            target[place + i] = source[first + i]
        filled[owner] += size
