"""Polynomials in the parameters, which give a structure's derivatives exactly.

A structure that only adds and multiplies can be called once with `Polynomial`s in place
of numbers. Its entries and their slopes are then a few operations on arrays.
"""

from collections.abc import Iterable, Sequence
from itertools import product
from math import prod
from numbers import Real
from typing import Any

import numpy as np

from ...core.tables import Floats

Monomial = tuple[int, ...]  # the variables that it multiplies, in order


class Polynomial:
    """A sum of monomials, each with its coefficient in `terms`."""

    def __init__(self, terms: Iterable[tuple[Monomial, float]]) -> None:
        self.terms: dict[Monomial, float] = {}
        for monomial, coefficient in terms:
            if coefficient:
                self.terms[monomial] = self.terms.get(monomial, 0.0) + coefficient

    @classmethod
    def variable(cls, number: int) -> "Polynomial":
        """Return one of the variables, which count from 0."""
        return cls([((number,), 1.0)])

    @classmethod
    def of(cls, value: Any) -> "Polynomial":
        """Return a number as a constant, and a polynomial as it is."""
        return value if isinstance(value, cls) else cls([((), float(value))])

    @property
    def variables(self) -> list[int]:
        """The variables that it depends on."""
        return sorted({variable for monomial in self.terms for variable in monomial})

    def slope(self, variable: int) -> "Polynomial":
        """Return the derivative in a variable."""
        return Polynomial(
            (monomial[:i] + monomial[i + 1 :], coefficient)
            for monomial, coefficient in self.terms.items()
            for i, factor in enumerate(monomial)
            if factor == variable
        )

    def __add__(self, other: Any) -> "Polynomial":
        if not isinstance(other, Polynomial | Real):
            return NotImplemented  # an array then adds entry by entry
        return Polynomial([*self.terms.items(), *self.of(other).terms.items()])

    def __mul__(self, other: Any) -> "Polynomial":
        if not isinstance(other, Polynomial | Real):
            return NotImplemented
        pairs = product(self.terms.items(), self.of(other).terms.items())
        return Polynomial(
            (tuple(sorted(left + right)), a * b) for (left, a), (right, b) in pairs
        )

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Any) -> "Polynomial":
        return self * -1 + other

    def __pow__(self, power: int) -> "Polynomial":
        return prod([self] * power, start=self.of(1))


class Polynomials:
    """Many polynomials, as arrays that evaluate them all at once."""

    def __init__(self, polynomials: Sequence[Polynomial]) -> None:
        terms = [term for each in polynomials for term in each.terms.items()]
        self._count = len(polynomials)
        self._owner = np.repeat(
            np.arange(self._count), [len(each.terms) for each in polynomials]
        )
        self._coefficients = np.array([coefficient for _, coefficient in terms])
        # Monomials of low degree are padded with -1, the position of a constant 1.
        degree = max(len(monomial) for monomial, _ in terms)
        padded = [monomial + (-1,) * (degree - len(monomial)) for monomial, _ in terms]
        self._factors = list(np.array(padded).T.copy())

    def at(self, values: Floats) -> Floats:
        """Return each polynomial's value, given those of the variables."""
        values, terms = np.concatenate([values, [1.0]]), self._coefficients
        for factor in self._factors:
            terms = terms * values[factor]
        return np.asarray(np.bincount(self._owner, terms, self._count), dtype=float)
