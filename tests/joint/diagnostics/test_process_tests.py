"""The goodness-of-fit and association tests."""

import pickle
from pathlib import Path

import joblib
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

import sm_killed as sk
from sm_killed.joint.diagnostics.association import survival_scores

KINDS = ("population", "subject", "average")
SAVED = Path(__file__).parents[2] / "saved" / "process_test_v1.pickle"


def every_test(res, **keywords):
    fits = [res.test_fit(kind, **keywords) for kind in KINDS]
    return [*fits, res.test_association(**keywords)]


def test_unstandardized_paths_are_the_formulas_of_the_thesis():
    res, data, times = fly_fit(), flies(), [20, 60, 100]
    lifespan = data.groupby("fly")["lifespan"].first()
    population = res.population(times)["remaining_life"]
    paths = [res.test_fit(kind, times=times, standardize=False).path for kind in KINDS]
    for t in times:
        life = lifespan[lifespan > t] - t
        own = res.remaining_life(data, at=t)["mean"][life.index]
        expected = [
            stats.ttest_1samp(life, population[t]).statistic,
            (life.mean() - own.mean()) / life.sem(),
            stats.ttest_1samp(own, population[t]).statistic,
        ]
        assert_allclose([path[t] for path in paths], expected, atol=0.06)


def test_completing_censored_lives_leaves_no_bias():
    rng = np.random.default_rng(0)
    data = sk.datasets.simulate_fruit_flies(
        1500, "II", rng, censor=rng.integers(10, 200, 1500)
    )
    res = fly_model("II", data, event="died").smooth(table_params("II"))
    table = res.test_fit("subject", times=[0, 50]).table
    assert_allclose(table["observed"], table["expected"], rtol=0.03)
    seen = data.groupby("fly")["lifespan"].first().mean()
    assert seen < 0.8 * table.loc[0, "expected"]


