"""The derivatives and the gap at any mixture, against their definitions."""

import numpy as np
import pytest
from mixing_cases import (
    Gaussian,
    Poisson,
    Successes,
    normal_means,
    overdispersed_counts,
    plain_directional,
)
from numpy.testing import assert_allclose
from scipy import optimize, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

from sm_killed.mixing import Atoms, Support, maximize
from sm_killed.mixing.likelihood import Point

ATOMS = Atoms(np.array([-1.0, 0.5, 2.0]), np.array([0.3, 0.5, 0.2]))


def test_derivatives_in_masses_locations_and_parameters_match_finite_differences():
    counts, x = overdispersed_counts(60)
    atoms = Atoms(np.array([-np.inf, 0.5, 2.0]), ATOMS.mass)

    def llf(p):
        means = np.exp(atoms.location + p[3:6] + (x @ p[6:])[:, None])
        mass = atoms.mass * (1 + p[:3])
        fitted = stats.poisson.pmf(counts[:, None], means) @ mass
        return np.log(fitted).sum() - len(counts) * mass.sum()

    at = np.append(np.zeros(6), [0.3, -0.1])
    point = Point(Poisson(counts, x, at[6:]), atoms)
    assert_allclose(point.gradient, approx_fprime(at, llf, centered=True), atol=1e-5)
    assert_allclose(point.hessian, approx_hess3(at, llf, 1e-4), atol=1e-3)


def test_the_directional_derivative_has_its_own_slopes():
    kernel, grid = Gaussian(*normal_means(3000)), np.linspace(-3, 3, 200)
    below, at, above = (
        plain_directional(kernel, ATOMS, grid + step)[1] for step in (-1e-4, 0, 1e-4)
    )
    expected = at, (above - below) / 2e-4, (above - 2 * at + below) / 1e-8
    assert_allclose(Point(kernel, ATOMS).directional(grid), expected, 1e-4, 1e-2)


@pytest.mark.parametrize(
    "kernel",
    [Gaussian(*normal_means()), Poisson(overdispersed_counts()[0]), Poisson([0, 0, 1])],
    ids=["normal", "counts", "mostly zeros"],
)
def test_the_gap_is_the_highest_slope_and_bounds_the_gain(kernel):
    grid = np.append(np.linspace(-10, 10, 20001), kernel.support.limits)
    llf, slopes = plain_directional(kernel, ATOMS, grid)
    gap = Point(kernel, ATOMS).gap
    assert slopes.max() * (1 - 1e-12) <= gap <= slopes.max() * (1 + 1e-5)
    assert llf < maximize(kernel).llf <= llf + gap


def test_a_peak_between_the_points_of_the_scan_is_found_exactly():
    kernel = Poisson([1, 2, 2, 3])
    peak = optimize.minimize_scalar(
        lambda u: -plain_directional(kernel, ATOMS, np.r_[u])[1][0], (0, 0.7, 2)
    )
    assert Point(kernel, ATOMS).gap == pytest.approx(-peak.fun, rel=1e-11)


def test_a_limit_far_beyond_the_scan_is_in_the_gap():
    class Narrow(Poisson):
        support = Support(-1, 1, 0.01, (-np.inf,))

    high = Atoms(np.ones(1), np.ones(1))
    assert Point(Narrow([0]), high).gap == pytest.approx(np.exp(np.e) - 1)


def test_a_slope_that_still_rises_at_the_end_of_the_support_is_in_the_gap():
    class Short(Gaussian):
        support = Support(-1, 1)

    center = Atoms(np.zeros(1), np.ones(1))
    assert Point(Short([5.0]), center).gap > np.exp(4.5) - 1


def test_under_truncation_the_gap_is_a_rate_per_unit_seen():
    kernel = Successes(np.array([1, 1, 8]), np.ones(3, dtype=bool))
    rare = Atoms(np.array([-3.0]), np.ones(1))
    slope = plain_directional(kernel, rare, np.r_[np.inf])[1][0]
    seen = stats.binom.sf(0, 8, stats.logistic.cdf(-3))
    assert Point(kernel, rare).gap == pytest.approx(slope * seen)
