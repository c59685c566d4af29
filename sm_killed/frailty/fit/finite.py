"""Frailties with a limited number of atoms, as in Heckman and Singer (1984).

Their likelihood has a maximum in the shape, and many local maxima, which `mixing`
searches. This adds the starts that suit lifetimes, and the choice of a number by BIC.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from ...core.tables import Booleans, Floats
from ...mixing import Atoms, FiniteSearch, Mixture
from ...mixing.finite import Start
from ...mixing.npmle import merit
from ..likelihood.distributions import Estimate
from ..likelihood.exposure import Exposure
from ..likelihood.mixture import LifetimeFamily
from . import gamma, npmle

# More atoms explain more of the spread in lifetimes, and so go with a steeper hazard
# and larger effects. Starts are also tried with those this many times as large.
_STEEPER = 1.6, 3.0

# The criterion may rise for one number of atoms and fall again, so look one further.
_PATIENCE = 2


def estimate(
    exposure: Exposure,
    params: Floats,
    free: Booleans,
    start: Atoms | None,
    *,
    max_atoms: int,
    search: bool = True,
    objective: str = "likelihood",
) -> Estimate:
    """Refit with at most `max_atoms` atoms, as for a profile or a bootstrap.

    The `start` is tried as well as the search's own or, without `search`, alone.
    """
    best = npmle.at_shape(exposure, params, free, start, max_atoms)
    if search:
        best = max(best, up_to(exposure, params, free, max_atoms)[-1], key=merit)
    if objective == "spacings":
        return npmle.by_spacings(exposure, best, max_atoms)
    return best


def up_to(
    exposure: Exposure, params: Floats, free: Booleans, max_atoms: int
) -> list[Estimate]:
    """Return the best fits with 1, 2, ... atoms, up to a limit."""
    return list(islice(_maxima(exposure, params, free), max_atoms))


def by_criterion(
    exposure: Exposure, params: Floats, free: Booleans
) -> tuple[list[Estimate], int]:
    """Return the fits with 1, 2, ... atoms, and the position of the least BIC."""
    fits: list[Estimate] = []
    chosen, least = 0, np.inf
    for found in _maxima(exposure, params, free):
        bic = criterion(exposure, found, free)
        if not fits or (bic < least and found.converged):
            chosen, least = len(fits), bic
        fits.append(found)
        if len(fits) > chosen + _PATIENCE:
            break
    return fits, chosen


def criterion(exposure: Exposure, found: Estimate, free: Booleans) -> float:
    """Return a fit's BIC."""
    size = free.sum() + found.law.size
    return float(size * np.log(exposure.lifetimes.weight.sum()) - 2 * found.llf)


def _maxima(exposure: Exposure, params: Floats, free: Booleans) -> Iterator[Estimate]:
    """Yield the best fit with at most 1, 2, ... atoms, until one more gains nothing."""
    sample = exposure.thinned()
    sample.check(params)
    family, best = LifetimeFamily(sample, params, free), None
    for count, mixture in enumerate(_Search(family, params[free]), 1):
        found = npmle.as_estimate(sample, family.whole(mixture.params), mixture)
        if sample is not exposure:
            # An atom that is too small to show in the sample may matter in the whole.
            refits = [
                npmle.at_shape(exposure, fit.params, free, fit.atoms, count)
                for fit in (found, best)
                if fit is not None and exposure.can_reach(fit.params)
            ]
            found = max(refits, key=merit)
        best = found
        yield best


class _Search(FiniteSearch):
    """The search over lifetimes, whose shape grows with the number of atoms."""

    family: LifetimeFamily

    def starts_after(self, fit: Mixture) -> list[Start]:
        """Return the usual starts, and the same at steeper hazards."""
        usual, free = super().starts_after(fit), self.family.free
        starts = list(usual)
        for factor in _STEEPER if free[self.family.exposure.shapes].any() else ():
            params = self._steeper(self.family.whole(fit.params), factor)[free]
            starts += [(params, Atoms(factor * a.location, a.mass)) for _, a in usual]
        return starts

    def unlimited(self, single: Mixture) -> Start:
        """Return the free mixture at the gamma fit's parameters."""
        exposure, free = self.family.exposure, self.family.free
        pilot = gamma.pilot(exposure, self.family.whole(single.params), free)
        return pilot.params[free], npmle.at_params(exposure, pilot.params).atoms

    def _steeper(self, params: Floats, factor: float) -> Floats:
        """Return parameters at which log hazards differ by about a factor more."""
        exposure = self.family.exposure
        steeper = params * (1 if exposure.on_time else factor)
        # A Gompertz rate may be near zero, where no multiple of it is steeper.
        shape, unit = params[exposure.shapes], exposure.units(params)[exposure.shapes]
        steeper[exposure.shapes] = shape + (factor - 1) * np.maximum(shape, unit)
        return steeper
