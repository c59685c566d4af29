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
from .compiling import clear, helper, inlined, on_stack
from .factors import GAUSSIAN, first_guess, is_approximated
from .records import NOISE, TRANSITION, Work
from .rows import (
    BACKWARD,
    FEW,
    FORWARD,
    add_square,
    add_to,
    combine,
    copy,
    inner,
    mix,
    move_vector,
    multiply,
    subtract_products,
    symmetrize,
    transpose,
    width,
)

_ONE, _TWO = np.int64(1), np.int64(2)


@inlined
def _carry(
    m: int,
    move: Floats,
    links: Any,
    backward: bool,
    vector: Floats,
    matrix: Floats,
    spare: Floats,
) -> None:
    """Move a vector and a symmetric matrix over a gap."""
    move_vector(m, move, links, backward, vector)
    multiply(m, move, links, backward, matrix, spare)
    transpose(m, spare, matrix)
    multiply(m, move, links, backward, matrix, spare)
    symmetrize(m, spare, matrix)


@inlined
def _forward(m: int, start: Any, stop: Any, work: Work, guess: bool) -> Any:
    w, links = width(m), work.entries[: work.outline[0].links]
    mean, cross = on_stack((w,)), on_stack((w,))
    cov, spare = on_stack((w, w)), on_stack((w, w))
    clear(cov[m:], w - m)
    clear(spare[m:], w - m)
    copy(m, work.means[start], mean)
    for i in range(m):
        copy(m, work.covs[start, i], cov[i])
    quadratic, log_det, det = 0.0, 0.0, 1.0
    for s in range(start, stop):
        site = work.sites[s]
        if site.step:  # predict the state
            move = work.moves[site.step]
            _carry(m, move[TRANSITION], links, FORWARD, mean, cov, spare)
            for i in range(m):
                add_to(m, cov[i], 1.0, move[NOISE, i])

        loading = work.loadings[site.loading]  # predict the signal
        combine(m, loading, cov, cross)
        signal, var = site.offset + inner(m, loading, mean), inner(m, loading, cross)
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
        copy(m, cross, work.cross[s])
        add_to(m, mean, pull, cross)
        add_square(m, cov, -gain, cross)
        after = s + np.uint64(1)
        if site.needs_state or after == stop:
            copy(m, mean, work.means[after])
            for i in range(m):
                copy(m, cov[i], work.covs[after, i])
    return 0.5 * quadratic, -0.5 * (log_det + math.log(det))


@helper
def _filter(start: Any, stop: Any, work: Work, guess: bool) -> tuple[float, float]:
    m = work.covs.shape[1]
    if m > FEW:
        return _forward(m, start, stop, work, guess)
    if m == 2:
        return _forward(_TWO, start, stop, work, guess)
    return _forward(_ONE, start, stop, work, guess)


@inlined
def settle(work: Work) -> None:
    """Filter the settled sites, which the other passes then start from."""
    outline = work.outline[0]
    outline.quadratic, outline.log_det = _filter(
        np.uint64(0), np.uint64(outline.settled), work, np.False_
    )


@inlined
def run_filter(n: int, work: Work, guess: bool) -> tuple[float, float]:
    """Run the Kalman filter; return the log integral's quadratic and determinant.

    With `guess`, each non-Gaussian factor gets its first pseudo-observation on the way.
    """
    outline = work.outline[0]
    quadratic, log_det = _filter(np.uint64(outline.settled), np.uint64(n), work, guess)
    return outline.quadratic + quadratic, outline.log_det + log_det


@inlined
def _differentiate_loading(
    m: int, s: Any, pull: float, score: Floats, bent: Floats, work: Work
) -> None:
    """Add the derivatives by the loading of site `s`."""
    site, after = work.sites[s], s + np.uint64(1)
    weights, by_loading = on_stack((width(m),)), work.by_loading[site.loading]
    clear(weights, width(m))
    add_to(m, weights, pull, score)
    add_to(m, weights, site.gain, bent)
    add_to(m, by_loading, pull, work.means[after])
    add_to(m, by_loading, -site.gain, work.cross[s])
    for i in range(m):
        by_loading[i] += inner(m, work.covs[after, i], weights)


