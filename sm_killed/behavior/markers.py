"""What summaries of every kind do with lifespans: a model's frame, screen and chart."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..core.parallel import Seed
from ..core.tables import Floats, Integers
from ..exceptions import DataError
from .charts import plot_event_history
from .counts import Counts
from .lifespans import Lifespans, read_lifespans
from .screen import screen
from .segments import enumerate_parts

if TYPE_CHECKING:
    from ..plots.canvas import Axes, Figure


class Markers(ABC):
    """Named series with one value and one variance a subject and window."""

    _counts: Counts

    @property
    @abstractmethod
    def markers(self) -> list[str]:
        """The names that `to_frame`, `screen` and `plot_event_history` take."""

    @property
    @abstractmethod
    def _rows(self) -> tuple[Integers, Integers]:
        """The subject and window of each value of a marker."""

    @abstractmethod
    def _marker(self, name: str) -> tuple[Floats, Floats]:
        """Return a marker's values and variances."""

    def _parts(self, name: str) -> tuple[Floats, Floats]:
        """Return amounts and weights: the ratio of their sums pools the windows."""
        values = self._marker(name)[0]
        return np.nan_to_num(values), np.isfinite(values)

    def to_frame(
        self,
        lifespans: pd.DataFrame | pd.Series | None = None,
        markers: Any = None,
        *,
        subject: Hashable | None = None,
        duration: Hashable = "lifespan",
        event: Hashable | None = None,
        unit: str | None = None,
        truncate: bool = False,
        keep_last: bool = False,
    ) -> pd.DataFrame:
        """Return the frame that the joint models take.

        Parameters
        ----------
        lifespans : DataFrame or Series, optional
            One row a subject. Left out, the frame has only the observed windows
            and no outcome, which is all that prediction needs.
        markers : str or list of str, optional
            Names from `markers`. The default is one for each state.
        subject : str, optional
            The column of subjects. The default is the log's.
        duration : str
            The column of lifespans, counted from the origin of the windows:
            numbers, timedeltas or dates of death.
        event : str, optional
            A column that is 1 for a death and 0 for censoring. Left out, all died.
        unit : {"window", "D", "h", "min", "s", "ms"}, optional
            The unit of numeric lifespans. The default is windows; it must be given
            if a window is known not to be one day.
        truncate : bool
            Leave out windows recorded after a lifespan, which are otherwise an error.
        keep_last : bool
            Keep the markers of the window of death. Death cuts that window short,
            so the daily cycle alone would make it differ, and it is left missing.
            It is never kept where the log goes on after the death.

        Returns
        -------
        DataFrame
            One row a subject and window from 1 to its duration: ``subject``,
            ``window``, each marker and its variance ``<marker>_var`` (NaN where
            nothing was observed), ``duration``, ``event``, and the other columns of
            `lifespans`. ``duration`` is the window of death, or the last whole window
            that a censored subject survived.
        """
        names = self._names(markers, self.markers[: len(self._counts.states)])
        owner, window = self._rows
        outcome: list[tuple[Any, Any]] = []
        if lifespans is None:
            if (subject, event, unit, duration) != (None, None, None, "lifespan"):
                raise ValueError("The keywords describe lifespans, and none is given.")
            subjects, rows = self._counts.subjects, np.arange(len(owner))
        else:
            lives = read_lifespans(
                lifespans,
                self._counts,
                subject=subject,
                duration=duration,
                event=event,
                unit=unit,
                truncate=truncate,
            )
            subjects = lives.subjects
            owner, window, rows = self._align(lives, keep_last)
            outcome = [
                ("duration", lives.duration[owner]),
                ("event", lives.event[owner].astype(np.int64)),
                *((name, c.array.take(owner)) for name, c in lives.others.items()),
            ]
        columns = [("subject", subjects.take(owner)), ("window", window)]
        for name in names:
            value, variance = (np.append(x, np.nan)[rows] for x in self._marker(name))
            columns += [(name, value), (f"{name}_var", variance)]
        return _frame_of(columns + outcome)

    def screen(
        self,
        lifespans: pd.DataFrame | pd.Series,
        markers: Any = None,
        *,
        history: int = 7,
        draws: int = 9_999,
        rng: Seed = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
        **columns: Any,
    ) -> pd.DataFrame:
        """Rank markers by their association with survival.

        At each age with a death, the subjects at risk are ranked by their level over
        the previous `history` windows. The test asks whether those who die rank
        higher or lower than the rest, so a trend with age cannot pass for an
        association.

        Parameters
        ----------
        lifespans : DataFrame or Series
        markers : list of str, optional
            The default is all of `markers`.
        history : int
            How many earlier windows are pooled.
        draws : int
            The draws of the null law. No p-value is below 1 / (draws + 1).
        rng : int or Generator
            Seeds the draws.
        n_jobs, progress
            The joblib workers, and whether to show a bar.
        **columns
            `subject`, `duration`, `event`, `unit` and `truncate`, as in `to_frame`.

        Returns
        -------
        DataFrame
            By marker, strongest first: ``deaths`` compared; ``concordance``, the mean
            share of the others at risk whose marker was below that of one who died;
            ``z``, positive if high values precede death; ``pvalue``; and
            ``adjusted``, which controls the family-wise error over all the rows. A
            marker that never differs between subjects at risk has z = 0.
        """
        names = self._names(markers, self.markers)
        lives = read_lifespans(lifespans, self._counts, **columns)
        _, window, rows = self._align(lives, keep_last=False)
        dies = np.zeros(len(window), dtype=bool)
        dies[np.cumsum(lives.duration) - 1] = lives.event
        parts = {name: self._parts(name) for name in names}
        return screen(parts, rows, window, dies, history, draws, rng, n_jobs, progress)

    def plot_event_history(
        self,
        lifespans: pd.DataFrame | pd.Series,
        markers: Any = None,
        *,
        scale: str = "tertiles",
        colors: str = "color-blind",
        ax: "Axes | None" = None,
        fig: "Figure | None" = None,
        **columns: Any,
    ) -> "Figure":
        """Draw an event history chart of each marker; by default, one a state.

        See `sm_killed.plot_event_history` for `scale`, `colors`, `ax` and `fig`, and
        `to_frame` for the other keywords.
        """
        names = self._names(markers, self.markers[: len(self._counts.states)])
        columns.setdefault("keep_last", True)
        frame = self.to_frame(lifespans, names, **columns)
        return plot_event_history(
            frame,
            names,
            subject="subject",
            time="window",
            duration="duration",
            event="event",
            scale=scale,
            colors=colors,
            ax=ax,
            fig=fig,
        )

    def _names(
        self, markers: Any, default: list[str], known: list[str] | None = None
    ) -> list[str]:
        if markers is None:
            return default
        listed = markers if pd.api.types.is_list_like(markers) else [markers]
        names = list(dict.fromkeys(map(str, listed)))
        if not names:
            raise ValueError("Name at least one marker.")
        known = known or self._known()
        for name in sorted(set(names).difference(known)):
            close = get_close_matches(name, known, 1)
            hint = f"Did you mean {close[0]!r}?" if close else "See .markers."
            raise ValueError(f"There is no marker {name!r}. {hint}")
        return names

    def _known(self) -> list[str]:
        """Return every name that `_marker` takes."""
        return self.markers

    def _align(self, lives: Lifespans, keep_last: bool) -> tuple[Integers, ...]:
        """Return each window lived: its subject, number and row of markers, or -1."""
        begins = np.cumsum(lives.duration) - lives.duration
        owner, earlier = enumerate_parts(lives.duration)
        subject, seen = lives.position[self._rows[0]], self._rows[1]
        last = lives.duration - (lives.event & (lives.overrun | (not keep_last)))
        used = np.flatnonzero(seen <= last[subject])
        rows = np.full(len(owner), -1)
        rows[begins[subject[used]] + seen[used] - 1] = used
        return owner, earlier + 1, rows


def _frame_of(columns: list[tuple[Any, Any]]) -> pd.DataFrame:
    """Return a frame of named columns, none of which may hide another."""
    labels = pd.Index([name for name, _ in columns])
    if labels.has_duplicates:
        raise DataError(
            f"The frame would have two columns {labels[labels.duplicated()][0]!r}. "
            "If the lifespans have that column, name it in its keyword (such as "
            "event=) or drop it; otherwise rename the state."
        )
    return pd.DataFrame(dict(columns))
