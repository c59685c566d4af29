"""Users' tables give the clean result, or an error that names the cause."""

import io

import numpy as np
import pandas as pd
import pytest
from joint_cases import (
    FLY,
    VISIT,
    flies,
    fly_fit,
    fly_model,
    patient_fit,
    patient_model,
    patients,
    table_params,
)
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import sm_killed as sk


def shuffled(data):
    return data.sample(frac=1, random_state=0)[data.columns[::-1]]


def with_empty_rows(data):
    text = data.to_csv(index=False) + ("," * (data.shape[1] - 1) + "\n") * 3
    return pd.read_csv(io.StringIO(text))


HARMLESS = {
    "shuffled": shuffled,
    "text ids": lambda d: d.assign(id="p" + (1000 - d["id"]).astype(str)),
    "unused categories": lambda d: d.assign(
        id=pd.Categorical(d["id"], range(500, -1, -1)),
        arm=pd.Categorical(d["arm"], ["unused", "control", "treated"]),
    ),
    "repeated index": lambda d: d.set_axis(np.zeros(len(d), dtype=int)),
    "empty rows": with_empty_rows,
    "numbers as text": lambda d: d.astype(str),
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "booleans": lambda d: d.assign(died=d["died"] == 1),
    "timedeltas": lambda d: d.assign(
        time=pd.to_timedelta(d["time"], "D"), end=pd.to_timedelta(d["end"], "D")
    ),
    "padded headers": lambda d: d.rename(columns=lambda name: f" {name} "),
}


@pytest.mark.parametrize("change", HARMLESS)
def test_a_harmless_change_changes_nothing(change):
    res, data = patient_fit(), HARMLESS[change](patients())
    before = data.copy()
    model = patient_model(data, hazard="x + arm")
    assert model.loglike(res.params) == pytest.approx(res.llf, abs=1e-6)
    ours, theirs = (
        res.predict_survival(data, 2, 3),
        res.predict_survival(at=2, horizons=3),
    )
    assert_allclose(np.sort(ours[3]), np.sort(theirs[3]), atol=1e-8)
    assert_frame_equal(data, before)


def test_names_with_spaces_and_dots_work():
    names = {"y": "serum level", "time": "visit.time", "x": "x.1", "end": "follow up"}
    data = patients().rename(columns=names)
    model = patient_model(
        data,
        "serum level ~ visit.time",
        time="visit.time",
        duration="follow up",
        hazard="x.1 + arm",
    )
    assert {"visit.time", "hazard.x.1"} <= set(model.param_names)
    assert model.loglike(patient_fit().params.to_numpy()) == pytest.approx(
        patient_fit().llf
    )


def test_arrays_and_two_tables_give_the_same_model():
    data, res = patients(), patient_fit()
    arrays = sk.JointModel(
        data["y"].to_numpy(),
        np.column_stack([np.ones(len(data)), data["time"]]),
        hazard=np.column_stack([data["x"], data["arm"] == "treated"]),
        **{keyword: data[name].to_numpy() for keyword, name in VISIT.items()},
    )
    assert arrays.loglike(res.params.to_numpy()) == pytest.approx(res.llf)
    subjects = data.drop_duplicates("id").drop(columns=["time", "y"])
    visits = data[["id", "time", "y"]]
    split = patient_model(visits, subjects=subjects, hazard="x + arm")
    assert split.loglike(res.params) == pytest.approx(res.llf)
    unseen = patient_model(visits.query("id != 4"), subjects=subjects, hazard="x + arm")
    blank = patient_model(
        data.assign(y=data["y"].where(data["id"] != 4)), hazard="x + arm"
    )
    assert unseen.loglike(res.params) == pytest.approx(blank.loglike(res.params))
    days = flies()
    arrays = sk.KilledRandomWalk(
        days["eating"],
        days[["day"]].assign(const=1.0),
        **{k: days[v] for k, v in FLY.items()},
    )
    assert arrays.loglike(fly_fit().params) == pytest.approx(fly_fit().llf)


