"""The sweep's hazards and times of death, with no code from the package."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import make_lsq_spline
from sweep_designs import Design, log_uniform, stream, tagged

# Of the grid in continuous time. From one node to the next, the roughest log hazard
# moves by under 1, and 200 regular visits are five nodes apart.
CELLS = 1000


class Grid(NamedTuple):
    """The nodes at which paths are drawn. Each holds for the cell between two edges."""

    times: np.ndarray
    edges: np.ndarray
    steps: int
    step: float

    @classmethod
    def of(cls, design: Design) -> "Grid":
        """Return a design's grid: its whole steps, or a fine one from time 0."""
        if design.is_discrete:
            edges = np.arange(design.horizon + 1.0)
            return cls(edges[1:], edges, len(edges) - 1, 1.0)
        step = design.horizon / CELLS
        times = step * np.arange(CELLS + 1)
        edges = np.concatenate([[0], times[1:] - step / 2, times[-1:]])
        return cls(times, edges, CELLS, step)


class Cause:
    """One cause's hazard. The simulator sets its associations, knots and level.

    A spline's truth is a cubic, which any knots hold exactly. It is level before the
    `first_entry`, as the model's is.
    """

    def __init__(self, design: Design, index: int, grid: Grid, first_entry) -> None:
        rng = stream(design.seed, f"cause {index}")
        self.design, self.grid, self.first_entry = design, grid, first_entry
        self.label = "abcdefgh"[index]
        self.tag = self.label if design.causes > 1 else None
        self.strength = design.strength * (rng.random() if index else 1)
        self.associations, self.knots, self.log_level = np.empty(0), np.empty(0), 0.0
        self.effects = {}
        if design.covariates:
            self.effects = {"arm": rng.uniform(-1, 1), "age": rng.uniform(-0.08, 0.08)}
        self.shape = log_uniform(rng, 0.6, 4) if design.baseline == "weibull" else 1.0
        self.rate = rng.uniform(-1, 5) / design.horizon
        self.cubic = np.polynomial.Legendre(
            rng.normal([0, 0.7, 0, 0], 0.5), domain=[first_entry, design.horizon]
        )
        self.piece_levels = np.append(0, rng.normal(0.2, 0.5, 10)).cumsum()
        self.constant = 0.0
        if design.baseline == "gompertz-makeham":
            typical = -np.log(design.censoring) / design.horizon / design.causes
            self.constant = rng.uniform(0.05, 0.3) * typical

    def cumulative(self, linked, covariates):
        """Return the cumulative hazard at each edge, at level 1, less any constant."""
        log_ratio = np.tensordot(self.associations, linked, 1)
        for name, effect in self.effects.items():
            log_ratio += effect * covariates[name][:, None]
        in_cells = np.exp(log_ratio) * self._baseline_in_cells()
        return np.pad(in_cells.cumsum(axis=1), [(0, 0), (1, 0)])

    def draw_times(self, rng: np.random.Generator, linked, covariates):
        """Return when this cause would kill each subject: inf if not by the horizon."""
        edges = self.grid.edges
        total = np.exp(self.log_level) * self.cumulative(linked, covariates)
        total += self.constant * edges
        threshold = rng.exponential(size=len(total))
        dying = np.flatnonzero(total[:, -1] > threshold)
        cell = (total[dying] <= threshold[dying, None]).sum(axis=1) - 1
        times = np.full(len(total), np.inf)
        if self.design.is_discrete:
            times[dying] = edges[cell + 1]
            return times
        # A Weibull's clock is exact in the first cell, where the frail may all die.
        before, after = total[dying, cell], total[dying, cell + 1]
        share, clock = (threshold[dying] - before) / (after - before), edges**self.shape
        times[dying] = (clock[cell] + share * np.diff(clock)[cell]) ** (1 / self.shape)
        return times

    def truth(self, last_time: float) -> dict[str, float]:
        """Return the baseline's and the covariates' parameters, by name."""
        baseline = self.design.baseline
        named = {f"hazard.{name}": effect for name, effect in self.effects.items()}
        if baseline in ("piecewise", "spline"):
            levels = self.piece_levels[: len(self.knots) + 1]
            if baseline == "spline":
                levels = self._spline_coefficients(last_time)
            for i, level in enumerate(self.log_level + levels, 1):
                named[f"{baseline}.log_level.{i}"] = level
        else:
            prefix = baseline.removesuffix("-makeham")
            if self.design.is_discrete:
                named[f"{prefix}.level"] = np.exp(self.log_level)
            else:
                named[f"{prefix}.log_level"] = self.log_level
            if prefix == "weibull":
                named["weibull.shape"] = self.shape
            else:
                named["gompertz.rate"] = self.rate
            if self.constant:
                named["makeham.constant"] = self.constant
        return {tagged(name, self.tag): value for name, value in named.items()}

    def _baseline_in_cells(self):
        baseline, (times, edges, *_) = self.design.baseline, self.grid
        if baseline == "weibull":
            if self.design.is_discrete:
                return self.shape * times ** (self.shape - 1)
            return np.diff(edges**self.shape)
        if baseline == "piecewise":
            log_hazard = self.piece_levels[np.searchsorted(self.knots, times)]
        elif baseline == "spline":
            log_hazard = self.cubic(np.maximum(times, self.first_entry))
        else:
            log_hazard = self.rate * times
        return np.exp(log_hazard) * np.diff(edges)

    def _spline_coefficients(self, last_time: float):
        breaks = np.concatenate([[self.first_entry], self.knots, [last_time]])
        points = np.unique(np.linspace(breaks[:-1], breaks[1:], 5))
        return make_lsq_spline(points, self.cubic(points), np.pad(breaks, 3, "edge")).c
