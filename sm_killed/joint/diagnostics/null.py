"""The null law of a cohort's summed residuals, when its parameters were estimated.

A fitted cohort has a total score of zero, so the null cohorts are held to that too.
They are drawn from one pool of simulated subjects. Those whose total score is nearest
to zero are kept, and a regression on the score removes the rest.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...core.tables import Floats

_LARGEST_COHORT = 500  # past this size, a cohort's sums only scale
_COHORTS_AT_A_TIME = 2000  # bounds the memory
# A direction with less information than this, where one that is estimated has about 1,
# belongs to a variance on its boundary, which has no score to speak of.
_LEAST_INFORMATION = 1e-3
_LEADING_DIRECTIONS = 3  # a choice among a few tries can bring no more near to zero
# What the regression misses shrinks with a cohort's size, and so do the tries for each
# cohort: they take about so many subjects in all, up to a limit.
_SUBJECTS_TRIED, _MOST_TRIES = 800, 30


class _Regression(NamedTuple):
    """The pool's residuals, regressed on its scores.

    Attributes
    ----------
    unexplained : ndarray, (subjects, times)
    center : ndarray
        The sum that it predicts for a cohort with the fitted one's total score.
    leading : ndarray, (subjects, directions)
        The scores along the directions that explain most.
    rank : int
        The parameters that were in effect estimated.
    """

    unexplained: Floats
    center: Floats
    leading: Floats
    rank: int


def null_sums(
    residuals: Floats,
    others: Sequence[Floats],
    scores: Floats,
    cohort_scores: Floats,
    draws: int,
    seed: int,
) -> list[Floats]:
    """Return null cohorts' sums of `residuals` and of each of `others`.

    Parameters
    ----------
    residuals, others : ndarray, (pool, times)
        Only the residuals are corrected for the estimation.
    scores, cohort_scores : ndarray, (subjects, parameters)
        Of the pool and of the fitted cohort, in units of about a standard error.

    Returns
    -------
    list of ndarray, (draws, times)
    """
    n, pool = len(cohort_scores), len(scores)
    regression = _regress(residuals, scores, cohort_scores)
    columns = np.hstack([regression.unexplained, *others])
    size, rng = min(n, _LARGEST_COHORT), np.random.default_rng(seed)
    blocks = np.array_split(np.arange(draws), -(-draws // _COHORTS_AT_A_TIME))
    sums = np.vstack(
        [_draw_cohorts(regression.leading, size, len(b), rng) @ columns for b in blocks]
    )
    unexplained, *rest = np.hsplit(sums * (n / size), 1 + len(others))
    # The pool's own error in the center and the slopes widens the null.
    widening = 1 + (n + 2 * regression.rank) / pool
    return [regression.center + np.sqrt(size / n * widening) * unexplained, *rest]


def _regress(residuals: Floats, scores: Floats, cohort_scores: Floats) -> _Regression:
    n, mean, mean_score = len(cohort_scores), residuals.mean(0), scores.mean(0)
    centered = residuals - mean
    axes, lengths, rotation = np.linalg.svd(scores - mean_score, full_matrices=False)
    is_estimated = lengths**2 * n / len(scores) > _LEAST_INFORMATION
    axes = axes[:, is_estimated]
    whitening = rotation[is_estimated].T / lengths[is_estimated]
    slopes = axes.T @ centered
    # The cohort's own total score is zero only up to the likelihood's approximations.
    total = cohort_scores.sum(axis=0) - n * mean_score
    correlations = slopes / np.maximum(np.linalg.norm(centered, axis=0), 1e-300)
    directions = np.linalg.svd(correlations, full_matrices=False)[0]
    return _Regression(
        unexplained=centered - axes @ slopes,
        center=n * mean + total @ whitening @ slopes,
        leading=axes @ directions[:, :_LEADING_DIRECTIONS],
        rank=axes.shape[1],
    )


def _draw_cohorts(
    scores: Floats, size: int, count: int, rng: np.random.Generator
) -> csr_array:
    """Return cohorts by members: of several tries, those of the least total score."""
    each = int(np.clip(_SUBJECTS_TRIED // size, 1, _MOST_TRIES)) if scores.size else 1
    members = rng.integers(len(scores), size=(each * count, size))
    if each > 1:
        distance = sum(column[members].sum(axis=1) ** 2 for column in scores.T)
        members = members[np.sort(np.argsort(distance, kind="stable")[:count])]
    starts = size * np.arange(count + 1)
    return csr_array(
        (np.ones(members.size), members.ravel(), starts), (count, len(scores))
    )
