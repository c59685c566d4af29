"""Mixtures with a limited number of atoms, and the choice of that number."""

import numpy as np
import pandas as pd
import pytest
from frailty_cases import PERIODS, baseline, by_period, cohort, fit
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp

import sm_killed as sk
from sm_killed.frailty.fit import npmle


def best_of_many_starts(data, name, count):
    """Maximize the likelihood as written out, by a general optimizer."""
    ages, died, dose = (data[c].to_numpy()[:, None] for c in ("age", "died", "dose"))

    def loss(x):
        total, hazard = baseline(name, ages / 10, np.exp(x[1]))
        level = x[0] * dose + x[2 : 2 + count]
        logs = died * (level + np.log(hazard / 10)) - np.exp(level) * total
        return -logsumexp(
            logs + log_softmax(np.append(0, x[2 + count :])), axis=1
        ).sum()

    starts = np.random.default_rng(0).normal(size=(12, 1 + 2 * count))
    bounds = [(-5, 5), (-3, 2), *[(-30, 10)] * (2 * count - 1)]
    return -min(minimize(loss, x, method="L-BFGS-B", bounds=bounds).fun for x in starts)


@pytest.mark.parametrize("name", ["weibull", "gompertz"])
@pytest.mark.parametrize(("seed", "count"), [(0, 1), (1, 2), (2, 2), (3, 3)])
def test_the_search_reaches_the_best_maximum_with_the_shape_free(name, seed, count):
    data = cohort(150, seed)
    model = sk.FrailtyMixture.from_formula(
        "age ~ dose", data, event="died", baseline=name, effect="hazard"
    )
    res = model.fit(max_atoms=count)
    assert res.converged
    assert res.llf > best_of_many_starts(data, name, count) - 1e-3
    total, hazard = baseline(name, data[["age"]].to_numpy(), res.shape)
    level = (
        res.params["dose"] * data[["dose"]].to_numpy()
        + res.atoms["log_frailty"].to_numpy()
    )
    kernel = (np.exp(level) * hazard) ** data[["died"]].to_numpy() * np.exp(
        -np.exp(level) * total
    )
    assert res.llf == pytest.approx(np.log(kernel @ res.atoms["mass"]).sum())


def test_tests_and_profiles_of_a_limited_mixture_estimate_the_shape_again():
    def model(formula, **options):
        return sk.FrailtyMixture.from_formula(
            formula, cohort(), event="died", **options
        )

    res = model("age ~ dose + group").fit(max_atoms=2)
    without = model("age ~ dose").fit(max_atoms=2)
    assert res.lr_test("group").statistic == pytest.approx(
        2 * (res.llf - without.llf), abs=1e-3
    )
    for end in res.profile("shape", [2.0]).conf_int():
        held = model("age ~ dose + group", shape=end).fit(max_atoms=2)
        assert 2 * (res.llf - held.llf) == pytest.approx(3.841, abs=0.01)


def test_a_search_on_a_sample_of_many_subjects_finds_the_truth():
    res = sk.FrailtyMixture.from_formula(
        "age ~ dose + group", cohort(45_000), event="died"
    ).fit(max_atoms=2)
    assert (abs(res.params - [0.4, -0.3, 0, 2]) < 3.5 * res.bse).all()
    assert_allclose(res.atoms["mass"], 0.5, atol=0.03)


@pytest.fixture(scope="module")
def jobless(shared_data):
    data = pd.read_csv(shared_data("unempdur.csv")).rename(columns={"age": "years"})
    data = data.assign(age=data["spell"], died=data["censor1"])
    rows = by_period(data, [0, 1, 2, 3, 4, 5, 6, 8, 10, 12, 14, 16, 20])
    terms = "period + ui + reprate + disrate + logwage + tenure + years"
    return fit(rows, f"age ~ {terms}", interval=1, **PERIODS)


def test_bic_chooses_the_atoms_beside_a_free_baseline(jobless):
    path = jobless.atom_path
    assert_allclose(
        path["llf"][:4], [-3969.784, -3929.037, -3908.292, -3901.312], atol=0.01
    )
    assert_allclose(path["ui[T.yes]"][:4], [-1.0, -1.8, -2.5, -3.4], atol=0.06)
    assert len(jobless.atoms) == path["bic"].idxmin() == 3
    assert jobless.bic == pytest.approx(path["bic"].min())
    text = " ".join(str(jobless.summary()).split())
    assert "Estimates by number of atoms" in text
    assert "With period in the baseline" in text


@pytest.mark.parametrize(
    ("terms", "options", "is_free"),
    [
        ("period", {}, True),
        ("period", {"subject": None}, True),
        ("period * group", {}, True),
        ("np.log1p(enter)", {}, True),
        ("clock + born", {}, True),
        ("treated", {}, False),
        ("dose:late", {}, False),
    ],
)
def test_a_free_baseline_is_known_however_it_is_written(terms, options, is_free):
    rng, rows = np.random.default_rng(0), by_period(cohort())
    born, waited = rng.uniform(1900, 1950, 300), rng.exponential(6, 300)
    rows["born"] = born[rows["id"]]
    rows["treated"] = 1 * (rows["enter"] > waited[rows["id"]])
    rows = rows.eval("clock = born + enter").eval("late = 1 * (enter > 5)")
    model = sk.FrailtyMixture.from_formula(
        f"age ~ dose + {terms}", rows, event="died", **PERIODS | options
    )
    assert bool(model._age_terms) == is_free
    assert "dose" not in model._age_terms


@pytest.mark.filterwarnings("ignore:Most of the fitted mass")
def test_a_free_mixture_that_runs_off_with_delayed_entry_is_limited():
    """A constant hazard says nothing of how large a coefficient is."""
    found = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        dose, enter = rng.normal(size=40), rng.uniform(20, 25, 40)
        ages = enter + rng.exponential(size=40) * np.exp(-0.5 * dose)
        model = sk.FrailtyMixture(ages, dose, entry=enter, shape=1, effect="hazard")
        found.append(model.fit())
    limited = [res for res in found if res.atom_path is not None]
    assert limited
    assert all(res.converged for res in found)
    assert all(abs(res.params["x1"] - 0.5) < 3 * res.bse["x1"] for res in limited)


def test_a_coefficient_that_runs_off_is_given_up_early():
    rng = np.random.default_rng(25)
    dose, enter = rng.normal(size=15), rng.uniform(0, 3, 15)
    ages = enter + rng.exponential(size=15) * np.exp(-2 * dose)
    model = sk.FrailtyMixture(ages, dose, entry=enter, shape=1, effect="hazard")
    found = npmle.at_shape(model._exposure, np.array([0, 1.0]), np.array([True, False]))
    assert not found.converged
    assert abs(found.params[0]) * dose.std() < 20


def test_atoms_that_follow_noise_do_not_shrink_the_errors():
    model = sk.FrailtyMixture.from_formula("age ~ dose", cohort(100), event="died")
    enough, excess = (model.fit(max_atoms=count) for count in (2, 6))
    assert excess.shape > 2 * enough.shape
    assert excess.bse["dose"] > 0.9 * enough.bse["dose"]
