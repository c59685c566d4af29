"""Columns that are linear in time within each subject: origin + slope * time."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ....core import tables
from ....core.formulas import quote
from ....core.tables import Booleans, Floats, Integers
from ....exceptions import DataError
from .histories import History, Sample, resolution

_EXACT = 1e-11  # the share of a value that arithmetic may lose
_SLACK = 1.25  # an estimated slope widens the band that rounding makes
# A rounded line must rise by several times its band, or any count would pass for one.
# A slope that is one subject's alone needs a far clearer rise.
_LEAST_RISE, _CLEAR_RISE = 3, 20
# The visits, beyond those that fix a line, that must fall on it; more if it is coarse.
_SPARE_CLEAR, _SPARE_COARSE = 1, 5
_SPARE_OWN = 2  # and more again where each has its own slope: a count may go 0, 1, 2
_AGREEMENT = 0.01  # two rules differ if they are this share of their size apart
_SUBJECTS_A_NUMBER = 2  # a rule with fewer for each of its numbers would fit anything


@dataclass
class Rule:
    """How a subject's slope, or its origin, follows from a column that it keeps.

    Attributes
    ----------
    column : str or None
        None where all subjects have the one value in `numbers`.
    numbers : list of float
        The value for each of `labels`; with no labels, a constant and a multiple.
    """

    column: Any
    numbers: list[float]
    labels: list[Any] | None = None

    def apply(self, values: pd.Series) -> Floats:
        """Return the rule's values: NaN where the column does not tell."""
        if self.labels is not None:
            if isinstance(self.labels[0], float):  # codes, which may be held as text
                values = pd.Series(tables.numbers(values, allow_missing=True))
            positions = pd.Index(self.labels).get_indexer(values.astype(object))
            return np.array([*self.numbers, np.nan])[positions]
        constant, multiple = self.numbers
        return constant + multiple * tables.numbers(values, allow_missing=True)


@dataclass
class Line:
    """A column that is linear in time within each subject.

    Attributes
    ----------
    slopes, origins : list of Rule
        What tells a subject's slope, and its value at time 0, where its rows do not.
    band : float
        How far rounding may move a value off its line.
    shortest : float
        The least time over which a subject's own values show its slope.
    """

    column: Any
    time: Any
    slopes: list[Rule]
    origins: list[Rule]
    band: float
    shortest: float = 0.0

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Line":
        """Rebuild a line from ``dataclasses.asdict``."""
        rules: dict[str, Any] = {
            key: [Rule(**rule) for rule in plain[key]] for key in ("slopes", "origins")
        }
        return cls(**(plain | rules))

    @property
    def sources(self) -> list[Any]:
        """The columns that its rules read."""
        return [r.column for r in self.slopes + self.origins if r.column is not None]

    @property
    def is_common(self) -> bool:
        """Whether all subjects have one line, so that it is time in other units."""
        return bool(self.slopes and self.origins and not self.sources)

    @property
    def remedy(self) -> str:
        """What to write in place of the column."""
        time = quote(self.time)
        if self.is_common:
            return f"Write {time} in the formula in its place."
        if self.slopes and self.slopes[0].column is None:
            slope = self.slopes[0].numbers[0]
            return (
                f"Write I(start + {slope:.6g} * {time}) in the formula in its place, "
                "with a column start of each subject's value at time 0."
            )
        if self.slopes:
            source = quote(self.slopes[0].column)
            return f"Give the column {source}, or write {time}:{source} in its place."
        return (
            f"Write {time}:x in the formula in its place, where x is the covariate "
            "that sets each subject's slope."
        )

    def place(
        self, frame: pd.DataFrame, row_start: Integers, who: Any, from_zero: bool
    ) -> Floats:
        """Return each subject's origin and slope, NaN if unknown, as (subjects, 2).

        The frame is sorted, and has its times as numbers. If follow-up runs
        `from_zero`, a subject whose only value has no time is taken to have it at 0.
        """
        column, time = tables.column(frame, self.column), frame[self.time].to_numpy()
        values = tables.numbers(column, who, allow_missing=True)
        history = History.of(row_start, time, values)
        origin = _consult(self.origins, frame, row_start[:-1])
        slope = _consult(self.slopes, frame, row_start[:-1])
        if from_zero:
            untimed = np.isnan(origin) & np.isnan(history.first(history.time))
            origin[untimed] = values[row_start[:-1][untimed]]
        if not len(history.time):
            return np.column_stack([origin, slope])
        if np.isnan(slope).any():
            slope = np.where(np.isnan(slope), self._own_slopes(history, origin), slope)
        if not self.is_common:
            # From the first row alone, so that later ones never move a prediction.
            own = history.first(history.value) - slope * history.first(history.time)
            differs = np.isnan(origin) | (np.abs(own - origin) > self.band)
            origin = np.where(differs, own, origin)

        counts = np.diff(row_start)
        off = np.repeat(slope, counts) * time
        off += np.repeat(origin, counts)
        off -= values
        tables.refuse(
            column,
            np.abs(off, out=off) > self._band_in(history, slope),
            f"leaves the line in {self.time!r} that it followed in the fit",
            f"Compute it as in the fitted table, or refit. {self.remedy}",
            who,
        )
        return np.column_stack([origin, slope])

    def _own_slopes(self, history: History, origin: Floats) -> Floats:
        """Return the slope that each subject's rows show, or its first and `origin`."""
        first_time, first_value = map(history.first, (history.time, history.value))
        since_origin = np.where(first_time > self.shortest, first_time, np.nan)
        return np.where(
            history.spread(history.time) > self.shortest,
            history.own_slopes()[0],
            (first_value - origin) / since_origin,
        )

    def _band_in(self, history: History, slope: Floats) -> float:
        """Return the band in a table, which may be rounded more than the fitted one."""
        steepest = np.abs(np.nan_to_num(slope)).max()
        step = resolution(history.time)
        return max(self.band, _SLACK * history.rounding(steepest, step * (step < 1)))


