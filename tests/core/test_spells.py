"""The reader of follow-up, on tables small enough to read by hand."""

import numpy as np
import pandas as pd
import pytest

from sm_killed import DataError
from sm_killed.core.spells import SpellColumns, SpellRows, order_spells, read_spells

NAN, INF = np.nan, np.inf


def columns_of(repeats=1, **given):
    """Make each tuple a column, with each cell on some rows."""
    found = {
        name: pd.Series(np.repeat(cells, repeats), name=name)
        if isinstance(cells, tuple)
        else cells
        for name, cells in given.items()
    }
    if "upper" in found:
        found["bounds"] = found.pop("lower"), found.pop("upper")
    return SpellColumns(**found)


def read(repeats, **given):
    """Read spells from one row each, or from several as in a table of visits."""
    columns = columns_of(repeats, **given)
    spell = np.arange(len(columns.end)) // repeats
    who = np.array(list("abc"))[spell]
    first = np.arange(0, len(spell), repeats)
    rows = SpellRows(who) if repeats == 1 else SpellRows(who, spell, first)
    spells, labels = read_spells(columns, rows)
    return np.column_stack(list(vars(spells).values())).tolist(), labels


# Each spell as its entry, lower end, upper end and cause.
READINGS = [
    ({"duration": (2, 0), "event": (1, 0)}, [[0, 2, 2, 0], [0, 0, 0, -1]]),
    (
        {"duration": (5, 5, 1), "event": (1, 0, 1), "interval": 2},
        [[0, 3, 5, 0], [0, 5, 5, -1], [0, 0, 1, 0]],
    ),
    (
        {"duration": (5, 5), "event": (1, 0), "interval": 2, "align": "center"},
        [[0, 4, 6, 0], [0, 5, 5, -1]],
    ),
    ({"duration": (0,), "interval": 2, "align": "start"}, [[0, 0, 2, 0]]),
    ({"duration": (0.1 + 0.2,), "interval": 0.3}, [[0, 0, 0.1 + 0.2, 0]]),
    ({"duration": (5,), "entry": (4,), "interval": 2}, [[4, 4, 5, 0]]),
    ({"duration": (4,), "entry": (4,), "event": (0,)}, [[4, 4, 4, -1]]),
    (
        {"lower": (1, 2, 3), "upper": (4, NAN, INF)},
        [[0, 1, 4, 0], [0, 2, 2, -1], [0, 3, 3, -1]],
    ),
    (
        {"lower": (0.3, 0.1 + 0.2), "upper": (0.1 + 0.2, 0.3)},
        [[0, 0.3, 0.3, 0], [0, 0.1 + 0.2, 0.1 + 0.2, 0]],
    ),
    (
        {
            "lower": (1, NAN, 3),
            "upper": (4, NAN, 0),
            "event": (1, 0, 0),
            "duration": (9, 7, NAN),
        },
        [[0, 1, 4, 0], [0, 7, 7, -1], [0, 3, 3, -1]],
    ),
]


@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize(("given", "expected"), READINGS)
def test_a_spell_ends_where_its_columns_say(given, expected, repeats):
    assert read(repeats, **given) == (expected, [None])


@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize(
    ("given", "causes", "labels"),
    [
        ({"event": ("y", "alive", "x"), "causes": ["y", "x"]}, [0, -1, 1], ["y", "x"]),
        ({"event": (1, 0, 1), "causes": ("y", "z", "x")}, [1, -1, 0], ["x", "y"]),
        ({"causes": (7, 0, 3)}, [1, -1, 0], [3, 7]),
    ],
)
def test_causes_are_coded_three_ways(given, causes, labels, repeats):
    spells, found = read(repeats, duration=(1, 2, 3), **given)
    assert ([spell[-1] for spell in spells], found) == (causes, labels)


@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"duration": (1, 0)}, "'duration' leaves no time at risk"),
        ({"duration": (1, 2), "entry": (0, 2)}, "'entry' leaves no time at risk"),
        ({"duration": (1, 2), "entry": (0, 3)}, "'entry' is after the exit"),
        ({"lower": (1, 2), "upper": (1, 1.999)}, "'upper' is below the lower"),
        ({"lower": (1, NAN), "upper": (1, 3)}, "'lower' has missing"),
        ({"lower": (1, INF), "upper": (1, INF)}, "'lower' has infinite"),
        ({"lower": (1, 2), "upper": (1, NAN), "event": (1, 1)}, "'upper' is open"),
        (
            {"duration": (1, 2, 3), "event": ("x", "p", "q"), "causes": ["x"]},
            "'event' has other labels",
        ),
    ],
)
def test_a_fault_names_its_column_and_subject(given, message, repeats):
    with pytest.raises(DataError, match=f"{message}.*subjects? 'b'"):
        read(repeats, **given)


def test_a_new_table_keeps_to_the_known_causes():
    columns = columns_of(duration=(1, 2), causes=(0, 7))
    assert read_spells(columns, SpellRows(), [3, 7])[0].cause.tolist() == [-1, 1]
    with pytest.raises(DataError, match=r"'causes' has other labels.*row 1"):
        read_spells(columns, SpellRows(), [3, 5])


def ordered(subject, **given):
    columns = columns_of(**given)
    spells, _ = read_spells(columns, SpellRows())
    return order_spells(spells, pd.Series(list(subject)), columns.duration)


def test_spells_may_come_in_any_order_leave_gaps_and_meet_within_rounding():
    found = ordered(
        "babb", entry=(5, 0, 0.3, 0), duration=(6, 9, 2, 0.1 + 0.2), event=(1, 1, 0, 0)
    )
    assert found.rows.tolist() == [1, 3, 2, 0]
    assert (found.first.tolist(), found.labels.tolist()) == ([0, 1], ["a", "b"])


def test_a_spell_of_no_length_comes_before_the_one_that_starts_with_it():
    found = ordered("aa", entry=(2, 2), duration=(5, 2), event=(1, 0))
    assert found.rows.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("duration", "event", "message"),
    [
        ((9, 2.001, 5), (1, 0, 1), "overlapping spells"),
        ((9, 2, 5), (1, 1, 0), "an event before a later spell"),
    ],
)
def test_a_subjects_spells_must_agree(duration, event, message):
    with pytest.raises(DataError, match=f"'duration' has {message}.*subject 'b'"):
        ordered("abb", entry=(0, 0, 2), duration=duration, event=event)
