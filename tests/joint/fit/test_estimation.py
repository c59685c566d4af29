from functools import cache

import brute_force
import numpy as np
import pandas as pd
import pytest
from joint_cases import (
    MODELS,
    PBC,
    flies,
    fly_fit,
    fly_model,
    patient_fit,
    patient_model,
    patients,
    table_params,
)
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.signal import lfilter
from statsmodels.tools.numdiff import approx_hess3
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import sm_killed as sk


@cache
def egg_fit(path, name):
    return fly_model(name, pd.read_csv(path), "np.log1p(eggs) ~ day").fit()


@pytest.mark.parametrize(
    ("name", "maximum", "association"),
    [("II", -52880.463, 1.049), ("III", -53116.57, 0.218), ("IV", -53114.78, 0.0064)],
)
def test_medfly_eggs_reach_the_known_maxima(shared_data, name, maximum, association):
    res = egg_fit(shared_data("medfly_eggs.csv"), name)
    assert res.llf == pytest.approx(maximum, abs=0.1)
    assert res.params["association.aging"] == pytest.approx(association, rel=0.01)


def test_medfly_eggs_model_one_is_corrected_and_confirmed(shared_data):
    res = egg_fit(shared_data("medfly_eggs.csv"), "I")
    assert res.llf > -52935
    assert res.approximation_error > 5
    assert "corrected likelihood was maximized" in " ".join(str(res.summary()).split())
    rng, p = np.random.default_rng(0), dict(res.params)
    dense = sum(
        brute_force.strong_frailty_loglike(
            "I",
            p,
            rows["day"],
            np.log1p(rows["eggs"]),
            rows["lifespan"].max(),
            rng,
            1000,
        )
        for _, rows in pd.read_csv(shared_data("medfly_eggs.csv")).groupby("fly")
    )
    assert dense > -52935
    assert dense == pytest.approx(res.llf, abs=2.0)


def test_a_maximum_that_the_gaussian_bound_hides_is_found(shared_data):
    eggs = pd.read_csv(shared_data("medfly_eggs.csv")).query("fly <= 100")
    model = fly_model("I", eggs, "np.log1p(eggs) ~ day")
    frail = model.fit([0.03, 0.02, 0.97, -0.4, 2.0, 0.3, 1.3, 0.0002, 0.2])
    res = model.fit()
    assert res.llf == pytest.approx(frail.llf, abs=0.1)
    assert ((res.params - frail.params) / res.bse).abs().max() < 0.1


def test_medfly_eggs_fit_as_counts(shared_data):
    eggs = pd.read_csv(shared_data("medfly_eggs.csv")).query("fly <= 60")
    res = sk.JointModel.from_formula(
        "eggs ~ day",
        eggs,
        subject="fly",
        time="day",
        duration="lifespan",
        family="poisson",
        process="ou",
        baseline="gompertz",
    ).fit()
    assert res.converged
    # Flies that lay more are further from death.
    assert res.conf_int().loc["association.value", 1] < 0


AIDS = {"subject": "patient", "time": "obstime", "duration": "Time", "event": "death"}
SLOPES = {"subject": "id", "time": "time", "duration": "duration", "event": "event"}


@pytest.mark.parametrize(
    ("file", "formula", "keywords", "maximum", "association", "error"),
    [
        ("pbc2", "np.log(serBilir) ~ year", PBC, -1919.247, 1.239, 0.093),
        (
            "pbc2",
            "np.log(serBilir) ~ year",
            PBC | {"hazard": "drug + age"},
            -1892.27,
            1.352,
            0.101,
        ),
        ("aids", "CD4 ~ obstime", AIDS, -4329.770, -0.279, 0.036),
        ("simulated_slopes", "marker ~ time", SLOPES, -17231.038, 1.000, 0.027),
    ],
)
def test_random_slopes_match_jm_in_any_unit(
    shared_data, file, formula, keywords, maximum, association, error
):
    data = pd.read_csv(shared_data(f"{file}.csv"))
    res = sk.JointModel.from_formula(formula, data, **keywords).fit()
    assert res.llf == pytest.approx(maximum, abs=0.25)
    assert res.params["association.value"] == pytest.approx(
        association, abs=0.1 * error
    )
    assert res.bse["association.value"] == pytest.approx(error, rel=0.05)
    data[[keywords["time"], keywords["duration"]]] *= 365.25
    days = sk.JointModel.from_formula(formula, data, **keywords).fit()
    events = data.groupby(keywords["subject"])[keywords["event"]].first().sum()
    assert days.llf + events * np.log(365.25) == pytest.approx(res.llf, abs=0.002)
    assert days.tvalues["association.value"] == pytest.approx(
        res.tvalues["association.value"], rel=0.002
    )


