"""A design's own products are the columns that formulaic makes."""

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose

from sm_killed.core.formulas import Design


@pytest.mark.parametrize(
    "formula",
    [
        "x * np.log(z) + I(x > 2)",
        "0 + x:z",
        "0 + `1` + x",
        "2.5:x + arm",
        "0 + arm * site",
        "arm:site + x:arm",
        "C(arm, contr.sum) * poly(x, 2)",
        "C(arm, levels=['w', 'u', 'v']):bs(x, df=4, include_intercept=True)",
        "bs(x, df=5, include_intercept=True) * site",
        "hashed(arm, levels=3) + x",
    ],
)
def test_new_rows_get_the_columns_that_formulaic_makes(formula):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(1, 5, (30, 3)), columns=["x", "z", "1"]).assign(
        arm=rng.choice(["u", "v", "w"], 30), site=rng.choice(["a", "b"], 30)
    )
    expected = model_matrix(formula, data)
    design, matrix = Design.fit(formula, data, namespace={"np": np})
    assert design.names == list(expected.columns)
    assert_allclose(matrix, expected)
    assert_allclose(design.transform(data.iloc[7:10]), expected.iloc[7:10])


@pytest.mark.parametrize(
    ("formula", "is_linear"),
    [
        ("t * arm + np.log(x)", True),
        ("t + age", True),
        ("t:age", False),
        ("I(t**2)", False),
    ],
)
def test_a_straight_line_is_told_from_a_curve(formula, is_linear):
    t = np.arange(1.0, 5)
    data = pd.DataFrame({"t": t, "age": t + 9, "x": t % 3 + 1, "arm": list("uvuv")})
    design, _ = Design.fit(formula, data, namespace={"np": np})
    assert design.is_linear_in(["t", "age"]) is is_linear
