"""The way in: each history's log integral, its gradient, and what it says of states."""

from typing import Any

import numpy as np

from ...core.parallel import compiled
from ...core.tables import Floats, Integers
from .bound import solve
from .compiling import allocating, helper, inlined
from .factors import PROBE
from .filtering import differentiate, run_filter, smooth
from .records import Coefficients, Draws, Job, Ledger, Output, SiteTable, Work
from .sampling import allocate_draws, sample
from .sites import allocate, lay_out, pass_back

# The SD of the log importance weights at which the Gaussian law is half trusted.
_HALF_TRUST = 0.3


@allocating
def _unflatten(flat: Floats, like: Coefficients) -> Coefficients:
    """View a vector as coefficients, in the order of `Coefficients.flatten`."""
    m = len(like.initial_mean)
    loading = 3 * m * m + m
    scale = loading + like.loading.size
    rates = scale + like.scale.size
    offset = rates + like.rates.size
    shift = offset + like.offset.size
    return Coefficients(
        flat[: m * m].reshape((m, m)),
        flat[m * m : 2 * m * m].reshape((m, m)),
        flat[2 * m * m : 3 * m * m].reshape((m, m)),
        flat[3 * m * m : loading],
        flat[loading:scale].reshape(like.loading.shape),
        flat[scale:rates],
        flat[rates:offset],
        flat[offset:shift].reshape(like.offset.shape),
        flat[shift:].reshape(like.shift.shape),
    )


@inlined
def _approximate(
    n: int, factors: int, work: Work, job: Job, memory: Floats
) -> tuple[float, float]:
    """Find the bound, from remembered pseudo-observations if they serve."""
    value = weight_sd = np.nan
    warm = len(memory) > 0 and factors > 0 and memory[0, 1] >= 0
    for f in range(factors if warm else 0):
        site = work.sites[work.approximated[f]]
        site.slope, site.precision = memory[f, 0], memory[f, 1]
    for attempt in range(1 + warm):
        value, weight_sd = solve(n, factors, work, job, attempt == warm)
        if not np.isnan(value):
            break
    for f in range(factors if len(memory) else 0):
        site = work.sites[work.approximated[f]]
        memory[f, 0] = site.slope + site.precision * site.center  # at a signal of zero
        memory[f, 1] = site.precision
    return value, weight_sd


@inlined
def _report(h: int, n: int, work: Work, job: Job, out: Output) -> None:
    """Write the last state and the probes, under the Gaussian law."""
    m = work.means.shape[1]
    for i in range(m if len(out.last) else 0):
        out.last[h, 0, i] = work.means[n, i]
        for j in range(m):
            out.last[h, i + 1, j] = work.covs[n, i, j]
    for s in range(n if job.probing else 0):
        site = work.sites[s]
        if site.kind == PROBE:
            moments = out.probes[site.source]
            moments[0], moments[1] = site.mean, site.var
            moments[2] = site.mean + 0.5 * job.spread * site.var


@helper
def _integrate_one(
    h: int,
    history: Any,
    counts: tuple[int, ...],
    job: Job,
    out: Output,
    work: Work,
    draws: Draws,
) -> bool:
    """Fill the outputs of a history that is laid out; tell whether it was sampled."""
    (n, factors, _), integral = counts, out.integrals[h]
    value = weight_sd = np.nan
    if job.plain:
        run_filter(n, work, np.bool_(False))
        smooth(n, work)
    else:
        value, weight_sd = _approximate(
            n, factors, work, job, job.memory[history.memory :]
        )
    integral.bound, integral.weight_sd = value, weight_sd
    integral.estimate, integral.variance = value, 0.0
    _report(h, n, work, job, out)
    if not (job.pairs and factors and (job.plain or weight_sd > job.least_weight_sd)):
        return False
    trust = 0.0 if job.plain else 1 / (1 + (weight_sd / _HALF_TRUST) ** 2)
    # Scatter the seeds, so that neighbors have unrelated draws.
    seed = np.uint64(history.seed + job.seed + 1) * np.uint64(0x9E3779B97F4A7C15)
    seed ^= seed >> np.uint64(29)
    kept = out.draws[h if len(out.draws) > 1 else 0]
    integral.estimate, integral.variance = sample(
        counts, work, draws, job, seed, trust, kept, out.probes
    )
    return True


@helper
def _add_gradients(
    counts: tuple[int, ...],
    sampled: bool,
    forms: Integers,
    c: Coefficients,
    work: Work,
    ledger: Ledger,
    draws: Draws,
    gradient: Coefficients,
) -> int:
    """Add up Gaussian models' gradients, whose mean is the true one; return how many.

    By Stein's identity the true gradient is a Gaussian model's, averaged over the
    slopes that the pseudo-observations miss. It is quadratic in them, so a sketch of
    the draws suffices. With no sampling, one pass gives the gradient of the bound.
    """
    n, factors, _ = counts
    for s in range(n):
        ledger.by_offset[s] = ledger.by_scale[s] = 0.0
        for i in range(len(c.initial_mean)):
            ledger.by_loading[s, i] = 0.0
    passes = draws.slope_sketch.shape[1] if sampled else 1
    for lane in range(passes):
        if sampled:
            for f in range(factors):
                s = work.approximated[f]
                site = work.sites[s]
                site.slope = site.target_slope + draws.slope_sketch[s, lane]
            run_filter(n, work, np.bool_(False))
        differentiate(n, forms, c, work, ledger, gradient)
    return passes


@compiled
def integrate(
    histories: Any,
    start: int,
    stop: int,
    table: SiteTable,
    c: Coefficients,
    job: Job,
    out: Output,
) -> None:
    """Integrate ``histories[start:stop]``, and write into their rows of `out`."""
    work, ledger = allocate(histories, start, stop, c)
    draws = allocate_draws(work, job.pairs)
    m = len(c.initial_mean)
    size = 3 * m * m + m + c.loading.size + c.scale.size + c.rates.size
    flat = np.empty(size + c.offset.size + c.shift.size)
    gradient = _unflatten(flat, c)
    for h in range(start, stop):
        counts = lay_out(h, histories[h], table, c, work, ledger)
        sampled = _integrate_one(h, histories[h], counts, job, out, work, draws)
        if not job.differentiate:
            continue
        flat[:] = 0.0
        passes = _add_gradients(
            counts, sampled, table.forms, c, work, ledger, draws, gradient
        )
        pass_back(h, histories[h], table, ledger, gradient)
        for e in range(len(job.jacobian)):
            slope = job.jacobian[e]
            out.scores[h, slope.parameter] += slope.value * flat[slope.entry] / passes
