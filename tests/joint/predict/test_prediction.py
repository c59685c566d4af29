import brute_force
import numpy as np
import pandas as pd
import pytest
from joint_cases import (
    MODELS,
    flies,
    fly_fit,
    fly_model,
    patient_fit,
    patient_model,
    patients,
    small_case,
    table_params,
)
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import optimize

from sm_killed.joint.predict.forecast import Forecast
from sm_killed.joint.predict.grid import Grid

STRONG = {"I": 0.3, "II": 2.0, "III": 0.4, "IV": 0.04}


def at_params(name, **changes):
    p = table_params(name, **changes)
    return fly_model(name, flies(name)).smooth(p), p


def history(name, at, every):
    rows = flies(name).query("lifespan > 60 and day <= @at")
    rows = rows[rows["fly"] == rows["fly"].iloc[0]].drop(columns="lifespan")
    return rows.assign(eating=rows["eating"].where(rows["day"] % every == 0))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("strong", "every"), [(False, 1), (True, 15), (True, 99)])
def test_survival_and_mean_life_match_simulation(name, strong, every):
    changes = {"gompertz_level": 0.003, "gompertz_rate": 0.06}
    changes |= {"association_aging": STRONG[name]} if strong else {}
    res, p = at_params(name, **changes)
    rows, rng = history(name, 35, every), np.random.default_rng(0)
    seen = rows.dropna()
    curve = brute_force.table_future(
        name, p, seen["day"], seen["eating"], 35, 200, rng, 2**14 if strong else 2**11
    )
    horizons = [1, 5, 15, 30, 60]
    survival = res.predict_survival(rows, at=35, horizons=horizons)
    assert_allclose(survival.iloc[0], curve[horizons], atol=0.003)
    life = res.remaining_life(rows, at=35, restrict=200).iloc[0]
    assert life["mean"] == pytest.approx(curve[:200].sum(), rel=0.005)
    for column, level in {"median": 0.5, "lower": 0.975}.items():
        assert abs(life[column] - np.argmax(curve <= level)) <= 1
    if curve[-1] < 1e-5:
        mean = res.remaining_life(rows, at=35)["mean"].iloc[0]
        assert mean == pytest.approx(curve.sum(), rel=0.005)


@pytest.mark.parametrize(
    "case",
    [
        *("slopes", "brownian", "every process", "slope and integral", "two markers"),
        *("shared", "binomial", "piecewise", "spline", "causes", "all outcomes"),
    ],
)
def test_continuous_forecasts_match_simulation(case):
    model, params, table, twin = small_case(case)
    res, rows, horizons = model.smooth(params), table[table["id"] == 0], [0.5, 1.5, 3.0]
    survival, incidence = twin.future(rows, 1.5, horizons, np.random.default_rng(0))
    assert_allclose(
        res.predict_survival(rows, 1.5, horizons).iloc[0], survival, atol=0.003
    )
    predicted = res.predict_incidence(rows, 1.5, horizons).iloc[0]
    assert_allclose(predicted, incidence.ravel(), atol=0.003)


def test_continuous_remaining_life_integrates_the_curve():
    model, params, table, twin = small_case("ou")
    rows, horizons = table[table["id"] == 0], np.linspace(0, 25, 251)[1:]
    curve = np.append(1, twin.future(rows, 1.0, horizons, np.random.default_rng(0))[0])
    life = model.smooth(params).remaining_life(rows, 1.0).iloc[0]
    assert life["mean"] == pytest.approx(np.trapezoid(curve, dx=0.1), rel=0.005)
    median = np.interp(-0.5, -curve[1:], horizons)
    assert life["median"] == pytest.approx(median, rel=0.01)


