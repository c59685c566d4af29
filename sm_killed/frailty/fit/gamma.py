"""The likelihood under gamma frailty, and its maximum.

With mean-1 frailty of variance v, the chance to survive an exposure x is exp(-g),
where g = log(1 + v x) / v. Coordinates are the free parameters of the exposure, the
log level and the variance.
"""

from dataclasses import dataclass

import numpy as np

from ...core.parallel import serial_blas
from ...core.tables import Booleans, Floats
from ...mixing.quadratic import FIRST_DAMPING, Quadratic, relaxed, rounding
from ..data.lifetimes import CENSORED, EXACT, INTERVAL
from ..likelihood.distributions import Estimate, Gamma
from ..likelihood.exposure import Exposure
from ..likelihood.rows import Rows, sum_blocks

# Where the variance has no maximum, a pilot holds it here: the log-logistic model.
_HELD_VARIANCE = 1.0


@dataclass(frozen=True)
class Surface:
    """The log-likelihood, its derivatives, and the rows' scores along directions."""

    llf: float
    gradient: Floats
    hessian: Floats
    projected: Floats


def first_shape(exposure: Exposure) -> float:
    """Return a rough shape, from the spread of the ages at death."""
    lives = exposure.lifetimes
    dead = lives.outcome != CENSORED
    ages = (lives.stop[lives.last][dead] + lives.upper[dead]) / 2
    is_weibull = exposure.family.name == "weibull"
    values = np.log(ages) if is_weibull else ages / exposure.age
    mean = np.average(values, weights=lives.weight[dead])
    spread = np.average((values - mean) ** 2, weights=lives.weight[dead]) ** 0.5
    shape = 1 / max(spread, 0.05)
    return shape if is_weibull else min(shape / exposure.age, 20 / lives.upper.max())


def estimate(
    exposure: Exposure, params: Floats, free: Booleans, start: Gamma | None = None
) -> Estimate:
    """Maximize the likelihood over the law and the `free` parameters."""
    if start is None:
        return _from_cold(exposure, params, free, 0.25, False)
    return _climb(exposure, params, free, start)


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
    """Climb from a rough level, first on a sample of the subjects if they are many."""
    exposure.check(params)
    sample = exposure.thinned()
    rows = sample.rows(params, from_entry=False)
    log_level = np.log(sample.lifetimes.events / (rows.weight @ rows.upper))
    law = Gamma(float(log_level), variance, is_held)
    found = _climb(sample, params, free, law)
    if sample is exposure:
        return found
    if found.converged and exposure.can_reach(found.params):
        assert isinstance(found.law, Gamma)
        params, law = found.params, found.law
    return _climb(exposure, params, free, law)


@serial_blas()
def _climb(exposure: Exposure, params: Floats, free: Booleans, law: Gamma) -> Estimate:
    here = evaluate(exposure.rows(params, free, from_entry=False), law)
    damping, gain, subjects = FIRST_DAMPING, np.inf, exposure.lifetimes.weight.sum()
    for _ in range(200):
        units = np.append(exposure.units(params)[free], [1, 1 + law.variance])
        basis = np.diag(units / exposure.lifetimes.events**0.5)
        if law.is_held or (law.variance == 0 and here.gradient[-1] <= 0):
            basis = basis[:, :-1]
        local = Quadratic(here.gradient, here.hessian, basis)
        if (gain := local.decrement) < 1e-10:
            break
        for _ in range(20):
            move = local.step(damping)
            move /= max(1, np.abs(move / units).max() / 2)
            moved = params.copy()
            moved[free] += move[:-2]
            variance = max(law.variance + move[-1], 0.0)
            other = Gamma(law.log_level + move[-2], variance, law.is_held)
            if exposure.can_reach(moved) and abs(other.log_level) < 100:
                trial = evaluate(exposure.rows(moved, free, from_entry=False), other)
                if trial.llf >= here.llf - rounding(here.llf, subjects):
                    break
            damping = local.stiffer(damping)
        else:
            break
        here, params, law = trial, moved, other
        damping = relaxed(damping)
    return Estimate(params, law, here.llf, bool(gain < 1e-6))


