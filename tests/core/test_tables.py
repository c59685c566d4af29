import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from sm_killed import DataError
from sm_killed.core import tables

WHO = ["ann", "bob", "cy"]


def cells(values, dtype=None):
    return pd.Series(values, dtype=dtype, name="x")


def test_only_wholly_empty_rows_are_dropped_and_the_frame_is_untouched():
    data = pd.read_csv(io.StringIO(" id ,y,z\n1,a,\n,,\n, ,\n,,7\n"))
    before = data.copy()
    frame = tables.prepare(data)
    assert list(frame.columns) == ["id", "y", "z"]
    assert frame.index.tolist() == [0, 3]
    pd.testing.assert_frame_equal(data, before)


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("id;age\n1;2\n", "sep="),
        ("id,AGE\n1,2\n", "Did you mean 'AGE'"),
        ("My study,\nid,age\n1,2\n", "skiprows="),
        ("age ,age\n1,2\n", "Several columns"),
        ("u,v\n1,2\n", "Its columns are 'u', 'v'"),
    ],
)
def test_an_absent_column_is_explained(text, hint):
    with pytest.raises(DataError, match=hint):
        tables.column(tables.prepare(pd.read_csv(io.StringIO(text))), "age")


@pytest.mark.parametrize(
    "convert", [lambda d: d, pl.DataFrame.lazy, pl.DataFrame.to_arrow]
)
def test_polars_and_arrow_tables_keep_their_names_and_types(convert):
    data = pl.DataFrame(
        {
            "dose ": [2, None, 1],
            "arm": pl.Series(["z", None, "a"], dtype=pl.Categorical),
            "stage": pl.Series(["z", None, "a"], dtype=pl.Enum(["z", "a"])),
        }
    )
    frame = tables.prepare(convert(data))
    assert tables.numbers(frame["dose"]).tolist() == [2, 1]
    assert tables.labels(frame["arm"])[1].tolist() == ["a", "z"]
    assert tables.labels(frame["stage"])[1].tolist() == ["z", "a"]


def test_an_index_or_a_path_is_not_taken_for_a_column_or_a_table():
    with pytest.raises(DataError, match="reset_index"):
        tables.column(pd.DataFrame({"id": [1], "y": [2]}).set_index("id"), "id")
    with pytest.raises(TypeError, match="read_csv"):
        tables.prepare("visits.csv")


@pytest.mark.parametrize(
    "column",
    [
        cells([1, 0, None], "Int64"),
        cells([1, 0, None], "float32[pyarrow]"),
        cells([True, False, None], "boolean"),
        cells([True, False, None]),
        cells(["TRUE", "false", "NA"]),
        cells([" 1\N{NO-BREAK SPACE}", "0e0", " "]),
        cells(["+1", "0.0", None], "string[pyarrow]"),
        cells(["1", "0", None], pd.ArrowDtype(pa.string())),
        cells(["1", "0", None], "category"),
        cells(pd.to_timedelta(["24h", "0h", None])),
        cells(pd.to_timedelta(["24h", "0h", None])).astype("duration[s][pyarrow]"),
        cells(["1 days 00:00:00", "0 days", None]),
    ],
    ids=lambda column: str(column.dtype),
)
def test_numbers_are_the_same_however_they_are_held(column):
    result = tables.numbers(column, allow_missing=True)
    np.testing.assert_array_equal(result, [1, 0, np.nan])
    with pytest.raises(DataError, match=r"'x' has missing values.*subject 'cy'"):
        tables.numbers(column, WHO)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("1,5", "no number.*'1,5'.*'bob'.*decimal=','"),
        ("<5", "no number.*'<5'.*'bob'"),
        ("12%", "no number"),
        ("1 234", "no number"),
        (-np.inf, "infinite.*'bob'.*logit"),
        ("\N{MINUS SIGN}9", "negative.*'bob'"),
    ],
)
def test_a_bad_number_names_its_subject_and_remedy(cell, message):
    with pytest.raises(DataError, match=message):
        tables.numbers(cells([1, cell, 2]), WHO, nonnegative=True)


