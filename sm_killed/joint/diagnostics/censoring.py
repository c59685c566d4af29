"""Averages over the subjects at risk at a landmark, weighted against censoring."""

import numpy as np

from ...core.kaplan_meier import reverse_kaplan_meier
from ...core.tables import Floats
from ..data.outcomes import Outcomes
from .at_risk import end_after, share_alive

_LEAST_FOLLOWED = 0.25  # so no subject weighs more than four times another


class Window:
    """What became of those at risk at `at`, up to `end`.

    A subject whose fate is known counts for the censored too, by the inverse of the
    Kaplan-Meier chance of being followed that long. A subject censored at a time
    survived that time, so it was followed through any event tied with it. An event
    whose interval spans `end` gives two entries, one on each side.

    Attributes
    ----------
    subject : ndarray
        The position of each entry among the outcomes given.
    weight : ndarray
        They sum to 1, and are 0 for those censored before `end`.
    time, cause : ndarray
        The time of an event by `end` and its cause; otherwise the cause is -1.
    followed : float
        The chance of not being censored before `end`.
    """

    def __init__(self, known: Outcomes, at: float, end: float) -> None:
        alive = share_alive(known, at)
        later = np.where(alive > 0, share_alive(known, end), 0.0)
        mass = np.append(alive - later, later)
        within = np.maximum(known.lower, at) + np.minimum(known.duration, end)
        time = np.append(within / 2, np.full(len(alive), end))
        cause = np.append(known.cause, np.full(len(alive), -1))
        kept = np.flatnonzero(mass > 0)
        self.subject, self._mass = kept % len(alive), mass[kept]
        self.time, self.cause = time[kept], cause[kept]
        self._lost = (self.cause < 0) & (self.time < end)

        curve = reverse_kaplan_meier(self.time, self._lost, weights=self._mass)
        self._censoring = curve
        self.followed = float(np.append(1.0, curve.survival)[-1])
        weight = self._mass * ~self._lost / curve.survival_before[curve.position]
        self.weight = weight / max(weight.sum(), 1e-300)

    @property
    def at_risk(self) -> int:
        """The number of subjects at risk at the landmark."""
        return round(self._mass.sum())

    def mean(self, values: Floats) -> tuple[float, float]:
        """Return the weighted mean of one value an entry, and its standard error."""
        mean = float(self.weight @ values)
        return mean, self.error(values - mean)

    def error(self, influence: Floats) -> float:
        """Return the standard error of the weighted mean of centered values.

        It allows for the weights' own estimation, which makes it smaller.
        """
        terms = self.weight * influence
        curve = self._censoring
        share = curve.sum_after(terms) / np.maximum(curve.at_risk, 1e-300)
        expected = np.append(0.0, np.cumsum(share * curve.hazard))
        position, lost = curve.position, self._lost
        terms = terms + self._mass * (
            lost * share[position] - expected[position + lost]
        )
        return float(np.linalg.norm(np.bincount(self.subject, terms)))


def last_followed(known: Outcomes, at: float) -> float:
    """Return the last end at which enough of those at risk would still be followed."""
    alive = share_alive(known, at) > 0
    ends, lost = end_after(known, at)[alive], known.cause[alive] < 0
    curve = reverse_kaplan_meier(ends, lost)
    first_short = int(np.sum(curve.survival >= _LEAST_FOLLOWED))
    return float(curve.times[min(first_short, len(curve.times) - 1)])
