"""Survival, hazard, quantiles and mean life of a fitted frailty model."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from ...core.baselines import Parametric
from ...core.parallel import run_threads
from ...core.tables import Floats
from ..likelihood.distributions import Discrete, Gamma
from ..likelihood.increments import log_increment

_CELLS_PER_BLOCK = 30_000
MAX_LOG_SPENT = 300  # a larger exposure is cut to this, so that products stay finite

# The mean life is integrated over panels in the log cumulative hazard. Before the end
# of the first, survival is all but 1.
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(6)
_FIRST_PANEL = -9

# A quantile is sought between these log exposures, which count as none and as endless.
_NO_EXPOSURE, _ENDLESS_EXPOSURE = -600, 400
_MAX_QUANTILE_STEPS = 500

# A sample's effects are pooled in bins of this width, within these numbers of bins.
_BIN, _FEWEST_BINS, _MOST_BINS = 0.05, 100, 1000


@dataclass(frozen=True)
class Cohorts:
    """Some cohorts alive at an age. Each is a blend of members with other covariates.

    One subject is a cohort of one member; the fitted sample is one cohort of many.

    Attributes
    ----------
    age : ndarray, (cohorts, 1)
    effect : ndarray, (cohorts, members)
        What is added to the baseline's log hazard, on the law's scale.
    log_share, spent : ndarray, (cohorts, members)
        Each member's share of the living, and the exposure that its law survived.
    """

    baseline: Parametric
    shape: Floats
    law: Discrete | Gamma
    age: Floats
    effect: Floats
    log_share: Floats
    spent: Floats

    def __len__(self) -> int:
        return len(self.effect)

    def at(self, age: Floats) -> "Cohorts":
        """Return the survivors at a later age: (cohorts, 1)."""
        further = self._log_increment(age) + self.effect
        before = np.broadcast_to(self.spent, further.shape)
        log_share = self.log_share + self.law.survive(before, further)[0]
        log_share -= logsumexp(log_share, axis=1, keepdims=True)
        spent = before + np.exp(np.minimum(further, MAX_LOG_SPENT))
        effect = np.broadcast_to(self.effect, further.shape)
        return replace(self, age=age, effect=effect, log_share=log_share, spent=spent)

    def log_curves(self, ages: Floats) -> Floats:
        """Return log survival and log hazard at ages (1 or cohorts, ages), stacked."""

        def work(part: Cohorts, ages: Floats) -> Floats:
            log_survival, log_rate = part._survive(part._log_increment(ages))
            with np.errstate(invalid="ignore"):
                log_hazard = log_rate + self.baseline.log_hazard(ages, self.shape)
            return np.stack([log_survival, log_hazard])

        return self._in_blocks(work, ages)

    def quantiles(self, probabilities: Floats) -> Floats:
        """Return the ages by which some shares (1 or cohorts, shares) have died."""
        return self._in_blocks(Cohorts._quantiles, probabilities)

    def mean(self, horizon: Floats) -> Floats:
        """Return the mean time lived within horizons (cohorts, 1), all or none inf."""
        members = self.effect.shape[1]
        each = replace(
            self,
            age=self.age.repeat(members, axis=0),
            effect=self.effect.reshape(-1, 1),
            log_share=np.zeros((self.effect.size, 1)),
            spent=self.spent.reshape(-1, 1),
        )
        steps = np.arange(_FIRST_PANEL, self.law.reach() + 1)[None]
        means = each._in_blocks(
            lambda part, within: part._mean(steps, within),
            horizon.repeat(members, axis=0),
            steps.size * len(_NODES),
        )
        shares = np.exp(self.log_share)
        return (np.where(shares > 0, means.reshape(shares.shape), 0) * shares).sum(
            axis=1
        )

    def _in_blocks(
        self, work: Callable[["Cohorts", Floats], Floats], values: Floats, cost: int = 1
    ) -> Floats:
        """Apply a function to blocks of cohorts and values, which bounds the memory."""
        values = np.broadcast_to(values, (len(self), values.shape[1]))
        cells = max(_CELLS_PER_BLOCK // (self.effect.shape[1] * cost), 1)
        across = values.shape[1] if cost > 1 else min(cells, max(values.shape[1], 1))
        down = max(cells // across, 1)

        def block(start: int) -> Floats:
            rows = slice(start, start + down)
            names = "age", "effect", "log_share", "spent"
            part = replace(self, **{name: getattr(self, name)[rows] for name in names})
            starts = range(0, max(values.shape[1], 1), across)
            results = [work(part, values[rows, s : s + across]) for s in starts]
            return np.concatenate(results, axis=-1)

        starts = range(0, max(len(self), 1), down)
        return np.concatenate(run_threads(block, starts), axis=-2)

    def _log_increment(self, ages: Floats) -> Floats:
        start, stop = np.broadcast_arrays(self.age, ages)
        flat = log_increment(self.baseline, self.shape, start.ravel(), stop.ravel())
        return flat.reshape(stop.shape)

    def _age_after(self, log_increment: Floats) -> Floats:
        so_far = self.baseline.log_cumulative(self.age, self.shape)
        ages = self.baseline.inverse(np.logaddexp(so_far, log_increment), self.shape)
        return np.maximum(ages, self.age)

    def _survive(self, log_increment: Floats) -> tuple[Floats, Floats]:
        """Return log survival, and the log ratio of the hazard to the baseline's."""
        effect = self.effect.T[:, :, None]
        log_survival, log_rate = self.law.survive(
            self.spent.T[:, :, None], log_increment + effect
        )
        log_rate = log_rate + effect
        if len(effect) == 1:
            return log_survival[0], log_rate[0]
        alive = np.maximum(log_survival, -1e300) + self.log_share.T[:, :, None]
        top = alive.max(axis=0)
        log_total = np.log(np.exp(alive - top).sum(axis=0))
        rate = logsumexp(log_rate + (alive - top), axis=0) - log_total
        return np.minimum(top + log_total, 0), rate

    @np.errstate(over="ignore", divide="ignore", invalid="ignore")
    def _quantiles(self, probabilities: Floats) -> Floats:
        # Log survival is convex in the baseline's cumulative hazard, so Newton steps
        # from the left never overshoot. They run off to infinity if there is no root.
        target = np.log1p(-probabilities)
        least, most = self.effect.min(axis=1)[:, None], self.effect.max(axis=1)[:, None]
        rise = np.where(probabilities < 1, _NO_EXPOSURE - most, np.inf)
        for _ in range(_MAX_QUANTILE_STEPS):
            log_survival, log_rate = self._survive(rise)
            excess = log_survival - target
            is_short = (excess > -1e-13 * target + 1e-15) & (rise < np.inf)
            if not is_short.any():
                break
            rise = np.where(
                is_short, np.logaddexp(rise, np.log(excess) - log_rate), rise
            )
            rise[rise + least > _ENDLESS_EXPOSURE] = np.inf
        is_instant = rise + most < _NO_EXPOSURE + 1
        return self._age_after(np.where(is_instant, -np.inf, rise))

    @np.errstate(invalid="ignore", divide="ignore", over="ignore")
    def _mean(self, steps: Floats, horizon: Floats) -> Floats:
        # Gauss-Legendre panels, each a factor of e in the further exposure.
        ends = self._age_after(steps - self.effect - self.law.log_scale(self.spent))
        ends = np.hstack([self.age, np.minimum(ends, self.age + horizon)])
        if is_restricted := np.isfinite(horizon).all():
            ends = np.hstack([ends, self.age + horizon])
        is_endless = np.isinf(ends[:, -1:])
        ends = np.where(is_endless, self.age, ends)
        half = np.diff(ends)[:, :, None] / 2
        size = half.shape[1] * len(_NODES)
        ages = (ends[:, :-1, None] + half * (1 + _NODES)).reshape(len(self), size)
        survival = np.exp(self._survive(self._log_increment(ages))[0])
        weights = (half * _NODE_WEIGHTS).reshape(len(self), size)
        total = (survival * weights).sum(axis=1, keepdims=True)
        if is_restricted:
            return total
        return np.where(is_endless, np.inf, total + self._tail(ends[:, -1:]))

    def _tail(self, last: Floats) -> Floats:
        """Return the mean time lived past an age, if survival goes on as a power."""
        if np.isfinite(self.baseline.log_cumulative(np.inf, self.shape)):
            return np.full(last.shape, np.inf)  # under a bounded H, some never die
        log_survival, log_rate = self._survive(self._log_increment(last))
        power = last * np.exp(log_rate + self.baseline.log_hazard(last, self.shape))
        return np.where(power > 1, np.exp(log_survival) * last / (power - 1), np.inf)


def blend(effects: Floats, weight: Floats) -> tuple[Floats, Floats]:
    """Return at most a few hundred effects and log shares that stand for a sample.

    Each narrow bin becomes two members that keep its mean and variance.
    """
    low, extent = effects.min(), np.ptp(effects)
    step = max(min(extent / _FEWEST_BINS, _BIN), extent / _MOST_BINS, 1e-12)
    key = ((effects - low) / step).astype(np.int64)
    total = np.bincount(key, weight)
    used = total > 0
    mean = np.bincount(key, weight * (effects - low)) / np.where(used, total, 1)
    square = np.bincount(key, weight * (effects - low - mean[key]) ** 2)
    mean, total = low + mean[used], total[used]
    sd = np.sqrt(square[used] / total)
    log_share = np.log(total / total.sum())
    if sd.max() < 1e-12:
        return mean, log_share
    return np.append(mean - sd, mean + sd), np.tile(log_share - np.log(2), 2)
