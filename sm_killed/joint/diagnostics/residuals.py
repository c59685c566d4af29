"""What the model did not foresee: in each measurement, and in each subject's fate."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betainc, expit, gammaincc, ndtri, xlogy

from ...core.parallel import Seed
from ...core.tables import Floats, Integers
from ..data.panel import ranges
from ..likelihood.paths import gauss_legendre
from ..parameters.specification import tagged
from ..predict.conditioning import Setting
from .landmarks import states_at
from .process import time_index

_CHUNK = 20_000
# An even grid, since a large count's distribution function is nearly a step.
_NODES = np.linspace(-6, 6, 61)
_WEIGHTS = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()


class Innovations(NamedTuple):
    """One value for each measurement of a panel."""

    predicted: Floats
    sd: Floats
    standardized: Floats


def innovate(setting: Setting, rng: Seed) -> Innovations:
    """Predict each measurement from the subject's earlier ones, and its survival."""
    panel, c = setting.panel, setting.coefficients
    who, times, which = panel.obs_subject, panel.obs_time, panel.obs_marker
    uniform = np.random.default_rng(rng).random(len(who))
    result = np.empty((3, len(who)))
    for start in range(0, len(who), _CHUNK):
        part = np.arange(start, min(start + _CHUNK, len(who)))
        alive = times[part] - panel.layout.discrete
        means, covs = states_at(setting, who[part], times[part], part, alive)
        for k, marker in enumerate(panel.layout.markers):
            mine = which[part] == k
            obs, loading = part[mine], c.loading[k]
            mean = means[mine] @ loading + panel.obs_design[obs] @ c.trend[k]
            var = np.maximum(covs[mine] @ loading @ loading, 0)
            value, extra = panel.obs_value[obs], panel.obs_extra[obs]
            if marker.family == "gaussian":
                sd = np.sqrt(var + c.scale[k] + extra)
                result[:, obs] = mean, sd, (value - mean) / sd
            else:
                result[:, obs] = _count_innovations(
                    marker.family, c.scale[k], mean, var, value, extra, uniform[obs]
                )
    return Innovations(*result)


def innovations_frame(setting: Setting, innovations: Innovations) -> pd.DataFrame:
    """Return a row for each measurement."""
    panel, layout = setting.panel, setting.spec.layout
    names = [marker.name for marker in layout.markers]
    columns = {
        "subject": panel.ids[panel.obs_subject],
        "time": time_index(panel.obs_time, None, layout.discrete),
        "marker": pd.Categorical.from_codes(panel.obs_marker, names),
        "observed": panel.obs_value,
    }
    return pd.DataFrame(columns | innovations._asdict())


def martingale_frame(setting: Setting) -> pd.DataFrame:
    """Return each subject's events, less those that its history led one to expect."""
    panel, spec = setting.panel, setting.spec
    who, times, weights = _exposure(setting)
    loading = setting.coefficients.loading[len(spec.trends) :]
    expected = np.zeros((len(panel), len(spec.causes)))
    for start in range(0, len(who), _CHUNK):
        owner, at = who[start : start + _CHUNK], times[start : start + _CHUNK]
        seen = panel.count_obs(owner, at)
        means, covs = states_at(setting, owner, at, seen, at - spec.layout.discrete)
        mean = means @ loading.T + setting.log_hazard(owner, at)
        var = np.einsum("ci,pij,cj->pc", loading, covs, loading).clip(0)
        if spec.layout.discrete:  # the chance of death in the step
            rates = np.exp((mean + np.sqrt(var) * _NODES[::4]).clip(max=50))
            shares = _WEIGHTS[::4, None] / _WEIGHTS[::4].sum()
            rates = -np.expm1(-rates - setting.makeham) @ shares
        else:
            rates = np.exp((mean + var / 2).clip(max=700)) + setting.makeham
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


def _exposure(setting: Setting) -> tuple[Integers, Floats, Floats]:
    """Return the subjects, times and weights of a sum over each one's time at risk."""
    panel, known = setting.panel, setting.panel.known
    everyone = np.arange(len(panel))
    if panel.layout.discrete:
        counts = (known.duration - known.entry).astype(np.int64)
        steps = ranges(known.entry.astype(np.int64) + 1, counts).astype(float)
        return np.repeat(everyone, counts), steps, np.ones(len(steps))
    # The hazard jumps at each visit, and may at a knot.
    end, knots = (known.lower + known.duration) / 2, setting.spec.baseline.knots or ()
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
    piece, times, weights = gauss_legendre(
        low, high, counts.astype(np.int64), setting.rule.power
    )
    return keys.real[pieces].astype(np.int64)[piece], times, weights


def _count_innovations(
    family: str,
    dispersion: float,
    mean: Floats,
    var: Floats,
    value: Floats,
    extra: Floats,
    uniform: Floats,
) -> tuple[Floats, Floats, Floats]:
    """Return a count's predictive mean and SD, and its randomized quantile residual."""
    signal = mean[:, None] + np.sqrt(var)[:, None] * _NODES
    extra = extra[:, None]
    if family == "binomial":
        center = extra * expit(signal)
        noise = center * expit(-signal)
    else:
        center = np.exp((signal + extra).clip(max=100))
        noise = center * (1 + dispersion * center)

    def below(count: Any) -> Floats:
        """Return P(Y < count)."""
        if family == "binomial":
            chance = betainc(
                np.maximum(extra - count + 1, 1), count.clip(1), expit(-signal)
            )
            chance = np.where(count > extra, 1.0, chance)
        elif dispersion > 1e-9:
            chance = betainc(
                1 / dispersion, count.clip(1), 1 / (1 + dispersion * center)
            )
        else:
            chance = gammaincc(count.clip(1), center)
        return (chance * (count > 0)) @ _WEIGHTS

    low, high = below(value[:, None]), below(value[:, None] + 1)
    predicted = center @ _WEIGHTS
    sd = np.sqrt((noise + (center - predicted[:, None]) ** 2) @ _WEIGHTS)
    return predicted, sd, ndtri((low + uniform * (high - low)).clip(1e-15, 1 - 1e-15))
