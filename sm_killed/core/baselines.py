"""Each baseline hazard, once, for the joint models and the frailty mixtures.

The two classical families have one shape and no level of their own::

    Weibull     H(t) = t**shape
    Gompertz    H(t) = (exp(shape * t) - 1) / shape

Everything is on the log scale, where neither overflows, and broadcasts. `Baseline`
gives them a level, and adds the flexible baselines of the joint models.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import BSpline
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
BASELINES = ("gompertz", "gompertz-makeham", "weibull", "piecewise", "spline")


@dataclass(frozen=True)
class Baseline:
    """A baseline with a level, written as ``log h(t) = design(t) @ coefficients``.

    Attributes
    ----------
    name : str
        One of `BASELINES`. The Makeham constant is not part of `design`.
    knots : tuple of float
        The inner ends of the pieces, or all of a spline's knots.
    """

    name: str
    knots: tuple[float, ...] = ()

    @classmethod
    def place(
        cls, name: str, knots: int | ArrayLike | None, events: Floats, span: Floats
    ) -> "Baseline":
        """Return a baseline with the given inner knots, or some among event times."""
        if name not in ("piecewise", "spline"):
            if knots is not None:
                raise ValueError("knots= needs baseline='piecewise' or 'spline'.")
            return cls(name)
        if knots is None:
            most, events_each = (4, 10) if name == "piecewise" else (2, 40)
            knots = min(most, len(events) // events_each)
        if isinstance(knots, int | np.integer):
            if not 0 <= knots <= min(50, len(events)):
                raise ValueError("Ask for 0 to 50 knots, and no more than the events.")
            # Between event times, so that no event falls on a knot.
            times = np.unique(events)
            shares = np.linspace(0, 1, int(knots) + 2)[1:-1]
            quantiles = np.sort(events)[(shares * (len(events) - 1)).astype(int)]
            below = np.searchsorted(times, quantiles)
            below = np.unique(below[below < len(times) - 1])
            knots = (times[below] + times[below + 1]) / 2
        inner = np.unique(np.asarray(knots, dtype=float))
        if len(inner) > 50:
            raise ValueError("Ask for 0 to 50 knots.")
        if not np.all((span[0] < inner) & (inner < span[1])):
            raise ValueError(f"Knots must lie between {span[0]:g} and {span[1]:g}.")
        every = inner if name == "piecewise" else np.r_[span[0], inner, span[1]]
        return cls(name, tuple(every.tolist()))

    @property
    def family(self) -> str:
        """The name without the Makeham constant."""
        return self.name.removesuffix("-makeham")

    @property
    def size(self) -> int:
        """The number of coefficients."""
        extra = {"piecewise": 1, "spline": 2}.get(self.name)
        return 2 if extra is None else len(self.knots) + extra

    def design(self, t: Floats) -> Floats:
        """Return the terms of the log hazard. A spline is level past its ends."""
        if self.name == "piecewise":
            return np.eye(self.size)[np.searchsorted(self.knots, t)]
        if self.name == "spline":
            knots = np.pad(self.knots, 3, mode="edge")
            return BSpline(knots, np.eye(self.size), 3)(np.clip(t, knots[0], knots[-1]))
        age = _log(np.maximum(t, 1e-300)) if self.name == "weibull" else t
        return np.column_stack([np.ones(len(t)), age])

    def coefficients(self, values: Floats) -> tuple[Floats, Floats]:
        """Map (log level, shape), or log levels, to coefficients and a Jacobian."""
        if self.name != "weibull":
            return values, np.eye(self.size)
        level, shape = values
        jacobian = np.array([[1.0, 1 / shape], [0.0, 1.0]])
        return np.array([level + np.log(shape), shape - 1]), jacobian
