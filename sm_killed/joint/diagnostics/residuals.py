"""What the model did not foresee: in each measurement, and in each subject's fate."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import xlogy

from ...core.parallel import Seed
from ...core.tables import Floats, Integers
from ..data.families import NORMAL_GRID, NORMAL_WEIGHTS
from ..data.panel import Panel
from ..parameters.dynamics import tagged
from ..predict.aging import MAX_LOG_HAZARD
from ..predict.posterior import Posterior
from .at_risk import time_index
from .forecasts import states_at

_CHUNK = 20_000  # measurements or nodes at a time
# A chance of death is smooth in the state, so a coarse grid averages it.
_GRID, _WEIGHTS = (
    NORMAL_GRID[::4],
    NORMAL_WEIGHTS[::4, None] / NORMAL_WEIGHTS[::4].sum(),
)
# The hazard's nodes between two visits: so many for a median life, within limits. The
# first stretch gets more, since a hazard may be singular at time 0.
_NODES_A_LIFE, _NODE_LIMITS, _NODES_AT_ZERO = 12, (2, 24), 2


@dataclass(frozen=True)
class Innovations:
    """The one-step predictions, with one value for each measurement of a panel."""

    panel: Panel
    predicted: Floats
    sd: Floats
    standardized: Floats

    @property
    def errors(self) -> Floats:
        """The measurements less their predictions."""
        return self.panel.obs_value - self.predicted

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each measurement."""
        panel, layout = self.panel, self.panel.layout
        names = [marker.name for marker in layout.markers]
        columns = {
            "subject": panel.ids[panel.obs_subject],
            "time": time_index(panel.obs_time, None, layout.axis),
            "marker": pd.Categorical.from_codes(panel.obs_marker, names),
            "observed": panel.obs_value,
            "predicted": self.predicted,
            "sd": self.sd,
            "standardized": self.standardized,
        }
        return pd.DataFrame(columns)

    def by_row(self, values: Floats) -> pd.Series | pd.DataFrame:
        """Lay one value a measurement out by row, with a column for each marker."""
        panel, layout = self.panel, self.panel.layout
        table = np.full((len(panel.rows), len(layout.markers)), np.nan)
        table[panel.obs_row, panel.obs_marker] = values
        index = pd.MultiIndex.from_arrays(
            [
                panel.ids[panel.row_subject].rename(layout.subject),
                time_index(panel.row_time, layout.time, layout.axis),
            ]
        )
        frame = pd.DataFrame(table, index, [marker.name for marker in layout.markers])
        return frame.squeeze(axis=1)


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
    return Innovations(panel, *result)


def martingale_frame(posterior: Posterior) -> pd.DataFrame:
    """Return each subject's events, less those that its history led one to expect."""
    panel, spec = posterior.panel, posterior.spec
    who, times, weights = _exposure(posterior)
    expected = np.zeros((len(panel), len(spec.causes)))
    for start in range(0, len(who), _CHUNK):
        part = slice(start, start + _CHUNK)
        rates = _intensity(posterior, who[part], times[part])
        np.add.at(expected, who[part], rates * weights[part, None])
    columns = {}
    for k, cause in enumerate(spec.causes):
        event = (panel.known.cause == k).astype(np.int64)
        residual = event - expected[:, k]
        squared = -2 * (residual + xlogy(event, expected[:, k].clip(1e-300)))
        columns[tagged("event", cause)] = event
        columns[tagged("expected", cause)] = expected[:, k]
        columns[tagged("martingale", cause)] = residual
        columns[tagged("deviance", cause)] = np.sign(residual) * squared.clip(0) ** 0.5
    return pd.DataFrame(columns, panel.ids)


def _intensity(posterior: Posterior, who: Integers, at: Floats) -> Floats:
    """Return the hazard given the markers so far; in steps, the chance of death."""
    panel, loading = posterior.panel, posterior.hazard_loadings
    step = panel.layout.axis.step
    means, covs = states_at(posterior, who, at, panel.count_obs(who, at), at - step)
    mean = means @ loading.T + posterior.log_hazard(who, at)
    var = np.einsum("ci,pij,cj->pc", loading, covs, loading).clip(0)
    if not step:
        return np.exp((mean + var / 2).clip(max=MAX_LOG_HAZARD)) + posterior.makeham
    rates = np.exp((mean + np.sqrt(var) * _GRID).clip(max=MAX_LOG_HAZARD))
    return -np.expm1(-rates - posterior.makeham) @ _WEIGHTS


def _exposure(posterior: Posterior) -> tuple[Integers, Floats, Floats]:
    """Return the subjects, times and weights of a sum over each one's time at risk."""
    panel, known = posterior.panel, posterior.panel.known
    everyone = np.arange(len(panel))
    # The hazard jumps at each visit, and may at a knot, so a quadrature is cut there.
    visits = slice(None if panel.layout.axis.needs_quadrature else 0)
    end, knots = (known.lower + known.duration) / 2, posterior.spec.baseline.knots
    owner = np.append(panel.row_subject[visits], np.tile(everyone, 2 + len(knots)))
    cuts = np.concatenate(
        [panel.row_time[visits], known.entry, end, np.repeat(knots, len(end))]
    )
    # Complex numbers sort by subject, and then by time.
    keys = np.unique(owner + 1j * np.clip(cuts, known.entry[owner], end[owner]))
    pieces = np.flatnonzero(np.diff(keys.real) == 0)
    low, high = keys.imag[pieces], keys.imag[pieces + 1]
    counts = np.ceil(_NODES_A_LIFE * (high - low) / panel.layout.lifetime)
    counts = counts.clip(*_NODE_LIMITS) + _NODES_AT_ZERO * (low == 0)
    piece, times, weights = panel.layout.axis.nodes(
        low, high, counts.astype(np.int64), posterior.rule.power
    )
    return keys.real[pieces].astype(np.int64)[piece], times, weights
