"""CR2 and its degrees of freedom, against their definitions for least squares."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import block_diag, fractional_matrix_power

from sm_killed.core.inference import clusters
from sm_killed.core.inference.hypotheses import (
    f_form,
    read_restrictions,
    wald_statistic,
)


def regression(sizes, seed=0):
    rng = np.random.default_rng(seed)
    codes = np.repeat(np.arange(len(sizes)), sizes)
    design = np.column_stack(
        [np.ones(len(codes)), codes % 2, rng.normal(size=len(codes))]
    )
    y = rng.normal(size=len(codes)) + rng.normal(size=len(sizes))[codes]
    return design, y - design @ np.linalg.lstsq(design, y)[0], codes


def by_design(design, residual, codes):
    influence = design * residual[:, None] @ np.linalg.inv(design.T @ design)
    return clusters.from_design(influence, residual, design, codes, np.ones(len(codes)))


def by_information(design, residual, codes):
    root = np.linalg.inv(np.linalg.cholesky(design.T @ design)).T
    pools = clusters.Pools.of(design @ root, codes)
    scores = design @ root * residual[:, None]
    return clusters.from_information(scores, pools, pools.squares(design @ root), root)


def by_hat_matrix(design, residual, codes, restrictions):
    """Bell and McCaffrey's covariance, and Tipton's degrees of freedom."""
    bread = np.linalg.inv(design.T @ design)
    maker = np.eye(len(codes)) - design @ bread @ design.T
    members = [np.flatnonzero(codes == g) for g in np.unique(codes)]
    adjust = block_diag(
        *(fractional_matrix_power(maker[np.ix_(m, m)], -0.5).real for m in members)
    )
    weights = bread @ design.T @ adjust
    totals = np.array([weights[:, m] @ residual[m] for m in members])
    unit = (
        fractional_matrix_power(restrictions @ bread @ restrictions.T, -0.5)
        @ restrictions
    )
    maps = np.array([unit @ weights[:, m] @ maker[m] for m in members])
    cov = np.einsum("gsn,htn->ghst", maps, maps)
    variance = np.einsum("ghst,ghts", cov, cov) + np.einsum("ghss,ghtt", cov, cov)
    return totals.T @ totals, len(unit) * (len(unit) + 1) / variance


@pytest.mark.parametrize("route", [by_design, by_information])
@pytest.mark.parametrize("sizes", [[3, 4, 9, 2, 30, 6, 5], [40, 1, 1] * 3, [2] * 260])
@pytest.mark.parametrize("rows", [[1], [2], [1, 2]])
def test_cr2_is_bell_and_mccaffreys(route, sizes, rows):
    parts, restrictions = regression(sizes), np.eye(3)[rows]
    cov, leverage = route(*parts)
    expected, freedom = by_hat_matrix(*parts, restrictions)
    # Past 200 clusters, the least influential are taken to be alike.
    tolerance = 1e-8 if len(sizes) < 200 else 0.01
    assert_allclose(cov.diagonal(), expected.diagonal(), rtol=tolerance)
    assert leverage.freedom(restrictions) == pytest.approx(freedom, rel=5 * tolerance)
    assert leverage.count == len(sizes)


def test_equal_cages_on_two_diets_give_the_t_test_of_their_means():
    rng, codes = np.random.default_rng(1), np.arange(60) // 10
    y, design = rng.normal(size=60), np.column_stack([np.ones(60), codes % 2])
    coefficients = np.linalg.lstsq(design, y)[0]
    cov, leverage = by_design(design, y - design @ coefficients, codes)
    means = y.reshape(6, 10).mean(axis=1)
    test = stats.ttest_ind(means[1::2], means[::2])
    assert coefficients[1] / cov[1, 1] ** 0.5 == pytest.approx(test.statistic)
    assert leverage.freedom_of_each(np.eye(2)) == pytest.approx([2, 4])


@pytest.mark.parametrize("count", [6, 900])
def test_a_term_that_rests_on_one_cluster_is_found(count):
    design, _, codes = regression([4] * count)
    assert not clusters.rests_on_one_cluster(design, codes).any()
    lone = np.column_stack([design, 1e9 * (codes == 3) * design[:, 2]])
    assert clusters.rests_on_one_cluster(lone, codes).tolist() == [False] * 3 + [True]


def test_the_f_form_is_hotellings_test():
    sample = np.random.default_rng(0).normal(size=(9, 3))
    statistic = wald_statistic(sample.mean(axis=0), np.cov(sample.T) / 9)
    assert f_form(statistic, 3, 8) == (pytest.approx(statistic * 6 / (3 * 8)), 6)
    with pytest.raises(ValueError, match="too few clusters"):
        f_form(statistic, 3, 2)


@pytest.mark.parametrize(
    ("hypothesis", "matrix", "target"),
    [
        ("a=-0.5", [[1, 0, 0]], [-0.5]),
        ("(a = a.b), (h[T.x, y] = 2e-3)", [[1, -1, 0], [0, 0, 1]], [0, 0.002]),
        ("a = a.b = 1", [[1, -1, 0], [0, 1, 0]], [0, 1]),
        (["h[T.x, y]", "2 * (a - 1) = a.b / 4"], [[0, 0, 1], [2, -0.25, 0]], [0, 2]),
        ({"a.b": 3}, [[0, 1, 0]], [3]),
        (([1, 1, 0], 4), [[1, 1, 0]], [4]),
    ],
)
def test_hypotheses_are_read_whatever_marks_the_names_hold(hypothesis, matrix, target):
    found = read_restrictions(hypothesis, ["a", "a.b", "h[T.x, y]"])
    assert_allclose(found[0], matrix)
    assert_allclose(found[1], target)
