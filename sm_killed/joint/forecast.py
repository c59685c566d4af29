"""Survival curves from a landmark on (thesis, Algorithms 10 and 11).

The future log hazard is a known offset, plus what the landmark's state adds, plus
later noise. The noise is the same for all subjects, so it is drawn once, with
quasi-random numbers along the directions that matter. The landmark's state is drawn
from its Gaussian approximation, and importance weights add what that misses. Each
landmark gets as many draws as its own measured error calls for, so its curve does not
depend on the others in the batch.
"""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import ndtri

from ..exceptions import SizeError
from ..parallel import run_threads, serial_blas
from ..tables import Floats, Integers
from .conditioning import Setting
from .kernel.future import survive
from .paths import Paths, gauss_legendre, split_work

TOLERANCE = 7e-4  # the standard error allowed in a probability
MAX_HORIZONS = 10_000
_GROUPS = 4
_MAX_NOISE = 2**25  # nodes times draws
_CELLS = 2**21  # landmarks times nodes or draws, at a time
_BLOCKS = np.array([1, 2, 4, 8, 12, 16, 24, 32, 64]) / 64


@dataclass
class Grid:
    """Times after a landmark: the `edges` reported, and nodes between them."""

    setting: Setting
    edges: Floats
    times: Floats
    weights: Floats
    before: Integers  # the number of nodes before each edge
    purpose: str = "survival"  # or "mean" or "quantiles": whose error counts
    _draws: dict[int, tuple[Floats, Floats]] = field(default_factory=dict)

    @classmethod
    def to_horizons(cls, setting: Setting, horizons: Floats) -> "Grid":
        """Return a grid that reports at sorted, distinct horizons."""
        if len(horizons) > MAX_HORIZONS:
            raise SizeError(f"Ask for at most {MAX_HORIZONS:,} horizons.")
        spec, reach = setting.spec, horizons[-1]
        if spec.layout.discrete:
            # One node a step, then 128 nodes each time that the horizon doubles.
            doublings = np.arange(1, max(np.log2(max(reach, 1) / 128), 1))
            far = 2 ** doublings[:, None] * np.arange(129, 257)
            cuts: Floats = np.concatenate([np.arange(257.0), far.ravel()])
            cuts = np.union1d(cuts[cuts < reach], horizons)
            times, weights = (cuts[:-1] + cuts[1:] + 1) / 2, np.diff(cuts)
            return cls(
                setting, horizons, times, weights, np.searchsorted(cuts, horizons)
            )
        life = spec.layout.lifetime
        far = life * 2.0 ** np.arange(max(np.log2(max(reach, life) / life), 0))
        cuts = np.union1d(np.append(far, 0.0), horizons)
        jagged = spec.dynamics.rough or spec.baseline.knots or len(spec.causes) > 1
        density = max(setting.nodes, 32) if jagged else 10
        if spec.baseline.name == "piecewise":
            density *= 8  # its jumps fall anywhere among the nodes
        share = np.diff(cuts) / np.maximum(cuts[1:], min(reach, life))
        counts = np.maximum(np.ceil(density * share - 1e-6), 2).astype(np.int64)
        counts[:1] = np.maximum(counts[:1], 4)
        piece, times, weights = gauss_legendre(
            cuts[:-1], cuts[1:], np.minimum(counts, 255), setting.rule.power
        )
        before = np.searchsorted(piece, np.searchsorted(cuts, horizons))
        return cls(setting, horizons, times, weights, before)

    @classmethod
    def to_reach(cls, setting: Setting, reach: float, growth: float = 0.05) -> "Grid":
        """Return a grid from 0 to `reach`, fine enough to integrate and invert."""
        layout = setting.spec.layout
        unit = 1 / growth if layout.discrete else layout.lifetime / 50
        count = max(int(np.ceil(np.log1p(reach / unit) / growth - 1e-6)), 16)
        edges = unit * np.expm1(np.linspace(0, np.log1p(reach / unit), count + 1))
        edges[-1] = reach
        grid = cls.to_horizons(
            setting, np.unique(edges.round()) if layout.discrete else edges
        )
        grid.purpose = "mean"
        return grid

    @cached_property
    def area(self) -> Floats:
        """The weights that turn survival at the edges into restricted mean life."""
        spline = CubicSpline(self.edges, np.eye(len(self.edges)))
        end = self.edges[-1]
        weights = spline.integrate(0, end)
        if self.setting.spec.layout.discrete:  # the sum over steps, by Euler-Maclaurin
            weights += (spline(0) - spline(end)) / 2 + (
                spline(end, 1) - spline(0, 1)
            ) / 12
        return weights

    @cached_property
    def lead(self) -> Floats:
        """What the landmark's state adds to each node's log hazards."""
        move, _ = self.setting.spec.moves(self.setting.coefficients, self._moments)
        return np.ascontiguousarray(self._loading @ move)

    def draws(self, count: int) -> tuple[Floats, Floats]:
        """Return normals for the landmark's state, and the noise at the nodes."""
        if count not in self._draws:
            move, root, directions = self._noise
            m, leading = self.setting.spec.states, directions.shape[1]
            normals = _quasi_normals(m + leading, count)
            noise = np.zeros((len(self.times), len(self._loading), count))
            if leading:
                shocks = _shocks(directions, normals, m)
                state = np.zeros((m, count))
                for node, shock in enumerate(shocks.reshape(len(move), -1, count)):
                    state = move[node] @ state + root[node] @ shock
                    noise[node] = self._loading @ state
            self._draws[count] = normals[None, :m].copy(), noise
        return self._draws[count]

    def error(self, groups: Floats) -> Floats:
        """Return each curve's error, from its sums over the groups of draws.

        It is the largest standard error of a probability. Quantiles can bear six
        times as much, and for a mean half its relative standard error counts too.
        """
        error = groups.std(axis=2, ddof=1).max(axis=1) * np.sqrt(_GROUPS)
        if self.purpose == "survival":
            return error
        if self.purpose == "quantiles":
            return error / 6
        areas = np.einsum("leg,e->lg", groups, self.area)
        return np.maximum(error / 6, areas.std(axis=1, ddof=1) / areas.sum(axis=1))

    @property
    def most_draws(self) -> int:
        """The draws that fit in memory."""
        cells = max(len(self.times), 1) * max(
            len(self._loading), self._noise[1].shape[2]
        )
        return int(np.clip(2 ** int(np.log2(_MAX_NOISE / cells)), 256, 2**16))

    @property
    def _moments(self) -> Floats:
        return np.floor(self.times) if self.setting.spec.layout.discrete else self.times

    @cached_property
    def _loading(self) -> Floats:
        return self.setting.coefficients.loading[len(self.setting.spec.trends) :]

    @cached_property
    def _noise(self) -> tuple[Floats, Floats, Floats]:
        """Return transitions, noise roots, and the shocks' directions that matter."""
        setting = self.setting
        gaps = np.diff(self._moments, prepend=0.0)
        move, cov = setting.spec.moves(setting.coefficients, gaps)
        root = roots(cov)
        root = root[:, :, np.any(root, axis=(0, 1))]
        if not root.size:
            return move, root, np.empty((0, 0))
        # Averages of the log hazard over growing stretches of time.
        span = min(self.edges[-1], 2 * setting.spec.layout.lifetime)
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
        return move, root, directions[:, sizes > 1e-8 * sizes[0]][:, :8]


