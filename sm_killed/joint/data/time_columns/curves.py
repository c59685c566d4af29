"""Recognize a column that is a function of time, but not a line, and write it out."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ....core.formulas import quote
from ....core.tables import Floats
from .histories import History, Sample, resolution

# Fewer changes than this, or fewer distinct times, may line up by chance.
_LEAST_STEPS, _LEAST_MOVES, _LEAST_TIMES, _LEAST_WINDOWS = 4, 5, 4, 10
_SMALL = 100  # with fewer changes, visits may be too far apart to compare
# Subjects at one time clash if they are this share of a usual change apart. A function
# may show a few clashes for each change, at its peaks and where times are rounded.
_CLASH, _MOST_CLASHES = 0.1, 0.02
# A curve is smooth, or has a known form, if it is this share of its rise from that.
_SMOOTH, _CLOSE = 0.03, 1e-3
_LEAST_SHARE = 0.1  # of a shift's range, that the times must span to matter beside it
_MOST_LEVELS = 10  # a column with more values is no grouping


class _View(NamedTuple):
    """A way to see a column as one function for all subjects.

    The history's time is the function's `argument`, and its value is the column over
    `factor`. Both are written as in a formula.
    """

    history: History
    argument: str
    factor: str = ""


def describe_curve(
    name: Any, history: History, sample: Sample, labeled: bool
) -> str | None:
    """Say why a column cannot be continued and what to write; None for a covariate."""
    if not len(history.time) or np.ptp(history.value) == 0:
        return None
    is_function, found = _recognize(
        name, sample.without_repeats(history), sample, labeled
    )
    if not is_function:
        return None
    time = quote(sample.time_name)
    instead = (
        f"Write {found} in the formula in its place."
        if found
        else f"Write that function in the formula, as in np.log1p({time}), or use a "
        f"spline such as ns({time}, df=3)."
    )
    return (
        f"Column {name!r} is a function of {sample.time_name!r}, and the table does "
        f"not give its values between the visits or after them. {instead} If it is a "
        f"covariate that keeps its last value, write locf({quote(name)})."
    )


def _recognize(
    name: Any, history: History, sample: Sample, labeled: bool
) -> tuple[bool, str | None]:
    """Tell whether a column is a function of time, and its formula if it has one."""
    is_small = len(history.moves) < _SMALL
    others = {other: values for other, values in sample.fixed.items() if other != name}
    for view in _views(history, quote(sample.time_name), others, labeled):
        agree = _subjects_agree(view.history)
        if not (agree or is_small):
            continue
        # Where few subjects have like times, only a known form is evidence.
        found = None if labeled else _write_curve(view)
        is_plain = view.history is history and len(history.moves) >= _LEAST_STEPS
        if not found and (agree or is_plain):
            found = _write_steps(view, labeled)
        if found or agree:
            return True, found
    if labeled:
        return False, None
    # A function in one group and constant in the rest, with no column for the group.
    moving = history.where((history.spread(history.value) > 0)[history.subject])
    in_group = len(np.unique(moving.value)) >= _LEAST_TIMES and _subjects_agree(moving)
    return in_group or _is_smooth(history) or _has_one_rate(history), None


def _views(
    history: History, time: str, fixed: dict[Any, pd.Series], labeled: bool
) -> Iterator[_View]:
    """Yield the column against time; times a covariate; and on a shifted clock."""
    yield _View(history, time)
    moves = len(history.moves) > 0
    is_curve = moves and not labeled and len(np.unique(history.value)) > _MOST_LEVELS
    for name, values in fixed.items():
        for text, factor in () if labeled else _factors(name, values):
            by_row = factor[history.subject]
            if by_row.any() and not history.value[by_row == 0].any():
                part = history.where(by_row != 0)
                scaled = replace(part, value=part.value / by_row[by_row != 0])
                yield _View(scaled, time, text)
        if values.dtype == float and not values.hasnans:
            shift = values.to_numpy()[history.subject]
            if not moves and np.ptp(history.time) < _LEAST_SHARE * np.ptp(shift):
                continue  # any function of the shift alone would pass
            # A step at a time of the subject's own, as when its treatment starts, is a
            # covariate that truly changes. A step in age is not.
            for sign, mark in [(1, "+"), (-1, "-")][: 1 + is_curve]:
                moved = replace(history, time=history.time + sign * shift)
                yield _View(moved, f"({time} {mark} {quote(name)})")


def _factors(name: Any, values: pd.Series) -> Iterator[tuple[str, Floats]]:
    """Yield a column's numbers, and an indicator for each of its labels."""
    if values.hasnans:
        return
    if values.dtype == float:
        yield quote(name), values.to_numpy()
    codes, labels = pd.factorize(values)
    for code, label in enumerate(labels if len(labels) <= _MOST_LEVELS else ()):
        yield f"I({quote(name)} == {label!r})", 1.0 * (codes == code)


