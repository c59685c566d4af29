"""Who is at risk when, and the times at which enough are to make a check."""

from typing import Any

import numpy as np
import pandas as pd

from ...core.tables import Floats
from ..data.outcomes import Outcomes
from ..data.time_axis import TimeAxis

_TIMES = 16  # neighbors are so strongly correlated that more add little
_CANDIDATES = 1000  # evenly spaced times to choose among
# With fewer events to come, in number or as a share of the most at any age, a statistic
# is too skewed to share a band with the others.
_LEAST_EVENTS, _LEAST_SHARE = 5, 0.02


def time_index(times: Floats, name: Any, axis: TimeAxis) -> pd.Index:
    """Return times as labels: whole steps are integers."""
    return pd.Index(axis.labels(times), name=name)


def choose_times(
    known: Outcomes, axis: TimeAxis, share: float = 1.0, count: int = _TIMES
) -> Floats:
    """Spread times over the ages at which those at risk have enough events to come.

    `share` scales a simulated pool down to the cohort that it stands for.
    """
    times = np.linspace(
        known.entry.min(), known.duration.max(), _CANDIDATES, endpoint=False
    )
    times = np.unique(axis.round_down(times))
    died = known.cause >= 0
    entered, gone = (
        np.searchsorted(np.sort(values[died]), times, "right")
        for values in (known.entry, known.duration)
    )
    events = share * (entered - gone)
    most = events.max()
    usable = times[events >= max(min(_LEAST_EVENTS, most / 2), _LEAST_SHARE * most)]
    return np.unique(usable[np.linspace(0, len(usable) - 1, count).round().astype(int)])


def share_alive(known: Outcomes, times: Any) -> Floats:
    """Return who is at risk at some times, which broadcast against the subjects.

    An event within an interval is spread evenly over it, which gives fractions.
    """
    left, width = known.duration - times, known.duration - known.lower
    share = np.where(left < width, left / np.where(width > 0, width, 1), 1)
    return share * ((left > 0) & (known.entry <= times))


def end_after(known: Outcomes, times: Any) -> Floats:
    """Return the mean time of each subject's end, given that it comes after `times`."""
    return (np.clip(times, known.lower, known.duration) + known.duration) / 2
