"""Levenberg-Marquardt steps on a log-likelihood that need not be concave."""

import numpy as np

from ..core.tables import Floats

# Dampings are relative to a curvature of about 1 along each move of the basis.
FIRST_DAMPING = 1e-4
_LEAST_DAMPING = 1e-13
_DAMPING_FACTOR = 10
_FLAT = 1e-10  # a curvature below this promises no further gain

_RELATIVE_ROUNDING = 1e-14  # of a long sum in double precision


def rounding(llf: float, nobs: float) -> float:
    """Return the change in a log-likelihood that rounding can explain."""
    return _RELATIVE_ROUNDING * (abs(llf) + nobs)


def relaxed(damping: float) -> float:
    """Return the damping to try after a step that gained."""
    return max(damping / _DAMPING_FACTOR, _LEAST_DAMPING)


class Quadratic:
    """The local quadratic along a basis of moves, with every curvature made concave.

    Attributes
    ----------
    decrement : float
        The squared Newton decrement: twice what a full step is expected to gain.
    """

    def __init__(self, gradient: Floats, hessian: Floats, basis: Floats) -> None:
        values, vectors = np.linalg.eigh(-basis.T @ hessian @ basis)
        self._axes, self._values = basis @ vectors, np.abs(values)
        self._slopes = gradient @ self._axes
        self.decrement = float(self._slopes @ (self._slopes / (self._values + _FLAT)))

    def step(self, damping: float) -> Floats:
        """Return the damped Newton step."""
        return self._axes @ (self._slopes / (self._values + damping))

    def stiffer(self, damping: float) -> float:
        """Return the damping to try after a step that failed."""
        return max(_DAMPING_FACTOR * damping, float(self._values.min()))
