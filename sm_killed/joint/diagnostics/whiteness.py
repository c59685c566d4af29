"""Tests of standardized innovations that keep the subjects apart."""

from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from ...core.tables import Floats, Integers
from ..data.panel import Panel

MAX_LAG = 1000


def read_lags(lags: Any) -> Integers:
    """Return the lags that a user listed, or all up to one."""
    listed = np.atleast_1d(lags)
    if not listed.size or np.any((listed % 1 > 0) | (listed < 1) | (listed > MAX_LAG)):
        raise ValueError(f"lags= takes whole numbers from 1 to {MAX_LAG:,}.")
    return (listed if np.ndim(lags) else np.arange(lags) + 1).astype(np.int64)


class Series(NamedTuple):
    """One marker's standardized innovations, by subject and then by time."""

    name: str
    subject: Integers
    time: Floats
    value: Floats

    @classmethod
    def each(cls, panel: Panel, standardized: Floats) -> list["Series"]:
        """Split a panel's innovations by marker."""
        columns = panel.obs_subject, panel.obs_time, standardized
        return [
            cls(marker.name, *(column[panel.obs_marker == k] for column in columns))
            for k, marker in enumerate(panel.layout.markers)
        ]

    @property
    def usual_lags(self) -> int:
        """A fifth of the longest history, from 1 to 10."""
        return int(np.clip(np.bincount(self.subject).max() // 5, 1, 10))

    def autocorrelation(self, lags: int) -> tuple[Floats, Integers]:
        """Return the correlation within subjects at lags from 1, and the pairs used."""
        value = self.value - self.value.mean()
        sums, pairs = np.zeros(lags), np.zeros(lags, dtype=np.int64)
        for lag in range(1, min(lags + 1, len(value))):
            same = self.subject[lag:] == self.subject[:-lag]
            sums[lag - 1], pairs[lag - 1] = (
                value[lag:][same] @ value[:-lag][same],
                same.sum(),
            )
        return sums / np.maximum(pairs, 1) / np.mean(value**2), pairs

    def portmanteau(self, lags: Integers, fitted: int) -> Floats:
        """Return Ljung and Box's statistic up to each lag, and its p-value."""
        longest = np.bincount(self.subject).max()
        if lags.max() >= longest:
            raise ValueError(
                f"No subject has more than {longest} measurements of {self.name!r}, so "
                f"there is no lag {lags.max()}."
            )
        correlation, pairs = self.autocorrelation(lags.max())
        statistic = np.cumsum(pairs * correlation**2)[lags - 1]
        return np.array([statistic, stats.chi2.sf(statistic, lags - fitted)])

    def variance_ratio(self, alternative: str, use_f: bool) -> tuple[float, float]:
        """Compare the mean squares of the latest and the earliest third."""
        low, high = np.quantile(self.time, [1 / 3, 2 / 3])
        early, late = self.time <= low, self.time >= high
        late &= ~early
        if not late.any():
            raise ValueError(f"Most measurements of {self.name!r} are at one time.")
        ratio = float(np.mean(self.value[late] ** 2) / np.mean(self.value[early] ** 2))
        law = stats.f(late.sum(), early.sum())
        if not use_f:  # the limit of the F law, in which both thirds still vary
            law = stats.lognorm(np.sqrt(2 / late.sum() + 2 / early.sum()))
        tails = {"increasing": law.sf(ratio), "decreasing": law.cdf(ratio)}
        return ratio, float(tails.get(alternative, 2 * min(tails.values())))
