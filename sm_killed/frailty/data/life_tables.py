"""Life tables, and the baseline fitted to their first ages."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ... import storage
from ...core import tables
from ...core.tables import Floats
from ...exceptions import DataError, SizeError
from .lifetimes import CENSORED, Lifetimes, read

if TYPE_CHECKING:
    from ...plots.canvas import Axes, Figure

MAX_INTERVALS = 1_000_000


def life_table(
    data: pd.DataFrame,
    time: Hashable = "age",
    *,
    event: Hashable | None = None,
    entry: Hashable | None = None,
    freq_weights: Hashable | None = None,
    by: Hashable | None = None,
    width: float = 1.0,
    window: int = 7,
) -> pd.DataFrame:
    """Count deaths and subjects at risk in intervals of age.

    Parameters
    ----------
    data : DataFrame
        One row a subject, a spell, or a group of identical subjects.
    time, event, entry, freq_weights : column names
        As in `FrailtyMixture`.
    by : column name, optional
        Make a table for each label, one under the other.
    width : float
        Intervals are ``(k * width, (k + 1) * width]``.
    window : int
        The odd number of intervals in the smooth: a week, for daily data.

    Returns
    -------
    DataFrame
        ``age`` is the middle of the interval. ``at_risk`` counts those who enter or
        are censored within it by the share that they were observed. ``rate`` is
        ``deaths / at_risk``, and ``hazard`` is ``-log(1 - rate) / width``.
        ``smoothed`` is one minus the geometric moving average of ``1 - rate``.
        ``survival`` is to the interval's end. Intervals with nobody at risk are
        left out.
    """
    frame = tables.prepare(data)
    named = {"event": event, "entry": entry, "freq_weights": freq_weights}
    columns: dict[str, Any] = {
        role: tables.column(frame, name)
        for role, name in named.items()
        if name is not None
    }
    ages = tables.column(frame, time)
    lives = read(ages, np.empty((len(frame), 0)), **columns).lifetimes
    if by is None:
        return tabulate(lives, width, window)
    codes, labels = tables.labels(tables.column(frame, by))
    groups = pd.Series(codes).groupby(codes).indices.values()
    parts = [tabulate(lives.take(g, lives.weight[g]), width, window) for g in groups]
    table = pd.concat(parts, ignore_index=True)
    if labels.name in table:
        raise DataError(f"A life table has its own column {by!r}. Rename yours.")
    table.insert(0, labels.name, labels.repeat([len(part) for part in parts]))
    return table


def tabulate(lives: Lifetimes, width: float, window: int = 7) -> pd.DataFrame:
    """Return the life table. A death in an interval is put at its middle."""
    if not 0 < width < np.inf:
        raise ValueError(f"width={width!r} must be positive.")
    if window < 1 or window % 2 != 1:
        raise ValueError(f"window={window!r} must be a positive odd number.")
    if lives.upper.max() / width > MAX_INTERVALS:
        raise SizeError(
            f"Ages reach {lives.upper.max():g}, which is over {MAX_INTERVALS:,} "
            f"intervals of width {width:g}. Give width= in the units of the ages."
        )
    # Rounding keeps an age such as 0.3 at the end of its interval of 0.1.
    start, stop = (np.round(ages / width, 9) for ages in (lives.start, lives.stop))
    dead = lives.outcome != CENSORED
    middle = np.round((lives.stop[lives.last] + lives.upper)[dead] / 2 / width, 9)
    stop[lives.last[dead]] = ends = np.maximum(np.ceil(middle), 1)
    size, weight = int(stop.max()) + 1, lives.weight[lives.owner]

    def person_time(weight: Floats) -> Floats:
        total = np.zeros(size)
        for ages, sign in (start, 1), (stop, -1):
            whole = ages.astype(np.int64)
            before = np.bincount(whole, weight * (ages - whole), size)
            total += sign * (np.cumsum(np.bincount(whole, weight, size)) - before)
        return total

    deaths = np.bincount(ends.astype(np.int64) - 1, lives.weight[dead], size)
    used = (person_time(np.sign(weight)) > 1e-9) | (deaths > 0)
    at_risk = np.maximum(person_time(weight), deaths)
    rate = pd.Series(deaths / np.where(used, at_risk, np.nan))
    with np.errstate(divide="ignore"):
        hazard = 0 - np.log1p(-rate)
    # The cap stands in for the infinite hazard of an interval that nobody survives.
    smooth = hazard.clip(upper=1e4).rolling(window, center=True, min_periods=1).mean()
    table = {
        "age": (np.arange(size) + 0.5) * width,
        "at_risk": at_risk,
        "deaths": deaths,
        "rate": rate,
        "smoothed": 0 - np.expm1(-smooth.clip(lower=0)),
        "hazard": hazard / width,
        "survival": (1 - rate).cumprod(),
    }
    return pd.DataFrame(table).loc[used].reset_index(drop=True)


def natural_width(lives: Lifetimes) -> float:
    """Return the step of a census, or a round width that gives about 50 intervals."""
    ages = np.unique(lives.upper[lives.outcome != CENSORED])
    extent = lives.upper.max() - lives.entry.min()
    step = float(np.diff(ages).min(initial=extent))
    if len(ages) > 2 and extent < 400 * step and lives.events > 3 * len(ages):
        return step
    target = extent / np.clip(lives.events**0.5, 5, 50)
    widths = 10 ** np.floor(np.log10(target)) * np.array([1, 2, 5, 10])
    return float(widths[np.abs(np.log(widths / target)).argmin()])


@dataclass(frozen=True)
class EarlyHazard:
    """A baseline fitted to the first ages, where selection has done little.

    Pass it to a frailty model as ``shape=``.

    Attributes
    ----------
    baseline : str
    level, slope : float
        The rate is ``level * t**slope`` (Weibull) or ``level * exp(slope * t)``.
    until : float
        The last age used.
    table : DataFrame
        The whole life table.
    """

    baseline: str
    level: float
    slope: float
    until: float
    table: pd.DataFrame

    @property
    def shape(self) -> float:
        """The baseline's shape: the slope, plus 1 for Weibull."""
        return self.slope + (self.baseline == "weibull")

    def __float__(self) -> float:
        return self.shape

    def __repr__(self) -> str:
        form = "t**{:.4g}" if self.baseline == "weibull" else "exp({:.4g} * t)"
        return (
            f"EarlyHazard({self.level:.4g} * {form.format(self.slope)} "
            f"to age {self.until:g}; {self.baseline} shape {self.shape:.4g})"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce(
            type(self), {**vars(self), "table": storage.pack(self.table)}
        )

    @classmethod
    def _from_plain(cls, state: dict[str, Any]) -> "EarlyHazard":
        return cls(**{**state, "table": storage.unpack(state["table"])})

    def rate(self, t: ArrayLike) -> pd.Series:
        """Return the fitted rate at some ages."""
        ages = np.atleast_1d(np.asarray(t, dtype=float))
        rise = (
            ages**self.slope
            if self.baseline == "weibull"
            else np.exp(self.slope * ages)
        )
        return pd.Series(self.level * rise, pd.Index(ages, name="age"), name="rate")

    def plot(self, ax: "Axes | None" = None, *, label: str | None = None) -> "Figure":
        """Plot the raw rates and the fit, on a log scale."""
        from ...plots import frailty as plots

        raw = self.table.set_index("age")["rate"]
        fitted = self.rate(np.linspace(raw.index[0], 1.3 * self.until, 100))
        return plots.hazard(raw, fitted, ax, label=label, log=True)


def early_hazard(
    data: pd.DataFrame,
    time: Hashable = "age",
    *,
    until: float,
    baseline: str = "weibull",
    event: Hashable | None = None,
    entry: Hashable | None = None,
    freq_weights: Hashable | None = None,
    width: float = 1.0,
) -> EarlyHazard:
    """Fit a baseline to the left tail of a life table.

    The fit is least squares on the log of deaths over the number at risk, weighted
    by deaths, as in Koenker and Gu. It needs many deaths in each interval.

    Parameters
    ----------
    until : float
        Use the intervals whose middle is at most this age.
    baseline : {"weibull", "gompertz"}
    data, time, event, entry, freq_weights, width
        As in `life_table`.
    """
    tables.choice("baseline", baseline, ("weibull", "gompertz"))
    table = life_table(
        data, time, event=event, entry=entry, freq_weights=freq_weights, width=width
    )
    early = table[(table["age"] <= until) & (table["deaths"] > 0)]
    if len(early) < 2:
        raise DataError(
            f"Deaths up to age {until:g} fall in {len(early)} intervals of width "
            f"{width:g}, and a slope needs two. Raise until=, or lower width=."
        )
    ages = np.log(early["age"]) if baseline == "weibull" else early["age"]
    slope, level = np.polyfit(ages, np.log(early["rate"]), 1, w=early["deaths"] ** 0.5)
    return EarlyHazard(baseline, float(np.exp(level)), float(slope), until, table)
