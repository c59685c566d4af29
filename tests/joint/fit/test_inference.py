"""Clusters, Wald tests and profiles at a boundary."""

import pickle

import numpy as np
import pandas as pd
import pytest
from joint_cases import flies, fly_model, patient_model, patients
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import minimize

import sm_killed as sk

HAZARD = ["hazard.x", "hazard.arm[T.treated]"]


@pytest.fixture(scope="module")
def clustered():
    data = patients().assign(site=lambda d: d["id"] % 6)
    data["arm"] = np.where(data["site"] % 2, "treated", "control")
    return patient_model(data, hazard="x + arm").fit(groups="site"), data


def test_wald_tests_do_not_depend_on_units():
    tests = [
        patient_model(patients().eval(f"x = x * {unit}"), hazard="x + arm")
        .fit()
        .wald_test(HAZARD)
        for unit in (1e-9, 1, 1e9)
    ]
    assert_allclose([test.statistic for test in tests], tests[1].statistic, rtol=1e-3)
    assert [test.df_denom for test in tests] == [2, 2, 2]


def test_clustered_errors_lie_between_the_sandwich_and_the_jackknife(clustered):
    res, data = clustered
    scores = (
        pd.DataFrame(res.model.score_obs(res.params)).groupby(np.arange(150) % 6).sum()
    )
    plain = np.linalg.norm(scores.to_numpy() @ res.cov_params_oim.to_numpy(), axis=0)
    refits = [
        patient_model(data[data["site"] != g], hazard="x + arm").fit() for g in range(6)
    ]
    jackknife = np.linalg.norm([refit.params - res.params for refit in refits], axis=0)
    # CR2 takes the square root of the jackknife's correction.
    assert_allclose(res.bse, np.sqrt(plain * jackknife), rtol=0.1)
    assert (res.bse > plain).all()


def test_every_clustered_test_has_the_same_degrees_of_freedom(clustered):
    res, name = pickle.loads(pickle.dumps(clustered[0])), HAZARD[1]
    freedom = res.df_inference[name]
    assert 3 < freedom <= 4.1  # three sites in each arm
    assert res.pvalues[name] == pytest.approx(
        2 * stats.t.sf(abs(res.tvalues[name]), freedom)
    )
    for test in res.t_test, res.wald_test, res.f_test:
        assert test(f"{name} = 0").pvalue == pytest.approx(res.pvalues[name])
    half = stats.t.isf(0.025, freedom) * res.bse[name]
    expected = [res.params[name] - half, res.params[name] + half]
    assert_allclose(res.conf_int().loc[name], expected)
    assert_allclose(res.t_test(name).conf_int()[0], expected)
    assert_allclose(
        res.conf_int(cols=[name], method="profile").iloc[0], expected, atol=0.05 * half
    )
    assert "P>|t|" in str(res.summary())
    with pytest.raises(ValueError, match="clusters"):
        res.wald_test(np.eye(len(res.params)))


def test_a_coefficient_that_one_cluster_identifies_is_refused():
    data = patients().assign(new=lambda d: 1 * (d["site"] == 4))
    with pytest.raises(
        sk.DataError, match=r"cluster of 'site' alone identifies hazard\.new,"
    ):
        patient_model(data, hazard="x + new").fit(groups="site")
    data = (
        flies("II").assign(cage=lambda d: d["fly"] % 6).eval("rich = 1 * (cage == 2)")
    )
    with pytest.raises(sk.DataError, match="'cage' alone identifies rich,"):
        fly_model("II", data, "eating ~ day + rich").fit(groups="cage")


def test_the_clusters_own_effects_have_no_errors_and_the_rest_do():
    data = patients().eval("site = site % 6")
    model = patient_model(data, hazard="x + C(site)")
    with pytest.warns(sk.IdentificationWarning, match=r"C\(site\)\[T.1\]"):
        res = model.fit(groups="site")
    assert res.bse.filter(like="site").isna().all()
    refits = (
        patient_model(data[data["site"] != g], hazard="x + C(site)").fit()
        for g in range(6)
    )
    moves = [refit.params["hazard.x"] - res.params["hazard.x"] for refit in refits]
    jackknife = np.linalg.norm(moves) * np.sqrt(5 / 6)
    assert res.bse["hazard.x"] == pytest.approx(jackknife, rel=0.2)


def test_apply_keeps_the_clusters(clustered):
    res, data = clustered
    assert_allclose(res.apply(data, refit=True).bse, res.bse, rtol=0.01)
    by_series = res.model.fit(groups=data["site"].to_numpy())
    with pytest.raises(ValueError, match="groups="):
        by_series.apply(data)
    assert_allclose(by_series.apply(data, groups="site").bse, res.bse, rtol=0.01)


def parallel_lines(seed):
    """A simulated cohort whose slopes do not vary."""
    rng = np.random.default_rng(seed)
    level = rng.normal(0.5, 1, 80)
    end = np.minimum(rng.exponential(size=80) / (0.06 * np.exp(0.8 * level)), 8)
    rows = pd.DataFrame({"id": range(80), "end": end, "died": end < 8})
    rows = rows.merge(pd.Series([0.0, 2, 4, 6], name="time"), how="cross")
    rows = rows.query("time <= end")
    return rows.assign(y=rng.normal(level[rows["id"]] + 0.2 * rows["time"], 0.5))


@pytest.mark.parametrize("name", ["var.intercept", "cov.intercept.slope", "sigma2"])
def test_a_profile_runs_along_a_correlation_of_one(name):
    model = patient_model(parallel_lines(0))
    res = model.fit()
    assert np.isnan(res.bse["var.slope"])  # the fit is on the boundary

    def loss(x, value):
        params = pd.Series(x, res.param_names)
        params[name] = value
        # The slope's variance is what the covariance implies, and a square.
        implied = params["cov.intercept.slope"] ** 2 / params["var.intercept"]
        params["var.slope"] = implied + params["var.slope"] ** 2
        return -model.loglike(params)

    positive = "var.intercept", "sigma2", "weibull.shape"
    bounds = [(0.05 if n in positive else None, None) for n in res.param_names]
    for end in res.conf_int(cols=[name], method="profile").iloc[0]:
        start = res.params.copy()
        start["var.slope"] = 0.03
        best = minimize(
            loss,
            start,
            args=(end,),
            method="SLSQP",
            bounds=bounds,
            options={"eps": 1e-5},
        )
        assert 2 * (res.llf + best.fun) == pytest.approx(3.841, abs=0.1)


def test_a_variance_fixed_at_zero_is_the_model_without_its_term():
    held = patient_model().fit_constrained({"var.slope": 0})
    without = patient_model(process="intercept").fit()
    assert held.llf == pytest.approx(without.llf, abs=0.01)
    assert held.df_model == without.df_model
    assert held.params["cov.intercept.slope"] == 0