def _subjects_agree(history: History) -> bool:
    """Tell whether subjects agree on the value wherever their times are close."""
    if len(history.moves) < _LEAST_MOVES:
        return False
    usual = np.median(history.moves)
    order = np.lexsort([history.value, history.time])
    value = history.value[order]
    change = np.append(0.0, np.abs(np.diff(history.value)) * history.onward)[order]
    times, first, place, counts = np.unique(
        history.time[order], return_index=True, return_inverse=True, return_counts=True
    )
    middle = value[first + counts // 2]
    is_tied = counts[place] > 1
    clashes = is_tied & (np.abs(value - middle[place]) > _CLASH * usual)

    # A row lies between those at the times on either side, if they are
    # near, and they are no farther apart than its subject moves between visits.
    before, after = np.maximum(place - 1, 0), np.minimum(place + 1, len(times) - 1)
    is_flanked = after - before == 2
    is_flanked &= times[after] - times[before] < history.gap / 2
    low, high = np.sort([middle[before], middle[after]], axis=0)
    is_outside = np.maximum(low - value, value - high) > _CLASH * usual
    is_apart = high - low > 2 * np.maximum(change, usual)
    clashes |= is_flanked & (is_outside | (is_apart & (change > 0)))

    # Only rows that follow a change are evidence: all may start from one value.
    judged = int(np.sum((change > 0) & (is_tied | is_flanked)))
    return judged >= _LEAST_MOVES and clashes.sum() <= _MOST_CLASHES * judged


def _is_smooth(history: History) -> bool:
    """Tell whether each subject's values lie on a parabola, four visits at a time."""
    onward, value = history.onward, history.value
    is_window = onward[:-2] & onward[1:-1] & onward[2:]
    starts = np.flatnonzero(is_window & (value[3:] != value[:-3]))
    if len(starts) < _LEAST_WINDOWS:
        return False
    rows = starts + np.arange(4)[:, None]
    time, value = history.time[rows], history.value[rows]
    differences = value
    for order in (1, 2, 3):  # Newton's divided differences
        differences = np.diff(differences, axis=0) / (time[order:] - time[:-order])
    missed = differences[0] * np.prod(time[1] - time[[0, 2, 3]], axis=0)
    return bool(np.all(np.abs(missed) <= _SMOOTH * np.ptp(value, axis=0)))


def _has_one_rate(history: History) -> bool:
    """Tell a clock that starts or stops, as the time since a subject's surgery does.

    Most of its changes are the time elapsed at one rate, over gaps of many lengths.
    """
    changes = np.diff(history.value)
    moved = history.onward & (changes != 0)
    if moved.sum() < _LEAST_WINDOWS:
        return False
    gaps, changes = np.diff(history.time)[moved], changes[moved]
    rate = np.median(changes / gaps)
    steady = np.abs(changes - rate * gaps) <= _SMOOTH * np.abs(changes)
    sizes = np.unique((changes[steady] / np.median(np.abs(changes))).round(2))
    return bool(steady.mean() > 0.5 and len(sizes) >= _LEAST_MOVES)


def _write_steps(view: _View, labeled: bool) -> str | None:
    """Return the formula of a function that takes a few values, one after another."""
    order = np.argsort(view.history.time, kind="stable")
    time, value = view.history.time[order], view.history.value[order]
    jumps = np.flatnonzero(np.diff(value))
    levels = np.unique(value)
    held = len(np.unique(time)) > len(levels)
    if not (
        len(jumps) == len(levels) - 1 < _MOST_LEVELS
        and (held or labeled or len(jumps) == 1)
    ):
        return None
    cuts = [_round_between(time[jump], time[jump + 1]) for jump in jumps]
    if np.any(time[jumps] == time[jumps + 1]):
        return None
    if len(cuts) == 1:
        comparison = "<" if value[-1] == 0 and not labeled else ">="
        return _times_factor(f"I({view.argument} {comparison} {cuts[0]})", view)
    return _times_factor(f"C(np.digitize({view.argument}, [{', '.join(cuts)}]))", view)


def _write_curve(view: _View) -> str | None:
    """Return the formula of a function that has a usual form, up to its units."""
    time, value = view.history.time, view.history.value
    if len(np.unique(time)) < _LEAST_TIMES or len(np.unique(value)) < 3:
        return None
    band = _CLOSE * np.ptp(value) + min(resolution(value), _SMOOTH * np.ptp(value))
    if len(view.history.moves):  # the form must explain the changes too
        band = min(band, np.median(view.history.moves) / 2)
    for text, form in _usual_forms(view).items():
        if np.isfinite(form).all():
            multiple, constant = _least_squares([form], value)
            fits = np.abs(value - multiple * form - constant).max() <= band
            if fits and not (view.factor and abs(constant) > band):
                return _times_factor(text, view)
    return None


def _usual_forms(view: _View) -> dict[str, Floats]:
    """Return the values of the functions that users compute, by their formulas.

    A parabola's center and a hinge's knot are fitted to the column.
    """
    time, value, x = view.history.time, view.history.value, view.argument
    bare = x[1:-1] if x.startswith("(") else x
    with np.errstate(all="ignore"):
        forms = {
            x if x == bare else f"I{x}": time,
            f"I({x}**2)": time**2,
            f"I({x}**3)": time**3,
            f"np.sqrt({bare})": np.sqrt(time),
            f"np.log({bare})": np.log(time),
            f"np.log1p({bare})": np.log1p(time),
            f"np.exp(-{x})": np.exp(-time),
        }
        parabola = _least_squares([time**2, time], value)
        center = -parabola[1] / (2 * parabola[0])
        if len(np.unique(time)) > _LEAST_TIMES:  # its center takes up one
            forms[f"I(({bare} - {center:.4g})**2)"] = (time - center) ** 2
        risen = value != value[time.argmin()]
        slope, origin = _least_squares([time[risen]], value[risen])
        knot = (value[time.argmin()] - origin) / slope
        if len(np.unique(value[risen])) >= _LEAST_TIMES - 1:
            forms[f"np.maximum({bare} - {knot:.4g}, 0)"] = np.maximum(time - knot, 0)
    return forms


def _times_factor(term: str, view: _View) -> str:
    return f"{term}:{view.factor}" if view.factor else term


def _least_squares(columns: list[Floats], value: Floats) -> Floats:
    """Return the coefficients of some columns, and last that of a constant."""
    design = np.column_stack([*columns, np.ones(len(value))])
    sizes = np.maximum(np.abs(design).max(axis=0, initial=0), 1e-300)
    return np.linalg.lstsq(design / sizes, value)[0] / sizes


def _round_between(low: float, high: float) -> str:
    """Return the shortest decimal above `low`, and no higher than `high`."""
    for digits in range(12):
        cut = np.floor(high * 10**digits) / 10**digits
        if cut > low:
            break
    return f"{cut:.12g}"
