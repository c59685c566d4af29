"""Mixtures of a few atoms, against least squares, a GLM and EM from many starts."""

from itertools import islice

import numpy as np
import pytest
import statsmodels.api as sm
from mixing_cases import Gaussian, PoissonRegression, normal_means, overdispersed_counts
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp, softmax

from sm_killed.mixing import FiniteSearch, maximize


def best_of_em(values, size, starts=40, steps=300):
    """Return the greatest log-likelihood that EM reaches from random starts."""
    means = np.random.default_rng(0).choice(values, (starts, size, 1))
    mass = np.full(means.shape, 1 / size)
    for _ in range(steps):
        posterior = softmax(np.log(mass) - (values - means) ** 2 / 2, axis=1)
        mass = posterior.mean(axis=2, keepdims=True)
        means = (posterior * values).mean(axis=2, keepdims=True) / mass
    joint = np.log(mass) + stats.norm.logpdf(values, means)
    return logsumexp(joint, axis=1).sum(axis=1).max()


def test_one_atom_is_the_weighted_mean():
    values, sd = normal_means()
    found = maximize(Gaussian(values, sd), max_atoms=1)
    assert found.converged
    assert_allclose(found.atoms.location, np.average(values, weights=sd**-2), 1e-5)


def test_one_atom_with_coefficients_is_poisson_regression():
    counts, x = overdispersed_counts()
    found = maximize(PoissonRegression(counts, x), [0, 0], max_atoms=1)
    glm = sm.Poisson(counts, sm.add_constant(x)).fit(disp=False)
    assert_allclose([*found.atoms.location, *found.params], glm.params, atol=1e-6)
    assert found.llf == pytest.approx(glm.llf)


@pytest.mark.parametrize("seed", range(4))
def test_each_number_of_atoms_reaches_the_best_of_many_em_runs(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(rng.choice(rng.uniform(-12, 12, 7), 80))
    fits = list(islice(FiniteSearch(Gaussian(values)), 4))
    assert [len(fit.atoms) for fit in fits] == [1, 2, 3, 4]
    for size, fit in enumerate(fits, 1):
        assert fit.llf == pytest.approx(best_of_em(values, size), abs=1e-3)


def test_a_maximum_that_shares_no_atoms_with_the_one_before_is_found():
    rng = np.random.default_rng(13)
    values = rng.normal(rng.choice(rng.uniform(-40, 40, 14), 40))
    *_, three = islice(FiniteSearch(Gaussian(values)), 3)
    assert three.llf == pytest.approx(best_of_em(values, 3), abs=1e-3)


def test_the_search_ends_at_the_unlimited_mixture():
    family = PoissonRegression(*overdispersed_counts(150))
    fits, unlimited = list(FiniteSearch(family, [0, 0])), maximize(family, [0, 0])
    assert len(fits) == len(unlimited.atoms) > 2
    assert fits[-1].llf == pytest.approx(unlimited.llf, abs=1e-4)
