"""Likelihood-ratio bounds on the mean of a function of the frailty."""

import warnings
from collections.abc import Callable

import numpy as np
from scipy import stats

from ...core.tables import Floats
from ...exceptions import ApproximationWarning, DataError
from ..fit import npmle, solver
from ..likelihood.distributions import Atoms, Estimate
from ..likelihood.exposure import Exposure
from ..likelihood.mixture import evaluate, log_kernel

# From an estimate and log frailties in the user's units, to the function's values.
Functional = Callable[[Estimate, Floats], Floats]

_MAX_ROWS = 400
_LONGEST_STEP = 0.5  # in log hazards; half of a Weibull shape keeps it positive


def mean_of(function: Functional, exposure: Exposure, found: Estimate) -> float:
    """Return the function's mean under an estimate."""
    assert isinstance(found.law, Atoms)
    places = found.law.log_frailty - exposure.offset(found.params)
    return float(function(found, places) @ found.law.mass)


class Region:
    """The mixtures on a fine grid that a likelihood-ratio test does not reject.

    Parameters
    ----------
    cov : ndarray
        The covariance of the coefficients and the shape, with 0 for those given.
    extra : ndarray
        Log frailties, in the user's units, at which a function jumps.
    """

    def __init__(
        self,
        exposure: Exposure,
        found: Estimate,
        cov: Floats,
        alpha: float,
        extra: Floats,
    ) -> None:
        assert isinstance(found.law, Atoms)
        rows, atoms = exposure.rows(found.params), found.law
        if not rows.is_concave:
            raise DataError(
                "With delayed entry these bounds are no convex program. Use "
                "bootstrap().band instead."
            )
        self._exposure, self._found = exposure, found
        self._z = float(stats.norm.isf(alpha / 2))
        low, high = rows.span
        if len(rows) > _MAX_ROWS:
            rows = rows.binned(max(0.2, (high - low) / 200), spread=True)
            atoms = npmle.refine(rows, atoms, exposure, found.params)
        self._rows, self._best = rows, evaluate(rows, atoms)
        even = np.arange(-high - 5, -low + 4, max(0.1, (high - low) / 400))
        extra = extra + exposure.offset(found.params)
        self._grid = np.unique(
            np.concatenate([even, atoms.log_frailty, extra, [-np.inf, np.inf]])
        )
        self._kept = rows.weight > 0
        logs = log_kernel(rows, self._grid) - self._best.loglike[:, None]
        self._ratios = np.exp(logs[self._kept])
        self._neighbors = self._along_axes(cov)

    def bounds(self, function: Functional) -> tuple[float, float, float]:
        """Return the estimate, and the least and greatest values not rejected.

        The programs hold the coefficients and the shape. The variance that comes
        from those is added to each side's squared width.
        """
        exposure, found = self._exposure, self._found
        values = function(found, self._grid - exposure.offset(found.params))
        center = mean_of(function, exposure, found)
        variance = sum(
            (mean_of(function, exposure, up) - mean_of(function, exposure, down)) ** 2
            / errors**2
            for up, down, errors in self._neighbors
        )
        widths = [self._greatest(sign * values) - sign * center for sign in (-1, 1)]
        below, above = np.hypot(np.maximum(widths, 0), self._z * variance**0.5)
        return (
            center,
            max(center - below, values.min()),
            min(center + above, values.max()),
        )

    def _along_axes(self, cov: Floats) -> list[tuple[Estimate, Estimate, float]]:
        """Refit each way along each axis of the covariance, with the errors between.

        The step is one standard error, or less where a parameter is vague.
        """
        exposure, found = self._exposure, self._found
        assert isinstance(found.law, Atoms)
        units, fixed = exposure.units(found.params), np.zeros(len(cov), dtype=bool)
        values, axes = np.linalg.eigh(cov / np.outer(units, units))
        neighbors = []
        for error, axis in zip(np.sqrt(values.clip(0)), axes.T, strict=True):
            if error < 1e-7:
                continue
            length = min(error, _LONGEST_STEP)
            while not all(
                exposure.can_reach(found.params + s * length * axis * units)
                for s in (1, -1)
            ):
                length /= 2
            up, down = (
                npmle.estimate(
                    exposure, found.params + s * axis * units, fixed, found.law
                )
                for s in (length, -length)
            )
            neighbors.append((up, down, 2 * length / error))
        return neighbors

    def _greatest(self, values: Floats) -> float:
        drop, weight = self._z**2 / 2, self._rows.weight[self._kept]
        if np.ptp(values) == 0:
            return float(values[0])
        scaled = (values - values.min()) / np.ptp(values)
        mass = solver.extreme_masses(scaled, self._ratios, weight, drop)
        if mass is not None:
            used = -weight @ np.log(self._ratios @ mass)
            if used < drop + 0.02 and (used > drop - 0.02 or scaled @ mass > 1 - 1e-6):
                return float(values @ mass)
        message = (
            "The program for a bound was not solved accurately, so it is left wide."
        )
        warnings.warn(message, ApproximationWarning, stacklevel=5)
        return float(values.max())
