"""Each baseline hazard, once, for the joint models and the frailty mixtures.

Every baseline has a vector of parameters, and a log hazard that is linear in some
functions of time::

    log h(t) = design(t) @ coefficients(parameters)

That is all that a joint model needs, since it integrates the hazard numerically. A
`Parametric` baseline is a level times a hazard whose integral has a closed form, which
the frailty models need::

    Weibull     H(t) = t**shape
    Gompertz    H(t) = (exp(rate * t) - 1) / rate

Everything is on the log scale, where neither overflows. A new baseline is a class here
and an entry in `BASELINES`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import BSpline
from scipy.optimize import minimize_scalar
from scipy.special import exprel

from .tables import Floats

MAX_KNOTS = 50

# Deaths at nearly one time suggest a steeper hazard than this, which is a poor start.
_STEEPEST_START = 20


class Sample(NamedTuple):
    """Lifetimes to fit a baseline to, for a starting value.

    Attributes
    ----------
    deaths : ndarray
        The times of all events.
    entries, ends : ndarray
        The delayed entries and the last times at risk, of one subject in `every`.
    span : tuple of float
        The first entry and the last end of all.
    """

    deaths: Floats
    entries: Floats
    ends: Floats
    every: int
    span: tuple[float, float]


@dataclass(frozen=True)
class Baseline(ABC):
    """A baseline hazard.

    Attributes
    ----------
    name : str
        The value of ``baseline=`` that asks for it.
    knots : tuple of float
        The times at which the hazard is not smooth.
    has_jumps : bool
        Whether the hazard itself jumps at the knots.
    has_constant : bool
        Whether a Makeham constant is added. No frailty or covariate multiplies it, so
        it is not among the parameters here.
    """

    name: ClassVar[str]
    has_jumps: ClassVar[bool] = False
    has_constant: ClassVar[bool] = False
    knots: tuple[float, ...] = ()

    @classmethod
    def place(cls, knots: int | ArrayLike | None, events: Floats, span: Floats) -> Self:
        """Return the baseline for some event times, with the user's ``knots=``."""
        if knots is not None:
            raise ValueError("knots= needs baseline='piecewise' or 'spline'.")
        return cls()

    @property
    def prefix(self) -> str:
        """What the names of its parameters start with."""
        return self.name

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of parameters, which is also that of the coefficients."""

    @abstractmethod
    def design(self, t: Floats) -> Floats:
        """Return the functions of time in the log hazard, as (times, size)."""

    def coefficients(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Return the coefficients of `design`, and their Jacobian in the parameters."""
        return parameters, np.eye(self.size)

    def power_at_zero(self, parameters: Floats) -> float | None:
        """Return k if the hazard is singular at time 0, like ``t**(k - 1)``."""
        return None

    @abstractmethod
    def fit_alone(self, sample: Sample) -> Floats:
        """Return rough estimates of the parameters, with no frailty or covariates."""


class Parametric(Baseline):
    """A level times a hazard of a few shape parameters, with a closed integral.

    Its parameters are the log level and then the shapes. The methods that take `shape`,
    the vector of shapes, describe the hazard at level 1. They broadcast over times, and
    a derivative has one more axis, for the shapes.

    Attributes
    ----------
    shape_names : tuple of str
    is_positive : tuple of bool
        Whether each shape must be above zero.
    neutral_shape : tuple of float
        The shapes that give a constant hazard.
    is_power : bool
        Whether H(t) is t to the power of its one shape. Rescaling time then multiplies
        the hazard, so covariates may act on time, and the level is a scale of time.
    formula, hazard_formula : str
        H(t) and h(t), for summaries. In the second, the shapes' names go in braces.
    """

    shape_names: ClassVar[tuple[str, ...]]
    is_positive: ClassVar[tuple[bool, ...]]
    neutral_shape: ClassVar[tuple[float, ...]]
    is_power: ClassVar[bool] = False
    formula: ClassVar[str]
    hazard_formula: ClassVar[str]

    @property
    def size(self) -> int:
        return 1 + len(self.shape_names)

    @abstractmethod
    def log_hazard(self, t: ArrayLike, shape: ArrayLike) -> Floats:
        """Return log h(t)."""

    @abstractmethod
    def log_cumulative(self, t: ArrayLike, shape: ArrayLike) -> Floats:
        """Return log H(t), which is -inf at 0."""

    @abstractmethod
    def log_hazard_by_shape(self, t: ArrayLike, shape: ArrayLike) -> Floats:
        """Return the derivatives of log h(t) in the shapes."""

    @abstractmethod
    def log_cumulative_by_shape(self, t: ArrayLike, shape: ArrayLike) -> Floats:
        """Return the derivatives of log H(t) in the shapes."""

    @abstractmethod
    def inverse(self, log_cumulative: ArrayLike, shape: ArrayLike) -> Floats:
        """Return the time at which log H reaches a value: inf if it never does."""

    @abstractmethod
    def shape_of_steepness(self, steepness: float, longest: float) -> Floats:
        """Return shapes for a hazard that is level at 0, and rises ever faster above.

        From -3 to 4, they cover what lifetimes up to `longest` can show.
        """

    def shape_units(self, shape: Floats, typical: float) -> Floats:
        """Return the change in each shape that moves log hazards by about 1.

        By default a positive shape may double, and any other is taken to be a rate,
        per `typical` time.
        """
        return np.where(self.is_positive, shape, 1 / typical)

    def shape_from_deaths(
        self, times: Floats, weight: Floats, typical: float, longest: float
    ) -> Floats:
        """Return shapes from which to start a frailty model, given times of death."""
        return np.array(self.neutral_shape)

    def fit_alone(self, sample: Sample) -> Floats:
        longest = sample.span[1]

        def profile(steepness: float) -> Floats:
            """Return the shapes, after the log level that is best for them."""
            shape = self.shape_of_steepness(steepness, longest)
            top = self.log_cumulative(longest, shape)
            exposure = np.exp(self.log_cumulative(sample.ends, shape) - top).sum()
            exposure -= np.exp(self.log_cumulative(sample.entries, shape) - top).sum()
            rate = len(sample.deaths) / sample.every / max(exposure, 1e-300)
            return np.append(np.log(rate) - top, shape)

        def deviance(steepness: float) -> float:
            parameters = profile(steepness)
            return (
                -parameters[0] - self.log_hazard(sample.deaths, parameters[1:]).mean()
            )

        best = minimize_scalar(deviance, bounds=(-3, 4), options={"xatol": 0.02})
        return profile(best.x)


