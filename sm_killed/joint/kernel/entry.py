"""The way in: each history's log integral, its gradient, and what it says of states."""

from collections.abc import Sequence
from threading import get_ident, local
from typing import Any

import numpy as np

from ...core.parallel import compiled, run_threads
from ...core.tables import Floats
from .bound import solve
from .compiling import clear, helper, inlined
from .filtering import differentiate, run_filter, settle, smooth
from .linking import EntryCompiler
from .records import (
    Coefficients,
    Draws,
    Job,
    Ledger,
    Output,
    SiteTable,
    Work,
    scratch_array,
)
from .references import refer
from .sampling import allocate_draws, sample
from .sites import allocate, lay_out, pass_back
from .sketching import add_sketch
from .survey import survey

# The SD of the log importance weights at which the Gaussian law is half trusted.
_HALF_TRUST = 0.3
_MOST_KEPT = 100_000  # sites times about the entries of a covariance: a few megabytes
_kept = local()
_NO_DRAWS = allocate_draws(0, 0, 0, 0)


@inlined
def _approximate(
    n: int, factors: int, work: Work, job: Job, memory: Floats
) -> tuple[float, float]:
    """Find the bound, from remembered pseudo-observations if they serve."""
    value = weight_sd = np.nan
    settle(work)
    if job.plain:  # there are none, and no bound
        run_filter(n, work, np.bool_(False))
        smooth(n, work)
        return value, weight_sd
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
    m = work.covs.shape[1]
    for i in range(m if len(out.last) else 0):
        out.last[h, 0, i] = work.means[n, i]
        for j in range(m):
            out.last[h, i + 1, j] = work.covs[n, i, j]
    for s in range(n if job.probed >= 0 else 0):
        site = work.sites[s]
        if site.section == job.probed:
            moments = out.probes[site.source]
            moments[0], moments[1] = site.mean, site.var
            moments[2] = site.mean + 0.5 * job.spread * site.var


@inlined
def _scatter(number: int) -> Any:
    """Turn a number into a seed, so that neighbors have unrelated draws."""
    seed = np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    return seed ^ (seed >> np.uint64(29))


@inlined
def _differentiate(
    counts: tuple[int, ...], sampled: bool, work: Work, draws: Draws
) -> None:
    """Leave in `work` the derivatives of the bound, or of the sampled log integral."""
    n, factors, steps = counts
    clear(work.score_cov, len(work.score_cov))
    clear(work.by_start, len(work.by_start))
    clear(work.by_loading, n)
    clear(work.by_moves[1:], steps)
    if sampled:
        for f in range(factors):
            site = work.sites[work.approximated[f]]
            site.slope = site.target_slope
        run_filter(n, work, np.bool_(False))
        add_sketch(n, work, draws)
    differentiate(n, work)


@helper
def _integrate_each(
    histories: Any,
    start: int,
    stop: int,
    table: SiteTable,
    c: Coefficients,
    job: Job,
    out: Output,
    work: Work,
    ledger: Ledger,
    draws: Draws,
    gradient: Coefficients,
    flat_gradient: Floats,
) -> None:
    clear(flat_gradient, len(flat_gradient))
    for slope in job.jacobian:  # for now, the gradient marks what the parameters move
        flat_gradient[slope.entry] = 1.0
    needs_last_state = len(out.last) > 0 or out.draws.size > 0
    survey(table.forms, c, gradient, not needs_last_state, work, ledger)
    for h in range(start, stop):
        history, integral = histories[h], out.integrals[h]
        counts = n, factors, steps = lay_out(h, history, table, c, work, ledger)
        bound, weight_sd = _approximate(
            n, factors, work, job, job.memory[history.memory :]
        )
        integral.bound, integral.weight_sd = bound, weight_sd
        integral.estimate, integral.variance = bound, 0.0
        _report(h, n, work, job, out)

        is_loose = job.plain or weight_sd > job.least_weight_sd
        sampled = job.pairs > 0 and factors > 0 and is_loose
        if sampled:
            trust = 0.0 if job.plain else 1 / (1 + (weight_sd / _HALF_TRUST) ** 2)
            seed = _scatter(history.seed + job.seed)
            kept = out.draws[h % len(out.draws)]  # one empty row, if none are asked for
            integral.estimate, integral.variance = sample(
                counts, work, draws, job, seed, trust, kept, out.probes
            )

        if job.differentiate:
            clear(flat_gradient, len(flat_gradient))
            _differentiate(counts, sampled, work, draws)
            pass_back(h, history, steps, table, work, ledger, gradient)
            scores = out.scores[h]
            for slope in job.jacobian:
                change = slope.value * flat_gradient[slope.entry]
                scores[slope.parameter] += change


@compiled(_nrt=False, pipeline_class=EntryCompiler)
def _integrate(histories: Any, start: int, stop: int, task: Any, room: Any) -> None:
    table, c, job, out = task
    work, ledger, draws, gradient, flat_gradient = room
    given = refer(table), refer(c), refer(job), refer(out)
    scratch = refer(work), refer(ledger), refer(draws), refer(gradient)
    _integrate_each(histories, start, stop, *given, *scratch, flat_gradient)


def integrate(
    histories: Any,
    blocks: Sequence[tuple[int, int]],
    table: SiteTable,
    c: Coefficients,
    job: Job,
    out: Output,
) -> None:
    """Integrate blocks of histories on threads, and write into their rows of `out`."""
    longest = int(histories["sites"].max(initial=0))
    shapes = tuple(part.shape for part in c)
    draws: dict[int, Draws] = {}  # by thread

    def run(block: tuple[int, int]) -> None:
        work, ledger, gradient, flat = _scratch(longest, shapes, c)
        if job.pairs and get_ident() not in draws:
            m, steps = len(c.initial_mean), min(longest + 2, len(work.moves))
            draws[get_ident()] = allocate_draws(longest, m, steps, job.pairs)
        room = work, ledger, draws.get(get_ident(), _NO_DRAWS), gradient, flat
        _integrate(histories, *block, (table, c, job, out), room)

    run_threads(run, blocks)


def _scratch(
    sites: int, shapes: Any, c: Coefficients
) -> tuple[Work, Ledger, Coefficients, Floats]:
    """Return this thread's room for a history, and for its gradient in two forms.

    A fit makes hundreds of short calls, so the room is kept unless it is large.
    """
    if getattr(_kept, "shapes", None) == shapes and sites <= _kept.sites:
        return _kept.room
    flat = scratch_array(sum(part.size for part in c))
    room = (*allocate(sites, c), c.unflatten(flat), flat)
    if sites * (1 + len(c.initial_mean)) ** 2 <= _MOST_KEPT:
        _kept.shapes, _kept.sites, _kept.room = shapes, sites, room
    return room
