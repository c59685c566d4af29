"""Kaplan-Meier curves against statsmodels' and against counting."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.duration.survfunc import SurvfuncRight

from sm_killed.core.kaplan_meier import kaplan_meier, reverse_kaplan_meier


def tied(seed, n=60):
    rng = np.random.default_rng(seed)
    ends = rng.integers(1, 12, n).astype(float)
    entry = np.floor(ends * rng.random(n)) * (rng.random(n) < 0.5)
    return ends, rng.random(n) < 0.6, entry, rng.integers(1, 4, n)


@pytest.mark.parametrize("seed", range(4))
def test_it_is_statsmodels_curve_with_ties_entry_and_weights(seed):
    ends, died, entry, counts = tied(seed)
    ours = kaplan_meier(ends, died, entry=entry, weights=counts * 1.0)
    # Half a step keeps a subject from being at risk at the time of its entry.
    theirs = SurvfuncRight(
        ends.repeat(counts), died.repeat(counts), entry=entry.repeat(counts) + 0.5
    )
    at_events = ours.events > 0
    assert_allclose(ours.times[at_events], theirs.surv_times)
    assert_allclose(ours.at_risk[at_events], theirs.n_risk)
    assert_allclose(ours.survival[at_events], theirs.surv_prob, atol=1e-12)
    assert_allclose(ours.times[ours.position], ends)


@pytest.mark.parametrize("seed", range(4))
def test_the_two_curves_multiply_to_the_share_still_followed(seed):
    ends, died, _, counts = tied(seed)
    life = kaplan_meier(ends, died, weights=counts / 7)
    censoring = reverse_kaplan_meier(ends, ~died, weights=counts / 7)
    after = [counts[ends > t].sum() / counts.sum() for t in life.times]
    until = [counts[ends >= t].sum() / counts.sum() for t in life.times]
    assert_allclose(life.survival * censoring.survival, after, atol=1e-12)
    assert_allclose(life.survival_before * censoring.survival_before, until)


def test_a_time_with_nobody_at_risk_changes_nothing():
    ends, entry = np.array([1.0, 3, 4]), np.array([1.0, 2, 2])
    curve = kaplan_meier(ends, np.array([False, True, False]), entry=entry)
    assert curve.at_risk.tolist() == [0, 2, 1]
    assert curve.survival.tolist() == [1, 0.5, 0.5]
