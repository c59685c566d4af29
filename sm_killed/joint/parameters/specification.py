"""A model's parameter vector, and what the engine asks of it."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from ...core.baselines import Baseline
from ...core.tables import Booleans, Floats, Integers
from ...exceptions import DataError
from ..data.layout import Layout
from ..data.panel import Panel
from ..data.quadrature import Rule
from ..kernel.records import Coefficients
from .baseline import BaselineParameters
from .cholesky import is_covariance
from .coefficients import CoefficientMap, Link
from .dynamics import ASSOCIATION, Dynamics, tagged
from .matrices import Matrices
from .structure import Parameter


class Specification:
    """The parameters in order: trends, structure, baselines, hazard covariates.

    Attributes
    ----------
    trends, baselines, covariates : list of slice
        Where each marker's or each cause's parameters lie.
    structural, makeham : slice
    associations : list of int
    bounds, start, kinds, sizes : ndarray
        Those of each `Parameter`.
    blocks : list of ndarray
        Covariance matrices, as the positions of their entries.
    marker_predictors, hazard_predictors : slice
        The markers' and the causes' rows in the coefficients.
    """

    def __init__(self, layout: Layout, baseline: Baseline, dynamics: Dynamics) -> None:
        self.layout, self.baseline, self.dynamics = layout, baseline, dynamics
        self.causes = layout.cause_tags
        self.baseline_parameters = BaselineParameters(baseline, layout)
        self._declare()
        self.names = [parameter.name for parameter in self.parameters]
        self.index = {name: i for i, name in enumerate(self.names)}
        if repeats := [n for n, count in Counter(self.names).items() if count > 1]:
            raise DataError(
                f"Two parameters are named {repeats[0]!r}. Rename a column."
            )
        self.associations = [
            i for name, i in self.index.items() if name.startswith(ASSOCIATION)
        ]
        self.blocks = [np.vectorize(self.index.get)(block) for block in dynamics.blocks]
        self.bounds = np.array([parameter.bounds for parameter in self.parameters])
        self.start = np.array([parameter.start for parameter in self.parameters], float)
        self.kinds = np.array([parameter.kind for parameter in self.parameters])
        self.sizes = np.array([parameter.size for parameter in self.parameters], float)

        markers, causes = len(self.trends), len(self.causes)
        self.marker_predictors = slice(0, markers)
        self.hazard_predictors = slice(markers, markers + causes)
        matrices = Matrices.of(dynamics, markers, causes)
        m = self.states = matrices.states
        forms = dynamics.forms
        self.forms = np.zeros((2, m, m), np.int64) if forms is None else forms
        # Links whose trends have the same design share its columns.
        designs = [(a, layout.first_with_trend(k)) for a, k in dynamics.links]
        self._linked_designs = list(dict.fromkeys(designs))
        links = [
            Link(self.trends[k], self._linked_designs.index(design))
            for (_, k), design in zip(dynamics.links, designs, strict=True)
        ]
        self._map = CoefficientMap(
            matrices,
            self.baseline_parameters,
            count=len(self.names),
            trends=self.trends,
            links=links,
            structural=self.structural,
            baselines=self.baselines,
            covariates=self.covariates,
        )

    def is_valid(self, params: Floats) -> bool:
        """Tell whether parameters lie in their ranges."""
        is_inside = (self.bounds[:, 0] <= params) & (params <= self.bounds[:, 1])
        return bool(is_inside.all()) and all(
            is_covariance(params[block]) for block in self.blocks
        )

    def canonical(self, params: Floats, free: Booleans) -> Floats:
        """Flip the states of arbitrary sign, so that anchors are not negative."""
        params = params.copy()
        for group in self.dynamics.sign_groups:
            members = [self.index[name] for name in group]
            anchor = next((params[i] for i in members if params[i] != 0), 0.0)
            if anchor < 0 and all(free[i] or params[i] == 0 for i in members):
                params[members] = 0.0 - params[members]
        return params

    def coefficients(self, params: Floats) -> Coefficients:
        """Return the kernel's numbers."""
        return self._map.at(params)

    def differentiate(self, params: Floats) -> tuple[Coefficients, Any]:
        """Return the kernel's numbers, and their nonzero derivatives."""
        return self._map.with_derivatives(params)

    def hazard_design(
        self, panel: Panel, subjects: Integers, times: Floats, known: Any = None
    ) -> Floats:
        """Return the terms of the log hazard that depend on time.

        With `known`, rows of the panel later than those times are not looked at.
        """
        trends = [
            association.trend_design(panel, marker, subjects, times, known)
            for association, marker in self._linked_designs
        ]
        return np.ascontiguousarray(np.hstack([self.baseline.design(times), *trends]))

    def hazard_coefficients(self, c: Coefficients) -> Floats:
        """Return each cause's coefficients of `hazard_design`."""
        return c.offset[self.hazard_predictors, : self._map.hazard_columns]

    def marker_loadings(self, c: Coefficients) -> Floats:
        """Return what the state adds to each marker's true value."""
        return c.loading[self.marker_predictors, 0]

    def hazard_loadings(self, c: Coefficients) -> Floats:
        """Return what the state adds to each cause's log hazard."""
        return c.loading[self.hazard_predictors, 0]

    def measured_trends(self, panel: Panel, params: Floats) -> Floats:
        """Return the trend at each of a panel's measurements."""
        values = np.empty(len(panel.obs_time))
        for marker, where in enumerate(self.trends):
            mine, coefficients = panel.measurements_of(marker), params[where]
            values[mine] = panel.obs_design[mine, : len(coefficients)] @ coefficients
        return values

    def transitions(self, c: Coefficients, gaps: Floats) -> tuple[Floats, Floats]:
        """Return the transition and the noise over each gap, as (gaps, m, m)."""
        gaps, position = np.unique(gaps, return_inverse=True)
        move, noise = self.layout.axis.transitions(c, self.forms, gaps)
        return move[position], noise[position]

    def log_hazard_sd(self, params: Floats) -> float:
        """Return the most that the state spreads a log hazard, at a typical life."""
        c, life = self.coefficients(params), np.array([self.layout.lifetime])
        (move,), (noise,) = self.transitions(c, self.layout.axis.round_up(life))
        loadings = self.hazard_loadings(c)
        variances = loadings @ (move @ c.initial_cov @ move.T + noise) @ loadings.T
        return float(np.sqrt(np.diag(variances).max(initial=0)))

    def powers_at_zero(self, params: Floats) -> list[float]:
        """Return each cause's `Baseline.power_at_zero`; none if there is no such."""
        powers = [
            self.baseline.power_at_zero(params[where]) for where in self.baselines
        ]
        return [power for power in powers if power is not None]

    def first_rule(self, params: Floats) -> Rule:
        """Return the coarsest quadrature that suits the baseline."""
        powers = self.powers_at_zero(params)
        if powers and self.layout.axis.needs_quadrature:
            return Rule.for_singularity(min(powers))
        return Rule()

    def _declare(self) -> None:
        """List the parameters. A scale of inf leaves the search's steps unbounded."""
        layout, baseline = self.layout, self.baseline_parameters
        self.parameters: list[Parameter] = []

        def add(parameters: Iterable[Parameter]) -> slice:
            start = len(self.parameters)
            self.parameters.extend(parameters)
            return slice(start, len(self.parameters))

        self.trends = [
            add(
                Parameter(tagged(term, layout.marker_tag(k)), start, scale=np.inf)
                for term, start in zip(marker.trend.names, marker.start, strict=True)
            )
            for k, marker in enumerate(layout.markers)
        ]
        self.structural = add(self.dynamics.parameters)
        self.baselines = [add(baseline.declare(cause)) for cause in self.causes]
        self.makeham = add(p for c in self.causes for p in baseline.declare_constant(c))
        terms = layout.hazard.names if layout.hazard else []
        self.covariates = [
            add(
                Parameter(tagged(f"hazard.{term}", cause), scale=np.inf)
                for term in terms
            )
            for cause in self.causes
        ]
