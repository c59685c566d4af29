"""What is drawn from a frame stands where its numbers say."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy.stats import norm

from sm_killed.plots import behavior, joint


def spans(ax):
    """Return the bottom and top of each bar."""
    return [(bar.get_y(), bar.get_y() + bar.get_height()) for bar in ax.patches]


def test_a_budget_is_stacked_from_zero_to_one_through_midnight():
    budget = pd.DataFrame({"rest": [0.7, 0.9], "walk": [0.3, 0.1]}, [23, 0])
    stacked, logged = behavior.draw_budget(budget, None).axes
    assert_allclose(spans(stacked), [(0, 0.7), (0, 0.9), (0.7, 1), (0.9, 1)])
    assert_allclose(logged.lines[1].get_xydata(), [(23.5, 0.3), (24.5, 0.1)])


def test_a_correlogram_has_the_95_percent_band_of_each_lags_pairs():
    errors = pd.Series(np.random.default_rng(0).normal(size=50))
    correlation = pd.DataFrame({"value": [0.1, -0.1], "pairs": [100, 25]}, [1, 2])
    survival = pd.DataFrame({"survival": [1, 0.5], "empirical_survival": [1, 0.4]})
    _, _, lags, _ = joint.diagnostics(errors, correlation, survival, None, None).axes
    expected = [norm.interval(0.95, scale=error) for error in (0.1, 0.2)]
    assert_allclose(spans(lags), expected, rtol=1e-4)
