"""Read what a user asks a fit about: subjects, landmarks and horizons.

A landmark is a time at which a subject is alive, and from which a prediction is made.
A horizon is a length of time after it.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...core import tables
from ...core.tables import Floats, Integers
from ...exceptions import DataError, SizeError
from ..data.layout import Layout
from ..data.panel import Panel
from ..data.reading import by_subject, join_tables, read_panel
from ..data.time_axis import TimeAxis
from .posterior import Posterior

MAX_CELLS = 100_000_000  # in one answer: 800 MB
MAX_HORIZONS = 10_000
# Each of these is a landmark for a whole cohort, so fewer are allowed.
MAX_POPULATION_TIMES, MAX_SHARED_TIMES = 2_000, 500


class Horizons(NamedTuple):
    """A user's lengths of time, the sorted distinct ones, and the place of each."""

    labels: pd.Index
    distinct: Floats
    position: Integers

    @classmethod
    def read(
        cls, given: Any, axis: TimeAxis, keyword: str, most: int = MAX_HORIZONS
    ) -> "Horizons":
        """Read a number or a list of them, which was passed as `keyword`."""
        if given is None or not np.size(given):
            raise TypeError(f"Give {keyword}=, such as [1, 2, 5].")
        labels = pd.Index(np.atleast_1d(given), name="horizon")
        if len(labels) > most:
            raise SizeError(f"{keyword}= takes at most {most:,} values.")
        values = _on_axis(labels, axis, keyword)
        return cls(labels, *np.unique(values, return_inverse=True))


class Landmarks(NamedTuple):
    """Subjects of a posterior's panel, a time for each, and the labels of the pairs."""

    posterior: Posterior
    subjects: Integers
    times: Floats
    labels: pd.Index

    def horizons(self, given: Any, draws: int = 1) -> Horizons:
        """Read the horizons, at each of which so many `draws` will be kept."""
        horizons = Horizons.read(given, self.posterior.spec.layout.axis, "horizons")
        check_cells(len(self.times) * len(horizons.labels) * draws)
        return horizons


