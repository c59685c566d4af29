"""Gauss-Legendre rules for the cumulative hazard."""

from functools import cache
from typing import NamedTuple

import numpy as np

from ...core.tables import Floats, Integers
from .ragged import ranges

# With a hazard like t**(k - 1), the integrand in u is like u**(k * power - 1). That is
# smooth enough once k * power is about 2, and from k = 3 it needs no substitution.
_SMOOTH_EXPONENT, _SMOOTH_ALREADY, _MOST_POWER = 1.9, 3, 12


class Rule(NamedTuple):
    """A Gauss-Legendre rule in ``u = t ** (1 / power)``, of about `nodes` nodes.

    The substitution smooths a Weibull hazard's singularity at time 0.
    """

    nodes: int = 8
    power: int = 1

    @classmethod
    def for_singularity(cls, exponent: float) -> "Rule":
        """Return the coarsest rule for a hazard like ``t**(exponent - 1)`` near 0."""
        if exponent >= _SMOOTH_ALREADY:
            return cls()
        power = np.clip(np.ceil(_SMOOTH_EXPONENT / exponent), 2, _MOST_POWER)
        return cls(power=int(power))


def gauss_legendre(
    low: Floats, high: Floats, counts: Integers, power: int = 1
) -> tuple[Integers, Floats, Floats]:
    """Place nodes in intervals; return each one's interval, time and weight."""
    table = _rules(1 << int(counts.max(initial=1)).bit_length())
    position, weight = table[:, ranges(counts * (counts - 1) // 2, counts)]
    interval = np.repeat(np.arange(len(low)), counts)
    start = low ** (1 / power)
    width = (high ** (1 / power) - start)[interval]
    u = start[interval] + width * position
    scaled = u ** (power - 1)
    times = np.clip(scaled * u, low[interval], high[interval])
    return interval, times, weight * width * power * scaled


@cache
def _rules(orders: int) -> Floats:
    """Return the rules on (0, 1) of each order below `orders`, end to end."""
    rules = [np.polynomial.legendre.leggauss(n) for n in range(1, orders)]
    return (np.hstack(rules) + np.array([[1.0], [0.0]])) / 2
