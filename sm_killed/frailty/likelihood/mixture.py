"""The mixture log-likelihood, its derivatives, and the bound on what is left to gain.

The directional derivative toward a point mass at z is::

    D(z) = sum(weight * likelihood(z) / likelihood(mixture)) - subjects

The log-likelihood is concave in the mixture, so no mixture gains more than max D.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import factorial

from ...core.tables import Floats
from . import loops as kernels
from .distributions import Atoms
from .rows import Rows, sum_blocks

_SCAN_STEP = 0.1
_FACTORIALS = factorial(np.arange(kernels.TERMS))


@dataclass(frozen=True)
class Point:
    """A mixture and parameters, with the log-likelihood around them.

    Coordinates are the relative change of each mass, each log frailty, and the
    free parameters.

    Attributes
    ----------
    loglike : ndarray, (rows,)
    counts : ndarray, (atoms,)
        The expected number of rows that each atom accounts for.
    projected : ndarray, (rows, directions)
        The rows' scores along the directions that `evaluate` was given.
    """

    rows: Rows
    atoms: Atoms
    llf: float
    loglike: Floats
    gradient: Floats
    hessian: Floats
    counts: Floats
    projected: Floats

    @cached_property
    def peaks(self) -> tuple[Floats, Floats]:
        """The log frailty and the height of each local maximum of D, limits too."""
        derivative = Directional(self.rows, self.loglike)
        low, high = self.rows.span
        grid = np.concatenate(
            [
                np.arange(-high - 16, -high - 3, 5 * _SCAN_STEP),
                np.arange(-high - 3, -low + 4, _SCAN_STEP),
                self.atoms.log_frailty[np.isfinite(self.atoms.log_frailty)],
            ]
        )
        grid.sort()
        height, slope, _ = derivative(grid)
        found = np.flatnonzero((slope[:-1] > 0) & (slope[1:] <= 0))
        left, right = grid[found], grid[found + 1]
        place = left + (right - left) * slope[found] / (slope[found] - slope[found + 1])
        for _ in range(4):
            _, rise, bend = derivative(place)
            left = np.where(rise > 0, place, left)
            right = np.where(rise > 0, right, place)
            target = place - rise / np.minimum(bend, -np.abs(rise) / 10 - 1e-300)
            inside = (left <= target) & (target <= right)
            place = np.where(inside, target, (left + right) / 2)
        place = np.append(place, [-np.inf, np.inf])
        if height.max() > derivative(place)[0].max() + 1e-7:
            place = np.append(place, grid[height.argmax()])
        return place, derivative(place)[0] / self.magnification(place)

    def magnification(self, log_frailty: Floats) -> Floats:
        """Return the mean share at entry that a unit of mass becomes, if above 1.

        Where nearly all mass dies before most subjects enter, a trace of new mass is
        a large change to them. D is divided by this, to keep it a rate per subject.
        """
        if self.rows.is_concave:
            return np.ones(len(log_frailty))
        return np.maximum(-self._at_entry(log_frailty)[0] / self.rows.subjects, 1)

    @cached_property
    def _at_entry(self) -> "Directional":
        rows, entry = self.rows, self.rows.weight < 0
        only = Rows(
            rows.exposure[entry],
            rows.log_width[entry],
            rows.outcome[entry],
            rows.weight[entry],
        )
        return Directional(only, self.loglike[entry])

    @property
    def gap(self) -> float:
        """The largest directional derivative."""
        return max(float(self.peaks[1].max()), 0.0)


def evaluate(rows: Rows, atoms: Atoms, directions: Floats | None = None) -> Point:
    """Return the log-likelihood of a mixture, with its gradient and Hessian."""
    count, slopes = len(atoms), rows.slopes
    none = np.empty((len(rows), 0))
    by_exposure = none if slopes is None else slopes.exposure
    by_width = none if slopes is None else slopes.log_width
    size = 2 * count + by_exposure.shape[1]
    frailty, log_mass = np.exp(atoms.log_frailty), np.log(atoms.mass)
    loglike, pulls = np.empty(len(rows)), np.empty((2, len(rows)))
    directions = np.empty((size, 0)) if directions is None else directions
    projected = np.empty((len(rows), directions.shape[1]))

    def work(block: slice) -> tuple[Floats, ...]:
        weight = rows.weight[block]
        out, scores = np.empty((3, len(weight))), np.zeros((len(weight), size))
        second = np.zeros((size, size))
        kernels.mixture_rows(
            rows.exposure[block],
            rows.log_width[block],
            rows.outcome[block],
            weight,
            rows.origin,
            by_exposure[block],
            by_width[block],
            atoms.log_frailty,
            frailty,
            log_mass,
            np.empty((4, count)),
            out,
            scores,
            second,
        )
        hessian = second + second.T - np.diag(second.diagonal())
        hessian -= (scores * weight[:, None]).T @ scores
        loglike[block], pulls[:, block] = out[0], out[1:]
        projected[block] = scores @ directions
        with np.errstate(invalid="ignore"):
            llf = (weight * out[0]).sum()
        return llf, weight @ scores, hessian, np.abs(weight) @ scores[:, :count]

    llf, gradient, hessian, counts = sum_blocks(work, len(rows), size)
    gradient[:count] -= rows.unconditioned * atoms.mass
    if slopes is not None:
        hessian[2 * count :, 2 * count :] += slopes.curvature(*pulls)
    llf = float(llf) if np.isfinite(llf) else -np.inf
    return Point(rows, atoms, llf, loglike, gradient, hessian, counts, projected)


class Directional:
    """The directional derivative D, at a cost that does not grow with the rows."""

    def __init__(self, rows: Rows, loglike: Floats) -> None:
        low, high = rows.span
        centers = np.exp(low + kernels.BIN * np.arange((high - low) / kernels.BIN + 2))

        def work(block: slice) -> tuple[Floats, float]:
            moments = np.zeros((len(centers), 2, kernels.TERMS))
            columns = rows.exposure, rows.log_width, rows.outcome, rows.weight, loglike
            constant = kernels.bin_moments(*(c[block] for c in columns), low, moments)
            return moments, constant

        moments, constant = sum_blocks(work, len(rows), 8)
        moments = moments / _FACTORIALS
        polynomials = np.zeros((len(centers), kernels.TERMS + 1))
        polynomials[:, :-1] += moments[:, 0]
        polynomials[:, 1:] += moments[:, 1]
        used = polynomials.any(axis=1)
        self._polynomials, self._centers = polynomials[used], centers[used]
        self._constant = constant - rows.unconditioned

    def __call__(self, log_frailty: Floats) -> Floats:
        """Return D and its first two derivatives in the log frailty: (3, points)."""
        out = np.zeros((3, len(log_frailty)))
        kernels.series(self._polynomials, self._centers, np.exp(log_frailty), out)
        out[0] += self._constant
        return out


def log_kernel(rows: Rows, log_frailty: Floats) -> Floats:
    """Return each row's log-likelihood at each frailty: (rows, frailties)."""
    plain = rows.plain()
    singles = (Atoms(np.array([place]), np.ones(1)) for place in log_frailty)
    result = np.column_stack([evaluate(plain, atom).loglike for atom in singles])
    return np.where(np.isnan(result), -np.inf, result)


def posterior(rows: Rows, atoms: Atoms) -> Floats:
    """Return each row's probabilities of the atoms: (rows, atoms)."""
    masses = np.eye(2 * len(atoms), len(atoms))  # their scores are the probabilities
    return evaluate(rows.plain(), atoms, masses).projected
