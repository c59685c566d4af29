"""Read the table of a prediction: a row a subject, or each subject's spells."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...core import tables
from ...core.tables import Floats, Integers
from ...exceptions import DataError
from ..model import FrailtyModel


@dataclass(frozen=True)
class CovariateSpells:
    """Subjects' covariates, each row holding from its start until the next one's.

    Attributes
    ----------
    frame : DataFrame
        The rows, in order of subject and age.
    start : ndarray, (rows,)
    first : ndarray, (subjects,)
        The position of each subject's first row.
    labels : Index, (subjects,)
    known_until : ndarray, (subjects,)
        Where terms that are functions of age are last known, or inf.
    """

    frame: pd.DataFrame
    covariates: Floats
    start: Floats
    first: Integers
    labels: pd.Index
    known_until: Floats

    @property
    def last(self) -> Integers:
        """The position of each subject's last row."""
        return np.append(self.first, len(self.start))[1:] - 1


def read_covariate_spells(model: FrailtyModel, data: Any) -> CovariateSpells:
    """Read `data`. Rows are spells if they share a subject, or follow on each other."""
    frame, names = model._new_frame(data), model._column_names
    start, stop = (
        _ages(frame, names.get(role)) if "entry" in names else None
        for role in ("entry", "time")
    )
    codes, labels = _subjects(model, frame, start, stop)
    if start is None:
        if model._age_terms:
            _refuse_rows(model, "has no column of entry ages")
        start = np.full(len(frame), model._earliest)
    if len(labels) < len(frame):
        values = tables.column(frame, names["entry"])
        tables.refuse(values, np.isnan(start), "has missing values", "Fill them in.")
        is_repeat = pd.MultiIndex.from_arrays([codes, start]).duplicated()
        remedy = "Each of a subject's spells starts at another age."
        tables.refuse(values, is_repeat, "repeats an age", remedy, labels[codes])
        order = np.lexsort((start, codes))
        frame, codes, start = frame.iloc[order], codes[order], start[order]
        stop = None if stop is None else stop[order]
    first = np.flatnonzero(np.diff(codes, prepend=-1))
    spells = CovariateSpells(
        frame,
        model._covariates(frame),
        start,
        first,
        labels,
        np.full(len(first), np.inf),
    )
    if model._age_terms:
        if not (start[first] <= model._earliest).all():
            _refuse_rows(model, f"does not start at age {model._earliest:g}")
        ends = np.fmax(start, start if stop is None else stop)[spells.last]
        is_whole = start[spells.last] >= model._last_change_with_age
        spells.known_until[~is_whole] = ends[~is_whole]
    return spells


def _subjects(
    model: FrailtyModel, frame: pd.DataFrame, start: Floats | None, stop: Floats | None
) -> tuple[Integers, pd.Index]:
    """Return each row's subject. Unless some share one, each row keeps its label."""
    subject = model._column_names.get("subject")
    if subject is not None and subject in frame.columns:
        values = tables.column(frame, subject)
        if start is not None and values.duplicated().any():
            return tables.labels(values)
    elif start is not None and len(frame) > 1:
        order = np.argsort(start)
        follow_on = stop is not None and np.allclose(
            stop[order[:-1]], start[order[1:]], 1e-9, 0
        )
        if follow_on or (model._age_terms and len(np.unique(start)) == len(start)):
            return np.zeros(len(frame), dtype=np.int64), pd.RangeIndex(1)
    return np.arange(len(frame)), frame.index


def _ages(frame: pd.DataFrame, name: Any) -> Floats | None:
    if name not in frame.columns:
        return None
    values = tables.column(frame, name)
    return tables.numbers(values, allow_missing=True, allow_infinite=True)


def _refuse_rows(model: FrailtyModel, problem: str) -> None:
    columns = [model._column_names.get(role) for role in ("subject", "entry", "time")]
    raise DataError(
        f"{', '.join(model._age_terms)} changes with age, so one value of it cannot "
        f"hold for life, and data= {problem}. Give each subject's spells, with the "
        f"columns {[name for name in columns if name is not None]}."
    )