def learn_line(name: Any, history: History, sample: Sample) -> Line | None:
    """Return the simplest line that a column follows, or None.

    An exact line comes before a rounded one. A 0/1 column is an indicator, even if
    there are only two times.
    """
    if np.isin(history.value, (0, 1)).all() or np.ptp(history.time) == 0:
        return None
    for rounded in (False, True):
        parts = _common_line(history, rounded) or _own_lines(history, sample, rounded)
        if parts is not None:
            return Line(name, sample.time_name, *parts)
    return None


def _band(history: History, slope: float, rounded: bool) -> float:
    if rounded:
        return _SLACK * history.rounding(slope, history.time_step)
    return _EXACT * float(np.abs(history.value).max())


def _is_shown(history: History, rise: float, band: float, spare: int) -> bool:
    """Tell whether values that fall within a band about a line are evidence of it."""
    if rise > _CLEAR_RISE * band:
        return spare >= _SPARE_CLEAR
    # On a common schedule, all subjects repeat the same few points.
    points = len(np.unique(history.time + 1j * history.value))
    return rise > _LEAST_RISE * band and min(spare, points - 2) >= _SPARE_COARSE


def _common_line(history: History, rounded: bool) -> tuple[Any, ...] | None:
    """Return the parts of one line for all subjects, if there is one."""
    origin, slope = _regress(history.time, history.value, np.ones(len(history.time)))
    band = _band(history, slope, rounded)
    rise, spare = abs(slope) * np.ptp(history.time), len(history.time) - 2
    if not history.onward.any():  # two groups that were seen at two times are no clock
        spare = len(np.unique(history.time)) - 2
    if np.ptp(history.value - slope * history.time) > band:
        return None
    if not _is_shown(history, rise, band, spare):
        return None
    return [Rule(None, [slope])], [Rule(None, [origin])], band


