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
    late = np.flatnonzero(start)
    before = baseline.log_cumulative(start[late], shape) - result[late]
    with np.errstate(divide="ignore"):
        result[late] += np.log(-np.expm1(np.minimum(before, 0)))
    return result


def over_lives(
    baseline: Parametric, shape: Floats, lives: Lifetimes, age: float
) -> tuple[Floats, Floats]:
    """Return each spell's log exposure and each life's log width, less log H(age)."""
    return _over_lives(
        lives,
        partial(log_increment, baseline, shape),
        partial(baseline.log_hazard, shape=shape),
        baseline.log_cumulative(age, shape),
    )


def over_lives_by_shape(
    baseline: Parametric, shape: Floats, lives: Lifetimes, age: float
) -> tuple[Floats, Floats]:
    """Return the derivatives of `over_lives`, with a column for each shape."""
    return _over_lives(
        lives,
        partial(_log_increment_by_shape, baseline, shape),
        partial(baseline.log_hazard_by_shape, shape=shape),
        baseline.log_cumulative_by_shape(age, shape),
    )


def _over_lives(
    lives: Lifetimes,
    between: Callable[[Floats, Floats], Floats],
    at: Callable[[Floats], Floats],
    reference: Floats,
) -> tuple[Floats, Floats]:
    widths = np.zeros((len(lives), *np.shape(reference)))
    exact, interval = lives.outcome == EXACT, lives.outcome == INTERVAL
    widths[exact] = at(lives.upper[exact]) - reference
    lower = lives.stop[lives.last[interval]]
    widths[interval] = between(lower, lives.upper[interval]) - reference
    return between(lives.start, lives.stop) - reference, widths


def _log_increment_by_shape(
    baseline: Parametric, shape: Floats, start: Floats, stop: Floats
) -> Floats:
    by_shape = partial(baseline.log_cumulative_by_shape, shape=shape)
    result = np.where((stop > start)[:, None], by_shape(stop), 0.0)
    late = np.flatnonzero((start > 0) & (stop > start))
    start, stop = start[late], stop[late]
    rise = baseline.log_cumulative(stop, shape) - baseline.log_cumulative(start, shape)
    odds = np.expm1(np.clip(rise, 1e-300, _MAX_LOG))
    result[late] += (result[late] - by_shape(start)) / odds[:, None]
    return result
