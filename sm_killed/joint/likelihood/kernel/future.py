"""Entry points that look ahead: survival curves over draws, and simulated lives."""

import math
from typing import Any

import numpy as np

from ....core.parallel import compiled
from ....core.tables import Floats, Integers
from .compiling import add, dot, exp, fill, square_root, vectorized
from .records import Coefficients, Streams
from .sites import allocate, lay_out


@vectorized
def _expose(total: Floats, offset: float, log_rate: Floats) -> None:
    """Turn log rates into rates, and add them to the total."""
    for i in range(len(total)):
        log_rate[i] = rate = exp(min(offset + log_rate[i], 50.0))
        total[i] += rate


@vectorized
def _survive(total: Floats, alive: Floats, weights: Floats) -> float:
    """Weigh each draw's survival; return a bound on their sum."""
    size = 0.0
    for i in range(len(total)):
        alive[i] = weights[i] * exp(-min(total[i], 200.0))
        size += abs(alive[i])
    return size


@compiled
def square_roots(covs: Floats) -> Floats:
    """Return the Cholesky factor of each covariance, which may be singular."""
    roots = np.empty_like(covs)
    for i in range(len(covs)):
        square_root(covs[i], roots[i])
    return roots


@compiled
def survive(
    starts: Floats,
    shocks: Floats,
    weights: Floats,
    offsets: Floats,
    lead: Floats,
    noise: Floats,
    background: Floats,
    edges: Integers,
    survival: Floats,
    incidence: Floats,
) -> None:
    """Average the survival curves of drawn futures, for each landmark.

    Parameters
    ----------
    starts : (landmarks, m + 1, m)
        The mean and covariance of the state at each landmark.
    shocks : (1 or landmarks, m, draws)
        Standard normals to scale by it; or, if `starts` is empty, the states.
    weights : (1 or landmarks, draws)
    offsets : (landmarks, nodes, causes)
        The log of each node's hazard, apart from the state.
    lead : (nodes, causes, m)
        What the landmark's state adds to it.
    noise : (nodes, causes, draws)
        What later noise adds, which is the same for all landmarks.
    background : (nodes, causes)
        The Makeham hazard.
    edges : (edges,)
        The number of nodes before each time reported.
    survival : (landmarks, edges, groups)
        Filled with the sum over each group of draws.
    incidence : (landmarks, edges, causes)
        Filled too, unless it is empty.
    """
    _, m, count = shocks.shape
    causes, groups = lead.shape[1], survival.shape[2]
    state, root = np.empty((m, count)), np.empty((m, m))
    rates, ones = np.empty((causes, count)), np.ones(count)
    total, alive, fall = np.empty(count), np.empty(count), np.empty(count)
    dead = np.empty(causes)
    for p in range(len(offsets)):
        weight = weights[0 if len(starts) else p]
        if len(starts):
            square_root(starts[p, 1:], root)
        for i in range(m):
            if len(starts):
                fill(state[i], starts[p, 0, i], ones)
                for j in range(i + 1):
                    add(state[i], root[i, j], shocks[0, j])
            else:
                fill(state[i], 1.0, shocks[p, i])
        fill(total, 0.0, ones)
        fill(alive, 1.0, weight)
        dead[:] = 0.0
        node, left = 0, 1.0
        for edge in range(len(edges)):
            while node < edges[edge] and left > 1e-9:
                for k in range(causes):
                    fill(rates[k], 1.0, noise[node, k])
                    for i in range(m):
                        add(rates[k], lead[node, k, i], state[i])
                    _expose(total, offsets[p, node, k], rates[k])
                    add(total, background[node, k], ones)
                if len(incidence):  # share this node's deaths among the causes
                    fill(fall, 1.0, alive)
                    _survive(total, alive, weight)
                    for i in range(count):
                        rate = 1e-300
                        for k in range(causes):
                            rates[k, i] += background[node, k]
                            rate += rates[k, i]
                        fall[i] = (fall[i] - alive[i]) / rate
                    for k in range(causes):
                        dead[k] += dot(fall, rates[k])
                node += 1
            if left > 1e-9:
                left = _survive(total, alive, weight)
                size = count // groups
                for g in range(groups):
                    part = alive[g * size : (g + 1) * size]
                    survival[p, edge, g] = dot(part, ones) if left > 1e-9 else 0.0
            for k in range(causes if len(incidence) else 0):
                incidence[p, edge, k] = dead[k]


@compiled
def live(
    paths: Any,
    data: Streams,
    c: Coefficients,
    background: Floats,
    rng: Any,
    signals: Floats,
    deaths: Floats,
    states: Floats,
) -> None:
    """Simulate each path's states and its death.

    Fills `signals` with each measurement's noise-free value, `states` with each
    path's last state, and `deaths` with (cause, time since the path's start).
    """
    m, markers, causes = len(c.initial_mean), len(c.scale), len(c.hazard)
    work = allocate(paths, 0, len(paths), c)
    root, moved = np.empty((m, m)), np.empty(m)
    for p in range(len(paths)):
        n, _, _ = lay_out(paths[p], data, c, work)
        state, rooted, elapsed = states[p], -1, 0.0
        allowance, first = rng.standard_exponential(), np.inf
        for s in range(-1, n):
            step = work.sites[s].step if s >= 0 else 0
            if s < 0 or step:
                if step != rooted:
                    square_root(work.moves[step, 1] if step else work.covs[0], root)
                    rooted = step
                for i in range(m):
                    moved[i] = 0.0 if step else work.means[0, i]
                    for j in range(m if step else 0):
                        moved[i] += work.moves[step, 0, i, j] * state[j]
                for j in range(m):
                    shock = rng.standard_normal() if root[j, j] else 0.0
                    for i in range(j, m):
                        moved[i] += root[i, j] * shock
                    state[j] = moved[j]
            if s < 0:
                continue
            site = work.sites[s]
            signal = site.offset + dot(c.loading[site.row], state)
            if site.row < markers:
                signals[site.source] = signal
            elif site.row < markers + causes and first == np.inf:
                cause, width = (
                    site.row - markers,
                    math.exp(data.node_weight[site.source]),
                )
                work.sites[s].mean = (
                    math.exp(min(signal, 50.0)) + background[cause] * width
                )
                if cause < causes - 1:
                    continue
                rate = 0.0
                for k in range(causes):
                    rate += work.sites[s - k].mean
                if rate > allowance:
                    first = elapsed + width * allowance / rate
                    pick = rng.random() * rate
                    while cause and pick > work.sites[s - causes + 1 + cause].mean:
                        pick -= work.sites[s - causes + 1 + cause].mean
                        cause -= 1
                    deaths[p, 0], deaths[p, 1] = cause, first
                allowance, elapsed = allowance - rate, elapsed + width
