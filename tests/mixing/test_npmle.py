"""The estimate for other kernels, against EM, closed forms and its own conditions."""

import subprocess
import sys

import numpy as np
import pytest
from mixing_cases import (
    Gaussian,
    Poisson,
    PoissonRegression,
    Successes,
    em_bracket,
    normal_means,
    overdispersed_counts,
    plain_directional,
)
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from sm_killed.mixing import Atoms, KernelFamily, maximize


def test_the_solver_needs_no_model():
    code = (
        "import sys, sm_killed.mixing\n"
        "print([m for m in ('frailty', 'joint') if 'sm_killed.' + m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"[]"


@pytest.mark.parametrize("seed", range(3))
def test_normal_means_reach_what_em_reaches_on_a_fine_grid(seed):
    values, sd = normal_means(seed=seed)
    kernel, grid = Gaussian(values, sd), np.linspace(-8, 9, 500)
    found = maximize(kernel)
    reached, bound = em_bracket(stats.norm.pdf(values[:, None], grid, sd[:, None]))
    assert found.converged
    assert reached <= found.llf <= bound + 0.01 < reached + 0.1
    llf, slopes = plain_directional(kernel, found.atoms, np.linspace(-12, 12, 9000))
    assert found.llf == pytest.approx(llf, abs=1e-9)
    assert slopes.max() <= found.gap + 1e-9 <= 1e-4


@pytest.mark.parametrize("half", [0.5, 0.99, 1.05, 2.0])
def test_two_values_have_one_atom_until_they_are_two_deviations_apart(half):
    atoms = maximize(Gaussian([-half, half])).atoms
    if half < 1:
        assert_allclose(atoms.location, [0], atol=1e-4)
    else:  # the likelihood equation of a symmetric pair
        root = optimize.brentq(lambda u: half * np.tanh(half * u) - u, 1e-3, half)
        assert_allclose(atoms.location, [-root, root], atol=1e-4)
        assert_allclose(atoms.mass, 0.5, atol=1e-4)


def test_values_far_apart_give_their_own_distribution():
    values, counts = np.array([-4000.0, 0, 30, 70]), np.array([1, 5000, 20, 3])
    found = maximize(Gaussian(values, counts=counts))
    assert found.converged
    assert_allclose(found.atoms.location, values, atol=1e-4)
    assert_allclose(found.atoms.mass, counts / counts.sum(), rtol=1e-4)


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_the_mixing_variables_unit_changes_nothing(unit):
    values, sd = normal_means()
    plain, scaled = (maximize(Gaussian(k * values, k * sd)) for k in (1, unit))
    assert scaled.converged
    assert scaled.llf + len(values) * np.log(unit) == pytest.approx(plain.llf, abs=1e-4)
    assert_allclose(scaled.atoms.location / unit, plain.atoms.location, atol=1e-3)


def test_a_start_far_from_the_data_changes_nothing():
    kernel = Gaussian(*normal_means())
    found = maximize(kernel, start=Atoms(np.array([30.0]), np.ones(1)))
    assert found.converged
    assert found.llf == pytest.approx(maximize(kernel).llf, abs=1e-4)


def test_a_start_that_has_no_likelihood_gives_way_to_a_cold_one():
    kernel = Poisson([0, 0, 0, 3, 4])
    found = maximize(kernel, start=Atoms(np.array([-np.inf]), np.ones(1)))
    assert found.llf == pytest.approx(maximize(kernel).llf)


def test_a_local_maximum_with_an_open_gap_is_not_called_converged(monkeypatch):
    monkeypatch.setattr("sm_killed.mixing.newton._MAX_ROUNDS", 1)
    monkeypatch.setattr("sm_killed.mixing.programs.first_mixture", lambda table: mean)
    mean = Atoms(np.zeros(1), np.ones(1))
    found = maximize(Gaussian([-5.0, 0.0, 5.0]))
    assert found.gap > 0.01
    assert not found.converged


def test_excess_zeros_give_the_zero_inflated_poisson():
    counts = np.repeat([0, 3, 4, 5], [50, 10, 20, 10])
    mean = optimize.brentq(lambda m: m / -np.expm1(-m) - 4, 1, 9)
    share = np.mean(counts) / mean
    found = maximize(Poisson(counts))
    assert_allclose(np.exp(found.atoms.location), [0, mean], rtol=1e-5)
    assert_allclose(found.atoms.mass, [1 - share, share], rtol=1e-5)


def test_coefficients_maximize_the_profile_likelihood():
    counts, x = overdispersed_counts()
    family = PoissonRegression(counts, x)
    found = maximize(family, [0, 0])
    assert found.converged
    assert_allclose(found.params, [0.4, -0.2], atol=0.08)

    def em(params):
        means = np.outer(np.exp(x @ params), np.linspace(0, 4, 300) ** 2)
        return em_bracket(stats.poisson.pmf(counts[:, None], means))

    reached, bound = em(found.params)
    assert reached <= found.llf <= bound + 0.01
    for step in np.eye(2) * 0.02:
        below, above = (found.llf - em(found.params + s)[0] for s in (-step, step))
        assert below > 0
        assert below == pytest.approx(above, rel=0.1)


def test_a_maximum_outside_the_family_is_not_called_converged():
    class Capped(PoissonRegression):
        def allows(self, params):
            return params[0] < 0.2

    found = maximize(Capped(*overdispersed_counts(100)), [0, 0], max_atoms=1)
    assert found.params[0] < 0.2
    assert not found.converged


@pytest.mark.parametrize("share", [0.5, 1.0])
def test_truncated_units_reach_what_a_general_optimizer_does(share):
    rng = np.random.default_rng(0)
    successes = rng.binomial(8, rng.choice([0.2, 0.7], 400))
    is_truncated = rng.random(400) < share
    seen = (successes > 0) | ~is_truncated
    successes, is_truncated = successes[seen], is_truncated[seen]

    def llf(chances, mass):
        fitted = stats.binom.pmf(np.arange(9)[:, None], 8, chances) @ mass
        return np.log(fitted[successes] / (1 - is_truncated * fitted[0])).sum()

    best = optimize.minimize(
        lambda p: -llf(special.expit(p[:5]), special.softmax(p[5:])),
        np.append(np.linspace(-2, 2, 5), np.zeros(5)),
    )
    found = maximize(Successes(successes, is_truncated))
    assert found.converged
    own = llf(special.expit(found.atoms.location), found.atoms.mass)
    assert found.llf == pytest.approx(own, abs=1e-8)
    assert found.llf == pytest.approx(-best.fun, abs=1e-3)


def test_a_kernel_that_gives_nan_is_refused():
    class Careless(Poisson):
        def log_likelihood(self, locations):
            with np.errstate(invalid="ignore"):
                return self.counts * locations - np.exp(locations)

    with pytest.raises(ValueError, match=r"Careless\.log_likelihood must give"):
        maximize(Careless([0, 0, 0, 3, 4]))


def test_a_kernel_without_finite_derivatives_is_refused():
    class Uniform(Gaussian):
        def log_likelihood(self, locations):
            return np.where(np.abs(self.values[:, None] - locations) <= 1, 0, -np.inf)

    with pytest.raises(ValueError, match="Uniform must have finite derivatives"):
        maximize(Uniform([0.0, 2.0]))


def test_a_family_must_give_derivatives_in_its_parameters():
    class Spread(KernelFamily):
        def at(self, params):
            return Gaussian([0.0, 1.0, 5.0], np.exp(params[0]))

    with pytest.raises(ValueError, match="gives derivatives in 0"):
        maximize(Spread(), [0.0])
