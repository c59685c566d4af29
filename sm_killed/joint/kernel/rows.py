"""Linear algebra on padded rows of m states.

With few states, m is a constant and the loops are over floats, which LLVM unrolls and
keeps in registers. With more, they are over quads.
"""

from ...core.tables import Floats
from .compiling import inlined
from .quads import WIDTH, quads, repeat, total

FEW = 2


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
        even, odd = weights[0] * rows[0, q], repeat(0.0)  # two sums are twice as fast
        for i in range(1, m - 1, 2):
            odd += weights[i] * rows[i, q]
            even += weights[i + 1] * rows[i + 1, q]
        if m % 2 == 0:
            odd += weights[m - 1] * rows[m - 1, q]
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
        part = quads(row)[q]
        for i in range(m):
            rows[i, q] += row[i] * part * weight


@inlined
def add_products(
    m: int, matrix: Floats, own: float, mixed: float, row: Floats, other: Floats
) -> None:
    """Add ``own * row row' + mixed * (row other' + other row')``; `other` is lost."""
    if m <= FEW:
        for i in range(m):
            for j in range(i + 1):
                entry = matrix[i, j] + other[i] * (mixed * row[j])
                entry += other[j] * (mixed * row[i])
                matrix[i, j] = matrix[j, i] = entry + own * (row[i] * row[j])
        return
    mix(m, other, mixed, 0.5 * own, row)
    rows = quads(matrix)
    for q in range(_count(m)):
        of_row, of_other = quads(row)[q], quads(other)[q]
        for i in range(m):
            rows[i, q] = rows[i, q] + other[i] * of_row + row[i] * of_other
