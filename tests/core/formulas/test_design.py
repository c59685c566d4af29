"""A formula means the same on the fitted rows, on new ones and after saving."""

import math
import pickle
import threading
import warnings

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

from sm_killed import DataError, SizeError
from sm_killed.core.formulas import Design


def table(rows=40):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "x": rng.uniform(1, 5, rows),
            "a b": rng.normal(3, 1, rows),
            "a.b": rng.normal(-3, 1, rows),
            "arm": rng.choice(["u", "v", "w"], rows),
        }
    )


def columns(formula, data=None, **namespace):
    """Return a formula's columns, built one row at a time from its saved form."""
    data = table() if data is None else data
    design, matrix = Design.fit(formula, data, intercept=False, namespace=namespace)
    loaded = Design(**pickle.loads(pickle.dumps(design.to_plain())))
    alone = np.vstack([loaded.transform(data.iloc[[i]]) for i in range(len(data))])
    assert_allclose(alone, matrix, atol=1e-12)
    return alone.squeeze()


def centered(name):
    return table()[name] - table()[name].mean()


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("I(center(x) * center(x))", centered("x") ** 2),
        ("I(center(x) + center(x) * center(x))", centered("x") + centered("x") ** 2),
        ("I(scale(x) * scale(x))", centered("x") ** 2 / table()["x"].var()),
        (
            "center(center(x) * center(x))",
            centered("x") ** 2 - table()["x"].var(ddof=0),
        ),
        ("I(a b * center(a b))", table()["a b"] * centered("a b")),
        ("center(a b):center(a.b)", centered("a b") * centered("a.b")),
        ("I(center(Q('a b')) * center(Q('a b')))", centered("a b") ** 2),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_transform_keeps_its_state_however_often_it_is_used(formula, expected):
    assert_allclose(columns(formula), expected, atol=1e-12)


def test_a_state_saved_by_version_1_under_a_random_name_is_found():
    states = {"center(a_b_qhwkzlmnop)": {"ddof": 1, "center": 2.0, "scale": None}}
    formula = "0 + I(`a b` * center(`a b`))"
    design = Design(formula, ["a b"], {}, True, ["term"], transforms=states)
    assert design.transform(pd.DataFrame({"a b": [5.0]})).item() == 15


@pytest.mark.parametrize("name", ["log", "exp", "center", "scale", "poly", "ns", "I"])
def test_the_users_own_function_wins(name):
    assert_allclose(columns(f"{name}(x)", **{name: np.cbrt}), np.cbrt(table()["x"]))
    side, _ = Design.fit_response(f"{name}(x)", table(), namespace={name: np.cbrt})
    assert_allclose(side.response(table()), np.cbrt(table()["x"]))


def test_a_variable_or_a_column_does_not_hide_a_function():
    x = table()["x"]
    assert_allclose(columns("I(center(x) * center)", center=2), 2 * centered("x"))
    assert_allclose(columns("log(x)", log=table()), np.log(x))
    assert_allclose(columns("log(log)", table().assign(log=x)), np.log(x))


def test_familiar_functions_keep_their_meaning():
    x = table()["x"]
    assert_allclose(columns("log(x)", log=math.log10), np.log10(x))
    assert_allclose(columns("center(x)", center=patsy.center), centered("x"))
    assert_allclose(columns("exp10(x)"), 10**x)


def test_later_changes_to_the_users_variables_do_not_reach_a_fit():
    cuts, designs = [0.0], []
    for power in (1, 2):
        namespace = {"f": lambda x: x**power, "cuts": cuts}  # noqa: B023
        designs.append(
            Design.fit("0 + I(f(x) - cuts[0])", table(), namespace=namespace)
        )
    cuts[0] = 9.0
    assert_allclose(designs[0][0].transform(table())[:, 0], table()["x"])


@pytest.mark.parametrize(
    "formula", ["I(x > x.median())", "I(x - x[0])", "I(x / x.max())", "scale(x)"]
)
def test_a_term_that_looks_at_other_rows_is_refused(formula):
    namespace = {"scale": lambda x: x - x.mean()}
    with pytest.raises(DataError, match="depends on other rows"):
        Design.fit(formula, table(), namespace=namespace)


