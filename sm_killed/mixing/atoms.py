"""A discrete distribution on the line and its two limits."""

from dataclasses import dataclass

import numpy as np

from ..core.tables import Booleans, Floats


@dataclass(frozen=True)
class Atoms:
    """A discrete distribution. Locations rise, and may start at -inf and end at inf."""

    location: Floats
    mass: Floats

    def __len__(self) -> int:
        return len(self.mass)

    @staticmethod
    def of(location: Floats, mass: Floats) -> "Atoms":
        """Sort and normalize atoms, less those without mass; pool equal ones."""
        kept = mass > 0
        distinct, codes = np.unique(location[kept], return_inverse=True)
        return Atoms(distinct, np.bincount(codes, mass[kept]) / float(mass.sum()))

    @property
    def is_finite(self) -> Booleans:
        """Whether each atom is short of the limits."""
        return np.isfinite(self.location)

    @property
    def size(self) -> int:
        """The number of masses and locations that are free to move."""
        return len(self) - 1 + int(self.is_finite.sum())

    def with_more(self, location: Floats | float, mass: Floats | float) -> "Atoms":
        """Add atoms, whose masses are relative to the total of the present ones."""
        return Atoms.of(np.append(self.location, location), np.append(self.mass, mass))

    def merged(self, joins: Booleans) -> "Atoms":
        """Merge each atom with the next where `joins` holds, at their mean."""
        group = np.append(0, np.cumsum(~joins))
        mass = np.bincount(group, self.mass).astype(float)
        return Atoms(np.bincount(group, self.mass * self.location) / mass, mass)

    def split(self, position: int, distance: float) -> "Atoms":
        """Replace one atom with two halves that are a distance apart."""
        location, mass = self.location.copy(), self.mass.copy()
        upper = location[position] + distance / 2
        location[position] -= distance / 2
        mass[position] /= 2
        return Atoms(location, mass).with_more(upper, mass[position])
