"""The arrays that the compiled kernel reads and writes.

Below, m is the number of states. A *predictor* is one set of coefficients, from which a
site's rows of design make its signal::

    offset  = offset_design[offset_row] @ offset[predictor]
              + shared_design[history.shared_row] @ shift[predictor]
    loading = loading_design[loading_row] @ loading[predictor]
"""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from ...core.tables import Floats, Integers
from .quads import WIDTH

MAX_STATES = 32
_CACHE_LINE = 128  # bytes, at most
_NO_OFFSET, _CONSTANT_LOADING = np.empty((1, 0)), np.ones((1, 1))


def kernel_array(values: Any, dtype: Any) -> Any:
    """Return a contiguous, writable array. Any other would compile the kernel again."""
    array = np.ascontiguousarray(values, dtype)
    return array if array.flags.writeable else array.copy()


def scratch_array(shape: Any, dtype: Any = float) -> Any:
    """Return zeros on cache lines of their own: threads that share one are slow."""
    size = np.dtype(dtype).itemsize * (shape if isinstance(shape, int) else prod(shape))
    room = np.zeros(size + 2 * _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % _CACHE_LINE)


def padded_width(m: int) -> int:
    """Return the length of a row of `m` states, with zeros to fill its last quad."""
    return -(-m // WIDTH) * WIDTH


class Sites(NamedTuple):
    """One section of the table of sites.

    What repeats is held once. Each column has an entry for each row, or else one entry
    for all, but for `time`. Rows point to their rows of design. And a row may stand for
    several sites, its `copies`, which take one predictor after another.
    """

    time: Floats
    kind: Any  # of factor; see `factors`
    predictor: Any
    value: Floats  # what was observed
    known: Floats  # the factor's known constant, such as a variance or log exposure
    offset_row: Any
    loading_row: Any
    offset_design: Floats
    loading_design: Floats
    copies: int

    @classmethod
    def of(
        cls,
        time: Any,
        kind: Any,
        predictor: Any,
        *,
        value: Any = 0,
        known: Any = 0,
        offset_row: Any = 0,
        loading_row: Any = 0,
        offset_design: Any = _NO_OFFSET,
        loading_design: Any = _CONSTANT_LOADING,
        copies: int = 1,
    ) -> "Sites":
        """Return a section whose columns have the types that the kernel expects."""
        return cls(
            kernel_array(time, float),
            kernel_array(kind, np.uint8),
            kernel_array(predictor, np.uint16),
            kernel_array(value, float),
            kernel_array(known, float),
            kernel_array(offset_row, np.uint32),
            kernel_array(loading_row, np.uint32),
            kernel_array(offset_design, float),
            kernel_array(loading_design, float),
            copies,
        )


class SiteTable(NamedTuple):
    """All the sites of some histories.

    A history takes one stretch of each section, which is in order of time, and the
    kernel merges them. At equal times, the earlier section comes first. Stretches may
    overlap, so the many histories of one subject or one calendar hold their sites once.
    """

    sections: tuple[Sites, ...]
    stretches: (
        Integers  # (histories, sections, 2): the first row, and one past the last
    )
    shared_design: Floats  # rows that add to the offset of all of a history's sites
    origins: Floats  # (origins, m + 1, m + 1): a state's mean and time, then covariance
    forms: (
        Integers  # (2, m, m): the function of the gap in each entry; see `transitions`
    )


HISTORY = np.dtype(
    [
        ("shared_row", np.int64),
        ("origin", np.int64),  # its row of the origins, or -1 to start at time 0
        ("seed", np.int64),
        ("memory", np.int64),  # its first row of the remembered pseudo-observations
        ("sites", np.int64),  # how many it has
    ]
)


class Coefficients(NamedTuple):
    """A model's numbers at some parameters."""

    transition: Floats  # (m, m)
    state_cov: Floats  # (m, m)
    initial_cov: Floats  # (m, m)
    initial_mean: Floats  # (m,)
    loading: Floats  # (predictors, columns of the widest loading design, m)
    scale: Floats  # (predictors,): a noise variance or a dispersion, where there is one
    rates: Floats  # empty in whole steps; derivatives are by their logs
    offset: Floats  # (predictors, columns of the widest offset design)
    shift: Floats  # (predictors, columns of the shared design)

    def flatten(self) -> Floats:
        """Return all the numbers as one vector."""
        return np.concatenate([part.ravel() for part in self])

    def unflatten(self, flat: Any) -> "Coefficients":
        """Return views of a vector, in the shapes of these coefficients."""
        views, start = [], 0
        for part in self:
            views.append(flat[start : start + part.size].reshape(part.shape))
            start += part.size
        return Coefficients(*views)

    def with_predictors(self, loading: Floats) -> "Coefficients":
        """Return the coefficients with more predictors, whose offsets are zero."""

        def padded(part: Floats) -> Floats:
            return np.concatenate([part, np.zeros((len(loading), *part.shape[1:]))])

        return self._replace(
            loading=np.concatenate([self.loading, loading]),
            scale=padded(self.scale),
            offset=padded(self.offset),
            shift=padded(self.shift),
        )


# A nonzero entry of the Jacobian of the flattened coefficients in the parameters.
DERIVATIVE = np.dtype([("entry", np.int64), ("parameter", np.int64), ("value", float)])


class Job(NamedTuple):
    """What to compute."""

    tolerance: float
    spread: float  # 1 for the variational bound, 0 for the mode
    differentiate: bool
    probed: int  # the section whose signals to report, or -1
    pairs: int  # antithetic pairs to draw: 0, or a power of two from 16
    plain: bool  # draw given the Gaussian sites alone, as in (6.12)
    least_weight_sd: float  # a history whose weights vary no more is not sampled
    seed: int
    normals: Floats
    memory: (
        Floats  # (factors, 2): pseudo-observations to start from and update, or empty
    )
    jacobian: Any  # as DERIVATIVEs


INTEGRAL = np.dtype(
    [
        ("bound", float),  # the variational lower bound on the log integral
        ("weight_sd", float),  # an upper bound on the SD of the log importance weights
        ("estimate", float),  # the bound, corrected by any sampling
        ("variance", float),  # of that correction
    ]
)


class Output(NamedTuple):
    """What the kernel writes. An empty array is not asked for."""

    integrals: Any  # an INTEGRAL for each history
    scores: Floats  # (histories, parameters)
    last: Floats  # (histories, m + 1, m): mean and covariance of the last state
    probes: Floats  # (probes, 3): the signal's mean, variance and log E exp
    draws: Floats  # (histories, draws, m + 2): last state, true and Gaussian weights


# A site of the history in hand.
SITE = np.dtype(
    [
        ("kind", np.uint8),
        ("needs_state", np.bool_),  # whether the gradient needs the state after it
        ("section", np.uint16),
        ("step", np.uint32),  # the transition that leads to it, or 0 for none
        ("source", np.uint32),  # its number in its section, counting each row's copies
        ("loading", np.uint32),  # its row of `Work.loadings`
        # The factor. Its parameter is a dispersion or a number of trials.
        ("value", float),
        ("parameter", float),
        ("offset", float),
        # Its pseudo-observation. Only a Gaussian factor has a noise other than 1.
        ("center", float),
        ("slope", float),
        ("precision", float),
        ("noise", float),
        # From the filter: the signal's law before the site, then 1 / F and v / F of
        # Durbin and Koopman, and the share of the signal's variance that is kept.
        ("prior_mean", float),
        ("prior_var", float),
        ("gain", float),
        ("pull", float),
        ("kept", float),
        # From the smoother: the signal's law given all sites.
        ("mean", float),
        ("var", float),
        # The expected derivatives of log f in the signal.
        ("target_slope", float),
        ("target_precision", float),
        # The derivatives of the log integral.
        ("by_offset", float),
        ("by_scale", float),
        # The direction of the pseudo-observation's last update.
        ("slope_step", float),
        ("precision_step", float),
    ]
)


TRANSITION, NOISE = range(2)  # the two layers of a move, and of the forms

# An entry of the transition or of the noise that may differ from zero.
ENTRY = np.dtype(
    [
        ("layer", np.uint8),
        ("row", np.uint8),
        ("column", np.uint8),
        ("varies", np.bool_),  # whether a parameter moves it
        ("form", np.uint32),
        ("coefficient", float),
    ]
)

OUTLINE = np.dtype(
    [
        # Of the model; see `survey`. The entries start with the transition's links.
        ("entries", np.int64),
        ("links", np.int64),
        ("is_triangular", np.bool_),
        ("transition_varies", np.bool_),
        ("noise_varies", np.bool_),
        ("is_static", np.bool_),
        # Of the history in hand. The Gaussian sites that it starts with are *settled*:
        # they are filtered once, and these are their terms of the log integral.
        ("settled", np.int64),
        ("quadratic", float),
        ("log_det", float),
    ],
    align=True,
)


class Work(NamedTuple):
    """Scratch space for filtering and smoothing one history.

    A row of states has the `padded_width`, w.
    """

    outline: Any  # one OUTLINE
    entries: Any  # (2 m**2,)
    sites: Any
    approximated: Any  # the positions of the non-Gaussian factors
    loadings: Floats  # (sites, w): one for each run of sites that have the same
    means: Floats  # (sites + 1, w): the start, then the state after some of the sites
    covs: Floats  # (sites + 1, m, w)
    cross: Floats  # (sites, w): covariance of the state and the signal, before it
    moves: Floats  # (steps + 1, 2, m, w): transition and noise; step 0 is no move
    score_cov: Floats  # (m, w): of the score after the settled sites; see `sketching`
    by_start: Floats  # (m + 1, w): derivatives by the first covariance, then mean
    by_loading: Floats  # as `loadings`
    by_moves: Floats  # as `moves`


class Ledger(NamedTuple):
    """Scratch space for going between the table and one history, in both directions."""

    loading: Floats  # as `Coefficients.loading`, padded
    needs_state: Any  # (predictors,): as in a SITE
    times: Floats  # (sites,)
    serials: Any  # (sites,): each site's number, counting section by section
    positions: Any  # (sites,): the inverse of `serials`
    forms: Floats  # (steps + 1, 2, forms): functions of the gap, and by log rate
    shifts: Floats  # (predictors,)
    latest: Integers  # (predictors, 2): the last row of loading design, and its loading


class Draws(NamedTuple):
    """Scratch space for importance sampling.

    A *lane* is one antithetic pair of a batch, and its two draws are its *sides*.
    """

    roots: Floats  # (steps + 1, m, m): square roots of a start and of the noise
    precisions: (
        Floats  # (sites,): the pseudo-observations' own, while others are in use
    )
    state: Floats  # (m, lanes)
    spare: Floats  # (m, lanes)
    last_state: Floats  # (m, lanes): as a deviation from its mean
    signals: Floats  # (sites, lanes): as deviations from their means
    pulls: Floats  # (sites, lanes): v / F of the filter, then u of the smoother
    scores: Floats  # (sites, m, lanes): r of the smoother, where a site has a step
    statistics: Floats  # (sites, sides, 3, lanes)
    true_weights: Floats  # (sides, lanes)
    gaussian_weights: Floats  # (lanes,)
    signed_roots: Floats  # (sides, lanes): of the true weights, with random signs
    linear: Floats  # (lanes,): the two terms of the log pseudo-observations
    square: Floats  # (lanes,)
    sums: Floats  # (sites, laws, 4 quads): of the statistics and the deviation
    slope_sketch: Floats  # (sites, lanes): sums over batches, by the signed roots
    signal_sketch: Floats  # (sites, lanes)
    unit_sketch: Floats  # (lanes,)
