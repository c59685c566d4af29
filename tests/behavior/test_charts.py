import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from behavior.logs import BOUTS, random_bouts
from matplotlib.colors import to_hex

import sm_killed as sk

COLUMNS = {"subject": "id", "time": "day", "duration": "life", "event": "died"}
SMALL = pd.DataFrame(
    [("x", 1, 1, 2, 0), ("x", 2, 2, 2, 0), ("y", 1, 3, 3, 1), ("y", 3, 1.5, 3, 1)],
    columns=["id", "day", "v", "life", "died"],
)


def test_strips_are_sorted_colored_and_marked():
    _, ax = plt.subplots()
    figure = sk.plot_event_history(SMALL, "v", **COLUMNS, colors="traffic-light", ax=ax)
    assert figure is ax.figure
    pixels = ax.images[0].get_array() / 255
    drawn = [[to_hex(p) if p[3] else None for p in row] for row in pixels]
    green, yellow, red, gray = "#1a9641", "#ffe03d", "#d7191c", "#b4b4b4"
    assert drawn == [[red, gray, green], [green, yellow, None]]
    assert ax.lines[0].get_xydata().tolist() == [[2, 1.5]]


@pytest.mark.parametrize(
    ("values", "classes"), [([0] * 8 + [1, 2], 3), ([0] + [1] * 9, 2), ([5] * 10, 1)]
)
def test_ties_leave_no_difference_hidden(values, classes):
    data = pd.DataFrame({"id": 1, "day": range(1, 11), "v": values})
    ax = sk.plot_event_history(data, "v", subject="id", time="day").axes[0]
    assert len(np.unique(ax.images[0].get_array()[0], axis=0)) == classes


def test_a_crowd_is_averaged_and_keeps_its_survival_curve():
    life = np.random.default_rng(0).geometric(0.001, 10_000)
    data = pd.DataFrame({"id": range(10_000), "day": 1, "v": life, "life": life})
    figure = sk.plot_event_history(
        data.assign(died=1), "v", **COLUMNS, scale="continuous"
    )
    image = figure.axes[0].images[0]
    assert image.get_array().size <= 1000 * 2000 * 4
    area = image.get_array()[..., 3].mean() / 255 * image.get_extent()[1]
    assert area == pytest.approx(life.mean(), rel=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"day": [0, 1, 1, 2]}, "whole step"),
        ({"day": 1}, "repeated steps"),
        ({"life": 2}, "after the lifespan.*'y'"),
        ({"life": [2, 3, 3, 3]}, "differs within.*'x'"),
        ({"died": 2}, "not 0/1"),
        ({"life": 1e7}, "units of 'day'"),
    ],
)
def test_a_faulty_table_names_the_cause(change, message):
    with pytest.raises((sk.DataError, sk.SizeError), match=message):
        sk.plot_event_history(SMALL.assign(**change), "v", **COLUMNS)


def test_labels_stay_text_in_every_plot():
    names = {"a": r"$\nosuch$", "b": "_<b>5%"}
    log = random_bouts(0).replace(names | {"c": "?"})
    options = BOUTS | {"unit": "min", "unobserved": ["?"]}
    cycle, daily = sk.daily_cycle(log, **options), sk.summarize_behavior(log, **options)
    chart = daily.plot_event_history(pd.Series(9, ["ann", "bob", "cy"]))
    for figure in [chart, cycle.plot_budget(), cycle.plot_patterns(patterns=2)]:
        figure.draw_without_rendering()
        texts = " ".join(text.get_text() for text in figure.findobj(plt.Text))
        assert r"\$\nosuch\$" in texts
        assert "_<b>5%" in texts
