"""Unconstrained coordinates for the parameters.

A positive parameter is the exponential of its coordinate, and a correlation the tanh.
A variance is a square and a covariance matrix a Cholesky product, so that a maximum on
the boundary is an ordinary one, at a finite point with a gradient of zero.
"""

from typing import Literal

import numpy as np

from ...core.tables import Booleans, Floats
from .cholesky import CholeskyBlock
from .specification import Specification

# A sensible step in a log or an inverse tanh, which have no units.
_UNITLESS_STEP = 0.5
# A sensible step in a coordinate that is beyond its typical size, as a share of it.
_SHARE_OF_VALUE = 0.25
_MAX_LOG = 700  # exp overflows at 710
# How far inside a boundary the likelihood's slope shows again: a root as a share of its
# typical size, the inverse tanh of a correlation, and a log from its start.
_LEAST_ROOT, _MOST_ARCTANH, _MOST_LOG_RATIO = 0.2, 2.5, 4.0
# A root within this many standard errors of zero is reported as on the boundary.
_BOUNDARY_DISTANCE = 0.05


class Reparameterization:
    """A map from unconstrained coordinates to the free parameters.

    Parameters
    ----------
    values : ndarray
        All parameters. Those that are not `free` are held there.
    transform : {"full", "each", "none"}
        "each" maps one parameter at a time, and so leaves covariances as they are.

    Attributes
    ----------
    sizes : ndarray
        How far each coordinate sensibly moves in one step.
    is_root : ndarray
        Whether each coordinate is a variance's root, or a Cholesky pivot.
    """

    def __init__(
        self,
        spec: Specification,
        values: Floats,
        free: Booleans,
        transform: Literal["full", "each", "none"] = "full",
    ) -> None:
        self.values, self.free, self._start = values, free, spec.start
        self.blocks = [
            CholeskyBlock(block, values, free)
            for block in spec.blocks
            if transform == "full" and free[block].any()
        ]
        kinds, sizes = spec.kinds, spec.sizes
        if transform == "none":
            sizes = np.where(kinds == "positive", values, sizes)
            kinds = np.full(len(kinds), "real")
        self._logged = np.flatnonzero(kinds == "positive")
        self._bounded = np.flatnonzero(kinds == "correlation")
        self._squared = np.flatnonzero(kinds == "variance")
        # The variance that each root or Cholesky entry adds its square to, or else -1.
        self._variance = np.where(kinds == "variance", np.arange(len(kinds)), -1)
        for block in self.blocks:
            self._variance[block.entries] = block.variances
        self.sizes = self._coordinate_sizes(sizes)[free]
        self.is_root = (self._variance == np.arange(len(kinds)))[free]
        self._has_units = ((kinds == "real") | (kinds == "variance"))[free]
        self._is_all_free = free.all()
        self._maps = [
            (where, function)
            for where, function in (
                (self._logged, _exponential),
                (self._bounded, _tanh),
                (self._squared, _square),
            )
            if len(where)
        ]

    def unconstrain(self, params: Floats) -> Floats:
        """Return the coordinates of the free parameters."""
        x = params.copy()
        with np.errstate(divide="ignore"):
            x[self._logged] = np.log(params[self._logged])
            x[self._bounded] = np.arctanh(params[self._bounded])
        x[self._squared] = np.sqrt(params[self._squared])
        for block in self.blocks:
            block.write_coordinates(params, x)
        return x[self.free]

    def constrain(self, coordinates: Floats) -> tuple[Floats, Floats]:
        """Return all parameters, and their Jacobian in the coordinates."""
        x = np.zeros(len(self.free))
        x[self.free] = coordinates
        params, jacobian = x.copy(), np.eye(len(x))
        slopes = jacobian.ravel()[:: len(x) + 1]  # a view of the diagonal
        for where, function in self._maps:
            params[where], slopes[where] = function(x[where])
        for block in self.blocks:
            block.write_params(x, params, jacobian)
        if self._is_all_free:
            return params, jacobian
        return np.where(self.free, params, self.values), jacobian[:, self.free]

    def sizes_at(self, coordinates: Floats) -> Floats:
        """Return the `sizes`, grown for each coordinate with units that is far out."""
        far = _SHARE_OF_VALUE * np.abs(coordinates) * self._has_units
        return np.maximum(self.sizes, far)

    def off_boundary(self, params: Floats) -> Floats:
        """Return valid parameters nearby, from which a search can leave any boundary.

        On a boundary, the slope in its coordinate is zero whether or not it is the
        best place.
        """
        x, sizes = np.zeros((2, len(self.free)))
        x[self.free], sizes[self.free] = self.unconstrain(params), self.sizes
        x[self._squared] = np.maximum(x, _LEAST_ROOT * sizes)[self._squared]
        x[self._bounded] = x[self._bounded].clip(-_MOST_ARCTANH, _MOST_ARCTANH)
        logged = self._logged[np.isfinite(sizes[self._logged])]  # all but the levels
        center = np.log(self._start[logged])
        x[logged] = center + (x[logged] - center).clip(
            -_MOST_LOG_RATIO, _MOST_LOG_RATIO
        )
        return self.constrain(x[self.free])[0]

    def curvature_of_squares(self, score: Floats) -> Floats:
        """Return the curvature that squaring adds, which scores alone do not show."""
        added = np.where(self._variance >= 0, 2 * np.abs(score[self._variance]), 0)
        return added[self.free]

    def on_boundary(self, coordinates: Floats, errors: Floats) -> Booleans:
        """Mark the variances whose root, or Cholesky pivot, is in effect zero."""
        marked = np.zeros(len(self.free), dtype=bool)
        is_near = np.abs(coordinates) < _BOUNDARY_DISTANCE * errors
        marked[self.free] = self.is_root & is_near
        return marked

    def _coordinate_sizes(self, parameter_sizes: Floats) -> Floats:
        sizes, is_root = parameter_sizes.copy(), self._variance >= 0
        sizes[is_root] = np.sqrt(sizes[self._variance[is_root]])
        sizes[self._bounded] = _UNITLESS_STEP
        is_unbounded = np.isinf(sizes[self._logged])
        sizes[self._logged] = np.where(is_unbounded, np.inf, _UNITLESS_STEP)
        return sizes


def _exponential(x: Floats) -> tuple[Floats, Floats]:
    """Return positive parameters, and their slopes."""
    values = np.exp(np.maximum(np.minimum(x, _MAX_LOG), -_MAX_LOG))
    return values, values


def _tanh(x: Floats) -> tuple[Floats, Floats]:
    """Return correlations, and their slopes."""
    values = np.tanh(x)
    return values, 1 - values * values


def _square(x: Floats) -> tuple[Floats, Floats]:
    """Return variances, and their slopes."""
    return x * x, x + x
