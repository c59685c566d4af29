"""Gamma frailty, the parametric rival of the nonparametric mixture."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from ..core.tables import Floats
from .fit.gamma import estimate
from .inference import uncertainty
from .inference.errors import read_errors
from .inference.profile import Estimator
from .likelihood.distributions import Estimate, Gamma
from .likelihood.exposure import Exposure
from .likelihood.gamma import evaluate, posterior_moments
from .likelihood.rows import Rows
from .model import FrailtyModel
from .results.base import FrailtyResults

if TYPE_CHECKING:
    from ..plots.canvas import Axes, Figure


class GammaFrailtyResults(FrailtyResults):
    """A fitted `GammaFrailty`.

    After the coefficients, `params` holds ``weibull.shape`` and ``weibull.scale``, or
    ``gompertz.rate`` and ``gompertz.level``, and then ``frailty.variance``.
    """

    _title = "Gamma Frailty Results"

    @property
    def variance(self) -> float:
        """The variance of the frailty, whose mean at birth is 1."""
        return float(self._law.variance)

    def survivor_frailty(self, at: ArrayLike, data: Any = None) -> pd.DataFrame:
        """Return the ``mean`` and ``sd`` of the frailty of those alive at an age.

        For one subject's covariates, that frailty is again gamma. The arguments are
        those of `remaining_life`.
        """
        paths, index = self._alive_at(at, data)
        cohorts = paths.now
        means = np.exp(self._law.log_scale(cohorts.spent) - self._law.log_level)
        shares = np.exp(cohorts.log_share)
        mean = (shares * means).sum(axis=1)
        spread = self.variance * means**2 + (means - mean[:, None]) ** 2
        return pd.DataFrame(
            {"mean": mean, "sd": (shares * spread).sum(axis=1) ** 0.5}, index
        )

    def plot_frailty(
        self, ax: "Axes | None" = None, *, cube_root: bool = False
    ) -> "Figure":
        """Plot the density of the log frailty, or its cube root."""
        from ..plots import frailty as plots

        if self.variance < 1e-12:
            return plots.atoms(np.zeros(1), np.ones(1), ax, cube_root=cube_root)
        law = stats.loggamma(1 / self.variance, loc=np.log(self.variance))
        points = np.linspace(law.ppf(1e-4), law.isf(1e-6), 300)
        return plots.density(points, law.pdf(points), ax, cube_root=cube_root)

    @property
    def _law(self) -> Gamma:
        return self._estimate.gamma

    def _values(self, found: Estimate) -> Floats:
        return _reported(self.model._exposure, found)[0]

    def _estimator(self, objective: str, search: bool = True) -> Estimator:
        return estimate

    def _posterior_moments(self, rows: Rows) -> tuple[Floats, Floats]:
        mean, square = posterior_moments(rows, self._law)
        return mean, np.sqrt(np.maximum(square - mean**2, 0))

    def _why_not_converged(self) -> str:
        return (
            "The likelihood is still rising, often because the shape and the variance "
            "grow together. Give shape=, and check whether the ages are grouped."
        )

    def _frailty_formula(self) -> str:
        is_power = self.model._exposure.baseline.is_power
        return "frailty * scale**-shape" if is_power else "frailty * level"

    def _notes(self) -> list[str]:
        notes = ["The frailty is gamma, with mean 1 at birth."]
        if self.model._exposure.baseline.shape_names != ("shape",):
            notes.append(f"The shape is {', '.join(self.model._shape_names)}.")
        if self.model.shape is not None:
            notes.append("The shape was given, not estimated.")
        if self.variance == 0:
            notes.append("The variance is at its bound, so it has no standard error.")
        return notes


class GammaFrailty(FrailtyModel):
    """Lifetimes with a gamma frailty of mean 1, by maximum likelihood.

    The keywords are those of `FrailtyMixture`. Here the shape has a maximum, and is
    estimated unless it is given.
    """

    _results_class = GammaFrailtyResults

    def fit(
        self,
        start_params: Any = None,
        *,
        cov_type: str | None = None,
        groups: Any = None,
        fixed: Mapping[str, float] | None = None,
    ) -> GammaFrailtyResults:
        """Maximize the likelihood. The keywords are those of `FrailtyMixture.fit`."""
        params, free = self._start(start_params, fixed)
        errors = read_errors(self, cov_type, groups, free)
        found = estimate(self._exposure, params, free)
        is_default = errors.cov_type == "auto"
        spread = uncertainty.of_gamma(self._exposure, found, free, damped=is_default)
        jacobian = _reported(self._exposure, found)[1][:, np.append(free, [True, True])]
        jacobian = jacobian[:, : len(spread.curvature)]
        return GammaFrailtyResults._of(self, found, free, spread, jacobian, errors, {})

    def loglike(self, params: ArrayLike) -> float:
        """Return the log-likelihood at parameters in the order of the results'."""
        *others, level, variance = np.asarray(params, dtype=float)
        exposure, inner = self._exposure, np.array(others)
        if len(inner) + 2 != len(self._param_names) or level <= 0 or variance < 0:
            raise ValueError(f"Give {self._param_names}, in range.")
        exposure.check(inner)
        power = -inner[exposure.shapes].item() if exposure.baseline.is_power else 1
        law = Gamma(np.log(level) * power + exposure.offset(inner), variance)
        return evaluate(exposure.rows(inner, from_entry=False), law).llf

    @property
    def _law_names(self) -> list[str]:
        """The names of the level, or of the scale of time, and of the variance."""
        form = self._exposure.baseline
        level = "scale" if form.is_power else "level"
        return [f"{form.prefix}.{level}", "frailty.variance"]

    @property
    def _param_names(self) -> list[str]:
        return self.exog_names + self._shape_names + self._law_names

    @property
    def _positive_names(self) -> list[str]:
        return super()._positive_names + self._law_names


@np.errstate(over="ignore", invalid="ignore")
def _reported(exposure: Exposure, found: Estimate) -> tuple[Floats, Floats]:
    """Return the parameters in the user's units, and their Jacobian in the fit's."""
    law, size = found.gamma, len(found.params)
    log_value = law.log_level - exposure.offset(found.params)
    slope = np.append(-exposure.offset_gradient(found.params), 1)
    if exposure.baseline.is_power:  # the level is scale**-shape
        shape = found.params[exposure.shapes].item()
        log_value, slope = -log_value / shape, -slope / shape
        slope[size - 1] -= log_value / shape
    jacobian = np.eye(size + 2)
    jacobian[size, : size + 1] = np.exp(log_value) * slope
    return np.append(found.params, [np.exp(log_value), law.variance]), jacobian
