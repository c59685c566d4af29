"""The daily cycle: hourly summaries and their patterns (Pavlov 2010, section 5.2).

For each logit fraction or log rate, the matrix of subjects by hours, pooled over days,
has the singular value decomposition V S U'. The columns of U are the patterns, and a
day's coefficients are its hourly values times U.
"""

import inspect
from collections.abc import Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from .. import storage
from ..core.tables import Floats, Integers
from .counts import Counts, count_log, log_rates
from .markers import Markers
from .summaries import summarize_behavior

if TYPE_CHECKING:
    from ..plots.canvas import Figure

MOST_MISSING = 0.5  # the share of a day's hours that may be filled in
SIGN_TIE = 1e-9  # with no common cycle to follow, a pattern's sum settles its sign


def daily_cycle(
    log: Any,
    *,
    subject: Hashable,
    time: Hashable,
    state: Hashable,
    center: bool = False,
    **options: Any,
) -> "DailyCycle":
    """Summarize a log by hour of the clock, and find its daily patterns.

    Parameters
    ----------
    log, subject, time, state
        As in `summarize_behavior`.
    center : bool
        Subtract each hour's mean over subjects first. The patterns then describe how
        subjects differ. Without it, as in the thesis, the first is the common cycle.
    **options
        Any other keyword of `summarize_behavior`.

    Returns
    -------
    DailyCycle
    """
    keywords = inspect.signature(summarize_behavior).bind(
        log, subject=subject, time=time, state=state, **options
    )
    keywords.apply_defaults()
    return DailyCycle(count_log(hourly=True, **keywords.arguments), bool(center))


class _Basis(NamedTuple):
    mean: Floats  # (hours,), zero unless centered
    patterns: Floats  # (hours, patterns)
    explained: Floats  # (patterns,)


