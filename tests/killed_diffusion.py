"""A marker with a unit Ornstein-Uhlenbeck path and a hazard of ``exp(level + a * x)``.

Cohorts are simulated on a fine grid of time. The likelihood follows the killed process
as a Markov chain on a fine grid of levels, with no nodes and no draws.
"""

from functools import cache

import numpy as np
import pandas as pd
from scipy.linalg import eigh_tridiagonal
from scipy.stats import norm

import sm_killed as sk

RATE, NOISE, LOG_LEVEL, FOLLOW_UP = 0.3, 0.1, -3.5, 10


def true_params(association):
    params = {"Intercept": 0.0, "var.ou": 1.0, "rate.ou": RATE, "sigma2": NOISE}
    params |= {"association.value": association}
    return params | {"weibull.log_level": LOG_LEVEL, "weibull.shape": 1.0}


@cache
def cohort(association, n=100, every=1, seed=0):
    rng, step = np.random.default_rng(seed), 1 / 200
    grid = np.arange(200 * FOLLOW_UP + 1) * step
    kept, path = np.exp(-RATE * step), rng.normal(size=(len(grid), n))
    for k in range(1, len(grid)):
        path[k] = kept * path[k - 1] + np.sqrt(1 - kept**2) * path[k]
    hazard = np.exp(LOG_LEVEL + association * path)
    total = np.vstack([np.zeros(n), np.cumsum(hazard[:-1], axis=0) * step])
    life = np.array([np.interp(rng.exponential(), column, grid) for column in total.T])
    rows = pd.merge(
        pd.DataFrame({"id": range(n), "life": life, "died": life < FOLLOW_UP}),
        pd.Series(range(0, FOLLOW_UP, every), name="t"),
        how="cross",
    ).query("t < life")
    true = path[200 * rows["t"].to_numpy(), rows["id"].to_numpy()]
    return rows.assign(y=rng.normal(true, np.sqrt(NOISE)))


def model(rows, **keywords):
    columns = {"subject": "id", "time": "t", "duration": "life", "event": "died"}
    return sk.JointModel.from_formula(
        "y ~ 1", rows, **columns, process="ou", **keywords
    )


def loglike(rows, association):
    """Return the log-likelihood at the true parameters, with the given association."""
    levels, step = np.linspace(-5, 5, 801, retstep=True)
    root = np.sqrt(norm.pdf(levels) * step)
    hazard = np.exp(np.minimum(LOG_LEVEL + association * levels, 14))
    # The generator, made symmetric by the root of the stationary law.
    jump, ratio = RATE / step**2, root[1:] / root[:-1]
    leaving = jump * (np.append(ratio, 0) + np.append(0, 1 / ratio)) + hazard
    rates, modes = eigh_tridiagonal(-leaving, np.full(len(ratio), jump))

    def carry(state, gap):
        return modes @ (np.exp(rates * gap) * (state @ modes))

    total = 0.0
    for _, visits in rows.groupby("id"):
        state, now = root, 0.0
        for t, y in zip(visits["t"], visits["y"], strict=True):
            state, now = carry(state, t - now) * norm.pdf(y, levels, NOISE**0.5), t
        life, died = visits["life"].iloc[0], visits["died"].iloc[0]
        total += np.log(carry(state, life - now) @ (root * hazard**died))
    return total
