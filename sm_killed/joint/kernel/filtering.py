"""The Kalman filter over sites, its smoother, and its gradient.

Sites are taken one at a time, as in the univariate treatment of Durbin and Koopman
(2012, section 6.4). `score` and `information` are their r and N.

Each pass is compiled for one state, two states and any number, since a constant size
lets LLVM unroll the loops. The constants are typed, here and elsewhere, to keep numba
from compiling a function again for each literal.
"""

import math
from typing import Any

import numpy as np

from ...core.tables import Floats
from .compiling import helper, inlined, on_stack
from .factors import GAUSSIAN, first_guess, is_approximated
from .records import Coefficients, Ledger, Work


@inlined
def _multiply(m: int, left: Floats, right: Floats, out: Floats) -> None:
    """Set ``out = (left @ right).T``, skipping a large `left`'s many zeros."""
    for i in range(m):
        for j in range(m):
            out[j, i] = 0.0
        for k in range(m):
            if m <= 3 or left[i, k] != 0:
                for j in range(m):
                    out[j, i] += left[i, k] * right[k, j]


@inlined
def _carry(m: int, move: Floats, vector: Floats, matrix: Floats) -> None:
    """Set ``vector = move @ vector`` and ``matrix = move @ matrix @ move.T``."""
    moved, spare = on_stack((m,)), on_stack((m, m))
    for i in range(m):
        moved[i] = 0.0
        for j in range(m):
            moved[i] += move[i, j] * vector[j]
    _multiply(m, move, matrix, spare)
    _multiply(m, move, spare, matrix)
    for i in range(m):
        vector[i] = moved[i]


@inlined
def _forward(m: int, n: int, work: Work, guess: bool) -> tuple[float, float]:
    mean, cross, cov = on_stack((m,)), on_stack((m,)), on_stack((m, m))
    for i in range(m):
        mean[i] = work.means[0, i]
        for j in range(m):
            cov[i, j] = work.covs[0, i, j]
    quadratic, log_det, det = 0.0, 0.0, 1.0
    for s in range(n):
        site = work.sites[s]
        if site.step:  # predict the state
            _carry(m, work.moves[site.step, 0], mean, cov)
            for i in range(m):
                for j in range(i + 1):
                    cov[i, j] = cov[j, i] = cov[i, j] + work.moves[site.step, 1, i, j]

        signal, var = site.offset, 0.0  # predict the signal
        for i in range(m):
            cross[i] = 0.0
            for j in range(m):
                cross[i] += cov[i, j] * work.loadings[site.loading, j]
            signal += work.loadings[site.loading, i] * mean[i]
            var += work.loadings[site.loading, i] * cross[i]
        if guess and is_approximated(site.kind):
            first_guess(site, signal, max(var, 0.0))

        total = site.noise + site.precision * var  # update on the site
        inverse, error = 1 / total, site.center - signal
        gain = site.precision * inverse
        pull = site.slope * inverse + gain * error
        quadratic += site.slope * (site.slope * var - error) * inverse - pull * error
        det *= total
        if not 1e-100 < det < 1e100:  # a log for each site would take most of the time
            log_det, det = log_det + math.log(det), 1.0
        site.prior_mean, site.prior_var = signal, var
        site.gain, site.pull, site.kept = gain, pull, site.noise * inverse
        for i in range(m):
            work.cross[s, i] = cross[i]
            mean[i] += cross[i] * pull
            work.means[s + 1, i] = mean[i]
            for j in range(m):
                cov[i, j] -= cross[i] * cross[j] * gain
                work.covs[s + 1, i, j] = cov[i, j]
    return 0.5 * quadratic, -0.5 * (log_det + math.log(det))


@helper
def run_filter(n: int, work: Work, guess: bool) -> tuple[float, float]:
    """Run the Kalman filter; return the log integral's quadratic and determinant.

    With `guess`, each non-Gaussian factor gets its first pseudo-observation on the way.
    """
    m = work.loadings.shape[1]
    if m == 1:
        return _forward(np.int64(1), n, work, guess)
    if m == 2:
        return _forward(np.int64(2), n, work, guess)
    return _forward(m, n, work, guess)


@inlined
def _clear(m: int, score: Floats, information: Floats) -> None:
    for i in range(m):
        score[i] = 0.0
        for j in range(m):
            information[i, j] = 0.0


@inlined
def _look_ahead(
    m: int, cross: Floats, score: Floats, information: Floats, bent: Floats
) -> tuple[float, float]:
    """Return what later sites add to a signal's mean, and take from its variance.

    `bent` is set to ``information @ cross``.
    """
    ahead = shrink = 0.0
    for i in range(m):
        bent[i] = 0.0
        for j in range(m):
            bent[i] += information[i, j] * cross[j]
        ahead += cross[i] * score[i]
        shrink += cross[i] * bent[i]
    return ahead, shrink


