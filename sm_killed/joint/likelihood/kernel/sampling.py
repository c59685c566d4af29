"""Importance sampling from the Gaussian approximation, in antithetic pairs."""

import math
from typing import Any

import numpy as np

from ....core.tables import Floats
from .compiling import add, dot, exp, fill, helper, inlined, square_root, vectorized
from .factors import factor
from .filtering import run_filter
from .records import (
    GAUSSIAN,
    NEGATIVE_BINOMIAL,
    POISSON,
    PROBE,
    Draws,
    Job,
    Work,
)


@inlined
def _advance(seed: Any) -> tuple[Any, Any]:
    """Return a place in the fixed pool of normals, and the next seed."""
    seed = seed * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return np.int64(seed >> np.uint64(48)), seed


@helper
def _transform(matrix: Floats, source: Floats, out: Floats, transpose: bool) -> None:
    for i in range(len(matrix)):
        fill(out[i], matrix[i, i], source[i])
        for j in range(len(matrix)):
            if j != i:
                add(out[i], matrix[j, i] if transpose else matrix[i, j], source[j])


@helper
def _simulate(
    n: int, loading: Floats, work: Work, draws: Draws, normals: Floats, seed: Any
) -> Any:
    """Draw the signals' deviations from their smoothed means (thesis, Algorithm 8).

    A simulated path less its own smoothed mean needs only the filter's gains. The
    last state's deviation is left in ``draws.state[2]``.
    """
    m, lanes = loading.shape[1], draws.signals.shape[1]
    error, spare = draws.state[0], draws.state[1]
    error[:] = 0.0
    for s in range(-1, n):
        step = work.sites[s].step if s >= 0 else 0
        if step:
            _transform(work.moves[step, 0], error, spare, np.bool_(False))
            error, spare = spare, error
        if step or s < 0:
            for j in range(m):
                place, seed = _advance(seed)
                noise = normals[place : place + lanes]
                for i in range(j, m):
                    add(error[i], draws.roots[step, i, j], noise)
        if s < 0:
            continue
        site, signal, pull = work.sites[s], draws.signals[s], draws.values[s, 0]
        fill(signal, loading[site.row, 0], error[0])
        for i in range(1, m):
            add(signal, loading[site.row, i], error[i])
        place, seed = _advance(seed)
        noise = normals[place : place + lanes]
        fill(pull, site.gain, signal)
        add(pull, math.sqrt(site.gain * site.kept), noise)
        for i in range(m):
            add(error[i], -work.cross[s, i], pull)
    for i in range(m):
        fill(draws.state[2, i], 1.0, error[i])

    score = error
    score[:] = 0.0
    for s in range(n - 1, -1, -1):
        site, signal, pull = work.sites[s], draws.signals[s], draws.values[s, 0]
        for i in range(m):
            add(pull, -site.gain * work.cross[s, i], score[i])
        for i in range(m):
            add(score[i], loading[site.row, i], pull)
        if site.kind != GAUSSIAN:
            for i in range(m):
                add(signal, -work.cross[s, i], score[i])
        if site.step:
            _transform(work.moves[site.step, 0], score, spare, np.bool_(True))
            score, spare = spare, score
    return seed


@vectorized
def _evaluate(site: Any, z: Floats, sign: float, logs: Floats, values: Floats) -> None:
    """Add a site's log factor at drawn deviations to `logs`, and keep its statistics.

    A factor keeps its slope, curvature and derivative in the dispersion. A probe
    keeps the square and the exponential of the deviation.
    """
    center, y, first, second = site.center, site.value, values[0], values[1]
    if site.kind == POISSON:
        for i in range(len(z)):
            s = center + sign * z[i]
            second[i] = rate = exp(min(s, 200.0))
            first[i] = y - rate
            logs[i] += y * s - rate
    elif site.kind == PROBE:
        for i in range(len(z)):
            first[i], second[i] = z[i] * z[i], exp(sign * z[i])
    else:
        for i in range(len(z)):
            log, first[i], second[i], values[2, i] = factor(
                site.kind, y, site.extra, center + sign * z[i]
            )
            logs[i] += log


@helper
def _weigh(n: int, work: Work, draws: Draws, widen: float, log_ratio: float) -> None:
    """Weigh one batch of draws against the mixture of the two proposals.

    Leaves log weights for the true law in rows 0 and 1 of ``draws.lanes``, and
    weights for the Gaussian law in rows 2 and 3, less the narrow log integral.
    """
    rows = draws.lanes
    rows[:] = 0.0
    linear, square = rows[4], rows[5]
    for s in range(n):
        site, z = work.sites[s], draws.signals[s]
        if site.kind != GAUSSIAN:
            _evaluate(site, z, 1.0, rows[0], draws.values[s, :3])
            _evaluate(site, z, -1.0, rows[1], draws.values[s, 3:])
            if site.kind != PROBE:
                add(linear, site.slope, z)
                half = 0.5 * site.move_precision
                for i in range(len(z)):
                    square[i] += half * z[i] * z[i]
    for i in range(rows.shape[1]):
        mixture = 0.75 + 0.25 * exp(widen * square[i] + log_ratio)
        common = square[i] - math.log(mixture)
        rows[0, i] += common - linear[i]
        rows[1, i] += common + linear[i]
        rows[2, i] = rows[3, i] = 1 / mixture


