import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from joint_cases import flies, fly_fit, fly_model, patient_fit, patient_model, patients
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from statsmodels.tsa.statespace.mlemodel import MLEModel, MLEResults

import sm_killed as sk

SAVED = Path(__file__).parents[1] / "saved"

KEPT = {
    MLEModel: """endog_names exog_names fit_constrained handle_params initial_variance
        initialization initialize initialize_statespace prepare_data set_conserve_memory
        set_filter_method set_inversion_method set_smoother_output set_stability_method
        simulation_smoother state_names tolerance""",
    MLEResults: "f_test initialize load loglikelihood_burn normalized_cov_params use_t",
}
REFUSED = {
    MLEModel: """impulse_responses initialize_approximate_diffuse initialize_known
        initialize_stationary predict""",
    MLEResults: """append extend forecast get_forecast get_prediction
        get_smoothed_decomposition impulse_responses news predict t_test_pairwise
        wald_test_terms""",
}


@pytest.mark.parametrize(
    ("parent", "child"),
    [(MLEModel, sk.KilledStateSpace), (MLEResults, sk.KilledResults)],
)
def test_each_inherited_name_is_kept_overridden_or_refused(parent, child):
    ours = {
        name for c in child.__mro__ if "sm_killed" in c.__module__ for name in vars(c)
    }
    inherited = {name for name in dir(parent) if not name.startswith("_")}
    assert inherited - ours == set(KEPT[parent].split())
    instance = fly_fit() if parent is MLEResults else fly_fit().model
    assert isinstance(instance, parent)
    for name in REFUSED[parent].split():
        with pytest.raises(NotImplementedError, match=f"{name} treats the data"):
            getattr(instance, name)()


def test_criteria_and_tests_count_subjects():
    res = fly_fit()
    assert res.bic == pytest.approx(-2 * res.llf + 9 * np.log(27))
    assert res.llf_obs.sum() == pytest.approx(res.llf)
    assert list(res.llf_obs.index) == list(range(1, 28))
    z = (res.params["ar"] - 0.5) / res.bse["ar"]
    assert res.t_test("ar = 0.5").tvalue.item() == pytest.approx(z)
    assert res.wald_test("ar = 0.5").statistic == pytest.approx(z**2)
    assert res.f_test("ar = 0.5").fvalue == pytest.approx(z**2)
    held = res.model.fit_constrained({"day": 0})
    assert held.t_test("ar = 0").tvalue.item() == pytest.approx(held.tvalues["ar"])
    assert held.model.loglike(held.params) == held.llf


def test_statsmodels_simulation_smoother_has_the_right_variance():
    data = flies("III").query("fly <= 2 and day <= 12")
    res = fly_model("III", data).smooth(fly_fit("III").params)
    variances = res.smoothed_state_cov[0, 0]
    smoother, draws = res.model.simulation_smoother(), []
    rng = np.random.default_rng(0)
    for _ in range(1500):
        smoother.simulate(rng=rng)
        draws.append(smoother.simulated_state[0].copy())
    assert_allclose(np.var(draws, axis=0), variances, rtol=0.15)


def test_summary_states_the_hazard_and_keeps_labels_as_text():
    data = patients().replace({"arm": {"treated": "x<b>_5%$"}})
    summary = patient_model(data, hazard="arm").fit().summary()
    text = " ".join(summary.as_text().split())
    assert "exp(association.value * true y at t + hazard.arm[T.x<b>_5%$]" in text
    assert "Approximation error" in text
    assert "<b>" not in summary.as_html()
    assert "x&lt;b&gt;_5%$" in summary.as_html()
    assert r"x\textless{}b\textgreater{}\_5\%\$" in summary.as_latex()
    assert "<b>" not in summary.as_latex()


def test_a_refit_on_another_table_keeps_the_fixed_parameters():
    res = fly_model("II", flies("II")).fit_constrained({"ar": 0.5})
    refit = res.apply(flies("II", seed=1), refit=True)
    assert (refit.fixed_params, refit.params["ar"]) == (["ar"], 0.5)
    assert refit.params["sigma2"] != res.params["sigma2"]


def test_compare_sets_fits_side_by_side():
    one, two = fly_fit(), fly_model("II", flies()).fit()
    table = sk.compare({"I": one, "II": two})
    assert table.loc["ar", ("II", "se")] == two.bse["ar"]
    assert table.loc["AIC", ("I", "estimate")] == one.aic
    assert np.isnan(table.loc["loading.serial", ("II", "estimate")])


def test_results_load_in_a_new_process_and_predict(tmp_path):
    data = patients()
    res = patient_model(
        formula="np.arcsinh(y) ~ bs(time, df=3) + arm", hazard="C(site % 2)"
    ).fit(cov_type="cluster", groups="site")
    res.save(tmp_path / "fit.pickle")
    data.to_pickle(tmp_path / "data.pickle")
    script = (
        "import pickle; load = lambda name: pickle.load(open(name + '.pickle', 'rb'));"
        "res = load('fit'); pickle.dump((res.predict_survival(load('data'), 2, 15), "
        "res.bse, res.aging()), open('out.pickle', 'wb'))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    survival, errors, aging = pd.read_pickle(tmp_path / "out.pickle")
    assert_frame_equal(survival, res.predict_survival(data, 2, 15))
    assert_frame_equal(aging, res.aging())
    assert errors.equals(res.bse)


def test_a_saved_file_names_nothing_internal():
    strings = [arg for _, arg, _ in pickletools.genops(pickle.dumps(patient_fit()))]
    named = {s for s in strings if isinstance(s, str) and "sm_killed" in s}
    assert named == {"sm_killed.storage"}
    assert not any(
        isinstance(s, str) and s.startswith(("pandas", "formulaic")) for s in strings
    )


def test_remove_data_drops_the_subjects_and_spares_the_model():
    data = patients().assign(id=lambda d: "patient-" + d["id"].astype(str))
    model = patient_model(data, hazard="x + arm")
    res = model.fit()
    expected, summary = res.predict_survival(data, 2, 3), str(res.summary())
    res.remove_data()
    stored = pickle.dumps(res)
    assert b"patient-" not in stored
    for slim in (res, pickle.loads(stored)):
        assert_frame_equal(slim.predict_survival(data, 2, 3), expected)
        assert str(slim.summary()) == summary
        with pytest.raises(ValueError, match="remove_data"):
            slim.aging()
    assert model.loglike(res.params) == res.llf


@pytest.mark.parametrize("name", ["joint_steps_v1", "joint_continuous_v1"])
def test_files_of_each_format_version_open(name):
    with open(SAVED / f"{name}.pickle", "rb") as file:
        res, params, llf, survival = pickle.load(file)
    assert res.params.to_dict() == params
    assert res.model.loglike(res.params) == pytest.approx(llf, abs=0.05)
    assert_allclose(res.predict_survival(at=2, horizons=3)[3], survival, atol=0.003)
    assert f"{llf:.3f}" in str(res.summary())
