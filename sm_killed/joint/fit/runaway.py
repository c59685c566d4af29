"""Which parameters run off, where the likelihood has no maximum."""

from dataclasses import replace

import numpy as np

from ...core.baselines import Flexible
from ...core.tables import Booleans, Floats
from ..parameters.specification import Specification
from .climb import Climb
from .curvature import FLAT, Curvature
from .point import Point
from .record import Fit

# Toward an asymptote the scores vanish faster than the curvature, which so exceeds the
# BHHH estimate of it by more than this factor.
_VANISHING_SCORES = 25
_LEVEL = 0.01  # a fall over one standard error, where a maximum has 0.5
_MOSTLY = 0.9  # of a standard error, for a parameter to belong to an axis
# A parameter that is not identified has run off if it is this many times its start or
# that share of it, or as a correlation this near 1, or if its scores are this small.
_FAR, _NEARLY_ONE, _NO_SCORE = 100, 0.999, 1e-12
_LEAST_WALD = 1.5  # of large associations, for the likelihood to fall as they grow
_NEARLY_AS_HIGH = 1.0  # of log-likelihood: a place to hold a parameter that runs off


def with_runaway(fit: Fit, climb: Climb, curvature: Curvature) -> Fit:
    """Return the fit with the parameters that run off, if any do."""
    spec, point = climb.likelihood.spec, climb.point
    strays = _strays(spec, point) * fit.unidentified
    if _is_on_boundary(spec, strays, fit.unidentified):
        boundary = fit.boundary | fit.unidentified
        fit = replace(fit, boundary=boundary, unidentified=np.zeros_like(boundary))
        strays[:] = 0

    direction = np.zeros(len(point.params))
    if climb.beyond is not None:
        direction = _fastest(spec, point, climb.beyond.params)
    elif is_flat_in_strength(climb, curvature) or _curves_upward(climb, curvature):
        doubled = point.params.copy()
        doubled[spec.associations] *= 2
        direction = _fastest(spec, point, doubled, relative=False)
    elif fit.converged:
        direction = _asymptotes(climb, curvature)
    direction = np.where(direction, direction, strays)
    if not direction.any():
        return fit
    limits = np.where(direction > 0, spec.bounds[:, 1], spec.bounds[:, 0])
    near = (a for a in climb.anchors[1:] if a.value > point.value - _NEARLY_AS_HIGH)
    runaway = {
        "limits": np.where(direction, limits, np.nan),
        "values": next(near, point).params,
    }
    return replace(fit, converged=False, runaway=runaway)


def is_flat_in_strength(climb: Climb, curvature: Curvature) -> bool:
    """Tell whether the associations are large, and could as well be much larger."""
    return climb.has_levelled_off or climb.is_flat(
        curvature.principal_axes, _LEAST_WALD
    )


def _curves_upward(climb: Climb, curvature: Curvature) -> bool:
    """Tell whether a climb has ended at large associations, and on no top."""
    is_large = climb.is_flat(climb.point.axes, least_wald=np.inf)
    return bool(climb.steps and curvature.is_saddle and is_large)


def _is_on_boundary(
    spec: Specification, strays: Floats, unidentified: Booleans
) -> bool:
    """Tell whether all that lacks curvature is a rate at 0, or a correlation at 1.

    The model holds there, so that is a maximum like a variance's at 0.
    """
    ends = np.where(strays > 0, spec.bounds[:, 1], spec.bounds[:, 0])
    has_arrived = (strays != 0) & np.isfinite(ends)
    has_arrived[spec.structural.stop :] = False
    return bool(np.array_equal(has_arrived, unidentified))


def _fastest(
    spec: Specification, point: Point, there: Floats, relative: bool = True
) -> Floats:
    """Return the sign of the one free parameter that moves most for its size.

    With `relative`, a parameter beyond its typical size is measured by its own value.
    """
    here = point.params
    sizes = np.where((spec.kinds == "positive") & (spec.sizes < np.inf), 0, spec.sizes)
    sizes = sizes + relative * np.minimum(np.abs(here), np.abs(there)) + 1e-300
    moves = (there - here) / sizes * point.transform.free
    return np.sign(moves) * (np.arange(len(moves)) == np.abs(moves).argmax())


def _asymptotes(climb: Climb, curvature: Curvature) -> Floats:
    """Return the signs of the coefficients along which the likelihood never falls."""
    point, axes, values = climb.point, curvature.principal_axes, curvature.eigen[0]
    errors = np.linalg.norm((point.jacobian @ axes)[:, values >= FLAT], axis=1)
    direction = np.zeros(len(point.params))
    is_coefficient = np.isinf(climb.likelihood.spec.sizes)  # of a trend or a hazard
    for axis in axes.T[values > _VANISHING_SCORES]:
        step = axis * np.sign(axis @ point.gradient)
        moves = point.jacobian @ step
        moves *= is_coefficient & (np.abs(moves) > _MOSTLY * errors)
        if moves.any():
            further = point.moved(climb.function, step).evaluation.total
            direction += np.sign(moves) * (further > point.value - _LEVEL)
    return direction


def _strays(spec: Specification, point: Point) -> Floats:
    """Return the signs of the parameters that lie near an end of their range."""
    params = point.params
    direction = np.sign(params) * (spec.kinds == "correlation")
    direction *= np.abs(params) > _NEARLY_ONE
    is_rate = (spec.kinds == "positive") & (spec.sizes < np.inf)
    direction += (
        is_rate
        * np.sign(params - spec.start)
        * ((params > _FAR * spec.start) | (params < spec.start / _FAR))
    )
    return np.where(has_vanished(spec, point), np.sign(params), direction)


def has_vanished(spec: Specification, point: Point) -> Booleans:
    """Mark the covariates and levels so far out that the hazard they act on is zero."""
    marked = np.zeros(len(point.params), dtype=bool)
    levels = spec.baselines if isinstance(spec.baseline, Flexible) else []
    for where in [*levels, *spec.covariates]:
        marked[where] = (
            np.abs(point.evaluation.scores[:, where]).max(axis=0) < _NO_SCORE
        )
    return marked