@pytest.mark.parametrize("kind", ["predicted", "filtered", "smoothed"])
def test_aging_matches_weighted_simulation(kind):
    res, p = at_params("II", association_aging=2.0, gompertz_level=0.01)
    rows = history("II", 30, 10).assign(lifespan=30)
    aging = res.aging(rows, kind).set_index("time")
    for day in (20, 25, 30):
        alive = {"predicted": day - 1, "filtered": day, "smoothed": 30}[kind]
        seen = rows.dropna().query("day <= @alive")
        _, mean, cov = brute_force.given_markers(
            "II", p, 30, seen["day"], seen["eating"]
        )
        paths = brute_force.draw(mean, cov, 2**15, np.random.default_rng(0))
        hazards = brute_force.step_hazards(p, paths)
        weights = np.exp(brute_force.log_outcome(hazards[:, :alive], alive == 30))
        center = np.average(paths[:, day - 1], weights=weights)
        spread = np.average((paths[:, day - 1] - center) ** 2, weights=weights) ** 0.5
        assert aging.loc[day, "mean"] == pytest.approx(center, abs=0.02 * spread)
        assert aging.loc[day, "sd"] == pytest.approx(spread, rel=0.02)
        hazard = np.average(hazards[:, day - 1], weights=weights)
        assert aging.loc[day, "hazard"] == pytest.approx(hazard, rel=0.03)


def test_the_mode_maximizes_the_joint_density():
    res, p = at_params("II", association_aging=2.0, gompertz_level=0.01)
    rows = history("II", 20, 10).assign(lifespan=20)
    seen = rows.dropna()
    _, mean, cov = brute_force.given_markers("II", p, 20, seen["day"], seen["eating"])
    root = np.linalg.cholesky(cov)

    def loss(z):
        hazards = brute_force.step_hazards(p, mean + root @ z)
        return z @ z / 2 - brute_force.log_outcome(hazards, True)

    mode = mean + root @ optimize.minimize(loss, np.zeros(20)).x
    assert_allclose(res.aging(rows, "smoothed", mode=True)["mean"], mode, atol=1e-4)


def test_smoothing_over_an_interval_weighs_the_times_of_death():
    model, params, table, twin = small_case("interval")
    rows = table[table["id"] == 0]
    t, _, values = twin.paths(rows, [2.4, 3.0], np.random.default_rng(0), 2**13)
    weights = twin.hazards(t, values, 0.0)[2][0][:, t[1:] > 2.4 + 1e-9].sum(axis=1)
    drawn = values[:, 0, np.searchsorted(t, rows["time"])]
    expected = np.average(drawn, 0, weights)
    aging = model.smooth(params).aging(rows, "smoothed")
    assert_allclose(aging["mean"], expected, atol=0.005)
    assert_allclose(
        aging["sd"] ** 2, np.average((drawn - expected) ** 2, 0, weights), 0.02
    )


def test_a_long_history_counts_each_measurement_once():
    # A random intercept forgets nothing, and has a closed form.
    count = np.arange(1, 601)
    rows = pd.DataFrame({"id": 1, "time": count / 100, "y": np.sin(count), "end": 6.0})
    res = patient_model(formula="y ~ 1", process="intercept").fit()
    p = res.params.to_dict() | {"association.value": 0.0}
    aging = res.model.smooth(p).aging(rows.assign(died=0))
    var = 1 / (1 / p["var.intercept"] + count / p["sigma2"])
    mean = p["Intercept"] + var * np.cumsum(rows["y"] - p["Intercept"]) / p["sigma2"]
    assert_allclose(aging[["mean", "sd"]].T, [mean, np.sqrt(var)], atol=1e-9)


def test_the_empirical_hazard_of_a_step_is_minus_its_log_survival():
    # Just half of the living die in each of the first ten steps.
    lifespans = np.repeat(np.arange(1, 12), [*2 ** np.arange(9, -1, -1), 1])
    rows = pd.DataFrame({"fly": range(1024), "day": 1, "lifespan": lifespans})
    model = fly_model("II", rows.assign(eating=np.sin(rows["fly"])), "eating ~ 1")
    p = table_params(
        "II", association_aging=0.0, gompertz_level=np.log(2), gompertz_rate=0.0
    )
    del p["day"]
    curves = model.smooth(p).population([2, 5, 8])
    assert_allclose(curves[["hazard", "empirical_hazard"]], np.log(2))


