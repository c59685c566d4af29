"""Profiles of a coefficient or of the shape, and the intervals that they give."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.optimize import brentq
from statsmodels.tools.sm_exceptions import ConvergenceWarning, ValueWarning

from ...core.inference.covariance import check_alpha, critical_value, find_edge
from ...core.parallel import run_tasks
from ...core.tables import Booleans, Floats
from ..likelihood.distributions import Estimate
from ..likelihood.exposure import Exposure
from . import spacings

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Estimator = Callable[[Exposure, Floats, Booleans, Any], Estimate]

NO_MAXIMUM = (
    "The shape's likelihood has no maximum: it rises with the shape, as the mixture "
    "grows atoms for each age at death. So there is no Wilks interval. conf_int() "
    "gives the lower bound from inverting the spacings test."
)


@dataclass(frozen=True)
class Path:
    """The fits along one parameter. Each starts from the estimate, in any order."""

    estimator: Estimator
    exposure: Exposure
    estimate: Estimate
    free: Booleans
    position: int
    seed: int
    ages: tuple[float | None, float | None]

    @property
    def is_shape(self) -> bool:
        """Whether the parameter is the shape."""
        return self.position == len(self.free) - 1

    @property
    def center(self) -> float:
        """The parameter's estimate."""
        return float(self.estimate.params[self.position])

    @property
    def limits(self) -> tuple[float, float]:
        """The ends of the parameter's range."""
        is_positive = self.is_shape and self.exposure.family.name == "weibull"
        return 0.0 if is_positive else -np.inf, np.inf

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

    def likelihood_row(self, value: float) -> tuple[float, ...]:
        """Return the convergence and log-likelihood at a value."""
        found = self.fit(value)
        return found.converged, found.llf

    def spacings_row(self, value: float) -> tuple[float, ...]:
        """Return the convergence, log-likelihood, R_n and p-value at a value."""
        found = self.fit(value)
        test = self.test(found)
        return found.converged, found.llf, test.statistic, test.pvalue


