"""A baseline with two shapes, added as one class, against the likelihood by hand."""

import pickle

import numpy as np
import pandas as pd
import pytest
from frailty_cases import SPELLS, baseline, by_frailty, cohort, loglike, spells
from numpy.testing import assert_allclose
from scipy import integrate, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

import sm_killed as sk
from sm_killed.core.baselines import BASELINES, Gompertz, Parametric, Weibull

POWER, RATE = Weibull(), Gompertz()
SHAPES = ["chen.power", "chen.rate"]


class Chen(Parametric):
    """A Gompertz hazard in a power of time."""

    name = "chen"
    shape_names = ("power", "rate")
    is_positive = (True, False)
    neutral_shape = (1.0, 0.0)
    formula = "(exp(rate * t**power) - 1) / rate"
    design = shape_of_steepness = None  # for joint models

    def shape_units(self, shape, typical):
        return np.array([shape[0], typical ** -shape[0]])

    def log_hazard(self, t, shape):
        return POWER.log_hazard(t, shape[0]) + shape[1] * np.power(t, shape[0])

    def log_cumulative(self, t, shape):
        return RATE.log_cumulative(np.power(t, shape[0]), shape[1])

    def log_hazard_by_shape(self, t, shape):
        clock = np.power(t, shape[0])
        by_power = 1 / shape[0] + (1 + shape[1] * clock) * np.log(t)
        return np.stack([by_power, clock], axis=-1)

    @np.errstate(all="ignore")
    def log_cumulative_by_shape(self, t, shape):
        log_ratio = self.log_hazard(t, shape) - self.log_cumulative(t, shape)
        by_power = np.exp(log_ratio) * t * np.log(t) / shape[0]
        by_rate = RATE.log_cumulative_by_shape(np.power(t, shape[0]), shape[1])
        return np.stack([by_power, by_rate[..., 0]], axis=-1)

    def inverse(self, log_cumulative, shape):
        return RATE.inverse(log_cumulative, shape[1]) ** (1 / shape[0])


def by_hand(name, t, shape):
    power, rate = shape
    total, hazard = baseline("gompertz", t**power, rate)
    return total, hazard * power * t ** (power - 1)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(BASELINES, "chen", Chen)
    monkeypatch.setattr("frailty_cases.baseline", by_hand)


def model(kind, data, **options):
    return kind.from_formula("lower ~ dose", data, baseline="chen", **SPELLS, **options)


def lifetimes(n, frailty, seed=0):
    """Draw ages at shapes 1.5 and 0.05, and a coefficient of 0.5."""
    rng = np.random.default_rng(seed)
    dose = rng.normal(size=n)
    total = 20 * rng.exponential(size=n) / frailty(rng, n) / np.exp(0.5 * dose)
    return pd.DataFrame(
        {"age": (np.log1p(0.05 * total) / 0.05) ** (2 / 3), "dose": dose}
    )


def two_frailties(rng, n):
    return rng.choice([0.3, 3.0], n)


def test_two_atoms_maximize_the_likelihood_written_out_and_have_its_curvature():
    data = spells(60)
    res = model(sk.FrailtyMixture, data).fit(max_atoms=2, cov_type="nonrobust")
    assert res.converged
    assert res.params.index.tolist() == ["dose", *SHAPES]
    assert res.shape == tuple(res.params[SHAPES])
    at = np.r_[res.params, res.atoms["log_frailty"], res.atoms["mass"][0]]
    units = np.r_[res.bse, 1, 1, 0.1]

    def llf(move):
        dose, power, rate, *atoms, mass = at + units * move
        return loglike(data, "", (power, rate), dose, np.exp(atoms), [mass, 1 - mass])

    zero = np.zeros(6)
    assert res.llf == pytest.approx(llf(zero), abs=1e-8)
    assert_allclose(approx_fprime(zero, llf, 1e-5, centered=True), 0, atol=1e-3)
    cov = np.linalg.inv(-approx_hess3(zero, llf, 1e-4)) * np.outer(units, units)
    assert_allclose(res.cov_params(), cov[:3, :3], rtol=1e-2)


