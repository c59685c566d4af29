"""How a frailty model is refitted along a coefficient or the shape, for its `Profile`.

A profile by spacings, or one that has no maximum, inverts the spacings test in place of
the likelihood-ratio test.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from statsmodels.tools.sm_exceptions import ValueWarning

from ...core.inference.profile import Profile, ProfilePoint, Wilks, read_values
from ...core.tables import Booleans, Floats
from .. import spacings
from ..likelihood.distributions import Estimate
from ..likelihood.exposure import Exposure

Estimator = Callable[[Exposure, Floats, Booleans, Any], Estimate]

NO_MAXIMUM = (
    "The shape's likelihood has no maximum: it rises with the shape, as the mixture "
    "grows atoms for each age at death. So there is no Wilks interval. conf_int() "
    "gives the lower bound from inverting the spacings test."
)

# The default values, in half widths of a wide Wald interval.
_DEFAULT_VALUES = np.linspace(-1.5, 1.5, 21)
_HALF_WIDTH = 2.2  # standard errors
# In the parameter's natural unit: that half width where there is no standard error,
# and its most, since a likelihood that is nearly flat has a vast one.
_PLAIN_HALF_WIDTH, _LARGEST_HALF_WIDTH = 0.3, 0.6

# Where the spacings test is tried, in natural units from the estimate: from 0.1 to 4.
_DISTANCES = (1.25 ** np.arange(12) - 1) / 2.5
_FIRM = 1e-3  # a p-value below this share of the level is no chance rejection
_PRECISION = 1e-3  # of an end, in natural units


@dataclass(frozen=True)
class Refits:
    """The fits along one parameter. Each starts from the estimate, in any order.

    Attributes
    ----------
    free : ndarray
        The parameters over which a profile maximizes.
    position : int
        That of the parameter that is held.
    has_maximum : bool
        Whether the likelihood has one along that parameter.
    objective : str
        What `estimator` maximizes.
    seed, ages
        For the spacings test: its draws, and the ages between which it is made.
    """

    estimator: Estimator
    exposure: Exposure
    estimate: Estimate
    free: Booleans
    position: int
    has_maximum: bool
    objective: str
    seed: int
    ages: tuple[float | None, float | None]

    @property
    def is_shape(self) -> bool:
        """Whether the parameter is a shape of the baseline."""
        return self.position >= self.exposure.shapes.start

    @property
    def center(self) -> float:
        """The parameter's estimate."""
        return float(self.estimate.params[self.position])

    @property
    def limits(self) -> tuple[float, float]:
        """The ends of the parameter's range."""
        among_shapes = self.position - self.exposure.shapes.start
        is_positive = self.is_shape and self.exposure.baseline.is_positive[among_shapes]
        return 0.0 if is_positive else -np.inf, np.inf

    @property
    def unit(self) -> float:
        """The parameter's natural unit: a change that moves log hazards by about 1."""
        return float(self.exposure.units(self.estimate.params)[self.position])

    def allows(self, value: float) -> bool:
        """Tell whether a value is within floating point's range."""
        return self.exposure.can_reach(self.params(value))

    def params(self, value: float) -> Floats:
        """Return the estimate with this parameter changed."""
        params = self.estimate.params.copy()
        params[self.position] = value
        return params

    def fit(self, value: float) -> Estimate:
        """Maximize over everything else."""
        free = self.free & (np.arange(len(self.free)) != self.position)
        self.exposure.check(self.params(value))
        start = None if self.is_shape else self.estimate.law
        return self.estimator(self.exposure, self.params(value), free, start)

    def test(self, found: Estimate) -> spacings.SpacingsTest:
        """Test a fit's spacings, with the same draws at every value."""
        fitted = int(self.free.sum() - self.free[self.position])
        return spacings.run(self.exposure, found, fitted, self.seed, *self.ages)

    def at(self, value: float) -> ProfilePoint:
        """Return the fit at a value, with its test in a profile by spacings."""
        found = self.fit(value)
        if self.objective == "likelihood":
            return ProfilePoint(found.llf, found.converged)
        test = self.test(found)
        return ProfilePoint(found.llf, found.converged, test.statistic, test.pvalue)

    def llf(self, value: float) -> float:
        """Return the profile log-likelihood. A value out of reach is not rejected."""
        return self.fit(value).llf if self.allows(value) else np.inf


