"""What a fit says about lifetimes, as pandas objects."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from .. import tables
from ..exceptions import SizeError
from ..inference import check_alpha
from ..tables import Floats
from .curves import Cohorts, blend
from .distributions import Estimate
from .lifetimes import CENSORED
from .model import FrailtyModel

MAX_CELLS = 100_000_000


class Predictions:
    """The curves of a frailty model at an estimate.

    Each method takes `data`, a table of covariates with one row a subject. Left out,
    the curve is that of the fitted sample as a whole. With delayed entry, everything
    is given survival to the earliest entry, and earlier ages are refused.
    """

    def __init__(self, model: FrailtyModel, estimate: Estimate) -> None:
        self.model = model
        self._estimate = estimate

    @property
    def shape(self) -> float:
        """The baseline's shape."""
        return float(self._estimate.params[-1])

    def survival(self, t: ArrayLike, data: Any = None) -> Any:
        """Return the chance to survive past some ages.

        Returns
        -------
        float, Series or DataFrame
            By age. With `data`, subjects by ages; for one age, by subject.
        """
        return self._curve("survival", t, data)

    def hazard(self, t: ArrayLike, data: Any = None) -> Any:
        """Return the hazard among survivors at some ages, laid out as `survival`."""
        return self._curve("hazard", t, data)

    def density(self, t: ArrayLike, data: Any = None) -> Any:
        """Return the density of the age at death, laid out as `survival`."""
        return self._curve("density", t, data)

    def quantile(self, q: ArrayLike, data: Any = None) -> Any:
        """Return the ages by which shares `q` have died, laid out as `survival`.

        A quantile is infinite if that many never die, as with an atom at frailty 0.
        """
        shares = _vector(q, "q")
        if ((shares < 0) | (shares > 1)).any():
            raise ValueError("q must be between 0 and 1.")
        cohorts, index = self._cohorts(data, len(shares))
        values = cohorts.quantiles(shares[None])
        return _labeled(
            values, index, pd.Index(shares, name="q"), np.ndim(q), "quantile"
        )

    def remaining_life(
        self,
        data: Any = None,
        at: ArrayLike | None = None,
        *,
        horizon: float | None = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Return the distribution of the time left to those alive at an age.

        Parameters
        ----------
        at : float or array_like, optional
            Left out, birth or the earliest entry. With `data`, one age or one for
            each subject; without, any ages.
        horizon : float, optional
            Add ``restricted_mean``, the mean time lived within the next `horizon`.
            It is finite even where ``mean`` is not.
        alpha : float
            ``lower`` and ``upper`` enclose ``1 - alpha`` of the remaining lives.

        Returns
        -------
        DataFrame
            By subject or by age: ``mean``, ``median``, ``lower`` and ``upper``.
        """
        check_alpha(alpha)
        cohorts, index = self._alive_at(
            self.model._earliest if at is None else at, data
        )
        ages = cohorts.quantiles(np.array([[0.5, alpha / 2, 1 - alpha / 2]]))
        table = pd.DataFrame(ages - cohorts.age, index, ["median", "lower", "upper"])
        table.insert(0, "mean", cohorts.mean(np.inf))
        if horizon is not None:
            if not 0 <= horizon < np.inf:
                raise ValueError(
                    f"horizon={horizon!r} must be finite and not negative."
                )
            table["restricted_mean"] = cohorts.mean(horizon)
        return table

    def crossings(
        self,
        other: "Predictions | None" = None,
        *,
        kind: str = "hazard",
        data: Any = None,
    ) -> pd.DataFrame:
        """Return the ages at which two groups' curves cross.

        Parameters
        ----------
        other : results, optional
            The second group's fit. Left out, this one serves both.
        kind : {"hazard", "survival"}
            Survival is from the first age at which both groups are observed.
        data : DataFrame, optional
            Two rows, with the first group's covariates and the second's.

        Returns
        -------
        DataFrame
            ``age``, and which group is ``higher_after`` it: "first" or "second". Only
            ages between the first and last deaths of both fits are searched.
        """
        curve = ["survival", "hazard"].index(
            tables.choice("kind", kind, ("hazard", "survival"))
        )
        if other is None and data is None:
            raise ValueError("Give another fit, or data= with a row for each group.")
        fits, rows = [self, other or self], [None, None]
        if data is not None:
            frame = self.model._new_frame(data)
            if len(frame) != 2:
                raise ValueError("data= must have two rows, one for each group.")
            rows = [frame.iloc[[0]], frame.iloc[[1]]]
        start = max(fit.model._earliest for fit in fits)
        groups = [
            fit._alive_at(start, row)[0] for fit, row in zip(fits, rows, strict=True)
        ]

        def difference(ages: ArrayLike) -> Floats:
            first, second = (
                g.log_curves(np.atleast_2d(ages))[curve, 0] for g in groups
            )
            return first - second

        lows, highs = zip(*(fit._death_range for fit in fits), strict=True)
        low, high = max(lows), max(min(highs), max(lows))
        ages = np.union1d(np.linspace(low, high, 1000), np.geomspace(low, high, 500))
        gaps = difference(ages)
        ages, gaps = ages[np.abs(gaps) > 1e-10], gaps[np.abs(gaps) > 1e-10]
        found = np.flatnonzero(np.diff(gaps > 0))
        roots = [brentq(lambda t: difference(t)[0], *ages[i : i + 2]) for i in found]
        higher = np.where(gaps[found + 1] > 0, "first", "second")
        return pd.DataFrame({"age": np.array(roots, float), "higher_after": higher})

    @cached_property
    def _offset(self) -> float:
        return self.model._exposure.offset(self._estimate.params)

    @cached_property
    def _death_range(self) -> tuple[float, float]:
        lives = self.model._exposure.lifetimes
        ages = lives.upper[lives.outcome != CENSORED]
        return float(ages.min()), float(ages.max())

    @cached_property
    def _sample(self) -> Cohorts:
        lives = self.model._exposure.lifetimes
        effects = self._effects(lives.covariates)[lives.first]
        effect, log_share = blend(effects, lives.weight)
        return self._at_entry(effect[None], log_share[None])

    def _effects(self, covariates: Floats) -> Floats:
        exposure, params = self.model._exposure, self._estimate.params
        typical = exposure.family.log_cumulative(exposure.age, self.shape)
        predictor = (covariates - exposure.center) @ params[:-1]
        return exposure.multiplier(params) * predictor - typical

    def _at_entry(self, effect: Floats, log_share: Floats) -> Cohorts:
        family, found = self.model._exposure.family, self._estimate
        age = np.full((len(effect), 1), self.model._earliest)
        exposure = np.exp(
            np.minimum(family.log_cumulative(age, self.shape) + effect, 300)
        )
        spent = found.since_origin(exposure)
        return Cohorts(family, self.shape, found.law, age, effect, log_share, spent)

    def _cohorts(self, data: Any, cells: int = 1) -> tuple[Cohorts, pd.Index | None]:
        frame = None if data is None else self.model._new_frame(data)
        if cells * (1 if frame is None else len(frame)) > MAX_CELLS:
            raise SizeError(
                f"The result would have over {MAX_CELLS:,} cells. Ask for fewer ages "
                "or subjects, or leave out data= for the curve of the whole sample."
            )
        if frame is None:
            return self._sample, None
        effect = self._effects(self.model._covariates(frame))[:, None]
        return self._at_entry(effect, np.zeros_like(effect)), frame.index

    def _alive_at(self, at: Any, data: Any) -> tuple[Cohorts, pd.Index]:
        cohorts, index = self._cohorts(data)
        if (
            index is not None
            and isinstance(at, pd.Series)
            and not at.index.equals(index)
        ):
            at = at.reindex(index)
        ages = self._ages(at)
        if index is None:
            index = pd.Index(ages, name="age")
        elif len(ages) not in (1, len(index)):
            raise ValueError("Give one age, or one for each row of data.")
        return cohorts.at(np.broadcast_to(ages[:, None], (len(index), 1))), index

    def _ages(self, t: Any) -> Floats:
        ages = _vector(t, "age")
        if (ages < self.model._earliest).any():
            raise ValueError(
                f"Age {ages.min():g} is before {self.model._earliest:g}, the earliest "
                "age under observation. The data say nothing about it."
            )
        return ages

    def _curve(self, kind: str, t: Any, data: Any) -> Any:
        ages = self._ages(t)
        cohorts, index = self._cohorts(data, len(ages))
        survival, hazard = cohorts.log_curves(ages[None])
        logs = {"survival": survival, "hazard": hazard}.get(kind)
        with np.errstate(over="ignore"):
            values = np.exp(survival + hazard if logs is None else logs)
        return _labeled(values, index, pd.Index(ages, name="age"), np.ndim(t), kind)


def _vector(values: Any, name: str) -> Floats:
    return tables.numbers(pd.Series(values if np.ndim(values) else [values], name=name))


def _labeled(
    values: Floats,
    index: pd.Index | None,
    columns: pd.Index,
    dimensions: int,
    name: str,
) -> Any:
    if index is None:
        return (
            pd.Series(values[0], columns, name=name)
            if dimensions
            else float(values[0, 0])
        )
    if dimensions:
        return pd.DataFrame(values, index, columns)
    return pd.Series(values[:, 0], index, name=name)
