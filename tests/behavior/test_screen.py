from itertools import product

import numpy as np
import pandas as pd
import pytest
from behavior.logs import days_with


def test_the_screen_equals_an_enumeration_of_the_risk_sets():
    shares = np.random.default_rng(3).uniform(0.1, 0.9, (6, 5))
    lifespan, died = np.array([3, 3, 4, 5, 5, 5]), np.array([1, 1, 0, 1, 0, 0])
    shares[:3, 3:] = shares[4, 1] = np.nan
    lifespans = pd.DataFrame({"id": range(6), "lifespan": lifespan, "died": died})
    table = days_with(shares).screen(lifespans, ["a", "b"], event="died", history=2)

    def ranks(age):
        recent = pd.DataFrame(shares)[lifespan >= age].iloc[:, age - 3 : age - 1]
        rank = recent.mean(axis=1).rank()
        return (rank - rank.mean()) / (len(rank) - 1)

    early, late = ranks(3), ranks(5)
    score = early[0] + early[1] + late[3]
    null = [a + b + c for a, b, c in product(early, early, late) if a != b]
    assert table.z["a"] == pytest.approx(score / np.std(null), rel=1e-6)
    assert table.z["b"] == pytest.approx(-table.z["a"])
    assert table.concordance["a"] == pytest.approx(0.5 + score / 3)
    exact = np.mean(np.abs(null) >= abs(score) - 1e-9)
    assert table.pvalue["a"] == pytest.approx(exact, abs=0.015)
    # A marker and its mirror image are one test, and cost no adjustment.
    assert table.adjusted.tolist() == table.pvalue.tolist()


def test_neither_a_trend_with_age_nor_the_last_window_passes_for_an_association():
    rng = np.random.default_rng(0)
    lifespan, ages = rng.integers(2, 40, 200), np.arange(1, 41)
    shares = 0.1 + ages / 60 + rng.uniform(0, 0.05, (200, 40))
    shares[ages == lifespan[:, None]] = 0.99
    shares[ages > lifespan[:, None]] = np.nan
    table = days_with(shares).screen(pd.Series(lifespan), draws=999)
    assert table.adjusted.min() > 0.05


def test_the_screen_finds_the_planted_behavior_and_its_sign(flies):
    _, daily, lifespans = flies
    table = daily.screen(lifespans, event="died")
    assert table.index[0].endswith("eating")
    assert table.z["eating"] < 0
    assert table.adjusted["eating"] < 0.05
    assert table.adjusted.is_monotonic_increasing
    assert (table.pvalue <= table.adjusted).all()
    assert np.isfinite(table).all(axis=None)