def test_a_long_history_gives_statsmodels_filter_at_zero_association():
    days = np.arange(1, 701)
    rows = pd.DataFrame(
        {"fly": 1, "day": days, "eating": np.sin(days), "lifespan": 700}
    )
    p = table_params("I", association_aging=0.0, gompertz_rate=0.0)
    res = fly_model("I", rows).smooth(p)
    assert_allclose(res.aging()["mean"], res.filtered_state[0], atol=1e-8)
    assert_allclose(res.aging(kind="smoothed")["sd"] ** 2, res.smoothed_state_cov[0, 0])


@pytest.mark.parametrize(
    ("fit", "data", "subject", "time", "at"),
    [(fly_fit, flies, "fly", "day", 40), (patient_fit, patients, "id", "time", 3)],
)
def test_a_prediction_sees_only_its_own_past(fit, data, subject, time, at):
    res, data = fit(), data()
    batch = res.predict_survival(data, at, [2, 5])
    for label in batch.index[[0, 7]]:
        alone = data[data[subject] == label].drop(
            columns=["lifespan", "end", "died"], errors="ignore"
        )
        marker = "eating" if "eating" in alone else "y"
        alone[marker] = alone[marker].astype(object).where(alone[time] <= at, "<5")
        assert_allclose(
            res.predict_survival(alone, at, [2, 5]), batch.loc[[label]], atol=1e-12
        )
    assert_frame_equal(res.predict_survival(at=at, horizons=[2, 5]), batch)
    last = data.groupby(subject)[time].max()
    assert_frame_equal(
        res.predict_survival(data, horizons=2), res.predict_survival(data, last, 2)
    )


@pytest.mark.parametrize("method", ["survival_interval", "predict_marker"])
def test_a_repeated_horizon_repeats_its_rows(method):
    predict, rows = getattr(patient_fit(), method), patients().query("id < 2")
    once, twice = (predict(rows, 1, horizons) for horizons in ([3, 1], [3, 1, 3]))
    assert_frame_equal(twice, once.iloc[[0, 1, 0, 2, 3, 2]])


def test_edge_landmarks_and_horizons_work():
    res, data = patient_fit(), patients().query("id < 3")
    horizons = [0, data["end"].iloc[0], 1000]
    for at in (0, 50):
        survival = res.predict_survival(data, at, horizons).to_numpy()
        assert np.all(survival[:, 0] == 1)
        assert np.all((np.diff(survival) <= 0) & (survival[:, 1:] >= 0))
    nobody = pd.DataFrame(
        {"id": ["new"], "time": np.nan, "y": np.nan, "x": 0, "arm": "control"}
    )
    unseen = res.predict_survival(nobody.assign(time=9.0, y=5.0), 2, 3)
    assert_frame_equal(res.predict_survival(nobody, 2, 3), unseen)
    assert 0.3 < unseen.iloc[0, 0] < 0.9


def test_zero_association_gives_the_survival_only_model():
    res, p = at_params("I", association_aging=0.0)
    curve = np.exp(-np.cumsum(brute_force.step_hazards(p, np.zeros(600))[50:]))
    assert_allclose(
        res.predict_survival(at=50, horizons=[10, 20]), [curve[[9, 19]]] * 27
    )
    assert_allclose(res.remaining_life(at=50)["mean"], 1 + curve.sum(), rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "rate"), [("II", -0.01), ("I", 0.0), ("I", -0.001), ("IV", 0.0)]
)
def test_an_infinite_mean_is_said_to_be(name, rate):
    res, _ = at_params(name, gompertz_rate=rate, gompertz_level=0.02)
    rows = history(name, 10, 1)
    with pytest.warns(UserWarning, match="infinite.*restrict="):
        assert res.remaining_life(rows)["mean"].iloc[0] == np.inf
    assert 10 < res.remaining_life(rows, restrict=100)["mean"].iloc[0] < 100


