"""The validated, frozen panel of subjects, and the layout that it was read with."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ...core import tables
from ...core.formulas import Design
from ...core.tables import Floats, Integers
from ...exceptions import DataError
from .outcomes import OutcomeColumns, Outcomes, constant_within
from .time_columns import Line


@dataclass
class Marker:
    """One longitudinal formula. `extra` names known variances, exposures or trials."""

    formula: str
    family: str
    extra: Any = None
    response: Design = field(init=False)
    trend: Design = field(init=False)
    # Where the trend's search begins, and the SD about it, on the linear scale.
    start: list[float] = field(default_factory=list)
    sd: float = 1.0
    varies: bool = False
    noise: float = 0.5  # the share of its variance that successive values do not share
    # Only from format version 1: the times outside which the whole trend is straight.
    span: tuple[float, float] | None = None

    @property
    def name(self) -> str:
        """The formula's left side."""
        return self.response.names[0]


@dataclass
class Layout:
    """How to read a table, and all that a model keeps of the one that it fits.

    Attributes
    ----------
    varying : list of str
        The trends' covariates that change, and keep their last value between rows.
    lines : dict
        The trends' columns that are linear in time, and go on along their lines.
    curves : dict
        The trends' columns that are other functions of time, each with its refusal.
    overrides : bool
        Whether a subclass of `JointModel` has a say. In format version 1, it had none.
    """

    subject: Any
    time: Any
    outcome: OutcomeColumns
    markers: list[Marker]
    discrete: bool
    hazard: Design | None = None
    causes: list[Any] | None = None
    varying: list[str] = field(default_factory=list)
    follow_up: tuple[float, float] = (0.0, 0.0)
    lifetime: float = 1.0  # the median duration
    lines: dict[str, Line] = field(default_factory=dict)
    curves: dict[str, str] = field(default_factory=dict)
    overrides: bool = True

    @property
    def trend_columns(self) -> list[str]:
        """The covariates that the trends read, time apart."""
        used = (c for marker in self.markers for c in marker.trend.columns)
        return [c for c in dict.fromkeys(used) if c != self.time]

    @property
    def time_columns(self) -> list[Any]:
        """The time, and the columns that are linear in it."""
        return [self.time, *self.lines]

    @property
    def trends_are_smooth(self) -> bool:
        """Whether a few nodes integrate the trends, as they do not a step or a wave."""
        return all(m.trend.is_smooth_in(self.time_columns) for m in self.markers)

    @property
    def trends_differ(self) -> bool:
        """Whether subjects may have different trends at one time."""
        common = {name for name, line in self.lines.items() if line.is_common}
        return not common.issuperset(self.trend_columns)

    @property
    def line_sources(self) -> list[Any]:
        """The columns that tell subjects' lines. A new table need not have them."""
        return [name for line in self.lines.values() for name in line.sources]

    @property
    def covariate_columns(self) -> list[str]:
        """The covariates that the trends or the hazard read."""
        return self.trend_columns + (self.hazard.columns if self.hazard else [])

    @property
    def columns(self) -> list[Any]:
        """Every column that a fit reads."""
        used = [self.subject, self.time, *self.outcome.names, *self.trend_columns]
        used += self.line_sources
        for marker in self.markers:
            used += [*marker.response.columns, marker.name, marker.extra]
        used += self.hazard.columns if self.hazard else []
        return [c for c in dict.fromkeys(used) if c is not None]

    def check_continued(self) -> None:
        """Refuse to use the trends away from the rows, if a column has no value."""
        for refusal in self.curves.values():
            raise DataError(refusal)

    def to_plain(self) -> dict[str, Any]:
        """Return plain data for `from_plain`."""
        markers = [
            vars(m) | {"response": m.response.to_plain(), "trend": m.trend.to_plain()}
            for m in self.markers
        ]
        return asdict(replace(self, markers=[], hazard=None)) | {
            "markers": markers,
            "hazard": self.hazard and self.hazard.to_plain(),
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Layout":
        """Rebuild a layout from `to_plain`."""
        markers = []
        for saved in map(dict, plain["markers"]):
            response, trend = saved.pop("response"), saved.pop("trend")
            markers.append(Marker(**saved))
            markers[-1].response, markers[-1].trend = (
                Design(**response),
                Design(**trend),
            )
        parts: dict[str, Any] = {
            "markers": markers,
            "outcome": OutcomeColumns(**plain["outcome"]),
            "hazard": plain["hazard"] and Design(**plain["hazard"]),
            "lines": {c: Line.from_plain(line) for c, line in plain["lines"].items()},
        }
        return cls(**(plain | parts))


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


def ranges(starts: Integers, counts: Integers) -> Integers:
    """Concatenate ``arange(start, start + count)`` for each pair."""
    before = np.cumsum(counts) - counts
    return np.repeat(starts - before, counts) + np.arange(counts.sum())


def gather(starts: Integers, chosen: Integers) -> tuple[Integers, Integers]:
    """Return the positions in some stretches of an array, and their new starts."""
    counts = starts[chosen + 1] - starts[chosen]
    return ranges(starts[chosen], counts), np.append(0, np.cumsum(counts))