@helper
def _accumulate(n: int, work: Work, draws: Draws, sketching: bool) -> None:
    """Add one weighted batch to the sites' sums, and to the sketch."""
    rows = draws.lanes
    for s in range(n):
        site, z, values = work.sites[s], draws.signals[s], draws.values[s]
        if site.kind == GAUSSIAN:
            continue
        for side in range(2):
            sign = 1.0 - 2 * side
            for law in range(2):
                weights = rows[2 * law + side]
                draws.sums[s, law, 3] += sign * dot(weights, z)
                for k in range(3 if site.kind == NEGATIVE_BINOMIAL else 2):
                    draws.sums[s, law, k] += dot(weights, values[3 * side + k])
            if sketching:
                roots, slopes = rows[6 + side], values[3 * side]
                of_slope, of_signal = draws.sketch[s, 0], draws.sketch[s, 1]
                for i in range(len(z)):
                    of_slope[i] += roots[i] * slopes[i]
                    of_signal[i] += roots[i] * sign * z[i]
    add(draws.sketch[n, 0], 1.0, rows[6])
    add(draws.sketch[n, 0], 1.0, rows[7])


@helper
def _set_proposal(
    n: int, factors: int, loading: Floats, work: Work, keep: float
) -> float:
    for f in range(factors):
        site = work.sites[work.open[f]]
        site.precision = keep * site.move_precision
    quadratic, log_det = run_filter(n, loading, work, np.bool_(False))
    return quadratic + log_det


@helper
def sample(
    counts: tuple[int, ...],
    loading: Floats,
    work: Work,
    draws: Draws,
    job: Job,
    seed: Any,
    trust: float,
    kept: Floats,
) -> tuple[float, float]:
    """Estimate the log integral and its variance (thesis, Algorithm 7).

    Where the Gaussian law fits badly (`trust` near 0), a quarter of the draws come
    from a wider one, which tames the weights. Where it fits well, its known moments
    serve as control variates. Each stand-in is left at the true law's expected slope
    and curvature, and each probe with the true law's moments.
    """
    n, factors, steps = counts
    m, lanes, rows = loading.shape[1], draws.signals.shape[1], draws.lanes
    square_root(work.covs[0], draws.roots[0])
    for step in range(1, steps + 1):
        square_root(work.moves[step, 1], draws.roots[step])
    for f in range(factors):
        site = work.sites[work.open[f]]
        site.slope -= site.precision * (site.mean - site.center)
        site.center, site.move_precision = site.mean, site.precision
    widen = 0.75 * (1 - trust)
    wide = _set_proposal(n, factors, loading, work, 1 - widen)
    narrow = _set_proposal(n, factors, loading, work, 1.0)
    draws.sums[:n] = 0.0
    draws.sketch[: n + 1] = 0.0

    batches = job.pairs // lanes
    level = true = fitted = true_square = fitted_square = product = 0.0
    for batch in range(batches):
        if 4 * batch == 3 * batches:
            _set_proposal(n, factors, loading, work, 1 - widen)
        seed = _simulate(n, loading, work, draws, job.normals, seed)
        _weigh(n, work, draws, widen, narrow - wide)
        if not batch:  # factor out the leading term, as in (6.13)
            level = -np.inf
            for i in range(lanes):
                level = max(level, rows[0, i], rows[1, i])
        for side in range(2):
            place, seed = _advance(seed)
            signs = job.normals[place : place + lanes]
            for i in range(lanes):
                rows[side, i] = exp(min(rows[side, i] - level, 300.0))
                rows[6 + side, i] = math.copysign(math.sqrt(rows[side, i]), signs[i])
                if len(kept):
                    draw = kept[(2 * batch + side) * lanes + i]
                    draw[m], draw[m + 1] = rows[side, i], rows[2, i]
                    for k in range(m):
                        deviation = (1 - 2 * side) * draws.state[2, k, i]
                        draw[k] = work.means[n, k] + deviation
        for i in range(lanes):
            a, b = rows[0, i] + rows[1, i], 2 * rows[2, i]
            true, fitted, product = true + a, fitted + b, product + a * b
            true_square, fitted_square = true_square + a * a, fitted_square + b * b
        if job.differentiate or job.probing:
            _accumulate(n, work, draws, job.differentiate)

    for s in range(n if job.differentiate or job.probing else 0):
        site, sums = work.sites[s], draws.sums[s]
        if site.kind == GAUSSIAN:
            continue
        for k in range(4):
            sums[0, k] = sums[0, k] / true - trust * sums[1, k] / fitted
        if site.kind == PROBE:
            growth = sums[0, 1] + trust * exp(0.5 * site.var)
            site.by_extra = site.mean + math.log(max(growth, 1e-300))
            site.var = max(sums[0, 0] + trust * site.var - sums[0, 3] ** 2, 0.0)
            site.mean += sums[0, 3]
            continue
        site.want_slope = sums[0, 0] + trust * site.want_slope
        site.precision = max(sums[0, 1] + trust * site.want_precision, 0.0)
        site.by_extra = sums[0, 2] + trust * site.by_extra
        site.center += sums[0, 3]
        # What the stand-in misses of each draw's slope, summed with random signs.
        missed = draws.sketch[s, 0]
        add(missed, site.precision, draws.sketch[s, 1])
        add(missed, -site.want_slope - site.precision * sums[0, 3], draws.sketch[n, 0])
        average = 0.0
        for i in range(lanes):
            average += missed[i] / lanes
        for i in range(lanes):
            missed[i] = (missed[i] - average) * lanes / math.sqrt(true * (lanes - 1))
    a, b = true_square / true**2, fitted_square / fitted**2
    variance = max(a + b - 2 * product / (true * fitted), 0.0)
    return narrow + level + math.log(true / fitted) + 0.5 * (a - b), variance
