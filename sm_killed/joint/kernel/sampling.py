"""Importance sampling from the variational Gaussian law, in antithetic pairs.

Where that law fits badly, a share of the draws come from a wider one, which tames the
weights (a defensive mixture; Hesterberg, 1995). Where it fits well, its known moments
serve as control variates. `trust`, from 0 to 1, says how well it fits.
"""

import math
from typing import Any

import numpy as np

from ...core.tables import Floats
from .compiling import (
    add,
    clear,
    dot,
    exp,
    fill,
    helper,
    inlined,
    square_root,
    vectorized,
)
from .factors import GAUSSIAN, MOST_LOG_RATE, POISSON, PROBE, factor, has_dispersion
from .filtering import run_filter
from .records import Draws, Job, Work, scratch_array

MAX_LANES = 64
# The share of the draws that come from the wide law, and the most that it takes off the
# pseudo-observations' precision. Batches come in fours, so the share is exact.
_WIDE_SHARE, _MOST_WIDENING = 0.25, 0.75

# The rows of `Draws.statistics` and the columns of `Draws.sums`, for a factor,
_SLOPE, _CURVATURE, _BY_DISPERSION, _DEVIATION = range(4)
# and for a probe. Both are of its deviation.
_SQUARE, _EXPONENTIAL = range(2)
# The laws of `Draws.sums`.
_TRUE_LAW, _GAUSSIAN_LAW = range(2)


