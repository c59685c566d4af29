"""The best mixtures of 1, 2, ... atoms, as in Heckman and Singer (1984).

Their likelihood has many local maxima. So each number of atoms is searched from the
best fits with one fewer: an atom is added at each peak of the directional derivative,
and each atom is split in two. One more start comes from above, by merging the atoms
of the unlimited mixture.
"""

from collections.abc import Iterator
from itertools import count

import numpy as np
from numpy.typing import ArrayLike

from ..core.parallel import serial_blas
from ..core.tables import Floats
from .atoms import Atoms
from .kernel import Kernel, KernelFamily, as_family
from .likelihood import Point, tolerance
from .newton import Newton, with_atom
from .npmle import Mixture, maximize, merit

Start = tuple[Floats, Atoms]  # parameters and a mixture

# Every start gets one round of steps. The best few are finished, and the best of those
# give the starts for the next number.
_FINISHED, _KEPT = 4, 2

# Two atoms this many scales apart are distinct enough not to merge back.
_SPLIT = 1.5

_SAME_MAXIMUM = 1e-3  # fits this close in log-likelihood are taken to be one
_NO_GAIN = 1e-6


class FiniteSearch:
    """Iterates over the best fits with at most 1, 2, ... atoms, while they improve.

    The arguments are those of `maximize`. A subclass that knows how its parameters
    move with the number of atoms may extend `starts_after` and `unlimited`.
    """

    def __init__(self, model: Kernel | KernelFamily, params: ArrayLike = ()) -> None:
        self.family, self.params = as_family(model), params

    def __iter__(self) -> Iterator[Mixture]:
        kept = [maximize(self.family, self.params, max_atoms=1)]
        yield kept[0]
        unlimited = self.unlimited(kept[0])
        for size in count(2):
            starts = [start for fit in kept for start in self.starts_after(fit)]
            starts.append(self._merged(unlimited, size))
            fits = self._best_maxima(starts, size)
            if not fits or fits[0].llf < kept[0].llf + _NO_GAIN:
                return
            kept = fits[:_KEPT]
            yield kept[0]

    def starts_after(self, fit: Mixture) -> list[Start]:
        """Return the starts that have one more atom than a fit."""
        atoms, kernel = fit.atoms, self.family.at(fit.params)
        peaks, heights = Point(kernel, atoms).peaks
        is_new = (heights > tolerance(kernel)) & ~np.isin(peaks, atoms.location)
        added = [with_atom(kernel, atoms, peak)[0] for peak in peaks[is_new]]
        distance = _SPLIT * kernel.support.scale
        split = [atoms.split(int(k), distance) for k in np.flatnonzero(atoms.is_finite)]
        return [(fit.params, mixture) for mixture in added + split]

    def unlimited(self, single: Mixture) -> Start:
        """Return a fit with any number of atoms, given the fit with one."""
        found = maximize(self.family, single.params)
        return found.params, found.atoms

    def _merged(self, start: Start, size: int) -> Start:
        """Merge neighbors, those that cost least first, until `size` atoms are left."""
        params, atoms = start
        kernel = self.family.at(params)
        within = atoms.location.clip(kernel.support.low, kernel.support.high)
        atoms = Atoms.of(within, atoms.mass)
        while len(atoms) > size:
            pairs = np.eye(len(atoms) - 1, dtype=bool)
            atoms = max(map(atoms.merged, pairs), key=kernel.llf)
        return params, atoms

    @serial_blas()
    def _best_maxima(self, starts: list[Start], size: int) -> list[Mixture]:
        """Return the distinct maxima that the best starts reach, best first."""
        family, tried = self.family, []
        for params, atoms in starts:
            if not family.allows(params):
                continue
            newton = Newton(family, params, Point(family.at(params), atoms))
            if newton.point.llf > -np.inf:
                newton.take_steps()
                atoms, llf = newton.point.atoms, newton.point.llf
                tried.append(Mixture(atoms, newton.params, llf, np.inf, False))
        finished = [
            maximize(family, fit.params, start=fit.atoms, max_atoms=size)
            for fit in _distinct(tried)[:_FINISHED]
        ]
        return _distinct(finished)


def _distinct(fits: list[Mixture]) -> list[Mixture]:
    """Sort fits, best first, and keep one of those that have the same likelihood."""
    kept: list[Mixture] = []
    for fit in sorted(fits, key=merit, reverse=True):
        if all(abs(fit.llf - other.llf) > _SAME_MAXIMUM for other in kept):
            kept.append(fit)
    return kept