class Weibull(Parametric):
    """The Weibull baseline. A shape under 1 gives a falling hazard."""

    name = "weibull"
    shape_names = ("shape",)
    is_positive = (True,)
    neutral_shape = (1.0,)
    is_power = True
    formula = "t**shape"
    hazard_formula = "{shape} * t**({shape} - 1)"

    def design(self, t: Floats) -> Floats:
        return np.column_stack([np.ones(len(t)), _log(np.maximum(t, 1e-300))])

    def coefficients(self, parameters: Floats) -> tuple[Floats, Floats]:
        level, power = parameters
        jacobian = np.array([[1.0, 1 / power], [0.0, 1.0]])
        return np.array([level + np.log(power), power - 1]), jacobian

    def power_at_zero(self, parameters: Floats) -> float:
        return float(parameters[1])

    def log_hazard(self, t: ArrayLike, shape: ArrayLike) -> Floats:
        (power,) = np.ravel(shape)
        if power == 1:
            return np.zeros(np.shape(t))
        return np.log(power) + (power - 1) * _log(t)

    def log_cumulative(self, t: ArrayLike, shape: ArrayLike) -> Floats:
        (power,) = np.ravel(shape)
        return power * _log(t)

    def log_hazard_by_shape(self, t: ArrayLike, shape: ArrayLike) -> Floats:
        (power,) = np.ravel(shape)
        return (1 / power + _log(t))[..., None]

    def log_cumulative_by_shape(self, t: ArrayLike, shape: ArrayLike) -> Floats:
        return _log(t)[..., None]

    def inverse(self, log_cumulative: ArrayLike, shape: ArrayLike) -> Floats:
        (power,) = np.ravel(shape)
        with np.errstate(over="ignore"):
            return np.exp(np.asarray(log_cumulative, dtype=float) / power)

    def shape_of_steepness(self, steepness: float, longest: float) -> Floats:
        return np.exp([steepness])

    def shape_from_deaths(
        self, times: Floats, weight: Floats, typical: float, longest: float
    ) -> Floats:
        return np.array([_inverse_spread(np.log(times), weight)])


class Gompertz(Parametric):
    """The Gompertz baseline. Under a negative rate, H is bounded."""

    name = "gompertz"
    shape_names = ("rate",)
    is_positive = (False,)
    neutral_shape = (0.0,)
    formula = "(exp(shape * t) - 1) / shape"
    hazard_formula = "exp({rate} * t)"

    def design(self, t: Floats) -> Floats:
        return np.column_stack([np.ones(len(t)), t])

    def log_hazard(self, t: ArrayLike, shape: ArrayLike) -> Floats:
        (rate,) = np.ravel(shape)
        return rate * np.asarray(t, dtype=float)

    def log_cumulative(self, t: ArrayLike, shape: ArrayLike) -> Floats:
        (rate,) = np.ravel(shape)
        if rate == 0:
            return _log(t)
        x = rate * np.asarray(t, dtype=float)
        return np.maximum(x, 0) + _log(-np.expm1(-np.abs(x)) / abs(rate))

    def log_hazard_by_shape(self, t: ArrayLike, shape: ArrayLike) -> Floats:
        return np.asarray(t, dtype=float)[..., None]

    def log_cumulative_by_shape(self, t: ArrayLike, shape: ArrayLike) -> Floats:
        (rate,) = np.ravel(shape)
        t = np.asarray(t, dtype=float)
        x = rate * t
        small = np.abs(x) < 1e-4  # where the closed form cancels
        safe = np.where(small, 1.0, x)
        share = np.where(small, 0.5 + x / 12, (1 / exprel(-safe) - 1) / safe)
        return (t * share)[..., None]

    def inverse(self, log_cumulative: ArrayLike, shape: ArrayLike) -> Floats:
        (rate,) = np.ravel(shape)
        value = np.asarray(log_cumulative, dtype=float)
        with np.errstate(over="ignore", divide="ignore"):
            if rate == 0:
                return np.exp(value)
            value = value + np.log(abs(rate))
            if rate > 0:
                return np.logaddexp(0, value) / rate
            return np.log1p(-np.exp(np.minimum(value, 0))) / rate

    def shape_of_steepness(self, steepness: float, longest: float) -> Floats:
        return np.sinh([steepness]) / longest

    def shape_from_deaths(
        self, times: Floats, weight: Floats, typical: float, longest: float
    ) -> Floats:
        rate = _inverse_spread(times / typical, weight) / typical
        return np.array([min(rate, _STEEPEST_START / longest)])


