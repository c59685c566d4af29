"""Confirm a top by its curvature, measured under the cheapest plan that serves."""

from operator import attrgetter

import numpy as np

from ...core.tables import Floats, Integers
from ..likelihood.accuracy import LEAST_PAIRS
from ..likelihood.marginal import Plan
from ..likelihood.mesh import Mesh
from .climb import Climb
from .curvature import Curvature, differencing_objective
from .optimizer import polish
from .point import Point
from .runaway import is_flat_in_strength

MOST_CURVATURE_PAIRS = 256
_FEWER_DRAWS = 4  # than the climb's: a curvature needs less precision than a gradient
# A shift this small beside the spread of one subject's estimate leaves the curvature
# as it was, so a plan that causes no more can measure it.
_SAME_CURVATURE = 0.01
# The optimizer only estimates what is left to gain, so the curvature allows it more.
_CONVERGENCE_MARGIN = 10
# From a point that the curvature does not confirm: without sampling, and with it.
_MAX_RESTARTS, _MAX_SAMPLED_RESTARTS = 4, 2
_ESCAPE_STEPS = (0.5, -0.5, 0.05, -0.05)  # standard errors from a saddle point


def confirm(
    climb: Climb, coarse: Mesh, maxiter: int, clusters: Integers | None
) -> tuple[Curvature, float]:
    """Measure the curvature, and climb in its metric until it shows a maximum.

    `coarse` is a mesh that may serve. Returns what is left to gain, too.
    """
    restarts = _MAX_SAMPLED_RESTARTS if climb.plan.pairs else _MAX_RESTARTS
    while True:
        climb.choose_signs()
        point = climb.point
        curvature = _measure(climb, coarse, clusters)
        gain = curvature.newton_gain(point.gradient)
        if climb.plan.pairs and not curvature.is_saddle:
            # Measured elsewhere on a curved ridge, the curvature overstates the gain.
            gain = min(gain, np.sum((point.gradient @ point.axes) ** 2) / 2)
        is_spent = not restarts or climb.effort >= maxiter or climb.is_lost
        if is_spent or is_maximum(climb, gain) or is_flat_in_strength(climb, curvature):
            return curvature, gain
        restarts, axes = restarts - 1, curvature.principal_axes
        if curvature.is_saddle:
            climb.point = _escape(climb, axes[:, 0])
        climb.secants.clear()
        climb.run(maxiter, axes=axes)
        if climb.point is point:  # if noise is in the way, more draws may help
            if not climb.draw_more():
                return curvature, gain
            climb.run(maxiter)


def is_maximum(climb: Climb, gain: float) -> bool:
    """Tell whether what is left to gain is within the tolerance, or the noise."""
    return bool(gain < max(_CONVERGENCE_MARGIN * climb.tolerance, climb.noise**2))


def _measure(climb: Climb, coarse: Mesh, clusters: Integers | None) -> Curvature:
    """Measure the curvature at the nearby top of a cheap plan.

    On a curved ridge, even a slight gradient across it changes the curvature along it.
    """
    likelihood, point, (mesh, pairs) = climb.likelihood, climb.point, climb.plan
    if pairs:
        pairs = int(np.clip(pairs // _FEWER_DRAWS, LEAST_PAIRS, MOST_CURVATURE_PAIRS))
    plans = [Plan(coarse), Plan(coarse, pairs), Plan(mesh, pairs)]
    if climb.has_wide_gap:
        plans = plans[2:]
    elif pairs and likelihood.panel.known.entry.any():  # the bound's gap curves upward
        plans = plans[1:]
    slight = _SAME_CURVATURE * np.sqrt(len(likelihood.panel))
    for plan in dict.fromkeys(plans):
        function = differencing_objective(likelihood, plan)
        here = point.under(function)
        if here.value > -np.inf and point.shift_to(here) < slight + here.noise:
            break
    if here.value == -np.inf:  # the bound cannot be fitted so closely
        return Curvature.at(climb.function, point, clusters)
    if climb.steps and (plan != climb.plan or pairs):
        here = polish(function, here, climb.secants)
    return Curvature.at(function, here, clusters)


def _escape(climb: Climb, axis: Floats) -> Point:
    """Return the highest of a saddle point and some points along its upward axis."""
    saddle = climb.point
    step = axis / max(saddle.relative_length(axis), 1)
    trials = [saddle.moved(climb.function, length * step) for length in _ESCAPE_STEPS]
    return max(saddle, *trials, key=attrgetter("value"))