def evaluate(rows: Rows, law: Gamma, directions: Floats | None = None) -> Surface:
    """Return the log-likelihood with its derivatives. Exposure counts from birth."""
    none = np.empty((len(rows), 0))
    by_exposure = none if rows.slopes is None else rows.slopes.exposure
    by_width = none if rows.slopes is None else rows.slopes.log_width
    size = by_exposure.shape[1] + 2
    directions = np.empty((size, 0)) if directions is None else directions
    pulls, projected = (
        np.empty((2, len(rows))),
        np.empty((len(rows), directions.shape[1])),
    )

    def work(block: slice) -> tuple[Floats, ...]:
        weight = rows.weight[block]
        value, (a, d, v), (aa, ad, dd, av, dv, vv) = _row_terms(rows, block, law)
        # The level moves the log exposure and the log width alike.
        left, right = np.ones((2, size - 1, len(weight)))
        left[:-1], right[:-1] = by_exposure[block].T, by_width[block].T
        scores = np.vstack([a * left + d * right, v])
        hessian = np.empty((size, size))
        hessian[:-1, :-1] = (weight * aa * left + weight * ad * right) @ left.T
        hessian[:-1, :-1] += (weight * ad * left + weight * dd * right) @ right.T
        hessian[-1, :-1] = left @ (weight * av) + right @ (weight * dv)
        hessian[:-1, -1] = hessian[-1, :-1]
        hessian[-1, -1] = weight @ vv
        # `Slopes.curvature` is for the exposure itself, and these are for its log.
        hessian[:-2, :-2] -= (weight * a * left[:-1]) @ left[:-1].T
        pulls[:, block], projected[block] = (
            (weight * a, weight * d),
            scores.T @ directions,
        )
        return (weight * value).sum(), scores @ weight, hessian

    llf, gradient, hessian = sum_blocks(work, len(rows), 16)
    if rows.slopes is not None:
        hessian[:-2, :-2] += rows.slopes.curvature(*pulls)
    usable = np.isfinite(llf) and np.isfinite(hessian).all()
    llf = float(llf) if usable else -np.inf
    return Surface(llf, gradient, hessian, projected)


def posterior_moments(rows: Rows, law: Gamma) -> tuple[Floats, Floats]:
    """Return each row's posterior mean and mean square of the mean-1 frailty."""
    v, level = law.variance, np.exp(law.log_level)
    shrink = 1 / (1 + v * level * rows.exposure)
    width = level * shrink * (rows.upper - rows.exposure)
    hazard = _hazard(width, v)[0]

    def moment(order: int) -> Floats:
        tilt = 1 + order * v
        dying = -np.expm1(-tilt * hazard)
        factor = np.select([rows.outcome == EXACT, hazard > 0], [tilt, dying], 1)
        return np.prod(1 + v * np.arange(order)) * shrink**order * factor

    return moment(1) / moment(0), moment(2) / moment(0)


def _hazard(x: Floats, v: float) -> tuple[Floats, ...]:
    """Return g, then its derivatives in log x and v: x, v, xx, xv and vv."""
    t = v * x
    by_x = x / (1 + t)
    by_xx, by_xv = by_x / (1 + t), -by_x * by_x
    small = t < 1e-3  # where the closed forms cancel
    if v > 0:
        value = np.log1p(t) / v
        by_v = (by_x - value) / v
        by_vv = (by_xv - 2 * by_v) / v
    else:
        value, by_v, by_vv = x, np.empty(len(x)), np.empty(len(x))
    x, t = x[small], t[small]
    by_v[small] = x * x * (-1 / 2 + t * (2 / 3 - t * (3 / 4 - t * 4 / 5)))
    by_vv[small] = x * x * x * (2 / 3 - t * (3 / 2 - t * 12 / 5))
    return value, by_x, by_v, by_xx, by_xv, by_vv


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def _row_terms(
    rows: Rows, block: slice, law: Gamma
) -> tuple[Floats, tuple[Floats, ...], tuple[Floats, ...]]:
    """Return log-likelihoods, with derivatives in log exposure, log width and v.

    A death adds a function f of w, the log of the width times the survivors' mean
    frailty: w itself if exact, and log(1 - exp(-g(exp(w)))) in an interval.
    """
    v, outcome = law.variance, rows.outcome[block]
    x = np.exp(law.log_level) * rows.exposure[block]
    g, g_a, g_v, g_aa, g_av, g_vv = _hazard(x, v)
    w = law.log_level + rows.log_width[block] - v * g
    w_a, w_v = -v * g_a, -g_a
    w_aa, w_av, w_vv = -v * g_aa, -g_aa, g_a * g_a

    f_w = (outcome == EXACT).astype(float)
    f = f_w * w
    f_v, f_ww, f_wv, f_vv = np.zeros((4, len(w)))
    if (grouped := outcome == INTERVAL).any():
        h, h_w, h_v, h_ww, h_wv, h_vv = _hazard(np.exp(w[grouped]), v)
        odds = 1 / np.expm1(h)
        bend = -odds * (1 + odds)
        f[grouped] = np.log(-np.expm1(-h))
        f_w[grouped], f_v[grouped] = odds * h_w, odds * h_v
        f_ww[grouped] = odds * h_ww + bend * h_w * h_w
        f_wv[grouped] = odds * h_wv + bend * h_w * h_v
        f_vv[grouped] = odds * h_vv + bend * h_v * h_v
    in_dv = f_ww * w_v + f_wv
    first = (f_w * w_a - g_a, f_w, f_w * w_v + f_v - g_v)
    second = (
        f_ww * w_a * w_a + f_w * w_aa - g_aa,
        f_ww * w_a,
        f_ww,
        in_dv * w_a + f_w * w_av - g_av,
        in_dv,
        (in_dv + f_wv) * w_v + f_w * w_vv + f_vv - g_vv,
    )
    return f - g, first, second
