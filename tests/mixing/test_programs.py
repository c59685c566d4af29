"""The convex programs, against EM and closed forms."""

import numpy as np
import pytest
from mixing_cases import Gaussian, Poisson, Successes, em_bracket, normal_means
from numpy.testing import assert_allclose
from scipy import optimize, stats

from sm_killed.mixing import maximize, maximize_on_grid
from sm_killed.mixing.grid import ImpossibleGrid, SolverFailure
from sm_killed.mixing.programs import extreme_mean, first_mixture

APART = np.array([0.0, 50, 100])  # so far that each value's likelihood is one mass


def test_the_start_is_near_the_maximum():
    kernel = Gaussian(*normal_means(2000))
    start = first_mixture(kernel.first_table())
    assert maximize(kernel).llf - kernel.llf(start) < 0.02 * kernel.nobs


def test_the_masses_on_a_grid_are_those_of_em():
    kernel, grid = Gaussian(*normal_means()), np.linspace(-5, 5, 15)
    found = maximize_on_grid(kernel, grid)
    reached, bound = em_bracket(np.exp(kernel.log_likelihood(grid)))
    assert found.converged
    assert_allclose([reached, bound], found.llf, rtol=0, atol=1e-6)


def test_a_constraint_that_binds_leaves_the_other_masses_in_proportion():
    kernel = Gaussian(APART, counts=[60, 30, 10])
    found = maximize_on_grid(kernel, APART, constraints=lambda mass: [mass[0] <= 0.2])
    assert_allclose(found.atoms.mass, [0.2, 0.6, 0.2], atol=1e-5)
    assert found.gap < 1e-3


@pytest.mark.parametrize("truncated", [40, 100])
def test_truncated_units_on_a_grid_reach_the_best_share(truncated):
    successes = np.resize([1, 1, 2, 3, 4, 6, 7], 100)
    kernel, grid = Successes(successes, np.arange(100) < truncated), np.array([-1.5, 1])
    table = np.exp(kernel.log_likelihood(grid))
    best = optimize.minimize_scalar(
        lambda p: -kernel.weight @ np.log(table @ [p, 1 - p]), bounds=(0, 1)
    )
    assert maximize_on_grid(kernel, grid).atoms.mass[0] == pytest.approx(best.x, 1e-3)


def test_a_grid_or_constraints_that_allow_no_fit_are_refused():
    with pytest.raises(ImpossibleGrid):
        maximize_on_grid(Poisson([0, 3]), np.array([-np.inf]))
    with pytest.raises(SolverFailure):
        maximize_on_grid(Gaussian(APART), APART, constraints=lambda m: [m[0] >= 2])


@pytest.mark.parametrize("counts", [(3, 17), (250, 1000), (30, 1_000_000)])
def test_the_extreme_of_a_share_is_the_binomial_likelihood_ratio_bound(counts):
    weight, n, drop = np.array(counts, float), sum(counts), 1.92
    share = counts[0] / n

    def margin(p):
        llf = stats.binom.logpmf(counts[0], n, [p, share])
        return llf[0] - llf[1] + drop

    found = extreme_mean(np.array([1.0, 0]), np.diag(n / weight), weight, drop)
    assert found > share
    assert margin(found) == pytest.approx(0, abs=0.005)


@pytest.mark.parametrize("share", [0.55, 0.9], ids=["short", "beyond"])
def test_an_extreme_that_is_not_on_the_edge_of_the_region_is_refused(
    monkeypatch, share
):
    wrong = np.array([share, 1 - share])
    monkeypatch.setattr("sm_killed.mixing.programs._solve", lambda *_: wrong)
    assert extreme_mean(np.array([1.0, 0]), 2 * np.eye(2), np.full(2, 20.0), 2) is None
