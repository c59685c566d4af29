"""Tests of standardized innovations that keep the subjects apart."""

from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from statsmodels.stats.stattools import jarque_bera

from ...core import tables
from ...core.tables import Booleans, Floats, Integers
from ..parameters.specification import Specification
from .residuals import Innovations

MAX_LAG = 1000
# By default, lags run to a fifth of the longest history, up to 10, as in statsmodels.
_MEASUREMENTS_A_LAG, _USUAL_LAGS = 5, 10


def normality(innovations: Innovations) -> Floats:
    """Return Jarque and Bera's test of each marker."""
    return np.array([jarque_bera(s.value) for s in MarkerSeries.each(innovations)])


def serial_correlation(innovations: Innovations, lags: Any, fitted: int) -> Floats:
    """Return each marker's portmanteau test, less `fitted` degrees of freedom."""
    each = MarkerSeries.each(innovations)
    lags = read_lags(min(s.usual_lags for s in each) if lags is None else lags)
    return np.array([series.portmanteau(lags, fitted) for series in each])


def heteroskedasticity(
    innovations: Innovations, alternative: str, use_f: bool
) -> Floats:
    """Return each marker's ratio of late to early variance, and its p-value."""
    tables.choice("alternative", alternative, ("two-sided", "increasing", "decreasing"))
    each = MarkerSeries.each(innovations)
    return np.array([series.variance_ratio(alternative, use_f) for series in each])


def fitted_lags(spec: Specification, free: Booleans) -> int:
    """Return the free parameters of a marker's process, less one for its scale."""
    free = free.copy()
    free[spec.associations] = False
    return max(int(free[spec.structural].sum()) // len(spec.layout.markers) - 1, 0)


def read_lags(lags: Any) -> Integers:
    """Return the lags that a user listed, or all up to one."""
    listed = np.atleast_1d(lags)
    if not listed.size or np.any((listed % 1 > 0) | (listed < 1) | (listed > MAX_LAG)):
        raise ValueError(f"lags= takes whole numbers from 1 to {MAX_LAG:,}.")
    return (listed if np.ndim(lags) else np.arange(lags) + 1).astype(np.int64)


class MarkerSeries(NamedTuple):
    """One marker's standardized innovations, by subject and then by time."""

    name: str
    subject: Integers
    time: Floats
    value: Floats

    @classmethod
    def each(cls, innovations: Innovations) -> list["MarkerSeries"]:
        """Split a panel's innovations by marker."""
        panel = innovations.panel
        columns = panel.obs_subject, panel.obs_time, innovations.standardized
        return [
            cls(marker.name, *(column[panel.obs_marker == k] for column in columns))
            for k, marker in enumerate(panel.layout.markers)
        ]

    @property
    def usual_lags(self) -> int:
        """The largest lag to test by default."""
        longest = np.bincount(self.subject).max()
        return int(np.clip(longest // _MEASUREMENTS_A_LAG, 1, _USUAL_LAGS))

    def autocorrelation(self, lags: int) -> tuple[Floats, Integers]:
        """Return the correlation within subjects at lags from 1, and the pairs used."""
        value = self.value - self.value.mean()
        sums, pairs = np.zeros(lags), np.zeros(lags, dtype=np.int64)
        for lag in range(1, min(lags + 1, len(value))):
            same = self.subject[lag:] == self.subject[:-lag]
            sums[lag - 1] = value[lag:][same] @ value[:-lag][same]
            pairs[lag - 1] = same.sum()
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
