"""Find the global maximum, and measure what the approximations do to it."""

from dataclasses import dataclass

import numpy as np

from ..inference import invert_information, sandwich
from ..parallel import serial_blas
from ..tables import Booleans, Floats, Integers
from .climbing import enough, objective, refine
from .likelihood import Checked, Likelihood, Plan
from .optimize import Point, climb, curvature
from .paths import first_rule
from .search import search_starts

LARGEST_SHIFT = 0.06  # standard errors
_GRADIENT_PAIRS = 512


@dataclass
class Fit:
    """The outcome of a fit, as plain data.

    Attributes
    ----------
    loglike : ndarray
        By subject.
    basis : ndarray, (parameters, free parameters)
        Directions in which the information is well conditioned.
    covariances : dict
        Along `basis`, by ``cov_type``.
    gain : float
        The log-likelihood that a Newton step would still gain.
    error, shift : float
        What the first approximation did to the log-likelihood, and at most to an
        estimate, in standard errors.
    """

    params: Floats
    free: Booleans
    llf: float
    loglike: Floats
    basis: Floats
    covariances: dict[str, Floats]
    unidentified: Booleans
    boundary: Booleans
    converged: bool | None
    gain: float
    iterations: int
    nodes: int
    draws: int
    error: float
    monte_carlo_error: float
    quadrature_error: float
    shift: float
    corrected: bool
    accurate: bool


@serial_blas()
def maximize(
    likelihood: Likelihood,
    params: Floats,
    free: Booleans,
    search: bool,
    maxiter: int,
    clusters: Integers | None = None,
) -> Fit:
    """Fit the free parameters, from `params` or by a search around them."""
    spec = likelihood.spec
    likelihood.forget()
    if search:
        params = search_starts(likelihood, params, free, maxiter)
    params = spec.canonical(params, free)
    first = Plan(first_rule(spec, params))
    point, steps = refine(likelihood, first, params, free, maxiter)
    if point.value == -np.inf:
        raise ValueError(
            "The likelihood cannot be computed at the start. Check start_params and "
            "the fixed values: variances and covariances must form a valid matrix."
        )

    # Measure what more nodes and sampling would change, and climb again if it matters.
    params = spec.canonical(point.params, free)
    if not np.array_equal(params, point.params):
        point, _ = refine(likelihood, first, params, free, 0)
    checked = likelihood.check(point.params, most=_GRADIENT_PAIRS)
    error, shift, plan = checked.evaluation.total - point.value, 0.0, first
    for attempt in range(3):
        better = checked.plan
        if better == plan or not maxiter:
            break
        exact = Point.at(objective(likelihood, better), point.chart, point.x)
        basis = point.jacobian @ point.axes
        moved = basis @ ((exact.gradient - point.gradient) @ point.axes)
        size = np.abs(moved[free] / np.linalg.norm(basis[free], axis=1)).max(initial=0)
        shift = max(shift, size)
        if size < LARGEST_SHIFT or (attempt and better.rule == plan.rule):
            break
        plan = better
        point, more = climb(objective(likelihood, plan), exact, enough(plan), maxiter)
        steps += more
        checked = likelihood.check(point.params, most=_GRADIENT_PAIRS)

    # A shift that is small beside the spread of one subject's estimate leaves the
    # curvature as it was, so the cheaper likelihood can measure it.
    cheap = plan._replace(pairs=0) if shift**2 < 1e-4 * len(likelihood.panel) else plan
    point, axes, information, gain, more = _finish(
        likelihood, plan, cheap, point, maxiter
    )
    params = spec.canonical(point.params, free)
    if flipped := not np.array_equal(params, point.params):
        point, _ = refine(likelihood, plan, params, free, 0)
        point, axes, information, gain, _ = _finish(likelihood, plan, cheap, point, 0)
    if more or flipped or checked.plan.pairs == _GRADIENT_PAIRS:
        checked = likelihood.check(point.params)
    fit = _record(point, axes, information, checked, clusters)
    fit.converged, fit.gain = bool(gain < 10 * enough(plan)), gain
    fit.iterations, fit.corrected = steps + more, plan != first
    fit.error, fit.shift = float(error), float(shift)
    return fit


