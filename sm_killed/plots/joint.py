"""Subjects' paths, test processes, predictions and residuals of joint models."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from .canvas import GRAY, axes_grid, color, literal, one_axes

# More innovations than these would blot a panel and swell a vector file.
_MOST_POINTS, _MOST_QUANTILES = 3000, 500
_FEW_POINTS = 20  # a curve through fewer is drawn with its points
_NORMAL_95 = 1.96  # the half-width of a 95 % band, in standard errors


def process(
    path: pd.Series,
    null: pd.DataFrame,
    band: pd.DataFrame,
    level: float,
    quantity: str,
    title: str,
    ax: Axes | None,
) -> Figure:
    """Draw a path by time, or several by (name, time), over null paths and a band."""
    figure, ax = one_axes(ax)
    time = path.index.get_level_values(-1)
    names = path.index.get_level_values(0) if path.index.nlevels > 1 else None
    codes, labels = pd.factorize(
        np.full(len(path), "observed") if names is None else names
    )
    for k, label in enumerate(labels):
        mine, shade = codes == k, "black" if names is None else color(k)
        ax.plot(
            time[mine], path[mine], ".-", color=shade, label=literal(label), zorder=3
        )
        edges = ax.plot(time[mine], band[mine], "--", color=shade, lw=1)
        if not k:
            edges[0].set_label(f"{100 * level:g}% band")
            for line in ax.plot(time[mine], null[mine], ":", color=GRAY, lw=0.9)[:1]:
                line.set_label("null paths")
    ax.axhline(0, color=GRAY, lw=0.5)
    (low, high), columns = ax.get_ylim(), 3 if names is None else 2
    ax.set_ylim(low, high + 0.1 * (high - low) * np.ceil((len(labels) + 2) / columns))
    ax.set(xlabel=literal(time.name), ylabel=quantity, title=title)
    ax.legend(frameon=False, ncols=columns, loc="upper center", fontsize="small")
    return figure


def markers(
    series: Mapping[str, Mapping[Any, pd.Series]], time: Any, fig: Figure | None
) -> Figure:
    """Draw measurements by time: a panel for each marker, a color for each subject."""
    figure, axes = axes_grid(
        fig, len(series), 1, (6.4, 3.6 if len(series) == 1 else 2.2)
    )
    for ax, (name, subjects) in zip(axes, series.items(), strict=True):
        for k, (label, values) in enumerate(subjects.items()):
            ax.plot(values, "o-", color=color(k), ms=3.5, lw=0.4, label=literal(label))
        ax.set(xlabel=literal(time), ylabel=literal(name))
    axes[0].legend(frameon=False)
    return figure


def ribbons(
    panels: Mapping[str, Mapping[Any, pd.DataFrame]], time: Any, fig: Figure | None
) -> Figure:
    """Draw subjects' ``mean`` within ``lower`` to ``upper``, a panel a quantity."""
    figure, axes = axes_grid(fig, len(panels))
    for ax, (name, subjects) in zip(axes, panels.items(), strict=True):
        for k, (label, frame) in enumerate(subjects.items()):
            _ribbon(ax, frame, "mean", color(k), literal(label))
        ax.set(xlabel=literal(time), ylabel=literal(name))
    axes[0].legend(frameon=False)
    return figure


def population(frame: pd.DataFrame, time: Any, fig: Figure | None) -> Figure:
    """Draw the model's survival and hazard beside their ``empirical_`` twins."""
    figure, axes = axes_grid(fig, 2)
    for ax, name in zip(axes, ("survival", "hazard"), strict=True):
        _beside(ax, frame, name, name.capitalize(), time)
    return figure


def remaining_life(
    frame: pd.DataFrame,
    subjects: Mapping[Any, pd.Series],
    quantity: str,
    time: Any,
    fig: Figure | None,
) -> Figure:
    """Draw the population's expected remaining life, and some subjects' own."""
    figure, (left, right) = axes_grid(fig, 2)
    _beside(left, frame, "remaining_life", quantity, time)
    right.plot(frame["remaining_life"], color=GRAY, lw=1, label="population")
    for k, (label, life) in enumerate(subjects.items()):
        right.plot(life, ".-", ms=3, color=color(k), label=literal(label))
    right.sharey(left)
    right.set(xlabel=literal(time), ylabel=quantity)
    right.set_ylim(0, 1.05 * max(ax.dataLim.y1 for ax in (left, right)))
    right.legend(frameon=False)
    return figure


def prediction(
    history: Mapping[str, pd.Series],
    forecasts: Mapping[str, pd.DataFrame],
    survival: pd.DataFrame,
    time: Any,
    title: str,
    fig: Figure | None,
) -> Figure:
    """Draw each marker's past and forecast, above survival from the landmark on."""
    figure, axes = axes_grid(fig, len(history) + 1, 1, (6.4, 2.3))
    for ax, (name, values) in zip(axes, history.items(), strict=False):
        ax.plot(values, "o", color="black", ms=3.5)
        _ribbon(ax, forecasts[name], "mean", color(0))
        ax.set_ylabel(literal(name))
        ax.sharex(axes[-1])
        ax.tick_params(labelbottom=False)
    _ribbon(axes[-1], survival, "survival", color(1))
    for ax in axes:
        ax.axvline(survival.index[0], color=GRAY, ls="--", lw=1)
    axes[0].set_title(literal(title))
    axes[-1].set(xlabel=literal(time), ylabel="Survival", ylim=(0, 1.03))
    return figure


