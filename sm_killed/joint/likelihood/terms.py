"""A subject's likelihood as a weighted sum of paths.

There is one path as a rule, several for a death within an interval, and twice as many
with a Makeham constant, which frailty does not multiply. Delayed entry divides by one
more path, with no markers.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...core.tables import Floats, Integers
from ..data.panel import Panel, gather
from ..parameters.specification import Specification
from .paths import Paths, Rule, build_paths, gauss_legendre


@dataclass
class Terms:
    """The paths of a panel: the subjects' own first, then those for entry."""

    spec: Specification
    paths: Paths
    owner: Integers  # of the subjects' own paths, in order
    log_weight: Floats
    entrants: Integers
    background: Integers  # the cause whose Makeham constant killed, or -1
    exposure: Floats  # to the Makeham constants, by path
    memory: Floats | None = None

    @classmethod
    def lay_out(
        cls,
        spec: Specification,
        panel: Panel,
        rule: Rule,
        probes: tuple[Integers, Floats] | None = None,
    ) -> "Terms":
        """Lay out a panel. `probes` are each subject's starts among some times."""
        known = panel.known
        owner, stop = np.arange(len(panel)), known.duration
        log_weight = np.zeros(len(panel))
        if np.any(wide := known.lower < stop):
            counts = np.where(wide, rule.nodes // 2, 1)
            owner, times, weights = gauss_legendre(
                known.lower, stop, counts, rule.power
            )
            stop = np.where(wide[owner], times, stop[owner])
            log_weight = np.log(np.where(wide[owner], weights, 1.0))
        cause = known.cause[owner]
        exposure, background = stop, np.full(len(owner), -1)
        if spec.makeham.stop > spec.makeham.start:
            exposure = stop - (cause >= 0) * spec.layout.discrete
            twice = np.repeat(np.arange(len(owner)), 1 + (cause >= 0))
            second = np.diff(twice, prepend=-1) == 0
            owner, stop, cause = owner[twice], stop[twice], cause[twice]
            log_weight, exposure = log_weight[twice], exposure[twice]
            background, cause = np.where(second, cause, -1), np.where(second, -1, cause)
        entrants = np.flatnonzero((known.entry > 0) & (probes is None))
        entry = known.entry[entrants]
        if probes is not None:
            positions, starts = gather(probes[0], owner)
            probes = np.diff(starts), probes[1][positions]
        paths = build_paths(
            spec,
            panel,
            rule,
            np.append(owner, entrants),
            np.append(stop, entry),
            obs_stop=np.append(panel.obs_start[owner + 1], panel.obs_start[entrants]),
            cause=np.append(cause, np.full(len(entrants), -1)),
            entry=np.append(known.entry[owner], entry),
            probes=probes,
        )
        exposure = np.append(exposure, entry)
        return cls(spec, paths, owner, log_weight, entrants, background, exposure)

    @cached_property
    def first(self) -> Integers:
        """Each subject's first path."""
        return np.flatnonzero(np.diff(self.owner, prepend=-1))

    @cached_property
    def simple(self) -> bool:
        """Whether each subject is just one path."""
        makeham = self.spec.makeham
        return len(self.paths) == len(self.first) and makeham.stop == makeham.start

    def add_up(
        self, logs: Floats, params: Floats, scores: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Return each subject's log-likelihood, and each of its own paths' share.

        The derivatives in the Makeham constants are added to the paths' `scores`.
        """
        where, discrete, own = (
            self.spec.makeham,
            self.spec.layout.discrete,
            len(self.owner),
        )
        logs = logs - params[where].sum() * self.exposure
        logs[:own] += self.log_weight
        killed = np.flatnonzero(self.background >= 0)
        which = where.start + self.background[killed]
        rates = np.maximum(params[which], 1e-200)
        logs[killed] += np.log(-np.expm1(-rates) if discrete else rates)
        if scores is not None and scores.size:
            scores[:, where] -= self.exposure[:, None]
            scores[killed, which] += 1 / (np.expm1(rates) if discrete else rates)
        total = np.logaddexp.reduceat(logs[:own], self.first)
        shares = np.exp(logs[:own] - total[self.owner])
        total[self.entrants] -= logs[own:]
        return total, shares
