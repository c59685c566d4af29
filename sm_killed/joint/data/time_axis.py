"""How time runs: in whole steps, or continuously.

In discrete time, a subject alive after step t - 1 survives step t with probability
``exp(-hazard[t])``, and the state moves by one transition a step. In continuous time,
the cumulative hazard is an integral, and the state moves exactly over any gap.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ...core import tables
from ...core.tables import Floats, Integers
from ...exceptions import SizeError
from ..kernel import factors
from ..kernel.records import Coefficients
from ..kernel.transitions import evaluate_forms
from .quadrature import gauss_legendre
from .ragged import ranges

MAX_TOTAL_STEPS = 200_000_000
# A forecast has a node for each step at first, and then so many for each doubling of
# the horizon.
_NODES_PER_DOUBLING = 128
_MOST_NODES_BETWEEN_HORIZONS = 255
# Where a spacing binds, so many nodes share a rule. On a rough path, more gain nothing.
_SPACED_NODES = 8


class TimeAxis(ABC):
    """What depends on how time runs.

    Attributes
    ----------
    step : float
        The length of a step, which is zero in continuous time. A death recorded at t
        fell after ``t - step``.
    limit : float
        The latest time allowed.
    needs_quadrature : bool
        Whether a sum over `nodes` only approximates the cumulative hazard.
    event_factor : int
        The kernel's kind of factor for an event.
    logs_level : bool
        Whether a baseline reports the log of its level. The thesis reports the level
        itself, but that can underflow where a marker's value enters the hazard.
    survival_note : str
        What a summary adds to the hazard's formula.
    """

    step: ClassVar[float]
    limit: ClassVar[float]
    needs_quadrature: ClassVar[bool]
    event_factor: ClassVar[int]
    logs_level: ClassVar[bool]
    survival_note: ClassVar[str]

    @abstractmethod
    def check(self, column: pd.Series, times: Floats, who: Any = None) -> None:
        """Refuse a column whose `times` are not on the axis."""

    @abstractmethod
    def check_measured(self, column: pd.Series, times: Floats, who: Any) -> None:
        """Refuse times at which nothing can be measured."""

    @abstractmethod
    def check_total(self, durations: Floats, name: Any) -> None:
        """Refuse lives that are too long in all."""

    @abstractmethod
    def labels(self, times: Floats) -> np.ndarray:
        """Return times as users see them: steps are integers."""

    @abstractmethod
    def round_down(self, times: Any) -> Any:
        """Return the latest times on the axis that are no later."""

    @abstractmethod
    def round_up(self, lengths: Any) -> Any:
        """Return the shortest lengths of life on the axis that are no shorter."""

    @abstractmethod
    def nearest(self, times: Floats) -> Floats:
        """Return the distinct times on the axis nearest to some sorted ones."""

    @abstractmethod
    def spread(self, first: float, last: float, count: int) -> Floats:
        """Return about `count` even times for a curve. Its hazard is finite at each."""

    @abstractmethod
    def timeline(
        self, durations: Floats, subjects: Integers, times: Floats
    ) -> tuple[Integers, Floats]:
        """Return the subjects and times at which to report a state.

        `subjects` and `times` are those of the measurements, in order.
        """

    @abstractmethod
    def log_event(self, hazard: Floats) -> tuple[Floats, Floats]:
        """Return the log likelihood of an event at a known hazard, and its slope."""

    @abstractmethod
    def hazard_of(self, events_per_time: Floats) -> Floats:
        """Return the hazard that gives some events for each unit of time at risk."""

    @abstractmethod
    def nodes(
        self, low: Floats, high: Floats, counts: Integers, power: int
    ) -> tuple[Integers, Floats, Floats]:
        """Return the interval, time and weight of each node of a cumulative hazard.

        `counts` and `power` are for `gauss_legendre`, where it is needed.
        """

    @abstractmethod
    def forecast_nodes(
        self,
        horizons: Floats,
        lifetime: float,
        density: int,
        power: int,
        spacing: float,
    ) -> tuple[Floats, Floats, Integers]:
        """Return nodes' times and weights, and how many lie before each horizon.

        They thin out far ahead. A quadrature has `density` nodes to a typical
        `lifetime`, and as many for each doubling of the horizon after it. It
        has more where they would lie further apart than `spacing`, which widens too.
        """

    @abstractmethod
    def transitions(
        self, c: Coefficients, forms: Integers, gaps: Floats
    ) -> tuple[Floats, Floats]:
        """Return the state's transition and noise over each gap, as (gaps, m, m)."""


