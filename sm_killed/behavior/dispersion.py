"""The default variances: the Markov ones, each times its dispersion.

A dispersion is the variance that the subject's own cycles show (see `renewal`) over
the Markov variance. It is below 1 for regular bouts, and above for heavy tails. It
is pooled over the subject's nearby cells until it rests on enough events. A subject
with too few in all leans on the other subjects, and a log with too few on 1.
"""

from functools import partial

import numpy as np

from ..core.parallel import compiled, run_threads
from ..core.tables import Floats, Integers
from .cells import Tally
from .renewal import Trail, measure
from .variances import HALF, UNSEEN_LOGIT_VAR

ENOUGH_EVENTS = 200  # a dispersion from these has an error of about 15 %
EVENT_NOISE = 4.0  # the variance of its log under the Markov model, times the events
SMALLEST = 1e-6  # keeps the variance of clockwork positive

# With fewer events, a window's summary is too far from normal to judge a variance by.
COMMON = 10
FEWEST_PAIRS = 8  # of neighboring windows, whose differences give a variance
ALIKE = 2  # a window watched this many times less is no repeat of its neighbor
# Differences of neighbors give the log of a variance a variance of 3 / pairs. This
# is 4 times that, so that only a shortfall of two standard errors counts.
PAIR_NOISE = 12.0

# The rows of the running sums over cells, from which any range's dispersion follows.
PRODUCTS, FLOORS, MARKOV, EVENTS = range(4)


def apply_dispersions(cells: Tally, trail: Trail) -> None:
    """Turn the Markov variances of `cells` into the default ones, in place."""
    firsts = np.flatnonzero(np.diff(cells.subject, prepend=-1, append=-1))
    entries = np.add.reduceat(cells.transitions.sum(axis=1), firsts[:-1])
    time = np.add.reduceat(cells.exposure, firsts[:-1])
    # The state most often entered; of several, the one with the most time.
    hubs = np.lexsort((time, entries))[:, -1].copy()
    scale = partial(_scale_state, cells, trail, firsts, hubs)
    run_threads(scale, range(time.shape[1]))
    _limit_by_repeats(cells)


def _scale_state(
    cells: Tally, trail: Trail, firsts: Integers, hubs: Integers, state: int
) -> None:
    """Scale the variances of a state's logit, and of the rates out of it."""
    states = cells.exposure.shape[1]
    squares, cycles, spreads = measure(trail, firsts, hubs, state, states)
    # The Markov variance of a count is the count. The logit takes the unused row.
    markov = cells.transitions[:, state].T.astype(float, order="C")
    events = np.minimum(markov, cycles)
    time, visits = cells.exposure[:, state], cells.visits[:, state]
    slope = time * (1 - time / cells.exposure.sum(axis=1))
    # The square of a sum of few bouts exceeds the square of its mean. The part of
    # that excess due to a heavy tail is left in, since a logit tames the tail.
    excess = 1 + np.minimum(spreads, 1) / np.maximum(visits, 1)
    markov[state] = cells.logit_var[:, state] * slope**2 / excess
    events[state] = np.minimum(visits, cycles)

    dispersions = _pool(squares, markov, events, firsts).T
    _scale(cells.logit_var[:, state], dispersions[:, state], UNSEEN_LOGIT_VAR)
    dispersions[:, state] = 1
    _scale(cells.log_rate_var[:, state], dispersions, 1 / HALF)


def _scale(variances: Floats, dispersions: Floats, unseen: float) -> None:
    """Scale in place, but raise no variance past that of seeing nothing."""
    np.minimum(variances * dispersions, np.maximum(variances, unseen), out=variances)


@compiled
def _pool(squares: Floats, markov: Floats, events: Floats, firsts: Integers) -> Floats:
    """Return each cell's dispersions, from the fewest cells around it that will do.

    The arguments have a row for each summary, and `firsts` the edges of subjects.
    """
    summaries, cells = markov.shape
    dispersions = np.ones((summaries, cells))
    running = np.zeros((EVENTS + 1, cells + 1))
    for row in range(summaries):
        _accumulate(squares[row], markov[row], events[row], running)
        overall = _estimate(running, 0, cells, 0.0)
        for subject in range(len(firsts) - 1):
            first, stop = firsts[subject], firsts[subject + 1]
            _pool_subject(running, first, stop, overall, markov[row], dispersions[row])
    return dispersions


