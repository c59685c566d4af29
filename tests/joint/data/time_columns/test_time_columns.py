"""A column that moves with time has the right value between visits and after them."""

import pickle
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from joint_cases import VISIT, flies, fly_model, patient_model, patients, table_params
from numpy.testing import assert_allclose

import sm_killed as sk


def cohort():
    data = patients()
    data = data.assign(group=data["site"] % 4)
    return data.assign(age=50 + 10 * data["x"], treated=1 * (data["arm"] == "treated"))


def scheduled():
    """Return the cohort with all its visits at whole years."""
    data = cohort()
    return data.assign(time=data["time"].round()).query("time <= end")


def at_params(data, terms, **keywords):
    """Return results at fixed parameters, in which the last term matters much."""
    model = patient_model(data, f"y ~ {terms}", **keywords)
    params = patient_model(cohort(), **keywords).start_params
    params[params.index.str.startswith("association")] = 0.3
    trend = [name for name in model.param_names if name not in params.index]
    sizes = np.abs(model._panel.obs_design).max(axis=0)[-len(trend) :]
    given = params.to_dict() | dict(zip(trend, 2 / sizes, strict=True))
    return model.smooth({name: given[name] for name in model.param_names})


def outputs(res, data=None, at=2.5):
    return np.append(
        res.predict_survival(data, at, [1, 6]), res.predict_marker(data, at, 9)["mean"]
    )


LINES = [
    "12 * time",
    "(time - 65) / 10",
    "age + time",
    "time * treated",
    "(time - 5) * treated",
    "time * age",
    "(age + time) * treated",
    "time * group",
]


@pytest.mark.parametrize("table", [cohort, scheduled])
@pytest.mark.parametrize("line", LINES)
def test_a_line_is_continued(line, table):
    data = table().eval(f"column = {line}")
    ours, theirs = at_params(data, "column"), at_params(data, f"I({line})")
    assert ours.llf == pytest.approx(theirs.llf, abs=1e-6)
    assert_allclose(outputs(ours), outputs(theirs), atol=1e-7)
    first = data.drop_duplicates("id").head(12)
    no_visit = first.assign(y=np.nan, time=np.nan)
    if line != "(age + time) * treated":  # whose origin is in no one column
        no_visit["column"] = np.nan
    else:
        no_visit["column"] = first["age"] * first["treated"]
    ours.remove_data()
    ours = pickle.loads(pickle.dumps(ours))
    for new in (first, no_visit):
        assert_allclose(outputs(ours, new, 0), outputs(theirs, new, 0), atol=1e-7)


@pytest.mark.parametrize(
    ("line", "save"),
    [
        ("12 * time", lambda column: column.round()),
        ("12 * time", lambda column: column.astype("float32")),
        ("365.25 * time", lambda column: column.map("{:.3g}".format)),
        ("7 * time", lambda column: pd.to_timedelta(column, "D").dt.round("h")),
        ("age + time", lambda column: column.round(1)),
        ("age + time", lambda column: column.round()),
        ("time * treated", lambda column: column.round(2)),
    ],
)
def test_a_rounded_line_is_continued(line, save):
    data = cohort().assign(column=lambda d: save(d.eval(line)))
    data["time"] = data["time"].round(3).clip(upper=data["end"])
    ours, theirs = at_params(data, "column"), at_params(data, f"I({line})")
    assert_allclose(outputs(ours), outputs(theirs), atol=0.04)
    held = at_params(data, "locf(column)")
    assert np.abs(outputs(held) - outputs(theirs)).max() > 0.1


@pytest.mark.parametrize("association", ["slope", "cumulative"])
def test_a_line_has_its_slope_and_its_integral(association):
    data = cohort().eval("column = (age + time) * treated")
    ours, theirs = (
        at_params(data, term, association=association)
        for term in ("column", "I((age + time) * treated)")
    )
    assert ours.llf == pytest.approx(theirs.llf, abs=1e-6)
    assert_allclose(outputs(ours), outputs(theirs), atol=1e-6)


def test_a_spline_in_months_goes_on_as_one_in_years():
    data = cohort().eval("months = 12 * time")
    ours, theirs = (at_params(data, f"bs({c}, df=4)") for c in ("months", "time"))
    assert_allclose(outputs(ours, at=9), outputs(theirs, at=9), atol=1e-6)


