"""Curves, quantiles, remaining life, posteriors and simulation."""

import numpy as np
import pandas as pd
import pytest
from frailty_cases import SHAPES, SPELLS, baseline, by_frailty, cohort, fit, spells
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import quad

import sm_killed as sk

AGES = np.array([0.5, 4, 12, 30])
PEOPLE = pd.DataFrame({"dose": [-1.0, 0.5], "group": ["a", "b"]}, ["ann", "bo"])


@pytest.fixture(
    scope="module",
    params=[(k, b) for k in (sk.FrailtyMixture, sk.GammaFrailty) for b in SHAPES],
    ids=lambda p: f"{p[0].__name__}-{p[1]}",
)
def res(request):
    kind, name = request.param
    return fit(
        cohort().query("died == 1"), kind=kind, baseline=name, shape=SHAPES[name]
    )


def test_survival_follows_the_formula_in_the_summary(res):
    effect = np.array(
        [-res.params["dose"], res.params["dose"] / 2 + res.params["group[T.b]"]]
    )
    ratio, name = np.exp(effect)[:, None], res.model.baseline
    if name == "weibull":
        total = baseline(name, ratio * AGES, res.shape)[0]
    else:
        total = ratio * baseline(name, AGES, res.shape)[0]
    if isinstance(res.model, sk.GammaFrailty):
        second = res.params.iloc[-2]
        level = second**-res.shape if name == "weibull" else second
        expected = (1 + res.variance * level * total) ** (-1 / res.variance)
    else:
        frailty = np.exp(res.atoms["log_frailty"].to_numpy())
        expected = np.exp(-total[..., None] * frailty) @ res.atoms["mass"].to_numpy()
    found = res.survival(AGES, PEOPLE)
    assert_allclose(found, expected)
    assert found.index.equals(PEOPLE.index)


@pytest.mark.parametrize("data", [None, PEOPLE])
def test_density_and_hazard_are_the_slopes_of_survival(res, data):
    before, after = (np.asarray(res.survival(AGES + h, data)) for h in (-1e-5, 1e-5))
    assert_allclose(res.density(AGES, data), (before - after) / 2e-5, rtol=1e-5)
    assert_allclose(res.hazard(AGES, data), np.log(before / after) / 2e-5, rtol=1e-5)


def test_the_sample_curve_is_the_mean_of_its_subjects(res):
    subjects = res.survival(AGES, cohort().query("died == 1"))
    assert_allclose(res.survival(AGES), subjects.mean(), atol=1e-6)


@pytest.mark.parametrize("data", [None, PEOPLE[:1]])
def test_quantiles_and_remaining_life_invert_and_integrate_survival(res, data):
    def survival(t):
        return float(np.ravel(res.survival(t, data))[0])

    shares = np.array([0.001, 0.5, 0.999])
    assert_allclose(
        [survival(t) for t in np.ravel(res.quantile(shares, data))], 1 - shares
    )
    life = res.remaining_life(data, at=6, horizon=5).iloc[0]
    assert survival(6 + life["median"]) == pytest.approx(survival(6) / 2)
    assert survival(6 + life["upper"]) == pytest.approx(survival(6) * 0.025)
    for name, end in ("restricted_mean", 11), ("mean", np.inf):
        area = quad(survival, 6, end, epsrel=1e-6)[0]
        assert life[name] == pytest.approx(area / survival(6), rel=1e-5)


def test_a_gamma_tail_that_is_nearly_too_heavy_has_the_lomax_mean():
    ages = stats.lomax(1.1).ppf((np.arange(2000) + 0.5) / 2000)
    res = sk.GammaFrailty(ages, shape=1).fit()
    assert 0.85 < res.variance < 0.95
    expected = res.params["weibull.scale"] / (1 - res.variance)
    assert res.remaining_life()["mean"].item() == pytest.approx(expected, rel=1e-5)


def test_a_heavy_gamma_tail_has_an_infinite_mean():
    rng = np.random.default_rng(0)
    ages = rng.exponential(size=2000) / rng.gamma(0.7, 1, 2000)
    assert (
        sk.GammaFrailty(ages, shape=1).fit().remaining_life()["mean"].item() == np.inf
    )


def test_a_subject_is_predicted_the_same_alone_or_in_a_batch(res):
    at = pd.Series({"bo": 3.0, "ann": 9.0})
    batch = res.remaining_life(PEOPLE, at)
    for name, row in PEOPLE.iterrows():
        assert_allclose(res.remaining_life(row, at[name]).iloc[0], batch.loc[name])
        assert res.survival(5, dict(row)).item() == res.survival(5, PEOPLE)[name]
    assert res.survival(AGES, PEOPLE[:0]).shape == (0, 4)
    assert res.survival(0) == pytest.approx(1)


