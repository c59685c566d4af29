"""Users' lifetimes, checked once and frozen as arrays."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ...core import tables
from ...core.spells import (
    SpellColumns,
    SpellRows,
    Spells,
    constant_within,
    order_spells,
    read_spells,
)
from ...core.tables import Booleans, Floats, Integers
from ...exceptions import DataError

CENSORED, EXACT, INTERVAL = 0, 1, 2


@dataclass(frozen=True)
class Lifetimes:
    """Subjects and their spells, in order of subject and age.

    Attributes
    ----------
    start, stop : ndarray, (spells,)
        The ages between which the subject was seen to survive.
    covariates : ndarray, (spells, terms)
    first : ndarray, (subjects,)
        The position of each subject's first spell.
    outcome : ndarray, (subjects,)
        How the last spell ended: `CENSORED`, `EXACT` or `INTERVAL`.
    upper : ndarray, (subjects,)
        The end of the interval of death. For other outcomes, the last `stop`.
    weight : ndarray, (subjects,)
    """

    start: Floats
    stop: Floats
    covariates: Floats
    first: Integers
    outcome: Integers
    upper: Floats
    weight: Floats

    def __len__(self) -> int:
        return len(self.first)

    @cached_property
    def last(self) -> Integers:
        """The position of each subject's last spell."""
        return np.append(self.first[1:], len(self.start)) - 1

    @cached_property
    def owner(self) -> Integers:
        """The subject of each spell."""
        return np.repeat(np.arange(len(self)), self.last - self.first + 1)

    @cached_property
    def entry(self) -> Floats:
        """The age at which each subject was first seen."""
        return self.start[self.first]

    @cached_property
    def end(self) -> Floats:
        """The age at which each spell ends, with its interval of death."""
        end = self.stop.copy()
        end[self.last] = self.upper
        return end

    @cached_property
    def changes(self) -> Booleans:
        """Whether each covariate differs from the subject's spell before: by spell."""
        changes = np.zeros(self.covariates.shape, dtype=bool)
        if len(self) < len(self.start):
            changes[1:] = self.covariates[1:] != self.covariates[:-1]
            changes[self.first] = False
        return changes

    @property
    def events(self) -> float:
        """The number of deaths."""
        return float(self.weight[self.outcome != CENSORED].sum())

    def spells_of(self, subjects: Integers) -> tuple[Integers, Integers]:
        """Return some subjects' spells, and where each one's first is among them."""
        counts = self.last[subjects] - self.first[subjects] + 1
        first = np.cumsum(counts) - counts
        spells = np.repeat(self.first[subjects] - first, counts)
        return spells + np.arange(len(spells)), first

    def take(self, subjects: Integers, weight: Floats) -> "Lifetimes":
        """Return some of the subjects, with new weights."""
        spells, first = self.spells_of(subjects)
        return Lifetimes(
            self.start[spells],
            self.stop[spells],
            self.covariates.take(spells, axis=0),
            first,
            self.outcome[subjects],
            self.upper[subjects],
            weight,
        )

    def until(self, age: float) -> "Lifetimes":
        """Return the lives as if each last spell went on, all cut off at an age."""
        stop = np.minimum(self.stop, age)
        stop[self.last] = age
        return replace(
            self,
            start=np.minimum(self.start, age),
            stop=stop,
            outcome=np.full(len(self), CENSORED),
            upper=stop[self.last],
        )

    def distinct(self) -> tuple["Lifetimes", Integers]:
        """Pool identical subjects, in an order that does not depend on the table's.

        Also return each subject's position among them: -1 if its weight is 0.
        """
        ends = [self.outcome[self.owner], self.upper[self.owner]]
        key = np.zeros(len(self.start), dtype=np.uint64)
        for values in [self.start, self.stop, *ends, *self.covariates.T]:
            key = pd.util.hash_array(key ^ (values + 0.0).view(np.uint64))
        codes, keys = pd.factorize(np.add.reduceat(key, self.first), sort=True)
        example = np.empty(len(keys), dtype=np.int64)
        example[codes] = np.arange(len(self))
        weight = np.bincount(codes, self.weight).astype(float)
        order = np.argsort(self.upper[example], kind="stable")
        order = order[weight[order] > 0]
        position = np.full(len(keys), -1)
        position[order] = np.arange(len(order))
        return self.take(example[order], weight[order]), position[codes]


