"""Linear algebra on many states at once: an array of quads, as (m, lanes / 4)."""

from typing import Any

from ...core.tables import Floats
from .compiling import helper, inlined
from .quads import WIDTH, Quad, repeat, total
from .records import TRANSITION, Work
from .rows import move_quads


@inlined
def project(weights: Floats, states: Any, q: int) -> Quad:
    """Return a weighted sum of the states, in one quad of lanes."""
    sums = weights[0] * states[0, q]
    for i in range(1, len(states)):
        sums += weights[i] * states[i, q]
    return sums


@inlined
def shift(states: Any, q: int, direction: Floats, distance: Quad) -> None:
    """Move the states along a direction, in one quad of lanes."""
    for i in range(len(states)):
        states[i, q] += direction[i] * distance


@helper
def move(work: Work, step: int, backward: bool, states: Any, out: Any) -> None:
    """Set `out` to the states after a transition, or after its transpose."""
    links = work.entries[: work.outline[0].links]
    move_quads(len(states), work.moves[step, TRANSITION], links, backward, states, out)


@inlined
def mean_product(left: Any, right: Any) -> float:
    """Return the mean over the lanes of the product of two rows."""
    sums = repeat(0.0)
    for q in range(len(left)):
        sums += left[q] * right[q]
    return total(sums) / (WIDTH * len(left))