def test_arrays_and_whole_steps_continue_a_line():
    data = cohort()
    arrays = sk.JointModel(
        data["y"],
        np.column_stack([np.ones(len(data)), 12 * data["time"]]),
        **{keyword: data[name] for keyword, name in VISIT.items()},
    )
    theirs = at_params(data, "I(12 * time)")
    assert arrays.loglike(theirs.params.to_numpy()) == pytest.approx(theirs.llf)

    days, params = flies().eval("week = day / 7"), table_params("II")
    by_day = fly_model("II", days).smooth(params)
    params["week"] = 7 * params.pop("day")
    by_week = fly_model("II", days, "eating ~ week").smooth(params)
    pd.testing.assert_frame_equal(
        by_week.predict_marker(at=5, horizons=30),
        by_day.predict_marker(at=5, horizons=30),
    )


@cache
def two_spellings():
    data = cohort().eval("months = 12 * time").eval("product = time * treated")
    formulas = "y ~ months + product", "y ~ I(12 * time) + I(time * treated)"
    return [patient_model(data, formula).fit() for formula in formulas]


def test_simulated_columns_follow_their_lines():
    ours, theirs = (res.simulate(300, rng=1, censor=20) for res in two_spellings())
    assert_allclose(ours["months"], 12 * ours["time"], atol=1e-9)
    assert_allclose(ours["product"], theirs["time"] * theirs["treated"], atol=1e-6)
    assert_allclose(ours["y"], theirs["y"], atol=1e-3)


def test_the_diagnostics_do_not_depend_on_the_spelling():
    def checks(res):
        return [
            sk.cross_validate(res, 2, 3, folds=2)[["brier", "auc", "baseline_brier"]],
            res.test_fit(draws=50).path,
            res.martingale_residuals()["expected"],
            res.population([2, 8], restrict=5)["survival"],
        ]

    for ours, theirs in zip(*map(checks, two_spellings()), strict=True):
        assert_allclose(ours, theirs, atol=0.002)


def test_a_new_subject_whose_line_is_unknown_or_broken_is_refused():
    ours, theirs = two_spellings()
    rows = cohort().eval("months = 12 * time").eval("product = time * treated")
    rows = rows.query("treated == 1 and end > 4")
    bare = rows.drop(columns=["arm", "treated"])
    assert_allclose(outputs(ours, bare), outputs(theirs, rows), atol=1e-4)
    with pytest.raises(sk.DataError, match=r"'product' is linear.*time:arm"):
        ours.predict_survival(bare, 0, 1)
    with pytest.raises(sk.DataError, match="'months' leaves the line"):
        ours.predict_survival(rows.eval("months = 52 * time"), 2, 1)


def test_columns_that_gave_one_slope_in_the_fit_are_not_trusted_once_they_disagree():
    ours, _ = two_spellings()
    first = cohort().drop_duplicates("id").query("treated == 1")
    first = first.assign(months=0.0, product=0.0)
    assert ours.predict_survival(first, 0, 1).notna().all(axis=None)
    with pytest.raises(sk.DataError, match="'product' is linear"):
        ours.predict_survival(first.assign(treated=0), 0, 1)


@pytest.mark.parametrize("table", [cohort, scheduled])
@pytest.mark.parametrize(
    "curve",
    [
        lambda d: d["time"] ** 2,
        lambda d: ((d["time"] - 4) ** 2).round(4),
        lambda d: np.log1p(d["time"]).round(4),
        lambda d: np.maximum(d["time"] - 3, 0),
        lambda d: 1 * (d["time"] > 3.5),
        lambda d: (d["time"] < 3.5) * d["treated"],
        lambda d: np.sqrt(d["time"]) * d["treated"],
        lambda d: np.log(d["age"] + d["time"]),
        lambda d: 1 * (d["age"] + d["time"] > 55),
    ],
)
def test_another_function_of_time_is_refused_with_its_formula(curve, table):
    data = table().drop(columns="x").assign(column=curve)
    with pytest.raises(sk.DataError, match="'column' is a function of") as refusal:
        patient_model(data, "y ~ column")
    term = re.search("Write (.*) in the formula", str(refusal.value))[1]
    written = patient_model(data, f"y ~ {term}")._panel.obs_design[:, 1]
    assert abs(np.corrcoef(written, data["column"])[0, 1]) > 1 - 1e-6


@pytest.mark.parametrize(
    "curve",
    [
        lambda d: np.sin(d["time"]),
        lambda d: (d["time"] + d["id"] / 10) ** 2,
        lambda d: np.maximum(d["time"] - d["id"] / 50, 0),
        lambda d: np.sqrt(d["time"]) * (d["id"] % 2),
        lambda d: np.where(d["time"] > 3, "late", "early"),
    ],
)
def test_a_function_of_no_known_form_is_refused_too(curve):
    with pytest.raises(sk.DataError, match=r"function of 'time'.*locf\(column\)"):
        patient_model(cohort().assign(column=curve), "y ~ column")


