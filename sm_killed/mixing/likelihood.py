"""The log-likelihood around one mixture, and the bound on what is left to gain."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ..core.tables import Floats
from .atoms import Atoms
from .kernel import Kernel

# A fit has converged when no mixture can gain more log-likelihood than this. Past 1e8
# units, rounding in the sums sets the tolerance.
_TOLERANCE = 1e-4
_TOLERANCE_PER_UNIT = 1e-12

# From within a step of the scan, this many Newton steps reach a peak to rounding.
_PEAK_STEPS = 4
_LONGEST_PEAK_STEP = 10  # where D is not concave; the bracket then cuts it short
_SAME_HEIGHT = 1e-7

_FEWEST_UNITS = 1e-12  # that an atom is taken to account for, in scaling its moves


def tolerance(kernel: Kernel) -> float:
    """Return the gap at which to stop."""
    return max(_TOLERANCE, _TOLERANCE_PER_UNIT * kernel.nobs)


class Point:
    """A kernel and a mixture, with the log-likelihood around them.

    The attributes are those of an `Expansion`, except that the gradient in the masses
    allows for their total of 1. Each of those entries is the atom's mass times D.
    """

    def __init__(self, kernel: Kernel, atoms: Atoms) -> None:
        self.kernel, self.atoms = kernel, atoms
        found = kernel.expand(atoms)
        self.llf, self.loglike, self.counts = found.llf, found.loglike, found.counts
        self.gradient, self.hessian = found.gradient.copy(), found.hessian
        self.gradient[self.masses] -= kernel.untruncated * atoms.mass

    @property
    def masses(self) -> slice:
        """The coordinates that are relative changes in the masses."""
        return slice(len(self.atoms))

    @property
    def locations(self) -> slice:
        """The coordinates that are the atoms' locations."""
        return slice(len(self.atoms), 2 * len(self.atoms))

    @property
    def params(self) -> slice:
        """The coordinates that are the kernel's own parameters."""
        return slice(2 * len(self.atoms), None)

    def tangent(self) -> Floats:
        """Return a basis of the mixture's moves that keep its total and its limits.

        Each is scaled by the information that it would have if the units' locations
        were seen.
        """
        atoms, count = self.atoms, len(self.atoms)
        pivot = int(atoms.mass.argmax())
        basis = np.eye(len(self.gradient), 2 * count)
        basis[pivot, :count] = -atoms.mass / atoms.mass[pivot]
        movable = np.append(np.arange(count) != pivot, atoms.is_finite)
        root = np.sqrt(np.maximum(self.counts, _FEWEST_UNITS))
        return (basis / np.append(root, root / self.kernel.support.scale))[:, movable]

    def directional(self, locations: Floats) -> Floats:
        """Return D and its first two derivatives: (3, locations)."""
        result = self._ratio_sums(locations)
        result[0] -= self.kernel.untruncated
        return result

    @cached_property
    def peaks(self) -> tuple[Floats, Floats]:
        """The location and the height of each local maximum of D, limits too."""
        grid = np.append(self.kernel.scan(), self.atoms.location[self.atoms.is_finite])
        grid.sort()
        height, slope, _ = self.directional(grid)
        peaks = np.append(self._turning_points(grid, slope), self.kernel.support.limits)
        highest = self.directional(peaks)[0].max(initial=-np.inf)
        if height.max() > highest + _SAME_HEIGHT:  # as at an end of the scan
            peaks = np.append(peaks, grid[height.argmax()])
        return peaks, self.directional(peaks)[0] / self.magnification(peaks)

    @property
    def gap(self) -> float:
        """The largest directional derivative."""
        return max(float(self.peaks[1].max()), 0.0)

    def magnification(self, locations: Floats) -> Floats:
        """Return the share among those seen that a unit of mass becomes, if above 1.

        Where truncation hides nearly all the mass, a trace of new mass is a large
        change to the units that are seen. D is divided by this, to keep it a rate per
        unit.
        """
        if self.kernel.is_concave:
            return np.ones(len(locations))
        return np.maximum(-self._denominator_sums(locations)[0] / self.kernel.nobs, 1)

    @cached_property
    def _ratio_sums(self) -> Callable[[Floats], Floats]:
        return self.kernel.ratio_sums(self.loglike)

    @cached_property
    def _denominator_sums(self) -> Callable[[Floats], Floats]:
        return self.kernel.ratio_sums(self.loglike, self.kernel.weight < 0)

    def _turning_points(self, grid: Floats, slope: Floats) -> Floats:
        """Return where the slope of D falls through 0, by Newton steps in a bracket."""
        found = np.flatnonzero((slope[:-1] > 0) & (slope[1:] <= 0))
        left, right = grid[found], grid[found + 1]
        peak = left + (right - left) * slope[found] / (slope[found] - slope[found + 1])
        longest = _LONGEST_PEAK_STEP * self.kernel.support.scale
        for _ in range(_PEAK_STEPS):
            _, rise, bend = self.directional(peak)
            left = np.where(rise > 0, peak, left)
            right = np.where(rise > 0, right, peak)
            target = peak - rise / np.minimum(bend, -np.abs(rise) / longest - 1e-300)
            inside = (left <= target) & (target <= right)
            peak = np.where(inside, target, (left + right) / 2)
        return peak