def allocate_draws(n: int, m: int, steps: int, pairs: int) -> Draws:
    """Return scratch space for sampling `n` sites, with `m` states."""
    lanes = min(pairs // 4, MAX_LANES)
    return Draws(
        roots=scratch_array((steps, m, m)),
        precisions=scratch_array(n),
        state=scratch_array((m, lanes)),
        spare=scratch_array((m, lanes)),
        last_state=scratch_array((m, lanes)),
        signals=scratch_array((n, lanes)),
        statistics=scratch_array((n, 2, 3, lanes)),
        true_weights=scratch_array((2, lanes)),
        gaussian_weights=scratch_array(lanes),
        signed_roots=scratch_array((2, lanes)),
        linear=scratch_array(lanes),
        square=scratch_array(lanes),
        sums=scratch_array((n, 2, 4)),
        slope_sketch=scratch_array((n, lanes)),
        signal_sketch=scratch_array((n, lanes)),
        unit_sketch=scratch_array(lanes),
    )


@inlined
def _next_normals(normals: Floats, lanes: int, seed: Any) -> tuple[Floats, Any]:
    """Return a stretch of the fixed pool of normals, and the next seed."""
    seed = seed * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    place = np.int64(seed >> np.uint64(48))
    return normals[place : place + lanes], seed


@helper
def _transform(matrix: Floats, source: Floats, out: Floats, transpose: bool) -> None:
    for i in range(len(matrix)):
        fill(out[i], matrix[i, i], source[i])
        for j in range(len(matrix)):
            if j != i:
                add(out[i], matrix[j, i] if transpose else matrix[i, j], source[j])


@helper
def _simulate(n: int, work: Work, draws: Draws, normals: Floats, seed: Any) -> Any:
    """Draw the signals' deviations from their smoothed means (thesis, Algorithm 8).

    A simulated series less its own smoothed mean needs only the filter's gains: its
    filtering errors run forward, and their smoothing backward. Returns the next seed.
    """
    m, lanes = draws.state.shape
    pulls = draws.statistics  # free until the draws are weighed
    error, spare = draws.state, draws.spare
    clear(error, m)
    for s in range(-1, n):  # -1 is the start
        step = work.sites[s].step if s >= 0 else 0
        if step:
            _transform(work.moves[step, 0], error, spare, np.bool_(False))
            error, spare = spare, error
        if step or s < 0:
            for j in range(m):
                noise, seed = _next_normals(normals, lanes, seed)
                for i in range(j, m):
                    add(error[i], draws.roots[step, i, j], noise)
        if s < 0:
            continue
        site, signal, pull = work.sites[s], draws.signals[s], pulls[s, 0, 0]
        fill(signal, work.loadings[site.loading, 0], error[0])
        for i in range(1, m):
            add(signal, work.loadings[site.loading, i], error[i])
        noise, seed = _next_normals(normals, lanes, seed)
        fill(pull, site.gain, signal)
        add(pull, math.sqrt(site.gain * site.kept), noise)
        for i in range(m):
            add(error[i], -work.cross[s, i], pull)
    for i in range(m):
        fill(draws.last_state[i], 1.0, error[i])

    score = error
    clear(score, m)
    for s in range(n - 1, -1, -1):
        site, signal, pull = work.sites[s], draws.signals[s], pulls[s, 0, 0]
        for i in range(m):
            add(pull, -site.gain * work.cross[s, i], score[i])
        for i in range(m):
            add(score[i], work.loadings[site.loading, i], pull)
        if site.kind != GAUSSIAN:
            for i in range(m):
                add(signal, -work.cross[s, i], score[i])
        if site.step:
            _transform(work.moves[site.step, 0], score, spare, np.bool_(True))
            score, spare = spare, score
    return seed


@vectorized
def _evaluate(site: Any, z: Floats, sign: float, logs: Floats, out: Floats) -> None:
    """Add a site's log factor at drawn deviations to `logs`; keep its statistics."""
    center, y = site.center, site.value
    if site.kind == PROBE:
        squares, exponentials = out[_SQUARE], out[_EXPONENTIAL]
        for i in range(len(z)):
            squares[i], exponentials[i] = z[i] * z[i], exp(sign * z[i])
        return
    slopes, curvatures = out[_SLOPE], out[_CURVATURE]
    if site.kind == POISSON:  # written out, so that it vectorizes
        for i in range(len(z)):
            s = center + sign * z[i]
            curvatures[i] = rate = exp(min(s, MOST_LOG_RATE))
            slopes[i] = y - rate
            logs[i] += y * s - rate
        return
    for i in range(len(z)):
        log, slopes[i], curvatures[i], out[_BY_DISPERSION, i] = factor(
            site.kind, y, site.parameter, center + sign * z[i]
        )
        logs[i] += log


@helper
def _weigh(n: int, work: Work, draws: Draws, widening: float, log_ratio: float) -> None:
    """Weigh one batch of draws against the mixture of the narrow and the wide law.

    The true weights are left as logs. Neither kind includes the narrow law's log
    integral, which exceeds the wide one's by `log_ratio`.
    """
    logs, linear, square = draws.true_weights, draws.linear, draws.square
    for i in range(len(linear)):
        logs[0, i] = logs[1, i] = linear[i] = square[i] = 0.0
    for s in range(n):
        site, z = work.sites[s], draws.signals[s]
        if site.kind == GAUSSIAN:
            continue
        _evaluate(site, z, 1.0, logs[0], draws.statistics[s, 0])
        _evaluate(site, z, -1.0, logs[1], draws.statistics[s, 1])
        if site.kind != PROBE:
            add(linear, site.slope, z)
            half = 0.5 * draws.precisions[s]
            for i in range(len(z)):
                square[i] += half * z[i] * z[i]
    for i in range(len(linear)):
        wide = exp(widening * square[i] + log_ratio)
        mixture = 1 - _WIDE_SHARE + _WIDE_SHARE * wide
        common = square[i] - math.log(mixture)
        logs[0, i] += common - linear[i]
        logs[1, i] += common + linear[i]
        draws.gaussian_weights[i] = 1 / mixture


@inlined
def _exponentiate(draws: Draws, level: float, normals: Floats, seed: Any) -> Any:
    """Turn log weights into weights, relative to `level`; return the next seed."""
    weights = draws.true_weights
    for side in range(2):
        signs, seed = _next_normals(normals, weights.shape[1], seed)
        for i in range(len(signs)):
            weight = weights[side, i] = exp(min(weights[side, i] - level, 300.0))
            draws.signed_roots[side, i] = math.copysign(math.sqrt(weight), signs[i])
    return seed


@inlined
def _keep(mean: Floats, draws: Draws, kept: Floats) -> None:
    """Write out one batch's last states and their two weights."""
    m, lanes = draws.last_state.shape
    for side in range(2):
        for i in range(lanes):
            draw = kept[side * lanes + i]
            for k in range(m):
                draw[k] = mean[k] + (1 - 2 * side) * draws.last_state[k, i]
            draw[m], draw[m + 1] = (
                draws.true_weights[side, i],
                draws.gaussian_weights[i],
            )


@helper
def _accumulate(n: int, work: Work, draws: Draws, sketching: bool) -> None:
    """Add one weighted batch to the sites' sums, and to the sketches."""
    for s in range(n):
        site, z = work.sites[s], draws.signals[s]
        if site.kind == GAUSSIAN:
            continue
        for side in range(2):
            sign, statistics = 1.0 - 2 * side, draws.statistics[s, side]
            for law in range(2):
                weights = (
                    draws.true_weights[side]
                    if law == _TRUE_LAW
                    else draws.gaussian_weights
                )
                draws.sums[s, law, _DEVIATION] += sign * dot(weights, z)
                for k in range(3 if has_dispersion(site.kind) else 2):
                    draws.sums[s, law, k] += dot(weights, statistics[k])
            if sketching:
                roots, slopes = draws.signed_roots[side], statistics[_SLOPE]
                of_slope, of_signal = draws.slope_sketch[s], draws.signal_sketch[s]
                for i in range(len(z)):
                    of_slope[i] += roots[i] * slopes[i]
                    of_signal[i] += roots[i] * sign * z[i]
    for side in range(2):
        add(draws.unit_sketch, 1.0, draws.signed_roots[side])


@helper
def _propose(n: int, factors: int, work: Work, draws: Draws, share: float) -> float:
    """Filter with a share of each precision; return the log integral."""
    for f in range(factors):
        s = work.approximated[f]
        work.sites[s].precision = share * draws.precisions[s]
    quadratic, log_det = run_filter(n, work, np.bool_(False))
    return quadratic + log_det


@inlined
def _begin(n: int, factors: int, steps: int, work: Work, draws: Draws) -> None:
    """Factor the noise, center the pseudo-observations, and clear the sums."""
    square_root(work.covs[0], draws.roots[0])
    for step in range(1, steps + 1):
        square_root(work.moves[step, 1], draws.roots[step])
    for f in range(factors):
        s = work.approximated[f]
        site = work.sites[s]
        site.slope -= site.precision * (site.mean - site.center)
        site.center, draws.precisions[s] = site.mean, site.precision
    clear(draws.sums, n)
    clear(draws.slope_sketch, n)
    clear(draws.signal_sketch, n)
    clear(draws.unit_sketch, len(draws.unit_sketch))


@inlined
def _correct_probe(site: Any, means: Floats, trust: float, out: Floats) -> None:
    """Write a probe's mean, variance and log E exp under the true law."""
    growth = means[_EXPONENTIAL] + trust * exp(0.5 * site.var)
    out[0] = site.mean + means[_DEVIATION]
    out[1] = max(means[_SQUARE] + trust * site.var - means[_DEVIATION] ** 2, 0.0)
    out[2] = site.mean + math.log(max(growth, 1e-300))


@inlined
def _correct_factor(
    s: int, site: Any, means: Floats, trust: float, total: float, draws: Draws
) -> None:
    """Move a pseudo-observation to the true law's expected slope and curvature.

    Its sketch becomes what it misses of each draw's slope, summed with random signs.
    """
    site.target_slope = means[_SLOPE] + trust * site.target_slope
    site.precision = max(means[_CURVATURE] + trust * site.target_precision, 0.0)
    site.by_dispersion = means[_BY_DISPERSION] + trust * site.by_dispersion
    site.center += means[_DEVIATION]
    missed = draws.slope_sketch[s]
    lanes, average = len(missed), 0.0
    add(missed, site.precision, draws.signal_sketch[s])
    at_mean = site.target_slope + site.precision * means[_DEVIATION]
    add(missed, -at_mean, draws.unit_sketch)
    for i in range(lanes):
        average += missed[i] / lanes
    for i in range(lanes):
        missed[i] = (missed[i] - average) * lanes / math.sqrt(total * (lanes - 1))


@helper
def sample(
    counts: tuple[int, ...],
    work: Work,
    draws: Draws,
    job: Job,
    seed: Any,
    trust: float,
    kept: Floats,
    probes: Floats,
) -> tuple[float, float]:
    """Estimate the log integral and its variance (thesis, Algorithm 7).

    Where the job asks, the pseudo-observations and `probes` are corrected to the true
    law. The draws of the last state go to `kept`, unless it is empty.
    """
    n, factors, steps = counts
    _begin(n, factors, steps, work, draws)
    widening = _MOST_WIDENING * (1 - trust)
    wide = _propose(n, factors, work, draws, 1 - widening)
    narrow = _propose(n, factors, work, draws, 1.0)

    lanes, weights = len(draws.linear), draws.true_weights
    batches, needs_moments = job.pairs // lanes, job.differentiate or job.probing
    level = -np.inf
    true = gaussian = true_square = gaussian_square = product = 0.0
    for batch in range(batches):
        if batch == (1 - _WIDE_SHARE) * batches:
            _propose(n, factors, work, draws, 1 - widening)
        seed = _simulate(n, work, draws, job.normals, seed)
        _weigh(n, work, draws, widening, narrow - wide)
        if batch == 0:  # factor out the leading term, as in (6.13)
            for i in range(lanes):
                level = max(level, weights[0, i], weights[1, i])
        seed = _exponentiate(draws, level, job.normals, seed)
        for i in range(lanes):
            a, b = weights[0, i] + weights[1, i], 2 * draws.gaussian_weights[i]
            true, gaussian, product = true + a, gaussian + b, product + a * b
            true_square, gaussian_square = true_square + a * a, gaussian_square + b * b
        if len(kept):
            _keep(work.means[n], draws, kept[2 * batch * lanes :])
        if needs_moments:
            _accumulate(n, work, draws, job.differentiate)

    for s in range(n if needs_moments else 0):
        site, means = work.sites[s], draws.sums[s, _TRUE_LAW]
        if site.kind == GAUSSIAN:
            continue
        for k in range(4):
            control = draws.sums[s, _GAUSSIAN_LAW, k] / gaussian
            means[k] = means[k] / true - trust * control
        if site.kind != PROBE:
            _correct_factor(s, site, means, trust, true, draws)
        elif job.probing:
            _correct_probe(site, means, trust, probes[site.source])
    # The log of a ratio of sums, less its bias, and its variance, to second order.
    a, b = true_square / true**2, gaussian_square / gaussian**2
    variance = max(a + b - 2 * product / (true * gaussian), 0.0)
    return narrow + level + math.log(true / gaussian) + 0.5 * (a - b), variance
