"""Refits to resampled subjects or clusters."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit, logit
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from ...core import tables
from ...core.inference.covariance import check_alpha, critical_value
from ...core.tables import Booleans, Floats
from ...exceptions import DataError, SizeError
from ..data.lifetimes import Lifetimes
from ..likelihood.distributions import Estimate
from ..likelihood.exposure import Exposure
from ..predict.predictions import Predictions
from .covariance import Clusters
from .profile import Estimator

MAX_REPLICATIONS = 100_000

# A sample that lacks a category is drawn again, this many times at most.
_ATTEMPTS = 20


@dataclass(frozen=True)
class Resampler:
    """All that a worker needs to draw and fit one replication.

    Each sample must identify the coefficients that are marked as `tested`.
    """

    estimator: Estimator
    exposure: Exposure
    estimate: Estimate
    free: Booleans
    clusters: Clusters | None
    tested: Booleans

    def __call__(self, seed: int) -> Estimate | None:
        rng = np.random.default_rng(seed)
        samples = (self._draw(rng) for _ in range(_ATTEMPTS))
        sample = next(filter(self._identifies, samples), None)
        if sample is None or not sample.events:
            return None
        start = self.estimate
        try:
            found = self.estimator(
                self.exposure.on(sample), start.params, self.free, start.law
            )
        except SizeError:  # the draw sent the shape out of range
            return None
        return found if found.converged else None

    def _draw(self, rng: np.random.Generator) -> Lifetimes:
        lives, clusters = self.exposure.lifetimes, self.clusters
        if clusters is None:
            total = lives.weight.sum()
            weight = rng.multinomial(round(total), lives.weight / total).astype(float)
        else:
            drawn = rng.integers(clusters.count, size=clusters.count)
            times = np.bincount(drawn, minlength=clusters.count)[clusters.codes]
            weight = np.bincount(clusters.position, clusters.weight * times, len(lives))
        kept = np.flatnonzero(weight)
        return lives.take(kept, weight[kept])

    def _identifies(self, sample: Lifetimes) -> bool:
        values = (sample.covariates / self.exposure.scale)[:, self.tested]
        values = values - values.mean(axis=0)
        spread = np.linalg.eigvalsh(values.T @ values)
        return bool(spread.min(initial=np.inf) > 1e-13 * len(values))


class Bootstrap:
    """The refits of ``results.bootstrap``.

    Attributes
    ----------
    params : DataFrame
        Replications by parameters.
    bse : Series
    failed : int
        The replications left out because they had no deaths or did not converge.
    """

    def __init__(
        self, results: Any, draws: list[Estimate | None], freedom: pd.Series
    ) -> None:
        self._results, self._freedom = results, freedom.fillna(np.inf)
        self._draws = [draw for draw in draws if draw is not None]
        self.failed = len(draws) - len(self._draws)
        if len(self._draws) < 2:
            raise DataError("Fewer than two replications could be fitted.")
        if self.failed:
            message = (
                f"{self.failed} of {len(draws)} replications had no deaths or did "
                "not converge, and are left out."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        values = [results._values(draw) for draw in self._draws]
        self.params = pd.DataFrame(values, columns=results.params.index)
        self.bse = self.params.std() * np.sqrt(1 + 1 / self._freedom)

    def __repr__(self) -> str:
        table = pd.concat([self.bse.rename("std err"), self.conf_int()], axis=1)
        return f"Bootstrap of {len(self._draws)} replications\n{table}"

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return percentile intervals: ``lower`` and ``upper`` by parameter."""
        ends = _percentiles(self.params.to_numpy(), alpha)
        estimate, factor = self._results.params.to_numpy(), self._widening(alpha)
        in_logs = _widened(ends, estimate, factor, np.log, np.exp)
        ends = np.where(
            self._results._is_positive, in_logs, _widened(ends, estimate, factor)
        )
        return pd.DataFrame(ends.T, self.params.columns, ["lower", "upper"])

    def band(
        self,
        t: ArrayLike,
        kind: str = "survival",
        data: Any = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Return a pointwise percentile band: ``estimate``, ``lower`` and ``upper``.

        Parameters
        ----------
        t : array_like
            Ages, or shares for the quantiles.
        kind : {"survival", "hazard", "density", "quantile"}
        data : DataFrame, optional
            One subject. Left out, the curve is the fitted sample's.
        """
        tables.choice("kind", kind, ("survival", "hazard", "density", "quantile"))
        model, points = self._results.model, np.atleast_1d(t)
        if data is not None and len(self._results._cohorts(data)[0]) != 1:
            raise ValueError("data= must have one row, or one subject's spells.")

        def curve(found: Estimate) -> pd.Series:
            values = getattr(Predictions(model, found), kind)(points, data)
            return values if data is None else values.iloc[0]

        estimate = curve(self._results._estimate)
        ends = _percentiles(np.array([*map(curve, self._draws)]), alpha)
        scale = (logit, expit) if kind == "survival" else (np.log, np.exp)
        # A curve rests on every parameter, and takes the fewest degrees of freedom.
        factor = self._widening(alpha).max(initial=1)
        lower, upper = _widened(ends, estimate.to_numpy(), factor, *scale)
        band = {"estimate": estimate.to_numpy(), "lower": lower, "upper": upper}
        return pd.DataFrame(band, estimate.index)

    def _widening(self, alpha: float) -> Floats:
        """Return how much too narrow the spread of a few resampled clusters is."""
        freedom = self._freedom.to_numpy()
        ratio = critical_value(alpha, freedom) / critical_value(alpha, np.inf)
        return ratio * np.sqrt(1 + 1 / freedom)


def _percentiles(draws: Floats, alpha: float) -> Floats:
    check_alpha(alpha)
    # Order statistics, not interpolation, so that infinite quantiles stay infinite.
    lower = np.quantile(draws, alpha / 2, axis=0, method="lower")
    return np.array([lower, np.quantile(draws, 1 - alpha / 2, axis=0, method="higher")])


@np.errstate(all="ignore")
def _widened(
    ends: Floats,
    center: Floats,
    factor: Floats,
    forth: Callable[[Floats], Floats] = np.positive,
    back: Callable[[Floats], Floats] = np.positive,
) -> Floats:
    """Move the ends of intervals away from their center, on a scale without bounds."""
    moved = forth(center) + factor * (forth(ends) - forth(center))
    return np.where(np.isfinite(moved) & (factor > 1), back(moved), ends)
