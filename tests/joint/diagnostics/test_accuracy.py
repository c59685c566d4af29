"""Brier scores, AUC, calibration, R-squared and cross-validation."""

import numpy as np
import pandas as pd
import pytest
from joint_cases import (
    PBC,
    flies,
    fly_fit,
    patient_fit,
    patient_model,
    patients,
    small_case,
)
from lifelines import AalenJohansenFitter, KaplanMeierFitter
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score, roc_auc_score
from sksurv.metrics import brier_score, cumulative_dynamic_auc
from sksurv.util import Surv
from statsmodels.stats.proportion import proportion_confint

import sm_killed as sk
from sm_killed.joint.data.outcomes import Outcomes
from sm_killed.joint.diagnostics.accuracy import _auc
from sm_killed.joint.diagnostics.censoring import Window


def at_risk(data, at):
    return data.groupby("id").first().query("end > @at")


def by_scikit_survival(alive, survival, end):
    fates, survival = (
        Surv.from_arrays(alive["died"], alive["end"]),
        survival[alive.index],
    )
    brier = brier_score(fates, fates, survival, end)[1][0]
    return brier, cumulative_dynamic_auc(fates, fates, 1 - survival, end)[1]


def outcomes(ends, cause, lower=None):
    ends = np.array(ends, dtype=float)
    return Outcomes(
        0 * ends,
        ends if lower is None else np.array(lower, float),
        ends,
        np.array(cause),
    )


def test_brier_and_auc_agree_with_scikit_survival():
    res, data = patient_fit(), patients(300, seed=5)
    scores = res.accuracy(data, at=[0, 3], horizon=[2, 5])
    unmeasured = data.assign(y=np.nan)
    for (at, horizon), row in scores.iterrows():
        alive = at_risk(data, at)
        survival = res.predict_survival(data, at, [2, 5])[horizon]
        expected = by_scikit_survival(alive, survival, at + horizon)
        assert_allclose(row[["brier", "auc"]], expected, rtol=1e-9)
        assert row["at_risk"] == len(alive)
        assert row["brier_lower"] < row["brier"] < row["brier_upper"]
        assert row["gain"] == pytest.approx(row["baseline_brier"] - row["brier"])
    blind = res.predict_survival(unmeasured, at, horizon)[horizon]
    expected = by_scikit_survival(alive, blind, at + horizon)
    assert_allclose(row[["baseline_brier", "baseline_auc"]], expected, atol=0.003)


def test_without_censoring_they_are_plain_averages():
    res, data = fly_fit(), flies("I", 100, seed=3)
    lifespan = data.groupby("fly")["lifespan"].first().loc[lambda life: life > 50]
    horizon = int(lifespan.median()) - 50  # a time of death
    risk = 1 - res.predict_survival(data, 50, horizon)[horizon][lifespan.index]
    died = lifespan <= 50 + horizon
    row = res.accuracy(data, at=50, horizon=horizon).loc[50]
    expected = [np.mean((died - risk) ** 2), roc_auc_score(died, risk), 0.5, died.sum()]
    assert_allclose(row[["brier", "auc", "baseline_auc", "events"]], expected)


def test_a_subject_censored_at_a_time_survived_it():
    window = Window(outcomes([1, 2, 2, 3, 4, 4], [0, 0, -1, 0, -1, -1]), 0, 4)
    weights = np.bincount(window.subject, window.weight)
    assert_allclose(weights, np.array([1, 1, 0, 4 / 3, 4 / 3, 4 / 3]) / 6)


def test_an_interval_is_spread_over_its_parts():
    window = Window(outcomes([4, 8, 9], [0, 0, -1], lower=[0, 4, 9]), 3, 5)
    # At risk: a quarter of the first, and the others; a quarter of the second dies.
    assert window.mean(1.0 * (window.cause == 0))[0] == pytest.approx(0.5 / 2.25)