def test_the_hazard_is_the_baseline_times_the_survivors_mean_frailty(res):
    person = PEOPLE[:1].assign(dose=0.0)
    means = np.array([res.survivor_frailty(age, person)["mean"].item() for age in AGES])
    ratio = (
        res.hazard(AGES, person).iloc[0]
        / baseline(res.model.baseline, AGES, res.shape)[1]
    )
    assert_allclose(means / means[0], ratio / ratio.iloc[0])
    assert (np.diff(res.survivor_frailty(AGES)["mean"]) < 0).all()


@pytest.mark.parametrize("kind", [sk.FrailtyMixture, sk.GammaFrailty])
def test_posterior_frailty_is_bayes_rule(kind):
    res = kind.from_formula("lower ~ dose", spells(), shape=2, **SPELLS).fit()
    if kind is sk.GammaFrailty:
        frailty, level = (
            np.exp(np.arange(-40, 5, 0.05)),
            res.params["weibull.scale"] ** -2,
        )
        mass = stats.gamma.pdf(frailty, 1 / res.variance, scale=res.variance) * frailty
    else:
        frailty, mass = (
            np.exp(res.atoms["log_frailty"].to_numpy()),
            res.atoms["mass"].to_numpy(),
        )
        level = 1
    joint = (
        by_frailty(spells(), "weibull", 2, 2 * res.params["dose"], level * frailty)[1]
        * mass
    )
    shares = joint / joint.sum(axis=1, keepdims=True)
    mean = shares @ frailty
    found = res.posterior_frailty()
    assert_allclose(found["mean"], mean, rtol=1e-6)
    assert_allclose(found["sd"] ** 2 + mean**2, shares @ frailty**2, rtol=1e-6)


def test_with_delayed_entry_everything_is_given_survival_to_it():
    data = cohort(600).query("age > 3").assign(enter=3.0)
    res = fit(data, "age ~ 1", entry="enter")
    frailty, mass = np.exp(res.atoms["log_frailty"]), res.atoms["mass"]
    assert res.survival(3) == 1
    assert res.survival(8) == pytest.approx(np.exp(-frailty * (8**2 - 3**2)) @ mass)
    assert_allclose(res.survivor_atoms(3).iloc[0], mass)
    with pytest.raises(ValueError, match="before 3"):
        res.hazard(2)


def test_a_healthier_subject_than_any_seen_does_not_revive_the_frail():
    data = cohort(600).query("age > 3").assign(enter=3.0)
    res = fit(data, "age ~ dose", entry="enter")
    survival = res.survival(3.5, pd.DataFrame({"dose": data["dose"].min() - [0, 1, 5]}))
    assert survival.is_monotonic_increasing


def test_crossings_are_where_two_groups_hazards_meet():
    data = cohort(2000)
    res = fit(data.assign(age=data["age"].where(data["age"] < 8, 5 * data["age"])))
    ages = res.crossings(data=PEOPLE)["age"]
    assert len(ages)
    assert_allclose(*res.hazard(ages, PEOPLE).to_numpy())
    assert res.crossings(data=PEOPLE, kind="survival").empty


def test_simulated_lifetimes_follow_the_fit(res):
    data = res.simulate(4000, rng=0)
    assert sorted(data) == ["age", "died", "dose", "group"]
    assert (
        stats.kstest(data["age"], lambda t: 1 - res.survival(t).to_numpy()).pvalue
        > 0.01
    )
    assert data.equals(res.simulate(4000, rng=0))


def test_a_simulated_census_with_late_entry_refits_to_its_source():
    data = cohort(1000).assign(
        age=lambda d: np.ceil(d["age"]), enter=np.arange(1000) % 3
    )
    options = {
        "formula": "age ~ dose",
        "kind": sk.GammaFrailty,
        "entry": "enter",
        "interval": 1,
    }
    res = fit(data.query("age > enter"), **options)
    again = fit(res.simulate(20_000, censor_at=15, rng=0), **options)
    assert (
        (abs(again.params - res.params) < 3.5 * again.bse).drop("weibull.shape").all()
    )
    assert again.model._exposure.lifetimes.upper.max() == 15


@pytest.mark.parametrize(("align", "shift"), [("center", 0.5), ("start", 1)])
def test_a_simulated_census_records_deaths_as_the_data_do(align, shift):
    ends = np.ceil(cohort().query("died == 1")["age"])
    at_end, shifted = (
        sk.GammaFrailty(ages, interval=1, align=where).fit().simulate(50, rng=0)["age"]
        for ages, where in [(ends, "end"), (ends - shift, align)]
    )
    assert_allclose(shifted, at_end - shift)
