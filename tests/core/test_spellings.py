"""Equivalent spellings of a model give one fit and one prediction.

Each seed draws a small table, a way to save it, and a spelling of each term. The
result must be that of the plainest spelling on the clean table.
"""

import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from joint_cases import VISIT, patients
from numpy.testing import assert_allclose

import sm_killed as sk

# In each list, all spellings span the same columns. The first is the plainest.
TIMES = [
    "time",
    "months",
    "I(time / 7)",
    "center(months)",
    "ns(time, 1)",
    "tenth(time)",
]
PRODUCTS = ["time:treated", "product", "months:treated", "I(time * treated)"]
CURVES = [
    "x + I(x**2)",
    "poly(x, 2)",
    "scale(x) + I(center(x) * center(x))",
    "bs(x, degree=2, lower_bound=-9, upper_bound=9)",
    "dose level + I(dose level * scale(dose level))",
    "log(x) + I(log(x) ** 2)",
]
ARMS = ["treated", "arm", "C(treated)", "genotype", "C(arm, Treatment('treated'))"]
SAVES = [
    lambda data: data,
    lambda data: data.sample(frac=1, random_state=0),
    lambda data: data.astype(str).astype({"genotype": "category"}),
    lambda data: data.assign(died=data["died"].map({0: "No", 1: "Yes"})),
    lambda data: pd.read_csv(
        io.StringIO(data.to_csv(index=False)), dtype={"genotype": "category"}
    ),
    pl.from_pandas,
    pa.Table.from_pandas,
]


def tenth(values):
    return values / 10


def log(values):
    """Stand in the way of the built-in function, which fails on negative numbers."""
    return 3 * values


def draw(seed):
    """Return a table, a way to save it, and a function that picks a spelling."""
    rng = np.random.default_rng(seed)
    data = patients(int(rng.integers(60, 120)), seed)
    treated = data["arm"] == "treated"
    data = data.assign(
        treated=1 * treated,
        months=12 * data["time"],
        product=data["time"] * treated,
        genotype=pd.Categorical(np.where(treated, "Aa", "aa")),
        **{"dose level": 50 + rng.uniform(1, 20) * data["x"]},
    )
    return data, SAVES[seed % len(SAVES)], lambda terms: terms[rng.integers(len(terms))]


def reloaded(results):
    return pickle.loads(pickle.dumps(results))


@pytest.mark.parametrize("seed", range(2 * len(SAVES)))
def test_joint_models(seed):
    data, save, pick = draw(seed)
    plain = sk.JointModel.from_formula(
        f"y ~ {TIMES[0]} + {PRODUCTS[0]}",
        data,
        hazard=f"{CURVES[0]} + {ARMS[0]}",
        **VISIT,
    ).fit()
    other = sk.JointModel.from_formula(
        f"y ~ {pick(PRODUCTS)} + {pick(TIMES)}",
        save(data),
        hazard=f"{pick(ARMS)} + {pick(CURVES)}",
        **VISIT,
    ).fit()
    assert other.llf == pytest.approx(plain.llf, abs=0.002)
    new = data.query("id == 7")
    for rows, at in [(new, 3), (new.head(1), 0), (new.head(1).assign(y=np.nan), 1)]:
        ours, theirs = (
            np.append(
                res.predict_survival(table, at, [1, 4]),
                res.predict_marker(table, at, 12)["mean"],
            )
            for res, table in [(reloaded(other), save(rows)), (plain, rows)]
        )
        assert_allclose(ours, theirs, atol=0.005)


@pytest.mark.parametrize("seed", range(2 * len(SAVES)))
def test_frailty_models(seed):
    data, save, pick = draw(seed)
    lives = data.drop_duplicates("id")
    plain = sk.GammaFrailty.from_formula(
        f"end ~ {CURVES[0]} + {ARMS[0]}", lives, event="died"
    ).fit()
    other = sk.GammaFrailty.from_formula(
        f"end ~ {pick(ARMS)} + {pick(CURVES)}", save(lives), event="died"
    ).fit()
    assert other.llf == pytest.approx(plain.llf, abs=1e-4)
    new = lives.query("id == 7")
    assert_allclose(
        reloaded(other).survival([2, 6], data=new),
        plain.survival([2, 6], data=new),
        atol=1e-3,
    )