class Profile:
    """A profile, from ``results.profile``.

    Attributes
    ----------
    name, objective : str
    values : ndarray
    llf : Series
        The log-likelihood of the fit at each value.
    statistic, pvalues : Series or None
        R_n and its p-value at each value, in a profile by spacings.
    has_maximum : bool
        False for the shape of a nonparametric mixture.
    notes : list of str
    """

    def __init__(
        self,
        name: str,
        values: Floats,
        objective: str,
        path: Path,
        *,
        step: float,
        has_maximum: bool,
        design_effect: float,
        freedom: float,
        n_jobs: int | None,
        progress: bool | None,
    ) -> None:
        self.name, self.values, self.objective = name, values, objective
        self.has_maximum = has_maximum
        self.notes = [NO_MAXIMUM] * (not has_maximum)
        self._design_effect, self._freedom = design_effect, freedom
        self._path, self._step = path, step
        for end in values.min(), values.max():
            path.exposure.check(path.params(end))
        work = path.spacings_row if objective == "spacings" else path.likelihood_row
        rows = run_tasks(
            work,
            values.tolist(),
            n_jobs=n_jobs,
            progress=progress,
            description="Profile",
        )
        names = ["converged", "llf", "statistic", "pvalue"][: len(rows[0])]
        self._table = pd.DataFrame(rows, pd.Index(values, name=name), names)
        converged = self._table.pop("converged")
        if not converged.all():
            message = f"The fit did not converge at {values[~converged].tolist()}."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        self.llf = self._table["llf"]
        self.statistic = self._table.get("statistic")
        self.pvalues = self._table.get("pvalue")

    def __repr__(self) -> str:
        table = self._table.to_string(float_format="{:.3f}".format, max_rows=30)
        return "\n".join([f"Profile by {self.objective}", table, *self.notes])

    def to_frame(self) -> pd.DataFrame:
        """Return the profile as a table, by value."""
        return self._table.copy()

    def conf_int(self, alpha: float = 0.05) -> pd.Series:
        """Return the ``lower`` and ``upper`` ends of the values that are not rejected.

        This is the Wilks interval, which inverts the fit's ``lr_test`` and so allows
        for its clusters. For a profile by spacings, or one that has no maximum, the
        spacings test is inverted instead. The ends are found by refitting, so they
        need not lie within `values`, and they may be infinite.
        """
        check_alpha(alpha)
        if self.objective == "likelihood" and self.has_maximum:
            ends = self._wilks(alpha)
        else:
            ends = self._not_rejected(alpha)
        return pd.Series(ends, ["lower", "upper"], name=self.name)

    def plot(self, ax: "Axes | None" = None, *, alpha: float = 0.05) -> "Figure":
        """Plot the profile, with the level below which values are rejected."""
        from ...plots import profile as plots

        check_alpha(alpha)
        if self.statistic is not None:
            level = (float(stats.norm.ppf(alpha)), f"rejected below, at {alpha:.0%}")
            return plots.profile(self.statistic, "Spacings statistic", level, ax)
        if not self.has_maximum:
            title = "Log-likelihood (it has no maximum)"
            return plots.profile(self.llf - self.llf.max(), title, None, ax)
        top = max(self._path.estimate.llf, self.llf.max())
        level = (-(self._critical(alpha) ** 2) / 2, f"{1 - alpha:.0%} Wilks interval")
        return plots.profile(
            self.llf - top, "Log-likelihood less its maximum", level, ax
        )

    def _critical(self, alpha: float) -> float:
        """Return the root of the likelihood-ratio statistic that rejects a value."""
        return float(critical_value(alpha, self._freedom) * self._design_effect**0.5)

    def _wilks(self, alpha: float) -> list[float]:
        path, cut = self._path, self._critical(alpha)
        if not path.free[path.position]:
            raise ValueError(f"{self.name!r} was fixed. Profile a fit that frees it.")
        estimate = (path.estimate.llf, path.center)
        top, center = max(estimate, (self.llf.max(), self.llf.idxmax()))

        def margin(value: float) -> float:
            drop = top - path.fit(value).llf if path.allows(value) else 0
            return float(cut - np.sqrt(2 * max(drop, 0)))

        steps = zip((-self._step, self._step), path.limits, strict=True)
        return [find_edge(margin, center, step, limit) for step, limit in steps]

    def _not_rejected(self, alpha: float) -> list[float]:
        """Return the extremes of the values that the spacings test accepts.

        A chance rejection can lie between them, so the search goes on to a firm one.
        """
        path = self._path
        pvalues: dict[float, float] = {}

        def pvalue(value: float) -> float:
            if value not in pvalues:
                pvalues[value] = path.test(path.fit(value)).pvalue
            return pvalues[value]

        unit = path.exposure.units(path.estimate.params)[path.position]
        for sign in -1, 1:
            for distance in sign * (1.25 ** np.arange(12) - 1) / 2.5:
                value = path.center + distance * unit
                if path.limits[0] == 0:
                    value = path.center * np.exp(distance)
                if not path.allows(value):
                    break
                if sign > 0 and not self.has_maximum:  # the fit only improves from here
                    if pvalue(value) > alpha:
                        break
                elif pvalue(value) < alpha / 1000:
                    break
        if self.pvalues is not None:
            pvalues.update(self.pvalues.items())
        accepted = [value for value, p in pvalues.items() if p > alpha]
        if not accepted:
            message = (
                f"The spacings test rejects every {self.name} tried, so the set is "
                "empty. Try other values, another baseline, or max_age=."
            )
            warnings.warn(message, ValueWarning, stacklevel=3)
            return [np.nan, np.nan]

        def edge(inside: float, outside: float | None, limit: float) -> float:
            if outside is None:
                return limit
            return brentq(
                lambda v: pvalue(v) - alpha, inside, outside, xtol=1e-3 * unit
            )

        low, high = min(accepted), max(accepted)
        below = max((v for v in pvalues if v < low), default=None)
        above = min((v for v in pvalues if v > high and self.has_maximum), default=None)
        return [edge(low, below, path.limits[0]), edge(high, above, np.inf)]
