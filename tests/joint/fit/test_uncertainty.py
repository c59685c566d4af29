import numpy as np
import pytest
from joint_cases import patient_fit
from scipy import stats

from sm_killed.joint.fit.uncertainty import draw_params


@pytest.mark.parametrize("freedom", [np.inf, 4.0])
def test_draws_have_the_law_of_the_wald_intervals(freedom):
    res = patient_fit()
    draws = draw_params(res._spec, res._fit, "oim", freedom, 4000, rng=0)
    for name in ("time", "hazard.x"):
        values = draws[:, res.param_names.index(name)]
        reach = np.quantile((values - res.params[name]) / res.bse[name], [0.05, 0.95])
        assert reach == pytest.approx(stats.t.interval(0.9, freedom), rel=0.07)
