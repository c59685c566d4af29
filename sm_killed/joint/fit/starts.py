"""Starting values: the usual ones, and those that suppose a strong frailty."""

import numpy as np

from ...core.baselines import Gompertz, Sample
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
