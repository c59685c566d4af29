"""From lifetimes and parameters to the `rows` of a likelihood.

Parameters are always the coefficients, then the baseline's shapes.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...core.baselines import Parametric
from ...core.parallel import serial_blas
from ...core.tables import Booleans, Floats, Integers
from ...exceptions import SizeError
from ..data.lifetimes import CENSORED, Lifetimes
from .increments import Increments
from .rows import Rows, Slopes, sum_blocks

MAX_LOG_HAZARD = 250.0  # the square of such a hazard still has room in a double
_MAX_STEEPNESS = 1e4  # a power of time beyond this magnifies the ages' rounding

_SHAPE_STEP = 1e-6  # of a forward difference, in the shape's units

# A search needs no more subjects than this, nor more deaths.
_SAMPLE_SUBJECTS, _SAMPLE_DEATHS = 20_000, 5_000


@dataclass(frozen=True)
class Exposure:
    """Lifetimes under a baseline, ready to give their rows at any parameters.

    Cumulative hazards are relative to that at a typical `age` and at the
    covariates' `center`, which keeps the level apart from the other parameters.
    """

    lifetimes: Lifetimes
    baseline: Parametric
    on_time: bool
    age: float
    center: Floats
    scale: Floats

    @classmethod
    @serial_blas()
    def of(cls, lives: Lifetimes, baseline: Parametric, on_time: bool) -> "Exposure":
        """Center and scale some lifetimes."""
        deaths = lives.weight * (lives.outcome != CENSORED)
        age = float(np.average(lives.upper, weights=deaths))
        weight = lives.weight[lives.owner]
        weight = weight / weight.sum()
        center = weight @ lives.covariates
        scale = np.sqrt(weight @ (lives.covariates - center) ** 2)
        return cls(lives, baseline, on_time, age, center, scale)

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
        return params[self.shapes].item() if self.on_time else 1.0

    def offset(self, params: Floats) -> float:
        """Return the log cumulative hazard, in the user's units, that counts as 0."""
        level = self.multiplier(params) * (self.center @ params[self.coefficients])
        return float(
            level + self.baseline.log_cumulative(self.age, params[self.shapes])
        )

    def offset_gradient(self, params: Floats) -> Floats:
        """Return the derivatives of `offset`."""
        by_shape = self.baseline.log_cumulative_by_shape(self.age, params[self.shapes])
        by_shape = by_shape + self.on_time * (self.center @ params[self.coefficients])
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
        shapes = self.baseline.shape_units(params[self.shapes], self.age)
        return np.append(1 / (self.scale * self.multiplier(params)), shapes)

    def can_reach(self, params: Floats) -> bool:
        """Tell whether the cumulative hazards stay within floating point's range."""
        shape = params[self.shapes]
        for k, is_positive in enumerate(self.baseline.is_positive):
            steepness = shape[k]
            if not is_positive:  # it counts from 1, as a power of time would
                steepness = (
                    1 + abs(shape[k]) / self.baseline.shape_units(shape, self.age)[k]
                )
            if not 0 < steepness < _MAX_STEEPNESS:
                return False
        spells, widths = self._at_shape(shape)
        seen = spells[np.isfinite(spells)]
        effects = self.extent @ np.abs(params[self.coefficients])
        largest = max(np.abs(seen).max(initial=0), widths.max())
        return bool(largest + effects * self.multiplier(params) < MAX_LOG_HAZARD)

    def check(self, params: Floats) -> None:
        """Refuse parameters that `can_reach` rejects."""
        if not self.can_reach(params):
            shape = ", ".join(f"{value:g}" for value in params[self.shapes])
            raise SizeError(
                f"At shape {shape} and these coefficients, cumulative hazards "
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
        spells, log_width = self._at_shape(params[self.shapes])
        predictor = np.einsum("ij,j->i", self._covariates, params[self.coefficients])
        effect = self.multiplier(params) * predictor
        pieces = np.exp(spells + effect)
        total = pieces if self._one_spell else np.add.reduceat(pieces, first)
        rows = Rows(
            total, log_width + effect[last], self._all.outcome, self._all.weight
        )
        if from_entry and self._delayed:
            rows = rows.from_first_entry()
        if free is None or not free.any():
            return rows
        share = pieces / np.maximum(total, 1e-300)[owner]
        in_logs = self._log_slopes(params, free, predictor)
        return replace(rows, slopes=self._summed(in_logs, share, rows))

    def _log_slopes(self, params: Floats, free: Booleans, predictor: Floats) -> Slopes:
        """Return the derivatives of each spell's log exposure and each log width."""
        last, columns = self._positions[1], self._covariates
        if not free[self.coefficients].all():
            columns = columns[:, free[self.coefficients]]
        count, size = columns.shape[1], free.sum()
        by_spell = np.empty((len(columns), size))
        np.multiply(columns, self.multiplier(params), out=by_spell[:, :count])
        by_width = by_spell[last]
        bends: list[list[Floats]] = []
        if size > count:
            (of_spells, of_widths), bends = self._by_shape(params, free[self.shapes])
            by_width = by_width.copy()
            by_spell[:, count:] = of_spells + self.on_time * predictor[:, None]
            by_width[:, count:] = of_widths + self.on_time * predictor[last, None]

        def curvature(in_spell: Floats, in_width: Floats) -> Floats:
            result = np.zeros((size, size))
            for row, (spells, widths) in enumerate(bends, count):
                result[row, count:] = (in_spell @ spells + in_width @ widths) / 2
                if self.on_time:  # the shape multiplies the coefficients
                    result[row, :count] = in_spell @ columns + in_width @ columns[last]
            return result + result.T

        return Slopes(by_spell, by_width, curvature)

    def _by_shape(
        self, params: Floats, free: Booleans
    ) -> tuple[list[Floats], list[list[Floats]]]:
        """Return the derivatives of `_at_shape` in the free shapes, and theirs in each.

        The second derivatives are forward differences of the first.
        """
        shape, chosen = params[self.shapes], slice(None) if free.all() else free

        def first(shape: Floats) -> list[Floats]:
            return [part[:, chosen] for part in self._increments.by_shape(shape)]

        slopes, bends = first(shape), []
        for step in np.diag(_SHAPE_STEP * self.units(params)[self.shapes])[free]:
            bends.append(first(shape + step))
            for near, far in zip(slopes, bends[-1], strict=True):
                far[:] = (far - near) / step.sum()
        return slopes, bends

    def _summed(self, in_logs: Slopes, share: Floats, rows: Rows) -> Slopes:
        """Return the rows' slopes, from their spells' and each spell's share."""
        first, _, owner = self._positions
        by_row = by_spell = in_logs.exposure
        if not self._one_spell:
            by_row = np.add.reduceat(by_spell * share[:, None], first)
        if rows.origin:  # it moves too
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
            return result + in_logs.curvature(in_spell, in_width)

        return Slopes(by_row, in_logs.log_width, curvature)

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
    def _positions(self) -> tuple[Integers, Integers | slice, Integers | slice]:
        """Each row's first and last spells, and each spell's row."""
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
    def _increments(self) -> Increments:
        return Increments(self.baseline, self._all, self.age)

    @cached_property
    def _recent(self) -> dict[bytes, tuple[Floats, Floats]]:
        return {}

    def _at_shape(self, shape: Floats) -> tuple[Floats, Floats]:
        """Return the log baseline exposure of each spell, and log width of each row."""
        found = self._recent.get(shape.tobytes())
        if found is None:
            found = self._increments.at(shape)
            self._recent.clear()
            self._recent[shape.tobytes()] = found
        return found
