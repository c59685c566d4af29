"""The region about a checked point, in which its approximation is trusted."""

from dataclasses import dataclass

import numpy as np

from ...core.tables import Floats
from ..likelihood.accuracy import Allowance
from ..likelihood.marginal import Evaluation, Likelihood
from .point import Objective, Point
from .starts import association_strength

# It ends where the associations, in typical sizes, or the variational gap have grown by
# a factor and then by an amount.
_STRENGTH_GROWTH, _STRENGTH_ROOM = 1.5, 2.0
_GAP_GROWTH, _GAP_ROOM = 4.0, Allowance(1.0, 0.02)
# Under associations beyond that first room, the hazard's integral also needs other
# nodes once a rate or a shape has changed by this factor.
_RATE_CHANGE = 4.0
_WALL = 3  # a step fails if its gap is this many times that at the region's edge


@dataclass(frozen=True)
class Region:
    """The points near enough to the `anchor` to need no check of their own."""

    likelihood: Likelihood
    anchor: Point

    def __contains__(self, point: Point) -> bool:
        spec, anchor = self.likelihood.spec, self.anchor.params
        strength = association_strength(spec, point.params)
        most = _STRENGTH_GROWTH * association_strength(spec, anchor) + _STRENGTH_ROOM
        if strength > most or point.evaluation.gap > self._widest_gap:
            return False
        if strength <= _STRENGTH_ROOM or not spec.layout.axis.needs_quadrature:
            return True
        rates = spec.kinds == "positive"
        here, there = point.params[rates], anchor[rates]
        return not np.any((here > _RATE_CHANGE * there) | (there > _RATE_CHANGE * here))

    def walled(self, function: Objective) -> Objective:
        """Return an objective at which a step fails if it lands far outside."""

        def within(params: Floats) -> Evaluation:
            evaluation = function(params)
            if evaluation.gap > _WALL * self._widest_gap:
                return evaluation._replace(loglike=evaluation.loglike - np.inf)
            return evaluation

        return within

    @property
    def _widest_gap(self) -> float:
        room = _GAP_ROOM.of(self.likelihood.panel)
        return _GAP_GROWTH * self.anchor.evaluation.gap + room
