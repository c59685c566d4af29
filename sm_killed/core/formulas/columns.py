"""Tell a column of labels from one of numbers that are held as text."""

import re
from collections import Counter
from typing import Any
from unicodedata import category, normalize

import numpy as np
import pandas as pd

from .. import tables

_SAMPLE = 1000  # distinct cells that are looked at
# A number as people and spreadsheets dress it: (1,200.50), 5-, 12 %, <0.1, 7*.
_DIGITS = r"[.,]?\d[\d.,']*(e[-+]?\d+)?"
_NUMBER = re.compile(rf"""['"=~]*[-+]?\(?[-+]?{_DIGITS}%?\)?[-%*"]*""")
_BOUND = re.compile(rf"[<>≤≥]=?[-+]?{_DIGITS}%?")
_CURRENCY_CODE = re.compile(r"usd|eur|gbp|chf|jpy|cad|aud|(us|r|c|a)(?=\$)")
_GAP = re.compile(r"[-.?*]+|#.*[a!?]|na|nan|n/a|null")
# A few doses, days or hours may be groups. More than so many are measurements.
_MOST_GROUPS = 12
_WITH_UNIT = re.compile(rf"[-+]?{_DIGITS}(?P<unit>[^\d.,+-].*)")
_DATE_OR_CLOCK = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}.*|\d+(:\d\d)+.*")
# What R, pandas and Excel write in an empty cell. Polars reads it as text.
_MISSING_MARKS = {"NA", "N/A", "#N/A", "nan", "NaN", "<NA>"}


def find_labels(values: pd.Series, who: Any, marked: bool) -> list[Any] | None:
    """Return a column's labels, or None if it holds numbers.

    `marked` says that ``C`` is applied to it, so that all its labels are meant.
    """
    if not _holds_labels(values, marked):
        return None
    present = ~tables.missing(values)
    if not present.all():
        values, who = values[present], None if who is None else np.asarray(who)[present]
    codes, found = tables.labels(values, who, meant=marked)
    if not (marked or isinstance(values.dtype, pd.CategoricalDtype)):
        is_mark = np.array([str(c).strip() in _MISSING_MARKS for c in found], bool)
        remedy = "Leave such cells empty. If it is a label, write C(name)."
        tables.refuse(values, is_mark[codes], "has missing values as text", remedy, who)
    return found.tolist()


def _holds_labels(values: pd.Series, marked: bool) -> bool:
    """Mistyped numbers are no labels: reading them as numbers names the fault."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return True
    if not tables.is_text(values):
        return False
    if tables.are_numbers(values):
        return False
    cells = [_bare(str(cell)) for cell in pd.factorize(values)[1][:_SAMPLE]]
    cells = [cell for cell in cells if cell and not _GAP.fullmatch(cell)]
    return marked or not (_are_numbers(cells) or _are_measurements(cells))


def _bare(cell: str) -> str:
    """Return a cell without spaces and currency, and with plain minus signs."""
    text = _CURRENCY_CODE.sub("", "".join(normalize("NFKC", cell).lower().split()))
    return "".join(
        "-" if mark == "\N{MINUS SIGN}" or category(mark) == "Pd" else mark
        for mark in text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
        if category(mark) not in ("Sc", "Cf")
    )


def _are_numbers(cells: list[str]) -> bool:
    """Tell whether most cells are numbers. Bounds alone, as <5 and >=5, are groups."""
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
    bounds = sum(bool(_BOUND.fullmatch(cell)) for cell in cells)
    return numbers > 0 and 2 * (numbers + bounds) > len(cells)


def _are_measurements(cells: list[str]) -> bool:
    """Tell whether many cells are dates, times of day, or numbers with one unit."""
    matches = filter(None, map(_WITH_UNIT.fullmatch, cells))
    units = Counter(match["unit"] for match in matches)
    dates = sum(bool(_DATE_OR_CLOCK.fullmatch(cell)) for cell in cells)
    most = max([dates, *units.values()])
    return most > _MOST_GROUPS and 2 * most > len(cells)
