"""Fits whose first approximation, or first start, leads astray."""

import killed_diffusion
import numpy as np
import pandas as pd
import pytest
from joint_cases import fly_fit, patient_model, patients

import sm_killed as sk
from sm_killed.joint.fit.climb import Climb
from sm_killed.joint.fit.optimizer import maximize


def errors_off(res, name, truth):
    return abs(res.params[name] - truth) / res.bse[name]


def test_a_climb_is_not_fooled_where_a_plain_ascent_is():
    rows = killed_diffusion.cohort(3)
    model, truth = killed_diffusion.model(rows), killed_diffusion.true_params(3)
    likelihood, start = model._live, model._vector(truth)
    free, plan = np.ones(len(start), bool), likelihood.first_plan(start)
    climb = Climb.start(likelihood, start, free, plan)
    with np.errstate(all="ignore"):
        fooled, _, _ = maximize(climb.function, climb.point, 1e-3, 30)
    at_truth = killed_diffusion.loglike(rows, 3)
    assert fooled.value > at_truth + 50

    for res in model.fit(), model.fit(truth):
        assert at_truth < res.llf < at_truth + 10
        assert errors_off(res, "association.value", 3) < 2.5


def test_a_sampled_standard_error_is_the_curvature_of_the_true_likelihood():
    rows, held = killed_diffusion.cohort(4, n=300), killed_diffusion.true_params(4)
    del held["association.value"]
    res = killed_diffusion.model(rows).fit_constrained(held)
    estimate, error = res.params["association.value"], res.bse["association.value"]
    below, at, above = (
        killed_diffusion.loglike(rows, estimate + shift * error) for shift in (-1, 0, 1)
    )
    assert res._fit.corrected
    assert 2 * at - below - above == pytest.approx(1, abs=0.1)
    assert abs(above - below) / 2 < 0.25  # the way to the true maximum, in errors


def test_one_visit_a_subject_finds_the_associations_sign():
    rng, n = np.random.default_rng(0), 200
    level, slope = rng.normal(size=n), rng.normal(0.2, 0.2, n)
    reached = 1 + slope * rng.exponential(size=n) / np.exp(level - 3.3)
    death = np.where(reached > 0, np.log(np.abs(reached)) / slope, np.inf)
    time = rng.uniform(0, 1, n)
    rows = pd.DataFrame({"id": range(n), "time": time, "died": death < 10})
    rows = rows.assign(end=death.clip(max=10), y=rng.normal(level + slope * time, 0.3))
    model = patient_model(rows.query("time < end"))
    truth = {"Intercept": 0, "time": 0.2, "var.intercept": 1, "var.slope": 0.04}
    truth |= {"cov.intercept.slope": 0, "sigma2": 0.09, "association.value": 1}
    truth |= {"weibull.log_level": -3.3, "weibull.shape": 1}
    res = model.fit()
    assert res.llf > model.loglike(truth)
    assert errors_off(res, "association.value", 1) < 2.5


def test_age_as_the_time_scale_on_paquid(shared_data):
    visits = pd.read_csv(shared_data("paquid.csv")).dropna(subset="IST")
    res = sk.JointModel.from_formula(
        "IST ~ age + I(age**2) + CEP",
        visits.query("age <= agedem and agedem > age_init"),
        subject="ID",
        time="age",
        duration="agedem",
        event="dem",
        entry="age_init",
        baseline="gompertz",
    ).fit()
    # The maximum by adaptive Gauss-Hermite quadrature.
    assert res.llf == pytest.approx(-5976.364, abs=0.1)
    assert res.params["association.value"] == pytest.approx(-0.1911, abs=0.004)


def test_a_marker_far_from_zero_may_have_its_association_held_or_profiled():
    near, far = (patient_model(patients().eval(f"y = y + {y}")) for y in (0, 1000))
    held = [model.fit_constrained({"association.value": 3}) for model in (near, far)]
    assert held[1].llf == pytest.approx(held[0].llf, abs=0.05)
    cols = ["association.value"]
    ends = [model.fit().conf_int(cols=cols, method="profile") for model in (near, far)]
    np.testing.assert_allclose(ends[1], ends[0], atol=0.005)


@pytest.mark.parametrize("name", ["II", "III"])
def test_an_association_may_be_held_at_either_sign_of_the_state(name):
    res = fly_fit(name)
    for sign in 1, -1:
        value = sign * res.params["association.aging"]
        held = res.model.fit_constrained({"association.aging": value})
        assert held.llf == pytest.approx(res.llf, abs=0.02)


@pytest.mark.parametrize("loading", [-30, 30])
def test_a_precise_marker_may_load_on_a_shared_process_with_either_sign(loading):
    rng, data = np.random.default_rng(0), patients()
    state = (
        rng.normal(size=150)[data["id"]]
        + rng.normal(size=150)[data["id"]] * data["time"]
    )
    data = data.assign(a=rng.normal(state, 3), b=rng.normal(loading * state, 1))
    res = patient_model(data, ["a ~ time", "b ~ time"], shared=True).fit()
    assert errors_off(res, "loading[b]", loading) < 3


def test_a_hazard_that_falls_among_entrants_only_by_selection():
    # With no association, the best Weibull shape for these subjects is zero.
    rng, n = np.random.default_rng(0), 1500
    level, start = rng.normal(size=n), rng.uniform(0.05, 1, n)
    death = rng.exponential(size=n) / np.exp(4 * level + 3)
    rows = pd.DataFrame({"id": range(n), "start": start, "died": death < 10})
    rows = rows.assign(end=death.clip(max=10), level=level).query("start < end")
    rows = pd.concat([rows] * 3).eval("time = start")
    rows["y"] = rng.normal(rows["level"], 0.3)
    model = patient_model(rows, "y ~ 1", process="intercept", entry="start")
    truth = {"Intercept": 0, "var.intercept": 1, "sigma2": 0.09, "association.value": 4}
    res = model.fit()
    assert res.llf > model.loglike(truth | {"weibull.log_level": 3, "weibull.shape": 1})
    assert errors_off(res, "association.value", 4) < 3
