"""Hazards and mixing distributions."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .canvas import color, literal, one_axes

_FITTED = "fitted"


def hazard(
    raw: pd.Series, fitted: pd.Series, ax: Axes | None, *, label: str | None, log: bool
) -> Figure:
    """Draw raw rates as points and a fitted curve, both by age, in the next color."""
    figure, ax = one_axes(ax)
    shade = color(sum(line.get_gid() == _FITTED for line in ax.lines))
    shown = raw[np.isfinite(raw) & (raw > 0 if log else True)]
    names = ("life table", "fitted") if label is None else (None, literal(label))
    ax.plot(
        shown.index, shown, "o", color=shade, ms=3, alpha=0.45, mew=0, label=names[0]
    )
    ax.plot(fitted.index, fitted, color=shade, label=names[1], gid=_FITTED)
    if log:
        ax.set_yscale("log")
    ax.set(xlabel=literal(raw.index.name), ylabel=str(raw.name).capitalize())
    ax.legend(frameon=False)
    return figure


def atoms(
    log_frailty: np.ndarray, mass: np.ndarray, ax: Axes | None, *, cube_root: bool
) -> Figure:
    """Draw atoms as stems. Those at a limit stand at the edges, marked as such."""
    figure, ax = one_axes(ax)
    height = np.cbrt(mass) if cube_root else mass
    finite = log_frailty[np.isfinite(log_frailty)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    margin = max(0.2 * (high - low), 1)
    places = np.clip(log_frailty, low - margin, high + margin)
    for place, top, true in zip(places, height, log_frailty, strict=True):
        shade = color(0 if np.isfinite(true) else 1)
        ax.plot([place, place], [0, top], "o-", color=shade, ms=4, markevery=[1])
        if not np.isfinite(true):
            text = "frailty 0" if true < 0 else "frailty \N{INFINITY}"
            ax.annotate(
                text, (place, top), (0, 6), textcoords="offset points", ha="center"
            )
    ax.margins(0.1)
    _label(ax, "mass", cube_root)
    return figure


def density(
    log_frailty: np.ndarray, values: np.ndarray, ax: Axes | None, *, cube_root: bool
) -> Figure:
    """Draw a smooth mixing distribution."""
    figure, ax = one_axes(ax)
    ax.plot(log_frailty, np.cbrt(values) if cube_root else values, color=color(0))
    _label(ax, "density", cube_root)
    return figure


def _label(ax: Axes, quantity: str, cube_root: bool) -> None:
    name = f"Cube root of {quantity}" if cube_root else quantity.capitalize()
    ax.set(xlabel="Log frailty", ylabel=name, ylim=(0, None))