class Steps(TimeAxis):
    """Discrete time: whole steps, counted from 1."""

    step = 1.0
    limit = 100_000
    needs_quadrature = False
    event_factor = factors.EVENT_IN_STEP
    logs_level = False
    survival_note = "; a subject survives step t with probability exp(-hazard(t))"

    def check(self, column: pd.Series, times: Floats, who: Any = None) -> None:
        if np.nanmax(times, initial=0) > self.limit:
            raise SizeError(
                f"Column {column.name!r} reaches {np.nanmax(times):,.0f}, and the "
                f"limit is {self.limit:,} steps. Is it in seconds, or a date? Count in "
                "days or weeks, or use JointModel, whose time is continuous."
            )
        remedy = "Time runs in whole steps here. For irregular times, use JointModel."
        tables.refuse(column, times % 1 > 0, "has fractions", remedy, who)

    def check_measured(self, column: pd.Series, times: Floats, who: Any) -> None:
        remedy = "Steps count from 1: add 1 to the times and the durations."
        tables.refuse(column, times < 1, "has a step 0", remedy, who)

    def check_total(self, durations: Floats, name: Any) -> None:
        if durations.sum() > MAX_TOTAL_STEPS:
            raise SizeError(
                f"The subjects live {durations.sum():,.0f} steps in all, and the "
                f"limit is {MAX_TOTAL_STEPS:,}. Count {name!r} in longer steps, or use "
                "JointModel."
            )

    def labels(self, times: Floats) -> np.ndarray:
        return times.astype(np.int64)

    def round_down(self, times: Any) -> Any:
        return np.floor(times)

    def round_up(self, lengths: Any) -> Any:
        return np.maximum(np.ceil(lengths - 1e-9), 1)

    def nearest(self, times: Floats) -> Floats:
        return np.unique(times.round())

    def spread(self, first: float, last: float, count: int) -> Floats:
        return self.nearest(np.linspace(first, last, count + 1))

    def timeline(
        self, durations: Floats, subjects: Integers, times: Floats
    ) -> tuple[Integers, Floats]:
        return self._steps(np.zeros_like(durations), durations)

    def log_event(self, hazard: Floats) -> tuple[Floats, Floats]:
        return np.log(-np.expm1(-hazard)), 1 / np.expm1(hazard)

    def hazard_of(self, events_per_time: Floats) -> Floats:
        return -np.log1p(-events_per_time)

    def nodes(
        self, low: Floats, high: Floats, counts: Integers, power: int
    ) -> tuple[Integers, Floats, Floats]:
        interval, steps = self._steps(low, high)
        return interval, steps, np.ones(len(steps))

    def forecast_nodes(
        self,
        horizons: Floats,
        lifetime: float,
        density: int,
        power: int,
        spacing: float,
    ) -> tuple[Floats, Floats, Integers]:
        reach, each = horizons[-1], _NODES_PER_DOUBLING
        doublings = np.arange(1, max(np.log2(max(reach, 1) / each), 1))
        far = 2 ** doublings[:, None] * np.arange(each + 1, 2 * each + 1)
        cuts: Floats = np.concatenate([np.arange(2 * each + 1.0), far.ravel()])
        cuts = np.union1d(cuts[cuts < reach], horizons)
        middles = (cuts[:-1] + cuts[1:] + 1) / 2
        return middles, np.diff(cuts), np.searchsorted(cuts, horizons)

    def transitions(
        self, c: Coefficients, forms: Integers, gaps: Floats
    ) -> tuple[Floats, Floats]:
        move = np.tile(np.eye(len(c.transition)), (len(gaps), 1, 1))
        noise, steps = np.zeros_like(move), gaps.astype(np.int64)
        double, spread = c.transition, c.state_cov
        while steps.any():  # by doubling
            odd = steps % 2 == 1
            move[odd] = double @ move[odd]
            noise[odd] = double @ noise[odd] @ double.T + spread
            double, spread = double @ double, double @ spread @ double.T + spread
            steps //= 2
        return move, noise

    def _steps(self, low: Floats, high: Floats) -> tuple[Integers, Floats]:
        """Return the steps after each `low` and up to its `high`, with their owners."""
        before = low.astype(np.int64)
        counts = high.astype(np.int64) - before
        steps = ranges(before + 1, counts).astype(float)
        return np.repeat(np.arange(len(low)), counts), steps


