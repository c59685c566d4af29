"""A model's parameter vector, and its map to the kernel's coefficients.

Each marker is one of the kernel's predictors, and so is each cause after them. A
marker's offset is its trend. A cause's offset is its baseline and then the linked
trends, each times its association; its shift is the effect of the hazard covariates.
"""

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
from ..kernel.records import DERIVATIVE, Coefficients
from .baseline import BaselineParameters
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
    blocks : list of ndarray
        Covariance matrices, as the positions of their entries.
    marker_predictors, hazard_predictors : slice
        The markers' and the causes' rows in the coefficients.
    """

    # Positions, in the shapes of the coefficients; see `_map_coefficients`.
    _sources: Any
    _rows: Any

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

        markers, causes = len(self.trends), len(self.causes)
        self.marker_predictors = slice(0, markers)
        self.hazard_predictors = slice(markers, markers + causes)
        self._matrices = Matrices(dynamics, markers, causes)
        m = self.states = self._matrices.states
        forms = dynamics.forms
        self.forms = np.zeros((2, m, m), np.int64) if forms is None else forms
        self._map_coefficients()

    def is_valid(self, params: Floats) -> bool:
        """Tell whether parameters lie in their ranges."""
        if not np.all((self.bounds[:, 0] <= params) & (params <= self.bounds[:, 1])):
            return False
        for block in self.blocks:
            scale = np.sqrt(params[np.diag(block)]) + 1e-150
            if np.linalg.eigvalsh(params[block] / scale / scale[:, None])[0] < -1e-10:
                return False
        return True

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
        return self._assemble(params, self._matrices.at(params[self.structural]))

    def differentiate(self, params: Floats) -> tuple[Coefficients, Any]:
        """Return the kernel's numbers, and their nonzero derivatives."""
        entries, slopes = self._matrices.with_slopes(params[self.structural])
        rates = self._matrices.positions["rates"]
        slopes[rates] /= np.maximum(entries[rates, None], 1e-300)  # of their logs

        jacobian = self._constant_jacobian.copy()
        jacobian[: len(self._structure_sources), self.structural] = slopes[
            self._structure_sources
        ]
        rows = self._rows.offset[self.hazard_predictors]
        for cause, where in enumerate(self.baselines):
            by_baseline = self.baseline_parameters.coefficients(params[where])[1]
            jacobian[rows[cause, : self.baseline.size], where] = by_baseline
        if self.dynamics.links:  # each is an association times a trend's coefficient
            linked, weights = rows[:, self._link_columns], self._link_weights
            trends = params[self._link_trends]
            jacobian[linked, self.structural] = trends[:, None] * slopes[weights]
            jacobian[linked, self._link_trends] = entries[weights]

        nonzero = np.nonzero(jacobian)
        derivatives = np.empty(len(nonzero[0]), DERIVATIVE)
        derivatives["entry"], derivatives["parameter"] = nonzero
        derivatives["value"] = jacobian[nonzero]
        return self._assemble(params, entries), derivatives

    def hazard_design(
        self, panel: Panel, subjects: Integers, times: Floats, known: Any = None
    ) -> Floats:
        """Return the terms of the log hazard that depend on time.

        With `known`, rows of the panel later than those times are not looked at.
        """
        trends = [
            association.trend_design(panel, marker, subjects, times, known)
            for association, marker in self.dynamics.links
        ]
        return np.ascontiguousarray(np.hstack([self.baseline.design(times), *trends]))

    def hazard_coefficients(self, c: Coefficients) -> Floats:
        """Return each cause's coefficients of `hazard_design`."""
        return c.offset[self.hazard_predictors, : self._link_columns.stop]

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

    def _map_coefficients(self) -> None:
        """Find where each coefficient comes from, and the derivatives that are fixed.

        `_sources` holds positions among the matrices' entries. Its offset and shift are
        positions in the parameters, counted from 1, so that 0 again stands for zero.
        """
        at: Any = self._matrices.positions
        everything = np.arange(len(self.names))
        linked = [everything[self.trends[k]] for _, k in self.dynamics.links]
        self._link_trends = np.concatenate([everything[:0], *linked])
        self._link_weights = np.repeat(
            at["trend_association"], [len(trend) for trend in linked], axis=1
        )
        first = self.baseline.size
        self._link_columns = slice(first, first + len(self._link_trends))

        trends = [everything[where] + 1 for where in self.trends]
        width = max(self._link_columns.stop, *map(len, trends))
        offset: Any = np.zeros((self.hazard_predictors.stop, width), np.int64)
        for row, trend in zip(offset, trends, strict=False):
            row[: len(trend)] = trend
        covariates = np.array([everything[where] + 1 for where in self.covariates])
        self._sources = Coefficients(
            transition=at["transition"],
            state_cov=at["state_cov"],
            initial_cov=at["initial_cov"],
            initial_mean=at["initial_mean"],
            loading=np.vstack([at["design"], at["association"]])[:, None],
            scale=np.pad(at["obs_var"], (0, len(self.causes))),
            rates=at["rates"],
            offset=offset,
            shift=np.pad(covariates, [(len(trends), 0), (0, 0)]),
        )

        # The rows of the Jacobian, in the coefficients' own shapes.
        flat = self._sources.flatten()
        self._rows = self._sources.unflatten(np.arange(len(flat)))
        direct = self._rows.offset.min()
        self._structure_sources = flat[:direct]
        self._constant_jacobian = np.zeros((len(flat), len(self.names)))
        self._constant_jacobian[direct:] = flat[direct:, None] == everything + 1

    def _assemble(self, params: Floats, entries: Floats) -> Coefficients:
        *structure, offset, shift = self._sources
        padded = np.concatenate([[0.0], params])
        parts = [*(entries[part] for part in structure), padded[offset], padded[shift]]
        c = Coefficients(*parts)
        hazards = c.offset[self.hazard_predictors]
        for row, where in zip(hazards, self.baselines, strict=True):
            row[: self.baseline.size] = self.baseline_parameters.coefficients(
                params[where]
            )[0]
        if self.dynamics.links:
            hazards[:, self._link_columns] = (
                entries[self._link_weights] * params[self._link_trends]
            )
        return c
