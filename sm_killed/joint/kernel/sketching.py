"""What the draws add to the gradient of a Gaussian model.

By Stein's identity the true gradient is a Gaussian model's, averaged over the slopes
that the pseudo-observations miss. It is quadratic in them, so a *sketch* of the draws
with the same covariance suffices, and its effect is a mean of products of the changes
that it makes in the filter's and the smoother's means. Those share the filter's gains.
"""

import numpy as np

from .compiling import clear, helper, inlined
from .factors import GAUSSIAN, is_approximated
from .lanes import mean_product, project, shift
from .moving import BACKWARD, FORWARD, move_lanes
from .quads import quads
from .records import NOISE, TRANSITION, Draws, Work


@inlined
def _filter_changes(m: int, n: int, work: Work, draws: Draws) -> None:
    """Find the changes in the filter's pulls."""
    mean, spare = quads(draws.state), quads(draws.spare)
    clear(mean, m)
    for s in range(work.outline[0].settled, n):
        site, pulls = work.sites[s], quads(draws.pulls[s])
        if site.step:
            move_lanes(work, site.step, FORWARD, mean, spare)
        for q in range(len(pulls)):
            pulls[q] = -site.gain * project(m, work.loadings[site.loading], mean, q)
            if is_approximated(site.kind):
                pulls[q] += site.kept * quads(draws.slope_sketch[s])[q]
            shift(m, mean, q, work.cross[s], pulls[q])


@inlined
def _smooth_changes(m: int, n: int, work: Work, draws: Draws) -> None:
    """Add what depends on the changes in the score alone.

    The change that they make in the state after the settled sites is left in
    ``draws.last_state``.
    """
    score, spare = quads(draws.state), quads(draws.spare)
    outline = work.outline[0]
    clear(score, m)
    for s in range(n - 1, outline.settled - 1, -1):
        site, pulls = work.sites[s], quads(draws.pulls[s])
        for q in range(len(pulls)):
            pulls[q] -= site.gain * project(m, work.cross[s], score, q)
            shift(m, score, q, work.loadings[site.loading], pulls[q])
        if site.kind == GAUSSIAN:
            site.by_scale += 0.5 * mean_product(pulls, pulls)
        if site.step:
            for k in range(outline.entries):
                entry = work.entries[k]
                if entry.varies and entry.layer == NOISE:
                    product = mean_product(score[entry.row], score[entry.column])
                    by_noise = work.by_moves[site.step, NOISE]
                    by_noise[entry.row, entry.column] += 0.5 * product
            for i in range(m):
                for q in range(len(pulls)):
                    quads(draws.scores[s])[i, q] = score[i, q]
            move_lanes(work, site.step, BACKWARD, score, spare)
    for i in range(m):
        for j in range(i + 1):
            product = mean_product(score[i], score[j])
            work.score_cov[i, j] = work.score_cov[j, i] = product
        for q in range(score.shape[1]):
            change = project(m, work.covs[outline.settled, i], score, q)
            quads(draws.last_state)[i, q] = change


@inlined
def _follow_changes(m: int, n: int, work: Work, draws: Draws) -> None:
    """Add what depends on the changes in the smoothed states."""
    state, spare = quads(draws.last_state), quads(draws.spare)
    outline = work.outline[0]
    for s in range(outline.settled, n):
        site, score = work.sites[s], quads(draws.scores[s])
        if site.step:
            for k in range(outline.entries):
                entry = work.entries[k]
                if entry.varies and entry.layer == TRANSITION:
                    product = mean_product(score[entry.row], state[entry.column])
                    by_transition = work.by_moves[site.step, TRANSITION]
                    by_transition[entry.row, entry.column] += product
            move_lanes(work, site.step, FORWARD, state, spare)
            for i in range(m):
                for q in range(state.shape[1]):
                    state[i, q] += project(m, work.moves[site.step, NOISE, i], score, q)
        for i in range(m if site.needs_state else 0):
            product = mean_product(quads(draws.pulls[s]), state[i])
            work.by_loading[site.loading, i] += product


@inlined
def _add_sketch(m: int, n: int, work: Work, draws: Draws) -> None:
    _filter_changes(m, n, work, draws)
    _smooth_changes(m, n, work, draws)
    _follow_changes(m, n, work, draws)


@helper
def add_sketch(n: int, work: Work, draws: Draws) -> None:
    """Add the sketch's part of the derivatives, after the filter has run.

    Its part for the settled sites and the start is left in ``work.score_cov``, which
    the backward pass takes off the information when it reaches them.
    """
    m = work.covs.shape[1]
    if m == 1:
        _add_sketch(np.int64(1), n, work, draws)
    elif m == 2:
        _add_sketch(np.int64(2), n, work, draws)
    else:
        _add_sketch(m, n, work, draws)