@dataclass(frozen=True)
class Table:
    """Lifetimes, with the way back to the table that they came from.

    Attributes
    ----------
    rows : ndarray, (spells,)
        The table's row for each spell.
    labels : Index, (subjects,)
    """

    lifetimes: Lifetimes
    rows: Integers
    labels: pd.Index

    def by_subject(self, values: pd.Series, numbers: np.ndarray) -> np.ndarray:
        """Return one of a column's `numbers` for each subject. They may not vary."""
        lives, ordered = self.lifetimes, numbers[self.rows]
        if len(lives) == len(ordered):
            return ordered
        who = self.labels[lives.owner]
        return constant_within(
            values.iloc[self.rows], ordered, lives.owner, lives.first, who
        )


def read(
    time: pd.Series,
    covariates: Floats,
    *,
    event: pd.Series | None = None,
    entry: pd.Series | None = None,
    subject: pd.Series | None = None,
    freq_weights: pd.Series | None = None,
    weights: pd.Series | None = None,
    bounds: tuple[pd.Series, pd.Series] | None = None,
    interval: float | None = None,
    align: str = "end",
) -> Table:
    """Check a table's columns, and return its lifetimes.

    The keywords are those of `FrailtyMixture`.
    """
    if not len(time):
        raise DataError("The table has no rows.")
    who = None if subject is None else subject.to_numpy()
    columns = SpellColumns(time, event, entry, bounds, interval=interval, align=align)
    spells, _ = read_spells(columns, SpellRows(who))
    if subject is None:
        rows = first = np.arange(len(time))
        labels = time.index
    else:
        rows, first, labels = order_spells(spells, subject, time)
        covariates = covariates.take(rows, axis=0)
    table = Table(_lifetimes(spells, rows, first, covariates), rows, labels)
    if weights is not None and freq_weights is not None:
        raise ValueError("Give freq_weights= or weights=, not both.")
    if (column := freq_weights if weights is None else weights) is None:
        return table
    numbers = tables.numbers(column, who, nonnegative=True)
    weight = table.by_subject(column, numbers)
    if weights is None:
        _check_thousands(column, numbers, who)
    elif weight.any():  # their scale has no meaning, and subjects are still counted
        weight = weight / weight[weight > 0].mean()
    return Table(replace(table.lifetimes, weight=weight), rows, labels)


def _lifetimes(
    spells: Spells, rows: Integers, first: Integers, covariates: Floats
) -> Lifetimes:
    """Return subjects of weight 1, from their spells in the order of `rows`."""
    last = rows
    if len(first) < len(rows):
        last = rows[np.append(first[1:], len(rows)) - 1]
    is_wide, died = (spells.lower < spells.duration)[last], (spells.cause >= 0)[last]
    outcome = np.where(died, np.where(is_wide, INTERVAL, EXACT), CENSORED)
    return Lifetimes(
        spells.entry[rows],
        spells.lower[rows],
        covariates,
        first,
        outcome,
        spells.duration[last],
        np.ones(len(first)),
    )


def _check_thousands(values: pd.Series, weight: Floats, who: np.ndarray | None) -> None:
    """Refuse counts such as 1.733 among whole ones: the dot may mark thousands."""
    is_fraction = weight % 1 != 0
    if not is_fraction.any() or is_fraction.mean() > 0.9 or weight.max() >= 1000:
        return
    fractions = weight[is_fraction]
    has_three, has_two = (np.allclose(fractions.round(d), fractions, 0) for d in (3, 2))
    if has_three and not has_two and fractions.min() > 1:
        remedy = (
            "If the dot marks thousands, read the file with thousands='.' and "
            "decimal=','. If these are fractions of subjects, round them."
        )
        tables.refuse(values, is_fraction, "mixes counts with decimals", remedy, who)
