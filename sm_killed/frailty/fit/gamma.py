"""The maximum of the likelihood under gamma frailty, by damped Newton steps."""

import numpy as np

from ...core.parallel import serial_blas
from ...core.tables import Booleans, Floats
from ...mixing.quadratic import FIRST_DAMPING, Quadratic, relaxed, rounding
from ..data.lifetimes import CENSORED
from ..likelihood.distributions import Estimate, Gamma
from ..likelihood.exposure import Exposure
from ..likelihood.gamma import Surface, evaluate

_FIRST_VARIANCE = 0.25  # moderate, and clear of the boundary
# Where the variance has no maximum, a pilot holds it here: the log-logistic model.
_HELD_VARIANCE = 1.0

# A fit that needs more steps has no maximum.
_MAX_STEPS = 200
_DAMPINGS_PER_STEP = 20
_LONGEST_STEP = 2  # in log hazards
_MAX_LOG_LEVEL = 100  # with `MAX_LOG_HAZARD`, it keeps squares of exposures finite

# Below the first Newton decrement a fit has converged. Steps go on to the second.
_CONVERGED, _EXHAUSTED = 1e-6, 1e-10


def first_shape(exposure: Exposure) -> Floats:
    """Return rough shapes, from the ages at death."""
    lives = exposure.lifetimes
    dead = lives.outcome != CENSORED
    ages = (lives.stop[lives.last][dead] + lives.upper[dead]) / 2
    return exposure.baseline.shape_from_deaths(
        ages, lives.weight[dead], exposure.age, lives.upper.max()
    )


def estimate(
    exposure: Exposure, params: Floats, free: Booleans, start: Gamma | None = None
) -> Estimate:
    """Maximize the likelihood over the law and the `free` parameters."""
    if start is None:
        return _from_cold(exposure, params, free, _FIRST_VARIANCE, False)
    return _newton(exposure, params, free, start)


def pilot(exposure: Exposure, params: Floats, free: Booleans) -> Estimate:
    """Return the fit that gives a mixture its shape and its start.

    With few deaths, the shape and the variance can grow together without limit. Any
    shape then fits, and the one at a moderate variance keeps the mixture smooth.
    """
    found = estimate(exposure, params, free)
    if found.converged:
        return found
    return _from_cold(exposure, params, free, _HELD_VARIANCE, True)


def _from_cold(
    exposure: Exposure, params: Floats, free: Booleans, variance: float, is_held: bool
) -> Estimate:
    """Start from a rough level, and on a sample of the subjects if they are many."""
    exposure.check(params)
    sample = exposure.thinned()
    rows = sample.rows(params, from_entry=False)
    log_level = np.log(sample.lifetimes.events / (rows.weight @ rows.upper))
    law = Gamma(float(log_level), variance, is_held)
    found = _newton(sample, params, free, law)
    if sample is exposure:
        return found
    if found.converged and exposure.can_reach(found.params):
        params, law = found.params, found.gamma
    return _newton(exposure, params, free, law)


@serial_blas()
def _newton(exposure: Exposure, params: Floats, free: Booleans, law: Gamma) -> Estimate:
    """Take Levenberg-Marquardt steps from a start."""
    here = evaluate(exposure.rows(params, free, from_entry=False), law)
    damping, nobs = FIRST_DAMPING, exposure.lifetimes.weight.sum()
    for _ in range(_MAX_STEPS):
        units = np.append(exposure.units(params)[free], [1, 1 + law.variance])
        local = _quadratic(here, law, units / exposure.lifetimes.events**0.5)
        if local.decrement < _EXHAUSTED:
            break
        for _ in range(_DAMPINGS_PER_STEP):
            moved, other = _moved(params, free, law, local.step(damping), units)
            if exposure.can_reach(moved) and abs(other.log_level) < _MAX_LOG_LEVEL:
                trial = evaluate(exposure.rows(moved, free, from_entry=False), other)
                if trial.llf >= here.llf - rounding(here.llf, nobs):
                    break
            damping = local.stiffer(damping)
        else:
            break
        here, params, law, damping = trial, moved, other, relaxed(damping)
    return Estimate(params, law, here.llf, local.decrement < _CONVERGED)


def _quadratic(here: Surface, law: Gamma, scales: Floats) -> Quadratic:
    """Return the local quadratic, less the variance if it is held or stuck at 0."""
    basis = np.diag(scales)
    if law.is_held or (law.variance == 0 and here.gradient[-1] <= 0):
        basis = basis[:, :-1]
    return Quadratic(here.gradient, here.hessian, basis)


def _moved(
    params: Floats, free: Booleans, law: Gamma, step: Floats, units: Floats
) -> tuple[Floats, Gamma]:
    """Return where a step ends, if it is cut to a safe length and a variance of 0."""
    step = step / max(1, np.abs(step / units).max() / _LONGEST_STEP)
    moved, (in_level, in_variance) = params.copy(), step[-2:]
    moved[free] += step[:-2]
    variance = max(law.variance + in_variance, 0.0)
    return moved, Gamma(law.log_level + in_level, variance, law.is_held)
