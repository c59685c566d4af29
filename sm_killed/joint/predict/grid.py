"""The times after a landmark, and the future noise that all subjects share."""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import ndtri

from ...core.tables import Floats, Integers
from ..kernel.forecasting import respond, square_roots
from .posterior import Posterior

GROUPS = 4  # independent ones, among the draws, whose spread measures the error
_MAX_NOISE = 2**25  # nodes times draws
# Nodes to a typical lifetime, for a smooth hazard and a jagged one. A jump falls
# anywhere among the nodes, and takes so many times more.
_SMOOTH_NODES, _JAGGED_NODES, _FOR_JUMPS = 10, 32, 8
_GROWTH = 0.05  # of the gaps between edges, on a grid that goes far
# The shocks that matter are those that move the log hazard's averages over these shares
# of the time ahead. So many directions of them get quasi-random numbers.
_LEADING_DIRECTIONS = 8
_BLOCKS = np.array([1, 2, 4, 8, 12, 16, 24, 32, 64]) / 64


@dataclass
class Grid:
    """Times after a landmark: the `edges` reported, and nodes between them."""

    posterior: Posterior
    edges: Floats
    times: Floats
    weights: Floats
    before: Integers  # the number of nodes before each edge
    purpose: str = "survival"  # or "mean" or "quantiles": whose error counts
    _lender: "Grid | None" = None  # whose shocks it takes
    _draws: dict[int, tuple[Floats, Floats]] = field(default_factory=dict)
    _lent: dict[int, tuple[Floats, Floats]] = field(default_factory=dict)

    @classmethod
    def to_horizons(cls, posterior: Posterior, horizons: Floats) -> "Grid":
        """Return a grid that reports at sorted, distinct horizons."""
        spec, layout = posterior.spec, posterior.spec.layout
        jagged = spec.dynamics.rough or spec.baseline.knots or len(spec.causes) > 1
        jumps = spec.baseline.has_jumps or (
            spec.dynamics.links and not layout.trends_are_smooth
        )
        density = (
            max(posterior.nodes, _JAGGED_NODES) if jagged or jumps else _SMOOTH_NODES
        )
        times, weights, before = layout.axis.forecast_nodes(
            horizons,
            layout.lifetime,
            density * (_FOR_JUMPS if jumps else 1),
            posterior.rule.power,
            posterior.spacing,
        )
        return cls(posterior, horizons, times, weights, before)

    @classmethod
    def to_reach(
        cls, posterior: Posterior, reach: float, growth: float = _GROWTH
    ) -> "Grid":
        """Return a grid from 0 to `reach`, fine enough to integrate and invert."""
        layout = posterior.spec.layout
        # The first gap is a step, or else a small part of a typical lifetime.
        unit = layout.axis.step / growth or layout.lifetime / 50
        count = max(int(np.ceil(np.log1p(reach / unit) / growth - 1e-6)), 16)
        edges = unit * np.expm1(np.linspace(0, np.log1p(reach / unit), count + 1))
        edges[-1] = reach
        grid = cls.to_horizons(posterior, layout.axis.nearest(edges))
        grid.purpose = "mean"
        return grid

    def under(self, posterior: Posterior) -> "Grid":
        """Return the same nodes, and the same shocks, under nearby parameters."""
        return replace(self, posterior=posterior, _lender=self, _draws={}, _lent={})

    @cached_property
    def area(self) -> Floats:
        """The weights that turn survival at the edges into restricted mean life."""
        spline = CubicSpline(self.edges, np.eye(len(self.edges)))
        end, step = self.edges[-1], self.posterior.spec.layout.axis.step
        # Euler and Maclaurin's terms turn the integral into a sum over any steps.
        ends, slopes = spline(0) - spline(end), spline(end, 1) - spline(0, 1)
        return spline.integrate(0, end) + step * ends / 2 + step**2 * slopes / 12

    @cached_property
    def lead(self) -> Floats:
        """What the landmark's state adds to each node's log hazards."""
        m = self.posterior.spec.states
        no_shocks = np.empty((len(self.times), 0, m))
        return respond(*self._steps, self._loading, np.eye(m), no_shocks)

    def draws(self, count: int) -> tuple[Floats, Floats]:
        """Return normals for the landmark's state, and the noise at the nodes."""
        if count not in self._draws:
            lender = self._lender
            if lender is not None and lender._suits(self):
                normals, shocks = lender._lend(count)
            else:
                normals, shocks = self._draw_shocks(count)
            start = np.zeros((self.posterior.spec.states, count))
            noise = respond(*self._steps, self._loading, start, shocks)
            self._draws[count] = normals, noise
        return self._draws[count]

    def error(self, groups: Floats) -> Floats:
        """Return each curve's error, from its sums over the groups of draws.

        It is the largest standard error of a probability. Quantiles can bear six
        times as much, and for a mean half its relative standard error counts too.
        """
        error = groups.std(axis=2, ddof=1).max(axis=1) * np.sqrt(GROUPS)
        if self.purpose == "survival":
            return error
        if self.purpose == "quantiles":
            return error / 6
        areas = np.einsum("leg,e->lg", groups, self.area)
        return np.maximum(error / 6, areas.std(axis=1, ddof=1) / areas.sum(axis=1))

    @cached_property
    def most_draws(self) -> int:
        """The draws that fit in memory."""
        cells = max(len(self.times), 1) * max(len(self._loading), self._sources)
        return int(min(max(2 ** int(np.log2(_MAX_NOISE / cells)), 256), 2**16))

    @cached_property
    def _loading(self) -> Floats:
        return np.ascontiguousarray(self.posterior.hazard_loadings)

    @cached_property
    def _steps(self) -> tuple[Floats, Floats]:
        """The transition to each node, and a root of its noise with no idle column."""
        spec, c = self.posterior.spec, self.posterior.coefficients
        moments = np.concatenate([[0.0], spec.layout.axis.round_down(self.times)])
        move, cov = spec.transitions(c, np.diff(moments))
        root = square_roots(np.ascontiguousarray(cov))
        root = root[:, :, root.any(axis=(0, 1))]
        return np.ascontiguousarray(move), np.ascontiguousarray(root)

    @property
    def _sources(self) -> int:
        """The shocks at each node."""
        return int(self._steps[1].shape[2])

    def _suits(self, other: "Grid") -> bool:
        """Tell whether this grid has shocks for all the noise of another."""
        is_felt = self._directions.size > 0 or self._sources == 0
        return is_felt and self._sources == other._sources

    def _lend(self, count: int) -> tuple[Floats, Floats]:
        if count not in self._lent:
            self._lent[count] = self._draw_shocks(count)
        return self._lent[count]

    def _draw_shocks(self, count: int) -> tuple[Floats, Floats]:
        """Return normals for the landmark's state, and those for each node."""
        m, directions = self.posterior.spec.states, self._directions
        normals = _quasi_normals(m + directions.shape[1], count)
        shocks = np.empty((len(self.times), 0, count))
        if directions.size:
            shocks = _shocks(directions, normals, m).reshape(len(self.times), -1, count)
        return normals[None, :m].copy(), shocks

    @cached_property
    def _directions(self) -> Floats:
        """The directions of the shocks that matter."""
        posterior, (move, root) = self.posterior, self._steps
        if not root.size:
            return np.empty((0, 0))
        # Averages of the log hazard over growing stretches of time.
        span = min(self.edges[-1], 2 * posterior.spec.layout.lifetime)
        averages = self.weights[:, None] * (self.times[:, None] <= span * _BLOCKS)
        averages /= np.maximum(averages.sum(axis=0), 1e-300)
        targets = np.einsum("nb,cm->nmcb", averages, self._loading)
        targets = targets.reshape(len(move), move.shape[1], -1)
        effects = np.empty((len(move), root.shape[2], targets.shape[2]))
        carried = 0.0 * targets[0]
        for node in reversed(range(len(move))):
            carried = carried + targets[node]
            effects[node] = root[node].T @ carried
            carried = move[node].T @ carried
        directions, sizes, _ = np.linalg.svd(
            effects.reshape(-1, targets.shape[2]), full_matrices=False
        )
        directions *= np.where(directions.sum(axis=0) < 0, -1, 1)
        return directions[:, sizes > 1e-8 * sizes[0]][:, :_LEADING_DIRECTIONS]


