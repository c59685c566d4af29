"""Rough climbs from several starts, each cut short once it cannot beat the others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...core.tables import Booleans, Floats
from ..likelihood.accuracy import Allowance
from ..likelihood.marginal import Likelihood, Plan
from ..likelihood.mesh import Mesh
from .climb import Climb
from .point import Point

ROUGH_TOLERANCE = 0.02  # of log-likelihood left to gain: enough to rank maxima
# Far from a maximum, a run may gain this many times what its next step predicts.
_OPTIMISM = 8
_EARLIEST_GIVING_UP = 2  # secants; without them, the gain is poorly predicted
# About what an association, or sampling, may yet add to a run.
_SLACK = Allowance(3.0, 0.05)
_TIE = 0.1  # of log-likelihood: a rough run may stop about this far from its maximum


@dataclass(frozen=True)
class Runs:
    """Runs over the `free` parameters, with the others held at `params`."""

    likelihood: Likelihood
    params: Floats
    free: Booleans
    maxiter: int
    tolerance: float = ROUGH_TOLERANCE

    @property
    def slack(self) -> float:
        """How far below a rival an early run may still be worth finishing."""
        return _SLACK.of(self.likelihood.panel)

    def holding(self, positions: Sequence[int], values: Floats | float) -> "Runs":
        """Return runs that also hold some parameters, at some values."""
        params, free = self.params.copy(), self.free.copy()
        params[list(positions)], free[list(positions)] = values, False
        return replace(self, params=params, free=free)

    def start(self, start: Floats, pairs: int = 0, mesh: Mesh | None = None) -> Climb:
        """Return a rough climb that stands at a start, on the first mesh or `mesh`."""
        start = np.where(self.free, start, self.params)
        plan = Plan(mesh or self.likelihood.first_plan(start).mesh, pairs)
        return Climb.start(self.likelihood, start, self.free, plan, rough=True)

    def run(
        self,
        start: Floats,
        rivals: Sequence[Climb] = (),
        slack: float = 0.0,
        pairs: int = 0,
        mesh: Mesh | None = None,
        stop_near: bool = True,
    ) -> Climb:
        """Maximize roughly. Stop far below a rival or, with `stop_near`, beside one."""
        climb = self.start(start, pairs, mesh)

        def give_up(point: Point, gain: float) -> bool:
            return len(climb.secants) >= _EARLIEST_GIVING_UP and any(
                point.value + _OPTIMISM * gain + slack < height(rival)
                or (stop_near and is_near(point, rival.point))
                for rival in rivals
            )

        climb.run(self.maxiter, self.tolerance, give_up)
        return climb


def height(climb: Climb) -> float:
    """Return the log-likelihood that a climb has reached."""
    return climb.point.value


def highest(climbs: Sequence[Climb]) -> Climb:
    """Return the climb that has reached the highest log-likelihood."""
    return max(climbs, key=height)


def is_near(point: Point, rival: Point) -> bool:
    """Tell whether a point is no higher than a rival, and within a standard error."""
    is_close = rival.distance_to(point) ** 2 < len(point.x)
    return bool(is_close and -np.inf < point.value < rival.value + _TIE)
