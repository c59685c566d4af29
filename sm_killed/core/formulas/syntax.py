"""Read the text of a formula."""

import re
from functools import lru_cache
from typing import Any

import pandas as pd
from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError

from ...exceptions import DataError

STRING = r"\"[^\"]*\"|'[^']*'"


def split(formula: str) -> tuple[str, str]:
    """Return the two sides of ``response ~ terms``."""
    if not isinstance(formula, str):
        raise ValueError(f"A formula is one string, not {formula!r}.")
    response, tilde, terms = formula.partition("~")
    if not (tilde and response.strip() and terms.strip()):
        raise ValueError(f"The formula {formula!r} must read 'response ~ terms'.")
    return response.strip(), terms.strip()


@lru_cache(maxsize=256)
def parse(terms: str) -> SimpleFormula:
    """Return the terms of one side of a formula. They are shared, and not to change."""
    try:
        parsed = Formula(terms)
    except (FormulaicError, SyntaxError) as error:
        hint = " Random effects go in process=." if "|" in terms else ""
        raise DataError(f"Cannot use {terms!r}: {error}{hint}") from error
    if not isinstance(parsed, SimpleFormula):
        raise DataError(
            f"Cannot use {terms!r}: give only terms here, as in 'age + sex', with no "
            "'~' or '|' among them."
        )
    return parsed


def quote(name: Any) -> str:
    """Return a column's name as a formula spells it."""
    return name if str(name).isidentifier() else f"`{name}`"


def identifier(name: str) -> str:
    """Return a name with underscores for all that Python does not allow in one."""
    return re.sub(r"\W|^(?=\d)", "_", name)


def quote_names(formula: str, columns: pd.Index) -> str:
    """Put backticks around column names that hold dots or spaces."""
    awkward = [
        c
        for c in columns
        if isinstance(c, str)
        and not c.isidentifier()
        and re.fullmatch(r"[^\W\d][\w. ]*", c)
    ]
    if not awkward:
        return formula
    names = "|".join(map(re.escape, sorted(awkward, key=len, reverse=True)))
    pattern = rf"`[^`]*`|{STRING}|(?<![\w.])({names})(?![\w.(])"
    return re.sub(pattern, lambda m: f"`{m[1]}`" if m[1] else m[0], formula)