@pytest.mark.parametrize(("scale", "shift"), [(1e6, 0), (1e-6, 0), (1, 1e6)])
def test_a_markers_units_do_not_matter(scale, shift):
    data, days = patients(), flies()
    pairs = [
        (
            patient_fit(),
            patient_model(data.assign(y=data["y"] * scale + shift), hazard="x + arm"),
            len(data),
        ),
        (
            fly_fit(),
            fly_model("I", days.assign(eating=days["eating"] * scale + shift)),
            len(days),
        ),
    ]
    for res, model, count in pairs:
        other = model.fit()
        assert other.llf + count * np.log(scale) == pytest.approx(res.llf, abs=0.002)
        name = next(name for name in res.param_names if name.startswith("association"))
        assert other.tvalues[name] == pytest.approx(res.tvalues[name], rel=0.01)
        assert_allclose(
            other.predict_survival(at=3, horizons=4),
            res.predict_survival(at=3, horizons=4),
            atol=0.001,
        )


def test_edge_cases_fit():
    data = patients().query("died == 1")
    last = data.drop_duplicates("id", keep="last").head(20)
    data = pd.concat([data, last, last.assign(time=last["end"])], ignore_index=True)
    data.loc[data["id"] == data["id"].iloc[0], ["y", "time"]] = np.nan
    data["y"] += np.random.default_rng(0).normal(0, 0.2, len(data))
    res = patient_model(data, event=None).fit()
    assert res.converged
    assert res.n_subjects == data["id"].nunique()


def test_causes_can_be_given_three_ways():
    data = patients().assign(code=lambda d: d["died"] * (1 + d["id"] % 2))
    data["status"] = data["code"].map({0: "alive", 1: "heart", 2: "liver"})
    models = [
        patient_model(data, event="status", causes=["heart", "liver"]),
        patient_model(data, causes="status"),
        patient_model(data, event=None, causes="code"),
    ]
    assert "association.value[liver]" in models[1].param_names
    values = [model.loglike(models[0].start_params.to_numpy()) for model in models]
    assert_allclose(values, values[0])
    with pytest.raises(sk.DataError, match="does not show who is censored"):
        patient_model(data, event=None, causes="status")
    with pytest.raises(sk.DataError, match="other labels"):
        patient_model(data, event="status", causes=["heart", "Liver"])


def first_row(name, value):
    def change(data):
        data = data.astype({name: object})
        data.loc[data.index[data["id"] == 3][0], name] = value
        return data

    return change


FAULTS = [
    (first_row("y", "1,5"), "'y' has text that is no number.*subject 3.*decimal"),
    (first_row("y", "<5"), "'y' has text that is no number.*'<5'.*subject 3"),
    (first_row("x", "1,5"), "'x' has text that is no number.*subject 3"),
    (first_row("y", np.inf), "'y' has infinite values.*subject 3"),
    (first_row("end", 99.0), "'end' differs within a subject.*subject 3"),
    (first_row("died", 2), "'died' is not 0/1.*subject 3.*subtract 1"),
    (first_row("time", 99.0), "'time' has measurements after the event.*subject 3"),
    (first_row("time", -1.0), "'time' has negative values.*subject 3"),
    (first_row("time", np.nan), "'time' has missing values.*subject 3"),
    (first_row("x", np.nan), "'x' has missing values.*subject 3"),
    (first_row("x", 7.0), "'x' differs within a subject.*subject 3"),
    (first_row("arm", "Treated "), "'arm' has labels that differ only by case"),
    (first_row("id", np.nan), "'id' has missing labels"),
    (lambda d: d.assign(died=0), "no events"),
    (lambda d: d.assign(x=1.0 * (d["arm"] == "treated")), "collinear.*x, arm"),
    (lambda d: d.assign(y=np.nan), "never measured"),
    (lambda d: d.assign(y=2.0), "does not vary"),
    (lambda d: d.drop(columns="end"), "no column 'end'"),
    (lambda d: d.drop(columns="x"), "no column 'x'"),
    (lambda d: d.iloc[:0], "no rows"),
]


@pytest.mark.parametrize(("change", "message"), FAULTS)
def test_a_fault_is_named(change, message):
    with pytest.raises(sk.DataError, match=message):
        patient_model(change(patients()), hazard="x + arm").fit()


def test_the_log_of_zero_and_unseen_labels_are_named():
    data = patients()
    with pytest.raises(sk.DataError, match=r"np.log\(level\)' has infinite.*subject 3"):
        patient_model(
            data.assign(level=1.0 * (data["id"] != 3)), "np.log(level) ~ time"
        )
    with pytest.raises(sk.DataError, match="'arm' has labels not seen in the fit"):
        patient_fit().predict_survival(data.assign(arm="placebo"), 1, 1)
    odd = patient_model(data.query("site % 3 < 2"), hazard="C(site % 3)").fit()
    with pytest.raises(sk.DataError, match="labels not seen in the fit"):
        odd.predict_survival(data, 1, 1)
    with pytest.raises(sk.DataError, match="is not a poisson count"):
        patient_model(family="poisson")


