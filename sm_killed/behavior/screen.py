"""A score test of each marker against survival, adjusted for their number.

At each age with a death, those at risk get centered ranks of their recent level. The
statistic sums the ranks of those who die. It is Cox's score for a time-varying
covariate, and has mean zero under no association whatever the trend with age. Its null
law comes from drawing the deaths at random from each risk set, for all markers at
once, and Westfall and Young's step-down gives family-wise p-values.
"""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..core.parallel import Seed, compiled, run_tasks, seeds
from ..core.tables import Booleans, Floats, Integers
from ..exceptions import DataError, SizeError

MAX_ENTRIES = 250_000_000  # markers times windows at risk
MAX_DRAWS = 10_000_000
WORK = 200_000_000  # about the additions in one task
DRAW_COST = 20  # choosing one death at random takes about so many additions
MOST_DRAWS_A_TASK = 2_500  # so that a small screen has tasks to share out too
ONE_DEATH = 0.25  # the most variance that a rank from -1/2 to 1/2 can have
TIE = 1e-5  # scores this close are equal: ranks are held in single precision


class _RiskSets(NamedTuple):
    """The windows lived at each age with a death, in order of age."""

    rows: Integers  # among all the windows lived
    age: Integers  # the risk set of each row
    died: Booleans
    size: Integers  # (risk sets,)
    dead: Integers  # (risk sets,)


def screen(
    markers: dict[str, tuple[Floats, Floats]],
    rows: Integers,
    window: Integers,
    dies: Booleans,
    history: int,
    draws: int,
    rng: Seed,
    n_jobs: int | None,
    progress: bool | None,
) -> pd.DataFrame:
    """Test each marker, given as the amounts and weights whose ratio is its level.

    `rows`, `window` and `dies` have an entry for each window lived, by subject and
    in order. `rows` indexes a marker's values, with -1 for none.
    """
    for keyword, value in {"history": history, "draws": draws}.items():
        if not isinstance(value, Integral) or value < 1:
            raise ValueError(f"{keyword}={value!r} must be a whole number from 1.")
    sets = _risk_sets(window, dies)
    if len(markers) * len(sets.rows) > MAX_ENTRIES or draws > MAX_DRAWS:
        raise SizeError(
            f"A screen takes up to {MAX_DRAWS:,} draws and {MAX_ENTRIES:,} values, and "
            f"this has {len(markers):,} markers on {len(sets.rows):,} windows at risk. "
            "Choose some with markers=, or use longer windows."
        )
    earliest = sets.rows - np.minimum(window[sets.rows] - 1, history)
    rank = partial(_ranks, rows=rows, starts=earliest, stops=sets.rows, age=sets.age)
    run = partial(run_tasks, n_jobs=n_jobs, progress=progress, description="Screening")
    ranks = np.column_stack(run(rank, list(markers.values())))
    deaths = np.isfinite(ranks[sets.died]).sum(axis=0)
    if not deaths.any():
        raise DataError(
            "No death can be compared with another subject: none has a marker in the "
            f"{history} windows before it. Check the lifespans, or raise history=."
        )

    ranks = np.nan_to_num(ranks, copy=False)
    score, variance = _scores(ranks, sets)
    # One death's worth of variance keeps a rare marker from ruling the maximum.
    spread = np.sqrt(variance + ONE_DEATH)
    order = np.argsort(-np.abs(score) / spread, kind="stable")
    ranks = np.ascontiguousarray(ranks[:, order])
    pvalue, adjusted = _step_down(
        ranks, sets, score[order], spread[order], draws, rng, run
    )
    result = {
        "deaths": deaths[order],
        "concordance": (0.5 + score / np.maximum(deaths, 1))[order],
        "z": (score / np.sqrt(np.where(variance > 0, variance, np.inf)))[order],
        "pvalue": pvalue,
        "adjusted": adjusted,
    }
    return pd.DataFrame(result, pd.Index(list(markers), name="marker")[order])