@inlined
def _differentiate_cov(m: int, score: Floats, information: Floats, out: Floats) -> None:
    """Add the derivatives by a covariance of the state."""
    for i in range(m):
        add_to(m, out[i], 0.5 * score[i], score)
        add_to(m, out[i], -0.5, information[i])


@inlined
def _differentiate_transition(
    m: int, s: Any, score: Floats, information: Floats, work: Work, spare: Floats
) -> None:
    """Add the derivatives by the transition that leads to site `s`."""
    step, links = work.sites[s].step, work.entries[: work.outline[0].links]
    multiply(m, work.moves[step, TRANSITION], links, FORWARD, work.covs[s], spare)
    smoothed, shrunk = on_stack((width(m),)), on_stack((width(m),))
    combine(m, score, spare, smoothed)
    add_to(m, smoothed, 1.0, work.means[s])
    for i in range(m):
        combine(m, information[i], spare, shrunk)
        add_to(m, work.by_moves[step, TRANSITION, i], score[i], smoothed)
        add_to(m, work.by_moves[step, TRANSITION, i], -1.0, shrunk)


@inlined
def _backward(m: int, n: int, work: Work, differentiating: bool) -> None:
    w, outline = width(m), work.outline[0]
    links, settled = work.entries[: outline.links], outline.settled
    score, bent = on_stack((w,)), on_stack((w,))
    information, spare = on_stack((w, w)), on_stack((w, w))
    clear(score, w)
    clear(information, w)
    clear(spare[m:], w - m)
    for back in range(n if differentiating else n - settled):
        s = np.uint64(n - 1 - back)
        site, cross = work.sites[s], work.cross[s]
        # What later sites add to the signal's mean, and take from its variance.
        combine(m, cross, information, bent)
        ahead, shrink = inner(m, cross, score), inner(m, cross, bent)
        gain = site.gain
        pull, weight = site.pull - gain * ahead, gain + gain * gain * shrink  # u and D
        if differentiating:
            site.by_offset = pull
            if site.kind == GAUSSIAN:
                site.by_scale += 0.5 * (pull * pull - weight)
            if site.needs_state:
                _differentiate_loading(m, s, pull, score, bent, work)
        else:
            site.mean = site.prior_mean + ahead + site.prior_var * pull
            site.var = max(site.kept * (site.prior_var - site.kept * shrink), 0.0)

        loading = work.loadings[site.loading]  # go back over the site
        add_to(m, score, pull, loading)
        mix(m, bent, gain, -0.5 * weight, loading)
        subtract_products(m, information, bent, loading)

        if site.step:  # and over the gap before it
            if differentiating and outline.noise_varies:
                by_noise = work.by_moves[site.step, NOISE]
                _differentiate_cov(m, score, information, by_noise)
            if differentiating and outline.transition_varies:
                _differentiate_transition(m, s, score, information, work, spare)
            move = work.moves[site.step, TRANSITION]
            _carry(m, move, links, BACKWARD, score, information, spare)
        if differentiating and s == settled:
            for i in range(m):
                add_to(m, information[i], -1.0, work.score_cov[i])
    if differentiating:
        _differentiate_cov(m, score, information, work.by_start)
        copy(m, score, work.by_start[m])


@helper
def _pass_backward(n: int, work: Work, differentiating: bool) -> None:
    m = work.covs.shape[1]
    if m > FEW:
        _backward(m, n, work, differentiating)
    elif m == 2:
        _backward(_TWO, n, work, differentiating)
    else:
        _backward(_ONE, n, work, differentiating)


@inlined
def smooth(n: int, work: Work) -> None:
    """Give each site after the settled ones its signal's law, given all sites."""
    _pass_backward(n, work, np.False_)


@inlined
def differentiate(n: int, work: Work) -> None:
    """Add to `work` the derivatives of the filtered log integral that a job needs."""
    _pass_backward(n, work, np.True_)