def test_a_trend_that_the_hazard_does_not_use_is_refused_only_where_it_is_needed():
    data = flies().eval("squared = day ** 2")
    ours, theirs = (
        fly_model("II", data, f"eating ~ day + {term}")
        for term in ("squared", "I(day**2)")
    )
    params = theirs.start_params.to_numpy()
    assert ours.loglike(params) == pytest.approx(theirs.loglike(params))
    res = ours.smooth(params)
    for call in (res.simulate, lambda: res.predict_marker(at=5, horizons=3)):
        with pytest.raises(sk.DataError, match=r"I\(day\*\*2\)"):
            call()


@pytest.mark.parametrize("table", [cohort, scheduled, lambda: cohort().query("id < 9")])
@pytest.mark.parametrize(
    "covariate",
    [
        lambda d, noise: noise,
        lambda d, noise: 1 * (noise > 0.5),
        lambda d, noise: 1 * (d["time"] > d["site"] / 2),
        lambda d, noise: (70 + d["time"] + noise).round(1),
        lambda d, noise: (noise > 0).groupby(d["id"]).cumsum(),
        lambda d, noise: noise.abs().groupby(d["id"]).cumsum(),
    ],
)
def test_a_covariate_that_truly_changes_keeps_its_last_value(covariate, table):
    data = table()
    noise = pd.Series(np.random.default_rng(0).normal(size=len(data)), data.index)
    data = data.assign(column=covariate(data, noise))
    res = at_params(data, "column")
    # With no variance and no association, a forecast is the trend alone.
    flat = res.params.mask(res.params.index.str.match("var|cov|assoc"), 0.0)
    forecast = res.model.smooth(flat).predict_marker(at=3.5, horizons=4)["mean"]
    last = data.query("time <= 3.5").groupby("id")["column"].last()
    assert_allclose(forecast, flat["Intercept"] + flat["column"] * last, atol=1e-9)


@pytest.mark.parametrize("subjects", [1, 2, 5])
@pytest.mark.parametrize("new_ids", [True, False])
def test_copies_of_subjects_or_of_visits_make_no_function_of_time(new_ids, subjects):
    few = cohort().query(f"id < {subjects}").assign(dose=lambda d: np.cos(d.index**2))
    copies = pd.concat(few.assign(id=few["id"] + 5 * k * new_ids) for k in range(20))
    summary = at_params(copies, "dose").summary()
    assert "last value between visits: dose" in str(summary)


@pytest.mark.parametrize("visit", ["first", "last"])
def test_with_one_visit_each_a_covariate_is_not_taken_for_a_clock(visit):
    data = cohort().drop_duplicates("id", keep=visit)
    data = data.eval("income = 1000 * age").eval("now = age + time")
    layout = patient_model(data, "y ~ age + income + arm")._panel.layout
    assert not layout.lines


def test_with_one_visit_each_a_function_of_time_shows_across_the_subjects():
    data = cohort().drop_duplicates("id", keep="last").eval("months = 12 * time")
    assert at_params(data, "months").llf == pytest.approx(
        at_params(data, "I(time)").llf
    )
    with pytest.raises(sk.DataError, match=r"I\(time\*\*2\)"):
        patient_model(data.eval("column = time ** 2"), "y ~ column")


def test_time_as_a_label_is_refused_with_the_formula():
    with pytest.raises(sk.DataError, match=r"C\(np.digitize\(time"):
        patient_model(scheduled(), "y ~ C(time)")


def test_a_large_table_is_judged_by_all_of_its_rows():
    data = pd.concat(cohort().eval(f"id = id + 150 * {k}") for k in range(60))
    data = data.reset_index(drop=True).eval("months = 12 * time")
    assert list(patient_model(data, "y ~ months")._panel.lines) == ["months"]
    data.loc[data["id"] == 1, "months"] = 0.0
    with pytest.raises(sk.DataError, match="'months' is a function of 'time'"):
        patient_model(data, "y ~ months")


def test_survival_is_integrated_across_a_step_in_the_trend():
    params = {"Intercept": 0, "I(time >= 4)": 1.5, "var.intercept": 0, "sigma2": 1}
    params |= {"association.value": 1, "weibull.log_level": -3, "weibull.shape": 1}
    model = patient_model(cohort(), "y ~ I(time >= 4)", process="intercept")
    survival = model.smooth(params).predict_survival(at=1, horizons=6.3)
    assert_allclose(survival, np.exp(-np.exp(-3) * (3 + 3.3 * np.exp(1.5))), atol=0.002)
