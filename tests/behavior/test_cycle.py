import numpy as np
import pandas as pd
import pytest
from behavior.logs import FLIES, MICE, to_frames
from scipy.special import logit

import sm_killed as sk
from sm_killed.datasets.behavior_logs import RATES


@pytest.fixture(scope="module")
def cycle(mice):
    return sk.daily_cycle(mice, **MICE)


def test_hourly_summaries_equal_a_plain_count_and_add_up_to_days(mice, cycle):
    frames = to_frames(mice.query("state != 'Artifact'"), 1, "onset_s", "duration_s")
    shares = pd.crosstab(
        frames.onset_s.to_numpy() // 3600 % 24, frames.state.to_numpy()
    )
    np.testing.assert_allclose(cycle.budget, shares.div(shares.sum(axis=1), axis=0))
    daily = sk.summarize_behavior(mice, **MICE).rates
    summed = cycle.rates.groupby(["subject", "window", "source", "target"]).sum()
    np.testing.assert_array_equal(
        summed[["count", "exposure"]], daily[["count", "exposure"]]
    )


@pytest.mark.parametrize("center", [False, True])
def test_patterns_are_the_eigenvectors_of_the_pooled_logits(mice, center):
    cycle = sk.daily_cycle(mice, **MICE, center=center, hours=(19, 7))
    assert cycle.patterns.index.tolist() == [*range(19, 24), *range(7)]
    time = cycle.fractions.pivot_table("exposure", ["subject", "hour"], "state", "sum")
    matrix = logit(time.Wake / time.sum(axis=1)).unstack()[cycle.patterns.index]
    mean = matrix.mean() * center
    roots, vectors = np.linalg.eigh((matrix - mean).T @ (matrix - mean))
    patterns = cycle.patterns["Wake"]
    assert abs(patterns[1] @ vectors[:, -1]) == pytest.approx(1)
    explained = cycle.variance_explained.loc["Wake"]
    np.testing.assert_allclose(explained, roots[::-1][: 5 - center] / roots.sum())
    assert center or patterns[1].corr(matrix.mean()) > 0

    hours = cycle.fractions.query(
        "subject == 'sub-002' and window == 2 and state == 'Wake'"
    )
    hours = hours.set_index("hour").loc[patterns.index]
    expected = (hours.logit - mean) @ patterns
    np.testing.assert_allclose(cycle.coefficients.loc[("sub-002", 2), "Wake"], expected)
    frame = cycle.to_frame(markers="Wake_pattern2").set_index(["subject", "window"])
    variance = hours.logit_var @ patterns[2] ** 2
    np.testing.assert_allclose(frame.loc[("sub-002", 2)], [expected[2], variance])


def test_a_day_needs_half_of_its_hours(mice):
    hour = mice.onset_s // 3600
    cycle = sk.daily_cycle(mice[(hour < 30) | (hour > 51)], **MICE)
    first = cycle.coefficients.loc["sub-001", ("Wake", 1)]
    assert first.notna().tolist() == [True, False, True, False]


def test_a_simulated_log_shows_its_rates_and_its_cycle(flies):
    log, _, _ = flies
    young = log[log.time < "2010-01-06"]
    totals = sk.summarize_behavior(young, **FLIES).rates.query("source == 'moving'")
    totals = totals.groupby("target")[["count", "exposure"]].sum()
    rates = 60 * totals["count"] / totals.exposure
    assert rates["resting"] == pytest.approx(RATES[1, 0], rel=0.05)
    assert rates["walking"] == 0
    resting = sk.daily_cycle(young, **FLIES).budget.resting
    assert resting[0] > resting[12] + 0.15


def test_a_filled_hour_adds_its_own_error_and_repeats_that_of_the_hours_seen(mice):
    hour = mice.onset_s // 3600
    cycle = sk.daily_cycle(mice[(hour < 30) | (hour > 38)], **MICE)
    wake = cycle.fractions.query("state == 'Wake'")
    wake = wake.set_index(["subject", "window", "hour"])
    logits, variances = wake.logit.unstack(), wake.logit_var.unstack()
    residuals = logits - logits.mean()
    residuals = residuals.sub(residuals.mean(axis=1), axis=0)

    day, pattern = ("sub-001", 2), cycle.patterns["Wake", 1]
    seen = logits.loc[day].notna()
    assert 12 < seen.sum() < 24
    # Each filled hour holds the mean of those seen, and so passes its weight to them.
    weights = pattern[seen] + pattern[~seen].sum() / seen.sum()
    expected = weights**2 @ variances.loc[day][seen]
    expected += np.nanmean(residuals**2) * np.sum(pattern[~seen] ** 2)
    frame = cycle.to_frame(markers="Wake_pattern1").set_index(["subject", "window"])
    assert frame.loc[day, "Wake_pattern1_var"] == pytest.approx(expected)
