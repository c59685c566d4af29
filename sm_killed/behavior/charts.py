"""Event history charts of any long table (Carey et al. 1998)."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..core import tables
from ..core.spells import constant_within
from ..core.tables import Floats, Integers
from ..exceptions import DataError, SizeError

if TYPE_CHECKING:
    from ..plots.canvas import Axes, Figure

MAX_PANELS = 64
LAST_STEP = 1e12  # a larger number is a timestamp
# A lifespan is in other units if it is both long, and many times the last step.
LONG_LIFESPAN, TIMES_THE_LAST_STEP = 10_000, 1000


def plot_event_history(
    data: pd.DataFrame,
    value: Hashable | Sequence[Hashable],
    *,
    subject: Hashable,
    time: Hashable,
    duration: Hashable | None = None,
    event: Hashable | None = None,
    scale: str = "tertiles",
    colors: str = "color-blind",
    ax: "Axes | None" = None,
    fig: "Figure | None" = None,
) -> "Figure":
    """Draw each subject as a strip as long as its life, colored by a measurement.

    The longest lives are at the bottom, so without censoring the right edge is the
    survival curve. Steps with no value are gray, and censored subjects end in an
    arrowhead. Beyond 1,000 subjects or 2,000 steps, neighbors' colors are averaged.

    Parameters
    ----------
    data : DataFrame
        One row a subject and step.
    value : str or list of str
        The column to color by. A list gives a grid of charts.
    subject, time : str
        Columns. Time runs in whole steps from 1.
    duration : str, optional
        The column of lifespans. The default is each subject's last step.
    event : str, optional
        A column that is 1 for a death and 0 for censoring. Left out, all died.
    scale : {"tertiles", "continuous"}
        Tertiles pool all subjects and steps. Equal values always share a color.
    colors : {"color-blind", "traffic-light"}
        The second is the classic scheme: green for low and red for high.
    ax, fig : optional
        The axes for one chart, or an empty figure for any number.

    Returns
    -------
    Figure
    """
    from ..plots.event_history import SCHEMES, Histories, draw_event_histories

    tables.choice("scale", scale, ["tertiles", "continuous"])
    tables.choice("colors", colors, SCHEMES)
    names = list(value) if isinstance(value, list | pd.Index | np.ndarray) else [value]
    if len(names) > MAX_PANELS:
        raise SizeError(f"A grid holds up to {MAX_PANELS} charts, not {len(names):,}.")
    if not names or (ax is not None and (len(names) > 1 or fig is not None)):
        raise ValueError("Give ax= for one value, or fig= for one or more.")
    frame = tables.prepare(data)
    if not len(frame):
        raise DataError("The table has no rows.")
    who = tables.column(frame, subject)
    owner, subjects = tables.labels(who)
    times = tables.column(frame, time)
    steps = _read_steps(times, owner, who)
    one_row = np.empty(len(subjects), np.int64)  # of each subject
    one_row[owner] = np.arange(len(owner))

    lifespans, died = np.zeros(len(subjects)), np.ones(len(subjects), dtype=bool)
    if duration is None:
        np.maximum.at(lifespans, owner, steps)
    else:
        ends = tables.column(frame, duration)
        lifespans = np.ceil(
            constant_within(ends, tables.numbers(ends, who), owner, one_row, who)
        )
        _check_lifespans(lifespans[owner], steps, times, duration, who)
    if event is not None:
        events = tables.column(frame, event)
        died = constant_within(
            events, tables.indicator(events, who), owner, one_row, who
        )
    values = {
        name: tables.numbers(tables.column(frame, name), who, allow_missing=True)
        for name in names
    }
    histories = Histories(owner, steps, lifespans.astype(np.int64), died)
    return draw_event_histories(histories, values, time, scale, colors, ax, fig)


def _read_steps(column: pd.Series, owner: Integers, who: pd.Series) -> Integers:
    """Read times that are whole steps from 1, and that no subject repeats."""
    steps = tables.numbers(column, who)
    remedy = "A chart takes one row a subject and step: 1, 2, 3 and so on."
    bad = (steps < 1) | (steps != np.round(steps)) | (steps > LAST_STEP)
    tables.refuse(column, bad, "is not a whole step from 1", remedy, who)
    repeated = pd.DataFrame({"owner": owner, "step": steps}).duplicated()
    tables.refuse(column, repeated, "has repeated steps", remedy, who)
    return steps.astype(np.int64)


def _check_lifespans(
    lifespans: Floats,
    steps: Integers,
    times: pd.Series,
    duration: Hashable,
    who: pd.Series,
) -> None:
    """Refuse lifespans, given by row, that end before the steps or far after them."""
    remedy = f"Remove those rows, or correct {duration!r}."
    tables.refuse(times, steps > lifespans, "has steps after the lifespan", remedy, who)
    if lifespans.max() > max(TIMES_THE_LAST_STEP * steps.max(), LONG_LIFESPAN):
        raise SizeError(
            f"Column {duration!r} reaches {lifespans.max():,.0f}, over "
            f"{TIMES_THE_LAST_STEP:,} times the last step. Is it in the units of "
            f"{times.name!r}?"
        )
