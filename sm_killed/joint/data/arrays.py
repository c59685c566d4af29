"""Turn the array constructor's arguments into a table and formulas."""

from typing import Any

import numpy as np
import pandas as pd

from ...core import tables
from ...exceptions import DataError

_COLUMNS = ("subject", "time", "duration", "event", "entry")
_BY_MARKER = ("variance", "exposure", "trials")
_DEFAULT_NAMES = {"endog": "y", "exog": "x", "hazard": "w", "causes": "cause"}


def as_table(
    endog: Any, exog: Any, keywords: dict[str, Any]
) -> tuple[list[str], pd.DataFrame, dict[str, Any]]:
    """Return the formulas, the table, and the keywords with names for arrays."""
    columns: dict[str, Any] = {}
    indexes: list[pd.Index] = []
    keywords = dict(keywords)

    def add(values: Any, keyword: str) -> list[str]:
        """Add the columns of an array, by position; return their names."""
        default = _DEFAULT_NAMES.get(keyword, keyword)
        if isinstance(values, str):
            raise TypeError(f"{keyword}= is an array here; names go to from_formula.")
        if isinstance(values, pd.Series | pd.DataFrame):
            indexes.append(values.index)
            if len(values) == len(indexes[0]) and not values.index.equals(indexes[0]):
                raise DataError(
                    f"The index of {keyword} is not that of the other columns. Align "
                    "them, or give arrays."
                )
        frame = pd.DataFrame(tables.as_pandas(values)).reset_index(drop=True)
        names = []
        for position, (name, column) in enumerate(frame.items(), 1):
            if not isinstance(name, str):
                name = default if frame.shape[1] == 1 else f"{default}{position}"
            if len(column) != len(next(iter(columns.values()), column)):
                raise DataError(f"{keyword} needs one value for each row of endog.")
            while name in columns and not columns[name].equals(column):
                name += "_"
            columns[name] = column
            names.append(name)
        return names

    markers = add(endog, "endog")
    for keyword in _COLUMNS:
        if keywords.get(keyword) is not None:
            keywords[keyword], *others = add(keywords[keyword], keyword)
            if others:
                raise DataError(f"{keyword}= is one column, with a value for each row.")
    for keyword in (*_BY_MARKER, "bounds"):
        if keywords.get(keyword) is not None:
            keywords[keyword] = add(keywords[keyword], keyword)
    if keywords.get("hazard") is not None:
        names = add(keywords["hazard"], "hazard")
        keywords["hazard"] = " + ".join(f"`{name}`" for name in names)
    if np.shape(keywords.get("causes", ())) == (len(columns[markers[0]]),):
        (keywords["causes"],) = add(keywords["causes"], "causes")

    terms = ["1"] if exog is None else ["0"]
    for name in [] if exog is None else add(exog, "exog"):
        values = columns[name]
        if (values == 1).all() and terms[0] == "0":
            terms[0] = "1"
        elif "time" in keywords and (values == columns[keywords["time"]]).all():
            terms.append(f"`{keywords['time']}`")  # so that it goes on between rows
        else:
            terms.append(f"`{name}`")
    formulas = [f"`{marker}` ~ {' + '.join(terms)}" for marker in markers]
    return formulas, pd.DataFrame(columns), keywords