def _shocks(directions: Floats, normals: Floats, states: int) -> Floats:
    """Return random shocks whose leading directions are the quasi-random normals.

    The rest is made uncorrelated with all the normals, within each group.
    """
    rng, groups = np.random.default_rng(0), []
    for half in np.split(normals, 2 * GROUPS, axis=1)[::2]:
        dimension, size = half.shape
        rest = rng.standard_normal((len(directions), size))
        if size >= 2 * dimension:
            rest -= rest @ half.T @ half / size
            rest *= np.sqrt(size / (size - dimension))
        rest += directions @ (half[states:] - directions.T @ rest)
        groups += [rest, -rest]
    return np.hstack(groups)


@lru_cache(maxsize=32)
def _quasi_normals(dimension: int, count: int) -> Floats:
    """Return independent groups of antithetic Sobol normals, of exact covariance."""
    from scipy.stats import qmc

    groups = []
    for group in range(GROUPS):
        sobol = qmc.Sobol(dimension, seed=group)
        half = ndtri(sobol.random(count // GROUPS // 2) + 2.0**-31).T
        cov = half @ half.T / half.shape[1]
        if half.shape[1] < 2 * dimension:
            cov = np.diag(np.diag(cov))
        half = np.linalg.solve(np.linalg.cholesky(cov), half)
        groups += [half, -half]
    return np.hstack(groups)