def test_standard_errors_match_the_spread_over_cohorts():
    rng, rows = np.random.default_rng(0), []
    for _ in range(400):
        risk = rng.random(200)
        life, censor = rng.exponential(1 / (0.2 + risk)), rng.exponential(1.5, 200)
        window = Window(
            outcomes(np.minimum(life, censor), -1 * (life > censor)), 0, 1.2
        )
        event, risk = window.cause == 0, risk[window.subject]
        rows.append([window.mean((event - risk) ** 2), _auc(window, event, risk)])
    values, errors = np.transpose(rows, (2, 0, 1))
    assert_allclose(errors.mean(axis=0), values.std(axis=0), rtol=0.08)


def test_calibration_sets_kaplan_meier_beside_the_mean_prediction():
    res, alive = patient_fit(), at_risk(patients(), 2)
    table = res.calibration(at=2, horizon=4, groups=2).loc[2]
    risk = 1 - res.predict_survival(at=2, horizons=4)[4][alive.index]
    low = alive.loc[risk.nsmallest(table.loc[1, "at_risk"]).index]
    curve = KaplanMeierFitter().fit(low["end"], low["died"])
    assert table.loc[1, "observed"] == pytest.approx(1 - curve.predict(6))
    assert table.loc[1, "predicted"] == pytest.approx(risk[low.index].mean())
    assert table["observed"].between(table["lower"], table["upper"]).all()
    assert table["at_risk"].sum() == len(alive)


def test_without_censoring_calibration_has_wilson_s_interval():
    row = fly_fit().calibration(at=20, horizon=60, groups=1).iloc[0]
    lifespan = flies().groupby("fly")["lifespan"].first().loc[lambda days: days > 20]
    ends = proportion_confint((lifespan <= 80).sum(), len(lifespan), method="wilson")
    assert_allclose(row[["lower", "upper"]], ends)


def test_a_competing_cause_is_scored_by_its_incidence():
    model, params, *_ = small_case("causes")
    rng = np.random.default_rng(0)
    data = model.simulate(params, 600, rng=rng, censor=rng.uniform(1, 6, 600))
    res, alive = model.smooth(params), at_risk(data, 1)
    row = res.calibration(data, at=1, horizon=2, groups=1, cause=2).iloc[0]
    curve = AalenJohansenFitter(calculate_variance=False).fit(
        alive["end"], alive["status"], 2
    )
    assert row["observed"] == pytest.approx(
        curve.cumulative_density_.loc[:3].iloc[-1, 0]
    )
    risk = res.predict_incidence(data, 1, 2)[2, 2][alive.index]
    assert row["predicted"] == pytest.approx(risk.mean())
    events = res.accuracy(data, 1, 2, cause=2)["events"].item()
    assert events == len(alive.query("end <= 3 and status == 2"))


def test_only_those_who_have_entered_are_at_risk():
    model, params, *_ = small_case("entry")
    data = model.simulate(params, 200, rng=0, censor=4.0)
    scores = model.smooth(params).accuracy(data, at=0.6, horizon=2)
    assert scores["at_risk"].item() == len(at_risk(data, 0.6).query("entry <= 0.6"))


def test_r_squared_is_that_of_a_regression_and_survives_censoring():
    res, rng = patient_fit(), np.random.default_rng(0)
    data = res.simulate(1000, rng, censor=9)
    alive = at_risk(data, 2)
    ahead = np.linspace(0, 6, 25)
    curves = res.predict_survival(data, at=2, horizons=ahead).loc[alive.index]
    predicted = np.trapezoid(curves, ahead)
    expected = r2_score((alive["end"] - 2).clip(upper=6), predicted)
    whole = res.r_squared(data, at=2, restrict=6).loc[2]
    assert whole["r_squared"] == pytest.approx(expected, abs=0.003)
    assert expected - 0.1 < whole["lower"] < expected < whole["upper"] < expected + 0.1
    life = (alive["end"] - 2).clip(upper=6).to_numpy()
    samples = rng.integers(len(life), size=(400, len(life)))
    spread = np.std([r2_score(life[each], predicted[each]) for each in samples])
    assert whole["upper"] - whole["lower"] == pytest.approx(2 * 1.96 * spread, rel=0.1)

    censor = rng.uniform(2, 14, 1001)[data["id"]]
    cut = data.assign(
        died=data["died"] * (data["end"] <= censor), end=data["end"].clip(upper=censor)
    )
    censored = res.r_squared(cut.query("time <= end"), at=2, restrict=6).loc[2]
    assert censored["r_squared"] == pytest.approx(expected, abs=0.04)