class GompertzMakeham(Gompertz):
    """The Gompertz baseline, with a constant hazard added."""

    name = "gompertz-makeham"
    prefix = "gompertz"
    has_constant = True


class Flexible(Baseline):
    """A baseline whose parameters are log levels, spread over time by its knots.

    Attributes
    ----------
    default_knots, events_per_knot : int
        Unless told, it takes so many inner knots, or fewer if the events are few.
    hazard_formula : str
        h(t), for summaries.
    """

    default_knots: ClassVar[int]
    events_per_knot: ClassVar[int]
    hazard_formula: ClassVar[str]

    @classmethod
    def place(cls, knots: int | ArrayLike | None, events: Floats, span: Floats) -> Self:
        if knots is None:
            knots = min(cls.default_knots, len(events) // cls.events_per_knot)
        if isinstance(knots, int | np.integer):
            knots = _knots_among(events, int(knots))
        inner = np.unique(np.asarray(knots, dtype=float))
        if len(inner) > MAX_KNOTS:
            raise ValueError(f"Ask for 0 to {MAX_KNOTS} knots.")
        if not np.all((span[0] < inner) & (inner < span[1])):
            raise ValueError(f"Knots must lie between {span[0]:g} and {span[1]:g}.")
        return cls(tuple(inner.tolist()))

    def fit_alone(self, sample: Sample) -> Floats:
        """Return the least-squares fit to a Gompertz log hazard."""
        level, rate = Gompertz().fit_alone(sample)
        times = np.append(np.linspace(*sample.span, 50), self.knots)
        return np.linalg.lstsq(self.design(times), level + rate * times)[0]


class Piecewise(Flexible):
    """A hazard that is constant between its knots."""

    name = "piecewise"
    has_jumps = True
    default_knots, events_per_knot = 4, 10
    hazard_formula = "exp(piecewise.log_level of t's piece)"

    @property
    def size(self) -> int:
        return len(self.knots) + 1

    def design(self, t: Floats) -> Floats:
        return np.eye(self.size)[np.searchsorted(self.knots, t)]


class Spline(Flexible):
    """A cubic spline in the log hazard, level beyond its first and last knots."""

    name = "spline"
    default_knots, events_per_knot = 2, 40
    hazard_formula = "exp(cubic B-splines of t, weighted by spline.log_level)"

    @classmethod
    def place(cls, knots: int | ArrayLike | None, events: Floats, span: Floats) -> Self:
        inner = super().place(knots, events, span).knots
        return cls((float(span[0]), *inner, float(span[1])))

    @property
    def size(self) -> int:
        return len(self.knots) + 2

    def design(self, t: Floats) -> Floats:
        knots = np.pad(self.knots, 3, mode="edge")
        return BSpline(knots, np.eye(self.size), 3)(np.clip(t, knots[0], knots[-1]))


BASELINES: dict[str, type[Baseline]] = {
    baseline.name: baseline
    for baseline in (Gompertz, GompertzMakeham, Weibull, Piecewise, Spline)
}


def closed_forms() -> dict[str, Parametric]:
    """Return the baselines that a frailty multiplies whole, and that integrate."""
    return {
        name: baseline()
        for name, baseline in BASELINES.items()
        if issubclass(baseline, Parametric) and not baseline.has_constant
    }


def _knots_among(events: Floats, count: int) -> Floats:
    """Return knots at quantiles of the events, but between their times."""
    if not 0 <= count <= min(MAX_KNOTS, len(events)):
        raise ValueError(
            f"Ask for 0 to {MAX_KNOTS} knots, and no more than the events."
        )
    times = np.unique(events)
    shares = np.linspace(0, 1, count + 2)[1:-1]
    quantiles = np.sort(events)[(shares * (len(events) - 1)).astype(int)]
    below = np.searchsorted(times, quantiles)
    below = np.unique(below[below < len(times) - 1])
    return (times[below] + times[below + 1]) / 2


def _inverse_spread(values: Floats, weight: Floats) -> float:
    """Return about the slope of a log hazard in values, from their spread at death."""
    mean = np.average(values, weights=weight)
    spread = np.average((values - mean) ** 2, weights=weight) ** 0.5
    return float(1 / max(spread, 1 / _STEEPEST_START))


def _log(t: ArrayLike) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(t, dtype=float))
