"""Profiles of a coefficient or of the shape, and the intervals that they give."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.tools.sm_exceptions import ConvergenceWarning, ValueWarning

from ..inference import find_edge
from ..parallel import run_tasks
from ..tables import Booleans, Floats
from . import spacings
from .distributions import Estimate
from .exposure import Exposure
from .predictions import check_alpha

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Estimator = Callable[[Exposure, Floats, Booleans, Any], Estimate]

NO_MAXIMUM = (
    "The shape's likelihood has no maximum: it rises with the shape, as the mixture "
    "grows atoms for each age at death. So there is no Wilks interval. conf_int() "
    "gives the lower bound from inverting the spacings test."
)
IGNORES_CLUSTERS = (
    "A profile treats subjects as independent, and this fit has clusters. Its "
    "interval may be far too narrow: use the fit's conf_int() or bootstrap()."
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
        clustered: bool,
        n_jobs: int | None,
        progress: bool | None,
    ) -> None:
        self.name, self.values, self.objective = name, values, objective
        self.has_maximum = has_maximum
        self.notes = [NO_MAXIMUM] * (not has_maximum) + [IGNORES_CLUSTERS] * clustered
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

        This is the Wilks interval. For a profile by spacings, or one that has no
        maximum, the spacings test is inverted instead. The ends are found by
        refitting, so they need not lie within `values`, and they may be infinite.
        """
        check_alpha(alpha)
        if IGNORES_CLUSTERS in self.notes:
            warnings.warn(IGNORES_CLUSTERS, ValueWarning, stacklevel=2)
        path = self._path
        center = float(path.estimate.params[path.position])
        candidates, step = [center], self._step
        if self.objective == "likelihood" and self.has_maximum:
            if not path.free[path.position]:
                raise ValueError(
                    f"{self.name!r} was fixed. Profile a fit that frees it."
                )
            top = max(path.estimate.llf, self.llf.max())
            candidates.append(float(self.llf.idxmax()))

            def margin(value: float) -> float:
                drop = max(top - path.fit(value).llf, 0)
                return float(stats.norm.isf(alpha / 2) - np.sqrt(2 * drop))

        else:
            step = 0.1 * path.exposure.units(path.estimate.params)[path.position]
            candidates += sorted(self.values, key=lambda value: abs(value - center))
            if not self.has_maximum:  # fit only improves with the shape
                candidates += [center + step * times for times in (5, 10, 20)]

            def margin(value: float) -> float:
                return path.test(path.fit(value)).pvalue - alpha

        ends = [np.nan, np.nan]
        inside = next(
            (v for v in candidates if self._allows(v) and margin(v) > 0), None
        )
        if inside is None:
            message = (
                f"The spacings test rejects every {self.name} tried, so the set is "
                "empty. Try other values, another baseline, or max_age=."
            )
            warnings.warn(message, ValueWarning, stacklevel=2)
        else:
            # A value out of floating point's range cannot be rejected.
            def reachable(value: float) -> float:
                return margin(value) if self._allows(value) else 1.0

            is_positive = path.is_shape and path.exposure.family.name == "weibull"
            ends = [
                find_edge(reachable, inside, -step, 0 if is_positive else -np.inf),
                np.inf,
            ]
            if self.has_maximum:
                ends[1] = find_edge(reachable, inside, step, np.inf)
        return pd.Series(ends, ["lower", "upper"], name=self.name)

    def plot(self, ax: "Axes | None" = None, *, alpha: float = 0.05) -> "Figure":
        """Plot the profile, with the level below which values are rejected."""
        from ..plots import frailty as plots

        check_alpha(alpha)
        if self.statistic is not None:
            level = (float(stats.norm.ppf(alpha)), f"rejected below, at {alpha:.0%}")
            return plots.profile(self.statistic, "Spacings statistic", level, ax)
        if not self.has_maximum:
            title = "Log-likelihood (it has no maximum)"
            return plots.profile(self.llf - self.llf.max(), title, None, ax)
        top = max(self._path.estimate.llf, self.llf.max())
        cut = -float(stats.chi2.isf(alpha, 1)) / 2
        level = (cut, f"{1 - alpha:.0%} Wilks interval, for independent subjects")
        return plots.profile(
            self.llf - top, "Log-likelihood less its maximum", level, ax
        )

    def _allows(self, value: float) -> bool:
        return self._path.exposure.can_reach(self._path.params(value))
