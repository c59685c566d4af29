"""The Kalman filter over sites, its smoother, and its gradient."""

import math

import numpy as np

from ....core.tables import Floats
from .compiling import helper, inlined, on_stack
from .factors import first_guess
from .records import (
    FORMS,
    GAUSSIAN,
    PROBE,
    Coefficients,
    Streams,
    Work,
)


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
def _forward(
    m: int, n: int, loading: Floats, work: Work, guess: bool
) -> tuple[float, float]:
    mean, cross = on_stack((m,)), on_stack((m,))
    cov, spare = on_stack((m, m)), on_stack((m, m))
    for i in range(m):
        mean[i] = work.means[0, i]
        for j in range(m):
            cov[i, j] = work.covs[0, i, j]
    quadratic, log_det, det = 0.0, 0.0, 1.0
    for s in range(n):
        site = work.sites[s]
        if site.step:
            move = work.moves[site.step, 0]
            for i in range(m):
                cross[i] = 0.0
                for j in range(m):
                    cross[i] += move[i, j] * mean[j]
            _multiply(m, move, cov, spare)
            _multiply(m, move, spare, cov)
            for i in range(m):
                mean[i] = cross[i]
                for j in range(i + 1):
                    cov[i, j] = cov[j, i] = cov[i, j] + work.moves[site.step, 1, i, j]
        signal, var = site.offset, 0.0
        for i in range(m):
            cross[i] = 0.0
            for j in range(m):
                cross[i] += cov[i, j] * loading[site.row, j]
            signal += loading[site.row, i] * mean[i]
            var += loading[site.row, i] * cross[i]
        if guess and site.kind != GAUSSIAN and site.kind != PROBE:
            first_guess(site, signal, max(var, 0.0))
        total = site.noise + site.precision * var
        inverse, error = 1 / total, site.center - signal
        gain = site.precision * inverse
        pull = site.slope * inverse + gain * error
        quadratic += site.slope * (site.slope * var - error) * inverse - pull * error
        det *= total
        if not 1e-100 < det < 1e100:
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
def run_filter(n: int, loading: Floats, work: Work, guess: bool) -> tuple[float, float]:
    """Run the Kalman filter; return the log integral's quadratic and determinant."""
    m = loading.shape[1]
    # A constant size lets LLVM unroll. Typed constants, here and elsewhere, keep numba
    # from compiling a function again for each literal.
    if m == 1:
        return _forward(np.int64(1), n, loading, work, guess)
    if m == 2:
        return _forward(np.int64(2), n, loading, work, guess)
    return _forward(m, n, loading, work, guess)


@inlined
def _backward(
    m: int,
    n: int,
    data: Streams,
    c: Coefficients,
    work: Work,
    gradient: Coefficients,
    with_gradient: bool,
) -> None:
    # `score` and `information` are the r and N of Durbin and Koopman.
    score, bent = on_stack((m,)), on_stack((m,))
    information, spare = on_stack((m, m)), on_stack((m, m))
    outer, move = on_stack((m, m)), on_stack((m, m))
    for i in range(m):
        score[i] = 0.0
        for j in range(m):
            information[i, j] = 0.0
    for back in range(n):
        s = np.uint64(n - 1 - back)
        site = work.sites[s]
        loading, cross, gain = c.loading[site.row], work.cross[s], site.gain
        ahead = shrink = 0.0
        for i in range(m):
            bent[i] = 0.0
            for j in range(m):
                bent[i] += information[i, j] * cross[j]
            ahead += cross[i] * score[i]
            shrink += cross[i] * bent[i]
        pull, weight = site.pull - gain * ahead, gain + gain * gain * shrink
        if with_gradient:
            site.mean, site.var = pull, 0.5 * (pull * pull - weight)
            after = s + np.uint64(1)
            for i in range(m):
                total = pull * work.means[after, i] - gain * cross[i]
                for j in range(m):
                    total += work.covs[after, i, j] * (pull * score[j] + gain * bent[j])
                gradient.loading[site.row, i] += total
        else:
            site.mean = site.prior_mean + ahead + site.prior_var * pull
            site.var = max(site.kept * (site.prior_var - site.kept * shrink), 0.0)
        for i in range(m):
            score[i] += loading[i] * pull
            bent[i] = gain * bent[i] - 0.5 * weight * loading[i]
        for i in range(m):
            for j in range(m):
                information[i, j] -= bent[i] * loading[j] + loading[i] * bent[j]
        if not site.step:
            continue

        for i in range(m):
            for j in range(m):
                move[i, j] = work.moves[site.step, 0, j, i]
        if with_gradient:
            forms = work.forms[site.step]
            _multiply(m, work.moves[site.step, 0], work.covs[s], spare)
            for i in range(m):
                for j in range(m):
                    outer[i, j] = score[i] * score[j] - information[i, j]
            for i in range(m):
                for j in range(m):
                    by_move, by_noise = score[i] * work.means[s, j], 0.5 * outer[i, j]
                    for k in range(m):
                        by_move += outer[i, k] * spare[j, k]
                    a, b = data.forms[0, i, j], data.forms[1, i, j]
                    gradient.transition[i, j] += by_move * forms[0, a]
                    gradient.state_cov[i, j] += by_noise * forms[0, b]
                    if a > FORMS:
                        by_rate = by_move * c.transition[i, j] * forms[1, a]
                        gradient.rates[(a - 1) // FORMS] += by_rate
                    if b > FORMS:
                        by_rate = by_noise * c.state_cov[i, j] * forms[1, b]
                        gradient.rates[(b - 1) // FORMS] += by_rate
        for i in range(m):
            bent[i] = 0.0
            for j in range(m):
                bent[i] += move[i, j] * score[j]
        _multiply(m, move, information, spare)
        _multiply(m, move, spare, information)
        for i in range(m):
            score[i] = bent[i]
    if with_gradient:
        for i in range(m):
            gradient.initial_mean[i] += score[i]
            for j in range(m):
                by_cov = 0.5 * (score[i] * score[j] - information[i, j])
                gradient.initial_cov[i, j] += by_cov


@helper
def smooth(n: int, data: Streams, c: Coefficients, work: Work) -> None:
    """Give each filtered site the mean and variance of its signal, given all sites."""
    m, plain = len(c.initial_mean), np.bool_(False)
    if m == 1:
        _backward(np.int64(1), n, data, c, work, c, plain)
    elif m == 2:
        _backward(np.int64(2), n, data, c, work, c, plain)
    else:
        _backward(m, n, data, c, work, c, plain)


@helper
def differentiate(
    n: int, subject: int, data: Streams, c: Coefficients, work: Work, out: Coefficients
) -> None:
    """Add the gradient of the filtered log integral to `out`.

    The sites' `mean` and `var` are left holding derivatives by offset and by noise.
    """
    m, markers = len(c.initial_mean), len(c.scale)
    if m == 2:
        _backward(np.int64(2), n, data, c, work, out, np.bool_(True))
    else:
        _backward(m, n, data, c, work, out, np.bool_(True))
    for s in range(n):
        site = work.sites[s]
        if site.row < markers:
            out.scale[site.row] += site.var if site.kind == GAUSSIAN else site.by_extra
            for j in range(c.trend.shape[1]):
                out.trend[site.row, j] += site.mean * data.obs_design[site.source, j]
        else:
            cause = site.row - markers
            for j in range(c.hazard.shape[1]):
                out.hazard[cause, j] += site.mean * data.node_design[site.source, j]
            for j in range(c.covariate.shape[1]):
                out.covariate[cause, j] += site.mean * data.covariates[subject, j]