def test_brownian_motion_beats_random_slopes_on_pbc(shared_data):
    data = pd.read_csv(shared_data("pbc2.csv"))
    table = data.assign(y=np.log(data["serBilir"])).rename(
        columns={"year": "time", "years": "end", "status2": "died"}
    )
    res = patient_model(table, process=["intercept", "slope", "brownian"]).fit()
    assert res.aic <= 3668
    twin = brute_force.Continuous(res.params, {"y": "gaussian"}, cells=60)
    rng = np.random.default_rng(0)
    table["status"] = table["died"]
    dense = sum(twin.loglike(rows, rng, 2**10) for _, rows in table.groupby("id"))
    assert dense == pytest.approx(res.llf, abs=0.25)


@pytest.mark.parametrize("name", MODELS)
def test_no_other_start_does_better(name):
    res = fly_fit(name)
    assert res.model.loglike(res.params) == res.llf
    assert res.params["association.aging"] >= 0
    model = res.model
    other = optimize.minimize(
        lambda x: -model.loglike(x * scale, transformed=False),
        model.untransform_params(table_params(name))
        / (
            scale := 1
            / np.linalg.norm(
                model.score_obs(
                    model.untransform_params(res.params), transformed=False
                ),
                axis=0,
            )
        ),
        jac=lambda x: -model.score(x * scale, transformed=False) * scale,
    )
    assert res.llf > -other.fun - 1e-3


def test_a_frailty_that_the_marker_barely_sees_is_found():
    truth = {"association.aging": 2.0, "gompertz.rate": 0.08, "loading.aging": -0.1}
    model = fly_model(
        "II", sk.datasets.simulate_fruit_flies(150, "II", 2, params=truth)
    )
    assert model.fit().llf > model.fit(table_params("II") | truth).llf - 0.1


def test_covariances_match_their_definitions():
    res = fly_fit("II")
    params, errors = res.params.to_numpy(), res.bse.to_numpy()
    hessian = approx_hess3(params, res.model.loglike, 0.01 * errors)
    bread, scores = np.linalg.inv(-hessian), res.model.score_obs(params)
    scale = np.outer(errors, errors)
    assert scores.shape == (27, 8)
    assert_allclose(res.cov_params() / scale, bread / scale, atol=0.01)
    assert_allclose(
        res.model.hessian(params) * res.nobs * scale,
        hessian * scale,
        rtol=0.02,
        atol=0.03,
    )
    opg = res.model.fit(cov_type="opg").cov_params()
    assert_allclose(opg / scale, np.linalg.inv(scores.T @ scores) / scale, atol=0.01)
    robust = res.model.fit(cov_type="robust").cov_params()
    assert_allclose(
        robust / scale, bread @ scores.T @ scores @ bread / scale, atol=0.03
    )


def test_clustering_duplicates_undoes_them():
    data = flies("II")
    twice = pd.concat(
        [data.assign(pair=data["fly"]), data.assign(pair=data["fly"], fly=-data["fly"])]
    )
    model = fly_model("II", twice)
    once = fly_model("II", data).fit(groups="fly")
    pairs = twice.groupby("fly")["pair"].first()
    for groups in ("pair", pairs, twice["pair"], twice["pair"].to_numpy()):
        clustered = model.fit(cov_type="cluster", groups=groups)
        assert_allclose(clustered.bse, once.bse, rtol=0.01)
        assert_allclose(clustered.df_inference, once.df_inference, rtol=0.01)
    with pytest.raises(sk.DataError, match="'day' differs within a subject"):
        model.fit(cov_type="cluster", cov_kwds={"groups": "day"})


def test_a_profile_interval_ends_where_the_likelihood_ratio_test_rejects():
    res = patient_fit()
    names = ["association.value", "var.slope", "cov.intercept.slope"]
    for name, ends in res.conf_int(cols=names, method="profile").iterrows():
        assert ends[0] < res.params[name] < ends[1]
        for end in ends:
            held = res.model.fit_constrained({name: end})
            assert 2 * (res.llf - held.llf) == pytest.approx(3.841, abs=0.1)
            assert held.df_model == res.df_model - 1
            assert np.isnan(held.bse[name])
    profile = res.profile("hazard.x")
    assert profile.llf.max() == pytest.approx(res.llf, abs=0.05)
    assert profile.plot().axes[0].get_xlabel() == "hazard.x"


def test_zero_association_fits_markers_and_survival_apart():
    import statsmodels.formula.api as smf
    from lifelines import WeibullFitter

    data = patients()
    res = patient_model().fit_constrained({"association.value": 0})
    mixed = smf.mixedlm("y ~ time", data, groups="id", re_formula="~time")
    mixed = mixed.fit(reml=False, method="powell")
    subjects = data.drop_duplicates("id")
    weibull = WeibullFitter().fit(subjects["end"], subjects["died"])
    assert res.llf == pytest.approx(mixed.llf + weibull.log_likelihood_, abs=0.02)
    assert res.params["weibull.shape"] == pytest.approx(weibull.rho_, rel=0.002)


def test_a_fit_can_start_from_an_earlier_one():
    res = patient_fit()
    again = res.model.fit(res)
    assert again.mle_retvals["iterations"] <= 1
    assert again.llf == pytest.approx(res.llf, abs=1e-3)
    assert patient_model().fit(res).llf == pytest.approx(
        patient_model().fit().llf, abs=1e-3
    )


