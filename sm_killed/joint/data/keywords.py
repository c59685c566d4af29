"""Read the keywords that say how a table is laid out, and those that take lists."""

from collections.abc import Collection, Mapping, Set
from typing import Any

from pandas.api.types import is_list_like

from ...core import tables
from .families import FAMILIES
from .layout import Layout, Marker
from .outcomes import OutcomeColumns
from .time_axis import TimeAxis

DATA_KEYWORDS = ("subject", "time", "duration", "event", "entry", "hazard", "variance")
CONTINUOUS_KEYWORDS = ("bounds", "interval", "causes", "family", "exposure", "trials")


def read_layout(formula: Any, given: Mapping[str, Any], axis: TimeAxis) -> Layout:
    """Return the layout that the formulas and the keywords describe."""
    for keyword in ("subject", "time", "duration", "event", "entry"):
        name = given[keyword]
        if is_list_like(name) and not isinstance(name, tuple):
            hint = " For several causes, give causes=." * (keyword == "event")
            raise ValueError(f"{keyword}= is the name of one column.{hint}")
    outcome = {k: v for k, v in given.items() if k in OutcomeColumns.__annotations__}
    if is_list_like(outcome.get("interval")):
        raise ValueError(
            "interval= is one width. For each subject's own, give bounds=."
        )
    for keyword in ("bounds", "causes"):
        if outcome.get(keyword) is not None and not isinstance(outcome[keyword], str):
            outcome[keyword] = _as_list(keyword, outcome[keyword], keyword == "bounds")
    markers = _markers(_as_list("formula", formula), given)
    subject, time = (_stripped(given[keyword]) for keyword in ("subject", "time"))
    return Layout(subject, time, OutcomeColumns(**outcome), markers, axis)


def read_hazard(given: Mapping[str, Any]) -> str | None:
    """Return the formula for the hazard's covariates. A list is a sum of terms."""
    if given["hazard"] is None:
        return None
    terms = _as_list("hazard", given["hazard"], ordered=False)
    if not all(isinstance(term, str) for term in terms):
        raise ValueError("hazard= is a formula in the columns, such as 'age + sex'.")
    formula = " + ".join(term.strip().removeprefix("~") for term in terms)
    causes: Any = given.get("causes")
    competing = isinstance(causes, str) or (is_list_like(causes) and len(causes) > 1)
    if len(terms) > 1 and competing:
        raise ValueError(
            "hazard= is one formula, and each cause has its own coefficients for all "
            f"of it. Write hazard={formula!r}. To leave a term out for one cause, hold "
            "its coefficient at 0 with fit_constrained."
        )
    return formula or None


def some_of(keyword: str, value: Any, allowed: Collection[str]) -> list[str]:
    """Return the options that a keyword names, which all markers share."""
    values = _as_list(keyword, value, ordered=False) or [None]
    for one in values:
        tables.choice(keyword, one, allowed)
    if 1 < len(set(values)) < len(values):
        raise ValueError(
            f"{keyword}={values!r} has repeats. It is not one entry for each marker or "
            "cause: they all get every entry."
        )
    return [one for one in allowed if one in values]


def _as_list(keyword: str, value: Any, ordered: bool = True) -> list[Any]:
    """Return a keyword's entries. A dict would lose its values, and a set its order."""
    if isinstance(value, Mapping) or (ordered and isinstance(value, Set)):
        raise ValueError(f"{keyword}= takes a list, not a {type(value).__name__}.")
    return list(value) if is_list_like(value) else [value]


def _stripped(name: Any) -> Any:
    """Return a column's name as a prepared table has it."""
    return name.strip() if isinstance(name, str) else name


def _markers(formulas: list[str], given: Mapping[str, Any]) -> list[Marker]:
    """Pair each formula with its family, and its variances, exposures or trials."""

    def each(keyword: str) -> list[Any]:
        value = given.get(keyword)
        if not is_list_like(value):
            return [value] * len(formulas)
        if len(values := _as_list(keyword, value)) != len(formulas):
            raise ValueError(f"{keyword}= needs one entry for each formula.")
        return values

    if not formulas:
        raise ValueError("Give a formula for at least one marker.")
    families = [
        tables.choice("family", f or "gaussian", FAMILIES) for f in each("family")
    ]
    markers = [
        Marker(formula, family, each(FAMILIES[family].keyword)[k])
        for k, (formula, family) in enumerate(zip(formulas, families, strict=True))
    ]
    for keyword in dict.fromkeys(law.keyword for law in FAMILIES.values()):
        takes = [FAMILIES[family].keyword == keyword for family in families]
        named = [name is not None for name in each(keyword)]
        # One name serves the markers that take it. A list has a place for each.
        misplaced = any(
            name and not fits for name, fits in zip(named, takes, strict=True)
        )
        if misplaced and (is_list_like(given[keyword]) or not any(takes)):
            takers = " or ".join(
                name for name, law in FAMILIES.items() if law.keyword == keyword
            )
            raise ValueError(f"{keyword}= is for {takers} markers.")
    return markers
