"""Likelihood-ratio bounds on the mean of a function of the frailty."""

import warnings
from collections.abc import Callable

import numpy as np
from scipy import stats

from ...core.tables import Floats
from ...exceptions import ApproximationWarning, DataError
from ...mixing import Atoms
from ...mixing.newton import polish
from ...mixing.programs import extreme_mean
from ..fit import npmle
from ..likelihood.distributions import Estimate
from ..likelihood.exposure import Exposure
from ..likelihood.mixture import LifetimeKernel

# From an estimate and log frailties in the user's units, to the function's values.
Functional = Callable[[Estimate, Floats], Floats]

# A program's cost grows with its rows and its grid. Many rows are binned in log
# exposure, and bins and steps widen where the exposures span a long range.
_MAX_ROWS = 400
_BIN, _MAX_BINS = 0.2, 200
_GRID_STEP, _MAX_STEPS = 0.1, 400
_GRID_BELOW, _GRID_ABOVE = 5, 4  # past these margins, a log frailty is as its limit

_LONGEST_STEP = 0.5  # in log hazards; half of a Weibull shape keeps it positive


def mean_of(function: Functional, exposure: Exposure, found: Estimate) -> float:
    """Return the function's mean under an estimate."""
    places = found.atoms.log_frailty - exposure.offset(found.params)
    return float(function(found, places) @ found.atoms.mass)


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
        kernel = LifetimeKernel(exposure.rows(found.params))
        if not kernel.is_concave:
            raise DataError(
                "With delayed entry these bounds are no convex program. Use "
                "bootstrap().band instead."
            )
        self._exposure, self._found = exposure, found
        self._z = float(stats.norm.isf(alpha / 2))
        low, high = kernel.likeliest
        atoms: Atoms = found.atoms
        if len(kernel.rows) > _MAX_ROWS:
            width = max(_BIN, (high - low) / _MAX_BINS)
            kernel = LifetimeKernel(kernel.rows.binned(width, spread=True))
            atoms = polish(kernel, atoms)
        step = max(_GRID_STEP, (high - low) / _MAX_STEPS)
        even = np.arange(low - _GRID_BELOW, high + _GRID_ABOVE, step)
        extra = extra + exposure.offset(found.params)
        self._grid = np.unique(
            np.concatenate([even, atoms.location, extra, kernel.support.limits])
        )
        logs = kernel.log_likelihood(self._grid) - kernel.expand(atoms).loglike[:, None]
        is_subject = kernel.weight > 0
        self._ratios, self._weight = np.exp(logs[is_subject]), kernel.weight[is_subject]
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
        widths = center + self._greatest(-values), self._greatest(values) - center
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
        units = exposure.units(found.params)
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
                npmle.at_params(exposure, found.params + s * axis * units, found.atoms)
                for s in (length, -length)
            )
            neighbors.append((up, down, 2 * length / error))
        return neighbors

    def _greatest(self, values: Floats) -> float:
        found = extreme_mean(values, self._ratios, self._weight, self._z**2 / 2)
        if found is not None:
            return found
        message = (
            "The program for a bound was not solved accurately, so it is left wide."
        )
        warnings.warn(message, ApproximationWarning, stacklevel=5)
        return float(values.max())
