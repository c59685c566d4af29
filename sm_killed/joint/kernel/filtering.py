"""The Kalman filter over sites, its smoother, and its gradient.

Sites are taken one at a time, as in the univariate treatment of Durbin and Koopman
(2012, section 6.4). `score` and `information` are their r and N.

Each pass is compiled apart for the commonest numbers of states, since a constant size
lets LLVM unroll the loops. The constants are typed, here and elsewhere, to keep numba
from compiling a function again for each literal.
"""

import math

import numpy as np

from ...core.tables import Floats
from .compiling import clear, helper, inlined, on_stack, rarely
from .factors import GAUSSIAN, first_guess, is_approximated
from .moving import BACKWARD, FORWARD, carry
from .records import NOISE, TRANSITION, Work
from .rows import FEW, add_products, add_square, add_to, combine, copy, inner, width

_ONE, _TWO, _FOUR, _SIX = map(np.int64, (1, 2, 4, 6))


@inlined
def _forward(
    m: int, start: int, stop: int, work: Work, guess: bool
) -> tuple[float, float]:
    w = width(m)
    mean, cross, cov = on_stack((w,)), on_stack((w,)), on_stack((m, w))
    copy(m, work.means[start], mean)
    for i in range(m):
        copy(m, work.covs[start, i], cov[i])
    quadratic, log_det, det = 0.0, 0.0, 1.0
    for s in range(start, stop):
        site = work.sites[s]
        if site.step:  # predict the state
            carry(m, work, site.step, FORWARD, mean, cov)
            for i in range(m):
                add_to(m, cov[i], 1.0, work.moves[site.step, NOISE, i])

        loading = work.loadings[site.loading]  # predict the signal
        combine(m, loading, cov, cross)
        signal, var = site.offset + inner(m, loading, mean), inner(m, loading, cross)
        if rarely(guess) and is_approximated(site.kind):
            first_guess(site, signal, max(var, 0.0))

        total = site.noise + site.precision * var  # update on the site
        inverse, error = 1 / total, site.center - signal
        gain = site.precision / total  # the next site waits on it, so not by `inverse`
        pull = site.slope * inverse + gain * error
        quadratic += site.slope * (site.slope * var - error) * inverse - pull * error
        site.prior_mean, site.prior_var = signal, var
        site.gain, site.pull, site.kept = gain, pull, site.noise * inverse
        copy(m, cross, work.cross[s])
        add_to(m, mean, pull, cross)
        add_square(m, cov, -gain, cross)
        after = s + 1
        if site.needs_state or after == stop:
            copy(m, mean, work.means[after])
            for i in range(m):
                copy(m, cov[i], work.covs[after, i])
        det *= total
        if rarely(not 1e-100 < det < 1e100):  # a log for each site would be slow
            log_det, det = log_det + math.log(det), 1.0
    return 0.5 * quadratic, -0.5 * (log_det + math.log(det))


@helper
def _filter(start: int, stop: int, work: Work, guess: bool) -> tuple[float, float]:
    m = work.covs.shape[1]
    if m == 6:
        return _forward(_SIX, start, stop, work, guess)
    if m == 4:
        return _forward(_FOUR, start, stop, work, guess)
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
        np.int64(0), outline.settled, work, np.False_
    )


@inlined
def run_filter(n: int, work: Work, guess: bool) -> tuple[float, float]:
    """Run the Kalman filter; return the log integral's quadratic and determinant.

    With `guess`, each non-Gaussian factor gets its first pseudo-observation on the way.
    """
    outline = work.outline[0]
    quadratic, log_det = _filter(outline.settled, n, work, guess)
    return outline.quadratic + quadratic, outline.log_det + log_det


@inlined
def _differentiate_loading(
    m: int, s: int, pull: float, score: Floats, bent: Floats, work: Work
) -> None:
    """Add the derivatives by the loading of site `s`."""
    site, after = work.sites[s], s + 1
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
    m: int, s: int, score: Floats, information: Floats, work: Work
) -> None:
    """Add the derivatives by the transition that leads to site `s`."""
    step, w = work.sites[s].step, width(m)
    smoothed, shrunk, moved_cov = on_stack((w,)), on_stack((w,)), on_stack((m, w))
    for i in range(m):
        combine(m, work.moves[step, TRANSITION, i], work.covs[s], moved_cov[i])
    combine(m, score, moved_cov, smoothed)
    add_to(m, smoothed, 1.0, work.means[s])
    for i in range(m):
        combine(m, information[i], moved_cov, shrunk)
        add_to(m, work.by_moves[step, TRANSITION, i], score[i], smoothed)
        add_to(m, work.by_moves[step, TRANSITION, i], -1.0, shrunk)


@inlined
def _backward(m: int, n: int, work: Work, differentiating: bool) -> None:
    w, outline = width(m), work.outline[0]
    score, bent, information = on_stack((w,)), on_stack((w,)), on_stack((m, w))
    clear(score, w)
    clear(information, m)
    settled = outline.settled
    for back in range(n if differentiating else n - settled):
        s = n - 1 - back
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
        add_products(m, information, weight, -gain, loading, bent)

        if site.step:  # and over the gap before it
            if differentiating and outline.noise_varies:
                by_noise = work.by_moves[site.step, NOISE]
                _differentiate_cov(m, score, information, by_noise)
            if differentiating and outline.transition_varies:
                _differentiate_transition(m, s, score, information, work)
            carry(m, work, site.step, BACKWARD, score, information)
        if differentiating and s == settled:
            for i in range(m):
                add_to(m, information[i], -1.0, work.score_cov[i])
    if differentiating:
        _differentiate_cov(m, score, information, work.by_start)
        copy(m, score, work.by_start[m])


@helper
def _pass_backward(n: int, work: Work, differentiating: bool) -> None:
    m = work.covs.shape[1]
    if m == 6:
        _backward(_SIX, n, work, differentiating)
    elif m == 4:
        _backward(_FOUR, n, work, differentiating)
    elif m > FEW:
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