def test_failures_are_named_in_a_warning_and_in_the_summary():
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        res = fly_model("II", flies("II")).fit(table_params("II", ar=0.5), maxiter=0)
    assert "did not converge" in str(res.summary())
    model = patient_model(process=["intercept", "ou"])
    with pytest.warns(sk.IdentificationWarning, match=r"identify rate\.ou"):
        res = model.fit_constrained({"var.ou": 0})
    assert "identify rate.ou" in str(res.summary())
    assert res.bse.drop(["var.ou", "rate.ou"]).notna().all()


def test_age_as_the_time_scale_recovers_the_truth():
    data = patients(300).assign(born=lambda d: 50.0 + d["id"] % 30)
    data = data.assign(time=data["time"] + data["born"], end=data["end"] + data["born"])
    keywords = {"entry": "born", "baseline": "gompertz", "process": "intercept"}
    truth = {"Intercept": -1.0, "time": 0.02, "var.intercept": 1.0, "sigma2": 0.2}
    truth |= {"association.value": 0.8, "gompertz.log_level": -9, "gompertz.rate": 0.09}
    cohort = patient_model(data, **keywords).simulate(truth, 3000, rng=1)
    res = patient_model(cohort, **keywords).fit()
    assert ((res.params - pd.Series(truth)) / res.bse).abs().max() < 3


def test_a_variance_at_zero_is_reported_as_such():
    data = patients().assign(
        y=lambda d: np.sin(d["id"]) + 0.3 * (-1) ** d.groupby("id").cumcount()
    )
    res = patient_model(data, process=["intercept", "brownian"]).fit()
    assert res.converged
    assert res.params["var.brownian"] < 1e-6
    assert "On the boundary, with no standard error: var.brownian" in str(res.summary())


@pytest.mark.parametrize("baseline", ["gompertz", "weibull", "piecewise", "spline"])
def test_a_falling_hazard_fits(baseline):
    data = patients(300)
    data = data.assign(time=data["time"] ** 3, end=data["end"] ** 3)
    model = patient_model(data, "y ~ 1", process="intercept", baseline=baseline)
    res = model.fit()
    hazard = res.population([5, 500], restrict=1)["hazard"]
    assert res.converged
    assert hazard.iloc[0] > 3 * hazard.iloc[1]


@pytest.mark.parametrize("likelihood", ["importance", "monte-carlo"])
def test_sampled_likelihoods_reach_the_same_fit(likelihood):
    res, sampled = fly_fit(), fly_model("I", flies(), likelihood=likelihood).fit()
    assert sampled.llf == pytest.approx(res.llf, abs=0.03)
    assert ((sampled.params - res.params) / res.bse).abs().max() < 0.1


@pytest.mark.parametrize("name", MODELS)
def test_simulated_flies_have_the_stated_law(name):
    data, p = flies(name, 1500), table_params(name)
    assert data.attrs["simulated"]
    curve = brute_force.table_future(
        name, p, [], [], 0, 200, np.random.default_rng(0), 2**10
    )
    spans = data.groupby("fly")["lifespan"].agg(["first", "size"])
    assert spans["first"].equals(spans["size"])
    days = np.array([30, 70, 110, 150, 200])
    assert_allclose(
        [(spans["first"] > day).mean() for day in days], curve[days], atol=0.035
    )
    signal = brute_force.table_law(name, p, 6)[1]
    early = data.query("lifespan >= 6 and day <= 6")["eating"].to_numpy().reshape(-1, 6)
    assert_allclose(
        np.cov(early.T), signal @ signal.T + p["sigma2"] * np.eye(6), atol=0.1
    )


def test_a_correlation_is_not_left_stranded_on_its_boundary():
    """A simulated cohort in which the first climbs end at ar = -1, 2.3 too low."""
    rng, shape = np.random.default_rng(14), (60, 100)
    aging = rng.normal(size=shape).cumsum(axis=1)
    serial = lfilter([0.87], [1, -0.5], rng.normal(size=shape))
    variance = rng.lognormal(-1.2, 1, shape)
    hazard = 0.002 * np.exp(0.025 * np.arange(100) + 0.2 * aging)
    alive = hazard.cumsum(axis=1) < rng.exponential(size=(60, 1))
    fly, day = np.indices(shape)
    columns = {
        "fly": fly,
        "day": day + 1,
        "known": variance,
        "eating": rng.normal(-0.14 * aging + 0.2 * serial, variance**0.5),
        "lifespan": alive.sum(axis=1)[fly] + 1,
    }
    data = pd.DataFrame({name: values[alive] for name, values in columns.items()})
    model = fly_model("I", data, variance="known")
    truth = {"ar": 0.5, "loading.aging": -0.14, "loading.serial": 0.2, "sigma2": 0.01}
    near = model.fit(truth | {"association.aging": 0.2})
    assert model.fit().llf == pytest.approx(near.llf, abs=0.05)
