"""Read the columns of users' tables, or say exactly why they cannot be read.

Every function takes ``who``, the subject of each row, so that an error can name a
few offending subjects. Without it, errors name rows by their index.
"""

import re
from collections.abc import Collection, Hashable
from difflib import get_close_matches
from os import PathLike
from typing import Any, NoReturn
from unicodedata import normalize

import narwhals.stable.v1 as narwhals
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from pandas.api import types

from ..exceptions import DataError

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Booleans = NDArray[np.bool_]

# The words for 0 and 1 that spreadsheets and R write, in lower case.
_NO_AND_YES = (("no", "yes"), ("n", "y"), ("f", "t"))
_NOT_AVAILABLE = ("", "na", "nan", "n/a")
_TRUTH_VALUES = {"true": "1", "false": "0"}
_TIMEDELTA = re.compile(r"-?\d+ days?\b")  # as objects print, and as pandas saves them
_HEADER_ROWS = 20  # how far down a file's header is looked for
_EXAMPLE_ROWS = 1000  # the offending rows among which an error finds its examples
_FILL_OR_REMOVE = "Fill them in, or remove those rows."
STAY_FINITE = (
    "The log or logit of 0 is a common cause: use a transformation that stays finite, "
    "such as np.log1p."
)


def as_pandas(data: Any) -> Any:
    """Return a Polars or Arrow table or column as pandas', and anything else as is."""
    if isinstance(data, pd.DataFrame | pd.Series):
        return data  # narwhals would refuse repeated names, even of unused columns
    table = narwhals.from_native(data, pass_through=True, allow_series=True)
    if table is data:
        return data
    if isinstance(table, narwhals.Series):
        return table.to_pandas()
    frame = table.lazy().collect().to_pandas()
    # Unordered labels come as they first appear, and the first is the reference.
    for name, values in frame.select_dtypes("category").items():
        if not values.cat.ordered:
            frame[name] = values.cat.reorder_categories(sorted(values.cat.categories))
    return frame


def prepare(data: Any) -> pd.DataFrame:
    """Return a table without its wholly empty rows. The user's frame is untouched."""
    if isinstance(data, str | PathLike):
        raise TypeError("Give a DataFrame, not a path: read it with pd.read_csv.")
    frame = pd.DataFrame(as_pandas(data)).copy(deep=False)
    frame.columns = [c.strip() if isinstance(c, str) else c for c in frame.columns]
    if any(isinstance(t, np.dtype) and t.kind in "iub" for t in frame.dtypes):
        return frame  # such a column has no empty cell
    # Text comes last: it is slow to test, and the rest usually settle the matter.
    order = np.argsort([is_text(values) for _, values in frame.items()], kind="stable")
    empty = None
    for position in order:
        values = frame.iloc[:, position]
        if empty is None:
            empty = np.flatnonzero(missing(values))
        else:
            empty = empty[missing(values.iloc[empty])]
        if not len(empty):
            return frame
    return (
        frame if empty is None else frame.iloc[np.delete(np.arange(len(frame)), empty)]
    )


def column(frame: pd.DataFrame, name: Hashable) -> pd.Series:
    """Return a column of a prepared table."""
    if not isinstance(name, Hashable):
        raise DataError(f"Give the name of one column, not a {type(name).__name__}.")
    name = name.strip() if isinstance(name, str) else name
    if name not in frame.columns:
        raise DataError(f"The table has no column {name!r}. {_hint(frame, name)}")
    values = frame[name]
    if isinstance(values, pd.DataFrame):
        raise DataError(f"Several columns are named {name!r}. Keep one of them.")
    return values


def is_text(values: pd.Series) -> bool:
    """Tell whether a column holds text or other Python objects."""
    return types.is_object_dtype(values.dtype) or types.is_string_dtype(values.dtype)


def missing(values: pd.Series) -> Booleans:
    """Mark the cells that are null or blank."""
    if not is_text(values):
        return values.isna().to_numpy()
    codes, uniques = pd.factorize(values)
    blank = [isinstance(u, str) and not u.strip() for u in uniques]
    return np.array([*blank, True])[codes]


def run_starts(values: pd.Series) -> Integers:
    """Return row 0 and every row whose cell may differ from the one above.

    Logs repeat a label over many rows, so reading only these is much faster.
    """
    if isinstance(values.dtype, pd.CategoricalDtype):
        keys = values.array.codes
    elif isinstance(values.array, pd.arrays.NumpyExtensionArray):
        keys = np.asarray(values.array)
        if keys.dtype == object:
            # Compare addresses: repeats of a label are mostly one object.
            keys = np.frombuffer(np.ascontiguousarray(keys), np.intp)
    else:
        keys = values.array
    differs = keys[1:] != keys[:-1]
    if not isinstance(differs, np.ndarray):
        differs = differs.to_numpy(dtype=bool, na_value=True)
    return np.append(0, np.flatnonzero(differs) + 1)[: len(values)]


