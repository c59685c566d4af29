"""Linear algebra on many states at once: an array of quads, as (m, lanes / 4)."""

from typing import Any

from ...core.tables import Floats
from .compiling import inlined
from .quads import WIDTH, Quad, repeat, total


@inlined
def project(m: int, weights: Floats, states: Any, q: int) -> Quad:
    """Return a weighted sum of the states, in one quad of lanes."""
    sums = weights[0] * states[0, q]
    for i in range(1, m):
        sums += weights[i] * states[i, q]
    return sums


@inlined
def shift(m: int, states: Any, q: int, direction: Floats, distance: Quad) -> None:
    """Move the states along a direction, in one quad of lanes."""
    for i in range(m):
        states[i, q] += direction[i] * distance


@inlined
def mean_product(left: Any, right: Any) -> float:
    """Return the mean over the lanes of the product of two rows."""
    sums = repeat(0.0)
    for q in range(len(left)):
        sums += left[q] * right[q]
    return total(sums) / (WIDTH * len(left))
