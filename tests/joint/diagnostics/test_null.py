"""The corrections for estimated parameters, on residuals whose law is known."""

import numpy as np
import pytest

from sm_killed.joint.diagnostics.null import null_sums


def subjects(rng, count):
    """Return residuals of mean 0.3, of which a score explains all but an SD of 1."""
    scores = rng.normal(size=(count, 1))
    return 0.3 + 2 * scores + rng.normal(size=(count, 1)), scores


@pytest.mark.parametrize("n", [400, 2000])
def test_the_null_is_the_law_of_the_sum_given_the_cohort_s_score(n):
    residuals, scores = subjects(np.random.default_rng(0), 200_000)
    total = 3 * np.sqrt(n)
    cohort_scores = np.full((n, 1), total / n)
    sums, counts = null_sums(
        residuals, [np.ones_like(residuals)], scores, cohort_scores, 3000, seed=1
    )
    assert sums.mean() == pytest.approx(0.3 * n + 2 * total, abs=0.3 * np.sqrt(n))
    assert sums.std() == pytest.approx(np.sqrt(n), rel=0.05)
    assert np.all(counts == n)


def test_the_null_allows_for_the_error_of_a_pool_no_larger_than_the_cohort():
    rng, standardized = np.random.default_rng(0), []
    for seed in range(400):
        (pool, scores), (cohort, own) = subjects(rng, 500), subjects(rng, 500)
        (sums,) = null_sums(pool, [], scores, own, 100, seed)
        standardized.append((cohort.sum() - sums.mean()) / sums.std())
    assert np.std(standardized) == pytest.approx(1, abs=0.12)


def test_a_small_cohort_loses_a_degree_of_freedom_to_its_mean():
    """Given that 8 standard normals sum to zero, their squares are chi-square on 7."""
    values = np.random.default_rng(0).normal(size=(200_000, 1))
    (sums,) = null_sums(values**2, [], values, np.zeros((8, 1)), 10_000, seed=1)
    assert sums.mean() == pytest.approx(7, abs=0.15)
    assert sums.var() == pytest.approx(14, rel=0.08)


def test_a_parameter_with_no_information_changes_nothing():
    rng = np.random.default_rng(0)
    residuals, scores = subjects(rng, 2000)
    idle = np.hstack([scores, 1e-6 * residuals])
    (without,) = null_sums(residuals, [], scores, np.zeros((500, 1)), 200, seed=1)
    (beside,) = null_sums(residuals, [], idle, np.zeros((500, 2)), 200, seed=1)
    assert beside == pytest.approx(without, abs=0.01)
