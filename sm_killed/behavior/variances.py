"""Variances of logit fractions and log rates, given when the subject was watched.

Asymptotic variances take the behavior in a cell to be a Markov process with the
estimated generator. A log rate then has variance 1 / count. A fraction p of the
observed set A, of length T, has variance

    p (1 - p) / T**2 * integral over A x A of correlation(|s - t|),

where the correlation of being in the state is a sum of exponentials, one for each
eigenvalue of the generator. That covers dependence within and between intervals.
The default variances start from these: see `dispersion`.

Sandwich and jackknife variances take blocks of observation intervals to be
independent, and assume nothing within a block.
"""

from typing import NamedTuple

import numpy as np

from ..core.parallel import compiled
from ..core.tables import Booleans, Floats, Integers
from ..exceptions import SizeError
from .segments import Segments, count, enumerate_parts, split

BY_BLOCKS = ["sandwich", "jackknife"]
COV_TYPES = ["renewal", "asymptotic", *BY_BLOCKS]
MAX_ENTRIES = 50_000_000  # cells, or blocks, times pairs of states
HALF = 0.5  # stands in for a count of zero
UNSEEN_LOGIT_VAR = 2 / HALF  # the log of n exponential visits has variance 2 / n
STRATUM = 2  # the neighboring blocks that are compared with each other
# A cell has sqrt(this * bouts) blocks, so both their number and their size grow.
BLOCKS_SQUARED_A_BOUT = 3
NO_SPREAD = 1e-20  # a variance between blocks below this is rounding
# The share of a block by which a cut moves. No rational share would keep it off the
# edges of all evenly spaced bouts, where rounding rules.
CUT_NUDGE = 1e-6 * np.pi

TRICKLE = 1e-3  # the exits, spread over all seen states, that make a cell irreducible
EIGENVALUE_NUDGE = 1e-7  # parts equal eigenvalues, which may share an eigenvector
LEAST_CORRELATION = 1e-12  # keeps a variance positive
SAME_SPAN = 1e-9  # spans that differ by this share have the same exponentials
SERIES_BELOW = 1e-4  # exp(x) - 1 - x cancels there, and two terms of its series serve


class _Blocks(NamedTuple):
    """Blocks of observed time, by cell, and the strata in which they are compared."""

    cell: Integers  # (blocks,)
    firsts: Integers  # (cells,), the first block of each
    strata: Integers  # (strata,), the first block of each


def estimate(
    segments: Segments,
    exposure: Floats,
    transitions: Integers,
    visits: Integers,
    cov_type: str,
    blocks: str,
) -> tuple[Floats, Floats]:
    """Return the variances of logits (cells, states) and log rates (cells, i, j)."""
    with np.errstate(divide="ignore", invalid="ignore"):
        logit_var = _markov_logit_var(segments, exposure, transitions)
        log_rate_var = 1 / np.maximum(transitions, HALF)
        if cov_type in BY_BLOCKS:
            robust = _robust(segments, exposure, visits, cov_type, blocks)
            # Where the blocks show no spread, only the model can tell the variance.
            for result, better in zip((logit_var, log_rate_var), robust, strict=True):
                has_spread = np.isfinite(better) & (better > NO_SPREAD)
                np.copyto(result, better, where=has_spread)
    seen = exposure > 0
    logit_var[~seen | (seen.sum(axis=1, keepdims=True) == 1)] = UNSEEN_LOGIT_VAR
    log_rate_var[~seen] = np.nan
    return logit_var, log_rate_var


