"""A structure's matrices as one vector, and that vector's derivatives."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ...core.tables import Floats, Integers
from ...exceptions import SizeError
from ..kernel.records import MAX_STATES
from .dynamics import Dynamics
from .polynomials import Polynomial, Polynomials
from .structure import ContinuousStructure, Structure

_RELATIVE_STEP = 1e-5  # of central differences: about the cube root of rounding error


class Matrices(ABC):
    """The map from a structure's own parameters to the entries of its matrices.

    The vector of entries starts with a zero, for any number that a structure lacks.

    Attributes
    ----------
    states : int
    size : int
        The length of the vector.
    positions : dict
        For each field of a `ContinuousStructure`, where its entries lie in the vector.
    sloped : ndarray, (2, derivatives)
        The entry and the parameter of each derivative that may not be zero.
    """

    sloped: Integers

    def __init__(self, dynamics: Dynamics, markers: int, causes: int) -> None:
        own = dynamics.parameters
        self._of_named, self._names = dynamics.structure, [p.name for p in own]
        start = self._structure([float(p.start) for p in own])
        m = self.states = len(np.atleast_2d(start.transition))
        if m > MAX_STATES or causes > MAX_STATES:
            raise SizeError(
                f"The model has {m} states and {causes} causes; the limit is "
                f"{MAX_STATES} of each. Use fewer markers, processes or causes."
            )
        self._zeros = np.zeros((m, m))
        self.positions = self._lay_out(start, markers, causes, len(dynamics.links))
        self.size = 1 + sum(where.size for where in self.positions.values())

    @staticmethod
    def of(dynamics: Dynamics, markers: int, causes: int) -> "Matrices":
        """Return the quickest map that a structure allows."""
        kind = _Expanded if dynamics.is_polynomial else _Differenced
        return kind(dynamics, markers, causes)

    @abstractmethod
    def at(self, values: Floats) -> Floats:
        """Return the entries at the structure's parameters."""

    @abstractmethod
    def with_slopes(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the entries, and the derivatives that `sloped` lists."""

    def _structure(self, values: list[Any]) -> Structure:
        return self._of_named(dict(zip(self._names, values, strict=True)))

    def _parts(self, s: Structure) -> list[Any]:
        cov = self._zeros if s.initial_cov is None else s.initial_cov
        mean = self._zeros[0] if s.initial_mean is None else s.initial_mean
        parts = [
            s.transition,
            s.state_cov,
            cov,
            mean,
            s.design,
            s.association,
            s.obs_var,
        ]
        if isinstance(s, ContinuousStructure):
            parts += [s.rates, s.trend_association]
        return parts

    def _lay_out(
        self, start: Structure, markers: int, causes: int, links: int
    ) -> dict[str, Integers]:
        """Check the matrices' shapes, and return the positions of their entries."""
        m = self.states
        shapes = {
            **dict.fromkeys(("transition", "state_cov", "initial_cov"), (m, m)),
            "initial_mean": (m,),
            "design": (markers, m),
            "association": (causes, m),
            "obs_var": (markers,),
        }
        for (name, shape), part in zip(
            shapes.items(), self._parts(start), strict=False
        ):
            if np.squeeze(part).shape != tuple(size for size in shape if size > 1):
                raise ValueError(
                    f"With {m} states and {markers} markers, the structure's {name} "
                    f"needs the shape {shape}, not {np.shape(part)}."
                )
        shapes["rates"] = (len(getattr(start, "rates", ())),)
        shapes["trend_association"] = (causes, links)
        positions, first = {}, 1
        for name, shape in shapes.items():
            positions[name] = first + np.arange(np.prod(shape)).reshape(shape)
            first += positions[name].size
        return positions


class _Expanded(Matrices):
    """A structure whose entries are polynomials. It is never called again."""

    def __init__(self, dynamics: Dynamics, markers: int, causes: int) -> None:
        super().__init__(dynamics, markers, causes)
        variables = [Polynomial.variable(i) for i in range(len(self._names))]
        parts = self._parts(self._structure(variables))
        entries = [Polynomial.of(e) for part in [0, *parts] for e in np.ravel(part)]
        sloped = [(i, k) for i, entry in enumerate(entries) for k in entry.variables]
        self.sloped = np.array(sloped).T
        self._all = Polynomials(entries + [entries[i].slope(k) for i, k in sloped])

    def at(self, values: Floats) -> Floats:
        return self.with_slopes(values)[0]

    def with_slopes(self, values: Floats) -> tuple[Floats, Floats]:
        both = self._all.at(values)
        return both[: self.size], both[self.size :]


class _Differenced(Matrices):
    """Any structure, with its derivatives by central differences.

    Entries are simple in each parameter, so differences are exact or nearly so. Complex
    steps would fail silently in users' own structures.
    """

    def __init__(self, dynamics: Dynamics, markers: int, causes: int) -> None:
        super().__init__(dynamics, markers, causes)
        own = dynamics.parameters
        self._low, self._high = np.reshape([p.bounds for p in own], (-1, 2)).T
        self._floors = np.array([p.size * (p.kind != "positive") for p in own])
        self._each = np.eye(len(own), dtype=bool)
        self.sloped = np.indices((self.size, len(own))).reshape(2, -1)

    def at(self, values: Floats) -> Floats:
        return self._at_each(values[None])[0]

    def with_slopes(self, values: Floats) -> tuple[Floats, Floats]:
        step = _RELATIVE_STEP * np.maximum(np.abs(values), self._floors)
        down = np.maximum(values - step, self._low)
        up = np.minimum(values + step, self._high)
        moved = np.where(self._each, up, values), np.where(self._each, down, values)
        entries = self._at_each(np.vstack([values, *moved]))
        above, below = entries[1 : 1 + len(values)], entries[1 + len(values) :]
        return entries[0], ((above - below).T / (up - down)).ravel()

    def _at_each(self, batch: Floats) -> Floats:
        structures = [self._parts(self._structure(row)) for row in batch.tolist()]
        matrices = map(_stack, zip(*structures, strict=True))
        return np.concatenate([np.zeros((len(batch), 1)), *matrices], axis=1)


def _stack(versions: tuple[Any, ...]) -> Floats:
    """Return the entries of each version of a matrix, as a row."""
    try:
        entries = np.array(versions, dtype=float)  # twice as fast as one by one
    except ValueError:  # some are numbers, say, and others are nested lists
        entries = np.concatenate(versions, axis=None, dtype=float)
    return entries.reshape(len(versions), -1)