def test_a_level_hazard_has_the_geometric_mean():
    res, _ = at_params("II", gompertz_rate=0.0, association_aging=0.0)
    mean = res.remaining_life(history("II", 10, 1))["mean"].iloc[0]
    assert mean == pytest.approx(1 / -np.expm1(-0.0014), rel=1e-3)


def test_a_random_slope_has_an_infinite_mean():
    with pytest.warns(UserWarning, match="infinite"):
        life = patient_fit().remaining_life(patients().query("id == 1"), 1)
    assert np.isinf(life["mean"].iloc[0])
    assert np.isfinite(life["median"].iloc[0])


def test_a_whole_life_repeats_single_landmarks_and_draws_agree():
    res, rows = fly_fit(), flies().query("fly == 1")
    whole = res.remaining_life(rows, at="all")
    assert len(whole) == len(rows) - 1
    assert_allclose(whole.loc[(1, 40)], res.remaining_life(rows, at=40).iloc[0])
    draws = res.draw_remaining_life(rows, 40, 20_000, rng=0).iloc[0]
    assert draws.mean() == pytest.approx(whole.loc[(1, 40), "mean"], rel=0.015)
    assert abs(draws.median() - whole.loc[(1, 40), "median"]) <= 1


@pytest.mark.parametrize("case", ["patients", "flies", "a long history"])
def test_an_interval_holds_the_quantiles_of_forecasts_made_one_by_one(case):
    if case == "patients":
        res, rows, at = patient_fit(), patients().query("id < 3"), 1
    else:
        res, rows, at = fly_fit(), flies().query("fly == 1"), 40
        if case == "a long history":  # summed up in windows, under a level hazard
            res = res.model.smooth({**res.params, "gompertz.rate": 0.0})
            at = 300
    horizons = [3, 1, 3] if case == "patients" else [30, 10, 30]
    band = res.survival_interval(rows, at, horizons, alpha=0.4, draws=6)
    posterior = res._reader.landmarks(rows, None, at).posterior
    curves = []
    for params in res._draw_params(6, 0):
        alone = posterior.at(params)
        who = np.arange(len(alone.panel))
        grid = Grid.to_horizons(alone, np.array(horizons[1:], dtype=float))
        curve, _ = Forecast(alone, who, np.full(len(who), float(at))).curves(grid)
        curves.append(curve[:, [1, 0, 1]].ravel())
    lower, upper = np.quantile(curves, [0.2, 0.8], axis=0)
    assert_allclose(band["lower"], np.minimum(lower, band["survival"]), atol=0.004)
    assert_allclose(band["upper"], np.maximum(upper, band["survival"]), atol=0.004)


def test_parameter_uncertainty_matches_the_delta_method():
    res, rows = patient_fit(), patients().query("id == 2")
    band = res.survival_interval(rows, 1, 3, draws=300).iloc[0]
    slopes = []
    for name in res.params.index:
        moved = res.params.copy()
        moved[name] += 0.1 * res.bse[name]
        shifted = res.model.smooth(moved).predict_survival(rows, 1, 3).iloc[0, 0]
        slopes.append((shifted - band["survival"]) / 0.1 / res.bse[name])
    width = 2 * 1.96 * np.sqrt(slopes @ res.cov_params().to_numpy() @ slopes)
    assert band["upper"] - band["lower"] == pytest.approx(width, rel=0.2)
    rows = flies().query("fly == 1")
    plain, wide = (fly_fit().remaining_life(rows, 50, draws=n).iloc[0] for n in (0, 60))
    assert wide["upper"] > plain["upper"]