def _markov_logit_var(
    segments: Segments, exposure: Floats, transitions: Integers
) -> Floats:
    """Return the variances of the logits under each cell's own Markov process."""
    total = exposure.sum(axis=1, keepdims=True)
    fraction = exposure / total
    roots, weights = _correlation_terms(_generator(fraction, transitions))

    heads = np.flatnonzero(~segments.joined)
    cell = segments.cell[heads]
    scale = total[cell, 0]
    length = np.add.reduceat(segments.length, heads)
    pause = np.append(0, np.diff(segments.start[heads]) - length[:-1]).clip(0)
    integrals = _integrate(roots.astype(complex), cell, pause / scale, length / scale)
    mean = (weights @ integrals[:, :, None])[:, :, 0].real / weights.sum(axis=2).real
    correlation = np.clip(np.nan_to_num(mean, nan=1), LEAST_CORRELATION, 1)
    return correlation / (fraction * (1 - fraction))


def _generator(fraction: Floats, transitions: Integers) -> Floats:
    """Return each cell's generator, with its observed time as the unit of time."""
    states, seen = fraction.shape[1], fraction > 0
    # A state never seen to end gets half an exit.
    trickle = np.where(transitions.sum(axis=2) == 0, HALF, TRICKLE)
    others = fraction[:, None, :] * (1 - np.eye(states))
    others /= np.maximum(others.sum(axis=2, keepdims=True), np.finfo(float).tiny)
    flows = transitions * seen[:, None, :] + trickle[:, :, None] * others
    stay = np.where(seen, fraction, 1) * (1 + EIGENVALUE_NUDGE * np.arange(states))
    generator = flows / stay[:, :, None]
    generator -= np.eye(states) * generator.sum(axis=2, keepdims=True)
    return generator


def _correlation_terms(generator: Floats) -> tuple[np.ndarray, np.ndarray]:
    """Return the roots (cells, k), and each state's weights of them (cells, states, k).

    The correlation at lag t is proportional to the sum of weight * exp(root * t).
    """
    roots, vectors = np.linalg.eig(generator)
    weights = vectors * np.linalg.inv(vectors).transpose(0, 2, 1)
    cells, stationary = np.arange(len(roots)), roots.real.argmax(axis=1)
    weights[cells, :, stationary] = 0
    roots[cells, stationary] = 0
    return roots, weights


@compiled
def _integrate(
    roots: np.ndarray, cell: Integers, pause: Floats, length: Floats
) -> np.ndarray:
    """Integrate exp(root |s - t|) over all pairs of each cell's observed times."""
    result = np.zeros_like(roots)
    for k in range(roots.shape[1]):
        past = fade = decay = once = twice = 0j
        known_pause = known_length = -1.0
        for i in range(len(cell)):
            root = roots[cell[i], k]
            if i == 0 or cell[i] != cell[i - 1]:
                past, known_pause, known_length = 0j, -1.0, -1.0
            # Intervals are mostly alike, so the exponentials seldom change.
            if abs(pause[i] - known_pause) > SAME_SPAN * pause[i]:
                known_pause, fade = pause[i], np.exp(root * pause[i])
            if abs(length[i] - known_length) > SAME_SPAN * length[i]:
                known_length, x = length[i], root * length[i]
                decay = np.exp(x)
                is_small = abs(x) < SERIES_BELOW
                rest = 0.5 + x / 6 if is_small else (decay - 1 - x) / (x * x)
                once, twice = length[i] * (1 + x * rest), length[i] ** 2 * rest
            past *= fade
            result[cell[i], k] += 2 * (twice + past * once)
            past = past * decay + once
    return result


