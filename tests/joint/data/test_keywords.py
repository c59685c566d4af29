"""What a user gives a joint model is honored or refused, and never ignored."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from joint_cases import VISIT, flies, fly_model, patient_fit, patient_model, patients
from numpy.testing import assert_allclose

import sm_killed as sk


def with_causes():
    data = patients()
    return data.assign(
        code=data["died"] * (1 + data["id"] % 2), z=data["y"] + data["x"]
    )


TWO = ["y ~ time", "z ~ time"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"event": "code", "causes": [1, 2], "hazard": ["x", "arm"]}, "'x \\+ arm'"),
        ({"event": None, "causes": "code", "hazard": ("x", "arm")}, "'x \\+ arm'"),
        ({"hazard": {"x": "arm"}}, "hazard= takes a list, not a dict"),
        ({"hazard": np.ones(3)}, "hazard= is a formula"),
        ({"hazard": "x + time"}, "'time' is the time"),
        ({"event": "code", "causes": {1: "heart"}}, "causes= takes a list"),
        ({"event": "code", "causes": [1, 2, 1]}, "each label once"),
        ({"event": ["died", "code"]}, "event= is the name of one column"),
        ({"duration": ["time", "end"]}, "duration= is the name of one column"),
        ({"duration": None, "bounds": {"time", "end"}}, "bounds= takes a list"),
        ({"interval": [1, 2]}, "interval= is one width"),
        ({"draws": [8, 8]}, "draws="),
        ({"formula": {"y ~ time": "poisson"}}, "formula= takes a list"),
        ({"formula": TWO, "process": {"ou": "y"}}, "process= takes a list"),
        ({"formula": TWO, "process": [["ou"], ["slope"]]}, "is not one of"),
        ({"formula": TWO, "association": ["value", "slope", "value"]}, "repeats"),
        ({"formula": TWO, "shared": [False, False]}, "shared="),
        ({"formula": TWO, "shared": "site"}, "shared="),
        ({"formula": TWO, "baseline": ["weibull", "spline"]}, "baseline="),
        ({"formula": TWO, "family": ["gaussian"]}, "one entry for each"),
        (
            {"formula": TWO, "family": ["gaussian", "poisson"], "variance": ["x", "x"]},
            "variance= is for gaussian",
        ),
    ],
)
def test_a_list_is_never_misread(keywords, message):
    with pytest.raises(ValueError, match=message):
        patient_model(with_causes(), **keywords)


def test_a_list_of_terms_with_one_cause_is_their_sum():
    res, model = patient_fit(), patient_model(hazard=pd.Index(["x", "arm"]))
    assert model.loglike(res.params) == pytest.approx(res.llf)


def test_a_table_of_subjects_and_an_index_are_not_ignored():
    data = patients()
    subjects = data.drop_duplicates("id").drop(columns=["time", "y"]).head(3)
    with pytest.raises(ValueError, match="subjects= goes with data="):
        patient_fit().predict_survival(at=1, horizons=1, subjects=subjects)
    visits = data[["id", "time", "y"]].iloc[:0]
    assert len(patient_fit().predict_survival(visits, 1, 1, subjects=subjects)) == 3
    arrays = {keyword: data[name] for keyword, name in VISIT.items()}
    with pytest.raises(sk.DataError, match="index of exog"):
        sk.JointModel(data["y"], data[["time"]].sort_values("time"), **arrays)


@pytest.mark.parametrize("words", [("No", "Yes"), (" n", "Y"), ("F", "T")])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_yes_and_no_are_one_and_zero(words, dtype):
    data = patients().assign(y=lambda d: (1.0 * (d["y"] > 1)).mask(d.index % 9 == 4))
    spelled = data.assign(
        **{c: data[c].map(dict(enumerate(words))).astype(dtype) for c in ("y", "died")}
    )
    options = {"family": "binomial", "process": "intercept"}
    model = patient_model(data, **options)
    params = model.start_params + 0.2
    assert patient_model(spelled, **options).loglike(params) == model.loglike(params)
    res = binary_results()
    assert res.predict_survival(spelled, 2, 3).equals(res.predict_survival(data, 2, 3))


@cache
def binary_results():
    data = patients().query("id < 30").assign(y=lambda d: 1 * (d["y"] > 1))
    model = patient_model(data, family="binomial", process="intercept")
    return model.smooth(model.start_params + 0.2)


def test_a_simulated_marker_is_not_undone_by_the_wrong_logarithm():
    log = np.log10  # noqa: F841
    data = patients().assign(level=lambda d: 10 ** d["y"])
    params = patient_fit().params.to_numpy()
    own = sk.JointModel.from_formula(
        "log(level) ~ time", data, **VISIT, hazard="x + arm"
    )
    assert_allclose(
        np.log10(own.simulate(params, rng=0)["level"]),
        patient_fit().simulate(rng=0)["y"],
    )


@cache
def on_the_age_scale():
    data = patients().assign(start=lambda d: 60 + d["site"] / 3)
    data = data.eval("time = time + start").eval("end = end + start")
    model = patient_model(data, entry="start", process="intercept", baseline="gompertz")
    return data, model.smooth(model.start_params)


@pytest.mark.parametrize(
    "call",
    [
        lambda res: res.predict_survival(at=5, horizons=3),
        lambda res: res.predict_survival(at=dict.fromkeys(range(150), 5), horizons=3),
        lambda res: res.predict_incidence(at=5, horizons=3),
        lambda res: res.predict_marker(at=5, horizons=3),
        lambda res: res.survival_interval(at=5, horizons=3),
        lambda res: res.remaining_life(at=5),
        lambda res: res.draw_remaining_life(at=5),
        lambda res: res.plot_prediction(0, at=5),
        lambda res: res.population([5, 65]),
        lambda res: res.accuracy(at=5, horizon=3),
        lambda res: res.calibration(at=5, horizon=3),
        lambda res: res.r_squared(at=[5, 65]),
        lambda res: res.test_fit(times=[5, 65]),
        lambda res: res.test_association(times=[5, 65]),
        lambda res: sk.cross_validate(res, 5, 3),
    ],
)
def test_a_landmark_before_anyones_entry_is_refused(call):
    with pytest.raises(ValueError, match="first entry"):
        call(on_the_age_scale()[1])


def test_default_landmarks_come_after_entry():
    data, res = on_the_age_scale()
    unmeasured = data.query("id == 7").head(1).assign(y=np.nan)
    assert_allclose(
        res.predict_survival(unmeasured, horizons=3),
        res.predict_survival(unmeasured, 60 + 7 / 3, 3),
    )
    with pytest.raises(ValueError, match="first entry"):
        res.predict_survival(unmeasured.drop(columns="start"), horizons=3)
    model = fly_model("II", flies().query("lifespan > 4").assign(at=4), entry="at")
    every = model.smooth(model.start_params).predict_survival(at="all", horizons=1)
    assert every.index.get_level_values("day").min() == 4


class Uncorrelated(sk.JointModel):
    def parameters(self):
        return [p for p in super().parameters() if p.name != "cov.intercept.slope"]

    def structure(self, p):
        return super().structure({**p, "cov.intercept.slope": 0.0})


class Noisier(sk.JointModel):
    def structure(self, p):
        structure = super().structure(p)
        return replace(structure, obs_var=4 * structure.obs_var)


def test_a_subclass_may_tie_and_restate_parameters():
    tied = Uncorrelated.from_formula("y ~ time", patients(), **VISIT).fit()
    fixed = patient_model().fit_constrained({"cov.intercept.slope": 0.0})
    assert tied.llf == pytest.approx(fixed.llf, abs=0.01)
    assert_allclose(tied.params, fixed.params[tied.param_names], atol=0.01)
    res = patient_fit()
    noisier = Noisier.from_formula("y ~ time", patients(), **VISIT, hazard="x + arm")
    assert noisier.fit().params["sigma2"] == pytest.approx(
        res.params["sigma2"] / 4, 0.01
    )


def test_a_subclass_may_choose_the_starts():
    class Warm(sk.JointModel):
        start_params = patient_fit().params

    class Misspelled(sk.JointModel):
        def starts(self):
            return [{"sigma": 1.0}]

    warm = Warm.from_formula("y ~ time", patients(), **VISIT, hazard="x + arm")
    assert warm.fit(maxiter=1).llf == pytest.approx(patient_fit().llf, abs=0.01)
    with pytest.raises(ValueError, match="no parameter 'sigma'"):
        Misspelled.from_formula("y ~ time", patients(), **VISIT).fit()


@pytest.mark.parametrize(
    ("name", "method", "message"),
    [
        ("loglike", lambda self, params: 0.0, "overrides loglike"),
        ("update", lambda self, params: params, "overrides update"),
        ("parameters", lambda self: sk.JointModel.parameters(self)[1:], "leaves out"),
        ("structure", lambda self, p: sk.Structure(1, 1, 1, 1, 1), "must keep"),
        (
            "structure",
            lambda self, p: replace(
                sk.JointModel.structure(self, p), state_cov=np.eye(2)
            ),
            "must keep",
        ),
    ],
)
def test_an_override_that_cannot_be_honored_is_refused(name, method, message):
    subclass = type("Mine", (sk.JointModel,), {name: method})
    with pytest.raises(ValueError, match=message):
        subclass.from_formula("y ~ time", patients(), **VISIT).fit()


def test_a_subclass_may_rename_the_association():
    class Renamed(sk.JointModel):
        def parameters(self):
            rename = {"association.value": "association.level"}
            return [
                replace(p, name=rename.get(p.name, p.name))
                for p in super().parameters()
            ]

        def structure(self, p):
            return super().structure({**p, "association.value": p["association.level"]})

    res = Renamed.from_formula("y ~ time", patients(), **VISIT, hazard="x + arm").fit()
    assert res.llf == pytest.approx(patient_fit().llf, abs=0.01)
    assert "association.level" in str(res.summary())
