"""From lifetimes and parameters to the `rows` of a likelihood.

Parameters are always the coefficients, then the shape.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...core.baselines import Parametric
from ...core.parallel import serial_blas
from ...core.tables import Booleans, Floats, Integers
from ...exceptions import SizeError
from ..data.lifetimes import CENSORED, EXACT, INTERVAL, Lifetimes
from .rows import Rows, Slopes, sum_blocks

MAX_LOG_HAZARD = 250.0
_MAX_STEEPNESS = 1e4

# A search needs no more subjects than this, nor more deaths.
_SAMPLE_SUBJECTS, _SAMPLE_DEATHS = 20_000, 5_000


@dataclass(frozen=True)
class Exposure:
    """Lifetimes under a baseline, ready to give their rows at any parameters.

    Cumulative hazards are relative to that at a typical `age` and at the
    covariates' `center`, which keeps the level apart from the other parameters.
    """

    lifetimes: Lifetimes
    family: Parametric
    on_time: bool
    age: float
    center: Floats
    scale: Floats

    @classmethod
    @serial_blas()
    def of(cls, lives: Lifetimes, family: Parametric, on_time: bool) -> "Exposure":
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

    def thinned(self) -> "Exposure":
        """Return a regular sample of the subjects if they are many, or else itself."""
        lives = self.lifetimes
        if (stride := len(lives) // _SAMPLE_SUBJECTS) < 2:
            return self
        # Deaths are sampled apart from the others, since they may be rare.
        dead = lives.outcome != CENSORED
        groups = np.flatnonzero(dead), np.flatnonzero(~dead)
        strides = [min(stride, len(g) // _SAMPLE_DEATHS + 1) for g in groups]
        chosen = [g[s // 2 :: s] for g, s in zip(groups, strides, strict=True)]
        weight = [lives.weight[g] * s for g, s in zip(chosen, strides, strict=True)]
        return self.on(lives.take(np.concatenate(chosen), np.concatenate(weight)))

    @property
    def coefficients(self) -> slice:
        """The positions of the coefficients among the parameters."""
        return slice(len(self.center))

    @property
    def shapes(self) -> slice:
        """The positions of the baseline's shapes among the parameters."""
        return slice(len(self.center), None)

    def without_shapes(self, free: Booleans) -> Booleans:
        """Return which parameters are free once the shapes are held."""
        return free & (np.arange(len(free)) < len(self.center))

    def with_shapes_of(self, params: Floats, other: Floats) -> Floats:
        """Return the coefficients of some parameters, with the shapes of others."""
        return np.append(params[self.coefficients], other[self.shapes])

    def multiplier(self, params: Floats) -> float:
        """Return what turns the coefficients into log hazard ratios."""
        return float(params[-1]) if self.on_time else 1.0

    def offset(self, params: Floats) -> float:
        """Return the log cumulative hazard, in the user's units, that counts as 0."""
        level = self.multiplier(params) * (self.center @ params[:-1])
        return float(level + self.family.log_cumulative(self.age, params[-1]))

    def offset_gradient(self, params: Floats) -> Floats:
        """Return the derivatives of `offset`."""
        by_shape = self.family.log_cumulative_by_shape(self.age, params[-1])[..., 0]
        by_shape = by_shape + self.on_time * (self.center @ params[:-1])
        return np.append(self.multiplier(params) * self.center, by_shape)

    def by_subject(self, values: Floats) -> Floats:
        """Return each subject's row of values less the row for its entry, if any."""
        count = len(self.lifetimes)
        return values[:count] - values[count:] if self._delayed else values

    def origin(self, params: Floats) -> float:
        """Return the least exposure at which anyone entered."""
        return float(self.rows(params).origin) if self._delayed else 0.0

    def units(self, params: Floats) -> Floats:
        """Return the change in each parameter that moves log hazards by about 1."""
        shape = params[-1] if self.family.name == "weibull" else 1 / self.age
        return np.append(1 / (self.scale * self.multiplier(params)), shape)

    def can_reach(self, params: Floats) -> bool:
        """Tell whether the cumulative hazards stay within floating point's range."""
        shape = params[-1]
        steepness = (
            shape if self.family.name == "weibull" else abs(shape) * self.age + 1
        )
        if not 0 < steepness < _MAX_STEEPNESS:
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
        by_spell = np.empty((len(columns), free.sum()))
        np.multiply(
            columns, self.multiplier(params), out=by_spell[:, : columns.shape[1]]
        )
        by_width = by_spell[last]
        if free[-1]:
            step = 1e-6 * self.units(params)[-1]
            slope = self._by_shape(params[-1])
            bend = self._by_shape(params[-1] + step)
            for near, far in zip(slope, bend, strict=True):
                far[:] = (far - near) / step
            by_width = by_width.copy()
            by_spell[:, -1] = slope[0] + self.on_time * predictor
            by_width[:, -1] = slope[1] + self.on_time * predictor[last]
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

            def gram(block: slice) -> tuple[Floats]:
                return ((by_spell[block] * in_spell[block, None]).T @ by_spell[block],)

            (result,) = sum_blocks(gram, *by_spell.shape)
            if free[-1]:
                result[-1, -1] += in_spell @ bend[0] + in_width @ bend[1]
                cross = self.on_time * (in_spell @ columns + in_width @ columns[last])
                result[-1, :-1] += cross
                result[:-1, -1] += cross
            return result

        return Slopes(by_row, by_width, curvature)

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
            lambda age: self.family.log_hazard_by_shape(age, shape)[..., 0],
            float(self.family.log_cumulative_by_shape(self.age, shape)[..., 0]),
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


def log_increment(
    family: Parametric, start: Floats, stop: Floats, shape: float
) -> Floats:
    """Return log(H(stop) - H(start)), which is -inf for an empty spell."""
    result = family.log_cumulative(stop, shape)
    late = np.flatnonzero(start)
    before = family.log_cumulative(start[late], shape) - result[late]
    with np.errstate(divide="ignore"):
        result[late] += np.log(-np.expm1(np.minimum(before, 0)))
    return result


def _log_increment_by_shape(
    family: Parametric, start: Floats, stop: Floats, shape: float
) -> Floats:
    result = np.where(
        stop > start, family.log_cumulative_by_shape(stop, shape)[..., 0], 0.0
    )
    late = np.flatnonzero((start > 0) & (stop > start))
    start, stop = start[late], stop[late]
    rise = family.log_cumulative(stop, shape) - family.log_cumulative(start, shape)
    change = result[late] - family.log_cumulative_by_shape(start, shape)[..., 0]
    result[late] += change / np.expm1(np.clip(rise, 1e-300, 700))
    return result
