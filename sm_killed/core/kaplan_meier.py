"""The Kaplan-Meier estimator, with delayed entry, weights and ties.

With d(s) events among the n(s) subjects at risk at time s, the survival function is::

    S(t) = product over s <= t of (1 - d(s) / n(s))

A subject is at risk after its entry, and up to and including its end. So where they are
tied, events come first, then censoring, and then entry.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .tables import Booleans, Floats, Integers


@dataclass(frozen=True)
class KaplanMeier:
    """Risk sets at the distinct times at which subjects end, and their product limit.

    Attributes
    ----------
    times : ndarray
        In rising order, with those of censoring.
    position : ndarray, (subjects,)
        Each subject's end among `times`.
    events, at_risk : ndarray
        Counts, or sums of weights, at each time.
    """

    times: Floats
    position: Integers
    events: Floats
    at_risk: Floats

    @property
    def hazard(self) -> Floats:
        """The share of those at risk who have the event: the steps of Nelson-Aalen."""
        share = np.zeros(len(self.times))
        at_risk = np.maximum(self.at_risk, self.events)  # whatever the rounding
        return np.divide(self.events, at_risk, out=share, where=self.events > 0)

    @cached_property
    def survival(self) -> Floats:
        """The chance of no event up to and including each time."""
        return np.cumprod(1 - self.hazard, dtype=float)

    @property
    def survival_before(self) -> Floats:
        """The chance of no event before each time."""
        return np.append(1.0, self.survival)[:-1]

    def sum_after(self, values: Floats) -> Floats:
        """Sum a value of each subject over those who end after each time."""
        return _sums_onward(np.bincount(self.position, values, len(self.times)))[1:]


def kaplan_meier(
    ends: Floats,
    has_event: Booleans,
    *,
    entry: Floats | None = None,
    weights: Floats | None = None,
) -> KaplanMeier:
    """Estimate the distribution of the time to an event."""
    weights = np.ones(len(ends)) if weights is None else weights
    times, position = np.unique(ends, return_inverse=True)
    size = len(times)
    events = np.bincount(position, weights * has_event, size).astype(float)
    at_risk = _sums_onward(np.bincount(position, weights, size))[:-1]
    if entry is not None:
        missed = np.searchsorted(times, entry, "right")  # the times up to each entry
        at_risk -= _sums_onward(np.bincount(missed, weights, size + 1))[1:-1]
    return KaplanMeier(times, position, events, at_risk)


def reverse_kaplan_meier(
    ends: Floats, is_censored: Booleans, *, weights: Floats | None = None
) -> KaplanMeier:
    """Estimate the distribution of the time to censoring.

    Events come first, so a subject is not at risk of censoring at the time of its own.
    """
    weights = np.ones(len(ends)) if weights is None else weights
    curve = kaplan_meier(ends, is_censored, weights=weights)
    return replace(curve, at_risk=curve.events + curve.sum_after(weights))


def _sums_onward(values: np.ndarray) -> Floats:
    """Return the sum from each position to the end, and then 0."""
    return np.append(np.cumsum(values[::-1])[::-1], 0.0)
