"""Survival curves under competing hazards, averaged over drawn futures."""

import numpy as np

from ...core.parallel import compiled
from ...core.tables import Floats, Integers
from .compiling import add, dot, fill, square_root, vectorized
from .elementary import exp

MOST_LOG_HAZARD = 50.0  # nobody survives it, and sums of it stay finite
_MOST_CUMULATIVE = 200.0  # so that survival does not become a slow, subnormal number
_NOBODY = 1e-9  # a chance of survival at which the rest of a curve is zero


@vectorized
def _expose(total: Floats, offset: float, log_rate: Floats) -> None:
    """Turn log rates into rates, and add them to the total."""
    for i in range(len(total)):
        log_rate[i] = rate = exp(min(offset + log_rate[i], MOST_LOG_HAZARD))
        total[i] += rate


@vectorized
def _survive(total: Floats, alive: Floats, weights: Floats) -> float:
    """Weigh each draw's survival; return a bound on their sum."""
    size = 0.0
    for i in range(len(total)):
        alive[i] = weights[i] * exp(-min(total[i], _MOST_CUMULATIVE))
        size += abs(alive[i])
    return size


@vectorized
def _share_events(
    before: Floats, alive: Floats, rates: Floats, background: Floats, events: Floats
) -> None:
    """Share a node's fall in survival among the hazards. `before` is used up."""
    for i in range(len(alive)):
        total = 1e-300
        for k in range(len(rates)):
            rates[k, i] += background[k]
            total += rates[k, i]
        before[i] = (before[i] - alive[i]) / total
    for k in range(len(rates)):
        events[k] += dot(before, rates[k])


@vectorized
def _scale_shocks(law: Floats, shocks: Floats, root: Floats, state: Floats) -> None:
    """Turn standard normals into draws of a state, from its mean and covariance."""
    square_root(law[1:], root)
    for i in range(len(state)):
        for draw in range(state.shape[1]):
            state[i, draw] = law[0, i]
        for j in range(i + 1):
            add(state[i], root[i, j], shocks[j])


@compiled
def square_roots(covs: Floats) -> Floats:
    """Return the Cholesky factor of each covariance, which may be singular."""
    roots = np.empty_like(covs)
    for i in range(len(covs)):
        square_root(covs[i], roots[i])
    return roots


@compiled
def respond(
    move: Floats, root: Floats, loading: Floats, state: Floats, shocks: Floats
) -> Floats:
    """Return the signals of states that move on under shocks, node after node.

    Parameters
    ----------
    move, root : (nodes, m, m) and (nodes, m, sources)
        The transition to each node, and a root of its noise.
    loading : (signals, m)
    state : (m, paths)
        Where the paths start. It is used up.
    shocks : (nodes, sources, paths)
    """
    m, paths = state.shape
    signals, moved = np.zeros((len(move), len(loading), paths)), np.empty((m, paths))
    for node in range(len(move)):
        for i in range(m):
            fill(moved[i], 0.0, state[i])
            for j in range(m):
                add(moved[i], move[node, i, j], state[j])
            for j in range(shocks.shape[1]):
                add(moved[i], root[node, i, j], shocks[node, j])
            for k in range(len(loading)):
                add(signals[node, k], loading[k, i], moved[i])
        state, moved = moved, state
    return signals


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
    offsets : (landmarks, nodes, hazards)
        The log of each node's hazard, apart from the state.
    lead : (nodes, hazards, m)
        What the landmark's state adds to it.
    noise : (nodes, hazards, draws)
        What later noise adds, which is the same for all landmarks.
    background : (nodes, hazards)
        A constant added to each hazard.
    edges : (edges,)
        The number of nodes before each time reported.
    survival : (landmarks, edges, groups)
        Filled with the sum over each group of draws.
    incidence : (landmarks, edges, hazards)
        Filled too, unless it is empty.
    """
    _, m, count = shocks.shape
    hazards, groups = lead.shape[1], survival.shape[2]
    scaled, root = np.empty((m, count)), np.empty((m, m))
    rates, events = np.empty((hazards, count)), np.empty(hazards)
    total, alive, before = np.empty(count), np.empty(count), np.empty(count)
    ones, size = np.ones(count), count // groups
    for p in range(len(offsets)):
        if len(starts):
            _scale_shocks(starts[p], shocks[0], root, scaled)
        state, weight = (scaled, weights[0]) if len(starts) else (shocks[p], weights[p])
        fill(total, 0.0, ones)
        fill(alive, 1.0, weight)
        events[:] = 0.0
        node, left = 0, 1.0
        for edge in range(len(edges)):
            while node < edges[edge] and left > _NOBODY:
                for k in range(hazards):
                    fill(rates[k], 1.0, noise[node, k])
                    for i in range(m):
                        add(rates[k], lead[node, k, i], state[i])
                    _expose(total, offsets[p, node, k], rates[k])
                    add(total, background[node, k], ones)
                if len(incidence):
                    fill(before, 1.0, alive)
                    _survive(total, alive, weight)
                    _share_events(before, alive, rates, background[node], events)
                node += 1
            if left > _NOBODY:
                left = _survive(total, alive, weight)
                for g in range(groups):
                    part = alive[g * size : (g + 1) * size]
                    survival[p, edge, g] = dot(part, ones) if left > _NOBODY else 0.0
            for k in range(hazards if len(incidence) else 0):
                incidence[p, edge, k] = events[k]
