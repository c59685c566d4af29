"""Lifetimes as a kernel for `mixing`, whose mixing variable is the log frailty.

The sums over `rows` run in the compiled `loops`, on threads.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import factorial

from ...core.kaplan_meier import kaplan_meier
from ...core.tables import Booleans, Floats
from ...mixing import Atoms, Kernel, KernelFamily, Support
from ...mixing.kernel import MAX_CANDIDATES, SCAN_STEP
from ...mixing.sums import Expansion, GridTable
from ..data.lifetimes import CENSORED
from . import loops
from .exposure import Exposure
from .rows import Rows, sum_blocks

# A death at exposure a is likeliest at frailty 1 / a. These margins are beyond the log
# frailties that suit some row so. Toward frailty 0 the likelihood flattens slowly, and
# toward infinity very fast.
_SUPPORT_BELOW, _SUPPORT_ABOVE = 3, 2
_SCAN_BELOW, _SCAN_ABOVE = 16, 4
_TAIL_STEP = 5 * SCAN_STEP  # below the support

# The widths of bins in log exposure: for the first program, and for a coarse kernel,
# which pays only above some number of rows.
_WIDE_BIN, _FINE_BIN = 0.4, 0.05
_MANY_ROWS = 3_000
_BINS_PER_CANDIDATE = 1.5

# With delayed entry the likelihood can rise without end in a coefficient. A fit gives
# up once one has moved by this many log hazards per standard deviation.
_MAX_DRIFT = 8.0

_LEAST_LOG_MASS = -600  # an atom is kept from underflow, so that it can grow again
_FACTORIALS = factorial(np.arange(loops.TERMS))


@dataclass(frozen=True)
class LifetimeKernel(Kernel):
    """The likelihood of each row of lifetimes, by log frailty."""

    rows: Rows

    @property
    def weight(self) -> Floats:
        return self.rows.weight

    @cached_property
    def support(self) -> Support:
        low, high = self.likeliest
        limits = -np.inf, np.inf
        return Support(low - _SUPPORT_BELOW, high + _SUPPORT_ABOVE, limits=limits)

    @property
    def likeliest(self) -> tuple[float, float]:
        """The log frailties that best suit deaths at the most and least exposure."""
        least, most = self.rows.span
        return -most, -least

    @property
    def is_concave(self) -> bool:
        return self.rows.is_concave

    def log_likelihood(self, locations: Floats) -> Floats:
        rows = self.rows.plain()
        singles = (Atoms(np.array([location]), np.ones(1)) for location in locations)
        logs = np.column_stack([_expand(rows, atom)[0].loglike for atom in singles])
        return np.where(np.isnan(logs), -np.inf, logs)

    def llf(self, atoms: Atoms) -> float:
        return _expand(self.rows.plain(), atoms)[0].llf

    def expand(self, atoms: Atoms) -> Expansion:
        return _expand(self.rows, atoms)[0]

    def scores(self, atoms: Atoms, directions: Floats) -> Floats:
        """Return each row's scores along some directions: (rows, directions)."""
        return _expand(self.rows, atoms, directions)[1]

    def ratio_sums(
        self, loglike: Floats, only: Booleans | None = None
    ) -> Callable[[Floats], Floats]:
        if only is None:
            return _PowerSeries(self.rows, loglike)
        return _PowerSeries(self.rows.take(only), loglike[only])

    def scan(self) -> Floats:
        (low, high), start = self.likeliest, self.support.low
        tail = np.arange(low - _SCAN_BELOW, start, _TAIL_STEP)
        return np.append(tail, np.arange(start, high + _SCAN_ABOVE, SCAN_STEP))

    def first_table(self) -> GridTable:
        """Return binned rows, with candidates near the deaths and one below all."""
        low, high = self.likeliest
        width = max(_WIDE_BIN, (high - low) / MAX_CANDIDATES)
        bins, step = self.rows.binned(width, spread=False), _BINS_PER_CANDIDATE * width
        deaths = (np.log(bins.upper[bins.outcome != CENSORED]) + high) / step
        grid = np.append(high - step * np.unique(deaths.round()), low - 1)
        logs = LifetimeKernel(bins).log_likelihood(grid)
        return GridTable(grid, logs, bins.weight, -_nelson_aalen(bins))

    def first_atom(self) -> float:
        """Return the log of the deaths over the exposure."""
        deaths = self.weight[self.rows.outcome != CENSORED].sum()
        return float(np.log(deaths / (self.weight @ self.rows.upper)))

    @cached_property
    def coarse(self) -> Kernel | None:
        if len(self.rows) <= _MANY_ROWS:
            return None
        return LifetimeKernel(self.rows.binned(_FINE_BIN, spread=True))

    @property
    def has_kinks(self) -> bool:
        """Whether the origin is an entry: a kink is where it passes to another."""
        return bool(self.rows.origin)

    @property
    def max_drift(self) -> float:
        return _MAX_DRIFT if self.rows.origin else np.inf

    def carry_over(self, atoms: Atoms, previous: Kernel) -> Atoms:
        """Bring back those who die between a new first entry and the previous one."""
        assert isinstance(previous, LifetimeKernel)
        between = self.rows.exposure[previous.rows.origin_row]
        is_mortal = atoms.location < np.inf
        if not (self.rows.origin and between and is_mortal.any()):
            return atoms
        location = atoms.location[is_mortal]
        log_mass = np.log(atoms.mass[is_mortal]) + np.exp(location) * between
        log_mass = np.maximum(log_mass - log_mass.max(), _LEAST_LOG_MASS)
        return Atoms.of(location, np.exp(log_mass))


