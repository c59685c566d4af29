"""End each subject's bouts at its death: a monitor goes on recording a dead animal."""

import warnings

import numpy as np
import pandas as pd

from ..core.tables import Floats
from ..exceptions import DataError
from .segments import Bouts

# A last bout is taken for death if it is several times as long as any of the many
# that the subject had of that state. Half a day is also longer than any sleep.
TIMES_THE_LONGEST = 3
EARLIER_BOUTS = 20
# Deaths that leave a smaller share of so many changes of state are in other units.
LEAST_KEPT, MANY_CHANGES = 0.01, 100


def cut_at(bouts: Bouts, deaths: Floats, rounding: Floats) -> Bouts:
    """Drop the time from each subject's age at death on. NaN is no death."""
    if not np.isfinite(deaths).any():
        return bouts
    left = np.where(np.isnan(deaths), np.inf, deaths)[bouts.subject] - bouts.start
    alive = left > rounding[bouts.subject]
    changes = _run_starts(bouts) & np.isfinite(left)
    if changes.sum() >= MANY_CHANGES and alive[changes].mean() < LEAST_KEPT:
        raise DataError(
            "Nearly all that the subjects did comes after their death=. A death is a "
            "time on the log's clock and in its units, and not a lifespan in days."
        )
    return bouts._replace(length=np.minimum(bouts.length, left)).take(alive)


def find_stillness(bouts: Bouts, unknown: np.ndarray, least: float) -> Floats:
    """Return the age at which each subject stopped for good, or NaN if it did not.

    Only the subjects whose death is `unknown` are judged, and only a last bout that
    spans at least `least`.
    """
    stopped = np.full(len(unknown), np.nan)
    if not len(bouts.start):
        return stopped
    heads = np.flatnonzero(_run_starts(bouts))
    subject, state = bouts.subject[heads], bouts.state[heads]
    edges = np.flatnonzero(np.diff(subject, prepend=-1, append=-1))
    firsts, lasts = edges[:-1], edges[1:] - 1
    tails = np.append(heads, len(bouts.start))[lasts + 1] - 1
    onset = bouts.start[heads[lasts]]
    span = bouts.start[tails] + bouts.length[tails] - onset
    suspect = unknown[subject[lasts]] & (span >= least)
    if suspect.any():
        seen = np.add.reduceat(bouts.length, heads)
        for first, last in zip(firsts[suspect], lasts[suspect], strict=True):
            earlier = seen[first:last][state[first:last] == state[last]]
            if len(earlier) < EARLIER_BOUTS:
                continue
            if seen[last] > TIMES_THE_LONGEST * earlier.max():
                stopped[subject[last]] = bouts.start[heads[last]]
    return stopped


def warn_of_stillness(subjects: pd.Index) -> None:
    """Say whose last bouts were taken for death."""
    shown = ", ".join(map(str, subjects[:4]))
    more = f" and {len(subjects) - 4:,} more" if len(subjects) > 4 else ""
    warnings.warn(
        f"The last bout of subject {shown}{more} is far longer than any before it. It "
        "is taken for time after death, and left out. Give death= to set the times "
        "yourself, with NaN for a subject that lived.",
        stacklevel=5,
    )


def _run_starts(bouts: Bouts) -> np.ndarray:
    """Mark each bout whose subject or state is not that of the one before."""
    is_new = np.ones(len(bouts.state), bool)
    is_new[1:] = (np.diff(bouts.state) != 0) | (np.diff(bouts.subject) != 0)
    return is_new
