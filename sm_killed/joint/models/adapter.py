"""Make statsmodels' ``MLEModel`` right for a panel of subjects who die.

Each inherited method is either kept, rewritten with subjects as the units, or refused.
statsmodels' own filter sees the subjects end to end, and the markers alone. Its
matrices take a kilobyte a row, so only `update` builds them.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.tsa.statespace.mlemodel import MLEModel

from ...core.tables import Booleans, Floats
from ..data.panel import Panel
from ..data.trends import trend_at
from ..fit.curvature import Curvature
from ..fit.point import Point, objective
from ..fit.starts import starting_values
from ..likelihood.accuracy import check
from ..likelihood.marginal import Evaluation, Likelihood
from ..parameters.reparameterization import Reparameterization
from ..predict.landmarks import require_data
from ..refusals import refused

_HESSIAN_BOUND = 1e-8  # differences magnify the error of fitting the bound
_START = "Give initial_mean and initial_cov in the structure."


class PanelModel(MLEModel):
    """An ``MLEModel`` whose likelihood has one term a subject."""

    def __init__(self, likelihood: Likelihood) -> None:
        self._likelihood = likelihood
        self._panel, self._spec = likelihood.panel, likelihood.spec
        self._fixed: dict[str, float] = {}
        panel, markers = self._panel, self._spec.layout.markers
        endog = np.full((max(len(panel.rows), 1), len(markers)), np.nan)
        endog[panel.obs_row, panel.obs_marker] = panel.obs_value
        super().__init__(endog, k_states=self._spec.states)
        self.data.param_names = self.data.xnames = self._spec.names
        names = [marker.name for marker in markers]
        self.data.ynames = names if len(names) > 1 else names[0]

    impulse_responses = refused("impulse_responses", "Use the results' predict_marker.")
    predict = refused("predict", "Use the results' predict_survival or predict_marker.")
    initialize_known = refused("initialize_known", _START)
    initialize_stationary = refused("initialize_stationary", _START)
    initialize_approximate_diffuse = refused("initialize_approximate_diffuse", _START)

    @property
    def loglikelihood_burn(self) -> int:
        """Always zero: every row counts."""
        return 0

    @property
    def param_names(self) -> list[str]:
        """The parameters' names, in order."""
        return list(self._spec.names)

    @property
    def start_params(self) -> pd.Series:
        """Values from the data, where the search begins."""
        values = starting_values(self._spec, self._live.panel)
        return pd.Series(values, self._spec.names)

    @contextmanager
    def fix_params(self, params: Mapping[str, float]) -> Iterator[None]:
        """Hold some parameters, given by name, at fixed values within a block."""
        self._check_names(params)
        before = self._fixed
        with super().fix_params(dict(params)):
            self._fixed = before | dict(params)
            try:
                yield
            finally:
                self._fixed = before

    def transform_params(self, unconstrained: Any) -> Floats:
        """Map unconstrained numbers to parameters, one by one."""
        return self._transform.constrain(np.asarray(unconstrained, dtype=float))[0]

    def untransform_params(self, constrained: Any) -> Floats:
        """Invert `transform_params`."""
        values = self._vector(constrained, includes_fixed=True)
        return self._transform.unconstrain(values)

    def transform_jacobian(
        self, unconstrained: Any, approx_centered: Any = None
    ) -> Floats:
        """Return the exact Jacobian of `transform_params`."""
        return self._transform.constrain(np.asarray(unconstrained, dtype=float))[1]

    def loglike(
        self, params: Any, transformed: bool = True, includes_fixed: bool = False
    ) -> float:
        """Return the joint log-likelihood of the markers and the survival times.

        Each call measures the error of its approximations, and adds quadrature nodes
        or importance draws as needed. The draws are fixed, so it is deterministic.
        """
        return self._evaluate(params, transformed, includes_fixed, False).total

    def loglikeobs(
        self, params: Any, transformed: bool = True, includes_fixed: bool = False
    ) -> Floats:
        """Return the log-likelihood of each subject, in the order of their labels."""
        return self._evaluate(params, transformed, includes_fixed, False).loglike

    def score(
        self, params: Any, transformed: bool = True, includes_fixed: bool = False
    ) -> Floats:
        """Return the analytic gradient of the log-likelihood."""
        return self.score_obs(params, transformed, includes_fixed).sum(axis=0)

    def score_obs(
        self, params: Any, transformed: bool = True, includes_fixed: bool = False
    ) -> Floats:
        """Return each subject's gradient, as (subjects, parameters)."""
        scores = self._evaluate(params, transformed, includes_fixed, True).scores
        if not transformed:
            full = self._vector(params, includes_fixed=includes_fixed)
            scores = scores @ self.transform_jacobian(full)
        return scores if includes_fixed or not self._fixed else scores[:, self._free]

    def hessian(
        self, params: Any, transformed: bool = True, includes_fixed: bool = False
    ) -> Floats:
        """Return the Hessian, divided by the number of rows as in statsmodels."""
        values = self._vector(params, transformed, includes_fixed)
        free = self._free | includes_fixed
        transform = Reparameterization(
            self._spec, values, free, "none" if transformed else "each"
        )
        function = objective(self._live, check(self._live, values).plan, _HESSIAN_BOUND)
        curvature = Curvature.at(function, Point.at(function, transform, values))
        inverse = np.linalg.inv(curvature.axes)
        return -inverse.T @ curvature.information @ inverse / self.nobs

    def observed_information_matrix(
        self, params: Any, transformed: bool = True, includes_fixed: bool = False
    ) -> Floats:
        """Return minus `hessian`."""
        return -self.hessian(params, transformed, includes_fixed)

    information = observed_information_matrix

    def opg_information_matrix(
        self, params: Any, transformed: bool = True, includes_fixed: bool = False
    ) -> Floats:
        """Return the outer product of the subjects' scores, over the number of rows."""
        scores = self.score_obs(params, transformed, includes_fixed)
        return scores.T @ scores / self.nobs

    def update(
        self, params: Any, transformed: bool = True, includes_fixed: bool = False
    ) -> Floats:
        """Fill statsmodels' matrices, which model the markers and ignore survival."""
        params = self._vector(params, transformed, includes_fixed)
        panel = self._live.panel
        if not panel.layout.is_gaussian:
            raise NotImplementedError(
                "statsmodels' filter needs Gaussian markers. Use the results' aging."
            )
        self._fill_state_equation(panel, params)
        self._fill_observation_equation(panel, params)
        return params

    def _fill_state_equation(self, panel: Panel, params: Floats) -> None:
        spec, c = self._spec, self._spec.coefficients(params)
        first, gaps = panel.row_start[:-1], np.diff(panel.row_time, prepend=0.0)
        gaps[first] = panel.row_time[first]
        move, noise = spec.transitions(c, gaps)
        # Each subject's first row forgets the one before it.
        intercept = np.zeros((len(gaps), spec.states))
        intercept[first] = move[first] @ c.initial_mean
        noise[first] += move[first] @ c.initial_cov @ move[first].mT
        move[first] = 0.0
        self.ssm.initialize_known(intercept[0], noise[0])

        def by_row(values: Floats) -> Floats:
            return np.asfortranarray(np.moveaxis(np.roll(values, -1, axis=0), 0, -1))

        # The simulation smoother needs a regular state_cov, so roots go in selection.
        variances, axes = np.linalg.eigh(noise)
        self["selection"] = by_row(axes * np.sqrt(variances.clip(0))[:, None])
        self["state_cov"] = np.eye(spec.states)
        self["transition"], self["state_intercept"] = by_row(move), by_row(intercept)

    def _fill_observation_equation(self, panel: Panel, params: Floats) -> None:
        spec, c = self._spec, self._spec.coefficients(params)
        self["design"] = spec.marker_loadings(c)
        noise = np.diag(c.scale[spec.marker_predictors])
        obs_cov = np.repeat(noise[..., None], len(panel.row_time), axis=2)
        obs_cov[panel.obs_marker, panel.obs_marker, panel.obs_row] += panel.obs_extra
        self["obs_cov"] = obs_cov
        self["obs_intercept"] = np.array(
            [
                trend_at(panel, k, panel.row_subject, panel.row_time) @ params[where]
                for k, where in enumerate(spec.trends)
            ]
        )
        rows = panel.obs_marker, panel.obs_row
        self["obs_intercept"][rows] = spec.measured_trends(panel, params)

    @property
    def _live(self) -> Likelihood:
        """The likelihood, for work that needs the fitted data."""
        require_data(self._panel)
        return self._likelihood

    @property
    def _free(self) -> Booleans:
        return np.array([name not in self._fixed for name in self._spec.names])

    @property
    def _transform(self) -> Reparameterization:
        start = self._spec.start
        free = np.ones(len(start), dtype=bool)
        return Reparameterization(self._spec, start, free, "each")

    def _evaluate(
        self, params: Any, transformed: bool, includes_fixed: bool, gradient: bool
    ) -> Evaluation:
        values = self._vector(params, transformed, includes_fixed)
        return check(self._live, values, gradient).evaluation

    def _check_names(self, named: Any) -> None:
        if unknown := [name for name in named.keys() if name not in self._spec.index]:  # noqa: SIM118
            raise ValueError(
                f"The model has no parameter {unknown[0]!r}. Its parameters are "
                f"{', '.join(self._spec.names)}."
            )

    def _vector(
        self, params: Any, transformed: bool = True, includes_fixed: bool = False
    ) -> Floats:
        """Return all parameters in order, from values by name or by position."""
        names = self._spec.names
        if isinstance(params, Mapping) or (
            isinstance(params, pd.Series) and params.index.dtype.kind not in "iu"
        ):
            self._check_names(params)
            given = self._fixed | dict(params.items())
            if absent := [name for name in names if name not in given]:
                raise ValueError(f"No value is given for {', '.join(absent)}.")
            params = [given[name] for name in names]
        values = np.array(params, dtype=float, ndmin=1)
        if len(values) != len(names):
            if len(values) != self._free.sum():
                raise ValueError(f"Expected {len(names)} values: {', '.join(names)}.")
            full = np.zeros(len(names))
            full[self._free] = values
            values, includes_fixed = full, False
        if not transformed:
            values = self.transform_params(values)
        for name, value in {} if includes_fixed else self._fixed.items():
            values[self._spec.index[name]] = value
        return values
