"""The multistart search for the highest of several local maxima.

1. With the associations at zero, markers and survival are fitted separately, from each
   of the model's starts.
2. From each distinct fit, the associations are set free.
3. Where the markers say little of the state, starts with a strong frailty follow.
4. The variational bound falls short most under a strong frailty, and may hide such a
   maximum. So where its gap is wide, importance sampling ranks the finalists.

Each run is rough, and stops once it can no longer beat an earlier one, its *rival*.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

from ...core.tables import Booleans, Floats
from ..data.panel import Panel
from ..likelihood.marginal import Allowance, Likelihood, Plan
from .optimizer import Point, maximize_from
from .starts import with_strong_frailty, with_weak_loadings

# A large panel is thinned for the search, but keeps enough to rank the maxima: so many
# subjects, sites, and events of its rarest cause.
_LEAST_SUBJECTS, _LEAST_SITES, _LEAST_EVENTS = 400, 100_000, 100
# At one stage, so that each sample's maximum is a good start for the next larger one.
_MOST_THINNING = 12
_NODES_A_SUBJECT = 8  # about the sites that the hazard's integral adds

_ROUGH_TOLERANCE = 0.02  # of log-likelihood left to gain: enough to rank maxima
# Far from a maximum, a run may gain this many times what its next step predicts.
_OPTIMISM = 8
# How far below a rival a run may still be worth finishing. The first is about what an
# association, or sampling, may yet add. Less is needed once the associations are free,
# and with sampling there is its noise to allow for.
_SLACK = Allowance(3.0, 0.05)
_JOINT_SLACK, _SAMPLED_SLACK = 1.0, 2.0
_TIE = 0.1  # of log-likelihood: a rough run may stop about this far from its maximum

# A long first step can strand a correlation beyond this, where its slope vanishes.
_STRANDED = 0.999
# A standard error above this share of a parameter's size leaves room for other maxima.
_POORLY_DETERMINED = 0.6
# The associations of the frailty starts, in typical sizes, from mild to extreme: at the
# best fit so far; with weak loadings, on a passing and on a persistent state; and last
# with sampling, where the bound would be of no use.
_STRONG, _WEAK_LOADINGS, _STRONGEST = 2.5, ((1.5, False), (4.0, True)), 6.0
_TIGHT_GAP = Allowance(0.0, 1e-3)  # a variational gap too small to change the ranking
# Antithetic pairs: the fewest there are, for delayed entry, and more to rank finalists.
_ENTRY_PAIRS, _RANKING_PAIRS = 16, 32


def search_starts(
    likelihood: Likelihood, params: Floats, free: Booleans, maxiter: int
) -> Floats:
    """Return parameters near the highest maximum that several starts lead to."""
    return _Search(likelihood, params, free, maxiter).best_params()


def thinning(panel: Panel) -> int:
    """Return k, where one subject in k is enough for the search."""
    if panel.layout.axis.needs_quadrature:
        hazard_sites = _NODES_A_SUBJECT * len(panel)
    else:
        hazard_sites = panel.known.duration.sum()
    events = np.bincount(panel.known.cause + 1)[1:].min()
    surplus = min(
        len(panel) / _LEAST_SUBJECTS,
        (len(panel.obs_time) + hazard_sites) / _LEAST_SITES,
        events / _LEAST_EVENTS,
    )
    return int(np.clip(surplus, 1, _MOST_THINNING))


@dataclass(frozen=True)
class _Search:
    """A search over the `free` parameters, with the others held at `params`."""

    likelihood: Likelihood
    params: Floats
    free: Booleans
    maxiter: int

    def best_params(self) -> Floats:
        """Run the whole search."""
        spec, panel = self.likelihood.spec, self.likelihood.panel
        if (every := thinning(panel)) > 1:
            return self._on_sample(every)
        maxima = self._free_associations(self._fit_separately())
        best = _highest(maxima)
        if not spec.dynamics.may_hide_frailty or best.value == -np.inf:
            return best.params
        if _is_poorly_determined(best, spec.structural):
            maxima = self._add_frailty_starts(maxima)
        least = _highest(maxima).value - self._slack
        finalists = [point for point in maxima if point.value > least]
        if max(point.evaluation.gap for point in finalists) < _TIGHT_GAP.of(panel):
            return _highest(finalists).params
        return self._rank_by_sampling(finalists).params

    @property
    def _slack(self) -> float:
        return _SLACK.of(self.likelihood.panel)

    def _on_sample(self, every: int) -> Floats:
        """Search on a systematic sample of the subjects."""
        panel = self.likelihood.panel
        sample = self.likelihood.of(panel.take(np.flatnonzero(panel.rank % every == 0)))
        search = replace(self, likelihood=sample)
        params = search.best_params()
        if sample.is_poorly_bounded(params):
            return params
        return search._run(params).params

    def _fit_separately(self) -> list[Point]:
        """Return the distinct maxima with no association, from the highest."""
        spec, free = self.likelihood.spec, self.free.copy()
        free[spec.associations] = False
        separate = replace(self, free=free)
        found: list[Point] = []
        for changes in ({}, *spec.dynamics.starts):
            # Trends and baselines hardly depend on the start, so they are kept.
            start = (found[0].params if found else self.params).copy()
            start[spec.structural] = self.params[spec.structural]
            start[[spec.index[name] for name in changes]] = list(changes.values())
            point = separate._run(start, found, self._slack)
            if not any(_is_near(point, rival) for rival in found):
                found.append(point)
        best = _highest(found).params
        is_correlation = np.array([p.kind == "correlation" for p in spec.parameters])
        is_stranded = free & is_correlation & (np.abs(best) > _STRANDED)
        if is_stranded.any():
            found.append(separate._run(np.where(is_stranded, self.params, best)))
        return sorted(found, key=attrgetter("value"), reverse=True)

    def _free_associations(self, separate: list[Point]) -> list[Point]:
        """Maximize over all parameters, from each separate fit that could yet win."""
        # Dividing by a lower bound on survival to entry would reward the bound's error.
        pairs = _ENTRY_PAIRS if self.likelihood.panel.known.entry.any() else 0
        maxima: list[Point] = []
        for point in separate:
            if point.value + self._slack >= separate[0].value:
                maxima.append(self._run(point.params, maxima, _JOINT_SLACK, pairs))
        return maxima

    def _add_frailty_starts(self, maxima: list[Point]) -> list[Point]:
        """Look for a strong frailty that the markers barely measure.

        No run finds one from a loading and an association that are both near zero.
        """
        spec, maxima = self.likelihood.spec, maxima.copy()
        starts = [with_strong_frailty(spec, _highest(maxima).params, _STRONG)]
        for strength, persistent in _WEAK_LOADINGS:
            weak = with_weak_loadings(spec, self.params, persistent)
            starts.append(with_strong_frailty(spec, weak, strength))
        for start in starts:
            # The rivals' standard errors are wide here, so nearness says little.
            maxima.append(self._run(start, maxima, self._slack, stop_near=False))
        return maxima

    def _rank_by_sampling(self, finalists: list[Point]) -> Point:
        """Maximize with sampling, from each finalist and from a stronger frailty."""
        spec, best = self.likelihood.spec, _highest(finalists)
        starts = [point.params for point in finalists]
        starts.append(with_strong_frailty(spec, best.params, _STRONGEST))
        sampled: list[Point] = []
        for start in starts:
            sampled.append(self._run(start, sampled, _SAMPLED_SLACK, _RANKING_PAIRS))
        return _highest(sampled)

    def _run(
        self,
        start: Floats,
        rivals: Sequence[Point] = (),
        slack: float = 0.0,
        pairs: int = 0,
        stop_near: bool = True,
    ) -> Point:
        """Maximize roughly. Stop far below a rival or, with `stop_near`, beside one."""

        def give_up(point: Point, gain: float) -> bool:
            return any(
                point.value + _OPTIMISM * gain + slack < rival.value
                or (stop_near and _is_near(point, rival))
                for rival in rivals
            )

        likelihood, start = self.likelihood, np.where(self.free, start, self.params)
        plan = Plan(likelihood.spec.first_rule(start), pairs)
        point, _ = maximize_from(
            likelihood, plan, start, self.free, self.maxiter, _ROUGH_TOLERANCE, give_up
        )
        return point


def _highest(points: list[Point]) -> Point:
    return max(points, key=attrgetter("value"))


def _is_poorly_determined(point: Point, structural: slice) -> bool:
    """Tell whether some parameter of the structure has a wide standard error."""
    is_wide = np.zeros(len(point.params), dtype=bool)
    errors = np.linalg.norm(point.axes, axis=1)
    is_wide[point.transform.free] = errors > _POORLY_DETERMINED * point.transform.sizes
    return bool(is_wide[structural].any())


def _is_near(point: Point, rival: Point) -> bool:
    """Tell whether a point is no higher than a rival, and within a standard error."""
    if point.value == -np.inf or rival.value == -np.inf:
        return False
    distance = np.linalg.solve(rival.axes, point.x - rival.x)
    is_close = distance @ distance < len(distance)
    return bool(is_close and point.value < rival.value + _TIE)
