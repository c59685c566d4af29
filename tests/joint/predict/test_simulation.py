import numpy as np
import pandas as pd
import pytest
from joint_cases import (
    CASES,
    flies,
    fly_fit,
    patient_fit,
    patient_model,
    patients,
    small_case,
)
from pandas.testing import assert_frame_equal
from scipy import stats


@pytest.mark.parametrize("case", CASES)
def test_scores_average_zero_over_a_simulated_cohort(case):
    model, params, table, _ = small_case(case)
    cohort = model.simulate(params, 1500, rng=0)
    assert set(cohort) <= set(table)
    assert cohort["id"].nunique() == 1500
    clone = model.clone(cohort)
    clone._likelihood.draws = 32
    scores = clone.score_obs(params)
    assert np.abs(scores.sum(axis=0) / np.linalg.norm(scores, axis=0)).max() < 3.6


def test_simulation_is_seeded_and_mimics_the_censoring():
    res = patient_fit()
    assert_frame_equal(res.simulate(20, rng=1), res.simulate(20, rng=1))
    fitted, new = (
        d.drop_duplicates("id") for d in (patients(), res.simulate(3000, rng=0))
    )
    assert new["died"].mean() == pytest.approx(fitted["died"].mean(), abs=0.05)
    assert res.simulate(200, rng=0, censor=2.0)["end"].max() == 2.0


@pytest.mark.parametrize("left", ["np.log(level)", "np.sqrt(level)"])
def test_a_transformed_marker_can_be_refitted_by_the_same_formula(left):
    data = patients().assign(level=lambda d: np.exp(d["y"]))
    res = patient_model(data, f"{left} ~ time").fit()
    again = patient_model(res.simulate(600, rng=0), f"{left} ~ time").fit()
    assert ((again.params - res.params) / again.bse).abs().max() < 3.5


def test_lives_that_may_not_end_are_censored_with_a_warning():
    with pytest.warns(UserWarning, match="some may never die"):
        cohort = patient_fit().simulate(100, rng=0, censor=np.inf)
    assert not pd.Series(cohort["died"]).all()


def test_daily_visits_go_on_daily_past_the_end_of_the_subject_copied():
    cohort = fly_fit().simulate(200, rng=0)
    assert cohort["lifespan"].max() > flies()["lifespan"].median()
    assert (cohort["day"] == cohort.groupby("fly").cumcount() + 1).all()
    assert (
        cohort.groupby("fly").size() == cohort.groupby("fly")["lifespan"].max()
    ).all()


def test_times_of_death_follow_their_law_between_the_nodes():
    res = patient_model(baseline="gompertz").fit()
    level = {"gompertz.log_level": 1.0, "gompertz.rate": 0.0, "association.value": 0.0}
    cohort = res.model.simulate(
        res.params.to_dict() | level, 3000, rng=0, censor=np.inf
    )
    ends = cohort.drop_duplicates("id")["end"]
    assert stats.kstest(ends, stats.expon(scale=np.exp(-1)).cdf).pvalue > 0.01
