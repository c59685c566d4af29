import numpy as np
import pandas as pd
import pytest
from behavior.logs import FRAMES, MICE, markov_days, to_frames
from scipy import stats
from scipy.special import logit

import sm_killed as sk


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
