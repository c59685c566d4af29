"""Profile likelihoods, and the intervals that they give."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..core.inference.covariance import check_alpha, critical_value, find_edge
from ..core.parallel import run_tasks
from ..core.tables import Floats
from .fit.estimation import MAX_OPTIMIZER_PAIRS
from .fit.optimizer import maximize_from
from .likelihood.marginal import Plan
from .parameters.cholesky import pin_covariances
from .parameters.reparameterization import Reparameterization

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from .estimates import Estimates


class Profile:
    """The log-likelihood along one parameter, maximized over the others.

    Attributes
    ----------
    name : str
    values : ndarray
    llf : Series
        The log-likelihood at each value.
    """

    def __init__(
        self,
        results: "Estimates",
        name: str,
        values: Any = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        results.model._check_names({name: None})
        if name in results.fixed_params:
            raise ValueError(f"{name!r} was fixed. Profile a fit that frees it.")
        self.name, self._results = name, results
        self._position = results.param_names.index(name)
        if values is None:
            low, high = self.conf_int(0.005).clip(*self._reach)
            values = np.linspace(low, high, 15)
        self.values = np.array(values, dtype=float, ndmin=1)
        if len(self.values) > 10_000:
            raise ValueError("A profile takes at most 10,000 values.")
        rows = run_tasks(
            self._drop,
            self.values.tolist(),
            n_jobs=n_jobs,
            progress=progress,
            description="Profile",
        )
        self.llf = results.llf - pd.Series(
            rows, pd.Index(self.values, name=name), float, "llf"
        )

    def __repr__(self) -> str:
        return f"Profile likelihood\n{self.llf.to_string(float_format='{:.3f}'.format)}"

    def conf_int(self, alpha: float = 0.05) -> pd.Series:
        """Return the ``lower`` and ``upper`` ends of the values that are not rejected.

        The ends are found by refitting. An end that the data do not bound is the end
        of the parameter's range. With robust or clustered errors, the cutoff is scaled
        by the design effect (Rao and Scott, 1981), and has their degrees of freedom.
        """
        check_alpha(alpha)
        center, critical = self._results.params[self.name], self._critical(alpha)
        low, high = self._results._spec.bounds[self._position]

        def margin(value: float) -> float:
            return critical - np.sqrt(2 * np.clip(self._drop(value), 0, 1e6))

        step = critical * self._step
        is_variance = self._results._spec.parameters[self._position].kind == "variance"
        reaches_zero = is_variance and center < 2 * step and margin(low) >= 0
        ends = (
            low if reaches_zero else find_edge(margin, center, -step, low),
            find_edge(margin, center, step, high),
        )
        return pd.Series(ends, ["lower", "upper"], name=self.name)

    def plot(self, ax: "Axes | None" = None, *, alpha: float = 0.05) -> "Figure":
        """Plot the profile, with the level below which values are rejected."""
        from ..plots.profile import profile

        level = (-(self._critical(alpha) ** 2) / 2, f"{1 - alpha:.0%} interval")
        return profile(
            self.llf - self._results.llf, "Log-likelihood less its maximum", level, ax
        )

    def _critical(self, alpha: float) -> float:
        """Return the root of the likelihood-ratio statistic that rejects a value."""
        results, name = self._results, self.name
        if results.cov_type in ("oim", "opg"):
            return float(critical_value(alpha, np.inf))
        effect = results.bse[name] ** 2 / results.cov_params_oim.loc[name, name]
        freedom = results.df_inference[name]
        if np.isnan(effect):  # on a boundary: take those of a typical parameter
            effect = (results.bse**2 / np.diag(results.cov_params_oim)).median()
            freedom = results.df_inference.median()
        return float(critical_value(alpha, freedom) * np.sqrt(effect))

    @cached_property
    def _step(self) -> float:
        error = np.sqrt(self._results.cov_params_oim.loc[self.name, self.name])
        size = self._results._spec.parameters[self._position].size
        return float(error if np.isfinite(error) else 0.1 * min(size, 1e3))

    @property
    def _reach(self) -> Floats:
        low, high = self._results._spec.bounds[self._position]
        center = self._results.params[self.name]
        return np.array(
            [
                max(center - 8 * self._step, center + 0.99 * (low - center)),
                min(center + 8 * self._step, center + 0.99 * (high - center)),
            ]
        )

    @cached_property
    def _top(self) -> tuple[Plan, float]:
        """Return the fit's own plan, and the maximum under it."""
        fit, likelihood = self._results._fit, self._results.model._live
        rule = likelihood.spec.first_rule(fit.params)._replace(nodes=fit.nodes)
        plan = Plan(rule, min(fit.draws // 2, MAX_OPTIMIZER_PAIRS) * fit.corrected)
        return plan, likelihood.evaluate(fit.params, plan).total

    def _drop(self, value: float) -> float:
        """Return how far the profile at a value lies below the maximum."""
        fit, (plan, top) = self._results._fit, self._top
        # Its own likelihood, because a search leaves its pseudo-observations behind.
        likelihood = self._results.model._live.of(self._results._fitted_panel)
        spec, start, free = likelihood.spec, fit.params.copy(), fit.free.copy()
        start[self._position], free[self._position] = value, False
        low, high = spec.bounds[self._position]
        if not low <= value <= high:
            return np.inf
        start, free = pin_covariances(spec.blocks, start, free)
        inside = Reparameterization(spec, start, free).off_boundary(start)
        starts = [start] if np.allclose(inside, start, 1e-6, 0) else [start, inside]
        return top - max(
            maximize_from(likelihood, plan, s, free, 200)[0].value for s in starts
        )


def profile_interval(
    results: "Estimates", name: str, alpha: float
) -> tuple[float, ...]:
    """Return the ends of a profile interval."""
    return tuple(Profile(results, name, []).conf_int(alpha))
