"""The likelihood under gamma frailty, in closed form.

With mean-1 frailty of variance v, the chance to survive an exposure x is exp(-g),
where g = log(1 + v x) / v. Coordinates are the free parameters of the exposure, the
log level and the variance.

A suffix names a derivative: in the log exposure (a), the log width (d) or the
variance (v). So ``g_av`` is the second derivative of g in a and v.
"""

from dataclasses import dataclass

import numpy as np

from ...core.tables import Floats
from ..data.lifetimes import EXACT, INTERVAL
from .distributions import Gamma
from .rows import Rows, sum_blocks

_SERIES_BELOW = 1e-3  # of v x, where the closed forms of g's derivatives cancel
_CELLS_PER_ROW = 16  # about as many arrays as a block holds at once


@dataclass(frozen=True)
class Surface:
    """The log-likelihood, its derivatives, and the rows' scores along directions."""

    llf: float
    gradient: Floats
    hessian: Floats
    projected: Floats


def evaluate(rows: Rows, law: Gamma, directions: Floats | None = None) -> Surface:
    """Return the log-likelihood with its derivatives. Exposure counts from birth."""
    by_exposure, by_width = rows.first_derivatives
    size = by_exposure.shape[1] + 2
    directions = np.empty((size, 0)) if directions is None else directions
    partials = np.empty((2, len(rows)))
    projected = np.empty((len(rows), directions.shape[1]))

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
        partials[:, block] = weight * a, weight * d
        projected[block] = scores.T @ directions
        return (weight * value).sum(), scores @ weight, hessian

    llf, gradient, hessian = sum_blocks(work, len(rows), _CELLS_PER_ROW)
    if rows.slopes is not None:
        hessian[:-2, :-2] += rows.slopes.curvature(*partials)
    usable = np.isfinite(llf) and np.isfinite(hessian).all()
    llf = float(llf) if usable else -np.inf
    return Surface(llf, gradient, hessian, projected)


def posterior_moments(rows: Rows, law: Gamma) -> tuple[Floats, Floats]:
    """Return each row's posterior mean and mean square of the mean-1 frailty."""
    v, level = law.variance, np.exp(law.log_level)
    shrink = 1 / (1 + v * level * rows.exposure)
    width = level * shrink * (rows.upper - rows.exposure)
    hazard = _marginal_hazard(width, v)[0]

    def moment(order: int) -> Floats:
        tilt = 1 + order * v
        dying = -np.expm1(-tilt * hazard)
        factor = np.select([rows.outcome == EXACT, hazard > 0], [tilt, dying], 1)
        return np.prod(1 + v * np.arange(order)) * shrink**order * factor

    return moment(1) / moment(0), moment(2) / moment(0)


def _marginal_hazard(x: Floats, v: float) -> tuple[Floats, ...]:
    """Return g, then its derivatives in log x and v: x, v, xx, xv and vv."""
    t = v * x
    by_x = x / (1 + t)
    by_xx, by_xv = by_x / (1 + t), -by_x * by_x
    small = t < _SERIES_BELOW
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
    g, g_a, g_v, g_aa, g_av, g_vv = _marginal_hazard(x, v)
    w = law.log_level + rows.log_width[block] - v * g
    w_a, w_v = -v * g_a, -g_a
    w_aa, w_av, w_vv = -v * g_aa, -g_aa, g_a * g_a

    f_w = (outcome == EXACT).astype(float)
    f = f_w * w
    f_v, f_ww, f_wv, f_vv = np.zeros((4, len(w)))
    if (grouped := outcome == INTERVAL).any():
        h, h_w, h_v, h_ww, h_wv, h_vv = _marginal_hazard(np.exp(w[grouped]), v)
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