def _robust(
    segments: Segments,
    exposure: Floats,
    visits: Integers,
    cov_type: str,
    blocks: str,
) -> tuple[Floats, Floats]:
    """Return the sandwich or jackknife variances of logits and log rates."""
    total = exposure.sum(axis=1)
    if blocks == "intervals":
        opens = ~segments.joined
    else:
        about = np.sqrt(BLOCKS_SQUARED_A_BOUT * visits.sum(axis=1))
        wanted = STRATUM * np.ceil(about / STRATUM).astype(int)
        segments, opens = _cut_blocks(segments, total, wanted)
    cell = segments.cell[opens]
    if len(cell) * exposure.shape[1] ** 2 > MAX_ENTRIES:
        raise SizeError(
            f"{len(cell):,} blocks of {exposure.shape[1]} states are past the limit of "
            f"{MAX_ENTRIES:,} counts. Use shorter windows, fewer states, or the "
            "default cov_type and blocks."
        )
    parts = segments._replace(cell=np.cumsum(opens) - 1)
    times, counts = count(parts, len(cell), exposure.shape[1])

    firsts = np.searchsorted(cell, np.arange(len(total)))
    strata = firsts if blocks == "intervals" else _strata_of_neighbors(cell, firsts)
    design = _Blocks(cell, firsts, strata)
    watched, times = times.sum(axis=1)[:, None, None], times[:, :, None]
    fraction_var = _relative_variance(times, watched, design, cov_type)[:, :, 0]
    rate_var = _relative_variance(counts.astype(float), times, design, cov_type)
    return fraction_var / (1 - exposure / total[:, None]) ** 2, rate_var


def _strata_of_neighbors(cell: Integers, firsts: Integers) -> Integers:
    """Return the first block of each stratum. A cell's last takes what is left over.

    Comparing only neighbors keeps the daily cycle from passing for noise.
    """
    rank = np.arange(len(cell)) - firsts[cell]
    left = np.bincount(cell)[cell] - rank
    return np.flatnonzero((rank == 0) | ((rank % STRATUM == 0) & (left >= STRATUM)))


def _relative_variance(
    top: Floats, bottom: Floats, blocks: _Blocks, cov_type: str
) -> Floats:
    """Return each cell's variance of sum(top) / sum(bottom), over its square."""
    cell, firsts, strata = blocks
    sizes = np.diff(strata, append=len(cell))
    size = np.repeat(sizes, sizes)[:, None, None]

    def centered(values: Floats) -> Floats:
        return values - np.repeat(np.add.reduceat(values, strata), sizes, 0) / size

    has_spread = np.add.reduceat(bottom > 0, firsts, dtype=int) > 1
    tops, bottoms = (np.add.reduceat(x, firsts)[cell] for x in (top, bottom))
    if cov_type == "sandwich":
        terms = centered(top / tops - bottom / bottoms) ** 2 * size / (size - 1)
    else:
        # Leave out a block, and let the rest of its stratum stand in for it.
        top, bottom = (centered(x) * size / (size - 1) for x in (top, bottom))
        rest = (1 - bottom / bottoms).round(12)  # exactly 0 where nothing is left
        terms = centered((1 - top / tops) / rest) ** 2 * (size - 1) / size
    return np.where(has_spread, np.add.reduceat(terms, firsts), np.nan)


def _cut_blocks(
    segments: Segments, total: Floats, wanted: Integers
) -> tuple[Segments, Booleans]:
    """Cut each cell into blocks of about equal observed time; mark their starts.

    A cut moves to the start of an observation interval if one is near.
    """
    begin = np.cumsum(segments.length) - segments.length
    firsts = np.searchsorted(segments.cell, np.arange(len(total)))
    cell, nth = enumerate_parts(wanted)
    width = (total / wanted)[cell]
    target = begin[firsts][cell] + (nth + CUT_NUDGE) * width

    heads = np.flatnonzero(~segments.joined)
    after = np.searchsorted(begin[heads], target).clip(1, len(heads))
    nearby = heads[np.stack([after - 1, after.clip(max=len(heads) - 1)])]
    distance = np.abs(begin[nearby] - target)
    moved = distance.min(axis=0) < width / 2
    snapped = np.where(distance[0] <= distance[1], *nearby)[moved]

    rows = np.searchsorted(begin, target[~moved]) - 1
    parts, parent = split(segments, rows, target[~moved] - begin[rows])
    opens = np.append(False, np.diff(parent) == 0)
    opens[np.searchsorted(parent, np.append(firsts, snapped))] = True
    return parts, opens
