"""When each subject of a log was born and when it died, on the log's clock."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..core import tables
from ..core.tables import Floats, Integers
from ..exceptions import DataError
from .records import Log


def read_origins(log: Log, birth: Any) -> NDArray[Any]:
    """Return the time from which each subject's windows count."""
    first = np.array([blocks[0].first for blocks in log.blocks])
    if birth is None:
        return first
    parts = _logged(log, _by_subject(log, "birth", birth))
    names = pd.Series(log.subjects, name=parts[0].name)
    remedy = "Give every subject's birth, under the labels that the log uses."
    tables.refuse(names, _absent(log, parts), "has no entry", remedy, log.subjects)
    owners, origins, shown = _one_each(log, "birth", parts)
    remedy = "Correct the birth, or remove the rows before it."
    who = log.subjects[owners]
    tables.refuse(shown, origins > first, "is after a record", remedy, who)
    return origins


def read_deaths(log: Log, death: Any, origins: NDArray[Any], born: bool) -> Floats:
    """Return each subject's age at death: infinite if it lived, NaN if nothing is said.

    `born` tells whether the origins are births, and not just first records.
    """
    ages = np.full(len(log.subjects), np.nan)
    if death is None:
        return ages
    given = _by_subject(log, "death", death)
    parts = _logged(log, given)
    absent = _absent(log, parts)
    if sum(map(len, parts)) < sum(map(len, given)):
        names = pd.Series(log.subjects, name=parts[0].name)
        problem = "has labels that the log lacks, and no entry"
        remedy = "Index it by the log's labels, with NaN for a subject that lived."
        tables.refuse(names, absent, problem, remedy, log.subjects)
    ages[~absent] = np.inf
    parts = [part[~tables.missing(part) & ~part.isin([np.inf])] for part in parts]
    if not (parts := [part for part in parts if len(part)]):
        return ages
    owners, times, shown = _one_each(log, "death", parts)
    ages[owners] = (times - origins[owners]) / log.clock.scale
    remedy = "A death is a time on the log's clock, as a birth is, and not an age."
    early = born & (ages[owners] < 0)
    tables.refuse(shown, early, "is before the birth", remedy, log.subjects[owners])
    return ages


def _by_subject(log: Log, keyword: str, value: Any) -> list[pd.Series]:
    """Return a column of the log, values by subject or one for all, as Series."""
    if isinstance(value, str):
        return log.dates[keyword]
    if isinstance(value, pd.Series | Mapping):
        return [pd.Series(value, name=keyword)]
    if pd.api.types.is_list_like(value):
        raise DataError(
            f"{keyword}= does not say whose each value is. Give a Series or a dict by "
            "subject, a column of the log, or one value for all."
        )
    return [pd.Series(value, log.subjects, name=keyword)]


def _logged(log: Log, parts: list[pd.Series]) -> list[pd.Series]:
    return [part[part.index.isin(log.subjects)] for part in parts]


def _absent(log: Log, parts: list[pd.Series]) -> tables.Booleans:
    return ~np.isin(np.arange(len(log.subjects)), _owners(log, parts))


def _owners(log: Log, parts: list[pd.Series]) -> Integers:
    return np.concatenate([log.subjects.get_indexer(part.index) for part in parts])


def _one_each(
    log: Log, keyword: str, parts: list[pd.Series]
) -> tuple[Integers, NDArray[Any], pd.Series]:
    """Return the subjects named, in order, with their times as stored and as shown."""
    owners = _owners(log, parts)
    values = np.concatenate([log.clock.align(part, part.index) for part in parts])
    shown = pd.Series(log.clock.stamps(values), name=parts[0].name)
    named, rows, inverse = np.unique(owners, return_index=True, return_inverse=True)
    several = values != values[rows][inverse]
    remedy = f"Give each subject one {keyword}."
    tables.refuse(shown, several, "has several values", remedy, log.subjects[owners])
    return named, values[rows], shown.iloc[rows]
