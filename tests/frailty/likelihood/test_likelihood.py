"""The likelihoods, their derivatives and the optimality bound, against brute force."""

import numpy as np
import pytest
from frailty_cases import (
    SHAPES,
    SPELLS,
    by_frailty,
    cohort,
    exact_kernel,
    fit,
    loglike,
    spells,
)
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

import sm_killed as sk
from sm_killed.frailty.likelihood import gamma as gamma_likelihood
from sm_killed.frailty.likelihood.distributions import Gamma
from sm_killed.frailty.likelihood.mixture import LifetimeKernel
from sm_killed.mixing import Atoms
from sm_killed.mixing.likelihood import Point

FORMS = [("weibull", "time"), ("weibull", "hazard"), ("gompertz", "hazard")]
BOTH = np.array([True, True])


def model(name, effect, kind=sk.FrailtyMixture, data=None):
    data = spells() if data is None else data
    options = {"baseline": name, "effect": effect, "shape": SHAPES[name], **SPELLS}
    return kind.from_formula("lower ~ dose", data, **options)


def late():
    """Spells in which nobody is seen from birth."""
    data = spells()
    return data.assign(enter=np.maximum(data["enter"], 0.05))


@pytest.mark.parametrize(("name", "effect"), FORMS)
def test_spells_gaps_intervals_and_entry_give_the_likelihood_written_out(name, effect):
    res = model(name, effect).fit()
    ratio = res.params["dose"] * (SHAPES[name] if effect == "time" else 1)
    atoms = np.exp(res.atoms["log_frailty"].to_numpy()), res.atoms["mass"].to_numpy()
    expected = loglike(spells(), name, SHAPES[name], ratio, *atoms)
    assert res.llf == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(("name", "effect"), FORMS)
def test_gamma_likelihood_is_the_integral_over_its_density(name, effect):
    shape, level, variance = SHAPES[name], 0.02, 0.6
    frailty = np.exp(np.arange(-25, 5, 0.05))
    mass = stats.gamma.pdf(frailty, 1 / variance, scale=variance) * frailty
    ratio = 0.3 * (shape if effect == "time" else 1)
    expected = loglike(spells(), name, shape, ratio, level * frailty, mass)
    second = level ** (-1 / shape) if name == "weibull" else level
    found = model(name, effect, sk.GammaFrailty).loglike([0.3, shape, second, variance])
    assert found == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(("name", "effect"), FORMS)
