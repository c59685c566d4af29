"""Read when and how each subject's follow-up began and ended."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from ...core import tables
from ...core.spells import SpellColumns, SpellRows, Spells, read_spells
from ...core.tables import Integers
from .time_axis import TimeAxis


class Outcomes(Spells):
    """Follow-up as a joint model has it: one spell a subject, in their order."""


@dataclass
class OutcomeColumns:
    """The user's keywords that describe the outcome."""

    duration: Any = None
    event: Any = None
    entry: Any = None
    bounds: Any = None
    interval: float | None = None
    causes: Any = None

    def __post_init__(self) -> None:
        if (self.duration is None) == (self.bounds is None):
            raise TypeError("Give either duration= or, for intervals, bounds=.")
        if self.bounds is not None:
            if isinstance(self.bounds, str) or len(self.bounds) != 2:
                raise TypeError("bounds= names two columns: lower and upper.")
            self.bounds = list(self.bounds)
        if not (self.causes is None or isinstance(self.causes, str)):
            self.causes = list(self.causes)
            if len(set(self.causes)) < len(self.causes):
                raise ValueError("causes= lists each label once.")
            if self.event is None:
                raise TypeError("With causes= as labels, event= names their column.")

    @property
    def names(self) -> list[Any]:
        """The columns that the keywords name."""
        cause = self.causes if isinstance(self.causes, str) else None
        named = [self.duration, self.event, self.entry, cause, *(self.bounds or ())]
        return [name for name in named if name is not None]

    def select(self, frame: pd.DataFrame) -> SpellColumns:
        """Return those columns of a table."""

        def column(name: Any) -> Any:
            return None if name is None else tables.column(frame, name)

        return SpellColumns(
            column(self.duration),
            column(self.event),
            column(self.entry),
            self.bounds and (column(self.bounds[0]), column(self.bounds[1])),
            column(self.causes) if isinstance(self.causes, str) else self.causes,
            self.interval,
        )


def read_outcomes(
    frame: pd.DataFrame,
    columns: OutcomeColumns,
    codes: Integers,
    first: Integers,
    who: Any,
    axis: TimeAxis,
    known: list[Any] | None,
) -> tuple[Outcomes, list[Any]]:
    """Return the outcomes, and the causes' labels: `known`, or those in the table."""
    selected = columns.select(frame)
    spells, labels = read_spells(selected, SpellRows(who, codes, first), known)
    for column, times in (
        (selected.end, spells.duration),
        (selected.entry, spells.entry),
    ):
        if column is not None:
            axis.check(column.iloc[first], times, who[first])
    axis.check_total(spells.duration, selected.end.name)
    return Outcomes(**vars(spells)), labels
