"""Survival curves from a landmark on (thesis, Algorithms 10 and 11).

The future log hazard is a known offset, plus what the landmark's state adds, plus
later noise. The noise is the same for all subjects, so it is drawn once, with
quasi-random numbers along the directions that matter. The landmark's state is drawn
from its Gaussian approximation, and importance weights add what that misses. Each
landmark gets as many draws as its own measured error calls for, so its curve does not
depend on the others in the batch.
"""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np

from ...core.parallel import run_threads, serial_blas
from ...core.tables import Floats, Integers
from ..kernel.forecasting import survive
from ..likelihood.histories import Histories, split_work
from ..likelihood.sites import Probes
from .grid import GROUPS, Grid
from .posterior import Posterior

TOLERANCE = 7e-4  # the standard error allowed in a probability
_CELLS = 2**21  # landmarks times nodes or draws, at a time
_LANDMARKS = 50_000  # whose histories are laid out at a time
# For so few landmarks, laying them out takes as long as their curves. So the layout is
# kept for other parameters.
_KEPT_LANDMARKS = 100
# Each curve begins with enough draws to measure its error, or with very few where the
# tolerance is so rough that they will do.
_PILOT_DRAWS, _FEW_DRAWS, _ROUGH = 256, 32, 0.01
# What the Gaussian law of the landmark's state misses is at most about a tenth of the
# SD of its log importance weights, and each draw measures that to about a sixth. So
# weights are not needed until that SD is some 30 tolerances.
_ERROR_BY_DRAW, _WEIGHTS_MATTER = 1 / 6, 30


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
        posterior: Posterior,
        subjects: Integers,
        at: Floats,
        markers: bool = True,
        tolerance: float = TOLERANCE,
    ) -> None:
        self.posterior, self.subjects, self.at = posterior, subjects, at
        self.tolerance = tolerance
        panel = posterior.panel
        self._seen = (
            panel.count_obs(subjects, at) if markers else panel.obs_start[subjects]
        )
        # Without markers, subjects are averaged, and their own draws let errors cancel.
        self._seeds = (
            np.zeros_like(subjects)
            if markers
            else np.unique(subjects, return_inverse=True)[1]
        )
        self._kept: dict[Any, Any] = {}
        self._shares_layout = False
        self._find_starts()

    def under(self, params: Floats) -> "Forecast":
        """Return the forecast of the same landmarks under other parameters."""
        other = copy(self)
        other.posterior = self.posterior.at(params)
        other._shares_layout = len(self.at) <= _KEPT_LANDMARKS
        other._find_starts()
        return other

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
        posterior = self.posterior
        design, position = self._keep(
            which, ahead.tobytes(), lambda: self._future_design(which, ahead)
        )
        coefficients = posterior.spec.hazard_coefficients(posterior.coefficients)
        offsets = np.einsum("ltf,cf->ltc", design, coefficients)
        shifts = posterior.covariate_effects[self.subjects[which]]
        return offsets[position] + shifts[:, None]

    def _find_starts(self) -> None:
        """Find the Gaussian law of the state at each landmark."""
        posterior, count, m = self.posterior, len(self.at), self.posterior.spec.states
        self.starts, self.weight_sd = np.empty((count, m + 1, m)), np.empty(count)
        for part in _chunks(np.arange(count), _LANDMARKS):
            out = self._histories(part).integrate(
                posterior.onward, tolerance=1e-4, keep=("last",)
            )
            self.starts[part] = out.last
            self.weight_sd[part] = out.integrals["weight_sd"]
        if (failed := np.isnan(self.weight_sd)).any():
            culprit = posterior.panel.ids[self.subjects[failed.argmax()]]
            raise ValueError(
                f"The state of subject {culprit!r} cannot be computed: the model gives "
                "its history no chance. Check its markers' and its landmark's units."
            )

    def _keep(self, which: Integers, key: Any, lay_out: Callable[[], Any]) -> Any:
        """Lay something out, or take it from a forecast under other parameters."""
        if not (self._shares_layout and len(which) == len(self.at)):
            return lay_out()
        key = key, which.tobytes()
        if key not in self._kept:
            self._kept[key] = lay_out()
        return self._kept[key]

    def _future_design(self, which: Integers, ahead: Floats) -> tuple[Floats, Any]:
        """Return the hazard's distinct designs, and each landmark's among them."""
        spec, at, subjects = self.posterior.spec, self.at[which], self.subjects[which]
        position: Any = slice(None)
        if not (spec.layout.trends_differ and spec.dynamics.links):
            # Subjects differ only by a constant.
            at, position = np.unique(at, return_inverse=True)
            subjects = np.zeros(len(at), dtype=np.int64)
        design = spec.hazard_design(
            self.posterior.panel,
            np.repeat(subjects, len(ahead)),
            (at[:, None] + ahead).ravel(),
            np.repeat(at, len(ahead)),
        )
        return design.reshape(len(at), len(ahead), design.shape[1]), position

    def _histories(self, which: Integers) -> Histories:
        posterior = self.posterior
        at, subjects, seen = self.at[which], self.subjects[which], self._seen[which]

        def lay_out() -> Histories:
            histories = posterior.histories(subjects, at, seen, at, Probes.one_each(at))
            histories.records["seed"] = self._seeds[which]
            return histories

        if posterior.windows(subjects, at, seen).any():  # summed up at the parameters
            return lay_out()
        return self._keep(which, posterior.rule, lay_out)

    def _curves(
        self, grid: Grid, which: Integers, causes: bool
    ) -> tuple[Floats, Floats]:
        offsets = self.offsets(which, grid.times) + np.log(grid.weights)[:, None]
        survival, incidence = self._from_gaussian_states(grid, which, offsets, causes)
        needed = self._weighted_draws(which, grid.most_draws)
        for count in np.unique(needed[needed > 0]).tolist():
            for rows in _chunks(np.flatnonzero(needed == count), _CELLS // count):
                groups, dead = self._correction(
                    grid, which[rows], offsets[rows], causes, count
                )
                survival[rows] += groups.sum(axis=2)
                incidence[rows] += dead
        survival[:, grid.edges == 0] = 1.0
        return survival, incidence

    def _from_gaussian_states(
        self, grid: Grid, which: Integers, offsets: Floats, causes: bool
    ) -> tuple[Floats, Floats]:
        """Return curves from the Gaussian laws, each on the draws that it needs."""
        survival = np.empty((len(which), len(grid.edges)))
        incidence = np.empty((*survival.shape, offsets.shape[2] * causes))
        needed = np.full(
            len(which), _FEW_DRAWS if self.tolerance >= _ROUGH else _PILOT_DRAWS
        )
        while needed.any():
            count = int(needed[needed > 0].min())
            rows = np.flatnonzero(needed == count)
            shocks, weights = grid.draws(count)[0], np.full((1, count), 1 / count)
            groups, incidence[rows] = self._run(
                grid, self.starts[which[rows]], shocks, weights, offsets[rows], causes
            )
            survival[rows] = groups.sum(axis=2)
            needed[rows] = 0
            if _PILOT_DRAWS <= count < grid.most_draws:
                ratio = grid.error(groups) / self.tolerance
                more = count * np.where(ratio > 3, 16, 4) * (ratio > 1)
                needed[rows] = np.minimum(more, grid.most_draws)
        return survival, incidence

    def _weighted_draws(self, which: Integers, most: int) -> Integers:
        """Return the importance draws that each landmark needs: 0, or a power of 4."""
        weight_sd = np.minimum(self.weight_sd[which], 2.0)
        wanted = np.maximum(
            (_ERROR_BY_DRAW * weight_sd / self.tolerance) ** 2, _PILOT_DRAWS
        )
        needed = np.minimum(4 ** np.ceil(np.log2(wanted) / 2).astype(np.int64), most)
        return needed * (weight_sd > _WEIGHTS_MATTER * self.tolerance)

    def _correction(
        self, grid: Grid, which: Integers, offsets: Floats, causes: bool, count: int
    ) -> tuple[Floats, Floats]:
        """Return curves under the states' true laws, less those under the Gaussian."""
        histories = self._histories(which)
        out = histories.integrate(
            self.posterior.onward, pairs=count // 2, keep=("draws",)
        )
        draws = out.draws.transpose(0, 2, 1)
        states, weights = np.ascontiguousarray(draws[:, :-2]), draws[:, -2:]
        true, gaussian = (weights / weights.sum(axis=2, keepdims=True)).transpose(
            1, 0, 2
        )
        return self._run(
            grid, self.starts[:0], states, true - gaussian, offsets, causes
        )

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
        survival = np.zeros((count, edges, GROUPS))
        incidence = np.zeros((count, edges, offsets.shape[2] * causes))
        background = grid.weights[:, None] * self.posterior.makeham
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