# predict(ns(x, ...), c(-1, 0.7, 5, 12)) in R 4.6.1, a column to a line.
SPREAD, TIED = [0, 0, 0.5, 1, 1.5, 2.5, 4, 4.5, 7, 10], [0, 0, 0, 0, 0, 1, 2, 3, 6, 10]
FROM_R = [
    ("ns(x, df=1)", SPREAD, [[-0.080178373, 0.056124861, 0.400891863, 0.962140471]]),
    (
        "ns(x, 3)",
        SPREAD,
        [
            [0.190885429, -0.117763219, 0.451534618, -0.578947368],
            [-0.477213572, 0.315845548, 0.406657283, 0.447368421],
            [0.286328143, -0.189507329, -0.089673382, 1.131578947],
        ],
    ),
    (
        "ns(x, knots=[2, 5], boundary_knots=[0.5, 8])",
        SPREAD,
        [
            [0.194461117, -0.025689223, 0.512429416, -1.571428571],
            [-0.583383351, 0.077541742, 0.362711751, 0.714285714],
            [0.388922234, -0.051694495, -0.075141167, 1.857142857],
        ],
    ),
    (
        "ns(x, df=3, intercept=True)",
        SPREAD,
        [
            [-0.691624869, -0.172225758, 0.429741196, -0.493657358],
            [0.648413577, 0.541254185, 0.372589763, 0.371795397],
            [-0.360229765, -0.299743992, 0.04647791, 1.126780335],
        ],
    ),
    (
        "ns(x, df=2, boundary_knots=[0.5, 8])",
        SPREAD,
        [
            [-0.377931936, 0.050325164, 0.559883692, -0.185057602],
            [0.218037655, -0.028992723, 0.035032136, 2.029840924],
        ],
    ),
    (
        "ns(x, df=3)",
        TIED,
        [
            [0.486875453, -0.205483426, 0.415416094, -0.512523069],
            [-1.080254911, 0.560056668, 0.397406117, 0.387160559],
            [0.593379458, -0.307335879, 0.026921378, 1.12536251],
        ],
    ),
]


@pytest.mark.parametrize(("term", "x", "expected"), FROM_R)
def test_ns_is_that_of_r(term, x, expected):
    design, _ = Design.fit(f"0 + {term}", pd.DataFrame({"x": x}))
    matrix = design.transform(pd.DataFrame({"x": [-1, 0.7, 5, 12]}))
    assert_allclose(matrix.T, expected, atol=1e-8)
    assert design.names[0] == f"{term}[1]"


def test_only_a_b_spline_in_time_goes_on_straight():
    fitted = pd.DataFrame({"t": np.linspace(1, 5, 30)})
    new = pd.DataFrame({"t": [0.0, 3.0, 9.0]})
    design, _ = Design.fit("0 + bs(t, df=4) + I(t**2) + cc(t, df=3)", fitted)
    matrix = design.transform(new, times=["t"])
    basis = BSpline([1, 1, 1, 1, 3, 5, 5, 5, 5], np.eye(5)[:, 1:], 3)
    tangents = [basis(1) - basis(1, nu=1), basis(3), basis(5) + 4 * basis(5, nu=1)]
    assert_allclose(matrix[:, :4], tangents, atol=1e-4)
    assert_allclose(matrix[:, 4], new["t"] ** 2)
    a_period_away = design.transform(pd.DataFrame({"t": [4.0, 3.0, 5.0]}))
    assert_allclose(matrix[:, 5:], a_period_away[:, 5:], atol=1e-12)
    with pytest.raises(DataError, match=r"fitted from 1 to 5.*Use ns"):
        design.transform(new)


