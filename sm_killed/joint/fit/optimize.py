"""Climb a likelihood that has one score a subject, and measure its curvature.

The subjects' scores give a metric at every step for free, as in the method of Berndt,
Hall, Hall and Hausman; recent secants correct it, as in L-BFGS. All work is in that
metric, so units, shifts and nearly collinear terms do not slow or upset the search.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from ...core.tables import Floats
from ..likelihood.marginal import Evaluation
from ..parameters.chart import Chart

Objective = Callable[[Floats], Evaluation]


@dataclass
class Point:
    """The likelihood at some coordinates."""

    chart: Chart
    x: Floats
    params: Floats
    jacobian: Floats
    evaluation: Evaluation

    @classmethod
    def at(cls, objective: Objective, chart: Chart, x: Floats) -> "Point":
        """Evaluate at some coordinates."""
        params, jacobian = chart.params(x)
        return cls(chart, x, params, jacobian, objective(params))

    @cached_property
    def value(self) -> float:
        """The log-likelihood; -inf if it or its gradient could not be computed."""
        return self.evaluation.total if np.all(np.abs(self.score) < 1e150) else -np.inf

    @cached_property
    def score(self) -> Floats:
        """The gradient in the parameters."""
        with np.errstate(all="ignore"):
            return self.evaluation.scores.sum(axis=0)

    @cached_property
    def gradient(self) -> Floats:
        """The gradient in the coordinates."""
        return self.score @ self.jacobian

    @cached_property
    def axes(self) -> Floats:
        """Directions about one standard error long: ``axes @ axes.T`` is the metric."""
        scores = self.evaluation.scores
        n, k = len(scores), len(self.x)
        every = max(n // 4000, 1)  # a metric need not be exact
        scores = scores[::every] @ self.jacobian * np.sqrt(every)
        squares = np.einsum("ij,ij->j", scores, scores)
        # Few subjects cannot span all directions.
        ridge = squares * (0.1 if n < 2 * k else 1e-18) + self.chart.bend(self.score)
        ridge += (0.5 / self.chart.sizes) ** 2
        stacked = np.vstack([scores, np.diag(np.sqrt(np.where(ridge > 0, ridge, 1.0)))])
        return np.triu(lapack.dtrtri(lapack.dgeqrf(stacked)[0][:k])[0])


def climb(
    objective: Objective,
    point: Point,
    tolerance: float,
    maxiter: int,
    axes: Floats | None = None,
    give_up: Callable[[Point, float], bool] | None = None,
) -> tuple[Point, int]:
    """Climb until less than `tolerance` seems left to gain; count the steps.

    `axes` replaces the scores' metric. ``give_up(point, gain)`` may end it early.
    """
    secants: list[tuple[Floats, Floats, float]] = []
    for iteration in range(maxiter):
        if point.value == -np.inf or not len(point.x):
            return point, iteration
        metric = point.axes if axes is None else axes
        step = _direction(point.gradient, metric, secants)
        gain = 0.5 * float(step @ point.gradient)
        if gain < tolerance or (give_up and iteration > 1 and give_up(point, gain)):
            return point, iteration
        step /= max(np.abs(step / point.chart.sizes).max() / 2, 1)
        better = _search_line(objective, point, step, tolerance)
        if better is None:
            if not secants:
                return point, iteration
            secants = []
            continue
        moved, change = better.x - point.x, point.gradient - better.gradient
        if moved @ change > 1e-3 * abs(moved @ point.gradient):
            secants = [*secants[-11:], (moved, change, 1 / float(moved @ change))]
        point = better
    return point, maxiter


def curvature(objective: Objective, point: Point, axes: Floats) -> Floats:
    """Return minus the Hessian along some axes, by differences of the gradient."""
    everyone = np.ones((1, len(point.evaluation.scores)))
    return curvatures(objective, point, axes, everyone)[0]


def curvatures(
    objective: Objective, point: Point, axes: Floats, members: Any
) -> Floats:
    """Return `curvature` by group of subjects. `members` is (groups, subjects)."""

    @np.errstate(all="ignore")
    def gradients(at: Point) -> Floats:
        return members @ at.evaluation.scores @ (at.jacobian @ axes)

    here = gradients(point)
    matrices = np.empty((*here.shape, len(point.x)))
    for column, axis in enumerate(axes.T):
        step = min(2e-3, 1e-3 / max(np.abs(axis / point.chart.sizes).max(), 1e-9))
        moved = Point.at(objective, point.chart, point.x + step * axis)
        if moved.value == -np.inf:  # over a boundary
            step = -step
            moved = Point.at(objective, point.chart, point.x + step * axis)
        matrices[:, :, column] = (here - gradients(moved)) / step
    matrices = np.nan_to_num(matrices)
    return (matrices + matrices.mT) / 2


def _direction(
    gradient: Floats, axes: Floats, secants: list[tuple[Floats, Floats, float]]
) -> Floats:
    if secants:  # the scores' metric is off by a factor where the model fits badly
        _, change, scale = secants[-1]
        axes = axes / np.sqrt(np.clip(scale * np.sum((change @ axes) ** 2), 1 / 3, 3))
    weights = []
    for moved, change, scale in reversed(secants):
        weights.append(scale * (moved @ gradient))
        gradient = gradient - weights[-1] * change
    step = axes @ (gradient @ axes)
    for (moved, change, scale), weight in zip(secants, reversed(weights), strict=True):
        step += (weight - scale * (change @ step)) * moved
    return step


def _search_line(
    objective: Objective, point: Point, step: Floats, tolerance: float
) -> Point | None:
    slope, length = float(step @ point.gradient), 1.0
    for _ in range(25):
        trial = Point.at(objective, point.chart, point.x + length * step)
        rise = trial.value - point.value
        if rise > 1e-4 * length * slope:
            break
        if length * slope < tolerance:
            return None
        # The top of the parabola through both values and the first slope.
        length *= np.clip(0.5 * length * slope / (length * slope - rise), 0.1, 0.5)
    else:
        return None
    # Still climbing as steeply: go on along the line.
    while 1 <= length < 100 and step @ trial.gradient > 0.75 * slope:
        length *= 3
        if np.abs(length * step / point.chart.sizes).max() > 3:
            break
        further = Point.at(objective, point.chart, point.x + length * step)
        if not further.value > trial.value:
            break
        trial = further
    return trial