class Continuous(TimeAxis):
    """Continuous time, from 0."""

    step = 0.0
    limit = np.inf
    needs_quadrature = True
    event_factor = factors.EVENT
    logs_level = True
    survival_note = ""

    def check(self, column: pd.Series, times: Floats, who: Any = None) -> None:
        """Accept any time."""

    def check_measured(self, column: pd.Series, times: Floats, who: Any) -> None:
        """Accept any time, and 0 too."""

    def check_total(self, durations: Floats, name: Any) -> None:
        """Accept lives of any length, which take no more nodes."""

    def labels(self, times: Floats) -> np.ndarray:
        return times

    def round_down(self, times: Any) -> Any:
        return times

    def round_up(self, lengths: Any) -> Any:
        return lengths

    def nearest(self, times: Floats) -> Floats:
        return times

    def spread(self, first: float, last: float, count: int) -> Floats:
        return np.linspace(first, last, count + 1)[1:]

    def timeline(
        self, durations: Floats, subjects: Integers, times: Floats
    ) -> tuple[Integers, Floats]:
        new = (np.diff(subjects, prepend=-1) > 0) | (np.diff(times, prepend=-1) > 0)
        return subjects[new], times[new]

    def log_event(self, hazard: Floats) -> tuple[Floats, Floats]:
        return np.log(hazard), 1 / hazard

    def hazard_of(self, events_per_time: Floats) -> Floats:
        return events_per_time

    def nodes(
        self, low: Floats, high: Floats, counts: Integers, power: int
    ) -> tuple[Integers, Floats, Floats]:
        return gauss_legendre(low, high, counts, power)

    def forecast_nodes(
        self,
        horizons: Floats,
        lifetime: float,
        density: int,
        power: int,
        spacing: float,
    ) -> tuple[Floats, Floats, Integers]:
        reach = horizons[-1]
        doublings = np.arange(np.log2(max(reach, lifetime) / lifetime))
        cuts = np.union1d(np.append(lifetime * 2.0**doublings, 0.0), horizons)
        # Few live for several lifetimes, so each doubling then has half as many.
        spacings = spacing * np.maximum(cuts[:-1] / lifetime, 1) ** 2
        spaced = np.diff(cuts) / spacings
        parts = np.maximum(np.ceil(spaced / _SPACED_NODES), 1).astype(np.int64)
        cuts = _cut_evenly(cuts, parts)
        share = np.diff(cuts) / np.maximum(cuts[1:], min(reach, lifetime))
        counts = np.maximum(density * share, np.repeat(spaced / parts, parts))
        counts = np.maximum(np.ceil(counts - 1e-6), 2).astype(np.int64)
        counts[:1] = np.maximum(counts[:1], 4)  # the baseline may be singular at 0
        counts = np.minimum(counts, _MOST_NODES_BETWEEN_HORIZONS)
        piece, times, weights = gauss_legendre(cuts[:-1], cuts[1:], counts, power)
        return times, weights, np.searchsorted(piece, np.searchsorted(cuts, horizons))

    def transitions(
        self, c: Coefficients, forms: Integers, gaps: Floats
    ) -> tuple[Floats, Floats]:
        of_gaps = evaluate_forms(gaps, c.rates)[:, forms]
        return c.transition * of_gaps[:, 0], c.state_cov * of_gaps[:, 1]


def _cut_evenly(cuts: Floats, parts: Integers) -> Floats:
    """Return the cuts that divide each piece into so many equal parts."""
    place = ranges(np.zeros_like(parts), parts)
    steps = np.repeat(np.diff(cuts) / parts, parts)
    return np.append(np.repeat(cuts[:-1], parts) + place * steps, cuts[-1])


STEPS, CONTINUOUS = Steps(), Continuous()