def profile(
    refits: Refits,
    name: str,
    values: ArrayLike | None,
    *,
    variances: Floats,
    design_effect: float,
    freedom: float,
    n_jobs: int | None,
    progress: bool | None,
) -> Profile:
    """Profile a parameter. `variances` are the estimates', from the curvature."""
    by_spacings = refits.objective == "spacings" or not refits.has_maximum
    if not by_spacings and refits.ages != (None, None):
        raise ValueError("min_age= and max_age= need objective='spacings'.")
    half_width = _half_width(refits, variances)
    if values is None:
        values = refits.center + half_width * _DEFAULT_VALUES
    points = read_values(values)
    if points.min() <= refits.limits[0]:
        baseline = refits.exposure.baseline.name.capitalize()
        raise ValueError(f"A {baseline} shape must be positive.")
    for end in points.min(), points.max():
        refits.exposure.check(refits.params(end))
    wilks = Wilks(
        name,
        refits.llf,
        estimate=refits.center,
        maximum=refits.estimate.llf,
        scale=half_width / _HALF_WIDTH,
        limits=refits.limits,
        is_free=refits.free[refits.position],
        design_effect=design_effect,
        freedom=freedom,
    )
    return Profile(
        wilks,
        refits.at,
        points,
        objective=refits.objective,
        invert_test=partial(_invert_spacings, refits, name) if by_spacings else None,
        why_no_maximum=None if refits.has_maximum else NO_MAXIMUM,
        n_jobs=n_jobs,
        progress=progress,
    )


def _half_width(refits: Refits, variances: Floats) -> float:
    """Return about half the width of the parameter's interval."""
    position = refits.position
    if refits.has_maximum and position < len(variances) and variances[position] > 0:
        error = float(np.sqrt(variances[position]))
        return min(_HALF_WIDTH * error, _LARGEST_HALF_WIDTH * refits.unit)
    return _PLAIN_HALF_WIDTH * refits.unit


def _invert_spacings(
    refits: Refits, name: str, alpha: float, known: dict[float, float]
) -> tuple[float, float]:
    """Return the extremes of the values that the spacings test accepts."""
    pvalues: dict[float, float] = {}

    def pvalue(value: float) -> float:
        if value not in pvalues:
            pvalues[value] = refits.test(refits.fit(value)).pvalue
        return pvalues[value]

    def end(inside: float, outside: float | None, limit: float) -> float:
        if outside is None:
            return limit
        tolerance = _PRECISION * refits.unit
        return brentq(lambda v: pvalue(v) - alpha, inside, outside, xtol=tolerance)

    for sign in -1, 1:
        _search_outward(refits, pvalue, alpha, sign)
    pvalues.update(known)
    accepted = [value for value, p in pvalues.items() if p > alpha]
    if not accepted:
        message = (
            f"The spacings test rejects every {name} tried, so the set is empty. Try "
            "other values, another baseline, or max_age=."
        )
        warnings.warn(message, ValueWarning, stacklevel=3)
        return np.nan, np.nan
    low, high = min(accepted), max(accepted)
    below = max((v for v in pvalues if v < low), default=None)
    above = min((v for v in pvalues if v > high and refits.has_maximum), default=None)
    return end(low, below, refits.limits[0]), end(high, above, np.inf)


def _search_outward(
    refits: Refits, pvalue: Callable[[float], float], alpha: float, sign: int
) -> None:
    """Test values ever farther to one side of the estimate, until the answer is clear.

    A chance rejection can lie among accepted values, so it takes a firm one to stop.
    """
    only_improves = sign > 0 and not refits.has_maximum
    for distance in sign * _DISTANCES:
        if refits.limits[0] == 0:
            value = refits.center * np.exp(distance)
        else:
            value = refits.center + distance * refits.unit
        if not refits.allows(value):
            return
        if pvalue(value) > alpha if only_improves else pvalue(value) < _FIRM * alpha:
            return
