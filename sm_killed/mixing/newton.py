"""Newton's method on a mixture: move, merge, drop and add atoms.

Damped Newton steps move the masses, the locations and the kernel's parameters at once.
At each local maximum, an atom is added wherever the directional derivative peaks above
zero, and nonnegative least squares gives the masses. Only the gap ends the search.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import nnls

from ..core.tables import Floats
from .atoms import Atoms
from .kernel import Kernel, KernelFamily, as_family
from .likelihood import Point, tolerance
from .quadratic import FIRST_DAMPING, Quadratic, relaxed, rounding

# A round is some Newton steps, then new atoms. A fit that needs more has no maximum.
_MAX_ROUNDS = 40
_STEPS_PER_ROUND = 12
_DAMPINGS_PER_STEP = 12

# Below the first Newton decrement a fit has settled. Steps go on to the second, since
# D at a small atom can still be above the tolerance.
_SETTLED, _EXHAUSTED = 1e-7, 1e-9
_NO_GAIN = 1e-7  # in a whole round
_NEARLY_UNDAMPED = 1e-8

# Neighbors merge within a distance, in units of the support's scale, if that loses no
# more than some log-likelihood. Very close ones would leave the Hessian singular.
_MERGERS = (0.05, 0.0), (0.002, 1e-5)

_EMPTIED = 1e-9  # an atom that a step shrinks by this factor is dropped
_NEW_ATOM = 1e-6  # in units: too few to lose any log-likelihood that matters
_SHRINKING = 0.25 ** np.arange(10)  # the lengths or masses that a line search tries
_RIDGE = 1e-13  # keeps the masses' information positive definite
_MASS_STEPS = 6  # in the masses alone, Newton's method needs no more


@dataclass
class Newton:
    """The state of Newton's method, over a mixture and a family's parameters.

    Attributes
    ----------
    settled : bool
        Whether steps have nothing left to gain.
    """

    family: KernelFamily
    params: Floats
    point: Point
    settled: bool = field(default=False, init=False)
    _damping: float = field(default=FIRST_DAMPING, init=False)
    _hit_boundary: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        if (given := len(self.point.gradient[self.point.params])) != len(self.params):
            raise ValueError(
                f"There are {len(self.params)} parameters, and the kernel gives "
                f"derivatives in {given}."
            )

    @property
    def certified(self) -> bool:
        """Whether no other mixture can gain more than the tolerance."""
        return self.point.gap <= tolerance(self.point.kernel)

    def take_steps(self) -> None:
        """Take one round of Newton steps, with no new atoms."""
        for _ in range(_STEPS_PER_ROUND):
            self._send_to_limits()
            self._merge_neighbors()
            if not self._step():
                break

    def finish(self, max_atoms: int | None = None) -> None:
        """Go on until the gap closes, or to a local maximum with `max_atoms` atoms."""
        start, scales = self.params, self.family.scales(self.params)
        for _ in range(_MAX_ROUNDS + 2 * (max_atoms or 0)):
            before = self.point.llf
            self.take_steps()
            drift = np.abs((self.params - start) / scales).max(initial=0)
            if drift > self.point.kernel.max_drift:
                self.settled = False
                break
            is_full = max_atoms is not None and len(self.point.atoms) >= max_atoms
            if not (is_full or self.certified):
                self._add_atoms(only_one=max_atoms is not None)
            elif self.settled or self.point.llf < before + _NO_GAIN:
                self.settled |= self.point.kernel.has_kinks and not self._hit_boundary
                break

    def proposal(self) -> tuple[Floats, float]:
        """Return the parameters after a full step, and its squared Newton decrement."""
        local = self._quadratic()
        change = local.step(_NEARLY_UNDAMPED)[self.point.params]
        return self.params + change, local.decrement

    def reweigh(self, point: Point) -> None:
        """Take a step in the masses alone from some point, if that gains."""
        atoms, growth = point.atoms, _best_mass_factors(point) - 1
        for length in _SHRINKING:
            if self._try(Atoms.of(atoms.location, atoms.mass * (1 + length * growth))):
                break

    def _accept(self, point: Point, slack: float = 0.0) -> bool:
        floor = self.point.llf - rounding(self.point.llf, point.kernel.nobs) - slack
        if point.llf >= floor:
            self.point = point
        return self.point is point

    def _try(self, atoms: Atoms, slack: float = 0.0) -> bool:
        return self._accept(Point(self.point.kernel, atoms), slack)

    def _quadratic(self) -> Quadratic:
        point = self.point
        scales = self.family.scales(self.params) / point.kernel.nobs**0.5
        in_params = np.eye(len(point.gradient))[:, point.params] * scales
        basis = np.hstack([point.tangent(), in_params])
        return Quadratic(point.gradient, point.hessian, basis)

    def _step(self) -> bool:
        """Take one step, with as much damping as it needs. Tell whether it did."""
        local = self._quadratic()
        self.settled = local.decrement < _SETTLED
        if local.decrement == 0 or (
            local.decrement < _EXHAUSTED and _is_stationary_in_masses(self.point)
        ):
            return False
        for _ in range(_DAMPINGS_PER_STEP):
            if self._move(local.step(self._damping)):
                self._damping = relaxed(self._damping)
                return True
            self._damping = local.stiffer(self._damping)
        self._damping = FIRST_DAMPING
        return False

    def _move(self, step: Floats) -> bool:
        """Take as much of a step as is safe, if that gains."""
        kernel, (atoms, params) = self.point.kernel, self._shortened(step)
        if len(params):
            if not self.family.allows(params):
                self._hit_boundary = True
                return False
            kernel = self.family.at(params)
            atoms = kernel.carry_over(atoms, self.point.kernel)
        trial = Point(kernel, atoms)
        if not self._accept(trial):
            # Valleys curve: after the atoms move, other masses may suit them better.
            if trial.llf == -np.inf or len(atoms) < 2:
                return False
            atoms = Atoms.of(atoms.location, atoms.mass * _best_mass_factors(trial))
            if not self._accept(Point(kernel, atoms)):
                return False
        self.params = params
        return True

    def _shortened(self, step: Floats) -> tuple[Atoms, Floats]:
        """Return where a step ends, if it stops at a mass of 0 or a move of a scale."""
        point, atoms = self.point, self.point.atoms
        growth, shift = step[point.masses], step[point.locations]
        change = step[point.params]
        length = 1 / max(
            1,
            -growth.min(),
            np.abs(shift).max() / point.kernel.support.scale,
            np.abs(change / self.family.scales(self.params)).max(initial=0),
        )
        factor = 1 + length * growth
        mass = atoms.mass * factor * (factor > _EMPTIED)
        moved = Atoms.of(atoms.location + length * shift, mass)
        return moved, self.params + length * change

    def _send_to_limits(self) -> None:
        """Send atoms that are outside the support and heading away to its limits."""
        atoms, support = self.point.atoms, self.point.kernel.support
        slope, moved = self.point.gradient[self.point.locations], atoms.location.copy()
        if -np.inf in support.limits:
            moved[(atoms.location < support.low) & (slope <= 0)] = -np.inf
        if np.inf in support.limits:
            moved[(atoms.location > support.high) & (slope >= 0)] = np.inf
        if (moved != atoms.location).any():
            self._try(Atoms.of(moved, atoms.mass))

    def _merge_neighbors(self) -> None:
        atoms = self.point.atoms
        distances = np.diff(atoms.location) / self.point.kernel.support.scale
        for within, slack in _MERGERS:
            joins = distances < within
            if not joins.any() or self._try(atoms.merged(joins), slack):
                break

    def _add_atoms(self, only_one: bool) -> None:
        """Add an atom at each peak of D, or at the one where it gains most."""
        atoms, kernel = self.point.atoms, self.point.kernel
        peaks, heights = self.point.peaks
        heights = np.where(np.isin(peaks, atoms.location), 0, heights)
        is_new = heights > tolerance(kernel) / 2
        if only_one:
            gains = np.full(len(peaks), -np.inf)
            for peak in np.flatnonzero(heights > 0):
                gains[peak] = with_atom(kernel, atoms, peaks[peak])[1]
            is_new &= np.arange(len(peaks)) == gains.argmax()
        traces = _NEW_ATOM / kernel.nobs / self.point.magnification(peaks[is_new])
        seeded = Point(kernel, atoms.with_more(peaks[is_new], traces))
        # Where rows had next to no likelihood, the traces alone are a great gain.
        self._accept(seeded)
        self.reweigh(seeded)


def polish(kernel: Kernel, atoms: Atoms) -> Atoms:
    """Return the best mixture for a kernel with no parameters, from one near it."""
    newton = _without_parameters(kernel, atoms)
    if newton.point.llf > -np.inf:
        newton.finish()
    return newton.point.atoms


def with_best_masses(kernel: Kernel, atoms: Atoms) -> Point:
    """Return the best mixture that has these locations."""
    newton = _without_parameters(kernel, atoms)
    for _ in range(_MASS_STEPS):
        newton.reweigh(newton.point)
    return newton.point


def with_atom(kernel: Kernel, atoms: Atoms, location: float) -> tuple[Atoms, float]:
    """Return a mixture with one more atom, of the best of a few masses, and its llf."""
    trials = (atoms.with_more(location, mass) for mass in _SHRINKING)
    return max(((trial, kernel.llf(trial)) for trial in trials), key=lambda t: t[1])


def _without_parameters(kernel: Kernel, atoms: Atoms) -> Newton:
    return Newton(as_family(kernel), np.empty(0), Point(kernel, atoms))


def _is_stationary_in_masses(point: Point) -> bool:
    """Tell whether D is well within the tolerance at every atom.

    Under truncation, an atom's share of those seen can be far above its mass.
    """
    share = np.maximum(point.atoms.mass, point.counts / (2 * point.kernel.nobs))
    largest = np.abs(point.gradient[point.masses] / share).max()
    return bool(largest < tolerance(point.kernel) / 10)


def _best_mass_factors(point: Point) -> Floats:
    """Return the nonnegative factors on the masses that maximize the quadratic."""
    count, mass = len(point.atoms), point.atoms.mass
    information = -point.hessian[point.masses, point.masses]
    if not point.kernel.untruncated:  # denominators leave the total mass undetermined
        information = information + point.kernel.nobs * np.outer(mass, mass)
    scale = np.sqrt(np.abs(information.diagonal())) + 1e-150
    values, vectors = np.linalg.eigh(information / np.outer(scale, scale))
    root = np.sqrt(np.abs(values) + _RIDGE)
    design = (vectors * root).T
    target = design @ scale + (point.gradient[point.masses] / scale) @ vectors / root
    factors = nnls(design, target, maxiter=100 * count)[0] / scale
    return factors if factors.any() else np.ones(count)
