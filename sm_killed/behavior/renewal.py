"""The variance of a sum over a cell, from the spread of the subject's own cycles.

A *cycle* runs from one entry into a state to the next. In a semi-Markov process
cycles are independent, whatever the law of the bouts and whenever the subject was
watched. The time in the state, and its exits, are sums over cycles. So each has the
variance of a sum of residuals, ``amount - ratio * base``: the time in the state less
its share of the time watched, or the exits less their rate times the time in it.

Exits are summed over the state's own cycles. Its time is summed over those of the
*hub*, the state most often entered, since a rare state's cycles span day and night.

The ratio changes with the hour and with age. It is estimated twice, from the cycles
before and from those after, and the product of the two residuals stands for the
square. Their errors are independent, and a sudden change spoils only one of them.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.parallel import compiled
from ..core.tables import Booleans, Floats, Integers

# Where a cell has cycles to spare, a few are taken as one. That allows for some
# dependence between them, and more would let the daily cycle in.
CYCLES_TO_SPARE, MOST_JOINED = 500, 4
# The cycles on each side that give a ratio: more where their bases vary, by the
# squared coefficient of variation, since a ratio of uneven sums is biased.
NEIGHBORS, NEIGHBORS_FOR_SPREAD = 6, 10
SHORT_CELL = 3  # cycles, on average
FEWEST_CYCLES = 7  # one, and three on each side
RARELY_SEEN = 0.1  # with a smaller share of entries seen, first sightings stand in


class Trail(NamedTuple):
    """The parts of bouts, cell after cell."""

    sizes: Integers  # (cells,), the parts in each
    length: Floats
    state: NDArray[np.int16]
    source: NDArray[np.int16]  # the state left at its start, or -1


class Pieces(NamedTuple):
    """One subject's cycles of one state, cut at the edges of cells."""

    cell: Integers
    cycle: Integers
    watched: Floats
    stay: Floats  # the time in the state
    exit_piece: Integers  # (exits,), where each exit from the state falls
    exit_target: Integers  # (exits,)
    cycles: Floats  # (cells,), the number that start in each


@compiled
def measure(
    trail: Trail, firsts: Integers, hubs: Integers, focus: int, states: int
) -> tuple[Floats, Floats, Floats]:
    """Measure one state in every subject, whose cells begin at `firsts`.

    Returns
    -------
    squares : (states, 2, cells)
        `_sum_squares` of the exits to each target and, in the state's own place, of
        its time. NaN where a subject has too few cycles.
    cycles : (cells,)
        The hub's cycles that start in each cell.
    spreads : (cells,)
        The subject's squared coefficient of variation of a stay in the state.
    """
    squares = np.full((states, 2, len(trail.sizes)), np.nan)
    cycles, spreads = np.zeros(len(trail.sizes)), np.ones(len(trail.sizes))
    stop = 0
    for subject, hub in enumerate(hubs):
        first = firsts[subject]
        sizes = trail.sizes[first : firsts[subject + 1]]
        start, stop = stop, stop + sizes.sum()
        own = Trail(
            sizes,
            trail.length[start:stop],
            trail.state[start:stop],
            trail.source[start:stop],
        )
        pieces = _cut_cycles(own, hub, focus)
        if pieces.cycle[-1] + 1 < FEWEST_CYCLES:
            continue
        _sum_squares(pieces.stay, pieces.watched, pieces, squares[focus], first)
        for cell in range(len(sizes)):
            cycles[first + cell] = pieces.cycles[cell]

        if hub != focus:
            pieces = _cut_cycles(own, focus, focus)
        if pieces.cycle[-1] + 1 < FEWEST_CYCLES:
            continue
        spreads[first : first + len(sizes)] = _spread(_by_cycle(pieces.stay, pieces))
        for target in range(states):
            if target == focus:
                continue
            exits = np.zeros(len(pieces.cell))
            for move, piece in enumerate(pieces.exit_piece):
                exits[piece] += pieces.exit_target[move] == target
            if exits.sum() >= FEWEST_CYCLES:
                _sum_squares(exits, pieces.stay, pieces, squares[target], first)
    return squares, cycles, spreads


@compiled(inline="always")
def _entries(trail: Trail, focus: int) -> tuple[Booleans, int]:
    """Mark and count the parts at which a cycle of the state starts."""
    state, size = trail.state, len(trail.state)
    seen, sighted = np.empty(size, np.bool_), np.empty(size, np.bool_)
    entries = sightings = 0
    for row in range(size):
        seen[row] = (state[row] == focus) & (trail.source[row] >= 0)
        sighted[row] = (state[row] == focus) & (state[max(row - 1, 0)] != focus)
        entries += seen[row]
        sightings += sighted[row]
    if entries < RARELY_SEEN * sightings:
        return sighted, sightings
    return seen, entries


