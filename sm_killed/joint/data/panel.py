"""The validated, frozen panel of subjects."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ...core import tables
from ...core.spells import constant_within
from ...core.tables import Floats, Integers
from .layout import Layout
from .outcomes import Outcomes
from .ragged import gather


@dataclass(frozen=True)
class Panel:
    """Subjects in the order of their labels, and their rows in the order of time.

    Attributes
    ----------
    rows : DataFrame
        The columns that the model reads. Subject i has rows
        ``row_start[i]:row_start[i + 1]``.
    obs_row, obs_marker, obs_value, obs_extra, obs_design : ndarray
        One entry for each marker measured in a row.
    outcomes : Outcomes or None
        None in a panel read for prediction.
    lines : dict
        For each of the layout's lines, each subject's origin and slope.
    source : DataFrame or None
        The user's table, for columns that are named later. It is not saved.
    """

    layout: Layout
    ids: pd.Index
    rows: pd.DataFrame
    row_start: Integers
    row_time: Floats
    obs_start: Integers
    obs_time: Floats
    obs_row: Integers
    obs_marker: Any
    obs_value: Floats
    obs_extra: Floats
    obs_design: Floats
    covariates: Floats
    outcomes: Outcomes | None
    lines: dict[str, Floats] = field(default_factory=dict)
    source: pd.DataFrame | None = None

    @classmethod
    def empty(cls, layout: Layout) -> "Panel":
        """Return a panel of nobody."""
        start, none, index = np.zeros(1, np.int64), np.empty(0), np.empty(0, np.int64)
        return cls(
            layout,
            pd.Index([]),
            pd.DataFrame(),
            start,
            none,
            start,
            none,
            index,
            index,
            none,
            none,
            np.empty((0, 0)),
            np.empty((0, 0)),
            None,
        )

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def known(self) -> Outcomes:
        """The outcomes, which the caller needs."""
        assert self.outcomes is not None
        return self.outcomes

    @property
    def row_subject(self) -> Integers:
        """The subject of each row."""
        return np.repeat(np.arange(len(self)), np.diff(self.row_start))

    @property
    def obs_subject(self) -> Integers:
        """The subject of each measurement."""
        return np.repeat(np.arange(len(self)), np.diff(self.obs_start))

    @property
    def last_visit(self) -> Floats:
        """Each subject's last measurement, or 0."""
        times = np.append(self.obs_time, 0.0)
        return times[np.where(np.diff(self.obs_start), self.obs_start[1:] - 1, -1)]

    @cached_property
    def rank(self) -> Integers:
        """An order of the subjects that does not depend on labels or on units."""
        counts, values = np.diff(self.obs_start), np.append(self.obs_value, 0.0)
        last = np.where(counts, self.obs_start[1:] - 1, -1)
        first = np.where(counts, self.obs_start[:-1], -1)
        keys = [*self.covariates.T, self.last_visit, values[(first + last) // 2]]
        keys += [values[last], values[first], counts, *vars(self.known).values()]
        return np.argsort(np.lexsort(keys))

    def measurements_of(self, marker: int) -> Any:
        """Return what indexes one marker's measurements, with no copy if alone."""
        return (
            self.obs_marker == marker if len(self.layout.markers) > 1 else slice(None)
        )

    def timeline(self) -> tuple[Integers, Floats]:
        """Return each subject's steps, or its distinct times of measurement."""
        return self.layout.axis.timeline(
            self.known.duration, self.obs_subject, self.obs_time
        )

    def still_followed(self) -> Outcomes:
        """Return the outcomes of subjects who are alive at their last measurement."""
        last = self.last_visit
        return Outcomes(np.zeros(len(self)), last, last, np.full(len(self), -1))

    def take(self, subjects: Integers) -> "Panel":
        """Return the panel of some subjects."""
        rows, row_start = gather(self.row_start, subjects)
        obs, obs_start = gather(self.obs_start, subjects)
        moved = np.repeat(row_start[:-1] - self.row_start[subjects], np.diff(obs_start))
        return Panel(
            self.layout,
            self.ids[subjects],
            self.rows.iloc[rows].reset_index(drop=True),
            row_start,
            self.row_time[rows],
            obs_start,
            self.obs_time[obs],
            self.obs_row[obs] + moved,
            self.obs_marker[obs],
            self.obs_value[obs],
            self.obs_extra[obs],
            self.obs_design[obs],
            self.covariates[subjects],
            self.outcomes and self.outcomes.take(subjects),
            self.lines_of(subjects),
        )

    def lines_of(self, subjects: Integers) -> dict[str, Floats]:
        """Return the `lines` of some subjects."""
        return {name: line[subjects] for name, line in self.lines.items()}

    def along_line(self, name: str, subjects: Integers, times: Floats) -> Floats:
        """Return a column that is linear in time, at any times."""
        origin, slope = self.lines[name].T
        values = origin[subjects] + slope[subjects] * times
        if np.isnan(values).any():
            line = self.layout.lines[name]
            tables.refuse(
                pd.Series(values, name=name),
                np.isnan(values),
                f"is linear in {line.time!r}, but too few visits show its line",
                line.remedy,
                self.ids[subjects],
            )
        return values

    def labels_by_subject(self, labels: Any, keyword: str) -> Integers:
        """Code one label a subject, from a column's name, a Series or an array."""
        frame, is_series = self.source, isinstance(labels, pd.Series)
        if (
            is_series
            and labels.index.is_unique
            and (
                labels.index.name == self.layout.subject
                or set(labels.index) == set(self.ids)
            )
        ):
            return tables.labels(labels.reindex(self.ids).rename(keyword), self.ids)[0]
        if frame is None:
            raise ValueError(f"Give {keyword}= as a Series indexed by subject.")
        if isinstance(labels, str):
            labels = tables.column(frame, labels)
        elif len(labels) != len(frame):
            raise ValueError(
                f"{keyword}= is a column's name, a Series indexed by subject, or one "
                "label for each row of the table."
            )
        elif (
            is_series
            and labels.index.is_unique
            and frame.index.isin(labels.index).all()
        ):
            labels = labels.reindex(frame.index)
        values = pd.Series(np.asarray(labels), name=getattr(labels, "name", keyword))
        who = tables.column(frame, self.layout.subject)
        codes = tables.labels(who)[0]
        first = np.unique(codes, return_index=True)[1]
        return constant_within(values, tables.labels(values, who)[0], codes, first, who)

    def count_obs(self, subjects: Integers, times: Floats) -> Integers:
        """Return where each subject's measurements up to a time end."""
        return np.searchsorted(self._obs_keys, subjects + 1j * times, side="right")

    def count_rows(self, subjects: Integers, times: Floats) -> Integers:
        """Return where each subject's rows up to a time end."""
        return np.searchsorted(self.row_keys, subjects + 1j * times, side="right")

    @cached_property
    def row_keys(self) -> Any:
        """Subject and time as complex numbers, which numpy sorts in that order."""
        return self.row_subject + 1j * self.row_time

    @cached_property
    def _obs_keys(self) -> Any:
        return self.obs_subject + 1j * self.obs_time
