"""A statistic that runs over time, judged against paths drawn under the null."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ... import storage
from ...core.inference.covariance import check_alpha
from ...core.tables import Floats
from ...exceptions import SizeError

if TYPE_CHECKING:
    from ...plots.canvas import Axes, Figure

MAX_DRAWS = 100_000
_TIE = 1e-12  # a null path that differs by rounding alone reaches as far


@dataclass(repr=False, eq=False)
class ProcessTest:
    """A supremum test, from `test_fit` or `test_association`.

    Attributes
    ----------
    name, quantity : str
        What is tested, and what the path shows.
    path : Series
        The statistic by time; with several associations, by (association, time).
    null : DataFrame
        The paths drawn under the null, one a column.
    table : DataFrame
        The numbers behind the path, in the data's units.
    alpha : float
        The chance that a null path leaves the band.
    standardized : bool
        Whether the path is in standard deviations of the null, so the band is level.
    """

    name: str
    quantity: str
    path: pd.Series
    null: pd.DataFrame
    table: pd.DataFrame
    alpha: float
    standardized: bool

    @property
    def statistic(self) -> float:
        """The largest absolute value of the path."""
        return float(self.path.abs().max())

    @property
    def pvalue(self) -> float:
        """The share of paths, the observed one included, that reach as far."""
        reached = np.sum(self._suprema >= self.statistic * (1 - _TIE))
        return float((1 + reached) / (1 + len(self._suprema)))

    @property
    def band(self) -> pd.DataFrame:
        """The ``lower`` and ``upper`` edges of the simultaneous band.

        A standardized path leaves it just when `pvalue` is at most `alpha`. Otherwise
        it is the envelope of the null paths that are not rejected (Algorithm 12).
        """
        suprema = self._suprema
        critical = np.sort(suprema)[-int(self.alpha * (len(suprema) + 1))]
        edges: Any = -critical, critical
        if not self.standardized:
            kept = self.null.loc[:, suprema <= critical]
            edges = kept.min(axis=1), kept.max(axis=1)
        return pd.DataFrame({"lower": edges[0], "upper": edges[1]}, self.path.index)

    def plot(self, ax: "Axes | None" = None, *, paths: int = 10) -> "Figure":
        """Plot the path, the band and some null paths, as in figures 7.3 to 7.5."""
        from ...plots import joint

        title = f"{self.name}: p = {self.pvalue:.3g}"
        shown = self.null.iloc[:, :paths]
        return joint.process(
            self.path, shown, self.band, 1 - self.alpha, self.quantity, title, ax
        )

    def __repr__(self) -> str:
        peak, draws = self.path.abs().argmax(), self.null.shape[1]
        *signal, time = self.path.index.to_frame().iloc[peak]
        where = " in ".join([f"{self.path.index.names[-1]} {time:.4g}", *signal])
        return (
            f"{self.name}: p = {self.pvalue:.3g} from {draws:,} null paths\n"
            f"Farthest from zero: {self.path.iloc[peak]:.2f} at {where}"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        plain = {
            "path": self.path.to_numpy(),
            "null": self.null.to_numpy(),
            "table": storage.pack(self.table),
            "levels": storage.pack(self.path.index.to_frame()),
        }
        return storage.reduce(type(self), vars(self) | plain)

    @classmethod
    def _from_plain(cls, state: dict[str, Any]) -> "ProcessTest":
        levels = storage.unpack(state.pop("levels"))
        index = levels.set_index(list(levels)).index
        frames = {
            "path": pd.Series(state["path"], index),
            "null": pd.DataFrame(state["null"], index),
            "table": storage.unpack(state["table"]).set_axis(index),
        }
        return cls(**state | frames)

    @property
    def _suprema(self) -> Floats:
        return np.abs(self.null.to_numpy()).max(axis=0)


def check_draws(draws: int, alpha: float) -> None:
    """Refuse a number of null paths that cannot give a band, or is past the limit."""
    check_alpha(alpha)
    if draws > MAX_DRAWS:
        raise SizeError(f"draws= is limited to {MAX_DRAWS:,} null paths.")
    if draws != int(draws) or alpha * (draws + 1) < 1:
        raise ValueError(
            f"draws= is a number of null paths, at least {np.ceil(1 / alpha):.0f} for "
            f"alpha={alpha:g}."
        )
