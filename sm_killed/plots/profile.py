"""Profile likelihoods, of any model."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .canvas import GRAY, color, literal, one_axes


def profile(
    curve: pd.Series, quantity: str, level: tuple[float, str] | None, ax: Axes | None
) -> Figure:
    """Draw a profile by value, with a named level across it."""
    figure, ax = one_axes(ax)
    curve = curve.sort_index()
    ax.plot(curve.index, curve, "o-", color=color(0), ms=3)
    if level is not None:
        ax.axhline(level[0], color=GRAY, ls="--", lw=1, label=literal(level[1]))
        ax.legend(frameon=False)
    ax.set(xlabel=literal(curve.index.name), ylabel=quantity)
    return figure
