"""What a fit says about lifetimes, as pandas objects."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from ...core import tables
from ...core.inference.covariance import check_alpha
from ...core.tables import Floats, Integers
from ...exceptions import SizeError
from ..data import risk_sets
from ..data.lifetimes import CENSORED
from ..likelihood.distributions import Discrete, Estimate, Gamma
from ..likelihood.increments import log_increment
from ..model import FrailtyModel
from . import extremes
from .curves import MAX_LOG_SPENT, Cohorts, blend
from .new_data import CovariateSpells, read_covariate_spells
from .paths import Paths, members

MAX_CELLS = 100_000_000
MAX_STEPS = 50_000_000  # each subject takes as many steps as the longest path has

# Crossings are sought among ages that are evenly spaced, and others that crowd the
# start. Log curves within rounding of each other do not cross.
_EVEN_AGES, _EARLY_AGES = 1000, 500
_SAME_LOG = 1e-10


class Predictions:
    """The curves of a frailty model at an estimate.

    Each method takes `data`, a table of covariates with one row a subject, or with
    each subject's spells. Left out, the curve is that of the fitted sample as a whole:
    where covariates change, its hazard is that of those at risk at each age. With
    delayed entry, everything is given survival to the earliest entry, and earlier ages
    are refused.
    """

    def __init__(self, model: FrailtyModel, estimate: Estimate) -> None:
        self.model = model
        self._estimate = estimate

    @property
    def shape(self) -> Any:
        """The baseline's shape: a number, or a tuple if it has several."""
        values = self._shape.tolist()
        return tuple(values) if len(values) > 1 else values[0]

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
            By subject or by age: ``mean``, ``median``, ``lower`` and ``upper``. The
            mean is infinite if the data show that some never die. A mere trace of
            such subjects is taken to die after the end of follow-up.
        """
        check_alpha(alpha)
        cohorts, index = self._alive_at(
            self.model._earliest if at is None else at, data
        )
        ages = cohorts.quantiles(np.array([[0.5, alpha / 2, 1 - alpha / 2]]))
        table = pd.DataFrame(ages - cohorts.age, index, ["median", "lower", "upper"])
        table.insert(0, "mean", cohorts.under(self._mortal_law).mean(np.inf))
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
            Two subjects, with the first group's covariates and the second's.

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
        fits, rows = [self, other or self], [0, 0 if data is None else 1]
        start = max(fit.model._earliest for fit in fits)
        groups = [fit._alive_at(start, data)[0] for fit in fits]
        if data is not None and len(groups[0]) != 2:
            raise ValueError("data= must have two rows, one for each group.")

        def difference(ages: ArrayLike) -> Floats:
            first, second = (
                group.log_curves(np.atleast_2d(ages))[curve, row]
                for group, row in zip(groups, rows, strict=True)
            )
            return first - second

        lows, highs = zip(*(fit._death_range for fit in fits), strict=True)
        low, high = max(lows), max(min(highs), max(lows))
        ages = np.union1d(
            np.linspace(low, high, _EVEN_AGES), np.geomspace(low, high, _EARLY_AGES)
        )
        gaps = difference(ages)
        differ = np.abs(gaps) > _SAME_LOG
        ages, gaps = ages[differ], gaps[differ]
        found = np.flatnonzero(np.diff(gaps > 0))
        roots = [brentq(lambda t: difference(t)[0], *ages[i : i + 2]) for i in found]
        higher = np.where(gaps[found + 1] > 0, "first", "second")
        return pd.DataFrame({"age": np.array(roots, float), "higher_after": higher})

    @property
    def _shape(self) -> Floats:
        return self._estimate.params[self.model._exposure.shapes]

    @cached_property
    def _offset(self) -> float:
        return self.model._exposure.offset(self._estimate.params)

    @cached_property
    def _death_range(self) -> tuple[float, float]:
        lives = self.model._exposure.lifetimes
        ages = lives.upper[lives.outcome != CENSORED]
        return float(ages.min()), float(ages.max())

    @cached_property
    def _curve_law(self) -> Discrete | Gamma:
        return extremes.without_first_entrants(self.model._exposure, self._estimate)

    @cached_property
    def _mortal_law(self) -> Discrete | Gamma:
        found = replace(self._estimate, law=self._curve_law)
        return extremes.for_mean_life(self.model._exposure, found)

    @cached_property
    def _sample(self) -> Paths:
        lives = self.model._exposure.lifetimes
        effects = self._effects(lives.covariates)
        if self.model._changing_terms:
            return self._by_risk_set(effects)
        effect, log_share = blend(effects[lives.first], lives.weight)
        return Paths([self._at_entry(effect[None], log_share[None])])

    def _by_risk_set(self, effects: Floats) -> Paths:
        """Follow the sample by those who are at risk, each with its own past."""
        lives, earliest = self.model._exposure.lifetimes, self.model._earliest
        weight, changed = lives.weight[lives.owner], lives.changes.any(axis=1)
        changes = risk_sets.spread_over(lives.start[changed], weight[changed])
        spent_by = self._exposure_so_far(effects)
        steps: list[Cohorts] = []
        for age in np.unique([earliest, *risk_sets.death_ages(lives), *changes]):
            if len(spells := risk_sets.at_risk(lives, age)):
                own = members(effects[spells], spent_by(spells, age), weight[spells])
                start = np.array([[age if steps else earliest]])
                steps.append(self._cohorts_of(start, *own[:, None]))
        return Paths(steps)

    def _exposure_so_far(self, effects: Floats) -> Callable[[Integers, float], Floats]:
        """Return the exposure since the origin, by the sample's spells and an age."""
        exposure = self.model._exposure
        lives, rise = (
            exposure.lifetimes,
            partial(log_increment, exposure.baseline, self._shape),
        )
        start = lives.start.copy()
        start[lives.first] = 0
        pieces = np.exp(rise(start, lives.stop) + effects)
        previous = pd.Series(np.roll(pieces, 1) * (start > 0))
        before = previous.groupby(lives.owner).cumsum().to_numpy()

        def at(spells: Integers, age: float) -> Floats:
            within = rise(start[spells], np.full(len(spells), age)) + effects[spells]
            return self._estimate.since_origin(before[spells] + np.exp(within))

        return at

    def _along(self, spells: CovariateSpells) -> Paths:
        """Follow subjects through their spells. The first one holds from birth."""
        effects, last = self._effects(spells.covariates)[:, None], spells.last
        most = int((last - spells.first).max(initial=0)) + 1
        if most > 1 and most * len(last) > MAX_STEPS:
            raise SizeError(
                f"One of {len(last):,} subjects has {most:,} spells, and their product "
                f"may be {MAX_STEPS:,}. Take the subjects with many spells apart."
            )
        steps = [self._at_entry(effects[spells.first], np.zeros((len(last), 1)))]
        for k in range(1, most):
            rows = np.minimum(spells.first + k, last)
            age = np.where(rows > spells.first, spells.start[rows], 0)[:, None]
            reached = steps[-1].at(np.maximum(age, steps[-1].age))
            steps.append(replace(reached, effect=effects[rows]))
        return Paths(
            steps, spells.known_until[:, None], ", ".join(self.model._age_terms)
        )

    def _effects(self, covariates: Floats) -> Floats:
        exposure, params = self.model._exposure, self._estimate.params
        typical = exposure.baseline.log_cumulative(exposure.age, self._shape)
        predictor = (covariates - exposure.center) @ params[exposure.coefficients]
        return exposure.multiplier(params) * predictor - typical

    def _at_entry(self, effect: Floats, log_share: Floats) -> Cohorts:
        age = np.full((len(effect), 1), self.model._earliest)
        at_entry = (
            self.model._exposure.baseline.log_cumulative(age, self._shape) + effect
        )
        spent = self._estimate.since_origin(np.exp(np.minimum(at_entry, MAX_LOG_SPENT)))
        return self._cohorts_of(age, effect, log_share, spent)

    def _cohorts_of(
        self, age: Floats, effect: Floats, log_share: Floats, spent: Floats
    ) -> Cohorts:
        baseline, law = self.model._exposure.baseline, self._curve_law
        return Cohorts(baseline, self._shape, law, age, effect, log_share, spent)

    def _cohorts(self, data: Any, cells: int = 1) -> tuple[Paths, pd.Index | None]:
        spells = None if data is None else read_covariate_spells(self.model, data)
        if cells * (1 if spells is None else len(spells.labels)) > MAX_CELLS:
            raise SizeError(
                f"The result would have over {MAX_CELLS:,} cells. Ask for fewer ages "
                "or subjects, or leave out data= for the curve of the whole sample."
            )
        return (
            (self._sample, None)
            if spells is None
            else (self._along(spells), spells.labels)
        )

    def _alive_at(self, at: Any, data: Any) -> tuple[Paths, pd.Index]:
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