@compiled
def _cut_cycles(trail: Trail, entered: int, focus: int) -> Pieces:
    """Cut one subject's trail at the entries into one state, and at cells' edges.

    The stays and exits are those of `focus`. What precedes the first entry completes
    the last cycle, as on a circle.
    """
    is_entry, entries = _entries(trail, entered)
    cells = len(trail.sizes)
    joined = min(1 + entries // (cells * CYCLES_TO_SPARE), MOST_JOINED)
    cycles = entries // joined
    most, rows = cycles + cells, len(is_entry)
    cell, cycle = np.empty(most, np.int64), np.empty(most, np.int64)
    watched, stay = np.zeros(most), np.zeros(most)
    exit_piece, exit_target = np.empty(rows, np.int64), np.empty(rows, np.int64)
    started = np.zeros(cells)

    piece, current = -1, cycles - 1
    passed = begun = exits = stop = 0
    for c in range(cells):
        first, stop = stop, stop + trail.sizes[c]
        for row in range(first, stop):
            opens = is_entry[row] & (passed == begun * joined) & (begun < cycles)
            if opens:
                current, begun = begun, begun + 1
                started[c] += 1
            passed += is_entry[row]
            if opens or row == first:
                piece += 1
                cell[piece], cycle[piece] = c, current
            watched[piece] += trail.length[row]
            stay[piece] += trail.length[row] * (trail.state[row] == focus)
            # Written always and kept sometimes, which is faster than a branch.
            exit_piece[exits], exit_target[exits] = piece, trail.state[row]
            exits += trail.source[row] == focus
    end = piece + 1
    return Pieces(
        cell[:end],
        cycle[:end],
        watched[:end],
        stay[:end],
        exit_piece[:exits],
        exit_target[:exits],
        started,
    )


@compiled
def _sum_squares(
    amount: Floats, base: Floats, pieces: Pieces, sums: Floats, offset: int
) -> None:
    """Write two sums of squared residuals for each cell, from column `offset` on.

    The first is of the products. The second, of the smaller squares, is a floor
    for it that is never negative.
    """
    ratios, reach = _local_ratios(amount, base, pieces)
    sums[:, offset : offset + len(pieces.cycles)] = 0
    is_short = pieces.cycle[-1] + 1 < SHORT_CELL * len(pieces.cycles)
    first = 0
    while first < len(amount):
        cell, last = pieces.cell[first], first
        while last + 1 < len(amount) and pieces.cell[last + 1] == cell:
            last += 1
        # The broken cycles at a cell's ends have mean zero only together, and in a
        # short cell only with the cycles between them.
        joint_before = joint_after = 0.0
        for piece in range(first, last + 1):
            earlier = pieces.cycle[first if is_short else piece]
            later = pieces.cycle[last if is_short else piece] + reach + 1
            before = amount[piece] - base[piece] * ratios[earlier]
            after = amount[piece] - base[piece] * ratios[later]
            if is_short or piece in (first, last):
                joint_before, joint_after = joint_before + before, joint_after + after
            else:
                _add_square(sums, offset + cell, before, after)
        _add_square(sums, offset + cell, joint_before, joint_after)
        first = last + 1


@compiled(inline="always")
def _add_square(sums: Floats, cell: int, before: float, after: float) -> None:
    sums[0, cell] += before * after
    sums[1, cell] += min(before**2, after**2)


@compiled(inline="always")
def _local_ratios(amount: Floats, base: Floats, pieces: Pieces) -> tuple[Floats, int]:
    """Return the ratio in each run of `reach` cycles, and that reach.

    Run k ends just before cycle k, on a circle.
    """
    amounts, bases = _by_cycle(amount, pieces), _by_cycle(base, pieces)
    cycles = len(bases)
    wanted = NEIGHBORS + NEIGHBORS_FOR_SPREAD * _spread(bases)
    reach = int(min(wanted, (cycles - 1) / 2))

    ratios = np.empty(cycles + reach + 1)
    top = bottom = cross = square = 0.0
    for run in range(-reach, len(ratios)):
        if run >= 0:
            # Beale's ratio, which has no bias of order 1 / reach.
            ratios[run] = ((reach - 2) * top * bottom + reach * cross) / (
                (reach - 2) * bottom**2 + reach * square
            )
            old = run - reach
            top, bottom = top - amounts[old], bottom - bases[old]
            cross, square = cross - amounts[old] * bases[old], square - bases[old] ** 2
        new = run if run < cycles else run - cycles
        top, bottom = top + amounts[new], bottom + bases[new]
        cross, square = cross + amounts[new] * bases[new], square + bases[new] ** 2
    return ratios, reach


@compiled
def _by_cycle(values: Floats, pieces: Pieces) -> Floats:
    """Sum the values of pieces over each cycle."""
    sums = np.zeros(pieces.cycle[-1] + 1)
    for piece in range(len(values)):
        sums[pieces.cycle[piece]] += values[piece]
    return sums


@compiled
def _spread(values: Floats) -> float:
    """Return the squared coefficient of variation, apart from slow changes."""
    squares = products = 0.0
    for i in range(len(values)):
        squares += values[i] ** 2
        products += values[i] * values[i - 1]
    return max(squares / products - 1, 0.0) if products > 0 else np.inf
