"""Importance sampling from the variational Gaussian law, in antithetic pairs.

Where that law fits badly, a share of the draws come from a wider one, which tames the
weights (a defensive mixture; Hesterberg, 1995). Where it fits well, its known moments
serve as control variates. `trust`, from 0 to 1, says how well it fits.
"""

import math
from typing import Any

import numpy as np

from ...core.tables import Floats
from .compiling import clear, helper, inlined, on_stack, square_root
from .elementary import exp, exp_both_ways, log_sum
from .factors import GAUSSIAN, MOST_LOG_RATE, POISSON, PROBE, factor, has_dispersion
from .filtering import run_filter
from .lanes import project, shift
from .moving import BACKWARD, FORWARD, move_lanes
from .quads import WIDTH, if_less, quads, repeat, sqrt, total
from .records import NOISE, Draws, Job, Work, scratch_array

MAX_LANES = 64
_MOST_RATE = math.exp(MOST_LOG_RATE)
# The share of the draws that come from the wide law, and the most that it takes off the
# pseudo-observations' precision. Batches come in fours, so the share is exact.
_WIDE_SHARE, _MOST_WIDENING = 0.25, 0.75

# The rows of `Draws.statistics` and the columns of `Draws.sums`, for a factor,
_SLOPE, _CURVATURE, _BY_DISPERSION, _DEVIATION = range(4)
# and for a probe. Both are of its deviation.
_SQUARE, _EXPONENTIAL = range(2)
# The laws of `Draws.sums`.
_TRUE_LAW, _GAUSSIAN_LAW = range(2)
# The sums over all pairs of each law's weights, then of their squares and product.
_TRUE_SQUARE, _GAUSSIAN_SQUARE, _PRODUCT, _MOMENTS = range(2, 6)


