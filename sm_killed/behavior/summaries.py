"""Markov summaries of a behavior log, window by window (Pavlov 2010, section 5.2)."""

from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .. import storage
from ..core.tables import Floats, Integers
from .counts import Counts, count_log
from .markers import Markers

if TYPE_CHECKING:
    from ..core.reporting import Report


def summarize_behavior(
    log: Any,
    *,
    subject: Hashable,
    time: Hashable,
    state: Hashable,
    duration: Hashable | None = None,
    end: Hashable | None = None,
    window: Any = None,
    birth: Any = None,
    death: Any = None,
    hours: tuple[float, float] | None = None,
    unobserved: Any = (),
    states: Iterable[Any] | None = None,
    max_gap: Any = None,
    unit: str | None = None,
    timezone: Any = None,
    cov_type: str = "renewal",
    blocks: str = "auto",
    reader: Callable[[Any], Any] | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> "BehaviorSummary":
    """Reduce a log to time fractions and transition rates, by subject and window.

    Parameters
    ----------
    log : DataFrame, path, or iterable of either
        One row a video frame or one row a bout, in any order. Pieces are read one at
        a time and may be cut anywhere. Files are CSV or, by their suffix, Parquet.
    subject, time, state : str
        Columns. Times are numbers, timedeltas or timestamps, or ISO 8601 text.
    duration, end : str, optional
        The column with each bout's length, or its end. Leave both out for frames.
        A subject's last bout may have none: it adds a transition and no time.
    window : float, str or Timedelta, default one day
        The length of a window in elapsed time: "1D", or a number in the log's units
        (seconds for timestamps).
    birth : str, Series, mapping or scalar, optional
        Where each subject's window 1 starts: a column of the log, values by subject,
        or one value for all. The default is the subject's first record.
    death : str, Series, mapping or scalar, optional
        When each subject died, given as `birth` is; NaN for one that lived. Time from
        then on is not observed. Where it is left out, a last bout of half a day or
        more, far longer than any before it, is taken for death, with a warning.
    hours : (float, float), optional
        Use only this range of the local clock, such as (7, 19) or (19, 7). Numeric
        times count from a midnight.
    unobserved : list, optional
        Labels that mean "not seen". ``None`` among them stands for an empty cell.
    states : list, optional
        All the states, in order, including any that this log lacks. It also confirms
        that numbers which look like counts are codes.
    max_gap : float, str or Timedelta, optional
        The longest step between frames, or pause between bouts, that is not a gap.
        The default is 1.5 of each subject's frame period; bouts must touch.
    unit : {"ms", "s", "min", "h", "D"}, optional
        The unit of numeric times and durations, where `window` or `hours` needs one.
        It is seconds beside timestamps, and with ``window=86400``.
    timezone : str, optional
        The zone of the local clock, where the timestamps do not name it.
    cov_type : {"renewal", "asymptotic", "sandwich", "jackknife"}
        The default follows the spread of the subject's own bouts, whatever their law.
        "asymptotic" takes them to be exponential, as in a Markov process. The others
        take blocks of observation intervals to be independent.
    blocks : {"auto", "intervals"}
        For the sandwich and jackknife: about sqrt(bouts) blocks of equal observed
        time, each compared with its neighbor; or every observation interval alone.
    reader : callable, optional
        Turns each item of `log` into a DataFrame, or an iterable of them.
    n_jobs : int, optional
        The joblib workers that read the pieces.
    progress : bool, optional
        Show a bar while reading. By default one appears on a terminal if that is slow.

    Returns
    -------
    BehaviorSummary

    Raises
    ------
    DataError
        For overlapping bouts, conflicting frames and negative durations, where the
        message names the subject and time; and for counts or point events.
    """
    return BehaviorSummary(count_log(hourly=False, **locals()))


class BehaviorSummary(Markers):
    """The result of `summarize_behavior`.

    Times are in the log's units, or seconds for timestamps and timedeltas. A window
    with no observed time has no rows.
    """

    def __init__(self, counts: Counts) -> None:
        self._counts = counts

    @cached_property
    def fractions(self) -> pd.DataFrame:
        """One row a subject, window and state.

        The columns are ``subject``, ``window``, ``state``, ``exposure``,
        ``fraction``, ``logit``, ``logit_var``, ``fraction_var`` and ``bouts``, the
        number seen from start to end. A state not seen has fraction 0; its logit is
        that of half a mean visit, with variance 4, and falls further for each
        window in a row without it.
        """
        return self._counts.fractions()

    @cached_property
    def rates(self) -> pd.DataFrame:
        """One row a subject, window and ordered pair of states.

        The columns are ``subject``, ``window``, ``source``, ``target``, ``count``,
        ``exposure`` (of the source), ``rate``, ``rate_var``, ``log_rate`` and
        ``log_rate_var``. A count of 0 has rate 0, and counts as 1/2 in the log and the
        variances. With no exposure there is no rate, and these four are NaN.
        """
        return self._counts.rates()

    @cached_property
    def subjects(self) -> pd.DataFrame:
        """By subject: ``origin``, ``windows`` seen, ``observed`` time, and the
        ``frame`` period (NaN for bouts) and ``max_gap`` that were used."""
        counts, cells = self._counts, self._counts.cells
        size = len(counts.subjects)
        columns = {
            "origin": counts.plan.clock.stamps(counts.origins),
            "windows": np.bincount(cells.subject, minlength=size),
            "observed": np.bincount(cells.subject, self._observed, size),
            "frame": counts.frame,
            "max_gap": counts.max_gap,
        }
        return pd.DataFrame(columns, counts.subjects.rename("subject"))

    @property
    def markers(self) -> list[str]:
        """Each state (its logit), then each transition seen, as ``"a_to_b"`` (its log
        rate, adjusted so that small counts do not bias a model weighted by them)."""
        return list(self._counts.components)

    def summary(self) -> "Report":
        """Return what was read, what was inferred, and the totals by state."""
        from ..core.reporting import Report

        counts, cells, plan = self._counts, self._counts.cells, self._counts.plan
        unit = "s" if plan.clock.kind != "numbers" else plan.clock.unit or ""

        def span(values: Any) -> str:
            ends = dict.fromkeys(f"{x:.6g}" for x in (np.min(values), np.max(values)))
            return f"{' to '.join(ends)} {unit}".strip()

        has_frames = np.isfinite(counts.frame).any()
        left = [
            ("Subjects", f"{len(counts.subjects):,}"),
            ("Windows observed", f"{len(cells.window):,}"),
            ("Transitions", f"{cells.transitions.sum():,}"),
            ("Variances", plan.cov_type),
        ]
        right = [
            ("Window", span(plan.window)),
            ("Hours", "{:g} to {:g}".format(*plan.hours or (0, 24))),
            ("Frame period", span(counts.frame) if has_frames else "none (bouts)"),
            ("Longest step not a gap", span(counts.max_gap)),
        ]
        report = Report("Behavior summary", left, right)
        time = cells.exposure.sum(axis=0)
        totals = {
            "fraction": time / time.sum(),
            "entries": cells.transitions.sum(axis=(0, 1)),
            "mean visit": time / np.maximum(cells.visits.sum(axis=0), 1),
            "windows unseen": (cells.exposure == 0).sum(axis=0),
        }
        report.add_frame(pd.DataFrame(totals, counts.states.rename("state")))
        return report

    def __repr__(self) -> str:
        counts = self._counts
        return (
            f"<BehaviorSummary: {len(counts.subjects):,} subjects, "
            f"{len(counts.cells.window):,} windows, {len(counts.states)} states, "
            f"max_gap {counts.max_gap.max():.6g}>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce(type(self), self._counts.to_plain())

    @classmethod
    def _from_plain(cls, state: dict[str, Any]) -> "BehaviorSummary":
        return cls(Counts.from_plain(state))

    @classmethod
    def _migrate(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        return Counts.migrate(state)

    @property
    def _rows(self) -> tuple[Integers, Integers]:
        return self._counts.cells.subject, self._counts.cells.window

    def _marker(self, name: str) -> tuple[Floats, Floats]:
        return self._counts.component(name)

    def _parts(self, name: str) -> tuple[np.ndarray, Floats]:
        # Raw totals need no stand-in for a zero, and give a short window little say.
        cells = self._counts.cells
        state, *target = self._counts.components[name]
        if target:
            time = self._counts.time_at_risk[:, state]
            return cells.transitions[:, state, target[0]], time
        return cells.exposure[:, state], self._observed

    @cached_property
    def _observed(self) -> Floats:
        return self._counts.cells.exposure.sum(axis=1)
