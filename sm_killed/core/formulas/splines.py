"""R's natural cubic splines, and B-splines that go on straight past their ends."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from formulaic.materializers import FactorValues
from formulaic.transforms import stateful_transform
from numpy.typing import ArrayLike
from scipy.interpolate import BSpline

from ..tables import Floats

_DEGREE = 3
# The step, as a share of a spline's range, over which its slope at an end is taken.
_NUDGE = 1e-6
_INWARD = 1 / 8  # how far R moves a knot from an end toward the nearest other


@stateful_transform
def ns(
    x: ArrayLike,
    df: int | None = None,
    knots: ArrayLike | None = None,
    intercept: bool = False,
    boundary_knots: ArrayLike | None = None,
    _state: Any = None,
) -> Any:
    """Return the basis of R's ``splines::ns``, column for column.

    Parameters
    ----------
    x : array_like
    df : int, optional
        The number of columns. The inner knots are then at equally spaced quantiles.
    knots : array_like, optional
        The inner knots, in place of `df`.
    intercept : bool
        Whether the columns span a constant.
    boundary_knots : pair of float, optional
        Where the curve becomes straight. Left out, the range of `x`.
    """
    x = np.asarray(x, dtype=float)
    if not _state:
        _state["knots"] = _place_knots(x, df, knots, intercept, boundary_knots)

    padded = _state["knots"]
    basis = _natural_basis(tuple(padded), bool(intercept))
    inside = np.clip(x, padded[0], padded[-1])
    values = basis(inside)
    past = inside != x
    values[past] += (x - inside)[past, None] * basis(inside[past], nu=1)
    return FactorValues(dict(enumerate(values.T, 1)), kind="numerical")


def go_on_straight(
    spline: Callable[[Floats], Any], x: ArrayLike, low: float, high: float
) -> Any:
    """Return a spline's columns, each along its tangent outside `low` to `high`."""
    x = np.asarray(x, dtype=float)
    inside = np.clip(x, low, high)
    columns = spline(inside)
    past = np.flatnonzero(inside != x)
    if len(past):
        step = _NUDGE * (high - low)
        near_ends = spline(np.array([low, low + step, high - step, high]))
        beyond = x[past] - inside[past]
        for name, values in columns.items():
            first, _, last = np.diff(near_ends[name]) / step
            values[past] += beyond * np.where(beyond < 0, first, last)
    return columns


@lru_cache(maxsize=32)
def _natural_basis(padded: tuple[float, ...], intercept: bool) -> BSpline:
    """Return the combinations of B-splines that have no curvature at either end."""
    splines = np.eye(len(padded) - _DEGREE - 1)[:, 0 if intercept else 1 :]
    curvature = BSpline(padded, splines, _DEGREE)([padded[0], padded[-1]], nu=2)
    natural = np.linalg.qr(curvature.T, mode="complete")[0][:, 2:]
    return BSpline(padded, splines @ natural, _DEGREE)


def _place_knots(
    x: Floats,
    df: int | None,
    knots: ArrayLike | None,
    intercept: bool,
    boundary_knots: ArrayLike | None,
) -> list[float]:
    """Return all the knots of `ns`, with each end repeated as B-splines need."""
    ends = (x.min(), x.max()) if boundary_knots is None else boundary_knots
    low, high = np.sort(np.asarray(ends, dtype=float))
    if df is not None and knots is not None:
        raise ValueError("give df= or knots=, not both")
    if df is not None:
        knots = _quantile_knots(x, df - 1 - intercept, low, high)
    inner = np.sort(np.array([] if knots is None else knots, float, ndmin=1))
    if not (low < high and np.all((low < inner) & (inner < high))):
        raise ValueError(f"the knots must lie between {low:g} and {high:g}")
    return np.pad([low, *inner, high], _DEGREE, "edge").tolist()


def _quantile_knots(x: Floats, count: int, low: float, high: float) -> Floats:
    """Return inner knots at quantiles. Those that fall on an end move in, as in R."""
    if count < 0 or count != int(count):
        raise ValueError("df= is a whole number, at least 1, or 2 with an intercept")
    shares = np.linspace(0, 1, int(count) + 2)[1:-1]
    knots = np.quantile(x[(low <= x) & (x <= high)], shares)
    for end in (low, high):
        others = knots[knots != end]
        if len(others) < len(knots):
            if not len(others):
                raise ValueError(f"most values are {end:g}, so give knots= for df=")
            nearest = others[np.abs(others - end).argmin()]
            knots[knots == end] += (nearest - end) * _INWARD
    return knots
