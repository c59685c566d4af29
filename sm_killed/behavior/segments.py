"""Bouts; their parts, each within one cell; and how to cut and count those."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.tables import Booleans, Floats, Integers


class Bouts(NamedTuple):
    """Bouts, by subject and then by time. A start is an age."""

    subject: NDArray[np.int32]
    start: Floats
    length: Floats
    state: NDArray[np.int16]
    joined: Booleans  # whether the bout follows the one before with no gap

    def take(self, rows: Any) -> "Bouts":
        return Bouts(*(column[rows] for column in self))


class Segments(NamedTuple):
    """Parts of bouts, by cell and then by time."""

    cell: NDArray[Any]
    start: Floats
    length: Floats
    state: NDArray[np.int16]
    joined: Booleans  # whether it is in the observation interval of the one before
    source: NDArray[np.int16]  # the state left at its start, or -1

    def take(self, rows: Any) -> "Segments":
        return Segments(*(column[rows] for column in self))


def split(
    segments: Segments, rows: Integers, offsets: Floats
) -> tuple[Segments, Integers]:
    """Cut each of `rows` at its offset, in order. Also return each part's old row."""
    size = len(segments.cell)
    parent = np.repeat(np.arange(size), np.bincount(rows, minlength=size) + 1)
    parts = segments.take(parent)
    new = rows + np.arange(len(rows)) + 1
    parts.start[new] += offsets
    parts.length[new - 1] = offsets
    parts.length[new] -= offsets
    parts.joined[new] = True
    parts.source[new] = -1
    return parts, parent


def count(segments: Segments, cells: int, states: int) -> tuple[Floats, Integers]:
    """Return exposures (cells, states) and transitions (cells, source, target)."""
    index = segments.cell * states + segments.state
    exposure = np.bincount(index, segments.length, cells * states)
    moves = np.flatnonzero(segments.source >= 0)
    pair = (segments.cell[moves] * states + segments.source[moves]) * states
    transitions = np.bincount(pair + segments.state[moves], minlength=cells * states**2)
    return (
        exposure.reshape(cells, states).astype(float, copy=False),
        transitions.reshape(cells, states, states),
    )


def enumerate_parts(sizes: Integers) -> tuple[Integers, Integers]:
    """For wholes of some sizes, return each part's whole and its place, from 0."""
    whole = np.repeat(np.arange(len(sizes)), sizes)
    return whole, np.arange(len(whole)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
