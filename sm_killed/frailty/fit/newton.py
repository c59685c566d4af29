"""Finish a mixture on the exact rows: move, merge, drop and add atoms.

Damped Newton steps move the masses, the atoms and any free coefficients at once.
At each local maximum, an atom is added wherever the directional derivative peaks
above zero. Only that derivative ends the climb.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from ...core.tables import Booleans, Floats
from ..likelihood.distributions import Atoms
from ..likelihood.exposure import Exposure
from ..likelihood.mixture import Point, evaluate
from ..likelihood.rows import Rows

TOLERANCE = 1e-4
_MAX_ROUNDS = 40
_STEPS_PER_ROUND = 12

# With delayed entry the likelihood can rise without end in a coefficient. The climb
# gives up once one has moved by this many log hazards per standard deviation.
_RUNAWAY = 8.0


def tolerance(rows: Rows) -> float:
    """Return the gap at which to stop. Past 1e8 subjects, rounding sets it."""
    return max(TOLERANCE, 1e-12 * rows.subjects)


def rounding(llf: float, subjects: float) -> float:
    """Return the change in a log-likelihood that rounding can explain."""
    return 1e-14 * (abs(llf) + subjects)


class Quadratic:
    """The local quadratic along a basis of moves, with every curvature made concave.

    Attributes
    ----------
    gain : float
        Twice what a full Newton step is expected to gain.
    """

    def __init__(self, gradient: Floats, hessian: Floats, basis: Floats) -> None:
        values, vectors = np.linalg.eigh(-basis.T @ hessian @ basis)
        self._axes, self._values = basis @ vectors, np.abs(values)
        self._pull = gradient @ self._axes
        self.gain = float(self._pull @ (self._pull / (self._values + 1e-10)))

    def move(self, damping: float) -> Floats:
        """Return the Levenberg-Marquardt step."""
        return self._axes @ (self._pull / (self._values + damping))

    def stiffer(self, damping: float) -> float:
        """Return the damping to try after a step that failed."""
        return max(10 * damping, float(self._values.min()))


def tangent(point: Point) -> Floats:
    """Return a basis of the mixture's moves that keep its total mass and its limits.

    Each is scaled by the information that it would have if frailties were seen.
    """
    atoms, count = point.atoms, len(point.atoms)
    pivot = int(atoms.mass.argmax())
    basis = np.eye(len(point.gradient), 2 * count)
    basis[pivot, :count] = -atoms.mass / atoms.mass[pivot]
    movable = np.append(np.arange(count) != pivot, np.isfinite(atoms.log_frailty))
    sizes = np.tile(np.sqrt(np.maximum(point.counts, 1e-12)), 2)
    return (basis / sizes)[:, movable]


@dataclass
class Climb:
    """A climb of the likelihood, over the mixture and the `free` parameters.

    Attributes
    ----------
    settled : bool
        Whether Newton steps have nothing left to gain.
    """

    point: Point
    exposure: Exposure
    params: Floats
    free: Booleans
    settled: bool = False
    _damping: float = 1e-4
    _is_cornered: bool = False

    @property
    def certified(self) -> bool:
        """Whether no other mixture can gain more than the tolerance."""
        return self.point.gap <= tolerance(self.point.rows)

    def ascend(self) -> None:
        """Take one round of Newton steps, with no new atoms."""
        for _ in range(_STEPS_PER_ROUND):
            self._simplify()
            if not self._step():
                break

    def finish(self, max_atoms: int | None = None) -> "Climb":
        """Climb until the gap closes, or until there are `max_atoms` atoms."""
        start, units = self.params, self.exposure.units(self.params)
        for _ in range(_MAX_ROUNDS + 2 * (max_atoms or 0)):
            before = self.point.llf
            self.ascend()
            drift = np.abs((self.params - start) / units).max()
            if self.point.rows.origin and drift > _RUNAWAY:
                self.settled = False
                break
            is_full = max_atoms is not None and len(self.point.atoms) >= max_atoms
            if not (is_full or self.certified):
                self._add_atoms(one=max_atoms is not None)
            elif self.settled or self.point.llf < before + 1e-7:
                # With delayed entry a maximum can be a kink, where the slope stays.
                self.settled |= bool(self.point.rows.origin) and not self._is_cornered
                break
        return self

    def _accept(self, point: Point, slack: float = 0.0) -> bool:
        floor = self.point.llf - rounding(self.point.llf, point.rows.subjects) - slack
        if point.llf >= floor:
            self.point = point
        return self.point is point

    def _try(self, atoms: Atoms, slack: float = 0.0) -> bool:
        return self._accept(evaluate(self.point.rows, atoms), slack)

    def proposal(self) -> tuple[Floats, float]:
        """Return the parameters after a Newton step, and twice its expected gain."""
        local, params = self._local(), self.params.copy()
        params[self.free] += local.move(1e-8)[2 * len(self.point.atoms) :]
        return params, local.gain

    def _local(self) -> Quadratic:
        point = self.point
        units = self.exposure.units(self.params)[self.free] / point.rows.subjects**0.5
        moves = np.eye(len(point.gradient))[:, 2 * len(point.atoms) :] * units
        return Quadratic(
            point.gradient, point.hessian, np.hstack([tangent(point), moves])
        )

    def _step(self) -> bool:
        point, count, local = self.point, len(self.point.atoms), self._local()
        self.settled = local.gain < 1e-7
        share = np.maximum(point.atoms.mass, point.counts / (2 * point.rows.subjects))
        at_atoms = np.abs(point.gradient[:count] / share).max()
        if local.gain == 0 or (
            local.gain < 1e-9 and at_atoms < tolerance(point.rows) / 10
        ):
            return False
        for _ in range(12):
            if self._move(local.move(self._damping)):
                self._damping = max(self._damping / 10, 1e-13)
                return True
            self._damping = local.stiffer(self._damping)
        self._damping = 1e-4
        return False

    def _move(self, move: Floats) -> bool:
        """Take as much of a move as keeps the masses positive, if that gains."""
        atoms, rows, params = self.point.atoms, self.point.rows, self.params.copy()
        growth, shift, change = np.split(move, [len(atoms), 2 * len(atoms)])
        units = self.exposure.units(params)[self.free]
        reach = np.abs(change / units).max(initial=0)
        length = 1 / max(1, np.abs(shift).max(), -growth.min(), reach)
        factor = 1 + length * growth
        mass = atoms.mass * factor * (factor > 1e-9)
        atoms = Atoms.of(atoms.log_frailty + length * shift, mass)
        if len(change):
            params[self.free] += length * change
            if not self.exposure.can_reach(params):
                self._is_cornered = True  # the coefficients are running off
                return False
            rows, old = self.exposure.rows(params, self.free), rows
            if rows.origin:  # another subject may now be the first to enter
                atoms = atoms.revived(rows.exposure[old.origin_row])
        trial = evaluate(rows, atoms)
        if not self._accept(trial):
            # Valleys curve: after the atoms move, other masses may suit them better.
            if trial.llf == -np.inf or len(atoms) < 2:
                return False
            atoms = Atoms.of(atoms.log_frailty, atoms.mass * _best_growth(trial))
            if not self._accept(evaluate(rows, atoms)):
                return False
        self.params = params
        return True

    def _simplify(self) -> None:
        """Send atoms that are heading for a limit there, and merge close ones."""
        atoms, (low, high) = self.point.atoms, self.point.rows.span
        places = atoms.log_frailty
        pull = self.point.gradient[len(atoms) : 2 * len(atoms)]
        limits = np.where((places < -high - 3) & (pull <= 0), -np.inf, places)
        limits = np.where((places > -low + 2) & (pull >= 0), np.inf, limits)
        if (limits != places).any():
            self._try(Atoms.of(limits, atoms.mass))
        atoms = self.point.atoms
        gaps = np.diff(atoms.log_frailty)
        for distance, slack in (0.05, 0.0), (0.002, 1e-5):
            joins = gaps < distance
            if not joins.any() or self._try(atoms.merged(joins), slack):
                break

    def _add_atoms(self, one: bool) -> None:
        atoms, rows = self.point.atoms, self.point.rows
        places, heights = self.point.peaks
        heights = np.where(np.isin(places, atoms.log_frailty), 0, heights)
        if one:
            heights = self._promise(places, heights)
        new = heights > tolerance(rows) / 2
        seeds = 1e-6 / rows.subjects / self.point.magnification(places[new])
        atoms = Atoms.of(
            np.append(atoms.log_frailty, places[new]), np.append(atoms.mass, seeds)
        )
        seeded = evaluate(rows, atoms)
        # Where rows had next to no likelihood, the seeds alone are a great gain.
        self._accept(seeded)
        self.reweigh(seeded)

    def reweigh(self, point: Point) -> None:
        """Take a step in the masses alone from some point, if that gains."""
        atoms, growth = point.atoms, _best_growth(point) - 1
        for length in 0.25 ** np.arange(10):
            mass = atoms.mass * (1 + length * growth)
            if self._try(Atoms.of(atoms.log_frailty, mass)):
                break

    def _promise(self, places: Floats, heights: Floats) -> Floats:
        """Keep only the peak at which a single new atom gains most."""
        atoms, rows = self.point.atoms, self.point.rows.plain()
        gains = np.full(len(places), -np.inf)
        for peak in np.flatnonzero(heights > 0):
            gains[peak] = with_atom(rows, atoms, places[peak]).llf
        return np.where(np.arange(len(places)) == gains.argmax(), heights, 0)


def with_atom(rows: Rows, atoms: Atoms, place: float) -> Point:
    """Return a mixture with one more atom, whose mass is the best of a few."""
    places = np.append(atoms.log_frailty, place)
    mixtures = (Atoms.of(places, np.append(atoms.mass, 0.25**k)) for k in range(10))
    return max((evaluate(rows, trial) for trial in mixtures), key=lambda p: p.llf)


def _best_growth(point: Point) -> Floats:
    """Return the factors on the masses that maximize the local quadratic."""
    count, mass = len(point.atoms), point.atoms.mass
    information = -point.hessian[:count, :count]
    if not point.rows.unconditioned:  # entry rows leave the total mass undetermined
        information = information + point.rows.subjects * np.outer(mass, mass)
    scale = np.sqrt(np.abs(information.diagonal())) + 1e-150
    values, vectors = np.linalg.eigh(information / np.outer(scale, scale))
    root = np.sqrt(np.abs(values) + 1e-13)
    factor = (vectors * root).T
    target = factor @ scale + (point.gradient[:count] / scale) @ vectors / root
    growth = nnls(factor, target, maxiter=100 * count)[0] / scale
    return growth if growth.any() else np.ones(count)
