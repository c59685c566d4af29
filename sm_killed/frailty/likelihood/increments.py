"""A baseline's log cumulative hazard over spells, and its derivatives in the shapes."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ...core.baselines import Parametric
from ...core.tables import Floats
from ..data.lifetimes import EXACT, INTERVAL, Lifetimes

_MAX_LOG = 700  # of a number in double precision


def log_increment(
    baseline: Parametric, shape: Floats, start: Floats, stop: Floats
) -> Floats:
    """Return log(H(stop) - H(start)), which is -inf for an empty spell."""
    result = baseline.log_cumulative(stop, shape)
    if not len(late := np.flatnonzero(start)):
        return result
    before = baseline.log_cumulative(start[late], shape) - result[late]
    with np.errstate(divide="ignore"):
        result[late] += np.log(-np.expm1(np.minimum(before, 0)))
    return result


class Increments:
    """Each spell's log exposure and each life's log width, less log H at an `age`."""

    def __init__(self, baseline: Parametric, lives: Lifetimes, age: float) -> None:
        self._baseline, self._lives, self._age = baseline, lives, age
        # Intervals of death follow the spells, so that one call integrates both.
        self._start, self._stop = lives.start, lives.stop
        self._interval = np.flatnonzero(lives.outcome == INTERVAL)
        if len(self._interval):
            self._start = np.append(lives.start, lives.stop[lives.last[self._interval]])
            self._stop = np.append(lives.stop, lives.upper[self._interval])

    def at(self, shape: Floats) -> tuple[Floats, Floats]:
        """Return those of the spells, and the widths."""
        return self._arrange(
            log_increment(self._baseline, shape, self._start, self._stop),
            partial(self._baseline.log_hazard, shape=shape),
            self._baseline.log_cumulative(self._age, shape),
        )

    def by_shape(self, shape: Floats) -> tuple[Floats, Floats]:
        """Return the derivatives of `at`, with a column for each shape."""
        return self._arrange(
            _log_increment_by_shape(self._baseline, shape, self._start, self._stop),
            partial(self._baseline.log_hazard_by_shape, shape=shape),
            self._baseline.log_cumulative_by_shape(self._age, shape),
        )

    def _arrange(
        self, integrals: Floats, at_death: Callable[[Floats], Floats], reference: Floats
    ) -> tuple[Floats, Floats]:
        lives, spells = self._lives, len(self._lives.start)
        integrals -= reference
        widths = np.zeros((len(lives), *integrals.shape[1:]))
        exact = np.flatnonzero(lives.outcome == EXACT)
        widths[exact] = at_death(lives.upper[exact]) - reference
        widths[self._interval] = integrals[spells:]
        return integrals[:spells], widths


def _log_increment_by_shape(
    baseline: Parametric, shape: Floats, start: Floats, stop: Floats
) -> Floats:
    by_shape = partial(baseline.log_cumulative_by_shape, shape=shape)
    result = np.where((stop > start)[:, None], by_shape(stop), 0.0)
    if not len(late := np.flatnonzero((start > 0) & (stop > start))):
        return result
    start, stop = start[late], stop[late]
    rise = baseline.log_cumulative(stop, shape) - baseline.log_cumulative(start, shape)
    odds = np.expm1(np.clip(rise, 1e-300, _MAX_LOG))
    result[late] += (result[late] - by_shape(start)) / odds[:, None]
    return result
