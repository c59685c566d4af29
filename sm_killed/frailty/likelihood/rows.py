"""The rows on which every frailty likelihood rests.

Given its frailty z, a subject's likelihood depends on two numbers. Its *exposure* a
is the cumulative hazard that it survived, and its *width* d is the hazard at an
exact death, or the cumulative hazard over the interval of death::

    censored    exp(-z a)
    exact       exp(-z a) z d
    interval    exp(-z a) (1 - exp(-z d))

Delayed entry divides by the chance of surviving to entry. That is one more censored
row for each subject, with a negative weight.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...core.parallel import run_threads
from ...core.tables import Booleans, Floats, Integers
from ..data.lifetimes import EXACT, INTERVAL

_CELLS_PER_BLOCK = 250_000

_SAME = 1e-12  # exposures this close, relatively, differ by rounding alone


def sum_blocks(
    work: Callable[[slice], tuple[Any, ...]], rows: int, columns: int
) -> list[Any]:
    """Run blocks of rows on threads, and add up each of their results in order."""
    size = max(_CELLS_PER_BLOCK // columns, 16 * columns)
    parts = run_threads(work, [slice(at, at + size) for at in range(0, rows, size)])
    return [sum(results) for results in zip(*parts, strict=True)]


@dataclass(frozen=True)
class Slopes:
    """The derivatives of rows in the free parameters.

    Attributes
    ----------
    exposure : ndarray, (rows, free)
        Of the exposure, divided by the exposure before `Rows.origin` is taken off.
    log_width : ndarray, (rows, free)
    curvature : callable
        From each row's weighted derivatives in those two, the part of the Hessian
        that comes from their second derivatives.
    """

    exposure: Floats
    log_width: Floats
    curvature: Callable[[Floats, Floats], Floats]


@dataclass(frozen=True)
class Rows:
    """The rows of a frailty likelihood.

    Attributes
    ----------
    origin : float
        The exposure from which `exposure` is counted, and to which the frailty
        distribution has survived.
    origin_row : int
        The row whose exposure that is.
    """

    exposure: Floats
    log_width: Floats
    outcome: Integers
    weight: Floats
    origin: float = 0.0
    origin_row: int = 0
    slopes: Slopes | None = None

    def __len__(self) -> int:
        return len(self.weight)

    @cached_property
    def is_concave(self) -> bool:
        """Whether the likelihood is concave in the mixture: all enter at the origin."""
        return not self.exposure[self.weight < 0].any()

    @cached_property
    def upper(self) -> Floats:
        """The exposure at the end of each row, with its interval of death."""
        width = np.zeros(len(self))
        np.exp(self.log_width, out=width, where=self.outcome == INTERVAL)
        return self.exposure + width

    @cached_property
    def span(self) -> tuple[float, float]:
        """The least and the greatest log cumulative hazard above the origin."""
        ends = (self.exposure, self.upper)
        least = min(end.min(where=end > 0, initial=np.inf) for end in ends)
        return float(np.log(least)), float(np.log(self.upper.max()))

    @property
    def first_derivatives(self) -> tuple[Floats, Floats]:
        """The `slopes` of the exposure and the log width, with no columns if none."""
        if self.slopes is None:
            return np.empty((len(self), 0)), np.empty((len(self), 0))
        return self.slopes.exposure, self.slopes.log_width

    def from_first_entry(self) -> "Rows":
        """Return the rows with the least exposure at entry as their origin.

        The second half of the rows are the entries.
        """
        count = len(self) // 2
        row = count + int(self.exposure[count:].argmin())
        origin = self.exposure[row]
        is_same = (self.exposure <= origin * (1 + _SAME)) & (self.outcome != EXACT)
        above = np.where(is_same, 0.0, self.exposure - origin)
        return replace(self, exposure=above, origin=origin, origin_row=row)

    def take(self, chosen: Booleans) -> "Rows":
        """Return some of the rows, without their slopes."""
        return Rows(
            self.exposure[chosen],
            self.log_width[chosen],
            self.outcome[chosen],
            self.weight[chosen],
            self.origin,
        )

    def plain(self) -> "Rows":
        """Return the rows without their slopes."""
        return self if self.slopes is None else replace(self, slopes=None)

    def binned(self, step: float, spread: bool) -> "Rows":
        """Pool the rows that are within `step` of each other in log exposure.

        With `spread`, each bin becomes two rows that keep its mean and variance.
        """
        upper, is_late = self.upper, self.exposure > 0
        log_upper = np.log(upper, out=np.zeros(len(self)), where=upper > 0)
        ratio = np.divide(upper, self.exposure, out=np.ones(len(self)), where=is_late)
        length = np.log(ratio)
        place = ((log_upper - log_upper.min()) / step).astype(np.int64)
        key = (length / step).astype(np.int64) * (place.max() + 1) + place
        key = ((key * 3 + self.outcome) * 2 + is_late) * 2 + (self.weight > 0)
        if key.max() > 4 * len(self):
            key = np.unique(key, return_inverse=True)[1]
        total = np.bincount(key, self.weight).astype(float)
        example = np.zeros(len(total), dtype=np.int64)
        example[key] = np.arange(len(self))
        used = np.flatnonzero(total)
        used = used[np.argsort(total[used] < 0, kind="stable")]
        example, weight = example[used], total[used]

        def mean(values: Floats) -> Floats:
            return np.bincount(key, self.weight * values)[used] / weight

        center, length = mean(log_upper), np.maximum(mean(length), 1e-12)
        if spread:
            sd = np.sqrt(np.maximum(mean(log_upper**2) - center**2, 0))
            center = np.column_stack([center - sd, center + sd]).ravel()
            example, length = example.repeat(2), length.repeat(2)
            weight = weight.repeat(2) / 2
        outcome, is_late = self.outcome[example], is_late[example]
        length = np.where(is_late, np.where(outcome == INTERVAL, length, 0), np.inf)
        share = np.where(outcome == INTERVAL, -np.expm1(-length), 1)
        exposure = np.exp(center - length)
        return Rows(exposure, center + np.log(share), outcome, weight, self.origin)