def test_marker_forecast_is_the_gaussian_one_at_zero_association():
    res, p = at_params("II", association_aging=0.0)
    rows = history("II", 30, 1)
    _, mean, cov = brute_force.given_markers("II", p, 40, rows["day"], rows["eating"])
    forecast = res.predict_marker(rows, 30, 10).iloc[0]
    center = p["Intercept"] + 40 * p["day"] + p["loading.aging"] * mean[-1]
    var = p["loading.aging"] ** 2 * cov[-1, -1]
    assert_allclose(forecast[["mean", "sd"]], [center, var**0.5])
    assert forecast["upper"] == pytest.approx(
        center + 1.959964 * (var + p["sigma2"]) ** 0.5
    )


def test_population_matches_simulated_aging_and_kaplan_meier():
    res, p = at_params("I", association_aging=0.2, gompertz_rate=0.08)
    curve = brute_force.table_future(
        "I", p, [], [], 0, 260, np.random.default_rng(0), 2**14
    )
    times = np.array([10, 40, 70])
    population = res.population(times)
    assert_allclose(population["survival"], curve[times], atol=0.003)
    assert_allclose(
        population["hazard"], np.log(curve[times - 1] / curve[times]), rtol=0.03
    )
    life = [curve[t:].sum() / curve[t] for t in times]
    assert_allclose(population["remaining_life"], life, rtol=0.01)
    spans = flies().groupby("fly")["lifespan"].first()
    assert_allclose(
        population["empirical_survival"], [(spans > t).mean() for t in times]
    )
    observed = [(spans[spans > t] - t).mean() for t in times]
    assert_allclose(population["empirical_remaining_life"], observed)


def test_population_averages_over_covariates():
    res = patient_fit()
    subjects = patients().drop_duplicates("id").assign(y=np.nan)
    expected = res.predict_survival(subjects, 0, [2, 6]).mean()
    assert_allclose(
        res.population([2, 6], restrict=5)["survival"], expected, atol=0.004
    )


def brownian(level, rate, sd):
    p = {"Intercept": 0, "var.brownian": sd**2, "sigma2": 1, "association.value": 1}
    p |= {"gompertz.log_level": np.log(level), "gompertz.rate": rate}
    model = patient_model(formula="y ~ 1", process="brownian", baseline="gompertz")
    return model.smooth(p)


def test_lemma_3_gives_the_population_hazard():
    level, rate, sd, times = 0.03, 0.2, 0.5, np.array([2.0, 6.0, 12.0])
    ours = brownian(level, rate, sd).population(times, restrict=1)
    tilted = brownian(level, rate + sd**2, sd).population(times, restrict=1)
    ratio = tilted["survival"] / ours["survival"]
    assert_allclose(
        ours["hazard"], level * np.exp((rate + sd**2 / 2) * times) * ratio, rtol=0.02
    )


def test_lemma_5_gives_the_plateau():
    res, _ = at_params(
        "I", gompertz_rate=0.1, association_aging=0.2, gompertz_level=0.01
    )
    assert res.mortality_plateau() == pytest.approx(0.1**2 / 2 / 0.2**2)
    # Survival falls as t**-1.5 * exp(-plateau * t), so the hazard nears it slowly.
    survival = res.population([800, 1000], restrict=1)["survival"].to_numpy()
    hazard = -np.diff(np.log(survival * np.array([800, 1000]) ** 1.5))[0] / 200
    assert hazard == pytest.approx(0.125, rel=0.02)
    assert brownian(0.03, 0.2, 0.5).mortality_plateau() == pytest.approx(0.08)
    assert at_params("II")[0].mortality_plateau() == np.inf


def test_identity_7_18_averages_subjects_to_the_population():
    res, _ = at_params("I")
    cohort = res.simulate(3000, rng=0).query("lifespan > 60 and day <= 60")
    life = res.remaining_life(cohort, 60)["mean"]
    expected = res.population([60])["remaining_life"].iloc[0]
    assert abs(life.mean() - expected) < 3 * life.sem()
