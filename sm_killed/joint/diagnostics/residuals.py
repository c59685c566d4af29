"""What the model did not foresee: in each measurement, and in each subject's fate."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import xlogy

from ...core.parallel import Seed
from ...core.tables import Floats, Integers
from ..data.families import NORMAL_GRID, NORMAL_WEIGHTS
from ..parameters.dynamics import tagged
from ..predict.posterior import Posterior
from .landmarks import states_at
from .process import time_index

_CHUNK = 20_000


class Innovations(NamedTuple):
    """One value for each measurement of a panel."""

    predicted: Floats
    sd: Floats
    standardized: Floats


def innovate(posterior: Posterior, rng: Seed) -> Innovations:
    """Predict each measurement from the subject's earlier ones, and its survival."""
    panel, c = posterior.panel, posterior.coefficients
    who, times, which = panel.obs_subject, panel.obs_time, panel.obs_marker
    uniform = np.random.default_rng(rng).random(len(who))
    trends = posterior.spec.measured_trends(panel, posterior.params)
    loadings, result = posterior.spec.marker_loadings(c), np.empty((3, len(who)))
    for start in range(0, len(who), _CHUNK):
        part = np.arange(start, min(start + _CHUNK, len(who)))
        alive = times[part] - panel.layout.axis.step
        means, covs = states_at(posterior, who[part], times[part], part, alive)
        for k, marker in enumerate(panel.layout.markers):
            mine = which[part] == k
            obs, loading = part[mine], loadings[k]
            mean = means[mine] @ loading + trends[obs]
            var = np.maximum(covs[mine] @ loading @ loading, 0)
            value, extra = panel.obs_value[obs], panel.obs_extra[obs]
            result[:, obs] = marker.law.innovate(
                mean, var, value, extra, c.scale[k], uniform[obs]
            )
    return Innovations(*result)


def innovations_frame(posterior: Posterior, innovations: Innovations) -> pd.DataFrame:
    """Return a row for each measurement."""
    panel, layout = posterior.panel, posterior.spec.layout
    names = [marker.name for marker in layout.markers]
    columns = {
        "subject": panel.ids[panel.obs_subject],
        "time": time_index(panel.obs_time, None, layout.axis),
        "marker": pd.Categorical.from_codes(panel.obs_marker, names),
        "observed": panel.obs_value,
    }
    return pd.DataFrame(columns | innovations._asdict())


def martingale_frame(posterior: Posterior) -> pd.DataFrame:
    """Return each subject's events, less those that its history led one to expect."""
    panel, spec = posterior.panel, posterior.spec
    who, times, weights = _exposure(posterior)
    loading = posterior.hazard_loadings
    expected = np.zeros((len(panel), len(spec.causes)))
    for start in range(0, len(who), _CHUNK):
        owner, at = who[start : start + _CHUNK], times[start : start + _CHUNK]
        seen = panel.count_obs(owner, at)
        means, covs = states_at(posterior, owner, at, seen, at - spec.layout.axis.step)
        mean = means @ loading.T + posterior.log_hazard(owner, at)
        var = np.einsum("ci,pij,cj->pc", loading, covs, loading).clip(0)
        if spec.layout.axis.step:  # the chance of death in the step
            rates = np.exp((mean + np.sqrt(var) * NORMAL_GRID[::4]).clip(max=50))
            shares = NORMAL_WEIGHTS[::4, None] / NORMAL_WEIGHTS[::4].sum()
            rates = -np.expm1(-rates - posterior.makeham) @ shares
        else:
            rates = np.exp((mean + var / 2).clip(max=700)) + posterior.makeham
        np.add.at(expected, owner, rates * weights[start : start + _CHUNK, None])
    columns = {}
    for k, cause in enumerate(spec.causes):
        event = (panel.known.cause == k).astype(np.int64)
        residual = event - expected[:, k]
        squared = -2 * (residual + xlogy(event, expected[:, k].clip(1e-300)))
        columns[tagged("event", cause)] = event
        columns[tagged("expected", cause)] = expected[:, k]
        columns[tagged("martingale", cause)] = residual
        columns[tagged("deviance", cause)] = np.sign(residual) * np.sqrt(
            squared.clip(0)
        )
    return pd.DataFrame(columns, panel.ids)


def _exposure(posterior: Posterior) -> tuple[Integers, Floats, Floats]:
    """Return the subjects, times and weights of a sum over each one's time at risk."""
    panel, known = posterior.panel, posterior.panel.known
    everyone = np.arange(len(panel))
    # The hazard jumps at each visit, and may at a knot.
    end, knots = (known.lower + known.duration) / 2, posterior.spec.baseline.knots or ()
    owner = np.concatenate([panel.row_subject, np.tile(everyone, 2 + len(knots))])
    cuts = np.concatenate(
        [panel.row_time, known.entry, end, np.repeat(knots, len(end))]
    )
    keys = np.unique(owner + 1j * np.clip(cuts, known.entry[owner], end[owner]))
    pieces = np.flatnonzero(np.diff(keys.real) == 0)
    low, high = keys.imag[pieces], keys.imag[pieces + 1]
    counts = np.ceil(12 * (high - low) / panel.layout.lifetime).clip(2, 24) + 2 * (
        low == 0
    )
    piece, times, weights = panel.layout.axis.nodes(
        low, high, counts.astype(np.int64), posterior.rule.power
    )
    return keys.real[pieces].astype(np.int64)[piece], times, weights
