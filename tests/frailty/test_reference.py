"""Real data: published and independently computed values, and lifelines."""

import numpy as np
import pandas as pd
import pytest
from lifelines import WeibullAFTFitter
from numpy.testing import assert_allclose

import sm_killed as sk
from sm_killed.frailty.spacings import statistic


@pytest.fixture(scope="module")
def flies(shared_data):
    return sk.datasets.load_medflies(shared_data("flies.rda"))


def mixture(flies, formula="age ~ 1", **options):
    return sk.FrailtyMixture.from_formula(formula, flies, freq_weights="num", **options)


def gamma(flies, formula):
    return sk.GammaFrailty.from_formula(formula, flies, freq_weights="num")


@pytest.mark.parametrize(
    ("rows", "baseline", "shape", "llf", "atoms"),
    [
        ("female >= 0", "weibull", 2.85, -4305289.907, 6),
        ("female >= 0", "weibull", 2.95, -4304084.333, 6),
        ("female >= 0", "gompertz", 0.24, -4305533.239, 22),
        ("female == 0", "weibull", 2.793, -2143421.462, 5),
        ("female == 1", "weibull", 2.909, -2137386.009, 6),
    ],
)
def test_medfly_mixtures(flies, rows, baseline, shape, llf, atoms):
    res = mixture(flies.query(rows), baseline=baseline, shape=shape).fit()
    assert res.llf == pytest.approx(llf, abs=0.01)
    assert len(res.atoms) == atoms
    assert res.optimality_gap < 0.001


def test_medfly_atoms(flies):
    atoms = mixture(flies, shape=2.85).fit().atoms
    places = [-13.264, -11.149, -10.515, -9.847, -8.644, -3.104]
    assert_allclose(atoms["log_frailty"], places, atol=1e-3)
    masses = [0.00012, 0.00252, 0.01919, 0.19705, 0.77816, 0.00295]
    assert_allclose(atoms["mass"], masses, atol=1e-5)


def test_medflies_as_a_daily_census(flies):
    res = mixture(flies, shape=2.95, interval=1, align="center").fit()
    assert res.llf == pytest.approx(-4304191.428, abs=0.01)


def test_medfly_early_hazards(flies):
    options = {"freq_weights": "num"}
    gompertz = sk.early_hazard(flies, until=15, baseline="gompertz", **options)
    assert_allclose([gompertz.level, gompertz.shape], [0.002111, 0.2434], rtol=3e-4)
    weibull = sk.early_hazard(flies, until=20, **options)
    assert (f"{weibull.level:.3g}", f"{weibull.slope:.3f}") == ("0.000407", "1.847")
    assert mixture(flies, shape=weibull).shape == weibull.slope + 1


def test_medfly_life_table(flies):
    table = sk.life_table(flies, freq_weights="num").set_index("age")
    assert table["survival"][49.5] == pytest.approx(0.0090, abs=5e-5)
    sexes = sk.life_table(flies, freq_weights="num", by="female")
    rates = sexes.pivot(index="age", columns="female", values="rate").loc[10:60]
    assert (rates[0] > rates[1]).idxmax() == pytest.approx(24, abs=1)


def test_medfly_sexes_cross(flies):
    males = mixture(flies.query("female == 0"), shape=2.793).fit()
    females = mixture(flies.query("female == 1"), shape=2.909).fit()
    hazards = males.crossings(females)
    assert_allclose(hazards["age"], [2.8, 26.1, 74.2], atol=0.05)
    assert hazards["higher_after"].tolist() == ["second", "first", "second"]
    assert_allclose(
        males.crossings(females, kind="survival")["age"], [3.8, 37.6], atol=0.05
    )


def test_medfly_cage_density(flies):
    model = mixture(flies, "age ~ begin", shape=2.95)
    res = model.fit(cov_type="cluster", groups="cage")
    assert res.params["begin"] == pytest.approx(-0.4943, abs=0.001)
    assert res.llf == pytest.approx(-4291420.512, abs=0.01)
    assert res.bse["begin"] == pytest.approx(0.082, rel=0.05)
    wilks = model.fit().profile("begin", [-0.5]).conf_int() - res.params["begin"]
    assert_allclose(wilks, [-0.006, 0.006], atol=5e-5)


def test_medfly_density_is_confounded_with_cohort(flies):
    assert gamma(flies, "age ~ begin").fit().params["begin"] == pytest.approx(
        -0.498, abs=1e-3
    )
    adjusted = gamma(flies, "age ~ begin + C(cohort)").fit(groups="cage")
    assert adjusted.params["begin"] == pytest.approx(-0.023, abs=1e-3)
    assert adjusted.bse["begin"] == pytest.approx(0.07, abs=0.005)


def test_medfly_shape_profile(flies):
    males = mixture(flies.query("female == 0"), shape=2.793).fit()
    profile = males.profile("shape", [2, 2.5, 2.8, 3, 3.5, 4, 6])
    known = [-2183564.6, -2150072.6, -2143317.9, -2141238.7, -2140394.0, -2140272.5]
    assert_allclose(profile.llf, [*known, -2139668.1], rtol=0, atol=0.1)


