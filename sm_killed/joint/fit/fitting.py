"""Find the global maximum, and measure what the approximations do to it."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from ...core.inference.clusters import Pools, from_information, rests_on_one_cluster
from ...core.inference.covariance import invert_information, sandwich
from ...core.parallel import serial_blas
from ...core.tables import Booleans, Floats, Integers
from ..likelihood.marginal import Checked, Likelihood, Plan
from ..parameters.cholesky import pin_covariances
from .climbing import enough, objective, refine
from .optimize import Point, climb, curvatures
from .search import search_starts

LARGEST_SHIFT = 0.06  # standard errors
_CLIMBING_PAIRS = 256
_FLAT = 1e-3  # curvature, where the scores' own is 1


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
    accurate, steady : bool
        Whether the log-likelihood, and the estimates, came within their tolerances.
    leverage : dict, optional
        The fields of the clusters' `Leverage`.
    alone : ndarray, optional
        The parameters that one cluster alone identifies.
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
    steady: bool = True
    leverage: dict[str, Any] | None = None
    alone: Booleans | None = None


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
    params, free = pin_covariances(spec.blocks, params, free)
    if search:
        params = search_starts(likelihood, params, free, maxiter)
    params = spec.canonical(params, free)
    first = Plan(spec.first_rule(params))
    poor = likelihood.is_poorly_bounded(params)
    point, steps = refine(likelihood, first, params, free, 0 if poor else maxiter)
    if point.value == -np.inf:
        raise ValueError(
            "The likelihood cannot be computed at the start. Check start_params and "
            "the fixed values: variances and covariances must form a valid matrix."
        )

    # Measure what more nodes and sampling would change, and climb again if it matters.
    checked = likelihood.check(point.params, most=_CLIMBING_PAIRS)
    shift, plan = 0.0, first
    while maxiter and _is_finer(checked.plan, plan):
        function = objective(likelihood, checked.plan)
        exact = Point.at(function, point.chart, point.x)
        size = _shift(point, point.axes, exact.gradient - point.gradient)
        shift = max(shift, size)
        if size < LARGEST_SHIFT and not (poor and plan == first):
            break
        plan = checked.plan
        point, more = climb(function, exact, enough(plan), maxiter)
        steps += more
        checked = likelihood.check(point.params, most=_CLIMBING_PAIRS)

    # A shift that is small beside the spread of one subject's estimate leaves the
    # curvature as it was, so the cheaper likelihood can measure it.
    cheap = plan._replace(pairs=0) if shift**2 < 1e-4 * len(likelihood.panel) else plan
    top = _finish(likelihood, plan, cheap, point, maxiter, clusters)
    params = spec.canonical(top.point.params, free)
    if not np.array_equal(params, top.point.params):
        flipped, _ = refine(likelihood, plan, params, free, 0)
        top = _finish(likelihood, plan, cheap, flipped, maxiter, clusters)
    steady = not (plan.pairs and maxiter and top.gain < 1) or _steady(
        likelihood, plan, top
    )
    if top.point is not point or checked.plan.pairs == _CLIMBING_PAIRS:
        checked = likelihood.check(top.point.params)
    fit = _record(likelihood, top, checked)
    fit.converged, fit.iterations = (
        bool(top.gain < 10 * enough(plan)),
        steps + top.steps,
    )
    fit.corrected, fit.shift, fit.steady = plan != first, shift, steady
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
    plan = checked.plan._replace(pairs=min(checked.plan.pairs, _CLIMBING_PAIRS))
    point, _ = refine(likelihood, plan, params, free, 0)
    top = _finish(likelihood, plan, plan, point, 0, clusters)
    return replace(_record(likelihood, top, checked), params=params)


@dataclass
class _Top:
    """A point, and minus the Hessian there along some axes, by pool of clusters."""

    point: Point
    axes: Floats
    parts: Floats
    pools: Pools | None
    gain: float = 0.0
    steps: int = 0

    @property
    def information(self) -> Floats:
        """Minus the whole Hessian."""
        return self.parts.sum(axis=0)

    @property
    def newton(self) -> Floats:
        """Axes one standard error long, by the curvature."""
        values, vectors = np.linalg.eigh(self.information)
        return self.axes @ vectors / np.sqrt(np.maximum(np.abs(values), _FLAT))


def _is_finer(plan: Plan, other: Plan) -> bool:
    return plan.rule.nodes > other.rule.nodes or plan.pairs > other.pairs


def _shift(point: Point, axes: Floats, pull: Floats) -> float:
    """Return how many standard errors a change of gradient moves any estimate."""
    basis = (point.jacobian @ axes)[point.chart.free]
    errors = np.maximum(np.linalg.norm(basis, axis=1), 1e-300)
    return float(np.abs(basis @ (pull @ axes) / errors).max(initial=0))


def _finish(
    likelihood: Likelihood,
    plan: Plan,
    cheap: Plan,
    point: Point,
    maxiter: int,
    clusters: Integers | None,
) -> _Top:
    """Measure the curvature, and take Newton steps until it confirms a maximum."""
    function, steps = objective(likelihood, plan), 0
    precise = objective(likelihood, cheap, 1e-7)
    for attempt in range(5):
        axes = point.axes if len(point.x) else np.empty((0, 0))
        pools, members = None, np.ones((1, len(likelihood.panel)))
        if clusters is not None:
            pools = Pools.of(point.evaluation.scores @ point.jacobian @ axes, clusters)
            members = pools.members
        parts = curvatures(
            precise, Point.at(precise, point.chart, point.x), axes, members
        )
        top = _Top(point, axes, parts, pools, steps=steps)
        newton = top.newton
        saddle = np.linalg.eigvalsh(top.information).min(initial=0) < -0.02
        top.gain = (
            np.inf if saddle else float(np.sum((point.gradient @ newton) ** 2) / 2)
        )
        if top.gain < 10 * enough(plan) or not maxiter or attempt == 4:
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
    return top


def _steady(likelihood: Likelihood, plan: Plan, top: _Top) -> bool:
    """Take Newton steps on ever more draws; tell whether sampling noise died down."""
    values = np.linalg.eigvalsh(top.information)
    axes, pairs = top.newton[:, values >= _FLAT], plan.pairs
    most, size = likelihood.most_pairs(plan.rule), 0.0
    while pairs < most:
        pairs = min(4 * pairs, most)
        function, point = objective(likelihood, plan._replace(pairs=pairs)), top.point
        pull = Point.at(function, point.chart, point.x).gradient
        size, step = _shift(point, axes, pull), axes @ (pull @ axes)
        step /= max(size, np.abs(step / point.chart.sizes).max(initial=0), 1)
        moved = Point.at(objective(likelihood, plan), point.chart, point.x + step)
        top.point = moved if moved.value > -np.inf else point
        # With four times the draws, the noise that is left is 0.58 of the step.
        top.gain = float(np.sum((0.58 * pull @ axes) ** 2) / 2)
        if 0.58 * size < 0.1:
            break
    return 0.58 * size < 0.2


def _record(likelihood: Likelihood, top: _Top, checked: Checked) -> Fit:
    point, axes = top.point, top.axes
    free, basis = point.chart.free, point.jacobian @ axes
    values, vectors = np.linalg.eigh(top.information)
    flat = values < _FLAT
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
    leverage = alone = None
    if top.pools is not None:
        root = vectors[:, ~flat] / np.sqrt(values[~flat])
        covariances["cluster"], found = from_information(
            scores @ root, top.pools, root.T @ top.parts @ root, root
        )
        leverage = asdict(found.mapped(basis))
        alone = rests_on_one_cluster(scores @ root, top.pools.codes, basis @ root)
    errors = np.sqrt(variances[:, ~flat].sum(axis=1))
    evaluation, first = (
        checked.evaluation,
        Plan(likelihood.spec.first_rule(point.params)),
    )
    bound = evaluation.total
    if checked.plan != first:
        bound = likelihood.evaluate(point.params, first, remember=True).total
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
        gain=top.gain,
        iterations=0,
        nodes=checked.plan.rule.nodes,
        draws=2 * checked.plan.pairs,
        error=evaluation.total - bound,
        monte_carlo_error=float(
            evaluation.error if checked.plan.pairs else evaluation.gap
        ),
        quadrature_error=float(checked.quadrature_error),
        shift=0.0,
        corrected=False,
        accurate=bool(checked.accurate),
        leverage=leverage,
        alone=alone,
    )
