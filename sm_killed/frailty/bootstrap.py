"""Refits to resampled subjects or clusters."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from .. import tables
from ..exceptions import DataError, SizeError
from ..inference import check_alpha
from ..tables import Booleans
from .covariance import Clusters
from .distributions import Estimate
from .exposure import Exposure
from .predictions import Predictions
from .profile import Estimator

MAX_REPLICATIONS = 100_000


@dataclass(frozen=True)
class Resampler:
    """All that a worker needs to draw and fit one replication."""

    estimator: Estimator
    exposure: Exposure
    estimate: Estimate
    free: Booleans
    clusters: Clusters | None

    def __call__(self, seed: int) -> Estimate | None:
        rng, lives, clusters = (
            np.random.default_rng(seed),
            self.exposure.lifetimes,
            self.clusters,
        )
        if clusters is None:
            total = lives.weight.sum()
            weight = rng.multinomial(round(total), lives.weight / total).astype(float)
        else:
            drawn = rng.integers(clusters.count, size=clusters.count)
            times = np.bincount(drawn, minlength=clusters.count)[clusters.codes]
            weight = np.bincount(clusters.position, clusters.weight * times, len(lives))
        kept = np.flatnonzero(weight)
        sample = lives.take(kept, weight[kept])
        if not sample.events:
            return None
        start = self.estimate
        try:
            found = self.estimator(
                self.exposure.on(sample), start.params, self.free, start.law
            )
        except SizeError:  # the draw sent the shape out of range
            return None
        return found if found.converged else None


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

    def __init__(self, results: Any, draws: list[Estimate | None]) -> None:
        self._results = results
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
        self.bse = self.params.std()

    def __repr__(self) -> str:
        table = pd.concat([self.bse.rename("std err"), self.conf_int()], axis=1)
        return f"Bootstrap of {len(self._draws)} replications\n{table}"

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return percentile intervals: ``lower`` and ``upper`` by parameter."""
        return _percentiles(self.params.to_numpy(), self.params.columns, alpha)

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
            One row of covariates. Left out, the curve is the fitted sample's.
        """
        tables.choice("kind", kind, ("survival", "hazard", "density", "quantile"))
        model, points = self._results.model, np.atleast_1d(t)
        if data is not None and len(model._new_frame(data)) != 1:
            raise ValueError("data= must have one row.")

        def curve(found: Estimate) -> pd.Series:
            values = getattr(Predictions(model, found), kind)(points, data)
            return values if data is None else values.iloc[0]

        estimate = curve(self._results._estimate)
        band = _percentiles(np.array([*map(curve, self._draws)]), estimate.index, alpha)
        band.insert(0, "estimate", estimate.to_numpy())
        return band


def _percentiles(draws: np.ndarray, index: pd.Index, alpha: float) -> pd.DataFrame:
    check_alpha(alpha)
    # Order statistics, not interpolation, so that infinite quantiles stay infinite.
    ends = {
        "lower": np.quantile(draws, alpha / 2, axis=0, method="lower"),
        "upper": np.quantile(draws, 1 - alpha / 2, axis=0, method="higher"),
    }
    return pd.DataFrame(ends, index)