@inlined
def _back_over_site(
    m: int,
    loading: Floats,
    gain: float,
    pull: float,
    weight: float,
    bent: Floats,
    score: Floats,
    information: Floats,
) -> None:
    """Add a site to the score and information. `pull` and `weight` are its u and D."""
    for i in range(m):
        score[i] += loading[i] * pull
        bent[i] = gain * bent[i] - 0.5 * weight * loading[i]
    for i in range(m):
        for j in range(m):
            information[i, j] -= bent[i] * loading[j] + loading[i] * bent[j]


@inlined
def _back_over_gap(m: int, move: Floats, score: Floats, information: Floats) -> None:
    transposed = on_stack((m, m))
    for i in range(m):
        for j in range(m):
            transposed[i, j] = move[j, i]
    _carry(m, transposed, score, information)


@inlined
def _smooth(m: int, n: int, work: Work) -> None:
    score, bent, information = on_stack((m,)), on_stack((m,)), on_stack((m, m))
    _clear(m, score, information)
    for back in range(n):
        s = np.uint64(n - 1 - back)
        site = work.sites[s]
        ahead, shrink = _look_ahead(m, work.cross[s], score, information, bent)
        gain = site.gain
        pull, weight = site.pull - gain * ahead, gain + gain * gain * shrink
        site.mean = site.prior_mean + ahead + site.prior_var * pull
        site.var = max(site.kept * (site.prior_var - site.kept * shrink), 0.0)
        _back_over_site(
            m, work.loadings[site.loading], gain, pull, weight, bent, score, information
        )
        if site.step:
            _back_over_gap(m, work.moves[site.step, 0], score, information)


@helper
def smooth(n: int, work: Work) -> None:
    """Give each filtered site the mean and variance of its signal, given all sites."""
    m = work.loadings.shape[1]
    if m == 1:
        _smooth(np.int64(1), n, work)
    elif m == 2:
        _smooth(np.int64(2), n, work)
    else:
        _smooth(m, n, work)


@inlined
def _differentiate_gap(
    m: int,
    s: Any,
    score: Floats,
    information: Floats,
    work: Work,
    by_move: Floats,
    by_noise: Floats,
) -> None:
    """Add the derivatives by the transition and the noise that lead to site `s`."""
    outer, moved_cov = on_stack((m, m)), on_stack((m, m))
    _multiply(m, work.moves[work.sites[s].step, 0], work.covs[s], moved_cov)
    for i in range(m):
        for j in range(m):
            outer[i, j] = score[i] * score[j] - information[i, j]
    for i in range(m):
        for j in range(m):
            total = score[i] * work.means[s, j]
            for k in range(m):
                total += outer[i, k] * moved_cov[j, k]
            by_move[i, j] += total
            by_noise[i, j] += 0.5 * outer[i, j]


@inlined
def _differentiate(
    m: int,
    n: int,
    work: Work,
    ledger: Ledger,
    gradient: Coefficients,
) -> None:
    score, bent, information = on_stack((m,)), on_stack((m,)), on_stack((m, m))
    _clear(m, score, information)
    for back in range(n):
        s, after = np.uint64(n - 1 - back), np.uint64(n - back)
        site, cross = work.sites[s], work.cross[s]
        ahead, shrink = _look_ahead(m, cross, score, information, bent)
        gain = site.gain
        pull, weight = site.pull - gain * ahead, gain + gain * gain * shrink
        by_variance = 0.5 * (pull * pull - weight)
        ledger.by_offset[s] += pull
        ledger.by_scale[s] += (
            by_variance if site.kind == GAUSSIAN else site.by_dispersion
        )
        for i in range(m):
            total = pull * work.means[after, i] - gain * cross[i]
            for j in range(m):
                total += work.covs[after, i, j] * (pull * score[j] + gain * bent[j])
            ledger.by_loading[site.loading, i] += total
        _back_over_site(
            m, work.loadings[site.loading], gain, pull, weight, bent, score, information
        )
        if site.step:
            by_move, by_noise = (
                ledger.by_moves[site.step, 0],
                ledger.by_moves[site.step, 1],
            )
            _differentiate_gap(m, s, score, information, work, by_move, by_noise)
            _back_over_gap(m, work.moves[site.step, 0], score, information)
    for i in range(m):
        gradient.initial_mean[i] += score[i]
        for j in range(m):
            gradient.initial_cov[i, j] += 0.5 * (
                score[i] * score[j] - information[i, j]
            )


@helper
def differentiate(
    n: int,
    work: Work,
    ledger: Ledger,
    gradient: Coefficients,
) -> None:
    """Add the gradient of the filtered log integral.

    That by the state's first law goes to `gradient`. That by each transition, and by
    each site's offset, scale and loading, goes to `ledger`.
    """
    m = work.loadings.shape[1]
    if m == 1:
        _differentiate(np.int64(1), n, work, ledger, gradient)
    elif m == 2:
        _differentiate(np.int64(2), n, work, ledger, gradient)
    else:
        _differentiate(m, n, work, ledger, gradient)