def test_mixture_derivatives_match_finite_differences(name, effect):
    exposure = model(name, effect, data=late())._exposure
    places, mass = np.array([-1.5, 0.2, 2.0]), np.array([0.3, 0.5, 0.2])

    def at(x, free=None):
        atoms = Atoms(places + x[3:6], mass * (1 + x[:3]))
        return Point(LifetimeKernel(exposure.rows(x[6:], free)), atoms)

    x = np.array([0, 0, 0, 0, 0, 0, 0.3, SHAPES[name]])
    point = at(x, BOTH)
    slope = approx_fprime(x, lambda x: at(x).llf, centered=True)
    assert_allclose(point.gradient, slope, rtol=1e-5, atol=1e-5)
    bend = approx_hess3(x, lambda x: at(x).llf, 1e-4)
    assert_allclose(point.hessian, bend, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("variance", [2e-4, 0.7])
@pytest.mark.parametrize(("name", "effect"), FORMS)
def test_gamma_derivatives_match_finite_differences(name, effect, variance):
    exposure = model(name, effect, data=late())._exposure

    def at(x, free=None):
        rows = exposure.rows(x[:2], free, from_entry=False)
        return gamma_likelihood.evaluate(rows, Gamma(*x[2:]))

    x = np.array([0.3, SHAPES[name], -3.0, variance])
    surface = at(x, BOTH)
    slope = approx_fprime(x, lambda x: at(x).llf, 1e-6, centered=True)
    assert_allclose(surface.gradient, slope, rtol=1e-5, atol=1e-5)
    bend = approx_hess3(x, lambda x: at(x).llf, 5e-5)
    assert_allclose(surface.hessian, bend, rtol=1e-3, atol=1e-2)


def test_the_fast_directional_derivative_is_the_plain_sum():
    data = spells()
    data.loc[data["upper"] == data["lower"], "upper"] *= 1 + 1e-7 * (data["count"] == 2)
    exposure, params = (
        model("weibull", "hazard", data=data)._exposure,
        np.array([0.3, 2.0]),
    )
    atoms, grid = (
        Atoms(np.array([-2.0, 1.0]), np.array([0.6, 0.4])),
        np.linspace(-9, 7, 81),
    )
    point = Point(LifetimeKernel(exposure.rows(params)), atoms)
    frailty = np.exp(np.append(atoms.location, grid) - exposure.offset(params))
    weights, *parts = by_frailty(data, "weibull", 2.0, 0.3, frailty)
    seen, entered = (weights / (p[:, :2] @ atoms.mass) @ p[:, 2:] for p in parts)
    found = point.directional(grid)[0]
    assert_allclose(found, seen - entered, rtol=1e-8, atol=1e-6)


@pytest.mark.parametrize("n", [40, 4000])
def test_no_atom_anywhere_beats_the_reported_gap(n):
    data = cohort(n)
    res = fit(data, "age ~ dose")
    effect = res.params["dose"] * data["dose"]
    fitted = (
        exact_kernel(data, 2, res.atoms["log_frailty"].to_numpy(), effect)
        @ res.atoms["mass"]
    )
    others = exact_kernel(data, 2, np.linspace(-16, 6, 1500), effect)
    assert res.llf == pytest.approx(np.log(fitted).sum(), abs=1e-8)
    assert ((1 / fitted) @ others).max() - n <= res.optimality_gap + 1e-8
    assert res.optimality_gap < 1e-3


def test_the_gap_of_a_restricted_fit_bounds_what_more_atoms_gain():
    mixture = fit(cohort(), "age ~ 1").model
    fits = [mixture.fit(max_atoms=k) for k in (1, 2, None)]
    assert [len(res.atoms) for res in fits[:2]] == [1, 2]
    assert fits[0].llf + 10 < fits[1].llf <= fits[2].llf + 1e-6
    for res in fits:
        assert res.llf + res.optimality_gap >= fits[2].llf - 1e-6


def test_score_is_the_gradient_of_the_profile_likelihood():
    res = fit(cohort())
    away = res.params.to_numpy() + 0.1
    slope = approx_fprime(away, res.model.loglike, 1e-4, centered=True)
    assert_allclose(res.model.score(away), slope, rtol=1e-4)
    assert_allclose(res.model.score(res.params), 0, atol=1e-2)
    assert res.model.loglike(res.params) == pytest.approx(res.llf, abs=1e-4)


def test_a_sample_in_which_half_die_at_once_and_half_never_has_both_limits():
    ages, died = [1, 1, 9, 9, 9], [1, 1, 0, 0, 0]
    res = sk.FrailtyMixture(ages, event=died, interval=1, shape=1).fit()
    assert res.atoms["log_frailty"].tolist() == [-np.inf, np.inf]
    assert_allclose(res.atoms["mass"], [0.6, 0.4])
    assert res.aic == pytest.approx(2 - 2 * np.log(0.6**3 * 0.4**2))  # one free mass
    assert_allclose(res.survival([0, 0.01, 99]), [1, 0.6, 0.6])
    assert res.quantile([0.3, 0.5]).tolist() == [0, np.inf]
    life = res.remaining_life(horizon=10).iloc[0]
    assert (life["mean"], life["restricted_mean"]) == (np.inf, pytest.approx(6))
    assert res.posterior_frailty()["mean"].tolist() == [np.inf, np.inf, 0, 0, 0]


def test_atoms_keep_their_meaning_when_another_subject_becomes_the_first_to_enter():
    options = {"entry": [1, 2], "shape": 1, "effect": "hazard"}
    exposure = sk.FrailtyMixture([3, 4], [0.0, 1.0], **options)._exposure
    before, after = (LifetimeKernel(exposure.rows(np.array([b, 1.0]))) for b in (0, -2))
    atoms = Atoms(np.array([-1.0, 1.0]), np.array([0.7, 0.3]))
    carried = after.carry_over(atoms, before)
    # The first subject now enters after the second, and meets the same mixture.
    between = (1 - 2 * np.exp(-2)) * np.exp(-exposure.offset(np.array([-2, 1.0])))
    alive = carried.mass * np.exp(-np.exp(carried.location) * between)
    assert_allclose(alive / alive.sum(), atoms.mass)


def test_threads_change_nothing(monkeypatch):
    data, found = cohort(40_000), []
    for threads in "1", "2":
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        res = fit(data, shape=None)
        found.append([res.llf, *res.params, *res.bse])
    assert found[0] == found[1]
    assert res.params["dose"] == pytest.approx(0.4, abs=4 * res.bse["dose"])
