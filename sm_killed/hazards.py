"""Each baseline hazard, once, for the joint models and the frailty mixtures.

The two classical families have one shape and no level of their own::

    Weibull     H(t) = t**shape
    Gompertz    H(t) = (exp(shape * t) - 1) / shape

Everything is on the log scale, where neither overflows, and broadcasts.
"""

from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import exprel

from .tables import Floats


class Family(Protocol):
    """A baseline with one shape parameter."""

    name: str
    formula: str

    def log_hazard(self, t: ArrayLike, shape: float) -> Floats:
        """Return log h(t)."""

    def log_cumulative(self, t: ArrayLike, shape: float) -> Floats:
        """Return log H(t), which is -inf at 0."""

    def log_hazard_by_shape(self, t: ArrayLike, shape: float) -> Floats:
        """Return the derivative of log h(t) in the shape."""

    def log_cumulative_by_shape(self, t: ArrayLike, shape: float) -> Floats:
        """Return the derivative of log H(t) in the shape."""

    def inverse(self, log_cumulative: ArrayLike, shape: float) -> Floats:
        """Return the time at which log H reaches a value: inf if it never does."""


def _log(t: ArrayLike) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(t, dtype=float))


class Weibull:
    """The Weibull baseline. A shape under 1 gives a falling hazard."""

    name = "weibull"
    formula = "t**shape"

    def log_hazard(self, t: ArrayLike, shape: float) -> Floats:
        if shape == 1:
            return np.zeros(np.shape(t))
        return np.log(shape) + (shape - 1) * _log(t)

    def log_cumulative(self, t: ArrayLike, shape: float) -> Floats:
        return shape * _log(t)

    def log_hazard_by_shape(self, t: ArrayLike, shape: float) -> Floats:
        return 1 / shape + _log(t)

    def log_cumulative_by_shape(self, t: ArrayLike, shape: float) -> Floats:
        return _log(t)

    def inverse(self, log_cumulative: ArrayLike, shape: float) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(np.asarray(log_cumulative, dtype=float) / shape)


class Gompertz:
    """The Gompertz baseline. Under a negative shape, H is bounded."""

    name = "gompertz"
    formula = "(exp(shape * t) - 1) / shape"

    def log_hazard(self, t: ArrayLike, shape: float) -> Floats:
        return shape * np.asarray(t, dtype=float)

    def log_cumulative(self, t: ArrayLike, shape: float) -> Floats:
        if shape == 0:
            return _log(t)
        x = shape * np.asarray(t, dtype=float)
        return np.maximum(x, 0) + _log(-np.expm1(-np.abs(x)) / abs(shape))

    def log_hazard_by_shape(self, t: ArrayLike, shape: float) -> Floats:
        return np.asarray(t, dtype=float)

    def log_cumulative_by_shape(self, t: ArrayLike, shape: float) -> Floats:
        t = np.asarray(t, dtype=float)
        x = shape * t
        small = np.abs(x) < 1e-4  # where the closed form cancels
        safe = np.where(small, 1.0, x)
        return t * np.where(small, 0.5 + x / 12, (1 / exprel(-safe) - 1) / safe)

    def inverse(self, log_cumulative: ArrayLike, shape: float) -> Floats:
        value = np.asarray(log_cumulative, dtype=float)
        with np.errstate(over="ignore", divide="ignore"):
            if shape == 0:
                return np.exp(value)
            value = value + np.log(abs(shape))
            if shape > 0:
                return np.logaddexp(0, value) / shape
            return np.log1p(-np.exp(np.minimum(value, 0))) / shape


FAMILIES: dict[str, Family] = {"weibull": Weibull(), "gompertz": Gompertz()}