@compiled(inline="always")
def _accumulate(
    squares: Floats, markov: Floats, events: Floats, running: Floats
) -> None:
    """Write one summary's running sums over the cells in which it was measured."""
    for cell in range(len(markov)):
        products, floors = squares[0, cell], squares[1, cell]
        is_measured = not np.isnan(products)
        for k, term in enumerate((products, floors, markov[cell], events[cell])):
            running[k, cell + 1] = running[k, cell] + (term if is_measured else 0)


@compiled(inline="always")
def _pool_subject(
    running: Floats,
    first: int,
    stop: int,
    overall: float,
    markov: Floats,
    dispersions: Floats,
) -> None:
    """Slide a range with enough events along one subject's cells, `first` to `stop`."""
    counted = running[EVENTS]
    # The others have their full say below half of enough, and none from enough.
    lacking = 1 - (counted[stop] - counted[first]) / ENOUGH_EVENTS
    prior = overall * min(max(2 * lacking, 0), 1)
    low = high = first
    for cell in range(first, stop):
        end = (counted[cell] + counted[cell + 1] + ENOUGH_EVENTS) / 2
        end = min(max(end, counted[first] + ENOUGH_EVENTS), counted[stop])
        while low < cell and counted[low + 1] < end - ENOUGH_EVENTS:
            low += 1
        while high <= cell or (high < stop and counted[high] < end):
            high += 1
        if markov[cell] > 0:
            dispersions[cell] = np.exp(_estimate(running, low, high, prior))


@compiled(inline="always")
def _estimate(running: Floats, low: int, high: int, prior: float) -> float:
    """Return the log dispersion in a range of cells, shrunk toward `prior`."""
    products = running[PRODUCTS, high] - running[PRODUCTS, low]
    floors = running[FLOORS, high] - running[FLOORS, low]
    markov = running[MARKOV, high] - running[MARKOV, low]
    events = running[EVENTS, high] - running[EVENTS, low]
    if markov <= 0 or events <= 0:
        return prior
    log = np.log(max(max(products, floors) / markov, SMALLEST))
    return prior + _shrink(log - prior, EVENT_NOISE / events)


@compiled
def _shrink(estimate: float, noise: float) -> float:
    """Move an estimate with variance `noise` toward 0, by James and Stein's rule."""
    return estimate - noise / estimate if estimate**2 > noise else 0.0


def _limit_by_repeats(cells: Tally) -> None:
    """Lower variances that exceed the whole change from one window to the next.

    That change holds a summary's error and more. It shows what no one window can:
    that a long bout comes at the same hour each day, or that lost sleep is made up.
    """
    order = np.lexsort((cells.window, cells.hour, cells.subject))
    repeats = (np.diff(cells.subject[order]) == 0) & (np.diff(cells.hour[order]) == 0)
    watched = cells.exposure.sum(axis=1)
    repeats &= np.abs(np.diff(np.log(watched[order]))) < np.log(ALIKE)
    pairs = np.stack([order[:-1][repeats], order[1:][repeats]])

    def limit(variances: Floats, top: np.ndarray, bottom: Floats) -> None:
        """Limit the variances of log(top / bottom)."""
        usable = pairs[:, ((top > 0) & (bottom > 0))[pairs].all(axis=0)]
        if (size := usable.shape[1]) >= FEWEST_PAIRS:
            first, second = np.log(top[usable] / bottom[usable])
            ratio = np.mean((second - first) ** 2 / variances[usable].sum(axis=0))
            factor = np.exp(
                _shrink(np.log(np.clip(ratio, SMALLEST, 1)), PAIR_NOISE / size)
            )
            variances[(top > 0) & (bottom > 0)] *= factor

    counts = cells.transitions.mean(axis=0)
    for state in np.flatnonzero(counts.sum(axis=1) >= COMMON):
        time = cells.exposure[:, state]
        limit(cells.logit_var[:, state], time, watched - time)
        for target in np.flatnonzero(counts[state] >= COMMON):
            count = cells.transitions[:, state, target]
            limit(cells.log_rate_var[:, state, target], count, time)
