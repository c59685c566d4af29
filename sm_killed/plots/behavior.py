"""The daily cycle: the hourly budget of time, and the hourly patterns."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .canvas import COLORS, GRAY, axes_grid, color, literal

HATCHES = ("", "////", "....", "xxxx")
MARKERS = "os^D"


def draw_budget(budget: pd.DataFrame, fig: Figure | None) -> Figure:
    """Draw shares of time, hours by states: stacked, and on a log scale."""
    fig, (stacked, logged) = axes_grid(fig, 2, panel=(4.9, 3.6))
    places = _place_hours(stacked, budget.index)
    _place_hours(logged, budget.index)
    floors = budget.cumsum(axis=1) - budget
    for i, (state, shares) in enumerate(budget.items()):
        lap = i // len(COLORS) % len(HATCHES)
        stacked.bar(
            places,
            shares,
            width=0.92,
            bottom=floors.iloc[:, i],
            color=color(i),
            hatch=HATCHES[lap],
            edgecolor="white",
            linewidth=0,
            label=literal(state),
        )
        visible = shares.where(shares > 0)
        logged.plot(places, visible, color=color(i), marker=MARKERS[lap], markersize=3)
    stacked.set(ylim=(0, 1), ylabel="share of observed time")
    logged.set(yscale="log", ylabel="share (log scale)")
    logged.legend(
        *stacked.get_legend_handles_labels(),
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        ncols=1 + budget.shape[1] // 15,
        frameon=False,
        reverse=True,
    )
    return fig


def draw_patterns(
    patterns: pd.DataFrame, explained: pd.DataFrame, fig: Figure | None
) -> Figure:
    """Draw a panel for each row of `explained`, with a line for each of its columns."""
    columns = int(np.ceil(np.sqrt(len(explained))))
    fig, axes = axes_grid(fig, len(explained), columns, (3.4, 2.6))
    for ax, (name, shares) in zip(axes, explained.iterrows(), strict=True):
        places = _place_hours(ax, patterns.index)
        for i, number in enumerate(shares.index):
            label = f"pattern {number}"
            ax.plot(places, patterns[name, number], ".-", color=color(i), label=label)
        percents = ", ".join(f"{share:.1%}" for share in shares)
        ax.set_title(literal(f"{name} ({percents})"), fontsize="medium")
        ax.set_ylabel("weight")
        if len(shares) > 1:
            ax.axhline(0, color=GRAY, linewidth=0.6)
    if explained.shape[1] > 1:
        axes[columns - 1].legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return fig


def _place_hours(ax: Axes, hours: pd.Index) -> np.ndarray:
    """Label a clock that may pass midnight, and return the middle of each hour."""
    places = hours[0] + (hours.to_numpy() - hours[0]) % 24
    ticks = np.arange(places[0], places[-1] + 2, 1 + (places[-1] - places[0]) // 8)
    ax.set_xticks(ticks, [str(t if t <= 24 else t - 24) for t in ticks])
    ax.set(xlabel="hour", xlim=(places[0], places[-1] + 1))
    return places + 0.5
