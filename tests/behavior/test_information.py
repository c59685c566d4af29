import numpy as np
import pandas as pd
import pytest
from behavior.logs import FRAMES, markov_days
from scipy import stats

import sm_killed as sk


def test_the_appendix_example():
    result = sk.insufficiency(stats.norm(), stats.laplace(scale=np.sqrt(2 / np.pi)))
    assert result.divergence == pytest.approx(0.5 + np.log(2 / np.pi))
    assert round(result.ratio, 5) == 0.03412


@pytest.mark.parametrize(
    ("true", "working", "divergence"),
    [
        (stats.norm(1e6, 2), stats.norm(1e6 + 1, 4), np.log(2) + 5 / 32 - 0.5),
        (stats.expon(scale=2), stats.expon(scale=6), np.log(3) + 1 / 3 - 1),
        (stats.cauchy(), stats.cauchy(scale=3), np.log(16 / 12)),
        (stats.poisson(3), stats.poisson(5), 3 * np.log(0.6) + 2),
        (stats.bernoulli(0.5), stats.bernoulli(0.2), 0.5 * np.log(25 / 16)),
        (stats.cauchy(), stats.norm(), np.inf),
        (stats.norm(), stats.expon(), np.inf),
        (stats.poisson(3), stats.binom(5, 0.6), np.inf),
    ],
)
def test_divergences_equal_closed_forms(true, working, divergence):
    assert sk.insufficiency(true, working).divergence == pytest.approx(divergence)


def test_a_wide_discrete_law_has_its_full_entropy():
    entropy = sk.insufficiency(stats.poisson(1e6), stats.poisson(1e6)).entropy
    assert entropy == pytest.approx(stats.norm(scale=1e3).entropy())
    with pytest.raises(sk.SizeError, match="spreads over"):
        sk.insufficiency(stats.zipf(1.5), stats.zipf(2))


def test_the_ratio_needs_a_positive_entropy_and_one_kind_of_law():
    with pytest.warns(UserWarning, match="means nothing"):
        result = sk.insufficiency(stats.norm(0, 0.1), stats.norm(0.1, 0.1))
    assert result.divergence == pytest.approx(0.5)
    assert np.isnan(result.ratio)
    with pytest.raises(ValueError, match="both discrete"):
        sk.insufficiency(stats.poisson(3), stats.norm())


@pytest.mark.parametrize("ratio", [1, 3])
def test_the_loss_of_daily_rates_equals_its_closed_form(ratio):
    """Two states swap at one rate for twelve hours, and at another for the rest."""
    rng, days, half = np.random.default_rng(0), 40, 12 * 360
    rates, swap = np.array([0.02, 0.02 * ratio]), np.array([[-1, 1], [1, -1]])
    parts = [markov_days(rng, rate * swap, days, half, 1, 1) for rate in rates]
    log = pd.concat(
        part.assign(t=10 * (part.t + half * (part.t // half + i)))
        for i, part in enumerate(parts)
    )
    result = sk.insufficiency(log, **FRAMES, window=86_400)
    divergence = days * half * rates @ np.log(rates / rates.mean())
    entropy = days * half * rates @ (1 - np.log(rates))
    # The plain estimate is too high by about 23 a day.
    error = np.sqrt(2 * divergence + 23 * days)
    assert result.divergence == pytest.approx(divergence, abs=3 * error)
    assert result.entropy == pytest.approx(entropy, rel=0.02)
