"""Profile likelihoods, and the intervals that they give.

The profile l(v) is the log-likelihood with one parameter held at v, maximized over the
others. The Wilks interval is the set where sqrt(2 * (max l - l(v))) is at most a
quantile of the normal law. With a robust or clustered covariance, the quantile is that
of Student's t, times the root of the design effect (Rao and Scott, 1981).

A model supplies a `Refit`, and all else is done here.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from scipy.optimize import brentq
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from ...exceptions import SizeError
from .. import tables
from ..parallel import run_tasks
from ..tables import Floats
from .covariance import check_alpha, critical_value

if TYPE_CHECKING:
    from ...plots.canvas import Axes, Figure

MAX_VALUES = 10_000  # each is a fit

# The search for an end doubles its step, so it gives up some 4,000 first steps away.
_MAX_STEPS = 12
_TOWARD_LIMIT = 0.8  # the share of the way to a limit that replaces a step past it
_PRECISION = 1e-3  # of an end, in first steps
_PRECISION_IN_BRACKET = 1e-2  # and in its bracket, which near a limit is far shorter
_LARGEST_DROP = 1e6  # in place of an infinite one, which root finding cannot use


class ProfilePoint(NamedTuple):
    """The fit at one value and, if it was tested, a normal statistic and p-value."""

    llf: float
    converged: bool
    statistic: float | None = None
    pvalue: float | None = None


Refit = Callable[[float], ProfilePoint]

# From a level and the p-values known so far, to the ends of the values not rejected.
InvertTest = Callable[[float, dict[float, float]], tuple[float, float]]


@dataclass(frozen=True)
class Wilks:
    """The likelihood-ratio test of one parameter, and the interval that inverts it.

    Attributes
    ----------
    name : str
    llf : callable
        The profile log-likelihood at a value.
    estimate, maximum : float
        Where the profile is highest, and its height there.
    scale : float
        About one standard error, from the likelihood's curvature.
    limits : pair of float
        The ends of the parameter's range.
    includes_lower : bool
        Whether the model holds at the lower limit itself, as at a variance of 0.
    is_free : bool
        Whether the fit estimated the parameter.
    design_effect, freedom : float
        The ratio of the parameter's variance to that from the curvature, and the
        degrees of freedom of that variance.
    """

    name: str
    llf: Callable[[float], float]
    estimate: float
    maximum: float
    scale: float
    limits: tuple[float, float] = (-np.inf, np.inf)
    includes_lower: bool = False
    is_free: bool = True
    design_effect: float = 1.0
    freedom: float = np.inf

    def check_free(self) -> None:
        """Refuse a fit that held the parameter, since its maximum is then unknown."""
        if not self.is_free:
            raise ValueError(f"{self.name!r} was fixed. Profile a fit that frees it.")

    def critical(self, alpha: float) -> float:
        """Return the root of the likelihood-ratio statistic that rejects a value."""
        return float(critical_value(alpha, self.freedom) * np.sqrt(self.design_effect))

    def improved(self, llf: pd.Series) -> Self:
        """Return the test about the highest of some refits, if it tops the fit."""
        if not llf.max() > self.maximum:
            return self
        return replace(self, estimate=float(llf.idxmax()), maximum=llf.max())

    def interval(self, alpha: float) -> tuple[float, float]:
        """Return the ends of the values that are not rejected, found by refitting."""
        self.check_free()
        critical, (low, high) = self.critical(alpha), self.limits

        def margin(value: float) -> float:
            drop = np.clip(self.maximum - self.llf(value), 0, _LARGEST_DROP)
            return critical - float(np.sqrt(2 * drop))

        step = critical * self.scale
        is_near_low = self.includes_lower and self.estimate - low < 2 * step
        if not (is_near_low and margin(low) >= 0):
            low = _find_end(margin, self.estimate, -step, low)
        return low, _find_end(margin, self.estimate, step, high)


class Profile:
    """The log-likelihood along one parameter, from ``results.profile``.

    At each value, the fit is repeated over all the other parameters.

    Attributes
    ----------
    name, objective : str
    values : ndarray
    llf : Series
        The log-likelihood of the fit at each value.
    statistic, pvalues : Series or None
        R_n and its p-value at each value, in a frailty model's profile by spacings.
    has_maximum : bool
        False for the shape of a nonparametric mixture.
    notes : list of str
    """

    def __init__(
        self,
        wilks: Wilks,
        refit: Refit,
        values: Floats,
        *,
        objective: str = "likelihood",
        invert_test: InvertTest | None = None,
        why_no_maximum: str | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.name, self.values, self.objective = wilks.name, values, objective
        self.has_maximum = why_no_maximum is None
        self.notes = [] if why_no_maximum is None else [why_no_maximum]
        points = run_tasks(
            refit,
            values.tolist(),
            n_jobs=n_jobs,
            progress=progress,
            description="Profile",
        )
        table = pd.DataFrame(points, pd.Index(values, name=self.name))
        converged = table.pop("converged")
        if not converged.all():
            message = f"The fit did not converge at {values[~converged].tolist()}."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        self._table = table[["llf"]] if points[0].statistic is None else table
        self.llf = self._table["llf"]
        self.statistic = self._table.get("statistic")
        self.pvalues = self._table.get("pvalue")
        self._wilks, self._invert_test = wilks.improved(self.llf), invert_test

    def __repr__(self) -> str:
        table = self._table.to_string(float_format="{:.3f}".format, max_rows=30)
        return "\n".join([f"Profile by {self.objective}", table, *self.notes])

    def to_frame(self) -> pd.DataFrame:
        """Return the profile as a table, by value."""
        return self._table.copy()

    def conf_int(self, alpha: float = 0.05) -> pd.Series:
        """Return the ``lower`` and ``upper`` ends of the values that are not rejected.

        This is the Wilks interval, which inverts the likelihood-ratio test. With robust
        or clustered errors, the cutoff is scaled by the design effect (Rao and Scott,
        1981), and has their degrees of freedom. For a profile by spacings, or one that
        has no maximum, the spacings test is inverted instead.

        The ends are found by refitting, so they need not lie within `values`. An end
        that the data do not bound is the end of the parameter's range.
        """
        check_alpha(alpha)
        if self._invert_test is None:
            ends = self._wilks.interval(alpha)
        else:
            known = {} if self.pvalues is None else self.pvalues.to_dict()
            ends = self._invert_test(alpha, known)
        return pd.Series(ends, ["lower", "upper"], name=self.name)

    def plot(self, ax: "Axes | None" = None, *, alpha: float = 0.05) -> "Figure":
        """Plot the profile, with the level below which values are rejected."""
        from ...plots.profile import profile

        check_alpha(alpha)
        if self.statistic is not None:
            level = float(stats.norm.ppf(alpha)), f"rejected below, at {alpha:.0%}"
            quantity = f"{self.objective.capitalize()} statistic"
            return profile(self.statistic, quantity, level, ax)
        if not self.has_maximum:
            quantity = "Log-likelihood (it has no maximum)"
            return profile(self.llf - self.llf.max(), quantity, None, ax)
        wilks = self._wilks
        level = -(wilks.critical(alpha) ** 2) / 2, f"{1 - alpha:.0%} Wilks interval"
        quantity = "Log-likelihood less its maximum"
        return profile(self.llf - wilks.maximum, quantity, level, ax)


def read_values(values: ArrayLike) -> Floats:
    """Read the values at which a user asks for a profile."""
    points = tables.numbers(pd.Series(np.array(values, ndmin=1), name="values"))
    if not 0 < len(points) <= MAX_VALUES:
        raise SizeError(f"A profile takes 1 to {MAX_VALUES:,} values.")
    return points


def _find_end(
    margin: Callable[[float], float], inside: float, step: float, limit: float
) -> float:
    """Walk from an accepted value toward `limit`; return where `margin` turns negative.

    If it never does, the answer is `limit`.
    """
    tolerance = _PRECISION * abs(step)
    for _ in range(_MAX_STEPS):
        outside = inside + step
        if (limit - outside) * step <= 0:
            outside = inside + _TOWARD_LIMIT * (limit - inside)
        if margin(outside) < 0:
            tolerance = min(tolerance, _PRECISION_IN_BRACKET * abs(outside - inside))
            return float(brentq(margin, inside, outside, xtol=tolerance))
        inside, step = outside, 2 * step
    return float(limit)