def test_the_null_is_that_of_refitting_each_cohort():
    times, rng = [0, 40, 80], np.random.default_rng(0)
    res = fly_model("II", flies("II", 40)).fit()
    refitted, known = [], []
    truth = res.population(times)["remaining_life"]
    cohorts = res.simulate(40 * 50, rng)
    for _, cohort in cohorts.groupby((cohorts["fly"] - 1) // 40):
        lifespan = cohort.groupby("fly")["lifespan"].first()
        refit = res.apply(cohort, refit=True).population(times)["remaining_life"]
        for paths, means in ((refitted, refit), (known, truth)):
            paths.append(
                [
                    stats.ttest_1samp(lifespan[lifespan > t] - t, means[t])[0]
                    for t in times
                ]
            )
    null = res.test_fit(times=times, standardize=False).null.std(axis=1)
    assert_allclose(null, np.std(refitted, axis=0), rtol=0.3)
    assert np.all(null < 0.7 * np.std(known, axis=0))
    # On a cohort that it was not fitted to, the parameters are known.
    other = res.apply(cohort).test_fit(times=times, standardize=False)
    assert_allclose(other.null.std(axis=1), np.std(known, axis=0), rtol=0.25)


@pytest.mark.parametrize("alpha", [0.01, 0.05, 0.3, 0.7])
def test_the_level_band_agrees_with_the_p_value(alpha):
    for test in every_test(fly_fit(), alpha=alpha):
        (edge,) = test.band["upper"].unique()
        assert (test.path.abs().max() > edge) == (test.pvalue <= alpha)
        suprema = test.null.abs().max()
        assert (suprema > edge).mean() < alpha <= (suprema >= edge).mean()
        assert_allclose(test.null.std(axis=1)[1:], 1, atol=0.1)


def test_an_age_whose_variance_the_fit_takes_up_is_not_magnified():
    """Under a constant hazard, the fitted mean life is the cohort's own."""
    fixed = {"association.aging": 0.0, "gompertz.rate": 0.0}
    params = table_params("II", gompertz_level=0.03) | fixed
    data = fly_model("II", flies("II")).simulate(params, 200, rng=0)
    res = fly_model("II", data).fit_constrained(fixed)
    young, old = res.test_fit(times=[0, 30]).null.std(axis=1)
    assert young < 0.01
    assert old == pytest.approx(1, abs=0.01)


def test_the_envelope_holds_the_paths_that_algorithm_12_keeps():
    test = fly_fit().test_fit(standardize=False)
    kept = test.null[test.null.abs().max().nsmallest(951).index]
    assert_allclose(test.band, np.column_stack([kept.min(axis=1), kept.max(axis=1)]))


def test_a_wrong_baseline_is_rejected_and_the_right_one_is_not():
    data = flies("II", 400)
    late = data.assign(day=data["day"] + 60, lifespan=data["lifespan"] + 60)
    assert fly_model("II", data).fit().test_fit().pvalue > 0.05
    wrong = fly_model("II", late, baseline="piecewise", knots=[150]).fit()
    assert wrong.test_fit().pvalue < 0.01


def test_the_association_path_is_spearmans_correlation():
    res = fly_fit()
    # With no association, the filtered state rests on the markers alone.
    alone = res.model.smooth({**res.params, "association.aging": 0.0})
    state = alone.aging().set_index(["time", "subject"])["mean"]
    lifespan = flies().groupby("fly")["lifespan"].first()
    test = res.test_association(standardize=False)
    for t, correlation in test.path.items():
        alive = lifespan[lifespan > t]
        expected = stats.spearmanr(state[t][alive.index], alive).statistic
        assert correlation == pytest.approx(expected)
        assert test.table.loc[t, "at_risk"] == len(alive)


def test_censored_lives_get_the_mean_score_of_the_longer_ones():
    scores = survival_scores(np.array([1, 2, 2, 3, 4]), np.array([1, 1, 0, 1, 1]) == 1)
    assert_allclose(scores, [-0.8, -0.4, 0.4, 0.1, 0.7])


def test_association_is_judged_beyond_the_covariates():
    data = patients(400, seed=2)
    # A marker that follows the covariate, and says nothing more of survival.
    rng = np.random.default_rng(0)
    data = data.assign(
        y=3 * data["x"] + rng.normal(size=400)[data["id"]] + rng.normal(size=len(data))
    )
    alone = patient_model(data, process="intercept").fit()
    adjusted = patient_model(data, process="intercept", hazard="x").fit()
    assert alone.test_association().pvalue < 0.01 < adjusted.test_association().pvalue
    assert patient_fit().test_association().path.max() < 0


def test_each_association_has_its_own_path():
    model, params, *_ = small_case("causes")
    params = params | {"association.value[1]": 1.5, "association.value[2]": 0.0}
    res = model.clone(model.simulate(params, 400, rng=0, censor=4.0)).smooth(params)
    test = res.test_association()
    peaks = test.path.abs().groupby("association").max()
    assert peaks["value[2]"] < test.band["upper"].max() < peaks["value[1]"]
    assert "in value[1]" in repr(test)


@pytest.mark.parametrize("case", ["shared", "binomial", "all outcomes"])
def test_true_joint_models_pass_and_a_doubled_hazard_fails(case):
    model, params, *_ = small_case(case)
    model = model.clone(model.simulate(params, 200, rng=1, censor=4.0))
    *fits, association = every_test(model.smooth(params))
    assert min(test.pvalue for test in fits) > 0.01 > association.pvalue / 5
    doubled = {k: v + np.log(2) * ("log_level" in k) for k, v in params.items()}
    test = model.smooth(doubled).test_fit()
    assert test.pvalue < 0.01
    assert test.path.iloc[0] > 0


def test_lives_that_may_never_end_need_no_event_column():
    dead = patients().query("died == 1")
    res = patient_model(dead.drop(columns="died"), event=None).smooth(
        patient_fit().params.drop(["hazard.x", "hazard.arm[T.treated]"])
    )
    # Only the dead are in the table, so they die too soon for the model.
    assert res.test_fit("subject").path.iloc[0] < -3


def test_labels_and_row_order_change_nothing():
    data, res = patients(), patient_fit()
    labels = "p" + (977 * data["id"] % 1009).astype(str)
    changed = data.assign(id=labels).sample(frac=1, random_state=0)
    other = patient_model(changed, hazard="x + arm").smooth(res.params)
    for ours, theirs in zip(every_test(res), every_test(other), strict=True):
        assert_allclose(theirs.path, ours.path, atol=1e-4)
        assert theirs.pvalue == ours.pvalue


def test_units_change_only_the_null_s_random_draws():
    data = patients()
    changed = data.assign(
        time=365 * data["time"], end=365 * data["end"], y=1e6 + 1e3 * data["y"]
    )
    other = patient_model(changed, hazard="x + arm").fit()
    for ours, theirs in zip(every_test(patient_fit()), every_test(other), strict=True):
        assert_allclose(theirs.path, ours.path, atol=0.1)
        assert theirs.pvalue == pytest.approx(ours.pvalue, abs=0.06)


def test_workers_and_a_dask_cluster_change_nothing():
    from dask.distributed import Client

    def work(**options):
        res = pickle.loads(pickle.dumps(patient_fit()))
        tests = res.test_fit("subject", **options), res.test_association(**options)
        scores = sk.cross_validate(res, at=2, horizon=3, folds=2, **options)
        return [part.to_numpy().tolist() for part in (scores, *(t.null for t in tests))]

    expected = work()
    with joblib.parallel_config("threading"):
        assert work(n_jobs=2) == expected
    local = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp://"}
    with Client(n_workers=2, processes=False, **local), joblib.parallel_config("dask"):
        assert work() == expected


def test_only_a_new_seed_gives_new_null_paths():
    res = fly_fit("II")
    first = res.test_fit(rng=1).null
    assert not first.equals(res.test_fit(rng=2).null)
    assert first.equals(res.test_fit(rng=1).null)
    assert not res.test_fit(rng=None).null.equals(res.test_fit(rng=None).null)


def test_a_saved_test_opens():
    test = fly_fit().test_association()
    again = pickle.loads(pickle.dumps(test))
    pd.testing.assert_frame_equal(again.table, test.table)
    assert repr(again) == repr(test)
    assert b"pandas" not in pickle.dumps(test)
    old = pickle.loads(SAVED.read_bytes())
    assert (old.pvalue, old.path.index.tolist()) == (0.1, [30, 60])


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"draws": 10}, ValueError, "at least 20"),
        ({"draws": 10**7}, sk.SizeError, "100,000"),
        ({"alpha": 5}, ValueError, "between 0 and 1"),
        ({"times": [2.5]}, sk.DataError, "whole steps"),
        ({"times": np.arange(1000)}, sk.SizeError, "500 times"),
        ({"times": [5000]}, ValueError, "at risk"),
        ({"seed": 1}, TypeError, "seed"),
    ],
)
def test_bad_keywords_are_named(keywords, error, message):
    for test in (fly_fit("II").test_fit, fly_fit("II").test_association):
        with pytest.raises(error, match=message):
            test(**keywords)


def test_a_null_too_large_for_memory_is_refused():
    data = flies("II").assign(lifespan=lambda rows: 10 * rows["lifespan"])
    res = fly_model("II", data).smooth(table_params("II", gompertz_rate=0.002))
    with pytest.raises(sk.SizeError, match="fewer draws"):
        res.test_fit(draws=100_000)


def test_what_has_no_meaning_is_refused():
    model = fly_model("II", flies("II"))
    res = model.fit_constrained({"association.aging": 0})
    with pytest.raises(ValueError, match="association of zero"):
        res.test_fit("average")
    with pytest.raises(ValueError, match="'population', 'subject', 'average'"):
        res.test_fit("zeta")
    assert_allclose(
        res.test_fit("subject").path, res.test_fit("population").path, atol=1e-6
    )
    res.remove_data()
    with pytest.raises(ValueError, match="remove_data"):
        res.test_fit()
