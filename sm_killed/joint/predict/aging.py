"""Each subject's hidden state and hazard over its life: filtered or smoothed."""

import numpy as np
import pandas as pd

from ...core import tables
from ...core.tables import Floats, Integers
from ..parameters.dynamics import tagged
from .posterior import Posterior, States

MAX_LOG_HAZARD = 700  # exp overflows at 710


def aging_frame(posterior: Posterior, kind: str, mode: bool = False) -> pd.DataFrame:
    """Return the table that `KilledResults.aging` describes."""
    tables.choice("kind", kind, ("filtered", "predicted", "smoothed"))
    who, times = posterior.panel.timeline()
    if kind == "filtered":
        states = _filtered(posterior, who, times, mode)
    elif kind == "predicted":
        states = _predicted(posterior, who, times, mode)
    else:
        states = posterior.smoothed(who, times, mode)
    return _tabulate(posterior, who, times, states)


def _predicted(
    posterior: Posterior, who: Integers, times: Floats, mode: bool
) -> States:
    """Return the states given the markers and the survival before each time."""
    seen = posterior.panel.count_obs(who, np.nextafter(times, -np.inf))
    alive = times - posterior.spec.layout.axis.step
    return posterior.filtered(who, times, alive, seen, mode=mode)


def _filtered(posterior: Posterior, who: Integers, times: Floats, mode: bool) -> States:
    """Return the states given all that is known by each time, a death included."""
    panel, step = posterior.panel, posterior.spec.layout.axis.step
    seen = panel.count_obs(who, times)
    states = posterior.filtered(who, times, times, seen, mode=mode)
    is_last_step = times > panel.known.duration[who] - step
    dying = is_last_step & (panel.known.cause[who] >= 0)
    if dying.any():
        at_death = posterior.smoothed(who[dying], times[dying], mode)
        for moments, replacements in zip(states, at_death, strict=True):
            for values, replacement in zip(moments, replacements, strict=True):
                values[dying] = replacement
    return states


def _tabulate(
    posterior: Posterior, who: Integers, times: Floats, states: States
) -> pd.DataFrame:
    spec, signals, hazards = posterior.spec, states.signals, states.hazards
    by_cause = np.exp(hazards.log_exp.clip(max=MAX_LOG_HAZARD)) + posterior.makeham
    columns = {
        "subject": posterior.panel.ids[who],
        "time": spec.layout.axis.labels(times),
        "mean": signals.mean[:, 0],
        "sd": np.sqrt(signals.var[:, 0]),
        "hazard": by_cause.sum(axis=1),
    }
    for k, cause in enumerate(spec.causes):
        columns[tagged("hazard", cause)] = by_cause[:, k]
        columns[tagged("log_hazard", cause)] = hazards.mean[:, k]
        columns[tagged("log_hazard_sd", cause)] = np.sqrt(hazards.var[:, k])
    for k, name in list(enumerate(spec.dynamics.signals))[1:]:
        columns[tagged("mean", name)] = signals.mean[:, k]
        columns[tagged("sd", name)] = np.sqrt(signals.var[:, k])
    return pd.DataFrame(columns)
