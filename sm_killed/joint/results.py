"""The results of any killed state-space model."""

from functools import cached_property
from typing import Any

import pandas as pd
from statsmodels.tsa.statespace.mlemodel import MLEResults

from ..core.inference.profile import Profile
from ..core.reporting import Report
from .checks import Checks
from .models.adapter import refused
from .profile import profile
from .summary import summarize

_AHEAD = "Use predict_survival, remaining_life or predict_marker."
_OTHER_DATA = "Pass the new table to a prediction, or use apply."


def _stacked(name: str) -> Any:
    """Return a property that reads statsmodels' own output, computed on first use."""
    return property(
        lambda self: getattr(self._gaussian, name),
        doc=f"statsmodels' ``{name}`` by row, given the markers alone: it ignores "
        "survival, which `aging` conditions on.",
    )


class KilledResults(Checks):
    """The results of a fitted `KilledStateSpace` or `JointModel`.

    Attributes
    ----------
    params, bse, tvalues, pvalues : Series
    df_inference : Series
        The degrees of freedom of each test and interval: inf without clusters.
    llf, aic, bic : float
    converged : bool
        Whether the curvature confirms a maximum, with nothing left to gain.
    n_subjects, nobs : int
        The subjects, which are the units of all inference, and the table's rows.
    """

    def summary(self, alpha: float = 0.05, *, title: str | None = None) -> Report:
        """Return the summary, which prints as text, HTML or LaTeX."""
        return summarize(self, alpha, title)

    def profile(
        self,
        name: str,
        values: Any = None,
        *,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Profile:
        """Maximize the likelihood with one parameter held at each of some values.

        Left out, `values` span its 99.5 % interval. The result has ``values``,
        ``llf``, ``conf_int()`` and ``plot()``.
        """
        self.model._check_names({name: None})
        return profile(
            self.model._live,
            self._fit,
            name,
            values,
            oim=self.cov_params_oim,
            robust=self._robust,
            n_jobs=n_jobs,
            progress=progress,
        )

    def apply(
        self,
        data: pd.DataFrame,
        refit: bool = False,
        *,
        subjects: pd.DataFrame | None = None,
        groups: Any = None,
    ) -> "KilledResults":
        """Return the results on another table, at these parameters or refitted.

        Errors are of the same kind. Clusters are read from the same column, unless
        `groups` gives them as in ``fit``.
        """
        model = self.model.clone(data, subjects)
        groups = self._counts.get("groups") if groups is None else groups
        if groups is None and self.cov_type == "cluster":
            raise ValueError("This fit has clusters. Give the new table's as groups=.")
        cov_type = self.cov_type if groups is None else "cluster"
        with model.fix_params(dict(self.params[self.fixed_params])):
            finish = model.fit if refit else model.smooth
            return finish(self.params, cov_type=cov_type, groups=groups)

    predict = refused("predict", _AHEAD)
    forecast = refused("forecast", _AHEAD)
    get_prediction = refused("get_prediction", _AHEAD)
    get_forecast = refused("get_forecast", _AHEAD)
    impulse_responses = refused("impulse_responses", _AHEAD)
    append = refused("append", _OTHER_DATA)
    extend = refused("extend", _OTHER_DATA)
    news = refused("news", _OTHER_DATA)
    get_smoothed_decomposition = refused("get_smoothed_decomposition", "Use aging.")
    t_test_pairwise = refused("t_test_pairwise", "Use t_test.")
    wald_test_terms = refused("wald_test_terms", "Use wald_test.")

    states = _stacked("states")
    filter_results = _stacked("filter_results")
    smoother_results = _stacked("smoother_results")
    predicted_state = _stacked("predicted_state")
    predicted_state_cov = _stacked("predicted_state_cov")
    filtered_state = _stacked("filtered_state")
    filtered_state_cov = _stacked("filtered_state_cov")
    smoothed_state = _stacked("smoothed_state")
    smoothed_state_cov = _stacked("smoothed_state_cov")

    @cached_property
    def _gaussian(self) -> MLEResults:
        params = self.model.update(self.params, includes_fixed=True)
        return MLEResults(self.model, params, self.model.ssm.smooth(), cov_type="none")
