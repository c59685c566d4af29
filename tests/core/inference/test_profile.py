"""Profiles of likelihoods whose intervals are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from sm_killed.core.inference.profile import Profile, ProfilePoint, Wilks, read_values


def normal(value):
    return stats.norm.logpdf(value, 3, 0.5)


def profile_of(llf, estimate, values, converges=lambda value: True, **options):
    wilks = Wilks("mean", llf, estimate, llf(estimate), scale=0.2, **options)
    return Profile(
        wilks, lambda v: ProfilePoint(llf(v), converges(v)), read_values(values)
    )


def test_a_design_effect_widens_the_interval_to_students():
    profile = profile_of(normal, 3, [2, 4], design_effect=4, freedom=5)
    expected = stats.t(5, 3, 2 * 0.5).interval(0.9)
    assert_allclose(profile.conf_int(0.1), expected, atol=1e-3)
    level = profile.plot(alpha=0.1).axes[0].lines[-1].get_ydata()[0]
    assert level == pytest.approx(normal(expected[0]) - normal(3))


def test_the_interval_is_about_a_refit_that_tops_the_fit():
    ends = profile_of(normal, 1.0, [2, 3, 4]).conf_int()
    assert_allclose(ends, stats.norm(3, 0.5).interval(0.95), atol=1e-3)


def test_an_end_near_a_limit_is_found_without_passing_it():
    def one_event(rate):
        return np.log(rate) - 10 * rate

    ends = profile_of(one_event, 0.1, [0.1], limits=(0, np.inf)).conf_int()
    drops = 2 * (one_event(0.1) - one_event(ends))
    assert_allclose(drops, stats.chi2.ppf(0.95, 1), rtol=0.01)
    assert ends["lower"] < 0.1 < ends["upper"]


def test_a_limit_that_is_not_rejected_is_the_end_after_one_refit():
    tried = []

    def llf(value):
        tried.append(value)
        return -(min(value - 0.1, 0.3) ** 2)

    profile = profile_of(llf, 0.1, [0.1], limits=(0, np.inf), includes_lower=True)
    assert profile.conf_int().tolist() == [0, np.inf]
    assert [value for value in tried if value < 0.1] == [0]


def test_a_refit_that_fails_is_named():
    with pytest.warns(ConvergenceWarning, match=r"at \[4.0\]"):
        profile_of(normal, 3, [2, 4], converges=lambda value: value < 4)


def test_a_fixed_parameter_has_a_profile_but_no_interval():
    profile = profile_of(normal, 3, [2, 4], is_free=False)
    assert profile.to_frame().to_dict() == {"llf": {2: normal(2), 4: normal(4)}}
    with pytest.raises(ValueError, match="'mean' was fixed"):
        profile.conf_int()


@pytest.mark.parametrize("values", [[], [1, np.nan], np.zeros(10_001)])
def test_values_that_make_no_profile_are_refused(values):
    with pytest.raises(ValueError, match="values"):
        read_values(values)
