"""Wald tests and intervals, against least squares in statsmodels and closed forms."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

from sm_killed.core.inference.clusters import Leverage
from sm_killed.core.inference.wald import Wald

HYPOTHESIS = "a = 0.3, b = 2 * c"


def regression(use_t):
    rng = np.random.default_rng(0)
    exog = pd.DataFrame(rng.normal(size=(12, 3)), columns=list("abc"))
    return sm.OLS(exog["a"] + rng.normal(size=12), exog).fit(use_t=use_t)


@pytest.mark.parametrize("use_t", [False, True])
def test_a_regression_gets_statsmodels_tests_and_intervals(use_t):
    ols = regression(use_t)
    wald = Wald(ols.params, ols.cov_params(), freedom=9 if use_t else np.inf)
    assert_allclose(wald.pvalues, ols.pvalues)
    assert_allclose(wald.conf_int(0.1), ols.conf_int(0.1))
    shared = {"cov_p": None, "df_resid": 9}
    each = wald.t_contrasts(HYPOTHESIS, use_t=use_t, **shared)
    assert_allclose(each.summary_frame(), ols.t_test(HYPOTHESIS).summary_frame())
    options = {"invcov": None, "df_constraints": None, "scalar": True}
    joint = wald.joint_contrast(HYPOTHESIS, use_f=use_t, **shared, **options)
    expected = ols.wald_test(HYPOTHESIS, scalar=True).pvalue
    assert_allclose([joint.pvalue, wald.test(HYPOTHESIS).pvalue], expected)


def test_a_given_inverse_and_number_of_constraints_are_used():
    ols = regression(use_t=True)
    given = {"invcov": np.eye(2), "df_constraints": 1, "use_f": True, "scalar": True}
    wald = Wald(ols.params, ols.cov_params())
    ours = wald.joint_contrast("a = 0.3, b = 0", cov_p=None, df_resid=9, **given)
    distance = (ols.params["a"] - 0.3) ** 2 + ols.params["b"] ** 2
    assert_allclose(ours.pvalue, stats.f.sf(distance, 1, 9))


def test_equal_clusters_give_students_and_hotellings_tests():
    sample = pd.DataFrame(np.random.default_rng(1).normal(0.5, size=(8, 2)))
    sample.columns = ["a", "b"]
    wald = Wald(sample.mean(), sample.cov() / 8, leverage=Leverage.equal(8, 2))
    assert_allclose(wald.pvalues, stats.ttest_1samp(sample, 0).pvalue)
    hotelling = sm.stats.test_mvmean(sample.to_numpy(), [0, 0])
    assert_allclose(wald.test("a = 0, b = 0").pvalue, hotelling.pvalue)


def test_an_interval_keeps_to_its_parameters_range():
    ratio, log_error, r, n = 0.2, 1.5, 0.9, 7
    errors = np.array([ratio * log_error, (1 - r**2) / np.sqrt(n - 3), np.nan])
    wald = Wald(
        pd.Series([ratio, r, 1.0]),
        pd.DataFrame(np.diag(errors**2)),
        is_positive=np.array([True, False, False]),
        is_correlation=np.array([False, True, False]),
    )
    lognormal = stats.lognorm(log_error, scale=ratio).interval(0.95)
    fisher = np.tanh(stats.norm(np.arctanh(r), (n - 3) ** -0.5).interval(0.95))
    assert_allclose(wald.conf_int(0.05), [lognormal, fisher, [np.nan, np.nan]])
    assert_allclose(wald.df_inference, [np.inf, np.inf, np.nan])
