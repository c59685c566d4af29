"""Curves under covariates that change with age.

A path is a chain of `Cohorts`, each of which holds from its own age until the next
one's. Fixed covariates are a chain of one.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...core.tables import Floats
from ...exceptions import DataError
from ..likelihood.distributions import Discrete, Gamma
from ..likelihood.increments import log_increment
from .curves import Cohorts

# A risk set is summarized by this many bins of effects, each cut by exposure so far.
_EFFECT_BINS, _EXPOSURE_BINS = 16, 6


@dataclass(frozen=True)
class Paths:
    """Cohorts whose covariates change in steps. Its methods are those of `Cohorts`.

    Attributes
    ----------
    steps : list of Cohorts
        In order of age. Where several start at one age, the last of them holds.
    known_until : ndarray, (cohorts, 1), or inf
        The age past which the covariates cannot be carried forward.
    age_terms : str
        The covariates that this is true of.
    """

    steps: list[Cohorts]
    known_until: Floats | float = np.inf
    age_terms: str = ""

    def __len__(self) -> int:
        return len(self.steps[0])

    @property
    def age(self) -> Floats:
        """The age at which each cohort is alive: (cohorts, 1)."""
        return self.steps[0].age

    @property
    def now(self) -> Cohorts:
        """The cohorts at that age, with the covariates that then hold."""
        now = self.steps[0]
        for step in self.steps[1:]:
            fields = {
                name: np.where(
                    step.age == self.age, getattr(step, name), getattr(now, name)
                )
                for name in ("effect", "log_share", "spent")
            }
            now = replace(now, **fields)  # type: ignore[arg-type]
        return now

    def under(self, law: Discrete | Gamma) -> "Paths":
        """Return the same paths under another law of frailty."""
        return replace(self, steps=[replace(step, law=law) for step in self.steps])

    def at(self, age: Floats) -> "Paths":
        """Return the survivors at a later age: (cohorts, 1)."""
        self._check_known(age)
        steps = [step.at(np.maximum(age, step.age)) for step in self.steps]
        return replace(self, steps=steps)

    def log_curves(self, ages: Floats) -> Floats:
        """Return log survival and log hazard at ages (1, ages), stacked."""
        self._check_known(ages)
        if len(self.steps) == 1:
            return self.steps[0].log_curves(ages)
        result = np.empty((2, len(self), ages.shape[1]))
        for step, end, log_reach in self._stages:
            holds = ((ages > step.age) | (step.age == self.age)) & (ages <= end)
            used = holds.any(axis=0)
            curves = step.log_curves(np.maximum(ages[:, used], step.age))
            curves[0] += log_reach
            result[:, :, used] = np.where(holds[:, used], curves, result[:, :, used])
        return result

    def quantiles(self, probabilities: Floats) -> Floats:
        """Return the ages by which some shares (1 or cohorts, shares) have died."""
        result = self.steps[0].quantiles(probabilities)
        with np.errstate(divide="ignore"):
            target = np.log1p(-probabilities)
        beyond = [log_reach > target for log_reach in self._log_reach]
        for k, step in enumerate(self.steps[1:], 1):
            holds = (
                beyond[k] & ~beyond[k + 1] if step is not self.steps[-1] else beyond[k]
            )
            if holds.any():
                left = np.where(holds, target - self._log_reach[k], 0)
                result = np.where(holds, step.quantiles(-np.expm1(left)), result)
        self._check_known(result)
        return result

    def mean(self, horizon: float) -> Floats:
        """Return the mean time lived within the next `horizon`."""
        limit, total = self.age + horizon, np.zeros(len(self))
        self._check_known(limit)
        for step, end, log_reach in self._stages:
            length = np.maximum(np.minimum(end, limit) - step.age, 0)
            if length.any():
                reach = np.exp(log_reach[:, 0])
                total += reach * np.where(reach > 0, step.mean(length), 0)
        return total

    def log_exposure(self, age: float) -> Floats:
        """Return each member's log exposure up to an age: (cohorts, members)."""
        self._check_known(np.array([[age]]))
        total = np.full(self.steps[0].effect.shape, -np.inf)
        for step, end in zip(self.steps, self._ends, strict=True):
            stop = np.clip(age, step.age, end)[:, 0]
            rise = log_increment(step.baseline, step.shape, step.age[:, 0], stop)
            total = np.logaddexp(total, rise[:, None] + step.effect)
        return total

    @property
    def _ends(self) -> list[Floats]:
        return [step.age for step in self.steps[1:]] + [np.full_like(self.age, np.inf)]

    @property
    def _stages(self) -> list[tuple[Cohorts, Floats, Floats]]:
        return list(zip(self.steps, self._ends, self._log_reach, strict=True))

    @cached_property
    def _log_reach(self) -> list[Floats]:
        """The log chance to survive to the start of each step."""
        reach = [np.zeros_like(self.age)]
        for step, following in zip(self.steps, self.steps[1:], strict=False):
            reach.append(reach[-1] + step.log_curves(following.age)[0])
        return reach

    def _check_known(self, ages: Floats) -> None:
        if (ages > self.known_until).any():
            raise DataError(
                f"The spells in data= end at age {np.min(self.known_until):g}, and "
                f"this needs later values of {self.age_terms}, which changes with age. "
                "Give spells through the last period."
            )


def members(effect: Floats, spent: Floats, weight: Floats) -> Floats:
    """Return the effects, log shares and exposures of a few members, stacked.

    They stand for a risk set, and keep its hazard. Each bin has an equal weight, and
    one that is empty has a share of zero.
    """

    def rank(values: Floats, within: Floats, bins: int) -> np.ndarray:
        order = np.lexsort((values, within))
        totals = np.bincount(within.astype(np.int64), weight)
        group = within[order].astype(np.int64)
        below = np.cumsum(weight[order]) - weight[order] / 2
        below -= (np.cumsum(totals) - totals)[group]
        result = np.empty(len(values), dtype=np.int64)
        result[order] = below / totals[group] * bins
        return result.clip(0, bins - 1)

    by_effect = rank(effect, np.zeros(len(effect)), _EFFECT_BINS)
    key = by_effect * _EXPOSURE_BINS + rank(spent, by_effect * 1.0, _EXPOSURE_BINS)
    top, size = effect.max(), _EFFECT_BINS * _EXPOSURE_BINS
    rate = weight * np.exp(effect - top)
    total, rates, exposures = (
        np.bincount(key, w, size) for w in (weight, rate, rate * spent)
    )
    used = rates > 0
    result = np.array([[top], [-np.inf], [0.0]]).repeat(size, axis=1)
    result[0, used] += np.log(rates[used] / total[used])
    result[1, used] = np.log(total[used] / total.sum())
    result[2, used] = exposures[used] / rates[used]
    return result