def _shocks(directions: Floats, normals: Floats, states: int) -> Floats:
    """Return random shocks whose leading directions are the quasi-random normals.

    The rest is made uncorrelated with all the normals, within each group.
    """
    rng, groups = np.random.default_rng(0), []
    for half in np.split(normals, 2 * _GROUPS, axis=1)[::2]:
        dimension, size = half.shape
        rest = rng.standard_normal((len(directions), size))
        if size >= 2 * dimension:
            rest -= rest @ half.T @ half / size
            rest *= np.sqrt(size / (size - dimension))
        rest += directions @ (half[states:] - directions.T @ rest)
        groups += [rest, -rest]
    return np.hstack(groups)


def roots(cov: Floats) -> Floats:
    """Return Cholesky factors of covariances, (..., m, m), which may be singular."""
    root = np.zeros_like(cov)
    for j in range(cov.shape[-1]):
        rest = cov[..., j:, j] - (root[..., j:, :j] @ root[..., j, :j, None])[..., 0]
        regular = rest[..., :1] > 1e-13 * cov[..., j, j, None]
        root[..., j:, j] = regular * rest / np.sqrt(np.where(regular, rest[..., :1], 1))
    return root


@lru_cache(maxsize=32)
def _quasi_normals(dimension: int, count: int) -> Floats:
    """Return independent groups of antithetic Sobol normals, of exact covariance."""
    from scipy.stats import qmc

    groups = []
    for group in range(_GROUPS):
        sobol = qmc.Sobol(dimension, seed=group)
        half = ndtri(sobol.random(count // _GROUPS // 2) + 2.0**-31).T
        cov = half @ half.T / half.shape[1]
        if half.shape[1] < 2 * dimension:
            cov = np.diag(np.diag(cov))
        half = np.linalg.solve(np.linalg.cholesky(cov), half)
        groups += [half, -half]
    return np.hstack(groups)


class Forecast:
    """The futures of subjects who are alive at landmarks.

    Parameters
    ----------
    subjects, at : ndarray
        The landmarks; a subject may have several.
    markers : bool
        Whether to condition on the markers up to each landmark.
    tolerance : float
        The standard error allowed in a probability. From 0.01, a few draws serve.
    """

    def __init__(
        self,
        setting: Setting,
        subjects: Integers,
        at: Floats,
        markers: bool = True,
        tolerance: float = TOLERANCE,
    ) -> None:
        self.setting, self.subjects, self.at = setting, subjects, at
        self.tolerance = tolerance
        panel = setting.panel
        self._seen = (
            panel.count_obs(subjects, at) if markers else panel.obs_start[subjects]
        )
        # Without markers, subjects are averaged, and their own draws let errors cancel.
        self._seeds = (
            np.zeros_like(subjects)
            if markers
            else np.unique(subjects, return_inverse=True)[1]
        )
        m = setting.spec.states
        self.starts, self.misfit = np.empty((len(at), m + 1, m)), np.empty(len(at))
        for part in _chunks(np.arange(len(at)), 50_000):
            out = self._paths(part).integrate(
                setting.onward, tolerance=1e-4, keep=("last",)
            )
            self.starts[part], self.misfit[part] = out.last, out.values[:, 1]
        if np.isnan(self.misfit).any():
            culprit = panel.ids[subjects[np.isnan(self.misfit).argmax()]]
            raise ValueError(
                f"The state of subject {culprit!r} cannot be computed: the model gives "
                "its history no chance. Check its markers' and its landmark's units."
            )

    @serial_blas()
    def curves(
        self, grid: Grid, which: Integers | None = None, causes: bool = False
    ) -> tuple[Floats, Floats]:
        """Return survival at a grid's edges and, if asked, each cause's incidence."""
        which = np.arange(len(self.at)) if which is None else which
        size = _CELLS // max(len(grid.times), 1) + 1
        parts = [self._curves(grid, part, causes) for part in _chunks(which, size)]
        survival, incidence = (
            np.concatenate(each) for each in zip(*parts, strict=True)
        )
        survival = np.minimum.accumulate(survival.clip(0, 1), axis=1)
        if causes:
            incidence = np.maximum.accumulate(incidence.clip(0), axis=1)
            total = np.maximum(incidence.sum(axis=2), 1e-300)
            incidence *= ((1 - survival) / total)[..., None]
        return survival, incidence

    def offsets(self, which: Integers, ahead: Floats) -> Floats:
        """Return log hazards at a state of zero, as (landmarks, times, causes)."""
        setting, at, subjects = self.setting, self.at[which], self.subjects[which]
        layout = setting.spec.layout
        shared = not (layout.trend_columns and setting.spec.dynamics.links)
        if shared:  # subjects differ only by a constant
            at, position = np.unique(at, return_inverse=True)
            subjects = np.zeros(len(at), dtype=np.int64)
        c = setting.coefficients
        design = setting.spec.node_design(
            setting.panel,
            np.repeat(subjects, len(ahead)),
            (at[:, None] + ahead).ravel(),
            np.repeat(at, len(ahead)),
        )
        offsets = np.einsum("pf,cf->pc", design, c.hazard)
        offsets = offsets.reshape(len(at), len(ahead), len(c.hazard))
        shifts = np.einsum(
            "pj,cj->pc", setting.panel.covariates[self.subjects[which]], c.covariate
        )
        return (offsets[position] if shared else offsets) + shifts[:, None]

    def _paths(self, which: Integers) -> Paths:
        at = self.at[which]
        paths = self.setting.paths(self.subjects[which], at, self._seen[which], at, at)
        paths.table["seed"] = self._seeds[which]
        return paths

    def _curves(
        self, grid: Grid, which: Integers, causes: bool
    ) -> tuple[Floats, Floats]:
        offsets = self.offsets(which, grid.times) + np.log(grid.weights)[:, None]
        survival = np.empty((len(which), len(grid.edges)))
        incidence = np.empty((*survival.shape, offsets.shape[2] * causes))
        needed = np.full(len(which), 32 if self.tolerance >= 0.01 else 256)
        while needed.any():
            count = int(needed[needed > 0].min())
            rows = np.flatnonzero(needed == count)
            shocks, weights = grid.draws(count)[0], np.full((1, count), 1 / count)
            groups, incidence[rows] = self._run(
                grid, self.starts[which[rows]], shocks, weights, offsets[rows], causes
            )
            survival[rows] = groups.sum(axis=2)
            needed[rows] = 0
            if 256 <= count < grid.most_draws:
                ratio = grid.error(groups) / self.tolerance
                more = count * np.where(ratio > 3, 16, 4) * (ratio > 1)
                needed[rows] = np.minimum(more, grid.most_draws)

        # What the Gaussian law of the landmark's state misses is at most about a
        # tenth of its misfit, and each draw measures that to about a sixth.
        misfit = np.minimum(self.misfit[which], 2.0)
        wanted = (misfit / 6 / self.tolerance) ** 2 * (misfit > 30 * self.tolerance)
        needed = 4 ** np.ceil(np.log2(np.maximum(wanted, 256)) / 2).astype(np.int64)
        needed = np.minimum(needed, grid.most_draws) * (wanted > 0)
        for count in np.unique(needed[needed > 0]).tolist():
            for rows in _chunks(np.flatnonzero(needed == count), _CELLS // count):
                draws = (
                    self._paths(which[rows])
                    .integrate(self.setting.onward, pairs=count // 2, keep=("draws",))
                    .draws.transpose(0, 2, 1)
                )
                weights = draws[:, -2:] / draws[:, -2:].sum(axis=2, keepdims=True)
                groups, dead = self._run(
                    grid,
                    self.starts[:0],
                    np.ascontiguousarray(draws[:, :-2]),
                    weights[:, 0] - weights[:, 1],
                    offsets[rows],
                    causes,
                )
                survival[rows] += groups.sum(axis=2)
                incidence[rows] += dead
        survival[:, grid.edges == 0] = 1.0
        return survival, incidence

    def _run(
        self,
        grid: Grid,
        starts: Floats,
        shocks: Floats,
        weights: Floats,
        offsets: Floats,
        causes: bool,
    ) -> tuple[Floats, Floats]:
        count, edges = len(offsets), len(grid.edges)
        survival = np.zeros((count, edges, _GROUPS))
        incidence = np.zeros((count, edges, offsets.shape[2] * causes))
        background = grid.weights[:, None] * self.setting.makeham
        lead, noise = grid.lead, grid.draws(shocks.shape[2])[1]
        weights, offsets = np.ascontiguousarray(weights), np.ascontiguousarray(offsets)

        def run(block: tuple[int, int]) -> None:
            part = slice(*block)
            own = slice(None) if len(starts) else part
            survive(
                starts[part],
                shocks[own],
                weights[own],
                offsets[part],
                lead,
                noise,
                background,
                grid.before,
                survival[part],
                incidence[part] if causes else incidence[:0],
            )

        run_threads(run, split_work(np.arange(1, count + 1) * (1 + noise.size // 100)))
        return survival, incidence


def _chunks(items: Integers, size: int) -> list[Any]:
    return [items[i : i + size] for i in range(0, max(len(items), 1), size)]
