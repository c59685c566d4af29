"""Innovations, martingale residuals, and the panel versions of statsmodels' tests."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from joint_cases import (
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
from scipy import stats
from statsmodels.stats.diagnostic import acorr_ljungbox

import sm_killed as sk


def test_with_no_association_innovations_are_those_of_statsmodels():
    data = flies().assign(eating=lambda rows: rows["eating"].mask(rows.index % 7 == 3))
    res = fly_model("I", data).smooth(table_params("I", association_aging=0.0))
    theirs, seen = res.filter_results, data["eating"].notna().to_numpy()
    assert_allclose(res.fittedvalues[seen], theirs.forecasts[0, seen], atol=1e-8)
    assert_allclose(
        res.standardized_forecasts_error[:, seen],
        theirs.standardized_forecasts_error[:, seen],
        atol=1e-8,
    )
    errors = theirs.forecasts_error[0, seen]
    assert_allclose(
        [res.sse, res.mse, res.mae],
        [errors @ errors, np.mean(errors**2), np.abs(errors).mean()],
    )
    assert res.resid.isna().tolist() == (~seen).tolist()
    assert res.resid.index.tolist() == list(zip(data["fly"], data["day"], strict=True))


def test_innovations_condition_on_survival():
    res = patient_fit()
    rows = res.innovations().query("subject == 3")
    last, before = rows["time"].iloc[-1], rows["time"].iloc[-2]
    history = patients().query("id == 3")
    expected = res.predict_marker(history, at=before, horizons=last - before)["mean"]
    assert rows["predicted"].iloc[-1] == pytest.approx(expected.item(), abs=1e-3)
    without = res.innovations(history.drop(columns=["end", "died"]))
    assert_allclose(without["standardized"], rows["standardized"])


@pytest.mark.parametrize(
    "case", ["shared", "negative binomial", "binomial", "all outcomes"]
)
def test_residuals_of_a_true_model_are_noise(case):
    model, params, *_ = small_case(case)
    res, data = model.smooth(params), model.simulate(params, 2000, rng=0, censor=4.0)
    for _, rows in res.innovations(data).groupby("marker", observed=True):
        assert stats.kstest(rows["standardized"], "norm").pvalue > 0.005
        pearson = (rows["observed"] - rows["predicted"]) / rows["sd"]
        assert_allclose([pearson.mean(), pearson.std()], [0, 1], atol=0.06)
    martingale = res.martingale_residuals(data).filter(like="martingale")
    assert np.all(martingale.mean().abs() < 3 * martingale.sem())


def test_expected_events_are_minus_the_log_survival_between_visits():
    res, history = patient_fit(), patients().query("id == 3")
    cuts = [*history["time"], history["end"].iloc[0]]
    logs = [
        np.log(res.predict_survival(history, at=a, horizons=b - a).iloc[0, 0])
        for a, b in pairwise(cuts)
    ]
    row = res.martingale_residuals().loc[3]
    assert row["expected"] == pytest.approx(-sum(logs), rel=0.01)
    assert row["martingale"] == history["died"].iloc[0] - row["expected"]


def test_in_whole_steps_they_add_up_each_step_s_chance_of_death():
    res = fly_fit()
    history = flies().query("fly == 2")
    chances = 1 - res.predict_survival(history, at="all", horizons=1)
    first = 1 - res.predict_survival(history, at=0, horizons=1).iloc[0, 0]
    row = res.martingale_residuals().loc[2]
    assert row["expected"] == pytest.approx(first + chances.sum().item(), rel=0.005)
    deviance = stats.poisson.logpmf(1, 1) - stats.poisson.logpmf(1, row["expected"])
    assert row["deviance"] ** 2 == pytest.approx(2 * deviance)


def test_for_one_long_life_the_portmanteau_is_ljung_and_box_s():
    data = pd.DataFrame({"fly": 1, "day": np.arange(1, 1001), "lifespan": 1000})
    data["eating"] = np.random.default_rng(0).normal(-3, 1, 1000)
    params = table_params("II", association_aging=0.0, gompertz_rate=0.0)
    res = fly_model("II", data).smooth(params)
    errors = res.standardized_forecasts_error[0]
    theirs = acorr_ljungbox(errors, 5).to_numpy().T
    assert_allclose(res.test_serial_correlation(lags=5)[0, 0], theirs[0], rtol=0.005)
    assert_allclose(res.test_normality()[0, :2], stats.jarque_bera(errors))


def test_serial_correlation_never_pairs_two_subjects():
    # Neighbors are alike, but each subject's own innovations are independent.
    data = patients().groupby("id").head(1)
    data = data.assign(y=np.sort(data["y"]))
    res = patient_fit().apply(data)
    with pytest.raises(ValueError, match="no lag 1"):
        res.test_serial_correlation()
    assert fly_fit("I").test_serial_correlation()[0, 1].min() > 0.05
    assert fly_model("II", flies("I")).fit().test_serial_correlation()[0, 1, -1] < 1e-4
    adjusted = fly_fit("I").test_serial_correlation(
        "ljungbox", df_adjust=True, lags=[3, 8]
    )
    assert np.isnan(adjusted[0, 1, 0])
    assert adjusted[0, 1, 1] == pytest.approx(stats.chi2.sf(adjusted[0, 0, 1], 5))


def test_heteroskedasticity_compares_ages_not_rows():
    data, rng = patients(), np.random.default_rng(0)
    assert patient_fit().test_heteroskedasticity()[0, 1] > 0.05
    noisier = data.assign(
        y=data["y"] + 0.15 * data["time"] * rng.normal(size=len(data))
    )
    res = patient_model(noisier).fit()
    for use_f in (True, False):
        ratio, pvalue = res.test_heteroskedasticity(None, "increasing", use_f)[0]
        assert ratio > 1.5
        assert pvalue < 1e-4
    assert res.test_heteroskedasticity(alternative="decreasing")[0, 1] > 0.99


def test_several_markers_get_a_column_each():
    model, params, table, _ = small_case("two markers")
    res = model.smooth(params)
    assert_allclose(res.resid + res.fittedvalues, table[["y", "z"]])
    assert res.standardized_forecasts_error.shape == (2, len(table))
    assert res.test_normality().shape == (2, 4)


def test_martingale_residuals_need_the_outcome():
    with pytest.raises(sk.DataError, match="no column 'died'"):
        patient_fit().martingale_residuals(patients().drop(columns="died"))