def test_medfly_spacings(flies):
    def over_distinct_ages(flies):
        res = mixture(flies, shape=2.85).fit()
        return statistic(res.survival(flies["age"].unique()).to_numpy())

    assert over_distinct_ages(flies) == pytest.approx(-53.1, abs=0.05)
    assert over_distinct_ages(flies.query("age <= 50")) == pytest.approx(
        0.355, abs=1e-3
    )
    # Each placement within the day has a standard deviation of 1.
    res = mixture(flies, shape=2.85).fit()
    draws = [res.test_spacings(rng=seed).statistic for seed in range(8)]
    assert np.mean(draws) == pytest.approx(-9, abs=1.5)


def test_medfly_gamma_weibull(flies):
    res = gamma(flies, "age ~ 1").fit()
    assert_allclose(res.params, [3.0777, 21.118, 0.40725], rtol=1e-4)
    assert res.llf == pytest.approx(-4306010.971, abs=0.01)


def test_bounds_keep_their_accuracy_on_a_million_flies(flies):
    res = mixture(flies, shape=2.85).fit()
    estimate, lower, upper = res.survival_bounds(50).iloc[0]
    binomial = 1.96 * np.sqrt(estimate * (1 - estimate) / res.nobs)
    # The mixture is nearly as free as the empirical distribution, and no freer.
    assert 0.8 * binomial < estimate - lower < binomial
    assert 0.8 * binomial < upper - estimate < binomial


OLD = {"event": "event", "entry": "enter"}
JOBS = {"event": "censor1", "interval": 1}


@pytest.mark.parametrize(
    ("file", "formula", "options", "sign"),
    [
        ("oldmort.csv", "exit ~ sex + civ + imr.birth", OLD | {"subject": "id"}, 1),
        ("unempdur.csv", "spell ~ ui + logwage + age", JOBS, -1),
    ],
)
@pytest.mark.parametrize("baseline", ["weibull", "gompertz"])
def test_real_durations_fit(shared_data, file, formula, options, sign, baseline):
    data, options = pd.read_csv(shared_data(file)), options | {"baseline": baseline}
    rival = sk.GammaFrailty.from_formula(formula, data, **options).fit()
    res = sk.FrailtyMixture.from_formula(
        formula, data, shape=rival.shape, **options
    ).fit()
    assert res.optimality_gap < 0.001
    assert res.llf > rival.llf  # a gamma law is one of the mixtures
    assert sign * res.tvalues.iloc[0] > 3
    names = res.params.index
    assert (abs(res.params - rival.params[names]) < res.bse).all()


def test_some_jobless_never_find_work(shared_data):
    data = pd.read_csv(shared_data("unempdur.csv"))
    res = sk.FrailtyMixture.from_formula("spell ~ 1", data, shape=1.5, **JOBS).fit()
    assert res.atoms.iloc[0].tolist() == [-np.inf, pytest.approx(0.136, abs=5e-4)]
    assert "never dies" in res.summary().as_text()


def assert_equals_lifelines(other, formula, data, **options):
    res = sk.FrailtyMixture.from_formula(formula, data, **options).fit(max_atoms=1)
    shape = res.params.pop("weibull.shape")
    assert shape == pytest.approx(np.exp(other.params_["rho_", "Intercept"]), rel=2e-3)
    theirs = other.params_["lambda_"]
    assert res.llf == pytest.approx(other.log_likelihood_, abs=1e-3)
    assert_allclose(res.params, -theirs[res.params.index], atol=5e-4)
    assert res.atoms["log_frailty"].item() == pytest.approx(
        -shape * theirs["Intercept"], abs=5e-3
    )


@pytest.mark.filterwarnings("ignore:::lifelines", "ignore:::autograd", "ignore:::scipy")
def test_one_atom_with_delayed_entry_is_lifelines_weibull(shared_data):
    data = pd.read_csv(shared_data("oldmort.csv")).eval("male = (sex == 'male') * 1.0")
    data = data[["enter", "exit", "event", "male", "imr.birth"]].rename(
        columns={"imr.birth": "imr"}
    )
    other = WeibullAFTFitter().fit(data, "exit", "event", entry_col="enter")
    assert_equals_lifelines(other, "exit ~ male + imr", data, **OLD)


@pytest.mark.filterwarnings("ignore:::lifelines", "ignore:::autograd", "ignore:::scipy")
def test_one_atom_with_grouped_times_is_lifelines_weibull(shared_data):
    data = pd.read_csv(shared_data("unempdur.csv")).eval(
        "insured = (ui == 'yes') * 1.0"
    )
    lower = np.maximum(data["spell"] - data["censor1"], 1e-12)
    upper = data["spell"].astype(float).where(data["censor1"] == 1, np.inf)
    theirs = data[["insured", "logwage"]].assign(lower=lower, upper=upper)
    other = WeibullAFTFitter().fit_interval_censoring(theirs, "lower", "upper")
    assert_equals_lifelines(other, "spell ~ insured + logwage", data, **JOBS)