def calibration(groups: Mapping[str, pd.DataFrame], ax: Axes | None) -> Figure:
    """Draw ``observed`` against ``predicted`` risk, with intervals."""
    figure, ax = one_axes(ax, (4.6, 4.4))
    for k, (label, frame) in enumerate(groups.items()):
        ax.vlines(frame["predicted"], frame["lower"], frame["upper"], color(k), lw=1)
        ax.plot(
            frame["predicted"],
            frame["observed"],
            "o",
            color=color(k),
            label=literal(label),
        )
    top = 1.05 * max(ax.dataLim.x1, ax.dataLim.y1)
    ax.axline((0, 0), slope=1, color=GRAY, ls="--", lw=1)
    limits = (-0.02 * top, top)
    ax.set(xlabel="Predicted risk", ylabel="Observed risk", xlim=limits, ylim=limits)
    ax.legend(frameon=False, loc="lower right")
    return figure


def diagnostics(
    errors: pd.Series,
    correlation: pd.DataFrame,
    survival: pd.DataFrame,
    fig: Figure | None,
    size: tuple[float, float] | None,
) -> Figure:
    """Draw innovations by time, their quantiles, their correlogram, and survival.

    `errors` is indexed by time; `correlation` by lag, with ``value`` and ``pairs``.
    """
    figure, (by_time, quantiles, lags, fate) = axes_grid(fig, 4)
    if size is not None:
        figure.set_size_inches(size)
    _innovations_by_time(by_time, errors)
    _normal_quantiles(quantiles, errors)
    _correlogram(lags, correlation)
    _beside(fate, survival, "survival", "Survival", errors.index.name)
    fate.set_title("Population")
    return figure


def _innovations_by_time(ax: Axes, errors: pd.Series) -> None:
    every = len(errors) // _MOST_POINTS + 1
    ax.plot(errors.iloc[::every], "o", color=color(0), ms=2.5, alpha=0.35, mew=0)
    deciles = errors.index.to_series().rank(pct=True).to_numpy() // 0.1
    points = pd.DataFrame({"time": errors.index, "mean": errors.to_numpy()})
    means = points.groupby(deciles).mean()
    ax.plot(means["time"], means["mean"], color=color(1), label="mean by decile")
    ax.axhline(0, color=GRAY, lw=0.8)
    ax.set(
        xlabel=literal(errors.index.name),
        ylabel="Standardized innovation",
        title=literal(errors.name),
    )
    ax.legend(frameon=False)


def _normal_quantiles(ax: Axes, errors: pd.Series) -> None:
    normal = ndtri((np.arange(len(errors)) + 0.5) / len(errors))
    # Thinning evenly along the axis keeps every point of the tails.
    places = np.linspace(normal[0], normal[-1], _MOST_QUANTILES)
    shown = np.unique(np.searchsorted(normal, places))
    ax.plot(normal[shown], np.sort(errors)[shown], "o", color=color(0), ms=2.5, mew=0)
    ax.axline((0, 0), slope=1, color=GRAY, ls="--", lw=1)
    ax.set(
        xlabel="Normal quantile", ylabel="Standardized innovation", title="Normal Q-Q"
    )


def _correlogram(ax: Axes, correlation: pd.DataFrame) -> None:
    limit = _NORMAL_95 / np.sqrt(correlation["pairs"])
    ax.bar(correlation.index, 2 * limit, 1, -limit, color=GRAY, alpha=0.25, lw=0)
    ax.vlines(correlation.index, 0, correlation["value"], color(0))
    ax.plot(correlation["value"], "o", color=color(0), ms=4)
    ax.axhline(0, color=GRAY, lw=0.8)
    ax.use_sticky_edges = False
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Lag, in measurements", ylabel="Correlation", title="Within subjects")


def _ribbon(
    ax: Axes, frame: pd.DataFrame, center: str, shade: str, label: str | None = None
) -> None:
    ax.plot(
        frame[center],
        color=shade,
        label=label,
        marker="." if len(frame) < _FEW_POINTS else "",
    )
    ax.fill_between(
        frame.index, frame["lower"], frame["upper"], color=shade, alpha=0.18, lw=0
    )


def _beside(ax: Axes, frame: pd.DataFrame, name: str, quantity: str, time: Any) -> None:
    """Draw a column of the model's beside its ``empirical_`` twin."""
    ax.plot(
        frame[f"empirical_{name}"], "o", color=GRAY, ms=3.5, mfc="none", label="cohort"
    )
    ax.plot(frame[name], color="black", label="model")
    ax.set(xlabel=literal(time), ylabel=quantity, ylim=(0, None))
    ax.legend(frameon=False)