@dataclass(frozen=True)
class LifetimeFamily(KernelFamily):
    """The kernels of some lifetimes, as the `free` ones among `params` move."""

    exposure: Exposure
    params: Floats
    free: Booleans

    def whole(self, values: Floats) -> Floats:
        """Return all the parameters, given the values of the free ones."""
        params = self.params.copy()
        params[self.free] = values
        return params

    def at(self, params: Floats) -> LifetimeKernel:
        return LifetimeKernel(self.exposure.rows(self.whole(params), self.free))

    def scales(self, params: Floats) -> Floats:
        return self.exposure.units(self.whole(params))[self.free]

    def allows(self, params: Floats) -> bool:
        return self.exposure.can_reach(self.whole(params))


def posterior(rows: Rows, atoms: Atoms) -> Floats:
    """Return each row's probabilities of the atoms: (rows, atoms)."""
    masses = np.eye(2 * len(atoms), len(atoms))  # their scores are the probabilities
    return LifetimeKernel(rows.plain()).scores(atoms, masses)


def _expand(
    rows: Rows, atoms: Atoms, directions: Floats | None = None
) -> tuple[Expansion, Floats]:
    """Return a mixture's expansion, and the rows' scores along some directions."""
    count, (by_exposure, by_width) = len(atoms), rows.first_derivatives
    size = 2 * count + by_exposure.shape[1]
    frailty, log_mass = np.exp(atoms.location), np.log(atoms.mass)
    loglike, partials = np.empty(len(rows)), np.empty((2, len(rows)))
    directions = np.empty((size, 0)) if directions is None else directions
    projected = np.empty((len(rows), directions.shape[1]))

    def work(block: slice) -> tuple[Floats, ...]:
        weight = rows.weight[block]
        out, scores = np.empty((3, len(weight))), np.zeros((len(weight), size))
        second = np.zeros((size, size))
        loops.mixture_rows(
            rows.exposure[block],
            rows.log_width[block],
            rows.outcome[block],
            weight,
            rows.origin,
            by_exposure[block],
            by_width[block],
            atoms.location,
            frailty,
            log_mass,
            np.empty((loops.SCRATCH_ROWS, count)),
            out,
            scores,
            second,
        )
        hessian = second + second.T - np.diag(second.diagonal())
        hessian -= (scores * weight[:, None]).T @ scores
        loglike[block], partials[:, block] = out[0], out[1:]
        projected[block] = scores @ directions
        with np.errstate(invalid="ignore"):
            llf = (weight * out[0]).sum()
        return llf, weight @ scores, hessian, np.abs(weight) @ scores[:, :count]

    llf, gradient, hessian, counts = sum_blocks(work, len(rows), size)
    if rows.slopes is not None:
        hessian[2 * count :, 2 * count :] += rows.slopes.curvature(*partials)
    llf = float(llf) if np.isfinite(llf) else -np.inf
    return Expansion(llf, loglike, gradient, hessian, counts), projected


class _PowerSeries:
    """`Kernel.ratio_sums` as a series for each bin, whose cost is free of the rows."""

    def __init__(self, rows: Rows, loglike: Floats) -> None:
        low, high = rows.span
        centers = np.exp(low + loops.BIN * np.arange((high - low) / loops.BIN + 2))

        def work(block: slice) -> tuple[Floats, float]:
            moments = np.zeros((len(centers), 2, loops.TERMS))
            columns = rows.exposure, rows.log_width, rows.outcome, rows.weight, loglike
            constant = loops.bin_moments(*(c[block] for c in columns), low, moments)
            return moments, constant

        moments, self._constant = sum_blocks(work, len(rows), 8)
        moments = moments / _FACTORIALS
        polynomials = np.zeros((len(centers), loops.TERMS + 1))
        polynomials[:, :-1] += moments[:, 0]
        polynomials[:, 1:] += moments[:, 1]
        used = polynomials.any(axis=1)
        self._polynomials, self._centers = polynomials[used], centers[used]

    def __call__(self, log_frailty: Floats) -> Floats:
        out = np.zeros((3, len(log_frailty)))
        loops.series(self._polynomials, self._centers, np.exp(log_frailty), out)
        out[0] += self._constant
        return out


def _nelson_aalen(rows: Rows) -> Floats:
    """Return the cumulative hazard, per subject at risk, up to each row's exposure."""
    curve = kaplan_meier(rows.exposure, rows.outcome != CENSORED, weights=rows.weight)
    return (np.cumsum(curve.hazard) - curve.hazard)[curve.position]