@serial_blas()
def describe(
    likelihood: Likelihood, params: Floats, free: Booleans, clusters: Integers | None
) -> Fit:
    """Return a fit's record at given parameters, with no search."""
    likelihood.forget()
    checked = likelihood.check(params)
    if checked.evaluation.total == -np.inf:
        raise ValueError("The likelihood cannot be computed at these parameters.")
    plan = checked.plan._replace(pairs=min(checked.plan.pairs, _GRADIENT_PAIRS))
    point, _ = refine(likelihood, plan, params, free, 0)
    point, axes, information, gain, _ = _finish(likelihood, plan, plan, point, 0)
    fit = _record(point, axes, information, checked, clusters)
    fit.params, fit.gain = params, gain
    fit.error = checked.evaluation.total - checked.evaluation.bound
    return fit


def _finish(
    likelihood: Likelihood, plan: Plan, cheap: Plan, point: Point, maxiter: int
) -> tuple[Point, Floats, Floats, float, int]:
    """Measure the curvature, and take Newton steps until it confirms a maximum."""
    function, steps = objective(likelihood, plan), 0
    for attempt in range(5):
        axes = point.axes if len(point.x) else np.empty((0, 0))
        precise = objective(likelihood, cheap, 1e-7)
        information = curvature(precise, Point.at(precise, point.chart, point.x), axes)
        values, vectors = np.linalg.eigh(information)
        newton = axes @ vectors / np.sqrt(np.maximum(np.abs(values), 1e-3))
        gain = float(np.sum((point.gradient @ newton) ** 2) / 2)
        saddle = len(values) > 0 and values[0] < -0.02
        if (gain < 10 * enough(plan) and not saddle) or not maxiter or attempt == 4:
            break
        start = point
        if saddle:
            step = newton[:, 0] / max(np.abs(newton[:, 0] / point.chart.sizes).max(), 1)
            tries = [
                Point.at(function, point.chart, point.x + length * step)
                for length in (0.5, -0.5, 0.05, -0.05)
            ]
            start = max(point, *tries, key=lambda trial: trial.value)
        better, more = climb(function, start, enough(plan), maxiter, newton)
        if better is point:
            break
        point, steps = better, steps + more + 1
    return point, axes, information, np.inf if saddle else gain, steps


def _record(
    point: Point,
    axes: Floats,
    information: Floats,
    checked: Checked,
    clusters: Integers | None,
) -> Fit:
    free, basis = point.chart.free, point.jacobian @ axes
    values, vectors = np.linalg.eigh(information)
    flat = values < 1e-3
    spread = axes @ vectors
    # Unidentified: most of a coordinate's spread would lie along flat directions.
    variances = spread**2 / np.maximum(np.abs(values), 1e-6)
    unidentified = np.zeros(len(free), dtype=bool)
    unidentified[free] = variances[:, flat].sum(axis=1) > 0.9 * variances.sum(axis=1)
    bread = (vectors[:, ~flat] / values[~flat]) @ vectors[:, ~flat].T
    scores = point.evaluation.scores @ basis
    covariances = {
        "oim": bread,
        "opg": invert_information(scores.T @ scores)[0],
        "robust": sandwich(bread, scores),
    }
    if clusters is not None:
        covariances["cluster"] = sandwich(bread, scores, clusters)
    errors = np.sqrt(variances[:, ~flat].sum(axis=1))
    evaluation = checked.evaluation
    return Fit(
        params=point.params,
        free=free,
        llf=evaluation.total,
        loglike=evaluation.loglike,
        basis=basis,
        covariances=covariances,
        unidentified=unidentified,
        boundary=point.chart.on_boundary(point.x, errors) & ~unidentified,
        converged=None,
        gain=0.0,
        iterations=0,
        nodes=checked.plan.rule.nodes,
        draws=2 * checked.plan.pairs,
        error=0.0,
        monte_carlo_error=float(
            evaluation.error if checked.plan.pairs else evaluation.misfit
        ),
        quadrature_error=float(checked.quadrature_error),
        shift=0.0,
        corrected=False,
        accurate=bool(checked.accurate),
    )
