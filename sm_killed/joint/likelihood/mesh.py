"""Where the nodes of the hazard's integral lie, and where more are needed.

Time is cut into *pieces*, each with a Gauss-Legendre rule of its own. Under a strong
association nearly all of a subject's hazard falls in a few pieces, so each is refined
by its own error.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...core.tables import Booleans, Floats, Integers
from ...exceptions import SizeError
from ..data.quadrature import gauss_legendre
from ..data.ragged import ranges

MAX_NODES = 100_000_000
SAME_TIME = 1e-12  # times that differ by no more than this share are one cut
# A piece with more nodes is cut, so that later ones can go to the part in need. Its
# first part keeps up to so many of its times of death, since they may crowd there.
_MOST_IN_A_PIECE, _MOST_DEATHS = 16, 40
# One refinement multiplies a piece's nodes by no more than this, and a single node by
# 2, since errors often fall faster than their order says.
_MOST_GROWTH = 3
_LEAST_GROWTH = 0.25  # of all the nodes: adding fewer would save less than it risks


@dataclass(frozen=True, eq=False)
class Mesh:
    """The pieces of some subjects' or histories' time, in order.

    Attributes
    ----------
    owner : ndarray
        The subject or history of each piece.
    counts : ndarray
        The nodes in each piece.
    deaths : ndarray
        The times of death to sum over in each piece: none, but in an interval of death.
    power : int
        As in `Rule`.
    """

    owner: Integers
    low: Floats
    high: Floats
    counts: Integers
    deaths: Integers
    power: int = 1

    @classmethod
    def empty(cls) -> "Mesh":
        """Return the mesh of whole steps, which need none."""
        none = np.empty(0, np.int64)
        return cls(none, np.empty(0), np.empty(0), none, none)

    @cached_property
    def size(self) -> int:
        """The number of nodes."""
        return int(self.counts.sum())

    @cached_property
    def finer(self) -> "Mesh":
        """The same pieces with half as many nodes again, to measure the error by."""
        counts = self.counts + np.maximum(self.counts // 2, 1)
        deaths = self.deaths + np.maximum(self.deaths // 2, self.deaths > 0)
        return replace(self, counts=counts, deaths=deaths)

    def nodes(self) -> tuple[Integers, Floats, Floats]:
        """Return the owner, time and weight of each node."""
        if self.size > MAX_NODES:
            raise SizeError(
                f"The hazard's integral needs {self.size:,} nodes, and the limit is "
                f"{MAX_NODES:,}. Use fewer subjects, visits or landmarks at a time."
            )
        piece, times, weights = gauss_legendre(
            self.low, self.high, self.counts, self.power
        )
        return self.owner[piece], times, weights

    def take(self, pieces: Integers) -> "Mesh":
        """Return some of the pieces."""
        return Mesh(
            self.owner[pieces],
            self.low[pieces],
            self.high[pieces],
            self.counts[pieces],
            self.deaths[pieces],
            self.power,
        )

    def until(self, owners: Integers, stop: Floats) -> tuple["Mesh", Integers]:
        """Return the mesh of histories that end at `stop`, and each piece's source."""
        first = np.searchsorted(self.owner, owners)
        counts = np.searchsorted(self.owner, owners, side="right") - first
        source = ranges(first, counts)
        history = np.repeat(np.arange(len(owners)), counts)
        high = np.minimum(self.high[source], stop[history])
        kept = np.flatnonzero(high - self.low[source] > SAME_TIME * high)
        mesh = replace(self.take(source[kept]), owner=history[kept], high=high[kept])
        return mesh, source[kept]

    def refined(
        self, errors: Floats, of_deaths: Booleans, share: float, order: int, most: float
    ) -> "Mesh":
        """Return a mesh whose pieces' `errors` should add up to a `share` of theirs.

        Each error is taken to fall as a power of the piece's nodes, its `order`. The
        fewest nodes then go with a root of each error. No more than about `most` are
        placed in all. Where the error may be `of_deaths`, their times grow in step.
        """
        demand = (errors * self.counts.astype(float) ** order) ** (1 / (order + 1))
        scale = (demand.sum() / (share * errors.sum())) ** (1 / order)
        most_each = np.where(self.counts > 1, _MOST_GROWTH * self.counts, 2)
        added = np.clip(scale * demand, self.counts, most_each) - self.counts
        # Where few pieces are at fault, more nodes cost less than one more measurement.
        added = np.ceil(added)
        added *= np.clip(_LEAST_GROWTH * self.size / added.sum(), 1, _MOST_GROWTH)
        added *= min((most - self.size) / added.sum(), 1)
        counts = self.counts + np.ceil(added).astype(np.int64)
        in_step = _divide_up(self.deaths * counts, self.counts)
        deaths = np.where(of_deaths, in_step, self.deaths)
        return replace(self, counts=counts, deaths=deaths)._split()

    def _split(self) -> "Mesh":
        """Return the same time, with each piece of many nodes cut evenly."""
        parts = _divide_up(self.counts, _MOST_IN_A_PIECE)
        source = np.repeat(np.arange(len(parts)), parts)
        place, among = ranges(np.zeros_like(parts), parts), parts[source]
        low, high = self.low[source], self.high[source]
        start, end = low ** (1 / self.power), high ** (1 / self.power)
        cuts = (start + (end - start) * (place + 1) / among) ** self.power
        high = np.where(place + 1 < among, cuts, high)
        low = np.where(place > 0, np.roll(high, 1), low)
        counts, whole = _divide_up(self.counts[source], among), self.deaths[source]
        kept = np.minimum(whole, _MOST_DEATHS)
        deaths = np.where(place > 0, _divide_up(whole, among), kept)
        return Mesh(self.owner[source], low, high, counts, deaths, self.power)


def _divide_up(counts: Integers, by: Integers | int) -> Integers:
    return -(-counts // by)
