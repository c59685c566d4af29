"""Where to start, and the search for the highest of several maxima."""

import numpy as np
from scipy.optimize import minimize_scalar

from ..hazards import FAMILIES
from ..tables import Booleans, Floats
from .climbing import refine
from .likelihood import Likelihood, Plan
from .optimize import Point
from .paths import first_rule
from .specification import Specification

_SEARCH_SUBJECTS, _SEARCH_SITES = 400, 100_000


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


def search_starts(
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
        params = search_starts(sample, params, free, maxiter)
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
