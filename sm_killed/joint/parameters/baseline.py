"""A baseline hazard's parameters, as a joint model names and reports them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...core.baselines import Baseline, Flexible, Parametric, Sample
from ...core.tables import Floats
from ..data.layout import Layout
from .dynamics import tagged
from .structure import Parameter

_MAKEHAM_SHARE = 0.03  # of the typical hazard, where the constant's search begins


@dataclass(frozen=True)
class BaselineParameters:
    """The parameters of one cause's baseline.

    They are the baseline's own, except that a time axis may report a level unlogged.
    """

    baseline: Baseline
    layout: Layout

    def declare(self, cause: Any) -> list[Parameter]:
        """Return the parameters, starting at a constant hazard of a typical size."""
        baseline, rate = self.baseline, 1 / self.layout.lifetime

        def named(name: str, start: float, *rest: Any) -> Parameter:
            return Parameter(tagged(f"{baseline.prefix}.{name}", cause), start, *rest)

        # A scale of inf leaves the search's steps unbounded.
        if not isinstance(baseline, Parametric):
            names = [f"log_level.{i + 1}" for i in range(baseline.size)]
            return [named(name, np.log(rate), "real", np.inf) for name in names]
        level = named("log_level", np.log(rate), "real", np.inf)
        if self._has_plain_level:
            level = named("level", rate, "positive", np.inf)
        shapes = baseline.shape_names, baseline.neutral_shape, baseline.is_positive
        return [level] + [
            named(name, start, "positive")
            if is_positive
            else named(name, start, "real", np.inf)
            for name, start, is_positive in zip(*shapes, strict=True)
        ]

    def declare_constant(self, cause: Any) -> list[Parameter]:
        """Return the Makeham constant, if there is one."""
        start = _MAKEHAM_SHARE / self.layout.lifetime
        constant = Parameter(tagged("makeham.constant", cause), start, "variance")
        return [constant] if self.baseline.has_constant else []

    def coefficients(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the coefficients of the baseline's design, and their Jacobian."""
        if not self._has_plain_level:
            return self.baseline.coefficients(values)
        logged = values.copy()
        logged[0] = np.log(values[0])
        coefficients, jacobian = self.baseline.coefficients(logged)
        jacobian[:, 0] /= values[0]
        return coefficients, jacobian

    def fit_alone(self, sample: Sample) -> Floats:
        """Return rough estimates, from survival alone."""
        values = self.baseline.fit_alone(sample)
        if self._has_plain_level:
            values[0] = np.exp(values[0])
        return values

    @property
    def formula(self) -> str:
        """The hazard, as a summary writes it."""
        baseline, prefix = self.baseline, self.baseline.prefix
        constant = "makeham.constant + " * baseline.has_constant
        if isinstance(baseline, Flexible):
            return constant + baseline.hazard_formula
        assert isinstance(baseline, Parametric)
        level = (
            f"{prefix}.level" if self._has_plain_level else f"exp({prefix}.log_level)"
        )
        shapes = {name: f"{prefix}.{name}" for name in baseline.shape_names}
        return f"{constant}{level} * {baseline.hazard_formula.format(**shapes)}"

    @cached_property
    def _has_plain_level(self) -> bool:
        return isinstance(self.baseline, Parametric) and not self.layout.axis.logs_level
