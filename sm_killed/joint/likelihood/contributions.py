"""Each subject's likelihood contribution, as a weighted sum over histories.

There is one history as a rule, several for a death within an interval, and twice as
many with a Makeham constant, which frailty does not multiply. Delayed entry divides by
one more history, with no markers.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...core.tables import Floats, Integers
from ..data.outcomes import Outcomes
from ..data.quadrature import gauss_legendre
from ..data.ragged import gather
from ..parameters.specification import Specification
from .histories import Histories
from .mesh import SAME_TIME, Mesh
from .sites import Probes, SiteBuilder

# The frailest die almost at once. So in an interval that opens a subject's time at
# risk, the times of death crowd toward its start, as this power of a rule's nodes.
_CROWDING = 4


@dataclass
class Contributions:
    """The histories of a panel: the subjects' own first, then those for entry.

    Attributes
    ----------
    owner, log_weight : ndarray
        The subject and the weight of each of the subjects' own histories, in order.
    background : ndarray
        For each of those, the cause whose Makeham constant killed, or -1.
    entrants : ndarray
        The subject of each history for entry.
    exposure : ndarray
        The time for which each history survived the Makeham constants.
    pieces : Mesh
        The histories' own, whose `sources` are pieces of the subjects' mesh.
    memory : ndarray, optional
        The pseudo-observations of the last evaluation that was remembered.
    """

    spec: Specification
    histories: Histories
    owner: Integers
    log_weight: Floats
    background: Integers
    entrants: Integers
    exposure: Floats
    pieces: Mesh
    sources: Integers
    memory: Floats | None = None

    @classmethod
    def lay_out(
        cls, builder: SiteBuilder, mesh: Mesh, probes: Probes | None = None
    ) -> "Contributions":
        """Lay out a panel. `probes` are by subject, and leave out the entry's part."""
        spec, panel, known = builder.spec, builder.panel, builder.panel.known
        owner, stop, log_weight = _times_of_death(known, mesh)
        cause = known.cause[owner]
        exposure, background = stop, np.full(len(owner), -1)
        if spec.baseline.has_constant:  # a second history survives the frail part
            exposure = stop - (cause >= 0) * spec.layout.axis.step
            twice = np.repeat(np.arange(len(owner)), 1 + (cause >= 0))
            second = np.diff(twice, prepend=-1) == 0
            owner, stop, cause = owner[twice], stop[twice], cause[twice]
            log_weight, exposure = log_weight[twice], exposure[twice]
            background, cause = np.where(second, cause, -1), np.where(second, -1, cause)
        entrants = np.flatnonzero((known.entry > 0) & (probes is None))
        entry = known.entry[entrants]
        if probes is not None:
            positions, starts = gather(np.append(0, np.cumsum(probes.counts)), owner)
            probes = Probes(np.diff(starts), probes.times[positions], probes.signals)
        subjects, stop = np.append(owner, entrants), np.append(stop, entry)
        pieces, sources = mesh.until(subjects, stop)
        histories = builder.histories(
            pieces,
            subjects,
            stop,
            obs_stop=np.append(panel.obs_start[owner + 1], panel.obs_start[entrants]),
            cause=np.append(cause, np.full(len(entrants), -1)),
            probes=probes,
        )
        exposure = np.append(exposure, entry)
        return cls(
            spec,
            histories,
            owner,
            log_weight,
            background,
            entrants,
            exposure,
            pieces,
            sources,
        )

    @cached_property
    def first(self) -> Integers:
        """Each subject's first history."""
        return np.flatnonzero(np.diff(self.owner, prepend=-1))

    @cached_property
    def is_simple(self) -> bool:
        """Whether each subject's contribution is just one history's integral."""
        has_constant = self.spec.baseline.has_constant
        return len(self.histories) == len(self.first) and not has_constant

    def add_up(
        self, logs: Floats, params: Floats, scores: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Return each subject's log-likelihood, and each of its own histories' share.

        The derivatives in the Makeham constants are added to the histories' `scores`.
        """
        where, own = self.spec.makeham, len(self.owner)
        logs = logs - params[where].sum() * self.exposure
        logs[:own] += self.log_weight
        killed = np.flatnonzero(self.background >= 0)
        which = where.start + self.background[killed]
        log_event, slope = self.spec.layout.axis.log_event(
            np.maximum(params[which], 1e-200)
        )
        logs[killed] += log_event
        if scores is not None and scores.size:
            scores[:, where] -= self.exposure[:, None]
            scores[killed, which] += slope
        total = np.logaddexp.reduceat(logs[:own], self.first)
        shares = np.exp(logs[:own] - total[self.owner])
        total[self.entrants] -= logs[own:]
        return total, shares


def _times_of_death(known: Outcomes, mesh: Mesh) -> tuple[Integers, Floats, Floats]:
    """Return the subjects, ends and log weights of a sum over intervals of death."""
    count = len(known.duration)
    if not mesh.deaths.any():
        return np.arange(count), known.duration, np.zeros(count)
    exact = np.flatnonzero(np.bincount(mesh.owner, mesh.deaths, count) == 0)
    parts = [(exact, known.duration[exact], np.ones(len(exact)))]
    is_first = mesh.low <= known.entry[mesh.owner] * (1 + SAME_TIME)
    for which, power in (is_first, max(mesh.power, _CROWDING)), (~is_first, 1):
        late = mesh.take(np.flatnonzero(which & (mesh.deaths > 0)))
        lengths = late.high - late.low
        piece, times, weights = gauss_legendre(0 * lengths, lengths, late.deaths, power)
        parts.append((late.owner[piece], late.low[piece] + times, weights))
    owner, ends, weights = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(owner, kind="stable")
    return owner[order], ends[order], np.log(weights[order])
