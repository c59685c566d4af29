"""Starting values: the usual ones, and those that suppose a strong frailty."""

import numpy as np

from ...core.baselines import Gompertz, Parametric, Sample
from ...core.tables import Floats
from ..data.panel import Panel
from ..parameters.specification import Specification

_BASELINE_SUBJECTS = 20_000  # enough to tell a baseline's time at risk, for a start

# What a start with weak loadings multiplies the structure's parameters by. The markers'
# noise grows a little, to take up what the state no longer explains.
_WEAKENING = {"real": 0.05, "variance": 1.1}
# A state this persistent acts as a frailty that lasts for life.
_PERSISTENCE = 0.97
# A Gompertz rate counts for no more than this rise of the log hazard over a median
# life, when a start steepens it.
_MAX_RISE = 1.5


def starting_values(spec: Specification, panel: Panel) -> Floats:
    """Return the parameters' own starts, with baselines fitted to survival alone."""
    known = panel.known
    every = max(len(panel) // _BASELINE_SUBJECTS, 1)
    end = np.maximum((known.lower + known.duration - spec.layout.axis.step) / 2, 0)
    entries = known.entry[::every]
    params = spec.start.copy()
    for cause, where in enumerate(spec.baselines):
        if len(deaths := end[known.cause == cause]):
            span = known.entry.min(), known.duration.max()
            sample = Sample(deaths, entries[entries > 0], end[::every], every, span)
            params[where] = spec.baseline_parameters.fit_alone(sample)
    return params


def association_strength(spec: Specification, params: Floats) -> float:
    """Return the largest association, in typical sizes."""
    sizes = spec.sizes[spec.associations]
    return float(np.abs(params[spec.associations] / sizes).max(initial=0))


def with_constant_hazards(spec: Specification, panel: Panel, params: Floats) -> Floats:
    """Return a start at which each cause's Weibull hazard is its crude rate."""
    start, known = params.copy(), panel.known
    rates = np.bincount(known.cause + 1)[1:] / np.sum(known.duration - known.entry)
    for rate, where in zip(rates, spec.baselines, strict=True):
        start[where] = spec.start[where]
        is_logged = spec.layout.axis.logs_level
        start[where.start] = np.log(rate) if is_logged else rate
    for where in spec.covariates:
        start[where] = 0.0
    return start


def with_levels_kept(
    spec: Specification, panel: Panel, before: Floats, after: Floats
) -> Floats:
    """Move the baselines' levels, so that a change leaves the hazard at the events.

    An association multiplies its marker's trend, which may lie far from zero.
    """
    start, known = after.copy(), panel.known
    if not spec.dynamics.links:
        return start
    old, new = (spec.hazard_coefficients(spec.coefficients(p)) for p in (before, after))
    change = new - old
    change[:, : spec.baseline.size] = 0
    for cause, where in enumerate(spec.baselines):
        died = np.flatnonzero(known.cause == cause)[:_BASELINE_SUBJECTS]
        design = spec.hazard_design(panel, died, known.duration[died])
        levels = 1 if isinstance(spec.baseline, Parametric) else spec.baseline.size
        start[where][:levels] -= design.mean(axis=0) @ change[cause]
    return start


def with_weak_loadings(spec: Specification, params: Floats, persistent: bool) -> Floats:
    """Return a start at which the markers barely measure the state."""
    start = params.copy()
    for i in range(spec.structural.start, spec.structural.stop):
        kind = spec.parameters[i].kind
        start[i] *= _WEAKENING.get(kind, 1.0)
        if kind == "correlation" and persistent:
            start[i] = _PERSISTENCE
    return start


def with_strong_frailty(spec: Specification, params: Floats, strength: float) -> Floats:
    """Return a start whose associations are `strength` times their typical size.

    The frail die first, which flattens the population's hazard. So a Gompertz baseline
    is made steeper, about the median life.
    """
    start = params.copy()
    for i in spec.associations:
        start[i] = np.copysign(strength * spec.parameters[i].size, params[i])
    if isinstance(spec.baseline, Gompertz):
        level, rate = params[spec.baselines[0]]
        life = spec.layout.lifetime
        steeper = strength / 2 * min(abs(rate), _MAX_RISE / life)
        start[spec.baselines[0]] = level * np.exp(-steeper * life), rate + steeper
    return start
