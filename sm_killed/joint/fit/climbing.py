"""One climb of the likelihood, under one plan."""

from functools import partial
from typing import Any

from ...core.parallel import serial_blas
from ...core.tables import Booleans, Floats
from ..likelihood.marginal import Likelihood, Plan
from ..parameters.chart import Chart
from .optimize import Objective, Point, climb

# Log-likelihood left to gain at a maximum, without and with sampling noise.
EXACT, NOISY = 1e-5, 5e-3


def objective(likelihood: Likelihood, plan: Plan, tolerance: float = 1e-5) -> Objective:
    """Return the likelihood with its scores, for a run of nearby evaluations."""
    return partial(
        likelihood.evaluate,
        plan=plan,
        gradient=True,
        tolerance=tolerance,
        remember=True,
    )


@serial_blas()
def refine(
    likelihood: Likelihood,
    plan: Plan,
    params: Floats,
    free: Booleans,
    maxiter: int,
    tolerance: float | None = None,
    **options: Any,
) -> tuple[Point, int]:
    """Climb from some parameters under one plan."""
    chart = Chart(likelihood.spec, params, free)
    tolerance = tolerance or enough(plan)
    function = objective(likelihood, plan, 1e-5 if tolerance < 1e-3 else 1e-3)
    point = Point.at(function, chart, chart.coordinates(params))
    return climb(function, point, tolerance, maxiter, **options)


def enough(plan: Plan) -> float:
    return NOISY if plan.pairs else EXACT
