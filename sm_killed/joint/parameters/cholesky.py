"""Unconstrained coordinates for a covariance matrix, some of whose entries are fixed.

Each free entry has the coordinate of its place in a Cholesky factor, and each fixed one
is solved for. So every point is a valid matrix, and a search can run along the boundary
where a correlation is 1, as it must for a profile or a constrained fit.
"""

from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import lapack

from ...core.tables import Booleans, Floats, Integers

_JITTER = 1e-10  # of a variance, so that a singular matrix has a factor
_ROUNDING = 1e3 * _JITTER  # of a variance: a pivot no further below zero counts as zero
_MAX_SINE = 0.999  # at 1 the slope in the angle vanishes, and a search could not leave
_REPAIR = 0.1  # the share of a variance left to itself, where fixed entries left none
_COMPLEX_STEP = 1e-30


class CholeskyBlock:
    """One covariance matrix among the parameters.

    Attributes
    ----------
    index : ndarray
        The position of each entry. Variables of fixed variance come first, and those
        of variance zero are left out.
    entries, variances : ndarray
        The positions in its lower triangle, and that of the variance in each one's row.
    """

    def __init__(self, index: Integers, values: Floats, free: Booleans) -> None:
        variances = index.diagonal()
        order = np.argsort(free[variances], kind="stable")
        order = order[(free | (values != 0))[variances[order]]]
        self.index = index[order[:, None], order]
        self._free, self._values = free[self.index], values[self.index]
        self._is_all_free = self._free.all()
        self._triangle = np.tri(len(order))
        rows, _ = self._lower = np.nonzero(self._triangle)
        self.entries, self.variances = self.index[self._lower], self.index[rows, rows]
        # With cov = root @ root.T, the slope of cov[i, j] in root[i, k] is root[j, k],
        # and twice that on the diagonal.
        i, j, k = np.nonzero(self._triangle[:, None] * self._triangle)
        self._sloped = self.index[i, j], self.index[i, k]
        self._partners, self._multiples = self.index[j, k], 1.0 + (i == j)

    def write_coordinates(self, params: Floats, x: Floats) -> None:
        """Fill in the coordinates. Free variances grow to fit any fixed entries."""
        cov = params[self.index]
        root, coordinates = np.zeros((2, *cov.shape))
        for i, j in zip(*self._lower, strict=True):
            rest = cov[i, j] - root[i, :j] @ root[j, :j]
            if i == j:
                is_valid = rest > -_ROUNDING * cov[i, i]
                rest = max(rest, 0) if is_valid else _REPAIR * cov[i, i]
                root[i, i] = np.sqrt(rest + _JITTER * cov[i, i] + 1e-300)
            else:
                root[i, j] = rest / root[j, j]
            coordinates[i, j] = root[i, j]
            if i > j and not self._free[i, i]:
                left = np.sqrt(max(cov[i, i] - root[i, :j] @ root[i, :j], 1e-300))
                sine = np.clip(root[i, j] / left, -_MAX_SINE, _MAX_SINE)
                root[i, j] = sine * left
                coordinates[i, j] = np.arcsin(sine) * np.sqrt(cov[i, i])
        x[self.entries] = coordinates[self._lower]

    def write_params(self, x: Floats, params: Floats, jacobian: Floats) -> None:
        """Fill in the matrix at some coordinates, and its Jacobian."""
        if self._is_all_free:
            root = x[self.index] * self._triangle
            jacobian[self._sloped] = x[self._partners] * self._multiples
        else:  # by complex steps, which are exact: one matrix for each coordinate
            i, j = self._lower
            stepped = np.tile(x[self.index] + 0j, (len(i), 1, 1))
            stepped[np.arange(len(i)), i, j] += 1j * _COMPLEX_STEP
            roots = self._solve_fixed(stepped)
            root = roots[0].real
            slopes = (roots @ roots.mT)[:, i, j].imag.T / _COMPLEX_STEP
            slopes[~self._free[i, j]] = 0
            jacobian[self.entries[:, None], self.entries] = slopes
        params[self.index] = root @ root.T

    def _solve_fixed(self, x: Any) -> Any:
        """Return the factors for a stack of coordinates."""
        root = np.zeros_like(x)
        for i, j in zip(*self._lower, strict=True):
            value, variance = self._values[i, j], self._values[i, i]
            if not self._free[i, j]:
                rest = value - (root[:, i, :j] * root[:, j, :j]).sum(axis=1)
                root[:, i, j] = np.sqrt(rest) if i == j else rest / root[:, j, j]
            elif self._free[i, i]:
                root[:, i, j] = x[:, i, j]
            else:  # a row of fixed length turns through angles
                left = np.sqrt(variance - (root[:, i, :j] ** 2).sum(axis=1))
                root[:, i, j] = left * np.sin(x[:, i, j] / np.sqrt(variance))
        return root


def is_covariance(matrix: Floats) -> bool:
    """Tell whether a symmetric matrix is positive semidefinite, but for rounding."""
    growth, floor = _padding(len(matrix))
    return bool(lapack.dpotrf(matrix * growth + floor)[1] == 0)


@cache
def _padding(size: int) -> tuple[Floats, Floats]:
    """Return a factor and a term that lift each variance, even one of zero."""
    return 1 + _JITTER * np.eye(size), 1e-300 * np.eye(size)


def pin_covariances(
    blocks: list[Integers], params: Floats, free: Booleans
) -> tuple[Floats, Booleans]:
    """Fix at zero the covariances of each variable whose variance is fixed there."""
    params, free = params.copy(), free.copy()
    for block in blocks:
        variances = np.diag(block)
        entries = block[~free[variances] & (params[variances] == 0)].ravel()
        params[entries[free[entries]]] = 0.0
        free[entries] = False
    return params, free