@pytest.mark.parametrize(
    "keywords",
    [{"hazard": "I(x - x.mean())"}, {"formula": "I(y / np.std(y)) ~ time"}],
)
def test_a_term_that_depends_on_other_rows_is_refused(keywords):
    with pytest.raises(sk.DataError, match=r"depends on other rows.*center\(x\)"):
        patient_model(**keywords)


def test_a_standardized_marker_predicts_the_same_alone():
    res = patient_model(formula="scale(y) ~ poly(time, 2)", hazard="scale(x)").fit()
    alone = res.predict_survival(patients().query("id == 5"), 2, 3)
    assert_frame_equal(alone, res.predict_survival(at=2, horizons=3).loc[[5]])


def test_groups_by_row_are_never_taken_for_groups_by_subject():
    data = patients()
    model = patient_model(with_empty_rows(data))
    with pytest.raises(ValueError, match="one label for each row"):
        model.fit(groups=with_empty_rows(data)["site"])
    shuffled_sites = data["site"].sample(frac=1, random_state=0)
    assert model.fit(groups=shuffled_sites).bse.equals(model.fit(groups="site").bse)


def test_a_likelihood_needs_no_events_and_no_markers():
    data = pd.DataFrame(
        {"fly": [1], "day": 1, "eating": np.nan, "lifespan": 9, "died": 0}
    )
    p = table_params("II", association_aging=0.0)
    hazards = p["gompertz.level"] * np.exp(p["gompertz.rate"] * np.arange(1, 10))
    assert fly_model("II", data, event="died").loglike(p) == pytest.approx(
        -hazards.sum()
    )


def test_whole_step_models_refuse_other_clocks():
    data = flies()
    with pytest.raises(sk.SizeError, match="seconds"):
        fly_model("I", data.assign(lifespan=data["lifespan"] * 86_400))
    with pytest.raises(sk.DataError, match=r"fractions.*JointModel"):
        fly_model("I", data.assign(day=data["day"] - 0.5))
    with pytest.raises(sk.DataError, match="count from 1"):
        fly_model("I", data.assign(day=data["day"] - 1))
    with pytest.raises(sk.DataError, match="fractions"):
        fly_fit().predict_survival(at=10, horizons=0.5)
    with pytest.raises(sk.DataError, match=r"center\(born\)"):
        fly_model("I", data.assign(born=1e6 + data["fly"]), hazard="born").fit()
    with pytest.raises(sk.SizeError, match="Is it an id"):
        patient_model(patients(600), "y ~ C(id)")


@pytest.mark.parametrize(
    "call",
    [
        lambda: patient_model(formula="y ~ C(id):C(site)"),
        lambda: patient_model(formula="y ~ bs(time, df=100000)"),
        lambda: patient_fit().population(np.linspace(1, 5, 90_000)),
        lambda: patient_fit().predict_marker(at=1, horizons=np.arange(90_000)),
        lambda: patient_fit().simulate(10**9),
    ],
)
def test_an_absurd_size_is_refused(call):
    with pytest.raises(sk.SizeError):
        call()


def test_a_missing_day_is_the_same_as_an_absent_row():
    data = flies()
    gaps = (data["day"] % 3 == 0) & (data["day"] > 1)
    blank = fly_model("I", data.assign(eating=data["eating"].mask(gaps)))
    assert blank.loglike(table_params("I")) == fly_model("I", data[~gaps]).loglike(
        table_params("I")
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: patient_model(proces="ou"), "no keyword 'proces'"),
        (lambda: patient_model(process="wiener"), "process='wiener' is not one of"),
        (lambda: patient_model(process="ou", association="slope"), "no slope"),
        (lambda: patient_model(shared=True), "several markers"),
        (lambda: patient_model(trials="x"), "trials= is for binomial"),
        (lambda: patient_model(knots=3), "knots= needs"),
        (lambda: fly_model("I", flies(), causes="fly"), "JointModel does"),
        (lambda: fly_model("I", flies(), likelihood="laplace"), "is not one of"),
        (lambda: patient_model().fit(method="bfgs"), "method"),
        (lambda: patient_model().fit(cov_type="cluster"), "go together"),
        (lambda: patient_model().fit_constrained({"gamma": 0}), "no parameter 'gamma'"),
    ],
)
def test_an_option_is_never_ignored(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
