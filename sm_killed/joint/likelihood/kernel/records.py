"""The arrays that the compiled kernel reads and writes.

Below, m is the number of states.
"""

from typing import Any, NamedTuple

import numpy as np

from ....core.tables import Floats, Integers

MAX_STATES = 32

# The kinds of site. Surviving a stretch of time is a Poisson count of zero.
GAUSSIAN, POISSON, NEGATIVE_BINOMIAL, BINOMIAL, DIED_IN_STEP, DIED, PROBE = range(7)
FAMILIES = {
    "gaussian": GAUSSIAN,
    "poisson": POISSON,
    "negative-binomial": NEGATIVE_BINOMIAL,
    "binomial": BINOMIAL,
}

PATH = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("obs_start", "obs_stop", "node_start", "node_stop"),
            *("probe_start", "probe_stop"),
            "subject",  # its row of the covariates
            *("ending", "cause"),  # the kind of its last node, and whose hazard it is
            "origin",  # its row of the origins, or -1 to start at time 0
            "seed",
            "memory",  # its first row of the remembered stand-ins
            "sites",  # at least its number of sites
        )
    ]
)
SITE = np.dtype(
    [(name, np.uint32) for name in ("kind", "row", "step", "source")]
    + [
        (name, np.float64)
        for name in (
            *("value", "extra", "offset"),  # the factor
            *("center", "slope", "precision", "noise"),  # its stand-in
            *("prior_mean", "prior_var", "gain", "pull", "kept"),  # from the filter
            *("mean", "var"),  # from the smoother
            *("want_slope", "want_precision", "by_extra"),  # expected derivatives
            *("move_slope", "move_precision"),  # the last update's direction
        )
    ]
)
LINK = np.dtype([("entry", np.int64), ("parameter", np.int64), ("derivative", float)])

# In continuous time, each entry of the transition and of the noise is a coefficient
# times one function of the gap. Function 0 is the constant 1; each rate has 9 more.
FORMS = 9


def form(slot: int, j: int, k: int | None = None) -> int:
    """Number the function ``phi_j``, or ``psi_jk``, of one rate; slot 0 has rate 0."""
    if k is None:
        return 1 + FORMS * slot + j
    j, k = sorted((j, k))
    return 1 + FORMS * slot + (3, 5, 6)[j] + k


class Coefficients(NamedTuple):
    """A model's numbers at some parameters."""

    transition: Floats  # (m, m)
    state_cov: Floats  # (m, m)
    initial_cov: Floats  # (m, m)
    initial_mean: Floats  # (m,)
    loading: Floats  # (markers + causes + probed signals, m)
    scale: Floats  # (markers,): noise variance, or dispersion
    rates: Floats  # empty in whole steps; derivatives are by their logs
    trend: Floats  # (markers, columns of the widest trend)
    hazard: Floats  # (causes, columns of the nodes' design)
    covariate: Floats  # (causes, hazard covariates)

    def flatten(self) -> Floats:
        """Return all the numbers as one vector."""
        return np.concatenate([part.ravel() for part in self])


class Streams(NamedTuple):
    """The data that paths point into. Each path's stretch is in order of time."""

    obs_time: Floats
    obs_marker: Any
    obs_value: Floats
    obs_extra: Floats  # known variance, log exposure or number of trials
    obs_design: Floats
    node_time: Floats
    node_weight: Floats  # the log of the time that a node stands for
    node_design: Floats
    probe_time: Floats  # where to report the probed signals
    covariates: Floats  # (subjects, hazard covariates)
    origins: Floats  # (origins, m + 1, m + 1): mean and time, then covariance
    families: Any  # (markers,)
    forms: Any  # (2, m, m): the function of the gap in each entry


class Job(NamedTuple):
    """What to compute."""

    tolerance: float
    spread: float  # 1 for the Gaussian bound, 0 for the mode
    differentiate: bool
    probing: bool
    pairs: int  # antithetic pairs to draw: 0, or a power of two from 16
    plain: bool  # draw given the markers alone, as in (6.12)
    least_misfit: float  # a path with no more misfit than this is not sampled
    seed: int
    normals: Floats
    memory: Floats  # (factors, 2): stand-ins to start from and to update, or empty
    chain: Any  # the nonzero derivatives of the flattened coefficients, as LINKs


class Output(NamedTuple):
    """What the kernel writes. An empty array is not asked for."""

    values: Floats  # (paths, 4): bound, misfit, estimate, the estimate's variance
    scores: Floats  # (paths, parameters)
    last: Floats  # (paths, m + 1, m): mean and covariance of the last state
    probes: Floats  # (probes, signals, 3): mean, variance, log mean of the exponential
    draws: Floats  # (paths, draws, m + 2): last state, true and Gaussian weights


class Work(NamedTuple):
    """Scratch space for one path."""

    sites: Any
    open: Integers  # the positions of the non-Gaussian factors
    means: Floats  # (sites + 1, m): the start, then the state after each site
    covs: Floats  # (sites + 1, m, m)
    cross: Floats  # (sites, m): covariance of the state and the signal, before it
    moves: Floats  # (steps + 1, 2, m, m): transition and noise; step 0 is no move
    forms: Floats  # (steps + 1, 2, forms): functions of the gap, and by log rate


class Draws(NamedTuple):
    """Scratch space for importance sampling; a lane is one antithetic pair."""

    roots: Floats  # (steps + 1, m, m): square roots of the start and of the noise
    state: Floats  # (3, m, lanes)
    signals: Floats  # (sites, lanes)
    values: Floats  # (sites, 6, lanes): three statistics of each draw of a pair
    lanes: Floats  # (8, lanes)
    sums: Floats  # (sites, 2, 4): statistics under the true and the Gaussian law
    sketch: Floats  # (sites + 1, 2, lanes)
