"""Carry states over a gap: forward by its transition, or backward by the transpose.

A triangular transition is applied in place, link by link (see `survey`). Its transpose
is that of each link, in the opposite order.
"""

from typing import Any

import numpy as np

from ...core.tables import Floats
from .compiling import clear, helper, inlined, on_stack
from .records import TRANSITION, Work
from .rows import FEW, combine, copy, inner, mix, width

FORWARD, BACKWARD = np.False_, np.True_


@inlined
def find_link(work: Work, turn: int, backward: bool) -> tuple[Any, Any, Any]:
    """Return the state that a link changes in its turn, its source, and its form."""
    link = work.entries[work.outline[0].links - 1 - turn if backward else turn]
    if backward:
        return link.column, link.row, link.form
    return link.row, link.column, link.form


@inlined
def _carry_densely(
    m: int, move: Floats, backward: bool, vector: Floats, matrix: Floats
) -> None:
    w = width(m)
    oriented, spare, before = on_stack((m, w)), on_stack((m, w)), on_stack((w,))
    clear(oriented, m)
    copy(m, vector, before)
    for i in range(m):
        for j in range(m):
            oriented[i, j] = move[j, i] if backward else move[i, j]
    for i in range(m):
        vector[i] = inner(m, oriented[i], before)
        combine(m, oriented[i], matrix, spare[i])
    for i in range(m):
        for j in range(i + 1):
            matrix[i, j] = matrix[j, i] = inner(m, spare[i], oriented[j])


@inlined
def carry(
    m: int, work: Work, step: int, backward: bool, vector: Floats, matrix: Floats
) -> None:
    """Set ``vector = move @ vector`` and a symmetric ``move @ matrix @ move.T``."""
    move, outline = work.moves[step, TRANSITION], work.outline[0]
    if not outline.links:
        return
    if m <= FEW or not outline.is_triangular:
        _carry_densely(m, move, backward, vector, matrix)
        return
    for turn in range(outline.links):
        i, k, _ = find_link(work, turn, backward)
        share, weight = 1.0 * (i != k), move[k, i] if backward else move[i, k]
        vector[i] = share * vector[i] + weight * vector[k]
        mix(m, matrix[i], share, weight, matrix[k])
        matrix[i, i] = share * matrix[i, i] + weight * matrix[i, k]
        for j in range(m):
            matrix[j, i] = matrix[i, j]


@helper
def move_lanes(work: Work, step: int, backward: bool, states: Any, spare: Any) -> None:
    """Move many states at once, laid out as in `lanes`."""
    move, outline = work.moves[step, TRANSITION], work.outline[0]
    m, count = states.shape
    if outline.is_triangular:
        for turn in range(outline.links):
            i, k, _ = find_link(work, turn, backward)
            share, weight = 1.0 * (i != k), move[k, i] if backward else move[i, k]
            for q in range(count):
                states[i, q] = share * states[i, q] + weight * states[k, q]
        return
    clear(spare, m)
    for q in range(count):
        for i in range(m):
            for k in range(m):
                spare[i, q] += (move[k, i] if backward else move[i, k]) * states[k, q]
        for i in range(m):
            states[i, q] = spare[i, q]
