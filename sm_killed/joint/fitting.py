"""Find the global maximum, and measure what the approximations do to it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from ..hazards import FAMILIES
from ..inference import invert_information, sandwich
from ..parallel import serial_blas
from ..tables import Booleans, Floats, Integers
from .chart import Chart
from .likelihood import Checked, Likelihood, Plan
from .optimize import Objective, Point, climb, curvature
from .paths import first_rule
from .specification import Specification

# Log-likelihood left to gain at a maximum, without and with sampling noise.
EXACT, NOISY = 1e-5, 5e-3
LARGEST_SHIFT = 0.06  # standard errors
_SEARCH_SUBJECTS, _SEARCH_SITES = 400, 100_000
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


def objective(likelihood: Likelihood, plan: Plan, tolerance: float = 1e-5) -> Objective:
    """Return the likelihood with its scores, for a run of nearby evaluations."""
    return partial(
        likelihood.evaluate,
        plan=plan,
        gradient=True,
        tolerance=tolerance,
        remember=True,
    )


def starting_values(likelihood: Likelihood) -> Floats:
    """Return the parameters' own starts, with baselines fitted to survival alone."""
    spec, known = likelihood.spec, likelihood.panel.known
    baseline, discrete = spec.baseline, spec.layout.discrete
    weibull, longest = baseline.name == "weibull", known.duration.max()
    family = FAMILIES["weibull" if weibull else "gompertz"]
    every = max(len(known.cause) // 20_000, 1)
    end = np.maximum((known.lower + known.duration) / 2 - 0.5 * discrete, 0)
    ends, entries = end[::every], known.entry[::every]
    entries = entries[entries > 0]
    params = spec.start.copy()
    for cause, where in enumerate(spec.baselines):
        deaths = end[known.cause == cause]
        if not len(deaths):
            continue

        def fitted(x: float, deaths: Floats = deaths) -> tuple[float, float, float]:
            """Return minus the profile log-likelihood, the log level and the shape."""
            shape = np.exp(x) if weibull else np.sinh(x) / longest
            top = family.log_cumulative(longest, shape)
            exposure = np.exp(family.log_cumulative(ends, shape) - top).sum()
            exposure -= np.exp(family.log_cumulative(entries, shape) - top).sum()
            level = np.log(len(deaths) / every / max(exposure, 1e-300)) - top
            return -level - family.log_hazard(deaths, shape).mean(), level, shape

        best = minimize_scalar(
            lambda x: fitted(x)[0], bounds=(-3, 4), options={"xatol": 0.02}
        )
        _, level, shape = fitted(best.x)
        if baseline.knots or baseline.name == "piecewise":
            times = np.linspace(*spec.layout.follow_up, 50)
            times = np.append(times, baseline.knots)
            params[where] = np.linalg.lstsq(
                baseline.design(times), level + shape * times
            )[0]
        else:
            params[where] = np.exp(level) if discrete else level, shape
    return params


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
        params = _search(likelihood, params, free, maxiter)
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
        point, more = climb(objective(likelihood, plan), exact, _enough(plan), maxiter)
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
    fit.converged, fit.gain = bool(gain < 10 * _enough(plan)), gain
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
    tolerance = tolerance or _enough(plan)
    function = objective(likelihood, plan, 1e-5 if tolerance < 1e-3 else 1e-3)
    point = Point.at(function, chart, chart.coordinates(params))
    return climb(function, point, tolerance, maxiter, **options)


def _enough(plan: Plan) -> float:
    return NOISY if plan.pairs else EXACT


def _search(
    likelihood: Likelihood, params: Floats, free: Booleans, maxiter: int
) -> Floats:
    """Try several starts, on a systematic sample of a large panel."""
    panel, spec = likelihood.panel, likelihood.spec
    sites = len(panel.obs_time) + (
        panel.known.duration.sum() if spec.layout.discrete else 8 * len(panel)
    )
    events = np.bincount(panel.known.cause + 1)[1:].min()
    thin = int(min(len(panel) / _SEARCH_SUBJECTS, sites / _SEARCH_SITES, events / 100))
    if thin > 1:
        thin = min(thin, 12)
        sample = likelihood.of(panel.take(np.flatnonzero(panel.rank % thin == 0)))
        params = _search(sample, params, free, maxiter)
        return refine(
            sample, Plan(first_rule(spec, params)), params, free, maxiter, 0.05
        )[0].params

    def run(
        start: Floats,
        moving: Booleans,
        rivals: list[Point],
        slack: float,
        merge: bool = True,
    ) -> Point:
        def give_up(point: Point, gain: float) -> bool:
            return any(
                (merge and _is_near(point, rival))
                or point.value + 8 * gain + slack < rival.value
                for rival in rivals
            )

        plan = Plan(first_rule(spec, start))
        return refine(likelihood, plan, start, moving, maxiter, 0.02, give_up=give_up)[
            0
        ]

    # With no association, markers and survival are fitted apart, and quickly.
    apart = free.copy()
    apart[spec.associations] = False
    slack = 3 + 0.05 * len(panel)  # about what an association may gain
    found: list[Point] = []
    for alternative in ({}, *spec.dynamics.starts):
        start = found[0].params.copy() if found else params.copy()
        start[spec.structural] = params[spec.structural]
        for name, value in alternative.items():
            start[spec.index[name]] = value
        point = run(np.where(apart, start, params), apart, found, slack)
        if not any(_is_near(point, rival) for rival in found):
            found.append(point)
    found.sort(key=lambda point: -point.value)

    joint: list[Point] = []
    for point in found:
        if point.value + slack >= found[0].value:
            joint.append(run(point.params, free, joint, 1.0))
    best = max(joint, key=lambda point: point.value)
    if (
        spec.layout.discrete
        and best.value > -np.inf
        and _is_vague(best, spec.structural)
    ):
        # Where markers say little, a strong frailty that they barely see may fit best.
        for start in _frail_starts(spec, params):
            joint.append(run(np.where(free, start, params), free, joint, slack, False))
        # The bound falls short most under a strong frailty, so sampling decides.
        top = max(point.value for point in joint)
        best = max(
            (point for point in joint if point.value > top - slack),
            key=lambda point: likelihood.check(point.params, most=64).evaluation.total,
        )
    return best.params


def _is_vague(point: Point, structural: slice) -> bool:
    """Tell whether some parameter of the structure is poorly determined."""
    vague = np.zeros(len(point.params), dtype=bool)
    errors = np.linalg.norm(point.axes, axis=1)
    vague[point.chart.free] = errors > 0.6 * point.chart.sizes
    return bool(vague[structural].any())


def _frail_starts(spec: Specification, params: Floats) -> list[Floats]:
    """Return starts with strong associations, and loadings near zero."""
    starts = []
    for strength in (1.5, 4.0):
        start = params.copy()
        for i in range(spec.structural.start, spec.structural.stop):
            parameter = spec.parameters[i]
            if i in spec.associations:
                start[i] = strength * parameter.size
            elif parameter.kind == "correlation":
                start[i] = 0.97 if strength > 2 else start[i]
            elif parameter.kind == "variance":
                start[i] *= 1.1
            elif parameter.kind == "real":
                start[i] *= 0.05
        if spec.baseline.family == "gompertz":  # selection hides a steeper rise
            level, rate = params[spec.baselines[0]]
            steeper = abs(rate) * strength / 2
            start[spec.baselines[0]] = (
                level * np.exp(-steeper * spec.layout.lifetime),
                rate + steeper,
            )
        starts.append(start)
    return starts


def _is_near(point: Point, rival: Point) -> bool:
    """Tell whether a point is below a rival, and within about a standard error."""
    if point.value == -np.inf or rival.value == -np.inf:
        return False
    distance = np.linalg.solve(rival.axes, point.x - rival.x)
    return bool(point.value < rival.value + 0.1 and distance @ distance < len(distance))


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
        if (gain < 10 * _enough(plan) and not saddle) or not maxiter or attempt == 4:
            break
        start = point
        if saddle:
            step = newton[:, 0] / max(np.abs(newton[:, 0] / point.chart.sizes).max(), 1)
            tries = [
                Point.at(function, point.chart, point.x + length * step)
                for length in (0.5, -0.5, 0.05, -0.05)
            ]
            start = max(point, *tries, key=lambda trial: trial.value)
        better, more = climb(function, start, _enough(plan), maxiter, newton)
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
