"""The laws of a measurement, given its marker's true value on the link's scale.

A new family is a class here, an entry in `FAMILIES`, and its factor in
`kernel.factors`.

Each measurement has a `known` constant, which the kernel's factor takes: a Gaussian's
known variance, a count's log exposure, or a binomial's trials. Each marker has a
`scale`: a Gaussian's noise variance, or a negative binomial's dispersion.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import betainc, expit, gammaincc, gammaln, ndtri

from ...core import tables
from ...core.tables import Floats
from ..kernel import factors

MAX_COUNT = 1e7
# An even grid of normal deviates, since a large count's distribution function is nearly
# a step in its signal.
NORMAL_GRID = np.linspace(-6, 6, 61)
NORMAL_WEIGHTS = np.exp(-(NORMAL_GRID**2) / 2) / np.exp(-(NORMAL_GRID**2) / 2).sum()


class Family(ABC):
    """The law of a measurement.

    Attributes
    ----------
    name : str
        The value of ``family=`` that asks for it.
    factor : int
        The kernel's kind of factor.
    keyword : str
        The keyword that names the column of known constants.
    default_known : float
        The constant where there is no such column.
    scale_name : str or None
        The name of the scale, where it is a parameter.
    """

    name: ClassVar[str]
    factor: ClassVar[int]
    keyword: ClassVar[str]
    default_known: ClassVar[float] = 0.0
    scale_name: ClassVar[str | None] = None

    def starting_scale(self, noise_variance: float) -> float:
        """Return the scale's start, given the noise's variance on the link's scale."""
        return 0.8 * noise_variance

    @abstractmethod
    def read_known(self, column: pd.Series, who: Any) -> Floats:
        """Return the known constants from the user's column."""

    @abstractmethod
    def check(self, values: pd.Series, known: Floats, who: Any) -> None:
        """Refuse values that the law cannot give."""

    @abstractmethod
    def linearize(self, values: Floats, known: Floats) -> Floats:
        """Return measurements on the link's scale, roughly, for starting values."""

    @abstractmethod
    def per_unit(self, values: Floats, known: Floats) -> Floats:
        """Return measurements for each unit of exposure, or each trial."""

    @abstractmethod
    def log_constant(self, values: Floats, known: Floats) -> Floats:
        """Return the part of each log density that depends on no parameter."""

    def log_constant_in_scale(
        self, values: Floats, scale: float
    ) -> tuple[Floats, Floats]:
        """Return what the factor leaves out that depends on the scale, and its slope.

        It is asked for only if `has_constant_in_scale`.
        """
        raise NotImplementedError

    @property
    def has_constant_in_scale(self) -> bool:
        """Whether the family has a `log_constant_in_scale`."""
        return type(self).log_constant_in_scale is not Family.log_constant_in_scale

    @abstractmethod
    def draw(
        self, signal: Floats, known: Floats, scale: float, rng: np.random.Generator
    ) -> Any:
        """Draw measurements, from signals that include any log exposure."""

    @abstractmethod
    def forecast(
        self, mean: Floats, var: Floats, log_exp: Floats, scale: float, tails: Floats
    ) -> tuple[Floats, Floats]:
        """Return the mean `per_unit`, and quantiles as (tails, points).

        `mean`, `var` and `log_exp` (log E exp) are the signal's.
        """

    @abstractmethod
    def innovate(
        self,
        mean: Floats,
        var: Floats,
        values: Floats,
        known: Floats,
        scale: float,
        uniform: Floats,
    ) -> tuple[Floats, Floats, Floats]:
        """Return measurements' predictive mean and SD, and their normal scores.

        The signal is Gaussian. `uniform` randomizes the scores of a discrete law.
        """