def _risk_sets(window: Integers, dies: Booleans) -> _RiskSets:
    if not dies.any():
        raise DataError("No subject died, so there is nothing to screen against.")
    rows = np.flatnonzero(np.bincount(window, dies)[window] > 0)
    rows = rows[np.argsort(window[rows], kind="stable")]
    _, age, size = np.unique(window[rows], return_inverse=True, return_counts=True)
    return _RiskSets(rows, age, dies[rows], size, np.bincount(age[dies[rows]]))


def _scores(ranks: np.ndarray, sets: _RiskSets) -> tuple[Floats, Floats]:
    """Return each marker's score, and its variance if deaths are drawn at random."""
    size, dead = sets.size, sets.dead
    weight = dead * (size - dead) / (size * np.maximum(size - 1, 1))
    variance = np.einsum("i,ij,ij->j", weight[sets.age], ranks, ranks)
    return ranks[sets.died].sum(axis=0, dtype=float), variance


def _step_down(
    ranks: np.ndarray,
    sets: _RiskSets,
    score: Floats,
    spread: Floats,
    draws: int,
    rng: Seed,
    run: Callable[..., Any],
) -> tuple[Floats, Floats]:
    """Return plain and family-wise p-values, of markers that come strongest first."""
    additions = sets.dead.sum() * (len(score) + DRAW_COST)
    each = int(np.clip(WORK // additions, 1, MOST_DRAWS_A_TASK))
    sizes = np.diff(np.arange(0, draws, each), append=draws)
    tasks = list(zip(seeds(rng, len(sizes)), sizes, strict=True))
    redraw = partial(_redraw, ranks, sets.size, sets.dead, np.abs(score), spread)
    alone, together = (1 + np.sum(run(redraw, tasks), axis=0)) / (1 + draws)
    return alone, np.maximum.accumulate(together)


def _ranks(
    marker: tuple[Floats, Floats],
    rows: Integers,
    starts: Integers,
    stops: Integers,
    age: Integers,
) -> np.ndarray:
    """Rank the level over each range of rows within its age, from -1/2 to 1/2."""
    totals = (np.append(0.0, np.append(x, 0.0)[rows].cumsum()) for x in marker)
    amount, weight = (total[stops] - total[starts] for total in totals)
    # Single precision lets equal levels tie, whatever the rounding of the sums.
    level = (amount / np.where(weight > 0, weight, np.nan)).astype(np.float32)
    peers = np.bincount(age, weight > 0)[age]
    rank = pd.Series(level).groupby(age).rank().to_numpy()
    centered = (rank - (peers + 1) / 2) / np.where(peers > 1, peers - 1, np.nan)
    return centered.astype(np.float32)


def _redraw(
    ranks: np.ndarray,
    size: Integers,
    dead: Integers,
    observed: Floats,
    spread: Floats,
    task: tuple[int, int],
) -> Integers:
    """Count the draws that reach each score: alone, and among the markers after it."""
    seed, draws = task
    scores = _null_scores(np.random.default_rng(seed), ranks, size, dead, draws)
    scores = np.abs(scores) + TIE  # a tie counts
    largest = np.maximum.accumulate((scores / spread)[:, ::-1], axis=1)[:, ::-1]
    return np.sum([scores >= observed, largest >= observed / spread], axis=1)


@compiled
def _null_scores(
    random: np.random.Generator,
    ranks: np.ndarray,
    size: Integers,
    dead: Integers,
    draws: int,
) -> Floats:
    """Return scores (draws, markers) with each age's deaths drawn by a shuffle."""
    scores = np.zeros((draws, ranks.shape[1]))
    first = 0
    for age in range(len(size)):
        rows = np.arange(first, first + size[age])
        first += size[age]
        for draw in range(draws):
            for i in range(dead[age]):
                j = i + int(random.random() * (size[age] - i))
                rows[i], rows[j] = rows[j], rows[i]
                chosen, total = ranks[rows[i]], scores[draw]
                for marker in range(len(total)):
                    total[marker] += chosen[marker]
    return scores
