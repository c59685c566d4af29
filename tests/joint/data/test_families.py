"""Each family against scipy's own law."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

from sm_killed.joint.data.families import FAMILIES

SIGNAL, SIZE, DISPERSION = 0.4, 6.0, 0.5
MEAN = SIZE * np.exp(SIGNAL)
# Each count's known constant, scale, mean for a unit of size, and law.
COUNTS = {
    "poisson": (np.log(SIZE), 0.0, np.exp(SIGNAL), stats.poisson(MEAN)),
    "negative-binomial": (
        np.log(SIZE),
        DISPERSION,
        np.exp(SIGNAL),
        stats.nbinom(1 / DISPERSION, 1 / (1 + DISPERSION * MEAN)),
    ),
    "binomial": (SIZE, 0.0, expit(SIGNAL), stats.binom(int(SIZE), expit(SIGNAL))),
}


@pytest.mark.parametrize("name", COUNTS)
def test_a_count_has_its_laws_moments_and_quantile_residuals(name):
    (known, scale, _, law), counts = COUNTS[name], np.arange(7.0)
    ones = np.ones(len(counts))
    mean, sd, scores = FAMILIES[name].innovate(
        SIGNAL * ones, 0 * ones, counts, known * ones, scale, 0.25 * ones
    )
    assert_allclose([mean, sd], np.outer([law.mean(), law.std()], ones))
    assert_allclose(
        stats.norm.cdf(scores), law.cdf(counts - 1) + 0.25 * law.pmf(counts)
    )


@pytest.mark.parametrize("name", COUNTS)
def test_counts_are_plotted_on_the_scale_of_their_forecast(name):
    known, scale, each, law = COUNTS[name]
    family, signal = FAMILIES[name], np.array([SIGNAL])
    forecast, _ = family.forecast(signal, 0 * signal, signal, scale, np.array([0.5]))
    assert_allclose(forecast, each)
    assert_allclose(family.per_unit(np.array([law.mean()]), np.array([known])), each)
