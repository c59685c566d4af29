"""What the checks need of the model at many landmarks, computed once each."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline

from ...core.tables import Floats, Integers
from ..likelihood.kernel.records import Coefficients
from ..predict.conditioning import Setting
from ..predict.forecast import TOLERANCE, Forecast
from ..predict.grid import Grid

_CELLS = 32
_CHUNK = 50_000


@dataclass(frozen=True)
class MarkersAlone(Setting):
    """A setting in which survival says nothing of the state."""

    @cached_property
    def coefficients(self) -> Coefficients:
        """The kernel's numbers, with a negligible hazard that no state moves."""
        c = self.spec.coefficients(self.params)
        loading = c.loading.copy()
        loading[len(self.spec.trends) :] = 0.0
        return c._replace(
            loading=loading, hazard=0 * c.hazard, covariate=0 * c.covariate
        )


def states_at(
    setting: Setting, who: Integers, times: Floats, seen: Integers, alive: Floats
) -> tuple[Floats, Floats]:
    """Return the state's Gaussian mean and covariance at some times.

    It is given survival to `alive`, and the measurements before position `seen`.
    """
    m = setting.spec.states
    last = np.empty((len(who), m + 1, m))
    for start in range(0, len(who), _CHUNK):
        part = slice(start, start + _CHUNK)
        paths = setting.paths(who[part], alive[part], seen[part], None, times[part])
        last[part] = paths.integrate(
            setting.onward, tolerance=1e-4, keep=("last",)
        ).last
    return last[:, 0], last[:, 1:]


def forecast(
    setting: Setting,
    who: Integers,
    at: Floats,
    markers: bool,
    tolerance: float = TOLERANCE,
) -> tuple[Forecast, Integers]:
    """Return a forecast of the distinct landmarks, and each one's place among them.

    Without markers, subjects who have the same covariates have the same future.
    """
    spec = setting.spec
    if markers or (spec.layout.trends_differ and spec.dynamics.links):
        return Forecast(setting, who, at, markers, tolerance), np.arange(len(who))
    pattern = np.unique(setting.panel.covariates, axis=0, return_inverse=True)[1]
    _, first, place = np.unique(
        pattern.ravel()[who] + 1j * at, return_index=True, return_inverse=True
    )
    return Forecast(setting, who[first], at[first], False, tolerance), place


def expected_life(
    setting: Setting,
    who: Integers,
    at: Floats,
    end: float,
    markers: bool,
    tolerance: float,
) -> Floats:
    """Return the mean of ``min(T, end) - at``, on a grid that only `end` decides."""
    discrete = setting.spec.layout.discrete
    edges = (end - setting.spec.layout.follow_up[0]) * np.linspace(0, 1, _CELLS) ** 1.5
    edges = np.unique(edges.round()) if discrete else edges
    middles = (edges[:-1] + edges[1:] + discrete) / 2
    grid = Grid(setting, edges, middles, np.diff(edges), np.arange(len(edges)))
    future, place = forecast(setting, who, at, markers, tolerance)
    survival = future.curves(grid)[0]
    spline = CubicSpline(edges, np.eye(len(edges)))
    reach, position = np.unique(end - future.at, return_inverse=True)
    weights = (
        spline.antiderivative()(reach) + discrete * (spline(0) - spline(reach)) / 2
    )
    return np.einsum("le,le->l", survival, weights[position])[place]