def allocate_draws(n: int, m: int, steps: int, pairs: int) -> Draws:
    """Return scratch space for sampling `n` sites, with `m` states."""
    lanes = min(pairs // 4, MAX_LANES)
    # The statistics are never needed at the same time as the pulls and the scores.
    shared = scratch_array((max(6, m + 1) * n, lanes))
    return Draws(
        roots=scratch_array((steps, m, m)),
        precisions=scratch_array(n),
        state=scratch_array((m, lanes)),
        spare=scratch_array((m, lanes)),
        last_state=scratch_array((m, lanes)),
        signals=scratch_array((n, lanes)),
        pulls=shared[:n],
        scores=shared[n : (m + 1) * n].reshape(n, m, lanes),
        statistics=shared[: 6 * n].reshape(n, 2, 3, lanes),
        true_weights=scratch_array((2, lanes)),
        gaussian_weights=scratch_array(lanes),
        signed_roots=scratch_array((2, lanes)),
        linear=scratch_array(lanes),
        square=scratch_array(lanes),
        sums=scratch_array((n, 2, 4 * WIDTH)),
        slope_sketch=scratch_array((n, lanes)),
        signal_sketch=scratch_array((n, lanes)),
        unit_sketch=scratch_array(lanes),
    )


@inlined
def _next_normals(normals: Floats, seed: Any) -> tuple[Any, Any]:
    """Return quads from some place in the fixed pool of normals, and the next seed."""
    seed = seed * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return quads(normals[seed >> np.uint64(48) :]), seed


@inlined
def _add_noise(m: int, root: Floats, states: Any, normals: Floats, seed: Any) -> Any:
    """Add draws with a covariance's lower triangular root; return the next seed."""
    for j in range(m):
        noise, seed = _next_normals(normals, seed)
        for i in range(j, m):
            weight = root[i, j]
            for q in range(states.shape[1] if weight else 0):
                states[i, q] += weight * noise[q]
    return seed


@inlined
def _simulate_moving(
    m: int, n: int, work: Work, draws: Draws, normals: Floats, seed: Any
) -> Any:
    """Draw the signals' deviations from their smoothed means (thesis, Algorithm 8).

    A simulated series less its own smoothed mean needs only the filter's gains: its
    filtering errors run forward, and their smoothing backward. Returns the next seed.
    """
    error, spare = quads(draws.state), quads(draws.spare)
    count, settled = error.shape[1], work.outline[0].settled
    clear(error, m)
    seed = _add_noise(m, draws.roots[0], error, normals, seed)
    for s in range(settled, n):
        site, loading = work.sites[s], work.loadings[work.sites[s].loading]
        if site.step:
            move_lanes(work, site.step, FORWARD, error, spare)
            seed = _add_noise(m, draws.roots[site.step], error, normals, seed)
        signals, pulls = quads(draws.signals[s]), quads(draws.pulls[s])
        noise, seed = _next_normals(normals, seed)
        gain, spread = site.gain, sqrt(site.gain * site.kept)
        for q in range(count):
            signals[q] = signal = project(m, loading, error, q)
            pulls[q] = pull = gain * signal + spread * noise[q]
            shift(m, error, q, work.cross[s], -pull)
    for i in range(m):
        for q in range(count):
            quads(draws.last_state)[i, q] = error[i, q]

    score = error
    clear(score, m)
    for s in range(n - 1, settled - 1, -1):
        site, loading = work.sites[s], work.loadings[work.sites[s].loading]
        signals, pulls = quads(draws.signals[s]), quads(draws.pulls[s])
        gain, var = site.gain, site.prior_var
        for q in range(count):
            ahead = project(m, work.cross[s], score, q)
            pull = pulls[q] - gain * ahead
            signals[q] -= ahead + var * pull
            shift(m, score, q, loading, pull)
        if site.step:
            move_lanes(work, site.step, BACKWARD, score, spare)
    return seed


@inlined
def _simulate_static(
    m: int, n: int, work: Work, draws: Draws, normals: Floats, seed: Any
) -> Any:
    """Do the same where the state never moves, from its last filtered law."""
    state = quads(draws.last_state)
    clear(state, m)
    seed = _add_noise(m, draws.roots[0], state, normals, seed)
    for s in range(work.outline[0].settled, n):
        signals, loading = quads(draws.signals[s]), work.loadings[work.sites[s].loading]
        for q in range(len(signals)):
            signals[q] = project(m, loading, state, q)
    return seed


@helper
def _simulate(
    n: int, steps: int, work: Work, draws: Draws, normals: Floats, seed: Any
) -> Any:
    """Draw one batch, from the law that was last filtered; return the next seed."""
    m = work.covs.shape[1]
    if not steps:
        return _simulate_static(m, n, work, draws, normals, seed)
    if m == 1:
        return _simulate_moving(np.int64(1), n, work, draws, normals, seed)
    if m == 2:
        return _simulate_moving(np.int64(2), n, work, draws, normals, seed)
    return _simulate_moving(m, n, work, draws, normals, seed)


@inlined
def _evaluate(site: Any, z: Any, logs: Any, out: Any) -> None:
    """Add a site's log factor on both sides to `logs`, and keep its statistics."""
    kind, center, y, parameter = site.kind, site.center, site.value, site.parameter
    if kind == POISSON:  # the commonest, whose two sides share one series
        middle = exp(center)
        for q in range(len(z)):
            growths = exp_both_ways(z[q])
            for side in range(2):
                rate = middle * growths[side]
                rate = if_less(_MOST_RATE, rate, _MOST_RATE, rate)
                out[side, _SLOPE, q], out[side, _CURVATURE, q] = y - rate, rate
                logs[side, q] += y * (center + (1.0 - 2 * side) * z[q]) - rate
        return
    for side in range(2):
        sign, kept = 1.0 - 2 * side, out[side]
        for q in range(len(z)):
            if kind == PROBE:
                kept[_SQUARE, q], kept[_EXPONENTIAL, q] = z[q] * z[q], exp(sign * z[q])
                continue
            log, kept[_SLOPE, q], kept[_CURVATURE, q], kept[_BY_DISPERSION, q] = factor(
                kind, y, parameter, center + sign * z[q]
            )
            logs[side, q] += log


@helper
def _weigh(n: int, work: Work, draws: Draws, widening: float, log_ratio: float) -> None:
    """Weigh one batch of draws against the mixture of the narrow and the wide law.

    The true weights are left as logs. Neither kind includes the narrow law's log
    integral, which exceeds the wide one's by `log_ratio`.
    """
    logs = quads(draws.true_weights)
    linear, square = quads(draws.linear), quads(draws.square)
    for q in range(len(linear)):
        logs[0, q] = logs[1, q] = linear[q] = square[q] = repeat(0.0)
    for s in range(work.outline[0].settled, n):
        site, z = work.sites[s], quads(draws.signals[s])
        if site.kind == GAUSSIAN:
            continue
        _evaluate(site, z, logs, quads(draws.statistics[s]))
        if site.kind != PROBE:
            slope, half = site.slope, 0.5 * draws.precisions[s]
            for q in range(len(z)):
                linear[q] += slope * z[q]
                square[q] += half * z[q] * z[q]
    for q in range(len(linear)):
        wide = _WIDE_SHARE * exp(widening * square[q] + log_ratio)
        common = square[q] - log_sum(1 - _WIDE_SHARE, wide)
        logs[0, q] += common - linear[q]
        logs[1, q] += common + linear[q]
        quads(draws.gaussian_weights)[q] = 1 / (1 - _WIDE_SHARE + wide)


@inlined
def _exponentiate(draws: Draws, level: float, normals: Floats, seed: Any) -> Any:
    """Turn log weights into weights, relative to `level`; return the next seed."""
    weights, signed_roots = quads(draws.true_weights), quads(draws.signed_roots)
    for side in range(2):
        signs, seed = _next_normals(normals, seed)
        for q in range(weights.shape[1]):
            log = weights[side, q] - level
            weight = weights[side, q] = exp(if_less(300.0, log, 300.0, log))
            root = sqrt(weight)
            signed_roots[side, q] = if_less(signs[q], 0.0, -root, root)
            quads(draws.unit_sketch)[q] += signed_roots[side, q]
    return seed


@inlined
def _add_moments(draws: Draws, moments: Any) -> None:
    """Add up the pairs' true and Gaussian weights, their squares, and their product."""
    true, gaussian = quads(draws.true_weights), quads(draws.gaussian_weights)
    for q in range(len(gaussian)):
        a, b = true[0, q] + true[1, q], 2 * gaussian[q]
        for k, moment in enumerate((a, b, a * a, b * b, a * b)):
            moments[k] += moment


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
def _accumulate(n: int, work: Work, draws: Draws) -> None:
    """Add one weighted batch to the sites' sums, and to the sketches."""
    true, gaussian = quads(draws.true_weights), quads(draws.gaussian_weights)
    roots = quads(draws.signed_roots)
    for s in range(work.outline[0].settled, n):
        if work.sites[s].kind == GAUSSIAN:
            continue
        z, sums = quads(draws.signals[s]), quads(draws.sums[s])
        statistics = quads(draws.statistics[s])
        for k in range(3 if has_dispersion(work.sites[s].kind) else 2):
            of_true, of_gaussian = sums[_TRUE_LAW, k], sums[_GAUSSIAN_LAW, k]
            for q in range(len(z)):
                above, below = statistics[0, k, q], statistics[1, k, q]
                of_true += true[0, q] * above + true[1, q] * below
                of_gaussian += gaussian[q] * (above + below)
            sums[_TRUE_LAW, k], sums[_GAUSSIAN_LAW, k] = of_true, of_gaussian
        of_slope = quads(draws.slope_sketch[s])
        of_signal = quads(draws.signal_sketch[s])
        deviation = sums[_TRUE_LAW, _DEVIATION]  # the Gaussian law's sides cancel
        for q in range(len(z)):
            above, below = statistics[0, _SLOPE, q], statistics[1, _SLOPE, q]
            deviation += (true[0, q] - true[1, q]) * z[q]
            of_slope[q] += roots[0, q] * above + roots[1, q] * below
            of_signal[q] += (roots[0, q] - roots[1, q]) * z[q]
        sums[_TRUE_LAW, _DEVIATION] = deviation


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
    settled = work.outline[0].settled
    if steps:
        square_root(work.covs[settled], draws.roots[0])
    for step in range(1, steps + 1):
        square_root(work.moves[step, NOISE], draws.roots[step])
    for f in range(factors):
        s = work.approximated[f]
        site = work.sites[s]
        site.slope -= site.precision * (site.mean - site.center)
        site.center, draws.precisions[s] = site.mean, site.precision
    clear(draws.sums[settled:], n - settled)
    clear(draws.slope_sketch[settled:], n - settled)
    clear(draws.signal_sketch[settled:], n - settled)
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
    s: int, site: Any, means: Floats, trust: float, weight: float, draws: Draws
) -> None:
    """Move a pseudo-observation to the true law's expected slope and curvature.

    Its sketch becomes what it misses of each draw's slope, summed with random signs.
    """
    site.target_slope = means[_SLOPE] + trust * site.target_slope
    site.precision = max(means[_CURVATURE] + trust * site.target_precision, 0.0)
    site.by_scale = means[_BY_DISPERSION] + trust * site.by_scale
    site.center += means[_DEVIATION]
    missed, of_signal = quads(draws.slope_sketch[s]), quads(draws.signal_sketch[s])
    at_mean = site.target_slope + site.precision * means[_DEVIATION]
    lanes, sums = len(draws.unit_sketch), repeat(0.0)
    for q in range(len(missed)):
        fitted = at_mean * quads(draws.unit_sketch)[q] - site.precision * of_signal[q]
        missed[q] -= fitted
        sums += missed[q]
    average, scale = total(sums) / lanes, lanes / sqrt(weight * (lanes - 1))
    for q in range(len(missed)):
        missed[q] = (missed[q] - average) * scale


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
    batches, needs_moments = job.pairs // lanes, job.differentiate or job.probed >= 0
    level = -np.inf
    moments = quads(on_stack((_MOMENTS * WIDTH,)))
    clear(moments, _MOMENTS)
    for batch in range(batches):
        turns_wide = batch == (1 - _WIDE_SHARE) * batches
        if turns_wide:
            _propose(n, factors, work, draws, 1 - widening)
        if not steps and (batch == 0 or turns_wide):
            square_root(work.covs[n], draws.roots[0])
        seed = _simulate(n, steps, work, draws, job.normals, seed)
        _weigh(n, work, draws, widening, narrow - wide)
        if batch == 0:  # factor out the leading term, as in (6.13)
            for i in range(lanes):
                level = max(level, weights[0, i], weights[1, i])
        seed = _exponentiate(draws, level, job.normals, seed)
        _add_moments(draws, moments)
        if len(kept):
            _keep(work.means[n], draws, kept[2 * batch * lanes :])
        if needs_moments:
            _accumulate(n, work, draws)

    true, gaussian = total(moments[_TRUE_LAW]), total(moments[_GAUSSIAN_LAW])
    means = on_stack((4,))
    for s in range(work.outline[0].settled, n if needs_moments else 0):
        site, sums = work.sites[s], quads(draws.sums[s])
        if site.kind == GAUSSIAN:
            continue
        for k in range(4):
            control = sums[_GAUSSIAN_LAW, k] * (trust / gaussian)
            means[k] = total(sums[_TRUE_LAW, k] * (1 / true) - control)
        if site.kind != PROBE:
            _correct_factor(s, site, means, trust, true, draws)
        elif site.section == job.probed:
            _correct_probe(site, means, trust, probes[site.source])
    # The log of a ratio of sums, less its bias, and its variance, to second order.
    a = total(moments[_TRUE_SQUARE]) / (true * true)
    b = total(moments[_GAUSSIAN_SQUARE]) / (gaussian * gaussian)
    variance = max(a + b - 2 * total(moments[_PRODUCT]) / (true * gaussian), 0.0)
    return narrow + level + math.log(true / gaussian) + 0.5 * (a - b), variance
