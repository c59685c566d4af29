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

import numpy as np

from ..core.parallel import compiled
from ..core.tables import Floats, Integers
from ..exceptions import SizeError
from .segments import Segments, count, split

BY_BLOCKS = ["sandwich", "jackknife"]
COV_TYPES = ["renewal", "asymptotic", *BY_BLOCKS]
MAX_ENTRIES = 50_000_000  # cells, or blocks, times pairs of states
HALF = 0.5  # stands in for a count of zero
UNSEEN_LOGIT_VAR = 2 / HALF  # the log of n exponential visits has variance 2 / n
STRATUM = 2  # the neighboring blocks that are compared with each other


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
                np.copyto(result, better, where=np.isfinite(better) & (better > 1e-20))
    seen = exposure > 0
    logit_var[~seen | (seen.sum(axis=1, keepdims=True) == 1)] = UNSEEN_LOGIT_VAR
    log_rate_var[~seen] = np.nan
    return logit_var, log_rate_var


def _markov_logit_var(
    segments: Segments, exposure: Floats, transitions: Integers
) -> Floats:
    cells, states = exposure.shape
    total = exposure.sum(axis=1, keepdims=True)
    fraction = exposure / total
    # A trickle between all seen states makes the process irreducible. A state never
    # seen to end gets half an exit.
    trickle = np.where(transitions.sum(axis=2) == 0, HALF, 1e-3)
    others = fraction[:, None, :] * (1 - np.eye(states))
    others /= np.maximum(others.sum(axis=2, keepdims=True), 1e-300)
    flows = transitions * (exposure > 0)[:, None, :] + trickle[:, :, None] * others
    # Time is in units of the cell's total; the nudge parts equal eigenvalues.
    stay = np.where(exposure > 0, fraction, 1) * (1 + 1e-7 * np.arange(states))
    generator = flows / stay[:, :, None]
    generator -= np.eye(states) * generator.sum(axis=2, keepdims=True)
    roots, vectors = np.linalg.eig(generator)
    weights = vectors * np.linalg.inv(vectors).transpose(0, 2, 1)
    stationary = roots.real.argmax(axis=1)
    weights[np.arange(cells), :, stationary] = 0
    roots[np.arange(cells), stationary] = 0

    heads = np.flatnonzero(~segments.joined)
    cell = segments.cell[heads]
    scale = total[cell, 0]
    length = np.add.reduceat(segments.length, heads)
    pause = np.append(0, np.diff(segments.start[heads]) - length[:-1]).clip(0)
    integrals = _integrate(roots.astype(complex), cell, pause / scale, length / scale)
    mean = (weights @ integrals[:, :, None])[:, :, 0].real / weights.sum(axis=2).real
    return np.clip(np.nan_to_num(mean, nan=1), 1e-12, 1) / (fraction * (1 - fraction))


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
            if abs(pause[i] - known_pause) > 1e-9 * pause[i]:
                known_pause, fade = pause[i], np.exp(root * pause[i])
            if abs(length[i] - known_length) > 1e-9 * length[i]:
                known_length, x = length[i], root * length[i]
                decay = np.exp(x)
                rest = 0.5 + x / 6 if abs(x) < 1e-4 else (decay - 1 - x) / (x * x)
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
    total = exposure.sum(axis=1)
    if blocks == "intervals":
        opens = ~segments.joined
    else:
        wanted = STRATUM * np.ceil(np.sqrt(3 * visits.sum(axis=1)) / STRATUM).astype(
            int
        )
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
    rank = np.arange(len(cell)) - firsts[cell]
    if blocks == "intervals":
        strata = firsts
    else:
        # Comparing only neighbors keeps the daily cycle from passing for noise.
        left = np.bincount(cell)[cell] - rank
        strata = np.flatnonzero(
            (rank == 0) | ((rank % STRATUM == 0) & (left >= STRATUM))
        )
    sizes = np.diff(strata, append=len(cell))
    size = np.repeat(sizes, sizes)[:, None, None]

    def relative_variance(top: Floats, bottom: Floats) -> Floats:
        """Return the variance of sum(top) / sum(bottom), over its square."""

        def centered(values: Floats) -> Floats:
            return values - np.repeat(np.add.reduceat(values, strata), sizes, 0) / size

        spread = np.add.reduceat(bottom > 0, firsts, dtype=int) > 1
        tops, bottoms = (np.add.reduceat(x, firsts)[cell] for x in (top, bottom))
        if cov_type == "sandwich":
            terms = centered(top / tops - bottom / bottoms) ** 2 * size / (size - 1)
        else:
            # Leave out a block, and let the rest of its stratum stand in for it.
            top, bottom = (centered(x) * size / (size - 1) for x in (top, bottom))
            rest = (1 - bottom / bottoms).round(12)
            terms = centered((1 - top / tops) / rest) ** 2 * (size - 1) / size
        return np.where(spread, np.add.reduceat(terms, firsts), np.nan)

    watched = times.sum(axis=1)[:, None, None]
    fraction_var = relative_variance(times[:, :, None], watched)[:, :, 0]
    rate_var = relative_variance(counts.astype(float), times[:, :, None])
    return fraction_var / (1 - exposure / total[:, None]) ** 2, rate_var


def _cut_blocks(
    segments: Segments, total: Floats, wanted: Integers
) -> tuple[Segments, np.ndarray]:
    """Cut each cell into blocks of about equal observed time; mark their starts.

    A cut moves to the start of an observation interval if one is near.
    """
    begin = np.cumsum(segments.length) - segments.length
    firsts = np.searchsorted(segments.cell, np.arange(len(total)))
    cell = np.repeat(np.arange(len(total)), wanted)
    nth = np.arange(len(cell)) - np.repeat(np.cumsum(wanted) - wanted, wanted)
    width = (total / wanted)[cell]
    # The nudge keeps a cut off the edges of evenly spaced bouts, where rounding rules.
    target = begin[firsts][cell] + (nth + 1e-6 * np.pi) * width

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