def test_r_squared_needs_no_choices_though_the_mean_is_infinite():
    table = patient_fit().r_squared()
    assert len(table) == 5
    assert (table.index + table["restrict"] < patients()["end"].max()).all()
    assert table["r_squared"].iloc[0] > 0.2


def test_cross_validation_pools_the_predictions_of_separate_fits():
    data = patients()
    model, folds = patient_model(hazard="x"), at_risk(data, 0)["site"] % 2
    survival = pd.concat(
        patient_model(data[data["site"] % 2 != fold], hazard="x")
        .fit_constrained({"weibull.shape": 1})
        .predict_survival(data[data["site"] % 2 == fold], 2, 4)[4]
        for fold in (0, 1)
    )
    with model.fix_params({"weibull.shape": 1}):
        scores = sk.cross_validate(model, at=2, horizon=4, folds=folds)
    expected = by_scikit_survival(at_risk(data, 2), survival, 6)
    assert_allclose(scores.loc[2, ["brier", "auc"]], expected, atol=1e-3)


def test_random_folds_ignore_labels_and_row_order():
    data = patients()
    changed = data.assign(id=-data["id"]).sample(frac=1, random_state=0)
    scores = [
        sk.cross_validate(patient_model(d), 2, 4, folds=3) for d in (data, changed)
    ]
    assert_allclose(*scores, atol=1e-4)
    assert scores[0]["baseline_auc"].item() == 0.5


def test_one_marker_predicts_pbc_as_well_as_jm(shared_data):
    table = pd.read_csv(shared_data("pbc2.csv"))
    model = sk.JointModel.from_formula("np.log(serBilir) ~ year", table, **PBC)
    ids = np.sort(table["id"].unique())
    scores = sk.cross_validate(model, [2, 4, 6], 3, pd.Series(np.arange(312) % 5, ids))
    assert_allclose(scores["brier"], [0.1024, 0.1143, 0.1403], atol=0.002)
    assert_allclose(scores["auc"], [0.886, 0.800, 0.784], atol=0.01)


def test_an_undefined_auc_is_explained():
    with pytest.warns(UserWarning, match="either nobody or everybody"):
        scores = fly_fit().accuracy(at=0, horizon=1)
    assert scores["auc"].isna().all()
    assert scores["brier"].item() < 1e-4


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"at": None}, TypeError, "Give at="),
        ({"at": 50}, ValueError, "Nobody is at risk at 50"),
        ({"at": pd.Series([1, 2])}, TypeError, "same for all subjects"),
        ({"horizon": 50}, ValueError, "is followed to 52"),
        ({"horizon": 0}, ValueError, "above zero"),
        ({"horizon": -1}, sk.DataError, "negative"),
        ({"cause": "dead"}, ValueError, "competing causes"),
    ],
)
def test_what_cannot_be_judged_is_refused(keywords, error, message):
    res, keywords = patient_fit(), {"at": 2, "horizon": 3} | keywords
    for call in (
        res.accuracy,
        res.calibration,
        lambda **k: sk.cross_validate(res, **k),
    ):
        with pytest.raises(error, match=message):
            call(**keywords)


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        (1, "from 2 to"),
        (151, "150 subjects"),
        ("died", "all the events"),
        ("y", "differs within"),
    ],
)
def test_bad_folds_are_named(folds, message):
    with pytest.raises(ValueError, match=message):
        sk.cross_validate(patient_fit(), 2, 3, folds)
