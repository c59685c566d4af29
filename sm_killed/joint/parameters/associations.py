"""What of a marker's true value can enter a `JointModel`'s log hazard.

Each association has a part from the marker's trend, and a part from its processes. A
new one is an entry in `ASSOCIATIONS`.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ...core.tables import Floats, Integers
from ..data.panel import Panel
from ..data.trends import trend_at, trend_integral, trend_slope

# What a state of a process stands for, by how many integrals it lies above the value.
SLOPE, VALUE, INTEGRAL = -1, 0, 1


@dataclass(frozen=True)
class Association:
    """One functional of a marker's true value.

    Attributes
    ----------
    name : str
        The value of ``association=`` that asks for it.
    order : {SLOPE, VALUE, INTEGRAL}
        The states that it adds up.
    trend_design : callable
        Its design in the trend's coefficients, with the arguments of `trend_at`.
    phrase : str
        What a summary writes before the marker's name.
    """

    name: str
    order: int
    trend_design: Callable[[Panel, int, Integers, Floats, Floats | None], Floats]
    phrase: str


ASSOCIATIONS = {
    association.name: association
    for association in (
        Association("value", VALUE, trend_at, ""),
        Association("slope", SLOPE, trend_slope, "slope of "),
        Association("cumulative", INTEGRAL, trend_integral, "integral of "),
    )
}
