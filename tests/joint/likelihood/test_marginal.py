import json

import brute_force
import numpy as np
import pandas as pd
import pytest
from joint_cases import (
    CASES,
    FLY,
    MODELS,
    flies,
    fly_model,
    patient_model,
    small_case,
    table_params,
)
from numpy.testing import assert_allclose
from statsmodels.tools.numdiff import approx_fprime

import sm_killed as sk
from sm_killed.joint.data.quadrature import Rule
from sm_killed.joint.likelihood.marginal import Plan
from sm_killed.joint.likelihood.mesh import Mesh


def short_lives(model):
    """Return a few flies with every complication of the whole-step models."""
    data = sk.datasets.simulate_fruit_flies(
        6, model, rng=2, params={"gompertz.level": 0.02}, censor=30
    )
    rng = np.random.default_rng(0)
    data["known"] = rng.uniform(0, 0.5, len(data))
    data["x"] = np.sin(data["fly"])
    data["entry"] = np.where(data["fly"] % 2, data["lifespan"] // 3, 0)
    data.loc[(rng.random(len(data)) < 0.3) | (data["fly"] == 4), "eating"] = np.nan
    return data[(data["day"] % 5 > 0) | (data["day"] == 1)]


def differences(function, params):
    steps = 1e-6 * np.maximum(np.abs(params), 1e-2)
    return approx_fprime(params, function, 2 * steps, centered=True)


@pytest.mark.parametrize(
    ("cohort", "likelihood", "tolerance"),
    [(name, "auto", 0.005) for name in MODELS]
    + [(name, "monte-carlo", 0.03) for name in MODELS]
    + [(name, "importance", 0.05) for name in ("I-sparse", "II-sparse")],
)
def test_reference_cohorts(shared_data, cohort, likelihood, tolerance):
    reference = json.loads(shared_data("simulated_cohorts.json").read_text())[cohort]
    data = pd.read_csv(shared_data("simulated_cohorts.csv")).query("cohort == @cohort")
    model = fly_model(cohort.removesuffix("-sparse"), data, likelihood=likelihood)
    assert model.loglike(reference["params"]) == pytest.approx(
        reference["loglike"], abs=tolerance
    )


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("baseline", ["gompertz", "gompertz-makeham"])
def test_whole_steps_match_the_dense_gaussian(name, baseline):
    data = short_lives(name)
    association = {"I": 0.25, "II": 1.0, "III": 0.3, "IV": 0.05}[name]
    p = table_params(name, gompertz_level=0.02, association_aging=association)
    p["hazard.x"] = 0.5
    if baseline != "gompertz":
        p["makeham.constant"] = 0.01
    keywords = {"event": "died", "variance": "known", "hazard": "x", "entry": "entry"}
    model = fly_model(name, data, baseline=baseline, draws=8192, **keywords)
    rng = np.random.default_rng(0)
    expected = [
        brute_force.table_loglike(name, p, rows, rng, 2**14)
        for _, rows in data.groupby("fly")
    ]
    assert_allclose(model.loglikeobs(p), expected, atol=0.006)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("initial", ["zero", "stationary", "estimated"])
def test_zero_association_is_statsmodels_filter_plus_gompertz(name, initial):
    data = short_lives(name)
    model = fly_model(name, data, event="died", variance="known", initial=initial)
    p = table_params(name, association_aging=0.0)
    p |= {"initial.var": 2.0} if initial == "estimated" else {}
    survival = sum(
        brute_force.log_outcome(brute_force.step_hazards(p, np.zeros(days)), died)
        for days, died in data.groupby("fly")[["lifespan", "died"]].first().to_numpy()
    )
    model.update(p)
    assert model.loglike(p) == pytest.approx(model.ssm.loglike() + survival, abs=1e-8)


def test_stationary_start_gives_every_day_the_same_variance():
    data = pd.DataFrame({"fly": [1, 2, 3], "day": [1, 9, 4], "lifespan": 9})
    data["eating"] = [0.3, 0.3, 1.0]
    model = fly_model("II", data, "eating ~ 1", initial="stationary")
    p = table_params("II", association_aging=0.0)
    del p["day"]
    first, second, _ = model.loglikeobs(p)
    assert first == pytest.approx(second)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("association", [0.0, 0.02])
def test_score_matches_differences(name, association):
    model = fly_model(
        name, short_lives(name), event="died", variance="known", hazard="x"
    )
    p = table_params(name, association_aging=association) | {"hazard.x": 0.3}
    params = pd.Series(p)[model.param_names].to_numpy()
    assert_allclose(
        model.score(params), differences(model.loglike, params), rtol=1e-4, atol=1e-4
    )
    free = model.untransform_params(params)
    expected = differences(lambda x: model.loglike(x, transformed=False), free)
    assert_allclose(
        model.score(free, transformed=False), expected, rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("case", CASES)
def test_continuous_time_matches_brute_force(case):
    model, params, table, twin = small_case(case)
    rng = np.random.default_rng(0)
    expected = [twin.loglike(rows, rng, 2**12) for _, rows in table.groupby("id")]
    assert_allclose(model.loglikeobs(params), expected, atol=0.02)


@pytest.mark.parametrize("case", CASES)
def test_gradient_of_the_bound_is_exact(case):
    model, params, _, _ = small_case(case)
    params = np.array(list(params.values()))

    def bound(values):
        likelihood = model._likelihood
        return likelihood.evaluate(
            values, Plan(likelihood.mesh(Rule(8, 2))), True, 1e-11
        )

    expected = differences(lambda values: bound(values).total, params)
    assert_allclose(bound(params).scores.sum(axis=0), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("likelihood", ["importance", "monte-carlo"])
def test_sampled_score_is_the_gradient_of_the_true_likelihood(likelihood):
    data = sk.datasets.simulate_fruit_flies(
        40, "II", rng=1, params={"association.aging": 2.0, "gompertz.level": 0.01}
    ).query("day % 15 == 1")
    p = table_params("II", association_aging=2.0, gompertz_level=0.01)
    model = fly_model("II", data, likelihood=likelihood, draws=32768)
    params = pd.Series(p)[model.param_names].to_numpy()
    scores = model.score_obs(params)
    spread = np.linalg.norm(scores, axis=0)
    expected = differences(model.loglike, params) / spread
    assert_allclose(scores.sum(axis=0) / spread, expected, atol=0.04)
    bound = model._likelihood.evaluate(params, Plan(Mesh.empty()), True).scores.sum(
        axis=0
    )
    assert np.abs(bound / spread - expected).max() > 0.1


def test_the_reported_monte_carlo_error_is_the_spread_over_seeds():
    # Late entrants are all alike before entry, so shared draws would add their errors.
    rows = pd.DataFrame({"fly": range(60), "entry": 40, "day": 41, "lifespan": 42})
    rows["eating"] = np.sin(rows["fly"])
    p = table_params("II", association_aging=1.0, gompertz_level=0.01)
    del p["day"]
    model = fly_model("II", rows, "eating ~ 1", entry="entry")
    likelihood, params = model._likelihood, pd.Series(p)[model.param_names].to_numpy()
    runs = []
    for seed in range(60):
        likelihood.seed = seed
        runs.append(likelihood.evaluate(params, Plan(Mesh.empty(), 64)))
    spread = np.std([run.total for run in runs], ddof=1)
    assert spread == pytest.approx(np.mean([run.error for run in runs]), rel=0.3)


def test_result_does_not_depend_on_threads(monkeypatch):
    model = fly_model("I", flies("I", 100), likelihood="importance", draws=64)
    scores = []
    for threads in ("1", "2", "5"):
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        scores.append(model.score_obs(table_params("I")))
    assert np.array_equal(scores[0], scores[1])
    assert np.array_equal(scores[0], scores[2])


def test_spline_trend_and_changing_covariate_enter_the_hazard():
    _, params, table, _ = small_case("slopes")
    table = table.assign(dose=np.where(table["time"] >= 1, 1.0, 0.0))
    kinds = ["value", "cumulative"]
    model = patient_model(table, "y ~ time + I(time**2) + dose", association=kinds)
    p = params | {"I(time ** 2)": -0.05, "dose": 0.6, "association.cumulative": 0.2}
    rng, expected = np.random.default_rng(0), []
    for _, rows in table.groupby("id"):
        change = (
            rows["time"][rows["dose"] > 0].min() if rows["dose"].iloc[0] == 0 else 0
        )

        def trend(t, tag, change=change):
            straight = p["Intercept"] + p["time"] * t
            return straight - 0.05 * t**2 + 0.6 * (t >= change)

        twin = brute_force.Continuous(p, {"y": "gaussian"}, trend=trend, cells=400)
        expected.append(twin.loglike(rows, rng, 2**10))
    assert_allclose(model.loglikeobs(p), expected, atol=0.02)


class TwoMarkers(sk.KilledStateSpace):
    """A user's structure: two markers see one AR(1), which has a random start."""

    state_names = ("aging",)
    sign_groups = (("association.aging", "loading.a", "loading.b"),)

    def parameters(self):
        return [
            sk.Parameter("ar", 0.8, "correlation"),
            sk.Parameter("loading.a", 0.5),
            sk.Parameter("loading.b", 0.0),
            sk.Parameter("noise.a", 0.5, "variance"),
            sk.Parameter("noise.b", 0.5, "variance"),
            sk.Parameter("association.aging"),
        ]

    def structure(self, p):
        return sk.Structure(
            transition=[[p["ar"]]],
            state_cov=[[1 - abs(p["ar"]) ** 2]],
            design=[[p["loading.a"]], [p["loading.b"]]],
            obs_var=[p["noise.a"], p["noise.b"]],
            association=[p["association.aging"]],
            initial_cov=[[1.0]],
        )


def test_a_users_subclass_with_two_markers_recovers_its_truth():
    rng, n, days = np.random.default_rng(0), 300, np.arange(1, 151)
    cov = 0.9 ** np.abs(np.subtract.outer(days, days))
    aging = rng.multivariate_normal(0 * days, cov, n)
    p = {"gompertz.level": 0.01, "gompertz.rate": 0.04, "association.aging": 0.8}
    dies = rng.exponential(size=aging.shape) < brute_force.step_hazards(p, aging)
    data = pd.DataFrame(
        {
            "fly": np.repeat(np.arange(n), len(days)),
            "day": np.tile(days, n),
            "lifespan": np.repeat(dies.argmax(axis=1) + 1, len(days)),
            "a": rng.normal(1 + aging.ravel(), 0.7),
            "b": rng.normal(-0.6 * aging.ravel(), 0.5),
        }
    ).query("day <= lifespan")
    data.loc[data["day"] % 3 == 0, "b"] = np.nan
    res = TwoMarkers.from_formula(["a ~ 1", "b ~ 1"], data, **FLY).fit()
    truth = pd.Series(
        p
        | {"Intercept[a]": 1, "Intercept[b]": 0, "ar": 0.9}
        | {"loading.a": 1, "loading.b": -0.6, "noise.a": 0.49, "noise.b": 0.25}
    )
    assert ((res.params - truth) / res.bse).abs().max() < 3
    assert res.predict_survival(at=5, horizons=10).shape == (n, 1)


class RandomStart(sk.KilledStateSpace):
    """A structure whose matrices change their form with the parameter."""

    def parameters(self):
        return [sk.Parameter("start", 0.0, "variance", 1.0)]

    def structure(self, p):
        return sk.Structure(0.9, 0.2, 0.3, 0.5, 0.1, initial_cov=p["start"] or None)


def test_a_matrix_may_be_left_out_at_some_parameters():
    model = RandomStart.from_formula("eating ~ 1", flies(), **FLY)
    at_zero = model.start_params
    rise = model.loglike(at_zero + 1e-5 * (at_zero.index == "start")) - model.loglike(
        at_zero
    )
    assert model.score(at_zero)[1] == pytest.approx(rise / 1e-5, rel=1e-3)


def test_a_structure_of_the_wrong_shape_is_named():
    with pytest.raises(ValueError, match="design needs the shape"):
        TwoMarkers.from_formula("eating ~ 1", flies(), **FLY)