class DailyCycle(Markers):
    """The result of `daily_cycle`.

    A component is a state, for its logit fraction, or a transition ``"a_to_b"``, for
    its log rate. Patterns count from 1, strongest first.
    """

    def __init__(self, counts: Counts, center: bool) -> None:
        self._counts, self._center = counts, center
        cells = counts.cells
        opens = int(counts.plan.hours[0]) if counts.plan.hours else 0
        order, self._slot = np.unique((cells.hour - opens) % 24, return_inverse=True)
        self._hours = pd.Index((order + opens) % 24, name="hour")
        is_new = np.diff(cells.subject, prepend=-1) | np.diff(cells.window, prepend=0)
        self._day, self._heads = np.cumsum(is_new != 0) - 1, np.flatnonzero(is_new)

    @cached_property
    def fractions(self) -> pd.DataFrame:
        """`BehaviorSummary.fractions`, with a row for each ``hour`` of the clock."""
        return self._counts.fractions()

    @cached_property
    def rates(self) -> pd.DataFrame:
        """`BehaviorSummary.rates`, with a row for each ``hour`` of the clock."""
        return self._counts.rates()

    @cached_property
    def budget(self) -> pd.DataFrame:
        """Hours by states: the share of observed time, over all subjects and days."""
        time = pd.DataFrame(self._counts.cells.exposure).groupby(self._slot).sum()
        shares = time.div(time.sum(axis=1), axis=0).to_numpy()
        return pd.DataFrame(shares, self._hours, self._counts.states.rename("state"))

    @cached_property
    def patterns(self) -> pd.DataFrame:
        """Hours by (component, pattern): vectors of length 1.

        Each is high in the hours when the component is high. Where the logits are
        negative so is the first pattern, and a larger coefficient means a rarer
        behavior. Centered patterns have a positive sum instead.
        """
        parts = {
            name: pd.DataFrame(basis.patterns, self._hours, self._numbers)
            for name, basis in self._bases.items()
        }
        return pd.concat(parts, axis=1, names=["component"])

    @cached_property
    def variance_explained(self) -> pd.DataFrame:
        """Components by patterns: each squared singular value over their sum."""
        shares = [basis.explained for basis in self._bases.values()]
        names = pd.Index(list(self._bases), name="component")
        return pd.DataFrame(shares, names, self._numbers)

    @cached_property
    def coefficients(self) -> pd.DataFrame:
        """Each day's coefficients: (subject, window) by (component, pattern).

        A missing hour is filled from that hour's mean and the day's level. A day that
        lacks more than half of its hours has NaN.
        """
        subject, window = self._rows
        keys = [self._counts.subjects.take(subject), window]
        index = pd.MultiIndex.from_arrays(keys, names=["subject", "window"])
        values = np.hstack([self._project(name)[0] for name in self._bases])
        return pd.DataFrame(values, index, self.patterns.columns)

    @property
    def markers(self) -> list[str]:
        """The first coefficient of each component, as ``"walking_pattern1"``. Later
        patterns can be asked for by the same form of name."""
        return [f"{name}_pattern1" for name in self._counts.components]

    def plot_budget(self, fig: "Figure | None" = None) -> "Figure":
        """Draw the hourly budget, as stacked bars and on a log scale."""
        from ..plots.behavior import draw_budget

        return draw_budget(self.budget, fig)

    def plot_patterns(
        self, components: Any = None, patterns: int = 1, fig: "Figure | None" = None
    ) -> "Figure":
        """Draw the leading `patterns` of each component; by default, of the states.

        Titles give the variance explained.
        """
        from ..plots.behavior import draw_patterns

        known = list(self._counts.components)
        names = self._names(components, known[: len(self._counts.states)], known)
        if patterns not in self._numbers:
            raise ValueError(f"patterns= must be from 1 to {len(self._numbers)}.")
        explained = self.variance_explained.loc[names].iloc[:, :patterns]
        return draw_patterns(self.patterns, explained, fig)

    def __repr__(self) -> str:
        return (
            f"<DailyCycle: {len(self._counts.subjects):,} subjects, "
            f"{len(self._heads):,} windows, {len(self._hours)} hours, "
            f"{len(self._counts.states)} states>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"counts": self._counts.to_plain(), "center": self._center}
        return storage.reduce(type(self), state)

    @classmethod
    def _from_plain(cls, state: dict[str, Any]) -> "DailyCycle":
        return cls(Counts.from_plain(state["counts"]), state["center"])

    @classmethod
    def _migrate(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        return state | {"counts": Counts.migrate(state["counts"])}

    @property
    def _rows(self) -> tuple[Integers, Integers]:
        cells = self._counts.cells
        return cells.subject[self._heads], cells.window[self._heads]

    @cached_property
    def _numbers(self) -> pd.Index:
        subjects = len(np.unique(self._counts.cells.subject)) - self._center
        return pd.RangeIndex(
            1, np.clip(subjects, 1, len(self._hours)) + 1, name="pattern"
        )

    def _known(self) -> list[str]:
        names = self._counts.components
        return [f"{name}_pattern{k}" for name in names for k in self._numbers]

    def _marker(self, name: str) -> tuple[Floats, Floats]:
        component, _, number = name.rpartition("_pattern")
        values, variances = self._project(component)
        return values[:, int(number) - 1], variances[:, int(number) - 1]

    @cached_property
    def _bases(self) -> dict[str, _Basis]:
        """The patterns of each component, from subjects' hours pooled over days."""
        counts, cells, hours = self._counts, self._counts.cells, len(self._hours)
        _, subject = np.unique(cells.subject, return_inverse=True)
        key, size = subject * hours + self._slot, (subject.max() + 1) * hours

        def pooled(values: np.ndarray) -> Floats:
            return np.bincount(key, values, size).astype(float)

        exposure = np.column_stack([pooled(times) for times in cells.exposure.T])
        logits = np.full_like(exposure, np.nan)
        logits[exposure.any(axis=1)] = counts.logits(exposure[exposure.any(axis=1)])
        bases = {}
        for name, (i, *target) in counts.components.items():
            values = logits[:, i]
            if target:
                moves = pooled(cells.transitions[:, i, target[0]])
                values = log_rates(moves, pooled(counts.time_at_risk[:, i]))
            matrix = _fill(values.reshape(-1, hours))[0]
            bases[name] = _decompose(matrix, len(self._numbers), self._center)
        return bases

    def _project(self, component: str) -> tuple[Floats, Floats]:
        """Return coefficients and their variances, (days, patterns)."""
        values, variances = np.full((2, len(self._heads), len(self._hours)), np.nan)
        cells = self._day, self._slot
        values[cells], variances[cells] = self._counts.component(component)
        missing = np.isnan(values)
        filled, error = _fill(values)
        filled[missing.mean(axis=1) > MOST_MISSING] = np.nan
        mean, patterns, _ = self._bases[component]
        coefficients = (filled - mean) @ patterns
        # A filled hour has its own error, and repeats that of the hours seen.
        variances = np.nan_to_num(variances)
        share = missing @ patterns / np.maximum((~missing).sum(axis=1), 1)[:, None]
        spread = (
            (variances + missing * error) @ patterns**2
            + 2 * share * (variances @ patterns)
            + share**2 * variances.sum(axis=1, keepdims=True)
        )
        return coefficients, np.where(np.isnan(coefficients), np.nan, spread)


def _decompose(matrix: Floats, count: int, center: bool) -> _Basis:
    """Return the leading patterns of a matrix of subjects by hours."""
    mean = matrix.mean(axis=0) * center
    _, singular, rows = np.linalg.svd(matrix - mean, full_matrices=False)
    patterns = rows[:count].T
    common_cycle = matrix.mean(axis=0) - matrix.mean()
    guide = common_cycle * (not center) + SIGN_TIE
    patterns *= np.where(guide @ patterns < 0, -1, 1)
    return _Basis(mean, patterns, singular[:count] ** 2 / (singular @ singular or 1))


def _fill(matrix: Floats) -> tuple[Floats, float]:
    """Fill NaN with the column's mean plus the row's offset; also give its error."""
    seen = np.isfinite(matrix)

    def mean(values: Floats, axis: int) -> Floats:
        return np.nansum(values, axis) / np.maximum(seen.sum(axis), 1)

    overall = np.nansum(matrix) / max(seen.sum(), 1)
    columns = np.where(seen.any(axis=0), mean(matrix, 0), overall)
    fitted = columns + mean(matrix - columns, 1)[:, None]
    error = np.nansum((matrix - fitted) ** 2) / max(seen.sum(), 1)
    return np.where(seen, matrix, fitted), float(error)
