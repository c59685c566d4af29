"""Multiply a formula's factors into its matrix.

formulaic decides which factors each term multiplies, and how labels are coded. That
takes it a millisecond or more each time, so its decision is kept and applied here.
"""

from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula

from ..tables import Floats


class Product(NamedTuple):
    """Some columns: a number times each combination of some factors' columns."""

    scale: float
    factors: list[tuple[str, bool]]  # each one's text, and whether its rank is reduced


class Products:
    """The columns of a matrix, as products of factors."""

    def __init__(self, products: list[Product], contrasts: Mapping[str, Any]) -> None:
        self._products, self._contrasts = products, contrasts
        self._codings: dict[tuple[str, bool], Floats] = {}

    @classmethod
    def of_spec(cls, spec: ModelSpec) -> "Products":
        """Return those that formulaic chose for some rows."""
        products = [
            Product(part.scale, [(f.factor.expr, f.reduced) for f in part.factors])
            for term in spec.structure or ()
            for part in term.scoped_terms
        ]
        return cls(products, {f.expr: c for f, c in spec.factor_contrasts.items()})

    @classmethod
    def of_numbers(
        cls, formula: SimpleFormula, values: Mapping[str, Any]
    ) -> "Products | None":
        """Return one column a term, if each factor is one column of numbers."""
        if "1" in values:  # a column of that name, which is no intercept
            return None
        terms = [[f.expr for f in term.factors] for term in formula if term != "1"]
        if not all(_is_numbers(values.get(text)) for term in terms for text in term):
            return None
        constant = [Product(1, [])] * (len(formula) - len(terms))
        plain = [Product(1, [(text, False) for text in term]) for term in terms]
        return cls(constant + plain, {})

    def multiply(
        self, values: Mapping[str, Any], codes: Mapping[str, Any], rows: int
    ) -> list[Any] | None:
        """Return the columns, or None if a factor is of a kind for formulaic alone.

        `codes` has the position of each row's label, for the factors that are labels.
        """
        columns: list[Any] = []
        for scale, factors in self._products:
            parts = [self._columns(*factor, values, codes) for factor in factors]
            if any(part is None for part in parts):
                return None
            product = reduce(_interact, parts) if parts else [np.ones(rows)]
            columns += list(product) if scale == 1 else [scale * c for c in product]
        return columns

    def _columns(
        self,
        text: str,
        is_reduced: bool,
        values: Mapping[str, Any],
        codes: Mapping[str, Any],
    ) -> Any:
        """Return one factor's columns, or None."""
        if text not in self._contrasts:
            return _numeric_columns(values[text], is_reduced)
        if text not in codes:
            return None
        return self._coding(text, is_reduced).take(codes[text], axis=1)

    def _coding(self, text: str, is_reduced: bool) -> Floats:
        """Return a factor's contrasts, as columns by labels."""
        if (text, is_reduced) not in self._codings:
            coding = self._contrasts[text].get_coding_matrix(reduced_rank=is_reduced)
            self._codings[text, is_reduced] = np.asarray(coding, dtype=float).T.copy()
        return self._codings[text, is_reduced]


def _interact(first: Any, second: Any) -> list[Floats]:
    """Return the products of two factors' columns; the first's change fastest."""
    return [a * b for b in second for a in first]


def _is_numbers(value: Any) -> bool:
    """Tell one column of numbers, with nothing attached to say how it is coded."""
    return (
        type(value) in (np.ndarray, pd.Series)
        and value.ndim == 1
        and isinstance(value.dtype, np.dtype)
        and value.dtype.kind in "fiub"
    )


def _numeric_columns(value: Any, is_reduced: bool) -> list[Floats] | None:
    """Return the columns of a factor that is numbers or a basis, and else None."""
    metadata = getattr(value, "__formulaic_metadata__", None)
    if metadata is not None:
        if metadata.encoder or metadata.kind.value == "categorical":
            return None
        value = value.__wrapped__
    if metadata is not None and isinstance(value, dict):
        dropped = metadata.drop_field if is_reduced else None
        columns = [column for name, column in value.items() if name != dropped]
    elif type(value) is np.ndarray and value.ndim == 2 and not is_reduced:
        columns = list(value.T)
    else:
        columns = [value]
    if not all(map(_is_numbers, columns)):
        return None
    return [np.asarray(column, dtype=float) for column in columns]
