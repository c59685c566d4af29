"""Event history charts: a strip for each subject, stacked by lifespan."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.markers import CARETRIGHTBASE
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from .canvas import axes_grid, literal, one_axes

# Low, middle and high. The default differs in lightness, and so survives any color
# blindness, and gray print.
SCHEMES = {
    "color-blind": ("#FDE725", "#21918C", "#440154"),
    "traffic-light": ("#1A9641", "#FFE03D", "#D7191C"),
}
MISSING = "#B4B4B4"
# The rows and columns of an image: more subjects or steps than these share a pixel.
MAX_BANDS, MAX_COLUMNS = 1000, 2000
# With more than these, cells are about as small as a screen's pixels, and are smoothed.
FINE_BANDS, FINE_COLUMNS = 150, 400
SCREEN_ROWS, SCREEN_COLUMNS = 600, 900  # about the pixels of a chart on a screen


class Histories(NamedTuple):
    """The subject and step of each row; the lifespan and fate of each subject."""

    subject: np.ndarray
    step: np.ndarray
    lifespan: np.ndarray
    died: np.ndarray


def draw_event_histories(
    histories: Histories,
    values: dict[Hashable, np.ndarray],
    time_label: Hashable,
    scale: str,
    colors: str,
    ax: Axes | None,
    fig: Figure | None,
) -> Figure:
    """Draw a chart of each named column of values."""
    if len(values) == 1 and fig is None:
        fig, ax = one_axes(ax, (7.0, 4.6))
        axes = [ax]
    else:
        columns = int(np.ceil(np.sqrt(len(values))))
        fig, axes = axes_grid(fig, len(values), columns, (3.9, 3.0))
    order = np.lexsort((histories.died, -histories.lifespan))
    rank = np.argsort(order)
    for ax, (name, column) in zip(axes, values.items(), strict=True):
        seen = np.isfinite(column)
        paint = _tertiles if scale == "tertiles" else _continuous
        rgb, handles = paint(ax, column[seen], SCHEMES[colors])
        _strips(ax, histories, rank, seen, rgb)
        if seen.sum() < histories.lifespan.sum():
            handles.append(Patch(color=MISSING, label="missing"))
        if not histories.died.all():
            handles.append(_mark_censored(ax, histories, rank))
        if handles:
            ax.legend(
                handles=handles,
                loc="upper right",
                fontsize="small" if len(axes) == 1 else "x-small",
                handlelength=1.0,
                labelspacing=0.3,
                edgecolor="none",
            )
        ax.set(title=literal(name), xlabel=literal(time_label), ylabel="subjects")
        ax.set(xlim=(0, 1.03 * histories.lifespan.max()), ylim=(0, len(rank)))
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5], integer=True))
    return fig


def _tertiles(ax: Axes, values: np.ndarray, scheme: Any) -> tuple[np.ndarray, list]:
    """Return the color of each value's tertile, and the legend's entries."""
    if not len(values):
        return np.empty((0, 3)), []
    low, high = np.quantile(values, [1 / 3, 2 / 3], method="lower")
    # Ties can swallow a class: keep the top value apart, and halve what remains.
    below = values[values < values.max()]
    if len(below):
        low, high = min(low, below.max()), min(high, below.max())
    if low == high and (below > low).any():
        high = min(np.quantile(values[values > low], 0.5, method="lower"), below.max())
    level = (values > low).astype(np.intp) + (values > high)
    digits = next((d for d in range(3, 17) if f"{low:.{d}g}" != f"{high:.{d}g}"), 3)
    a, b = (f"{x:.{max(digits, len(f'{abs(x):.0f}'))}g}" for x in (low, high))
    labels = [f"up to {a}", f"over {a}, up to {b}", f"over {b}"]
    used = np.flatnonzero(np.bincount(level))[::-1]
    handles = [Patch(color=scheme[i], label=labels[i]) for i in used]
    return to_rgba_array(scheme)[level, :3], handles


def _continuous(ax: Axes, values: np.ndarray, scheme: Any) -> tuple[np.ndarray, list]:
    """Return each value's color on a scale, which a color bar shows, not the legend."""
    if not len(values):
        return np.empty((0, 3)), []
    # A few wild values would otherwise take the whole scale.
    low, high = np.quantile(values, [0.01, 0.99])
    if low == high:
        low, high = values.min(), values.max()
    ends = int(values.min() < low) + 2 * int(values.max() > high)
    colors = LinearSegmentedColormap.from_list("", scheme)
    mapping = ScalarMappable(Normalize(low, high), colors)
    ax.figure.colorbar(mapping, ax=ax, extend=["neither", "min", "max", "both"][ends])
    return mapping.to_rgba(values)[:, :3], []


def _strips(
    ax: Axes, histories: Histories, rank: np.ndarray, seen: np.ndarray, rgb: np.ndarray
) -> None:
    """Paint an image in which each pixel is the mean color of the steps it covers."""
    subjects, longest = len(rank), histories.lifespan.max()
    bands, width = min(subjects, MAX_BANDS), -(-longest // MAX_COLUMNS)
    columns = -(-longest // width)
    band = rank * bands // subjects
    lived = _steps_lived(histories.lifespan, band, (bands, columns), width)

    pixel = (
        band[histories.subject[seen]] * columns + (histories.step[seen] - 1) // width
    )
    image = np.ones((bands, columns, 4))
    for channel, gray in enumerate(to_rgba_array(MISSING)[0, :3]):
        excess = np.bincount(pixel, rgb[:, channel] - gray, lived.size)
        image[..., channel] = gray + excess.reshape(lived.shape) / np.maximum(lived, 1)
    image[..., 3] = lived / (width * np.bincount(band)[:, None])
    is_fine = bands > FINE_BANDS or columns > FINE_COLUMNS
    if is_fine:
        # Smoothing is for the crowded direction: keep the other's cells crisp.
        image = image.repeat(max(SCREEN_ROWS // bands, 1), axis=0)
        image = image.repeat(max(SCREEN_COLUMNS // columns, 1), axis=1)
    ax.imshow(
        (255 * image.clip(0, 1)).round().astype(np.uint8),
        origin="lower",
        extent=(0, columns * width, 0, subjects),
        aspect="auto",
        interpolation="hanning" if is_fine else "nearest",
    )


def _steps_lived(
    lifespan: np.ndarray, band: np.ndarray, shape: tuple[int, int], width: int
) -> np.ndarray:
    """Return the steps that its subjects lived in each pixel, of `width` steps."""
    bands, columns = shape
    whole, rest = np.divmod(lifespan, width)
    ending, lived = np.zeros((2, bands, columns + 1))
    np.add.at(ending, (band, whole), 1)
    np.add.at(lived, (band, whole), rest)
    lived += width * (ending.sum(axis=1, keepdims=True) - ending.cumsum(axis=1))
    return lived[:, :columns]


def _mark_censored(ax: Axes, histories: Histories, rank: np.ndarray) -> Line2D:
    """End the censored strips in arrowheads, and return the legend's."""
    censored = ~histories.died
    style: dict[str, Any] = {
        "color": "black",
        "marker": CARETRIGHTBASE,
        "linestyle": "none",
    }
    size = np.clip(25 / np.sqrt(len(rank)), 1.5, 5)  # in points: smaller in a crowd
    ends = histories.lifespan[censored], rank[censored] + 0.5
    ax.plot(*ends, markersize=size, markeredgewidth=0, clip_on=False, **style)
    return Line2D([], [], markersize=5, label="censored", **style)