def test_a_free_mixture_at_given_shapes_meets_the_optimality_conditions():
    data, shape = spells(), (1.5, 0.01)
    res = model(sk.FrailtyMixture, data, shape=shape).fit()
    frailty = np.exp(np.append(res.atoms["log_frailty"], np.linspace(-14, 3, 600)))
    count, mass, dose = len(res.atoms), res.atoms["mass"].to_numpy(), res.params["dose"]
    assert res.llf == pytest.approx(
        loglike(data, "", shape, dose, frailty[:count], mass), abs=1e-8
    )
    weights, *parts = by_frailty(data, "", shape, dose, frailty)
    seen, entered = (weights / (p[:, :count] @ mass) @ p for p in parts)
    assert (seen - entered).max() < 1e-3


def test_gamma_frailty_is_the_integral_over_its_density():
    data = spells()
    res = model(sk.GammaFrailty, data).fit()
    dose, power, rate, level, variance = res.params
    frailty = np.exp(np.arange(-40, 6, 0.05))
    mass = stats.gamma.pdf(frailty, 1 / variance, scale=variance) * frailty
    expected = loglike(data, "", (power, rate), dose, level * frailty, mass)
    assert res.converged
    assert res.llf == pytest.approx(expected, abs=1e-6)
    assert res.model.loglike(res.params) == pytest.approx(expected, abs=1e-6)


@pytest.fixture
def res():
    data = lifetimes(3000, two_frailties)
    return sk.FrailtyMixture.from_formula("age ~ dose", data, baseline="chen").fit(
        max_atoms=2
    )


def test_the_truth_is_recovered_and_reported(res):
    assert (np.abs(res.params - [0.5, 1.5, 0.05]) < 3 * res.bse).all()
    assert (res.bse < [0.05, 0.1, 0.015]).all()
    assert Chen.formula in str(res.summary())
    assert_allclose(res.bootstrap(30, rng=0).bse, res.bse, rtol=0.5)


def test_each_shape_has_a_profile_and_an_interval_in_its_own_range():
    data = lifetimes(1000, two_frailties)
    res = sk.GammaFrailty.from_formula("age ~ dose", data, baseline="chen").fit(
        cov_type="nonrobust"
    )
    ends = res.conf_int()
    assert ends.loc["chen.power"].prod() == pytest.approx(res.shape[0] ** 2)
    assert ends.loc["chen.rate"].mean() == pytest.approx(res.shape[1])
    for name in SHAPES:
        near = res.params[name] + res.bse[name] * np.array([-0.1, 0.1])
        drop = res.llf - res.profile(name, near).llf.mean()
        assert drop == pytest.approx(0.1**2 / 2, rel=0.02)
    with pytest.raises(ValueError, match="must be positive"):
        res.profile("chen.power", [-1])


def test_predictions_follow_the_baseline_and_survive_saving(res):
    frailty = np.exp(res.atoms["log_frailty"] + res.params["dose"])

    def survival(age):
        return res.atoms["mass"] @ np.exp(-frailty * by_hand("", age, res.shape)[0])

    saved = pickle.loads(pickle.dumps(res))
    life = saved.remaining_life({"dose": 1}).iloc[0]
    assert saved.survival(4, {"dose": 1}).item() == pytest.approx(survival(4))
    assert survival(life["median"]) == pytest.approx(0.5)
    assert life["mean"] == pytest.approx(integrate.quad(survival, 0, 60)[0], 1e-4)


def test_a_free_mixture_takes_both_shapes_and_their_errors_from_the_gamma_fit():
    data = lifetimes(1000, lambda rng, n: rng.gamma(2, 0.5, n))
    free, gamma = (
        kind.from_formula("age ~ 1", data, baseline="chen").fit(cov_type="nonrobust")
        for kind in (sk.FrailtyMixture, sk.GammaFrailty)
    )
    assert_allclose(free.params, gamma.params[SHAPES])
    assert_allclose(free.cov_params(), gamma.cov_params().loc[SHAPES, SHAPES])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": 2.0}, r"a value for each of \['power', 'rate'\]"),
        ({"shape": (0, 1)}, "positive for Chen"),
        ({"effect": "time"}, "Chen covariates act on the hazard only"),
    ],
)
def test_what_the_baseline_cannot_take_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        sk.GammaFrailty(cohort()["age"], baseline="chen", **options)
