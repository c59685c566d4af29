"""The observed information, by differences of the analytic gradient.

It is measured along axes about one standard error long. There it is near the identity
whatever the parameters' units, so its small eigenvalues mark the flat directions.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...core.inference.clusters import Pools
from ...core.tables import Floats, Integers
from ..likelihood.marginal import Likelihood, Plan
from .point import Objective, Point, objective

# An eigenvalue that counts as zero, where the BHHH estimate of it is 1.
FLAT = 1e-3
# A negative one beyond this is no error of the differences, and marks a saddle point.
_SADDLE = -0.02
_STEEPEST = 1e12  # beyond it a difference has met an overflow
# The step of a difference, in standard errors and at most in sizes: short enough for
# the gradient to be linear, and long beside the error of the variational bound.
_STEP_IN_ERRORS, _STEP_IN_SIZES = 2e-3, 1e-3
# How closely that bound is fitted. Draws make up for a looser one, and the steps are
# then so many times as long.
_BOUND, _SAMPLED_BOUND, _SAMPLED_STEP = 1e-7, 1e-4, 15


def differencing_objective(likelihood: Likelihood, plan: Plan) -> Objective:
    """Return the likelihood, precise enough for differences of its gradient."""
    return objective(likelihood, plan, _SAMPLED_BOUND if plan.pairs else _BOUND)


@dataclass(frozen=True)
class Curvature:
    """Minus the Hessian of the log-likelihood, along some axes.

    Attributes
    ----------
    axes : ndarray, (coordinates, axes)
    scores : ndarray, (subjects, axes)
    parts : ndarray, (pools, axes, axes)
        What each pool of clusters adds. Without clusters there is one part.
    pools : Pools, optional
    """

    axes: Floats
    scores: Floats
    parts: Floats
    pools: Pools | None

    @classmethod
    def at(
        cls, function: Objective, point: Point, clusters: Integers | None = None
    ) -> "Curvature":
        """Measure it along the own axes of a point, which `function` has evaluated."""
        axes = point.axes
        scores = point.evaluation.scores @ (point.jacobian @ axes)
        pools, members = None, np.ones((1, len(scores)))
        if clusters is not None:
            pools = Pools.of(scores, clusters)
            members = pools.members
        return cls(axes, scores, _differentiate(function, point, axes, members), pools)

    @classmethod
    def under(
        cls,
        likelihood: Likelihood,
        plan: Plan,
        point: Point,
        clusters: Integers | None = None,
    ) -> "Curvature":
        """Measure it at a point, under a plan."""
        function = differencing_objective(likelihood, plan)
        return cls.at(function, point.under(function), clusters)

    @property
    def information(self) -> Floats:
        """The sum of the parts."""
        return self.parts.sum(axis=0)

    @cached_property
    def eigen(self) -> tuple[Floats, Floats]:
        """The information's eigenvalues, from the least, and its eigenvectors."""
        return np.linalg.eigh(self.information)

    @property
    def is_saddle(self) -> bool:
        """Whether the likelihood curves upward in some direction."""
        return bool(self.eigen[0].min(initial=0) < _SADDLE)

    @property
    def principal_axes(self) -> Floats:
        """The eigenvectors in the coordinates, each one standard error long."""
        values, vectors = self.eigen
        return self.axes @ vectors / np.sqrt(np.maximum(np.abs(values), FLAT))

    def newton_gain(self, gradient: Floats) -> float:
        """Return what a Newton step would gain; inf at a saddle point."""
        if self.is_saddle:
            return np.inf
        return float(np.sum((gradient @ self.principal_axes) ** 2) / 2)


def _differentiate(
    function: Objective, point: Point, axes: Floats, members: Any
) -> Floats:
    """Return minus each group's Hessian. `members` is (groups, subjects)."""

    @np.errstate(all="ignore")
    def gradients(at: Point) -> Floats:
        return members @ at.evaluation.scores @ (at.jacobian @ axes)

    here = gradients(point)
    longer = _SAMPLED_STEP if point.evaluation.error else 1
    matrices = np.empty((*here.shape, len(point.x)))
    for column, axis in enumerate(axes.T):
        length = max(point.relative_length(axis), np.finfo(float).eps)
        step = longer * min(_STEP_IN_ERRORS, _STEP_IN_SIZES / length)
        moved = point.moved(function, step * axis)
        if moved.value == -np.inf:  # over a boundary
            step = -step
            moved = point.moved(function, step * axis)
        matrices[:, :, column] = (here - gradients(moved)) / step
    matrices = np.nan_to_num(matrices).clip(-_STEEPEST, _STEEPEST)
    return (matrices + matrices.mT) / 2
