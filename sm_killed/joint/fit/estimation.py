"""Maximum likelihood from start to finish, with the approximations' effect measured.

The first approximation is the variational bound under the coarsest quadrature. At its
maximum, the gradient of a finer one tells how far that would move the estimates. Only
if it matters is the finer one maximized. The curvature then confirms the maximum.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from ...core.parallel import serial_blas
from ...core.tables import Booleans, Floats, Integers
from ..likelihood import accuracy
from ..likelihood.accuracy import PILOT_PAIRS, Checked
from ..likelihood.marginal import Likelihood, Plan
from ..parameters.cholesky import pin_covariances
from .climb import NEGLIGIBLE_SHIFT, Climb
from .confirmation import MOST_CURVATURE_PAIRS, confirm, is_maximum
from .curvature import Curvature
from .point import Point
from .record import Fit, record
from .runaway import with_runaway
from .search import search_starts

# The estimates' sampling noise in standard errors: the aim, and the most that passes
# without a warning. At that limit, an interval of 95 % covers 94 %.
_NOISE_AIM, NOISE_LIMIT = 0.1, 0.3
_USUAL_PAIRS = 256  # antithetic pairs, that may be spent on the aim


@serial_blas()
@np.errstate(all="ignore")
def estimate(
    likelihood: Likelihood,
    params: Floats,
    free: Booleans,
    search: bool,
    maxiter: int,
    clusters: Integers | None = None,
) -> Fit:
    """Fit the free parameters, from `params` or by a search around them."""
    climb = _begin(likelihood, params, free, search, maxiter)
    climb.sample_if_misled()
    climb.follow(climb.plan)
    climb.run(maxiter)
    coarse, top = climb.plan.mesh, climb.point
    checked, finest = _correct(climb, maxiter)
    _reduce_noise(climb, maxiter)
    curvature, gain = confirm(climb, coarse, maxiter, clusters)

    point, first = climb.point, likelihood.first_plan(climb.point.params)
    if checked is None or not np.array_equal(point.params, top.params):
        checked, finest = accuracy.check(likelihood, point.params), point
    if checked.quadrature_error == np.inf or checked.evaluation.total == -np.inf:
        checked = Checked(climb.plan, point.evaluation, np.inf, accurate=False)
    rough = point if climb.plan == first else _under(likelihood, first, point)
    fit = record(likelihood, point, curvature, gain, checked, rough.evaluation.total)
    fit = replace(
        fit,
        converged=is_maximum(climb, gain),
        iterations=climb.steps,
        corrected=climb.plan != first,
        shift=finest.shift_to(rough),
        steady=bool(not maxiter or climb.noise < NOISE_LIMIT),
    )
    fit = with_runaway(fit, climb, curvature)
    likelihood.forget()
    return fit


@serial_blas()
def describe(
    likelihood: Likelihood, params: Floats, free: Booleans, clusters: Integers | None
) -> Fit:
    """Return a fit's record at given parameters, with no search."""
    likelihood.forget()
    checked = accuracy.check(likelihood, params)
    if checked.evaluation.total == -np.inf:
        raise ValueError("The likelihood cannot be computed at these parameters.")
    plan = checked.plan._replace(pairs=min(checked.plan.pairs, MOST_CURVATURE_PAIRS))
    point = Climb.start(likelihood, params, free, plan).point
    curvature = Curvature.under(likelihood, plan, point, clusters)
    gain = curvature.newton_gain(point.gradient)
    rough = likelihood.evaluate(params, likelihood.first_plan(params))
    fit = record(likelihood, point, curvature, gain, checked, rough.total)
    return replace(fit, params=params)


def _begin(
    likelihood: Likelihood, params: Floats, free: Booleans, search: bool, maxiter: int
) -> Climb:
    """Return a climb that stands at the start, or at the best point of a search."""
    likelihood.forget()
    params, free = pin_covariances(likelihood.spec.blocks, params, free)
    if search:
        climb = search_starts(likelihood, params, free, maxiter)
    else:
        climb = Climb.start(likelihood, params, free, likelihood.first_plan(params))
    if climb.point.value == -np.inf:
        raise ValueError(
            "The likelihood cannot be computed at the start. Check start_params and "
            "the fixed values: variances and covariances must form a valid matrix."
        )
    climb.steps = climb.effort = 0
    climb.choose_signs()
    return climb


def _correct(climb: Climb, maxiter: int) -> tuple[Checked | None, Point]:
    """From a top, climb the plan to report if it would move an estimate.

    With a wide gap that plan is too dear, and sampling noise is the larger error.
    Returns the likelihood to report if the top stands, and the top under that plan.
    """
    likelihood, point = climb.likelihood, climb.point
    if climb.has_wide_gap or climb.is_lost:
        return None, point
    bound = accuracy.check_bound(likelihood, point.params)
    if not bound.accurate:
        return None, point
    plan = bound.plan
    if climb.plan.pairs or accuracy.needs_draws(likelihood, bound.evaluation):
        most = accuracy.most_pairs(likelihood, plan.mesh)
        plan = plan._replace(pairs=min(PILOT_PAIRS, most))
    elif plan.mesh.size <= climb.plan.mesh.size:
        return bound, point
    finer = _under(likelihood, plan, point)
    if maxiter and (climb.plan.pairs or point.shift_to(finer) > NEGLIGIBLE_SHIFT):
        climb.follow(plan, finer)
        climb.run(maxiter)
        if climb.point is not finer:
            return None, finer
    checked = accuracy.add_draws(
        likelihood, point.params, bound, pilot=finer.evaluation
    )
    return checked, finer


def _reduce_noise(climb: Climb, maxiter: int) -> None:
    """Climb on ever more draws, until their noise is small or too dear to reduce."""
    while maxiter and climb.plan.pairs and not climb.is_lost:
        aim = _NOISE_AIM if climb.plan.pairs < _USUAL_PAIRS else NOISE_LIMIT
        is_steady = climb.noise < aim and not climb.likelihood.draws
        if is_steady or not climb.draw_more():
            return
        climb.run(maxiter)


def _under(likelihood: Likelihood, plan: Plan, point: Point) -> Point:
    """Evaluate a point as the likelihood that is reported would, under a plan."""
    evaluate = partial(accuracy.evaluate_finely, likelihood, plan=plan, gradient=True)
    return point.under(evaluate)
