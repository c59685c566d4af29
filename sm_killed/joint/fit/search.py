"""Where to start, and the search for the highest of several maxima."""

import numpy as np

from ...core.baselines import Gompertz, Sample
from ...core.tables import Booleans, Floats
from ..data.panel import Panel
from ..likelihood.marginal import Likelihood, Plan
from ..parameters.specification import Specification
from .climbing import refine
from .optimize import Point

_SEARCH_SUBJECTS, _SEARCH_SITES = 400, 100_000
_STRANDED = 0.999


def starting_values(likelihood: Likelihood) -> Floats:
    """Return the parameters' own starts, with baselines fitted to survival alone."""
    spec, known = likelihood.spec, likelihood.panel.known
    every = max(len(known.cause) // 20_000, 1)
    end = np.maximum((known.lower + known.duration - spec.layout.axis.step) / 2, 0)
    entries = known.entry[::every]
    params = spec.start.copy()
    for cause, where in enumerate(spec.baselines):
        if len(deaths := end[known.cause == cause]):
            span = known.entry.min(), known.duration.max()
            sample = Sample(deaths, entries[entries > 0], end[::every], every, span)
            params[where] = spec.baseline_parameters.fit_alone(sample)
    return params


def search_starts(
    likelihood: Likelihood, params: Floats, free: Booleans, maxiter: int
) -> Floats:
    """Try several starts, on a systematic sample of a large panel."""
    panel, spec = likelihood.panel, likelihood.spec
    sites = len(panel.obs_time) + (
        8 * len(panel)
        if spec.layout.axis.needs_quadrature
        else panel.known.duration.sum()
    )
    events = np.bincount(panel.known.cause + 1)[1:].min()
    thin = int(min(len(panel) / _SEARCH_SUBJECTS, sites / _SEARCH_SITES, events / 100))
    if thin > 1:
        thin = min(thin, 12)
        sample = likelihood.of(panel.take(np.flatnonzero(panel.rank % thin == 0)))
        params = search_starts(sample, params, free, maxiter)
        if sample.is_poorly_bounded(params):
            return params
        return _try(sample, params, free, maxiter, [], 0.0).params

    joint = _from_no_association(likelihood, params, free, maxiter)
    best = max(joint, key=_height)
    if not spec.dynamics.may_hide_frailty or best.value == -np.inf:
        return best.params
    if _is_vague(best, spec.structural):
        # Where markers say little, a strong frailty that they barely see may fit best.
        # With a loading and its association both near zero, a climb cannot find it.
        starts = [_frail(spec, _unseen(spec, params, s), s) for s in (1.5, 4.0)]
        for start in [_frail(spec, best.params, 2.5), *starts]:
            start, slack = np.where(free, start, params), _slack(panel)
            joint.append(_try(likelihood, start, free, maxiter, joint, slack, False))
    top = max(map(_height, joint))
    joint = [point for point in joint if point.value > top - _slack(panel)]
    if max(point.evaluation.gap for point in joint) < 1e-3 * len(panel):
        return max(joint, key=_height).params

    # The bound falls short most under a strong frailty, and may hide its maximum.
    # So sampling decides among the finalists, and a stronger frailty besides.
    best = max(joint, key=_height)
    sampled: list[Point] = []
    starts = [np.where(free, _frail(spec, best.params, 6), params)]
    for start in [point.params for point in joint] + starts:
        sampled.append(_try(likelihood, start, free, maxiter, sampled, 2.0, pairs=32))
    return max(sampled, key=_height).params


def _from_no_association(
    likelihood: Likelihood, params: Floats, free: Booleans, maxiter: int
) -> list[Point]:
    """Fit markers and survival apart from each start, then join the distinct fits."""
    spec, slack = likelihood.spec, _slack(likelihood.panel)
    apart = free.copy()
    apart[spec.associations] = False
    found: list[Point] = []
    for alternative in ({}, *spec.dynamics.starts):
        start = found[0].params.copy() if found else params.copy()
        start[spec.structural] = params[spec.structural]
        start[[spec.index[name] for name in alternative]] = list(alternative.values())
        point = _try(
            likelihood, np.where(apart, start, params), apart, maxiter, found, slack
        )
        if not any(_is_near(point, rival) for rival in found):
            found.append(point)
    # A long first step can strand a correlation at 1, where the slope in it vanishes.
    best = max(found, key=_height).params
    is_correlation = np.array([p.kind == "correlation" for p in spec.parameters])
    is_stranded = apart & is_correlation & (np.abs(best) > _STRANDED)
    if is_stranded.any():
        start = np.where(is_stranded, params, best)
        found.append(_try(likelihood, start, apart, maxiter, [], slack))
    found.sort(key=_height, reverse=True)
    # Dividing by a lower bound on survival to entry would reward the bound's own error.
    pairs = 16 * bool(likelihood.panel.known.entry.any())
    joint: list[Point] = []
    for point in found:
        if point.value + slack >= found[0].value:
            joint.append(
                _try(likelihood, point.params, free, maxiter, joint, 1.0, pairs=pairs)
            )
    return joint


def _try(
    likelihood: Likelihood,
    start: Floats,
    free: Booleans,
    maxiter: int,
    rivals: list[Point],
    slack: float,
    merge: bool = True,
    pairs: int = 0,
) -> Point:
    """Climb roughly; give up far below a rival or, with `merge`, close to one."""

    def give_up(point: Point, gain: float) -> bool:
        return any(
            point.value + 8 * gain + slack < rival.value
            or (merge and _is_near(point, rival))
            for rival in rivals
        )

    plan = Plan(likelihood.spec.first_rule(start), pairs)
    point, _ = refine(likelihood, plan, start, free, maxiter, 0.02, give_up=give_up)
    return point


def _height(point: Point) -> float:
    return point.value


def _slack(panel: Panel) -> float:
    """Return about what an association, or sampling, may add to a log-likelihood."""
    return 3 + 0.05 * len(panel)


def _is_vague(point: Point, structural: slice) -> bool:
    """Tell whether some parameter of the structure is poorly determined."""
    vague = np.zeros(len(point.params), dtype=bool)
    errors = np.linalg.norm(point.axes, axis=1)
    vague[point.chart.free] = errors > 0.6 * point.chart.sizes
    return bool(vague[structural].any())


def _is_near(point: Point, rival: Point) -> bool:
    """Tell whether a point is below a rival, and within about a standard error."""
    if point.value == -np.inf or rival.value == -np.inf:
        return False
    distance = np.linalg.solve(rival.axes, point.x - rival.x)
    return bool(point.value < rival.value + 0.1 and distance @ distance < len(distance))


def _unseen(spec: Specification, params: Floats, strength: float) -> Floats:
    """Return a start whose loadings are near zero."""
    start = params.copy()
    for i in range(spec.structural.start, spec.structural.stop):
        kind = spec.parameters[i].kind
        start[i] *= {"real": 0.05, "variance": 1.1}.get(kind, 1.0)
        if kind == "correlation" and strength > 2:
            start[i] = 0.97
    return start


def _frail(spec: Specification, params: Floats, strength: float) -> Floats:
    """Return a start whose associations are so many times their typical size."""
    start = params.copy()
    for i in spec.associations:
        start[i] = np.copysign(strength * spec.parameters[i].size, params[i])
    if isinstance(spec.baseline, Gompertz):  # selection hides a steeper rise
        level, rate = params[spec.baselines[0]]
        life = spec.layout.lifetime
        steeper = strength / 2 * min(abs(rate), 1.5 / life)
        start[spec.baselines[0]] = level * np.exp(-steeper * life), rate + steeper
    return start
