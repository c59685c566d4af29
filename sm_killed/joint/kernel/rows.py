"""Linear algebra on padded rows of m states.

With few states, m is a constant and the loops are over floats, which LLVM unrolls and
keeps in registers. With more, they are over quads, and a matrix that is changed or
transposed has rows of zeros to make it square.
"""

from typing import Any

import numpy as np

from ...core.tables import Floats
from .compiling import inlined, on_stack
from .quads import WIDTH, pack, quads, repeat, total

FEW = 2
FORWARD, BACKWARD = np.False_, np.True_


@inlined
def _count(m: int) -> int:
    """Return the number of quads in a row."""
    return (m + WIDTH - 1) // WIDTH


@inlined
def width(m: int) -> int:
    """Return the length of a padded row."""
    return WIDTH * _count(m)


@inlined
def copy(m: int, source: Floats, out: Floats) -> None:
    """Set one row to another."""
    if m <= FEW:
        for i in range(m):
            out[i] = source[i]
    else:
        for q in range(_count(m)):
            quads(out)[q] = quads(source)[q]


@inlined
def mix(m: int, out: Floats, share: float, weight: float, row: Floats) -> None:
    """Set ``out = share * out + weight * row``."""
    if m <= FEW:
        for i in range(m):
            out[i] = share * out[i] + weight * row[i]
    else:
        for q in range(_count(m)):
            quads(out)[q] = share * quads(out)[q] + weight * quads(row)[q]


@inlined
def add_to(m: int, out: Floats, weight: float, row: Floats) -> None:
    """Add a multiple of a row to `out`."""
    mix(m, out, 1.0, weight, row)


@inlined
def inner(m: int, left: Floats, right: Floats) -> float:
    """Return the inner product of two rows."""
    if m <= FEW:
        result = 0.0
        for i in range(m):
            result += left[i] * right[i]
        return result
    sums = repeat(0.0)
    for q in range(_count(m)):
        sums += quads(left)[q] * quads(right)[q]
    return total(sums)


@inlined
def combine(m: int, weights: Floats, matrix: Floats, out: Floats) -> None:
    """Set ``out = weights @ matrix``."""
    if m <= FEW:
        for j in range(m):
            out[j] = 0.0
            for i in range(m):
                out[j] += weights[i] * matrix[i, j]
        return
    rows = quads(matrix)
    for q in range(_count(m)):
        even = odd = repeat(0.0)  # two sums do not wait on each other
        for half in range((m + 1) // 2):
            even += weights[2 * half] * rows[2 * half, q]
            odd += weights[2 * half + 1] * rows[2 * half + 1, q]
        quads(out)[q] = even + odd


@inlined
def add_square(m: int, matrix: Floats, weight: float, row: Floats) -> None:
    """Add a multiple of a row's outer product with itself."""
    if m <= FEW:
        for i in range(m):
            for j in range(m):
                matrix[i, j] += row[i] * row[j] * weight
        return
    rows = quads(matrix)
    for q in range(_count(m)):
        scaled = weight * quads(row)[q]
        for half in range((m + 1) // 2):
            rows[2 * half, q] += row[2 * half] * scaled
            rows[2 * half + 1, q] += row[2 * half + 1] * scaled


@inlined
def subtract_products(m: int, matrix: Floats, left: Floats, right: Floats) -> None:
    """Subtract the outer product of two rows, and its transpose."""
    if m <= FEW:
        for i in range(m):
            for j in range(m):
                matrix[i, j] -= left[i] * right[j] + right[i] * left[j]
        return
    rows = quads(matrix)
    for q in range(_count(m)):
        of_left, of_right = quads(left)[q], quads(right)[q]
        for i in range(m):
            rows[i, q] = rows[i, q] - left[i] * of_right - right[i] * of_left


@inlined
def transpose(m: int, matrix: Floats, out: Floats) -> None:
    """Set ``out = matrix.T``."""
    if m <= FEW:
        for i in range(m):
            for j in range(m):
                out[i, j] = matrix[j, i]
        return
    for q in range(_count(m)):
        j = WIDTH * q
        a, b, c, d = matrix[j], matrix[j + 1], matrix[j + 2], matrix[j + 3]
        for i in range(m):
            quads(out)[i, q] = pack(a[i], b[i], c[i], d[i])


@inlined
def symmetrize(m: int, matrix: Floats, out: Floats) -> None:
    """Copy a matrix without the asymmetry of rounding, which moves can inflate."""
    if m <= FEW:
        for i in range(m):
            for j in range(i + 1):
                out[i, j] = out[j, i] = matrix[i, j]
        return
    transpose(m, matrix, out)
    for q in range(_count(m)):
        for i in range(m):
            quads(out)[i, q] = 0.5 * (quads(out)[i, q] + quads(matrix)[i, q])


@inlined
def multiply(
    m: int, move: Floats, links: Any, backward: bool, matrix: Floats, out: Floats
) -> None:
    """Set ``out = move @ matrix``, or with ``move.T`` if `backward`.

    `links` lists the entries off the move's diagonal that may differ from zero.
    """
    if m <= FEW:
        for i in range(m):
            for j in range(m):
                out[i, j] = 0.0
            for k in range(m):
                add_to(m, out[i], move[k, i] if backward else move[i, k], matrix[k])
    else:
        move_quads(m, move, links, backward, quads(matrix), quads(out))


@inlined
def move_quads(
    m: int, move: Floats, links: Any, backward: bool, rows: Any, out: Any
) -> None:
    """Do as `multiply`, to rows of any number of quads."""
    for q in range(rows.shape[1]):
        for i in range(m):
            out[i, q] = move[i, i] * rows[i, q]
        for link in links:
            i, k = (link.column, link.row) if backward else (link.row, link.column)
            out[i, q] += move[link.row, link.column] * rows[k, q]


@inlined
def move_vector(m: int, move: Floats, links: Any, backward: bool, row: Floats) -> None:
    """Set ``row = move @ row``, with the arguments of `multiply`."""
    before = on_stack((m,))
    for i in range(m):
        before[i] = row[i]
        row[i] *= move[i, i]
    if m <= FEW:
        for i in range(m):
            for k in range(m):
                if i != k:
                    row[i] += (move[k, i] if backward else move[i, k]) * before[k]
        return
    for link in links:
        i, k = (link.column, link.row) if backward else (link.row, link.column)
        row[i] += move[link.row, link.column] * before[k]