def _own_lines(
    history: History, sample: Sample, rounded: bool
) -> tuple[Any, ...] | None:
    """Return the parts of a line for each subject, if there is one."""
    own, weight = history.own_slopes()
    if not len(history.moves):
        return None
    spans = history.spread(history.time)
    # The steepest slope, but not one that rounding makes of two close visits.
    steepest = np.abs(own[spans >= np.nanmedian(spans[weight > 0])]).max()
    band = _band(history, steepest, rounded)
    moving = history.spread(history.value) > 0
    steps = int(np.sum(history.onward & moving[history.subject[1:]]))

    def error(slope: Floats) -> float:
        line = np.nan_to_num(slope)[history.subject] * history.time
        return float(np.nanmax(history.spread(history.value - line)))

    def holds(slope: Floats, parameters: int, least: int = _LEAST_RISE) -> bool:
        rise = np.nanmax(np.abs(np.nan_to_num(slope)) * spans)
        fits = rise > least * band and error(slope) <= band
        return bool(fits) and _is_shown(history, rise, band, steps - parameters)

    if error(own) > 2 * band:  # least squares is not the narrowest band
        return None
    slopes = _explain(own, weight, sample, holds)
    if slopes:
        slope = _values(slopes[0], sample, history.subjects)
    elif holds(own, int(moving.sum()) + _SPARE_OWN, _CLEAR_RISE):
        slope = own
    else:
        return None
    origins = _explain_origins(history, slope, band, sample)
    shortest = _CLEAR_RISE * error(slope) / np.nanmax(np.abs(slope))
    return slopes, origins, band, float(shortest)


def _explain_origins(
    history: History, slope: Floats, band: float, sample: Sample
) -> list[Rule]:
    """Return the rules that give each subject's value at time 0, within the band."""
    first_time, first_value = map(history.first, (history.time, history.value))
    origin = first_value - np.where(first_time == 0, 0.0, slope * first_time)
    known = ~np.isnan(origin)

    def holds(fitted: Floats, parameters: int) -> bool:
        return bool(np.ptp((fitted - origin)[known]) <= band)

    return _explain(origin, 1.0 * known, sample, holds)


def _explain(
    target: Floats, weight: Floats, sample: Sample, holds: Callable[[Floats, int], bool]
) -> list[Rule]:
    """Return the rules that give one value a subject: a constant, or else columns.

    `holds` judges a rule's values, given how many numbers were estimated for it.
    """
    known = weight > 0
    mean = float(np.average(target[known], weights=weight[known]))
    if holds(np.full(len(target), mean), 1):
        return [Rule(None, [mean])]
    found = []
    for name, values in sample.fixed.items():
        for rule in _candidates(name, values[known], target[known], weight[known]):
            if holds(rule.apply(values), len(rule.numbers)):
                found.append(rule)
                break
    return found


def _candidates(
    name: Any, values: pd.Series, target: Floats, weight: Floats
) -> Iterator[Rule]:
    """Yield a column's best rules, where each number rests on two subjects or more."""
    codes, labels = pd.factorize(values)
    if codes.min() < 0 or len(labels) < 2:
        return
    if values.dtype == float and len(values) >= 2 * _SUBJECTS_A_NUMBER:
        yield Rule(name, list(_regress(values.to_numpy(), target, weight)))
    if len(values) >= _SUBJECTS_A_NUMBER * len(labels):
        means = np.bincount(codes, weight * target) / np.bincount(codes, weight)
        yield Rule(name, means.tolist(), labels.tolist())


def _regress(x: Floats, y: Floats, weight: Floats) -> tuple[float, float]:
    """Return the intercept and slope of weighted least squares."""
    center, level = np.average(x, weights=weight), np.average(y, weights=weight)
    slope = (weight * (x - center)) @ (y - level) / (weight @ (x - center) ** 2)
    return float(level - slope * center), float(slope)


def _values(rule: Rule, sample: Sample, subjects: int) -> Floats:
    if rule.column is None:
        return np.full(subjects, rule.numbers[0])
    return rule.apply(sample.fixed[rule.column])


def _consult(rules: list[Rule], frame: pd.DataFrame, first: Integers) -> Floats:
    """Return what the rules say of each subject: NaN if nothing, or if they differ."""
    if rules and rules[0].column is None:
        return np.full(len(first), rules[0].numbers[0])
    result = np.full(len(first), np.nan)
    differ: Booleans = np.zeros(len(first), dtype=bool)
    for rule in rules:
        with suppress(DataError):  # the model needs no such column
            said = rule.apply(tables.column(frame, rule.column).iloc[first])
            differ |= np.abs(said - result) > _AGREEMENT * np.abs(rule.numbers).max()
            result = np.where(np.isnan(result), said, result)
    return np.where(differ, np.nan, result)
