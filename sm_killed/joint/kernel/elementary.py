"""exp and log to 1e-14, for quads and vector loops, where libm's take one at a time."""

import math
from typing import Any

from .compiling import inlined
from .quads import Quad, exponent, if_less, two_to

_LOG_2, _ROOT_2 = math.log(2), math.sqrt(2)
_ROUNDER = 1.5 * 2.0**52  # adding it rounds a number to a whole one


@inlined
def exp_both_ways(x: Any) -> tuple[Any, Any]:
    """Return exp(x) and exp(-x) for a float or a quad, with x held within 700 of 0."""
    x = if_less(x, -700.0, -700.0, if_less(700.0, x, 700.0, x))
    whole = (x * (1 / _LOG_2) + _ROUNDER) - _ROUNDER
    x -= whole * _LOG_2
    s = x * x
    cosh = 1 / 24 + s * (1 / 720 + s * (1 / 40320 + s * (1 / 3628800)))
    sinh = 1 / 120 + s * (1 / 5040 + s * (1 / 362880 + s * (1 / 39916800)))
    cosh = (1 + 0.5 * s) + (s * s) * cosh
    sinh = x * ((1 + s * (1 / 6)) + (s * s) * sinh)
    return two_to(whole) * (cosh + sinh), two_to(-whole) * (cosh - sinh)


@inlined
def exp(x: Any) -> Any:
    """Return the first of them; LLVM drops the other."""
    return exp_both_ways(x)[0]


@inlined
def log_sum(whole: float, x: Quad) -> Quad:
    """Return ``log(whole + x)`` for a positive sum, with no loss where x is small."""
    power = exponent((whole + x) * _ROOT_2)
    scale = two_to(power)
    ratio = (x + (whole - scale)) / (x + (whole + scale))  # the rest is 2 atanh of it
    s = ratio * ratio
    high = 1 / 9 + s * (1 / 11 + s * (1 / 13 + s * (1 / 15 + s * (1 / 17))))
    series = 1 + s * (1 / 3 + s * (1 / 5 + s * (1 / 7))) + (s * s) * (s * s) * high
    return power * _LOG_2 + 2 * ratio * series