@dataclass(frozen=True)
class Reader:
    """Reads the arguments of a prediction or a check, against the fitted cohort.

    `data` and `subjects` are the user's tables. Left out, they are the fitted ones.

    Attributes
    ----------
    fitted : Posterior
        Of the fitted cohort. After ``remove_data`` its panel is empty.
    """

    fitted: Posterior

    @property
    def layout(self) -> Layout:
        """What the model reads of a table."""
        return self.fitted.spec.layout

    def cohort(self, data: Any = None, subjects: Any = None) -> Posterior:
        """Read a table that must have its outcomes."""
        frame = self._table(data, subjects)
        if frame is None:
            return self.of(require_data(self.fitted.panel))
        return self.of(read_panel(frame, self.layout, outcomes=True))

    def histories(self, data: Any, subjects: Any) -> Posterior:
        """Read a table with its outcomes or, if it has none, as still followed."""
        frame, outcome = self._table(data, subjects), self.layout.outcome
        if frame is None:
            return self.cohort()
        if any(name in frame for name in outcome.names if name != outcome.entry):
            return self.of(read_panel(frame, self.layout, outcomes=True))
        panel = read_panel(frame, self.layout, outcomes=False)
        return self.of(replace(panel, outcomes=panel.still_followed()))

    def of(self, panel: Panel) -> Posterior:
        """Return the fit's posterior for a panel."""
        return replace(self.fitted, panel=panel)

    def landmarks(self, data: Any, subjects: Any, at: Any) -> Landmarks:
        """Read `at`: a number, a Series by subject, "all", or None for last visits."""
        if isinstance(at, str):
            tables.choice("at", at, ("all",))
            return self.all_landmarks(self.histories(data, subjects))
        frame = self._table(data, subjects)
        if frame is None:
            panel = require_data(self.fitted.panel)
        else:
            panel = read_panel(frame, self.layout, outcomes=False, until=at)
        if at is None:
            times = self._last_seen(panel)
        else:
            times = by_subject(at, panel.ids, "at")
        self._check_entered(times, "at", self._first_entry)
        self.layout.axis.check(pd.Series(times, name="at"), times, panel.ids)
        return Landmarks(self.of(panel), np.arange(len(panel)), times, panel.ids)

    def all_landmarks(self, posterior: Posterior) -> Landmarks:
        """Return each step, or each visit, at which a subject was alive."""
        panel, layout = posterior.panel, self.layout
        who, times = panel.timeline()
        alive = (times < panel.known.duration[who]) | (panel.known.cause[who] < 0)
        alive &= times >= self._first_entry
        if not alive.any():
            self._check_entered(times, "at", self._first_entry)
        who, times = who[alive], times[alive]
        labels = pd.MultiIndex.from_arrays(
            [panel.ids[who], layout.axis.labels(times)],
            names=[layout.subject, layout.time],
        )
        return Landmarks(posterior, who, times, labels)

    def shared_landmarks(self, given: Any, keyword: str) -> Floats:
        """Read landmarks that are the same for all subjects; sort the distinct ones."""
        times = read_shared_times(given, keyword, self.layout.axis)
        self._check_entered(times, keyword, self._first_entry)
        return times

    def optional_landmarks(self, given: Any, keyword: str) -> Floats | None:
        """Return `shared_landmarks`, or None if the user leaves the choice open."""
        return None if given is None else self.shared_landmarks(given, keyword)

    def population_times(self, given: Any) -> Horizons:
        """Read the ages at which to describe the population."""
        times = Horizons.read(given, self.layout.axis, "times", MAX_POPULATION_TIMES)
        self._check_entered(times.distinct, "times", self.layout.follow_up[0])
        return times

    def restriction(self, restrict: float | None) -> float | None:
        """Read the length at which remaining life is cut off."""
        if restrict is None:
            return None
        (value,) = Horizons.read(restrict, self.layout.axis, "restrict").distinct
        if value == 0:
            raise ValueError("restrict= must be above zero.")
        return float(value)

    def _table(self, data: Any, subjects: Any) -> pd.DataFrame | None:
        """Return a user's table with its subjects' columns; None for the fitted one."""
        if data is not None:
            return join_tables(data, subjects, self.layout.subject)
        if subjects is not None:
            raise ValueError(
                "subjects= goes with data=, the table of their visits. For subjects "
                "with none, give a table that has its columns and no rows."
            )
        return None

    def _last_seen(self, panel: Panel) -> Floats:
        """Return each last measurement, or the entry where none can be a landmark."""
        times, entry = panel.last_visit, self.layout.outcome.entry
        unseen = (np.diff(panel.obs_start) == 0) | (times < self._first_entry)
        if entry is not None and entry in panel.rows and unseen.any():
            given = panel.rows[entry].iloc[panel.row_start[:-1][unseen]]
            times[unseen] = tables.numbers(given, panel.ids[unseen], nonnegative=True)
        return times

    @property
    def _first_entry(self) -> float:
        """The earliest time at which anyone that the model has seen was at risk."""
        first, panel = self.layout.follow_up[0], self.fitted.panel
        return min(first, panel.known.entry.min()) if len(panel) else first

    def _check_entered(self, times: Floats, keyword: str, first: float) -> None:
        """Refuse a time at which the data say nothing of the hazard."""
        if np.any(times < first):
            raise DataError(
                f"Nobody is seen before the first entry, {first:g}, and {keyword}= has "
                f"{times.min():g}. Give times on the clock of "
                f"{self.layout.time!r}, not times since each subject's entry."
            )


def read_shared_times(given: Any, keyword: str, axis: TimeAxis) -> Floats:
    """Read times that are the same for all subjects; sort the distinct ones."""
    if given is None or not np.size(given):
        raise TypeError(f"Give {keyword}=, a time or a list of times.")
    if isinstance(given, pd.Series | dict):
        raise TypeError(
            f"{keyword}= is a time or a list of times here, the same for all subjects."
        )
    if np.size(given) > MAX_SHARED_TIMES:
        raise SizeError(f"{keyword}= is limited to {MAX_SHARED_TIMES} times.")
    return np.unique(_on_axis(np.atleast_1d(given), axis, keyword))


def require_data(fitted: Panel) -> Panel:
    """Return the fitted panel, unless it was dropped."""
    if not len(fitted):
        raise ValueError("This needs the fitted data, which remove_data dropped.")
    return fitted


def check_cells(cells: int) -> None:
    """Refuse an answer that would not fit in memory."""
    if cells > MAX_CELLS:
        raise SizeError(
            f"That takes {cells:,} values, and the limit is {MAX_CELLS:,}. Ask for "
            "fewer subjects, horizons or draws at a time."
        )


def _on_axis(given: Any, axis: TimeAxis, keyword: str) -> Floats:
    series = pd.Series(given, name=keyword)
    values = tables.numbers(series, nonnegative=True)
    axis.check(series, values)
    return values
