"""The error of the hazard's integral, in all and piece by piece.

Two errors add up. A rule misses some of the *mean* hazard, which a finer rule shows.
And on a rough path, a node's hazard varies more than the average over the time that it
stands for. With a weight w, and a log hazard that diffuses at the rate r, the excess
variance of the log is ``r * w / 12``. It raises the log-likelihood by half of that,
times the mean square of the node's hazard. The variational bound sees little of this
where the hazard comes in spikes, so it is computed and not measured.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...core.tables import Floats
from ..kernel.factors import MOST_LOG_RATE
from ..kernel.records import Output
from .contributions import Contributions
from .marginal import Evaluation, Likelihood, Plan
from .mesh import Mesh
from .sites import SURVIVAL

_INSTANT = 1e-6  # of a typical life: a gap over which any process is Brownian motion
# A piece's share of its subject's error is at least this much of its share of hazard.
_LEAST_BLAME = 1e-3
_WORTH_REMEMBERING = 1e-3  # a variational gap, for each subject
_HOPELESS = 2  # times the allowed error: with such an excess, no finer mesh is tried


class NodeErrors(NamedTuple):
    """What a mesh gets wrong.

    Attributes
    ----------
    evaluation : Evaluation
        The variational bound on the mesh.
    total : float
        The size of its error.
    change : float
        What a finer mesh adds to the log-likelihood, where that was measured.
    by_piece : ndarray
        The error that each piece causes, where the total is more than was allowed.
    of_deaths : ndarray of bool
        Where that may come of too few times of death, since roughness is not all of it.
    """

    evaluation: Evaluation
    total: float
    change: float = 0.0
    by_piece: Floats = np.empty(0)
    of_deaths: Any = False


def measure_nodes(
    likelihood: Likelihood, params: Floats, mesh: Mesh, allowed: float, **options: Any
) -> NodeErrors:
    """Compare a mesh with a finer one. `options` are for `Likelihood.evaluate`."""
    spec = likelihood.spec
    if not spec.dynamics.rough:  # laying out takes the most memory, so it comes first
        likelihood.contributions(mesh.finer)
    coarse = _AtNodes.of(likelihood, params, mesh, **options)
    if coarse.evaluation.total == -np.inf:
        return NodeErrors(coarse.evaluation, np.inf)
    excess = np.zeros(len(mesh.owner))
    if spec.dynamics.rough:
        excess = np.abs(np.nan_to_num(coarse.excess_variance())) / 2
    if excess.sum() > _HOPELESS * allowed:
        return NodeErrors(coarse.evaluation, excess.sum(), 0.0, excess)

    # A tight bound is fitted in a few iterations, which are not worth the memory.
    gap = coarse.evaluation.gap / len(likelihood.panel)
    options["remember"] &= gap > _WORTH_REMEMBERING
    fine = _AtNodes.of(likelihood, params, mesh.finer, **options | {"gradient": False})
    if fine.evaluation.total == -np.inf:
        return NodeErrors(coarse.evaluation, np.inf)
    # A finer rule finds little of what lies in a singularity that is too sharp for it.
    sharpness = mesh.power * min(spec.powers_at_zero(params), default=1)
    change = (fine.evaluation.loglike - coarse.evaluation.loglike) / min(sharpness, 1)
    total = float(max(abs(change.sum()), np.linalg.norm(change), excess.sum()))
    if total <= allowed:
        return NodeErrors(coarse.evaluation, total, change.sum())

    def by_subject(values: Floats) -> Floats:
        return np.bincount(mesh.owner, values, len(change)).astype(float)

    hazard = coarse.hazard()
    blame = np.abs(fine.hazard() - hazard) + excess + _LEAST_BLAME * np.abs(hazard)
    blame = np.nan_to_num(blame) + 1e-200
    shares = blame / by_subject(blame)[mesh.owner]
    errors = np.maximum(np.abs(change), by_subject(excess))[mesh.owner]
    of_deaths = (np.abs(change) > by_subject(excess))[mesh.owner]
    return NodeErrors(
        coarse.evaluation, total, change.sum(), errors * shares, of_deaths
    )


@dataclass(frozen=True)
class _AtNodes:
    """An evaluation, with the law of each cause's log hazard at each node."""

    params: Floats
    contributions: Contributions
    pieces: int
    evaluation: Evaluation
    kernel: Output

    @classmethod
    def of(
        cls, likelihood: Likelihood, params: Floats, mesh: Mesh, **options: Any
    ) -> "_AtNodes":
        evaluation = likelihood.evaluate(params, Plan(mesh), at_nodes=True, **options)
        contributions, kernel = likelihood.contributions(mesh), evaluation.kernel
        evaluation = evaluation._replace(kernel=None)
        return cls(params, contributions, len(mesh.owner), evaluation, kernel)

    def hazard(self) -> Floats:
        """Return the mean of the hazard's integral over each piece."""
        log_hazard = np.minimum(self.kernel.probes[:, 2], MOST_LOG_RATE)
        return self._by_piece(np.exp(log_hazard))

    def excess_variance(self) -> Floats:
        """Return how much more each piece's sum over nodes varies than its integral."""
        spec, table = self.contributions.spec, self.contributions.histories.table
        c, instant = spec.coefficients(self.params), _INSTANT * spec.layout.lifetime
        loadings = spec.hazard_loadings(c)
        noise = spec.transitions(c, np.array([instant]))[1][0]
        diffusion = np.sum(loadings @ noise * loadings, axis=1) / instant
        weights = np.exp(table.sections[SURVIVAL].known)
        _, var, log_hazard = self.kernel.probes.T
        # The excess is no more than all of a node's variance, and a history that is
        # at all likely has met no hazard much above 1.
        share = np.minimum(np.outer(weights, diffusion).ravel() / 12, -np.expm1(-var))
        log_size = np.minimum(log_hazard + var, 0)
        square = np.exp(np.minimum(log_hazard, MOST_LOG_RATE) + log_size)
        return self._by_piece(share * square)

    def _by_piece(self, values: Floats) -> Floats:
        """Add up values at the nodes, as their histories enter the likelihood."""
        contributions = self.contributions
        counts, causes = contributions.pieces.counts, len(contributions.spec.causes)
        shares = contributions.add_up(self.kernel.integrals["estimate"], self.params)[1]
        signed = np.append(shares, -np.ones(len(contributions.entrants)))
        sums = np.add.reduceat(values, causes * (np.cumsum(counts) - counts))
        weighted = sums * signed[contributions.pieces.owner]
        return np.bincount(contributions.sources, weighted, self.pieces).astype(float)
