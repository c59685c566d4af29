"""What every plot shares: the figure, the colors and literal text."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..latex import escape_latex

# The Okabe-Ito palette, which color-blind readers can tell apart.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GRAY = "#999999"


def color(index: int) -> str:
    """Return a color of the palette, which repeats."""
    return COLORS[index % len(COLORS)]


def literal(label: object) -> str:
    """Return a user's label in a form that matplotlib prints as it is."""
    text = str(label).replace("$", r"\$")
    if plt.rcParams["text.usetex"]:
        return escape_latex(str(label))
    # A legend hides labels that start with an underscore.
    return f" {text}" if text.startswith("_") else text


def one_axes(
    ax: Axes | None, size: tuple[float, float] = (6.4, 4.0)
) -> tuple[Figure, Axes]:
    """Return the user's axes and their figure, or new ones."""
    if ax is None:
        _, ax = plt.subplots(figsize=size, layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
    figure = ax.figure.figure
    assert isinstance(figure, Figure)
    return figure, ax


def axes_grid(
    fig: Figure | None,
    count: int,
    columns: int = 2,
    panel: tuple[float, float] = (4.6, 3.3),
) -> tuple[Figure, list[Axes]]:
    """Return the user's figure or a new one, with `count` axes in rows."""
    columns = min(columns, count)
    rows = int(np.ceil(count / columns))
    if fig is None:
        size = (panel[0] * columns, panel[1] * rows)
        fig = plt.figure(figsize=size, layout="constrained")
    axes = [fig.add_subplot(rows, columns, i + 1) for i in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return fig, axes
