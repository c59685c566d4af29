"""Mixtures with a limited number of atoms, as in Heckman and Singer (1984).

Their likelihood has a maximum in the shape, and many local maxima. So each number of
atoms is searched from the best fits with one fewer: an atom is added at each peak of
the directional derivative, and each atom is split in two. One more start comes from
above, by merging the atoms of the free mixture.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from ...core.parallel import serial_blas
from ...core.tables import Booleans, Floats
from ..likelihood.distributions import Atoms, Estimate
from ..likelihood.exposure import Exposure
from ..likelihood.mixture import evaluate
from . import gamma as gamma_likelihood
from . import npmle
from .newton import Climb, tolerance, with_atom

Start = tuple[Floats, Atoms]

# Every start gets a short climb. The best few are finished, and seed the next number.
_FINISHED, _SEEDS = 4, 2

# Two atoms this far apart in log frailty are distinct enough not to merge back.
_SPLIT = 1.5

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

    The `start` is climbed as well as the search's own or, without `search`, alone.
    """
    best = npmle.at_shape(exposure, params, free, start, max_atoms)
    if search:
        best = max(best, up_to(exposure, params, free, max_atoms)[-1], key=_merit)
    if objective == "spacings":
        return npmle.by_spacings(exposure, best, max_atoms)
    return best


def up_to(
    exposure: Exposure, params: Floats, free: Booleans, max_atoms: int
) -> list[Estimate]:
    """Return the best fits with 1, 2, ... atoms, up to a limit."""
    return list(islice(_maxima(exposure, params, free), max_atoms))


def by_criterion(
    exposure: Exposure,
    params: Floats,
    free: Booleans,
) -> tuple[list[Estimate], int]:
    """Return the fits with 1, 2, ... atoms, and the position of the least BIC."""
    fits: list[Estimate] = []
    chosen = 0
    for found in _maxima(exposure, params, free):
        fits.append(found)
        is_better = criterion(exposure, found, free) < criterion(
            exposure, fits[chosen], free
        )
        if is_better and found.converged:
            chosen = len(fits) - 1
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
    best = None
    for count, found in enumerate(_search(sample, params, free), 1):
        if sample is not exposure:
            # An atom that is too small to show in the sample may matter in the whole.
            found = max(
                (
                    _finish(exposure, (fit.params, _atoms(fit)), free, count)
                    for fit in (found, best)
                    if fit is not None and exposure.can_reach(fit.params)
                ),
                key=_merit,
            )
        best = found
        yield best


def _search(exposure: Exposure, params: Floats, free: Booleans) -> Iterator[Estimate]:
    seeds = [npmle.at_shape(exposure, params, free, None, 1)]
    yield seeds[0]
    pilot = gamma_likelihood.pilot(exposure, seeds[0].params, free)
    above = npmle.at_shape(exposure, pilot.params, np.zeros_like(free))
    count = 1
    while True:
        count += 1
        starts = [s for seed in seeds for s in _with_one_more(exposure, seed, free)]
        starts.append(_merged(exposure, above, count))
        fits = _climb_best(exposure, starts, free, count)
        if not fits or fits[0].llf < seeds[0].llf + 1e-6:
            return
        seeds = fits[:_SEEDS]
        yield seeds[0]


@serial_blas()
def _climb_best(
    exposure: Exposure, starts: list[Start], free: Booleans, count: int
) -> list[Estimate]:
    """Return the distinct maxima that the most promising starts reach, best first."""
    tried = []
    for params, atoms in starts:
        if not exposure.can_reach(params):
            continue
        point = evaluate(exposure.rows(params, free), atoms)
        if point.llf > -np.inf:
            climb = Climb(point, exposure, params, free)
            climb.ascend()
            tried.append(
                Estimate(climb.params, climb.point.atoms, climb.point.llf, True)
            )
    fits = [
        _finish(exposure, (fit.params, _atoms(fit)), free, count)
        for fit in _distinct(tried)[:_FINISHED]
    ]
    return _distinct(fits)


def _finish(exposure: Exposure, start: Start, free: Booleans, count: int) -> Estimate:
    return npmle.at_shape(exposure, start[0], free, start[1], count)


def _distinct(fits: list[Estimate]) -> list[Estimate]:
    """Sort fits, best first, and keep one of those that have the same likelihood."""
    kept: list[Estimate] = []
    for fit in sorted(fits, key=_merit, reverse=True):
        if all(abs(fit.llf - other.llf) > 1e-3 for other in kept):
            kept.append(fit)
    return kept


def _merit(found: Estimate) -> tuple[bool, float]:
    """Rank a maximum above any point on a ridge that has none."""
    return found.converged, found.llf


def _with_one_more(exposure: Exposure, seed: Estimate, free: Booleans) -> list[Start]:
    """Return the starts that have one more atom than a fit."""
    atoms, rows = _atoms(seed), exposure.rows(seed.params)
    places, heights = evaluate(rows, atoms).peaks
    is_new = (heights > tolerance(rows)) & ~np.isin(places, atoms.log_frailty)
    mixtures = [with_atom(rows, atoms, place).atoms for place in places[is_new]]
    for k in np.flatnonzero(np.isfinite(atoms.log_frailty)):
        places = np.append(atoms.log_frailty, atoms.log_frailty[k] + _SPLIT / 2)
        mass = np.append(atoms.mass, atoms.mass[k] / 2)
        places[k], mass[k] = places[k] - _SPLIT / 2, mass[k] / 2
        mixtures.append(Atoms.of(places, mass))
    starts = [(seed.params, mixture) for mixture in mixtures]
    for factor in _STEEPER if free[-1] else ():
        params = seed.params * np.where(free & (not exposure.on_time), factor, 1)
        # A Gompertz rate may be near zero, where no multiple of it is steeper.
        shape, unit = seed.params[-1], exposure.units(seed.params)[-1]
        params[-1] = shape + (factor - 1) * max(shape, unit)
        starts += [(params, Atoms(factor * m.log_frailty, m.mass)) for m in mixtures]
    return starts


def _merged(exposure: Exposure, found: Estimate, count: int) -> Start:
    """Merge neighboring atoms, those that cost least first, until `count` are left."""
    atoms, rows = _atoms(found), exposure.rows(found.params)
    low, high = rows.span
    atoms = Atoms.of(atoms.log_frailty.clip(-high - 3, -low + 2), atoms.mass)
    while len(atoms) > count:
        options = (atoms.merged(joins) for joins in np.eye(len(atoms) - 1, dtype=bool))
        atoms = max(options, key=lambda option: evaluate(rows, option).llf)
    return found.params, atoms


def _atoms(found: Estimate) -> Atoms:
    assert isinstance(found.law, Atoms)
    return found.law
