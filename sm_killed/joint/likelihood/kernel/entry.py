"""The kernel's entry points."""

from typing import Any

import numpy as np

from ....core.parallel import compiled
from ....core.tables import Floats
from .bound import solve
from .compiling import allocating, helper
from .filtering import differentiate, run_filter, smooth
from .records import (
    FORMS,
    PROBE,
    Coefficients,
    Draws,
    Job,
    Output,
    Streams,
    Work,
)
from .sampling import sample
from .sites import allocate, fill_forms, lay_out

_MAX_LANES = 64


@allocating
def _unflatten(flat: Floats, like: Coefficients) -> Coefficients:
    """View a vector as coefficients, in the order of `Coefficients.flatten`."""
    m, rows = like.loading.shape[1], like.loading.size
    a = 3 * m * m + m
    b = a + rows + len(like.scale) + len(like.rates)
    c = b + like.trend.size
    d = c + like.hazard.size
    return Coefficients(
        flat[: m * m].reshape((m, m)),
        flat[m * m : 2 * m * m].reshape((m, m)),
        flat[2 * m * m : 3 * m * m].reshape((m, m)),
        flat[3 * m * m : a],
        flat[a : a + rows].reshape(like.loading.shape),
        flat[a + rows : a + rows + len(like.scale)],
        flat[b - len(like.rates) : b],
        flat[b:c].reshape(like.trend.shape),
        flat[c:d].reshape(like.hazard.shape),
        flat[d:].reshape(like.covariate.shape),
    )


@helper
def _recall(factors: int, work: Work, memory: Floats) -> None:
    for f in range(factors):
        site = work.sites[work.open[f]]
        site.slope, site.precision = memory[f, 0], memory[f, 1]


@helper
def _remember(factors: int, work: Work, memory: Floats) -> None:
    for f in range(factors):
        site = work.sites[work.open[f]]
        memory[f, 0] = site.slope + site.precision * site.center
        memory[f, 1] = site.precision


@helper
def _report(n: int, work: Work, first_row: int, probes: Floats) -> None:
    for s in range(n):
        site = work.sites[s]
        if site.kind == PROBE:
            moments = probes[site.source, site.row - first_row]
            moments[0], moments[1], moments[2] = site.mean, site.var, site.by_extra


@helper
def _integrate_one(
    p: int,
    path: Any,
    data: Streams,
    c: Coefficients,
    job: Job,
    out: Output,
    work: Work,
    draws: Draws,
    gradient: Coefficients,
) -> float:
    """Fill the outputs of one path; return how many gradients it added up."""
    counts = n, factors, _ = lay_out(path, data, c, work)
    m, memory = len(c.initial_mean), job.memory[path.memory :]
    value = misfit = np.nan
    if job.plain:
        run_filter(n, c.loading, work, np.bool_(False))
        smooth(n, data, c, work)
    else:
        warm = len(memory) > 0 and factors > 0 and memory[0, 1] >= 0
        if warm:
            _recall(factors, work, memory)
        for attempt in range(1 + warm):
            value, misfit = solve(n, factors, data, c, work, job, attempt == warm)
            if not np.isnan(value):
                break
        if len(memory):
            _remember(factors, work, memory)
    out.values[p, 0], out.values[p, 1] = value, misfit
    out.values[p, 2], out.values[p, 3] = value, 0.0
    for i in range(m if len(out.last) else 0):
        out.last[p, 0, i] = work.means[n, i]
        for j in range(m):
            out.last[p, i + 1, j] = work.covs[n, i, j]
    for s in range(n if job.probing else 0):
        site = work.sites[s]
        if site.kind == PROBE:  # the log of the exponential's mean
            site.by_extra = site.mean + 0.5 * job.spread * site.var

    sampled = job.pairs > 0 and factors > 0 and (job.plain or misfit > job.least_misfit)
    if sampled:
        trust = 0.0 if job.plain else 1 / (1 + (misfit / 0.3) ** 2)
        seed = np.uint64(path.seed + job.seed + 1) * np.uint64(0x9E3779B97F4A7C15)
        seed ^= seed >> np.uint64(29)
        kept = out.draws[p if len(out.draws) > 1 else 0]
        out.values[p, 2], out.values[p, 3] = sample(
            counts, c.loading, work, draws, job, seed, trust, kept
        )
    if job.probing:
        _report(n, work, len(c.scale) + len(c.hazard), out.probes)
    if not job.differentiate:
        return 0.0
    # By Stein's identity the true gradient is a Gaussian model's, averaged over the
    # slopes that the stand-ins miss. It is quadratic in them, so a sketch suffices.
    passes = draws.signals.shape[1] if sampled else 1
    for lane in range(passes):
        if sampled:
            for f in range(factors):
                site = work.sites[work.open[f]]
                site.slope = site.want_slope + draws.sketch[work.open[f], 0, lane]
            run_filter(n, c.loading, work, np.bool_(False))
        differentiate(n, path.subject, data, c, work, gradient)
    return passes


@compiled
def integrate(
    paths: Any,
    start: int,
    stop: int,
    data: Streams,
    c: Coefficients,
    job: Job,
    out: Output,
) -> None:
    """Integrate ``paths[start:stop]``, and write into their rows of `out`."""
    work = allocate(paths, start, stop, c)
    (n, m), steps = work.cross.shape, len(work.moves)
    lanes = min(job.pairs // 4, _MAX_LANES)
    draws = Draws(
        np.empty((steps, m, m)),
        np.empty((3, m, lanes)),
        np.empty((n, lanes)),
        np.empty((n, 6, lanes)),
        np.empty((8, lanes)),
        np.empty((n, 2, 4)),
        np.empty((n + 1, 2, lanes)),
    )
    size = 3 * m * m + m + c.loading.size + len(c.scale) + len(c.rates)
    flat = np.empty(size + c.trend.size + c.hazard.size + c.covariate.size)
    gradient = _unflatten(flat, c)
    for p in range(start, stop):
        flat[:] = 0.0
        passes = _integrate_one(p, paths[p], data, c, job, out, work, draws, gradient)
        for e in range(len(job.chain) if job.differentiate else 0):
            link = job.chain[e]
            out.scores[p, link.parameter] += link.derivative * flat[link.entry] / passes


@compiled
def evaluate_forms(gaps: Floats, rates: Floats) -> Floats:
    """Return the functions of each gap, as (gaps, forms)."""
    forms = np.empty((len(gaps), 2, 1 + FORMS * len(rates)))
    for i in range(len(gaps)):
        fill_forms(forms[i], gaps[i], rates)
    return forms[:, 0]