class Gaussian(Family):
    """A measurement with Gaussian noise. Forecast quantiles include that noise."""

    name = "gaussian"
    factor = factors.GAUSSIAN
    keyword = "variance"
    scale_name = "sigma2"

    def read_known(self, column: pd.Series, who: Any) -> Floats:
        return tables.numbers(column, who, nonnegative=True).copy()

    def check(self, values: pd.Series, known: Floats, who: Any) -> None:
        """Accept any number."""

    def linearize(self, values: Floats, known: Floats) -> Floats:
        return values

    def per_unit(self, values: Floats, known: Floats) -> Floats:
        return values

    def log_constant(self, values: Floats, known: Floats) -> Floats:
        return np.broadcast_to(-0.5 * np.log(2 * np.pi), values.shape)

    def draw(
        self, signal: Floats, known: Floats, scale: float, rng: np.random.Generator
    ) -> Any:
        return rng.normal(signal, np.sqrt(scale + known))

    def forecast(
        self, mean: Floats, var: Floats, log_exp: Floats, scale: float, tails: Floats
    ) -> tuple[Floats, Floats]:
        return mean, _normal_quantiles(mean, var + scale, tails)

    def innovate(
        self,
        mean: Floats,
        var: Floats,
        values: Floats,
        known: Floats,
        scale: float,
        uniform: Floats,
    ) -> tuple[Floats, Floats, Floats]:
        sd = np.sqrt(var + scale + known)
        return mean, sd, (values - mean) / sd


class Count(Family):
    """A whole number. Forecast quantiles are those of its true rate or probability."""

    @abstractmethod
    def largest(self, known: Floats) -> Any:
        """Return the largest count allowed."""

    @abstractmethod
    def moments(self, signal: Floats, known: Floats, scale: float) -> tuple[Any, Any]:
        """Return the mean and variance of a count."""

    @abstractmethod
    def below(self, count: Floats, signal: Floats, known: Floats, scale: float) -> Any:
        """Return P(Y < count), for a count of at least 1."""

    def read_known(self, column: pd.Series, who: Any) -> Floats:
        sizes = tables.numbers(column, who, nonnegative=True).copy()
        remedy = "Leave the marker empty where nothing could be seen."
        tables.refuse(column, sizes == 0, "has zeros", remedy, who)
        return sizes

    def check(self, values: pd.Series, known: Floats, who: Any) -> None:
        counts = values.to_numpy()
        tables.refuse(
            values,
            (counts < 0) | (counts % 1 > 0) | (counts > self.largest(known)),
            f"is not a {self.name} count",
            "Counts are whole numbers from 0 to ten million, or to trials= if "
            "binomial. For a measurement, use family='gaussian'.",
            who,
        )

    def innovate(
        self,
        mean: Floats,
        var: Floats,
        values: Floats,
        known: Floats,
        scale: float,
        uniform: Floats,
    ) -> tuple[Floats, Floats, Floats]:
        signal = mean[:, None] + np.sqrt(var)[:, None] * NORMAL_GRID
        known, count = known[:, None], values[:, None]
        center, noise = self.moments(signal, known, scale)
        predicted = center @ NORMAL_WEIGHTS
        sd = np.sqrt((noise + (center - predicted[:, None]) ** 2) @ NORMAL_WEIGHTS)
        # The randomized quantile residual of Dunn and Smyth (1996).
        low = (
            self.below(count.clip(1), signal, known, scale) * (count > 0)
        ) @ NORMAL_WEIGHTS
        high = self.below(count + 1, signal, known, scale) @ NORMAL_WEIGHTS
        return (
            predicted,
            sd,
            ndtri((low + uniform * (high - low)).clip(1e-15, 1 - 1e-15)),
        )


