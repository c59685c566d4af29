"""Curves under covariates that change, and the mean life beside an immortal atom."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from frailty_cases import PERIODS, by_period, cohort, fit
from lifelines import KaplanMeierFitter
from numpy.testing import assert_allclose
from scipy.integrate import quad

import sm_killed as sk

KINDS = [sk.FrailtyMixture, sk.GammaFrailty]
PLANS = pd.DataFrame(
    {
        "id": ["bo", "ann", "bo", "ann", "bo", "cy"],
        "enter": [9, 0, 0, 4, 2, 0],
        "treated": [0, 0, 0, 1, 1, 1],
    }
)


@cache
def switchers(n=2000):
    """Simulated lives whose hazard falls fourfold when a treatment starts."""
    rng = np.random.default_rng(0)
    budget = 100 * rng.exponential(size=n) / rng.gamma(2, 0.5, n)
    switch = rng.exponential(8, n)
    ages = np.sqrt(np.where(budget < switch**2, budget, 4 * budget - 3 * switch**2))
    lives = pd.DataFrame({"id": range(n), "switch": switch, "end": ages})
    before = lives.assign(enter=0.0, age=np.minimum(ages, switch), treated=0)
    after = lives.assign(enter=switch, age=ages, treated=1)[ages > switch]
    return pd.concat([before, after]).eval("died = age == end")


@cache
def switch_fit(kind):
    return fit(switchers(), "age ~ treated", kind, **PERIODS | {"shape": 2})


def by_hand(res, age, subject):
    """Survival along one of the `PLANS`."""
    plan = PLANS[PLANS["id"] == subject].sort_values("enter")
    ends = np.minimum([*plan["enter"], np.inf], age)
    total = np.diff(ends**2) @ np.exp(res.params["treated"] * plan["treated"])
    if isinstance(res.model, sk.GammaFrailty):
        total = total / res.params["weibull.scale"] ** 2
        return (1 + res.variance * total) ** (-1 / res.variance)
    return np.exp(-total * np.exp(res.atoms["log_frailty"])) @ res.atoms["mass"]


@pytest.mark.parametrize("kind", KINDS)
def test_curves_follow_each_subjects_spells(kind):
    res, ages = switch_fit(kind), np.array([1, 2, 3.5, 9, 30])
    survival, hazard = res.survival(ages, PLANS), res.hazard(ages, PLANS)
    life = res.remaining_life(PLANS, at=3, horizon=10)
    for name in "ann", "bo", "cy":
        curve = np.vectorize(lambda age, name=name: by_hand(res, age, name))
        assert_allclose(survival.loc[name], curve(ages))
        assert_allclose(
            hazard.loc[name], np.log(curve(ages - 1e-6) / curve(ages)) / 1e-6, rtol=1e-4
        )
        assert_allclose(
            curve(res.quantile([0.01, 0.2, 0.9], PLANS).loc[name]), [0.99, 0.8, 0.1]
        )
        assert curve(3 + life.loc[name, "median"]) == pytest.approx(curve(3) / 2)
        early = quad(curve, 3, 13, points=[4, 9])[0] / curve(3)
        late = quad(curve, 13, np.inf)[0] / curve(3)
        assert_allclose(
            life.loc[name, ["restricted_mean", "mean"]],
            [early, early + late],
            rtol=1e-4,
        )
    frailty = res.survivor_frailty(6, PLANS)["mean"]
    assert (
        frailty["ann"] < frailty["bo"] < frailty["cy"]
    )  # the less treated, the more selected


def test_spells_that_follow_on_are_one_subject_and_have_bounds():
    res = switch_fit(sk.FrailtyMixture)
    plan = pd.DataFrame({"enter": [4, 0], "age": [50, 4], "treated": [1, 0]})
    estimate, lower, upper = res.survival_bounds(12, plan).iloc[0]
    assert res.survival(12, plan).item() == pytest.approx(by_hand(res, 12, "ann"))
    assert estimate == pytest.approx(by_hand(res, 12, "ann"))
    assert 0.01 < upper - lower < 0.08
    with pytest.raises(ValueError, match="treated changes"):
        res.survival_bounds(12)
    with pytest.raises(sk.DataError, match=r"repeats an age.*'bo'"):
        res.survival(1, pd.concat([PLANS, PLANS[:1]]))
    lopsided = {"id": np.arange(20_000).clip(10_000), "enter": range(20_000)}
    with pytest.raises(sk.SizeError, match="10,001 spells"):
        res.survival(1, pd.DataFrame(lopsided).assign(treated=0))


@pytest.mark.parametrize("kind", KINDS)
def test_the_sample_and_its_simulation_follow_the_changes(kind):
    res, ages = switch_fit(kind), [2, 5, 10, 20, 40]
    lifespans = switchers().groupby("id")["end"].first()
    assert_allclose(
        res.survival(ages), [(lifespans > age).mean() for age in ages], atol=0.02
    )
    life = res.remaining_life(at=5).iloc[0]
    assert life["mean"] == pytest.approx(lifespans[lifespans > 5].mean() - 5, rel=0.04)
    assert life["median"] == pytest.approx(
        lifespans[lifespans > 5].median() - 5, rel=0.04
    )
    again = fit(
        res.simulate(4000, rng=0), "age ~ treated", kind, **PERIODS | {"shape": 2}
    )
    assert (
        abs(again.params["treated"] - res.params["treated"]) < 3 * again.bse["treated"]
    )


@pytest.fixture(scope="module")
def periods():
    return fit(
        by_period(cohort(1500)), "age ~ dose + period", sk.GammaFrailty, **PERIODS
    )


def test_the_sample_of_a_piecewise_baseline_is_near_kaplan_meier(periods):
    data, ages = cohort(1500), [3, 7, 12, 25]
    expected = KaplanMeierFitter().fit(data["age"], data["died"]).predict(ages)
    assert_allclose(periods.survival(ages), expected, atol=0.015)


def test_one_period_does_not_hold_for_life(periods):
    whole = by_period(pd.DataFrame({"age": [13.0], "died": 0, "dose": 0.5}))
    assert periods.survival(5, whole[:2]).item() == periods.survival(5, whole).item()
    assert periods.remaining_life(whole)["median"].item() > 0
    assert set(periods.simulate(data=whole, rng=0)["period"]) <= set(whole["period"])
    for call in (
        lambda: periods.survival(20, {"dose": 0, "period": "from 00"}),
        lambda: periods.survival(20, whole[:2]),
        lambda: periods.survival(20, whole[1:]),
        lambda: periods.quantile(0.99, whole[:1]),
        lambda: periods.remaining_life(whole[:3]),
        periods.simulate,
    ):
        with pytest.raises(sk.DataError, match=r"period.* changes with age"):
            call()


def followed_up(n, end, cured=0.0, seed=0):
    rng = np.random.default_rng(seed)
    ages = 10 * (rng.exponential(size=n) / rng.gamma(4, 0.25, n)) ** (1 / 3)
    stop = np.where(rng.random(n) < cured, np.inf, ages)
    res = sk.FrailtyMixture(np.minimum(stop, end), event=stop < end, shape=3).fit()
    return res, ages


@pytest.mark.parametrize(("n", "end"), [(40, 15), (400, 18), (20_000, 28)])
def test_a_trace_of_immortals_leaves_the_mean_life_near_the_truth(n, end):
    fits = [followed_up(n, end, seed=seed) for seed in range(10)]
    traces = [
        (res, ages) for res, ages in fits if res.atoms["log_frailty"][0] == -np.inf
    ]
    assert traces
    for res, ages in traces:
        if res.atoms["mass"][0] < 0.05:
            assert res.remaining_life()["mean"].item() == pytest.approx(
                ages.mean(), rel=0.04
            )
            assert "is a trace" in str(res.summary())


@pytest.mark.parametrize("cured", [0.04, 0.3])
def test_a_real_share_of_immortals_makes_the_mean_life_infinite(cured):
    res, _ = followed_up(3000, 80, cured)
    assert res.remaining_life()["mean"].item() == np.inf
