"""What the checks need of the model at many landmarks, computed once each."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline

from ...core.tables import Floats, Integers
from ..kernel.records import Coefficients
from ..likelihood.sites import Probes
from ..predict.forecast import TOLERANCE, Forecast
from ..predict.grid import Grid
from ..predict.posterior import Posterior

# A survival curve is splined through so many edges, which crowd near the landmark.
_EDGES, _CROWDING = 32, 1.5
_CHUNK = 50_000  # histories at a time
_BOUND_TOLERANCE = 1e-4  # a state's moments need less than a likelihood's differences


@dataclass(frozen=True)
class MarkersAlone(Posterior):
    """The law under which survival says nothing of the state."""

    @cached_property
    def coefficients(self) -> Coefficients:
        """The kernel's numbers, with a negligible hazard that no state moves."""
        c = self.spec.coefficients(self.params)
        for part in c.loading, c.offset, c.shift:
            part[self.spec.hazard_predictors] = 0.0
        return c


def states_at(
    posterior: Posterior, who: Integers, times: Floats, seen: Integers, alive: Floats
) -> tuple[Floats, Floats]:
    """Return the state's Gaussian mean and covariance at some times.

    It is given survival to `alive`, and the measurements before position `seen`.
    """
    m = posterior.spec.states
    last = np.empty((len(who), m + 1, m))
    for start in range(0, len(who), _CHUNK):
        part = slice(start, start + _CHUNK)
        probes = Probes.one_each(times[part])
        histories = posterior.histories(
            who[part], alive[part], seen[part], None, probes
        )
        last[part] = histories.integrate(
            posterior.onward, tolerance=_BOUND_TOLERANCE, keep=("last",)
        ).last
    return last[:, 0], last[:, 1:]


def forecast(
    posterior: Posterior,
    who: Integers,
    at: Floats,
    markers: bool,
    tolerance: float = TOLERANCE,
) -> tuple[Forecast, Integers]:
    """Return a forecast of the distinct landmarks, and each one's place among them.

    Without markers, subjects who have the same covariates have the same future.
    """
    spec = posterior.spec
    if markers or (spec.layout.trends_differ and spec.dynamics.links):
        return Forecast(posterior, who, at, markers, tolerance), np.arange(len(who))
    pattern = np.unique(posterior.panel.covariates, axis=0, return_inverse=True)[1]
    _, first, place = np.unique(
        pattern.ravel()[who] + 1j * at, return_index=True, return_inverse=True
    )
    return Forecast(posterior, who[first], at[first], False, tolerance), place


def expected_life(
    posterior: Posterior,
    who: Integers,
    at: Floats,
    end: float,
    markers: bool,
    tolerance: float,
) -> Floats:
    """Return the mean of ``min(T, end) - at``, on a grid that only `end` decides."""
    axis = posterior.spec.layout.axis
    longest = end - posterior.spec.layout.follow_up[0]
    edges = axis.nearest(longest * np.linspace(0, 1, _EDGES) ** _CROWDING)
    middles = (edges[:-1] + edges[1:] + axis.step) / 2
    grid = Grid(posterior, edges, middles, np.diff(edges), np.arange(len(edges)))
    future, place = forecast(posterior, who, at, markers, tolerance)
    survival = future.curves(grid)[0]
    spline = CubicSpline(edges, np.eye(len(edges)))
    reach, position = np.unique(end - future.at, return_inverse=True)
    weights = (
        spline.antiderivative()(reach) + axis.step * (spline(0) - spline(reach)) / 2
    )
    return np.einsum("le,le->l", survival, weights[position])[place]
