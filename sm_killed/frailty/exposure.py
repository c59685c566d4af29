"""From lifetimes to the cumulative hazards on which every frailty likelihood rests.

Given its frailty z, a subject's likelihood depends on two numbers. Its *exposure* a
is the cumulative hazard that it survived, and its *width* d is the hazard at an
exact death, or the cumulative hazard over the interval of death::

    censored    exp(-z a)
    exact       exp(-z a) z d
    interval    exp(-z a) (1 - exp(-z d))

Delayed entry divides by the chance of surviving to entry. That is one more censored
row for each subject, with a negative weight.

Parameters are always the coefficients, then the shape.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..exceptions import SizeError
from ..hazards import Family
from ..tables import Booleans, Floats, Integers
from .lifetimes import CENSORED, EXACT, INTERVAL, Lifetimes

MAX_LOG_HAZARD = 250.0


@dataclass(frozen=True)
class Slopes:
    """The derivatives of rows in the free parameters.

    Attributes
    ----------
    exposure : ndarray, (rows, free)
        Of the exposure, divided by the exposure before `Rows.origin` is taken off.
    log_width : ndarray, (rows, free)
    curvature : callable
        From each row's weighted derivatives in those two, the part of the Hessian
        that comes from their second derivatives.
    """

    exposure: Floats
    log_width: Floats
    curvature: Callable[[Floats, Floats], Floats]


@dataclass(frozen=True)
class Rows:
    """The rows of a frailty likelihood.

    Attributes
    ----------
    origin : float
        The exposure from which `exposure` is counted, and to which the frailty
        distribution has survived.
    origin_row : int
        The row whose exposure that is.
    """

    exposure: Floats
    log_width: Floats
    outcome: Integers
    weight: Floats
    origin: float = 0.0
    origin_row: int = 0
    slopes: Slopes | None = None

    def __len__(self) -> int:
        return len(self.weight)

    @cached_property
    def subjects(self) -> float:
        """The number of subjects."""
        return float(self.weight[self.weight > 0].sum())

    @cached_property
    def unconditioned(self) -> float:
        """The number of subjects that have no row for their entry."""
        return 0.0 if self.weight[-1] < 0 else self.subjects

    @property
    def is_concave(self) -> bool:
        """Whether the likelihood is concave in the mixture: all enter at the origin."""
        return not self.exposure[self.weight < 0].any()

    @cached_property
    def upper(self) -> Floats:
        """The exposure at the end of each row, with its interval of death."""
        width = np.zeros(len(self))
        np.exp(self.log_width, out=width, where=self.outcome == INTERVAL)
        return self.exposure + width

    @cached_property
    def span(self) -> tuple[float, float]:
        """The least and the greatest log cumulative hazard above the origin."""
        ends = (self.exposure, self.upper)
        least = min(end.min(where=end > 0, initial=np.inf) for end in ends)
        return float(np.log(least)), float(np.log(self.upper.max()))

    def plain(self) -> "Rows":
        """Return the rows without their slopes."""
        return self if self.slopes is None else replace(self, slopes=None)

    def binned(self, step: float, spread: bool) -> "Rows":
        """Pool the rows that are within `step` of each other in log exposure.

        With `spread`, each bin becomes two rows that keep its mean and variance.
        """
        upper, is_late = self.upper, self.exposure > 0
        log_upper = np.log(upper, out=np.zeros(len(self)), where=upper > 0)
        ratio = np.divide(upper, self.exposure, out=np.ones(len(self)), where=is_late)
        length = np.log(ratio)
        place = ((log_upper - log_upper.min()) / step).astype(np.int64)
        key = (length / step).astype(np.int64) * (place.max() + 1) + place
        key = ((key * 3 + self.outcome) * 2 + is_late) * 2 + (self.weight > 0)
        if key.max() > 4 * len(self):
            key = np.unique(key, return_inverse=True)[1]
        total = np.bincount(key, self.weight)
        example = np.zeros(len(total), dtype=np.int64)
        example[key] = np.arange(len(self))
        used = np.flatnonzero(total)
        used = used[np.argsort(total[used] < 0, kind="stable")]
        example, weight = example[used], total[used]

        def mean(values: Floats) -> Floats:
            return np.bincount(key, self.weight * values)[used] / weight

        center, length = mean(log_upper), np.maximum(mean(length), 1e-12)
        if spread:
            sd = np.sqrt(np.maximum(mean(log_upper**2) - center**2, 0))
            center = np.column_stack([center - sd, center + sd]).ravel()
            example, length, weight = (
                v.repeat(2) for v in (example, length, weight / 2)
            )
        outcome, is_late = self.outcome[example], is_late[example]
        length = np.where(is_late, np.where(outcome == INTERVAL, length, 0), np.inf)
        share = np.where(outcome == INTERVAL, -np.expm1(-length), 1)
        exposure = np.exp(center - length)
        return Rows(exposure, center + np.log(share), outcome, weight, self.origin)


@dataclass(frozen=True)
class Exposure:
    """Lifetimes under a baseline, ready to give their rows at any parameters.

    Cumulative hazards are relative to that at a typical `age` and at the
    covariates' `center`, which keeps the level apart from the other parameters.
    """

    lifetimes: Lifetimes
    family: Family
    on_time: bool
    age: float
    center: Floats
    scale: Floats

    @classmethod
    def of(cls, lives: Lifetimes, family: Family, on_time: bool) -> "Exposure":
        """Center and scale some lifetimes."""
        deaths = lives.weight * (lives.outcome != CENSORED)
        age = float(np.average(lives.upper, weights=deaths))
        weight = lives.weight[lives.owner]
        weight = weight / weight.sum()
        center = weight @ lives.covariates
        scale = np.sqrt(weight @ (lives.covariates - center) ** 2)
        return cls(lives, family, on_time, age, center, scale)

    def on(self, lives: Lifetimes) -> "Exposure":
        """Return other lifetimes on the same scale."""
        return replace(self, lifetimes=lives)

    def multiplier(self, params: Floats) -> float:
        """Return what turns the coefficients into log hazard ratios."""
        return float(params[-1]) if self.on_time else 1.0

    def offset(self, params: Floats) -> float:
        """Return the log cumulative hazard, in the user's units, that counts as 0."""
        level = self.multiplier(params) * (self.center @ params[:-1])
        return float(level + self.family.log_cumulative(self.age, params[-1]))

    def offset_gradient(self, params: Floats) -> Floats:
        """Return the derivatives of `offset`."""
        by_shape = self.family.log_cumulative_by_shape(self.age, params[-1])
        by_shape = by_shape + self.on_time * (self.center @ params[:-1])
        return np.append(self.multiplier(params) * self.center, by_shape)

    def by_subject(self, values: Floats) -> Floats:
        """Return each subject's row of values less the row for its entry, if any."""
        count = len(self.lifetimes)
        return values[:count] - values[count:] if self._delayed else values

    def units(self, params: Floats) -> Floats:
        """Return the change in each parameter that moves log hazards by about 1."""
        shape = params[-1] if self.family.name == "weibull" else 1 / self.age
        return np.append(1 / (self.scale * self.multiplier(params)), shape)

    def can_reach(self, params: Floats) -> bool:
        """Tell whether the cumulative hazards stay within floating point's range."""
        if self.family.name == "weibull" and not params[-1] > 0:
            return False
        spells, widths = self._baseline(params[-1])
        seen = spells[np.isfinite(spells)]
        effects = self.extent @ np.abs(params[:-1]) * self.multiplier(params)
        baseline = max(np.abs(seen).max(initial=0), widths.max())
        return bool(baseline + effects < MAX_LOG_HAZARD)

    def check(self, params: Floats) -> None:
        """Refuse parameters that `can_reach` rejects."""
        if not self.can_reach(params):
            raise SizeError(
                f"At shape {params[-1]:g} and these coefficients, cumulative hazards "
                f"differ by a factor of over exp({MAX_LOG_HAZARD:g}). Check the units: "
                "a Gompertz shape is per unit of time, and a coefficient per unit of "
                "its covariate."
            )

    def rows(
        self, params: Floats, free: Booleans | None = None, *, from_entry: bool = True
    ) -> Rows:
        """Return the rows, with their slopes in the `free` parameters.

        With `from_entry`, exposure counts from the least exposure at entry, and
        otherwise from birth.
        """
        first, last, owner = self._positions
        spells, log_width = self._baseline(params[-1])
        predictor = np.einsum("ij,j->i", self._covariates, params[:-1])
        effect = self.multiplier(params) * predictor
        pieces = np.exp(spells + effect)
        total = pieces if self._one_spell else np.add.reduceat(pieces, first)
        outcome, weight = self._outcomes
        rows = Rows(total, log_width + effect[last], outcome, weight)
        if from_entry and len(total) > (count := len(self.lifetimes)):
            row = count + int(total[count:].argmin())
            same = (total <= total[row] * (1 + 1e-12)) & (outcome != EXACT)
            above = np.where(same, 0.0, total - total[row])
            rows = replace(rows, exposure=above, origin=total[row], origin_row=row)
        if free is None or not free.any():
            return rows
        share = pieces / np.maximum(total, 1e-300)[owner]
        slopes = self._slopes(params, free, predictor, share, rows)
        return replace(rows, slopes=slopes)

    def _slopes(
        self,
        params: Floats,
        free: Booleans,
        predictor: Floats,
        share: Floats,
        rows: Rows,
    ) -> Slopes:
        first, last, owner = self._positions
        columns = (
            self._covariates if free[:-1].all() else self._covariates[:, free[:-1]]
        )
        by_spell = columns * self.multiplier(params) if self.on_time else columns
        by_width = by_spell[last]
        if free[-1]:
            step = 1e-6 * self.units(params)[-1]
            slope, beyond = (
                self._by_shape(params[-1]),
                self._by_shape(params[-1] + step),
            )
            bend = [(b - a) / step for a, b in zip(slope, beyond, strict=True)]
            extra = predictor * self.on_time
            by_spell = np.column_stack([by_spell, slope[0] + extra])
            by_width = np.column_stack([by_width, slope[1] + extra[last]])
        by_row = by_spell
        if not self._one_spell:
            by_row = np.add.reduceat(by_spell * share[:, None], first)
        if rows.origin:
            below = rows.origin / (rows.exposure + rows.origin)
            by_row = by_row - below[:, None] * by_row[rows.origin_row]

        def curvature(in_exposure: Floats, in_width: Floats) -> Floats:
            if rows.origin:
                in_exposure = in_exposure.copy()
                in_exposure[rows.origin_row] -= in_exposure @ below
            in_spell = in_exposure[owner] * share
            result = (by_spell.T * in_spell) @ by_spell
            if free[-1]:
                result[-1, -1] += in_spell @ bend[0] + in_width @ bend[1]
                cross = self.on_time * (in_spell @ columns + in_width @ columns[last])
                result[-1, :-1] += cross
                result[:-1, -1] += cross
            return result

        return Slopes(
            np.ascontiguousarray(by_row), np.ascontiguousarray(by_width), curvature
        )

    @cached_property
    def _delayed(self) -> bool:
        return bool(self.lifetimes.entry.any())

    @cached_property
    def _one_spell(self) -> bool:
        return len(self.lifetimes) == len(self.lifetimes.start)

    @cached_property
    def _all(self) -> Lifetimes:
        """The lives from birth, followed by the lives up to entry."""
        lives = self.lifetimes
        start = lives.start.copy()
        start[lives.first] = 0
        if not self._delayed:
            return replace(lives, start=start)
        count = len(lives)
        return Lifetimes(
            np.append(start, np.zeros(count)),
            np.append(lives.stop, lives.entry),
            np.vstack([lives.covariates, lives.covariates[lives.first]]),
            np.append(lives.first, len(start) + np.arange(count)),
            np.append(lives.outcome, np.full(count, CENSORED)),
            np.append(lives.upper, lives.entry),
            np.append(lives.weight, -lives.weight),
        )

    @property
    def _outcomes(self) -> tuple[Integers, Floats]:
        return self._all.outcome, self._all.weight

    @property
    def _positions(self) -> tuple[Integers, Integers | slice, Integers | slice]:
        if self._one_spell:  # slices spare the copies
            return self._all.first, slice(None), slice(None)
        return self._all.first, self._all.last, self._all.owner

    @cached_property
    def _covariates(self) -> Floats:
        return self._all.covariates - self.center

    @cached_property
    def extent(self) -> Floats:
        """The greatest distance of each covariate from its center."""
        return np.abs(self._covariates).max(axis=0)

    @cached_property
    def _recent(self) -> dict[float, tuple[Floats, Floats]]:
        return {}

    def _baseline(self, shape: float) -> tuple[Floats, Floats]:
        """Return the log baseline exposure of each spell, and log width of each row."""
        found = self._recent.get(shape)
        if found is None:
            found = self._over_spells(
                lambda start, stop: log_increment(self.family, start, stop, shape),
                lambda age: self.family.log_hazard(age, shape),
                float(self.family.log_cumulative(self.age, shape)),
            )
            self._recent.clear()
            self._recent[shape] = found
        return found

    def _by_shape(self, shape: float) -> tuple[Floats, Floats]:
        return self._over_spells(
            lambda start, stop: _log_increment_by_shape(
                self.family, start, stop, shape
            ),
            lambda age: self.family.log_hazard_by_shape(age, shape),
            float(self.family.log_cumulative_by_shape(self.age, shape)),
        )

    def _over_spells(
        self,
        between: Callable[[Floats, Floats], Floats],
        at: Callable[[Floats], Floats],
        typical: float,
    ) -> tuple[Floats, Floats]:
        lives = self._all
        widths = np.zeros(len(lives))
        exact, interval = lives.outcome == EXACT, lives.outcome == INTERVAL
        widths[exact] = at(lives.upper[exact]) - typical
        lower = lives.stop[lives.last[interval]]
        widths[interval] = between(lower, lives.upper[interval]) - typical
        return between(lives.start, lives.stop) - typical, widths


def log_increment(family: Family, start: Floats, stop: Floats, shape: float) -> Floats:
    """Return log(H(stop) - H(start)), which is -inf for an empty spell."""
    result = family.log_cumulative(stop, shape)
    late = np.flatnonzero(start)
    before = family.log_cumulative(start[late], shape) - result[late]
    with np.errstate(divide="ignore"):
        result[late] += np.log(-np.expm1(np.minimum(before, 0)))
    return result


def _log_increment_by_shape(
    family: Family, start: Floats, stop: Floats, shape: float
) -> Floats:
    result = np.where(stop > start, family.log_cumulative_by_shape(stop, shape), 0.0)
    late = np.flatnonzero((start > 0) & (stop > start))
    start, stop = start[late], stop[late]
    rise = family.log_cumulative(stop, shape) - family.log_cumulative(start, shape)
    change = result[late] - family.log_cumulative_by_shape(start, shape)
    result[late] += change / np.expm1(np.clip(rise, 1e-300, 700))
    return result
