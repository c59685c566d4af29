"""Refuse a design that is too large, or whose columns are collinear."""

from collections.abc import Sequence

import numpy as np

from ...exceptions import DataError, SizeError
from ..tables import Floats

MAX_COLUMNS = 500
MAX_CELLS = 500_000_000  # 4 GB of floats
# With columns of length 1, a singular value below the first is only rounding. A column
# whose weight in such a combination is below the second has no part in it.
_SINGULAR, _INVOLVED = 1e-10, 1e-6


def check_size(term: str, columns: int, rows: int) -> None:
    """Refuse a term with too many columns, before any is built."""
    if columns > MAX_COLUMNS or columns * rows > MAX_CELLS:
        raise SizeError(
            f"The term {term!r} has {columns:,} columns in {rows:,} rows; it may have "
            f"{MAX_COLUMNS} and {MAX_CELLS:,} cells. Is it an id, or a number read as "
            "text? To allow for clusters, use cov_type='cluster'."
        )


def check_rank(matrix: Floats, names: Sequence[str], *, constant: bool = False) -> None:
    """Refuse collinear columns. With `constant`, the model adds a level of its own."""
    if not matrix.size:
        return
    names = list(names)
    if constant:
        matrix = np.column_stack([np.ones(len(matrix)), matrix])
        names = ["the constant", *names]
    norms = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
    factor = np.linalg.qr(matrix, mode="r") / np.where(norms > 0, norms, 1)
    _, singular, directions = np.linalg.svd(factor)
    rank = int(np.sum(singular > _SINGULAR))
    if rank < len(names):
        involved = np.abs(directions[rank:]).max(axis=0) > _INVOLVED
        listed = ", ".join(np.array(names)[involved])
        raise DataError(
            f"These terms are collinear, or do not vary: {listed}. "
            "Remove one of them from the formula."
        )