def refuse(
    values: pd.Series,
    bad: ArrayLike,
    problem: str,
    remedy: str,
    who: ArrayLike | None = None,
) -> None:
    """Raise a `DataError` about the rows of `values` where `bad` holds, if any."""
    rows = np.flatnonzero(bad)
    if len(rows):
        _raise(values, rows, problem, remedy, who)


def refuse_missing(values: pd.Series, bad: ArrayLike, who: ArrayLike | None) -> None:
    """Raise a `DataError` about the rows that lack a value, if any."""
    refuse(values, bad, "has missing values", _FILL_OR_REMOVE, who)


def numbers(
    values: pd.Series,
    who: ArrayLike | None = None,
    *,
    allow_missing: bool = False,
    allow_infinite: bool = False,
    nonnegative: bool = False,
) -> Floats:
    """Read a column as floats. Timedeltas become days, and missing cells NaN."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(object)
    if values.dtype.kind == "M":
        raise DataError(
            f"Column {values.name!r} holds dates. Subtract each subject's origin, "
            "such as its birth or enrollment, to get a time."
        )
    if values.dtype.kind == "m":
        result = (values / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan)
    elif is_text(values):
        result = _parse(values, who)
    elif isinstance(values.dtype, np.dtype):  # whose only missing value is NaN
        result = values.to_numpy(dtype=float)
    else:
        result = values.to_numpy(dtype=float, na_value=np.nan)
    if not np.isfinite(result).all():
        if not allow_missing:
            refuse_missing(values, np.isnan(result), who)
        if not allow_infinite:
            refuse(values, np.isinf(result), "has infinite values", STAY_FINITE, who)
    if nonnegative:
        remedy = "It must be zero or more; check for codes that mean missing."
        refuse(values, result < 0, "has negative values", remedy, who)
    return result


def are_numbers(values: pd.Series) -> bool:
    """Tell whether each cell of a column of text is a number, or else missing."""
    return not _parse_cells(pd.factorize(values)[1])[1].any()


def code_yes_and_no(values: pd.Series) -> pd.Series:
    """Return a column of Yes and No as 1 and 0, and any other column as it is."""
    if not (is_text(values) or isinstance(values.dtype, pd.CategoricalDtype)):
        return values
    codes, uniques = pd.factorize(values)
    for no, yes in _NO_AND_YES:
        meaning = {no: 0.0, yes: 1.0} | dict.fromkeys(_NOT_AVAILABLE, np.nan)
        if all(fold(word) in meaning for word in uniques):
            coded = np.array([*(meaning[fold(word)] for word in uniques), np.nan])
            return pd.Series(coded[codes], values.index, name=values.name)
    return values


def indicator(values: pd.Series, who: ArrayLike | None = None) -> Booleans:
    """Read a 0/1, boolean or Yes/No column."""
    values = code_yes_and_no(values)
    remedy = (
        "Code an event as 1 and censoring as 0; with R's 1/2 coding, subtract 1. "
        "For labels, make a column such as status == 'dead'."
    )
    try:
        result = numbers(values, who, allow_missing=True)
    except DataError:
        _raise(values, np.flatnonzero(~missing(values)), "is not 0/1", remedy, who)
    refuse(values, np.isnan(result), "has missing values", remedy, who)
    refuse(values, (result != 0) & (result != 1), "is not 0/1", remedy, who)
    return result == 1


def labels(
    values: pd.Series, who: ArrayLike | None = None, *, meant: bool = False
) -> tuple[Integers, pd.Index]:
    """Read a column of ids or categories as codes into its sorted labels.

    A categorical column keeps its own order, less the unused categories. Labels that
    differ only by case or spaces are taken for typing errors, unless the column is
    categorical or they are `meant`, as the genotypes AA, Aa and aa are.
    """
    codes, uniques = pd.factorize(values, sort=True)
    found = pd.Index(np.asarray(uniques), name=values.name)
    refuse(values, codes < 0, "has missing labels", _FILL_OR_REMOVE, who)
    if found.dtype.kind == "f":
        remedy = "Distinct labels may have merged: read the column with dtype=str."
        huge = np.abs(found.to_numpy()) >= 2 ** (np.finfo(found.dtype).nmant + 1)
        refuse(values, huge[codes], "has labels too long for floats", remedy, who)
        if (found % 1 == 0).all():  # an empty row turns integers into floats
            found = found.astype(np.int64)
    elif is_text(found):
        _check_spellings(values, codes, found, who, meant)
    return codes.astype(np.int64, copy=False), found


def fold(label: Any) -> str:
    """Return a label without the differences of case and spacing that are typos."""
    text = "".join(normalize("NFKC", str(label)).split()).strip("\u200b\ufeff")
    return (text.rstrip(".") or text).casefold()


def choice(keyword: str, value: Any, allowed: Collection[Any]) -> Any:
    """Return the value of a keyword that takes one of a few values."""
    if not isinstance(value, Hashable) or value not in allowed:
        options = ", ".join(map(repr, allowed))
        raise ValueError(f"{keyword}={value!r} is not one of {options}.")
    return value


def _hint(frame: pd.DataFrame, name: Hashable) -> str:
    """Return the likeliest reason why a table lacks a column."""
    names = [str(c) for c in frame.columns]
    if len(names) == 1 and any(mark in names[0] for mark in ",;\t| "):
        return "The table has one column: read the file with the right sep=."
    if name in frame.index.names and name is not None:
        return "It is in the index: use reset_index()."
    if (frame.iloc[:_HEADER_ROWS].astype(str) == str(name)).any(axis=None):
        return "The header is lower down: read the file with skiprows=."
    folded = {fold(c): c for c in names}
    if close := get_close_matches(fold(name), folded, 1):
        return f"Did you mean {folded[close[0]]!r}?"
    return f"Its columns are {_some(names, 12)}."


def _check_spellings(
    values: pd.Series,
    codes: Integers,
    found: pd.Index,
    who: ArrayLike | None,
    meant: bool,
) -> None:
    """Refuse text labels that are blank, or that look like slips for each other."""
    folded = pd.Index([fold(label) for label in found.tolist()], dtype=object)
    refuse(values, (folded == "")[codes], "has missing labels", _FILL_OR_REMOVE, who)
    if meant or isinstance(values.dtype, pd.CategoricalDtype):
        folded = found.astype(str)  # 1 and "1" would still print alike
    if folded.has_duplicates:
        is_twin = folded.duplicated(keep=False)
        twins = _some(found[is_twin].tolist(), 6)
        problem = f"has labels that differ only by case or spaces: {twins}"
        remedy = (
            "Spell each label one way. If they are meant to differ, as genotypes "
            "are, make the column a Categorical, or write C(name) in a formula."
        )
        refuse(values, is_twin[codes], problem, remedy, who)


def _parse(values: pd.Series, who: ArrayLike | None) -> Floats:
    """Read a column of text as numbers, each distinct cell once."""
    codes, uniques = pd.factorize(values)
    parsed, unread = _parse_cells(uniques)
    remedy = (
        "For a decimal comma, read the file with decimal=','; for 1,200, with "
        "thousands=','. Write a negative number as -5, not (5) or 5-, and leave out "
        "units, currency and percent signs. Replace a mark such as '<5' with a number "
        "or an empty cell. In a formula, C(name) marks labels."
    )
    bad = np.append(unread, False)[codes]
    refuse(values, bad, "has text that is no number", remedy, who)
    return np.append(parsed, np.nan)[codes]


def _parse_cells(cells: Any) -> tuple[Floats, Booleans]:
    """Return some cells as numbers, and mark those that are neither that nor empty."""
    plain = (
        str(cell).strip().replace("\N{MINUS SIGN}", "-").lower()
        for cell in np.asarray(cells, dtype=object)
    )
    text = np.array([_TRUTH_VALUES.get(cell, cell) for cell in plain], dtype=object)
    # pandas' quick parser can miss the last digit, so it only says what is a number.
    is_number = ~pd.isna(pd.to_numeric(text, errors="coerce"))
    parsed = np.where(is_number, text, "nan").astype(float)
    others = np.flatnonzero(~is_number)
    if spans := [i for i in others if _TIMEDELTA.match(text[i])]:
        lengths = pd.to_timedelta(text[spans], errors="coerce")
        parsed[spans] = lengths / pd.Timedelta(days=1)
    unread = np.isnan(parsed)
    unread[others] &= np.array([c not in _NOT_AVAILABLE for c in text[others]], bool)
    return parsed, unread


def _raise(
    values: pd.Series, rows: Integers, problem: str, remedy: str, who: ArrayLike | None
) -> NoReturn:
    noun, names = ("row", values.index) if who is None else ("subject", who)
    culprits = pd.unique(np.asarray(names, dtype=object)[rows]).tolist()
    shown = values.iloc[rows[:_EXAMPLE_ROWS]].dropna().drop_duplicates().tolist()
    example = f" (such as {_some(shown, 3, more=False)})" if shown else ""
    plural = "s" if len(culprits) > 1 else ""
    raise DataError(
        f"Column {values.name!r} {problem}{example}, for {noun}{plural} "
        f"{_some(culprits, 4)}. {remedy}"
    )


def _some(items: list[Any], most: int, more: bool = True) -> str:
    text = ", ".join(repr(i) if isinstance(i, str) else str(i) for i in items[:most])
    rest = len(items) - most
    return f"{text} and {rest:,} more" if more and rest > 0 else text