def test_numbers_held_as_text_keep_every_digit():
    values = np.random.default_rng(0).lognormal(0, 5, 500)
    for column in (cells(values, object), cells([repr(x) for x in values.tolist()])):
        np.testing.assert_array_equal(tables.numbers(column), values)


def test_dates_are_not_numbers():
    with pytest.raises(DataError, match="holds dates"):
        tables.numbers(cells(pd.date_range("2020", periods=3)))


@pytest.mark.parametrize("values", [[1, 2, 1], ["dead", "alive", "dead"], [0, 0.5, 1]])
def test_an_event_is_zero_or_one(values):
    assert tables.indicator(cells(["1", "FALSE", 1.0])).tolist() == [True, False, True]
    with pytest.raises(DataError, match=r"not 0/1.*'bob'.*1/2 coding"):
        tables.indicator(cells(values), WHO)


def test_yes_and_no_are_read_only_in_a_column_of_nothing_else():
    assert tables.indicator(cells(["Yes", " no", "YES"])).tolist() == [1, 0, 1]
    with pytest.raises(DataError, match=r"missing values.*'bob'"):
        tables.indicator(cells(["Y", "NA", "N"]), WHO)
    for mixed in (["Y", "2.5", "N"], ["Y", "F", "N"], ["Yes", "Unknown", "No"]):
        with pytest.raises(DataError, match="not 0/1"):
            tables.indicator(cells(mixed))


@pytest.mark.parametrize("dtype", [int, float, "Int64", "int32[pyarrow]", "category"])
def test_whole_labels_are_integers_even_after_an_empty_row(dtype):
    codes, found = tables.labels(cells([10, 2, 10], dtype))
    assert codes.tolist() == [1, 0, 1]
    assert [str(label) for label in found] == ["2", "10"]


def test_a_categorical_keeps_its_order_and_loses_unused_categories():
    column = cells(["a", "z", "a"], pd.CategoricalDtype(["z", "unused", "a"]))
    codes, found = tables.labels(column)
    assert (codes.tolist(), found.tolist()) == ([1, 0, 1], ["z", "a"])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["Drug", "drug", "b"], "only by case or spaces"),
        (["a", "a\N{NO-BREAK SPACE}", "b"], "only by case or spaces"),
        (["\xe9", "e\N{COMBINING ACUTE ACCENT}", "b"], "only by case or spaces"),
        (["NREM", "NREM.", "b"], "only by case or spaces"),
        (["N", "\N{FULLWIDTH LATIN CAPITAL LETTER N}", "b"], "only by case or spaces"),
        ([1, "1", 2], "only by case or spaces"),
        (["a", " ", "b"], "missing labels.*'bob'"),
        (["a", None, "b"], "missing labels.*'bob'"),
        ([1.0, 1.2345678901234567e17, 2.0], "dtype=str"),
    ],
)
def test_doubtful_labels_are_refused(values, message):
    with pytest.raises(DataError, match=message):
        tables.labels(cells(values), WHO)


@pytest.mark.parametrize("dtype", [object, "string", "string[pyarrow]", "category"])
def test_run_starts_miss_no_change(dtype):
    values = np.random.default_rng(0).choice(["ab", "cd", None], 50).repeat(4)
    column = cells(values, dtype)[::2]
    starts = tables.run_starts(column)
    rebuilt = column.iloc[starts].repeat(np.diff(starts, append=len(column)))
    assert list(map(str, rebuilt.dropna())) == list(map(str, column.dropna()))
    assert rebuilt.isna().tolist() == column.isna().tolist()
    assert len(starts) < len(column)


def test_an_error_lists_only_a_few_subjects():
    with pytest.raises(DataError, match="subjects 0, 1, 2, 3 and 996 more"):
        tables.numbers(cells(-np.ones(1000)), np.arange(1000), nonnegative=True)


def test_a_choice_lists_its_options():
    assert tables.choice("kind", "a", ["a", "b"]) == "a"
    with pytest.raises(ValueError, match=r"kind=\['a'\] is not one of 'a', 'b'"):
        tables.choice("kind", ["a"], {"a": 1, "b": 2})