class Poisson(Count):
    """A Poisson count, with a log link."""

    name = "poisson"
    factor = factors.POISSON
    keyword = "exposure"

    def read_known(self, column: pd.Series, who: Any) -> Floats:
        return np.log(super().read_known(column, who))

    def largest(self, known: Floats) -> Any:
        return MAX_COUNT

    def linearize(self, values: Floats, known: Floats) -> Floats:
        return np.log(values + 0.5) - known

    def per_unit(self, values: Floats, known: Floats) -> Floats:
        return values / np.exp(known)

    def log_constant(self, values: Floats, known: Floats) -> Floats:
        return -gammaln(values + 1)

    def moments(self, signal: Floats, known: Floats, scale: float) -> tuple[Any, Any]:
        mean = np.exp((signal + known).clip(max=100))
        return mean, mean * (1 + scale * mean)

    def below(self, count: Floats, signal: Floats, known: Floats, scale: float) -> Any:
        return gammaincc(count, self.moments(signal, known, scale)[0])

    def draw(
        self, signal: Floats, known: Floats, scale: float, rng: np.random.Generator
    ) -> Any:
        # Rates stay below the largest count, so that the draws can be fitted.
        rate = np.exp(signal.clip(max=30))
        return rng.poisson(np.minimum(rate, 0.9 * MAX_COUNT))

    def forecast(
        self, mean: Floats, var: Floats, log_exp: Floats, scale: float, tails: Floats
    ) -> tuple[Floats, Floats]:
        return np.exp(log_exp), np.exp(_normal_quantiles(mean, var, tails))


class NegativeBinomial(Poisson):
    """A Poisson count whose rate has a gamma factor, of variance `scale`."""

    name = "negative-binomial"
    factor = factors.NEGATIVE_BINOMIAL
    scale_name = "dispersion"

    def starting_scale(self, noise_variance: float) -> float:
        return 0.3

    def log_constant_in_scale(
        self, values: Floats, scale: float
    ) -> tuple[Floats, Floats]:
        # The ratio of gamma functions as a sum, which is exact near a scale of zero.
        counts = values.astype(np.int64)
        below = np.arange(-1, counts.max(initial=0)).clip(0)
        logs, slopes = np.log1p(below * scale), below / (1 + below * scale)
        return np.cumsum(logs)[counts], np.cumsum(slopes)[counts]

    def below(self, count: Floats, signal: Floats, known: Floats, scale: float) -> Any:
        if scale <= 1e-9:
            return super().below(count, signal, known, scale)
        mean = self.moments(signal, known, scale)[0]
        return betainc(1 / scale, count, 1 / (1 + scale * mean))

    def draw(
        self, signal: Floats, known: Floats, scale: float, rng: np.random.Generator
    ) -> Any:
        if scale > 1e-12:
            with np.errstate(divide="ignore"):
                signal = signal + np.log(rng.gamma(1 / scale, scale, len(signal)))
        return super().draw(signal, known, scale, rng)


class Binomial(Count):
    """A number of successes, with a logit link."""

    name = "binomial"
    factor = factors.BINOMIAL
    keyword = "trials"
    default_known = 1.0

    def largest(self, known: Floats) -> Any:
        return known

    def linearize(self, values: Floats, known: Floats) -> Floats:
        return np.log((values + 0.5) / (known - values + 0.5))

    def per_unit(self, values: Floats, known: Floats) -> Floats:
        return values / known

    def log_constant(self, values: Floats, known: Floats) -> Floats:
        return gammaln(known + 1) - gammaln(values + 1) - gammaln(known - values + 1)

    def moments(self, signal: Floats, known: Floats, scale: float) -> tuple[Any, Any]:
        mean = known * expit(signal)
        return mean, mean * expit(-signal)

    def below(self, count: Floats, signal: Floats, known: Floats, scale: float) -> Any:
        chance = betainc(np.maximum(known - count + 1, 1), count, expit(-signal))
        return np.where(count > known, 1.0, chance)

    def draw(
        self, signal: Floats, known: Floats, scale: float, rng: np.random.Generator
    ) -> Any:
        return rng.binomial(known.astype(np.int64), expit(signal))

    def forecast(
        self, mean: Floats, var: Floats, log_exp: Floats, scale: float, tails: Floats
    ) -> tuple[Floats, Floats]:
        nodes, weights = np.polynomial.hermite_e.hermegauss(30)
        chances = expit(mean[:, None] + np.outer(np.sqrt(var), nodes))
        return chances @ weights / weights.sum(), expit(
            _normal_quantiles(mean, var, tails)
        )


FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (Gaussian(), Poisson(), NegativeBinomial(), Binomial())
}


def _normal_quantiles(mean: Floats, var: Floats, tails: Floats) -> Floats:
    return mean + np.outer(ndtri(tails), np.sqrt(var))