@pytest.mark.parametrize(
    "dress",
    [
        lambda x: f"({-x})" if x < 0 else f"{x}",
        lambda x: f"({abs(x)})",
        lambda x: f"{-x}-" if x < 0 else f"{x}",
        lambda x: f"{x}".replace("-", "\N{EN DASH}"),
        lambda x: f"${x}",
        lambda x: f"(${-1000 * x:,.2f})" if x < 0 else f"${1000 * x:,.2f}",
        lambda x: f"{x} \N{EURO SIGN}".replace(".", ","),
        lambda x: f"CHF {1000 * x:,.0f}".replace(
            ",", "\N{RIGHT SINGLE QUOTATION MARK}"
        ),
        lambda x: f"{1000 * x:,.0f}".replace(",", "\N{NARROW NO-BREAK SPACE}"),
        lambda x: f"{x} %",
        lambda x: f"'{x}",
        lambda x: f'="{x}"',
        lambda x: f"{x} kg",
        lambda x: f"{pd.Timestamp('2020') + pd.Timedelta(days=99 * x):%d/%m/%Y}",
        lambda x: "1" if x > 0 else "?" if x > -1 else "#N/A",
    ],
)
def test_dressed_numbers_are_never_taken_for_labels(dress):
    data = pd.DataFrame({"v": [dress(x) for x in np.arange(-20, 20) / 10]})
    with pytest.raises(DataError, match="'v' has text that is no number"):
        Design.fit("v", data)
    assert len(Design.fit("C(v)", data)[0].names) == data["v"].nunique()


@pytest.mark.parametrize(
    "labels",
    [
        ["<5", ">=5"],
        ["0-4", "5-9", "10+"],
        ["5 mg", "10 mg", "placebo"],
        ["(0, 5]", "(5, 9]"],
        ["+", "-"],
        ["yes", "no"],
        [f"site {i}" for i in range(30)],
        [f"{i}-{i + 4}" for i in range(0, 110, 5)],
    ],
)
def test_labels_with_digits_stay_labels(labels):
    assert Design.fit("v", pd.DataFrame({"v": labels}))[0].levels["v"] == sorted(labels)


def test_a_missing_value_written_as_text_is_no_label():
    data = pd.DataFrame({"region": ["EU", " NA", "AS"]})
    with pytest.raises(DataError, match=r"missing values as text.*C\(name\)"):
        Design.fit("region", data)
    assert len(Design.fit("C(region)", data)[0].names) == 3


def test_genotypes_are_meant_by_a_categorical_or_by_c():
    typed = pd.DataFrame({"g": ["AA", "Aa", "aa", "Aa"]})
    dummies = [[0, 0], [1, 0], [0, 1], [1, 0]]
    assert_allclose(columns("C(g)", typed), dummies)
    assert_allclose(columns("g", typed.astype("category")), dummies)
    with pytest.raises(DataError, match=r"only by case.*Categorical"):
        Design.fit("g", typed)


@pytest.mark.parametrize(
    "term",
    [
        "C(x * 2)",
        "C(np.round(x, 6), contr.sum)",
        "C(Q('a b'))",
        "x.astype(str)",
        "C(np.floor(x * 50)):arm",
        "ns(x, 600)",
        "poly(x, k)",
    ],
)
def test_a_terms_size_is_limited_however_it_is_written(term):
    with pytest.raises(SizeError, match="Is it an id"):
        Design.fit(term, table(600), namespace={"np": np, "k": 501})


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("C(arm, levels=['u', 'v'])", "leaves out the label 'w'"),
        ("pd.cut(x, [2, 3, 9])", "has missing values"),
        ("I(x^2)", r"written \*\*"),
        ("x + (1 | arm)", "process="),
        ("y ~ x", "only terms"),
        ("factor(arm)", "no function 'factor'"),
    ],
)
def test_a_formula_that_would_be_misread_is_refused(formula, message):
    with pytest.raises(DataError, match=message):
        Design.fit(formula, table(), namespace={"pd": pd})


def test_other_threads_see_no_change_in_the_warning_filters():
    seen = []

    def look(x):
        other = threading.Thread(target=lambda: seen.append(warnings.filters))
        other.start()
        other.join()
        return x

    look.lock = threading.Lock()  # so that it is called itself, and not a copy
    Design.fit("C(look(arm))", table(), namespace={"look": look})
    assert seen
    assert all(filters is warnings.filters for filters in seen)
