"""One side of a formula, and its matrix on any rows."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import InitVar, dataclass, field, fields
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.materializers import FactorValues
from formulaic.parser.types import Factor, Term
from numpy.typing import ArrayLike

from ... import storage
from ...exceptions import DataError
from .. import tables
from ..tables import Floats
from .columns import find_labels
from .factors import Expression, Scope
from .limits import check_size
from .names import resolve
from .products import Products
from .syntax import identifier, parse, quote_names

# The rows that are evaluated alone, to see whether a term depends on the others.
_MOST_PROBES = 12
_ROUNDING = 1e-9  # the share of a column's size by which such a row may then differ


@dataclass
class Design:
    """One side of a formula, with all that it learned from the fitted data.

    Attributes
    ----------
    formula : str
        The terms, with awkward column names quoted.
    columns : list of str
        The columns that it reads.
    levels : dict
        The labels of each column that holds labels.
    names : list of str
        The columns of the matrix.
    terms : dict
        The columns of the matrix that each term makes.
    categories : dict
        The labels of each factor that is coded by contrasts.
    transforms : dict
        What each call of a stateful transform, such as ``center(x)``, learned.
    modules, objects : dict
        The user's modules, by their paths, and the user's functions and variables.
    """

    formula: str
    columns: list[str]
    levels: dict[str, list[Any]]
    intercept: bool
    names: list[str] = field(default_factory=list)
    terms: dict[str, list[str]] = field(default_factory=dict)
    categories: dict[str, list[Any]] = field(default_factory=dict)
    transforms: dict[str, Any] = field(default_factory=dict)
    modules: dict[str, str] = field(default_factory=dict)
    objects: dict[str, Any] = field(default_factory=dict)
    code: InitVar[dict[str, storage.Code] | None] = None  # `objects`, as saved

    def __post_init__(self, code: dict[str, storage.Code] | None) -> None:
        if code is None:  # format version 1 had no such key
            self.transforms = _without_suffixes(self.transforms, self.columns)
        else:
            self.objects = {name: storage.unpack_code(c) for name, c in code.items()}
        self._products: Products | None = None  # found with the first matrix

    @classmethod
    def fit(
        cls,
        formula: str,
        frame: pd.DataFrame,
        who: ArrayLike | None = None,
        *,
        intercept: bool = True,
        namespace: Mapping[str, Any] | None = None,
    ) -> tuple["Design", Floats]:
        """Learn a formula's levels and transforms, and return it with its matrix.

        With ``intercept=False`` the model has a level of its own: categories are
        coded against a reference, and the constant column is left out.
        """
        formula = quote_names(formula.strip().removeprefix("~"), frame.columns)
        if not intercept and "1" not in parse(formula):
            formula += " + 1"
        design = cls(formula, [], {}, intercept)
        design._learn_names(frame, namespace or {})
        design._learn_levels(frame, who)
        values, _ = design._factor_values(frame, who)
        design._check_sizes(values, len(frame))
        result = design._checked(design._learn_columns(values, len(frame)), frame, who)
        design._check_row_by_row(
            result, lambda rows: design.transform(frame.iloc[rows])
        )
        return design, result

    @classmethod
    def fit_response(
        cls,
        expression: str,
        frame: pd.DataFrame,
        who: ArrayLike | None = None,
        *,
        namespace: Mapping[str, Any] | None = None,
    ) -> tuple["Design", Floats]:
        """Learn a formula's left side, and return it with its values."""
        # Braces make it all one factor, as I() would if no user could redefine that.
        formula = f"0 + {{({quote_names(expression, frame.columns)})}}"
        design = cls(formula, [], {}, True, [expression.replace("`", "")])
        design._learn_names(frame, namespace or {})
        if re.search(r"==|!=|isin", expression):
            design._learn_levels(frame, who)
        result = design.response(frame, who)
        design._check_row_by_row(result, lambda rows: design.response(frame.iloc[rows]))
        return design, result

    def transform(
        self,
        frame: pd.DataFrame,
        who: ArrayLike | None = None,
        *,
        times: Collection[str] = (),
    ) -> Floats:
        """Return the matrix for new rows. A label not seen in the fit is an error.

        `times` names the columns that move with time. A B-spline in one of them goes
        on straight past the fitted range, where any other is refused.
        """
        if not len(frame):
            return np.empty((0, len(self.names)))
        values, codes = self._factor_values(frame, who, times)
        return self._checked(self._multiply(values, codes, len(frame)), frame, who)

    def response(self, frame: pd.DataFrame, who: ArrayLike | None = None) -> Floats:
        """Return the left side's values: NaN where a column it reads is missing."""
        present, read = np.ones(len(frame), dtype=bool), {}
        for name in self.columns:
            values = tables.column(frame, name)
            if name in self.levels:
                read[name] = values.array
                present &= ~tables.missing(values)
            else:
                values = tables.code_yes_and_no(values)
                read[name] = tables.numbers(values, who, allow_missing=True)
                present &= ~np.isnan(read[name])
        frame = pd.DataFrame(read, frame.index, copy=False)
        if not present.all():
            frame = frame.loc[present]
            who = None if who is None else np.asarray(who)[present]
        matrix = self.transform(frame, who)
        if matrix.shape[1] != 1:
            raise DataError(
                f"The left side {self.names[0]!r} must give one number a row."
            )
        result = np.full(len(present), np.nan)
        result[present] = matrix[:, 0]
        return result

    @cached_property
    def labeled(self) -> set[str]:
        """The columns that are read as labels, by their type or through ``C``."""
        return set(self.levels) | self._marked

    @property
    def carried(self) -> set[str]:
        """The columns that ``locf`` marks as keeping their last value."""
        return {name for factor in self._factors for name in factor.carried}

    def is_smooth_in(self, columns: Collection[str]) -> bool:
        """Tell whether the terms surely have no jump or wave as some columns move."""
        return all(
            factor.is_smooth and self.objects.keys().isdisjoint(factor.functions)
            for factor in self._factors
            if any(name in columns for name in factor.values)
        )

    def is_linear_in(self, columns: Collection[str]) -> bool:
        """Tell whether the terms are surely straight lines as some columns move."""
        moving = {
            factor.text
            for factor in self._factors
            if any(name in columns for name in factor.values)
        }
        return all(text in columns for text in moving) and all(
            sum(factor.expr in moving for factor in term.factors) <= 1
            for term in self._parsed
        )

    def is_same_as(self, other: "Design") -> bool:
        """Tell whether another design surely makes the same matrix of any rows."""
        with suppress(ValueError):  # what they learned may hold arrays
            return self == other
        return False

    def to_plain(self) -> dict[str, Any]:
        """Return plain data, from which ``Design(**plain)`` rebuilds the design."""
        plain = {f.name: getattr(self, f.name) for f in fields(self)}
        code = {
            name: storage.pack_code(value, f"{name!r}, which a formula uses")
            for name, value in plain.pop("objects").items()
        }
        return deepcopy(plain) | {"code": code}

    def __getstate__(self) -> dict[str, Any]:
        return self.to_plain()

    def __setstate__(self, plain: dict[str, Any]) -> None:
        vars(self).update(vars(Design(**plain)))

    @cached_property
    def _parsed(self) -> SimpleFormula:
        return parse(self.formula)

    @cached_property
    def _factors(self) -> list[Expression]:
        distinct = {
            factor.expr: factor
            for term in self._parsed
            for factor in term.factors
            if factor.eval_method is not Factor.EvalMethod.LITERAL
        }
        # A quoted name's alias must not be a name that is written plainly.
        unquoted = re.sub(r"`[^`]*`", " ", self.formula)
        aliases = {word: word for word in re.findall(r"\w+", unquoted)}
        return [Expression(factor, aliases) for factor in distinct.values()]

    @cached_property
    def _dtypes(self) -> dict[Any, pd.CategoricalDtype]:
        return {name: pd.CategoricalDtype(known) for name, known in self.levels.items()}

    @cached_property
    def _marked(self) -> set[str]:
        return {name for factor in self._factors for name in factor.labeled}

    @cached_property
    def _spec(self) -> ModelSpec:
        """The terms for formulaic, which looks each factor up under its text."""

        def looked_up(factor: Factor) -> Factor:
            is_code = factor.eval_method is Factor.EvalMethod.PYTHON
            return Factor(factor.expr, eval_method="lookup") if is_code else factor

        terms = [Term(map(looked_up, term.factors)) for term in self._parsed]
        return ModelSpec(
            formula=SimpleFormula(terms),
            output="numpy",
            na_action="ignore",
            encoder_state={
                factor: (Factor.Kind.CATEGORICAL, {"categories": known})
                for factor, known in self.categories.items()
            },
        )

    def _learn_names(self, frame: pd.DataFrame, namespace: Mapping[str, Any]) -> None:
        for factor in self._factors:
            if factor.values == [factor.text]:  # a bare name can only be a column
                tables.column(frame, factor.text)
        self.columns, self.modules, self.objects = resolve(
            [name for factor in self._factors for name in factor.values],
            [name for factor in self._factors for name in factor.functions],
            [path for factor in self._factors for path in factor.paths],
            frame,
            namespace,
        )

    def _learn_levels(self, frame: pd.DataFrame, who: ArrayLike | None) -> None:
        for name in self.columns:
            found = find_labels(tables.column(frame, name), who, name in self._marked)
            if found is not None:
                self.levels[name] = found

    def _learn_columns(self, values: dict[str, Any], rows: int) -> Any:
        """Return the fitted rows' matrix; keep how it is coded, and its names."""
        matrix = self._multiply(values, {}, rows)
        if spec := getattr(matrix, "model_spec", None):
            self.__dict__["_spec"] = spec
            self.categories = {
                factor: list(state["categories"])
                for factor, (_, state) in spec.encoder_state.items()
                if "categories" in state
            }
            names, slices = list(spec.column_names), spec.term_slices
        else:  # each term is one column
            names = [
                "Intercept" if term == "1" else ":".join(f.expr for f in term.factors)
                for term in self._parsed
            ]
            slices = {term: slice(i, i + 1) for i, term in enumerate(self._parsed)}
        names = [name.replace("`", "") for name in names]
        self.names = names if self.intercept else names[1:]
        self.terms = {
            str(term).replace("`", ""): names[where]
            for term, where in slices.items()
            if self.intercept or str(term) != "1"
        }
        return matrix

    def _check_sizes(self, values: dict[str, Any], rows: int) -> None:
        """Refuse a term whose factors would multiply into too many columns."""
        widths = {text: _width(value) for text, value in values.items()}
        for term in self._parsed:
            columns = math.prod(widths.get(factor.expr, 1) for factor in term.factors)
            check_size(str(term), columns, rows)

    def _read(self, values: pd.Series, who: ArrayLike | None) -> pd.Series:
        """Return a column as labels or as numbers, whichever it held in the fit."""
        clean: Any
        if values.name in self.levels:
            dtype = self._dtypes[values.name]
            codes = _positions(values, dtype.categories)
            if (codes < 0).any():
                tables.refuse_missing(values, tables.missing(values), who)
                _refuse_unseen(values, self.levels[values.name], who)
            clean = pd.Categorical.from_codes(codes, dtype=dtype, validate=False)
        else:
            clean = tables.numbers(values, who)
            # Whole numbers label their categories as 2, not 2.0.
            if values.name in self._marked and not (clean % 1).any():
                clean = clean.astype(np.int64)
        return pd.Series(clean, name=values.name, copy=False)

    def _factor_values(
        self, frame: pd.DataFrame, who: ArrayLike | None, times: Collection[str] = ()
    ) -> tuple[dict[str, Any], dict[str, tables.Integers]]:
        """Evaluate and check each factor; return too its labels' fitted positions."""
        columns = {c: self._read(tables.column(frame, c), who) for c in self.columns}
        modules = {name: import_module(path) for name, path in self.modules.items()}
        scope = Scope(columns, modules | self.objects, self.transforms, times)
        values, codes = {}, {}
        for factor in self._factors:
            text, value = factor.text, factor.evaluate(scope)
            if type(value) is np.ndarray and value.dtype.kind in "OU":  # from np.where
                value = pd.Series(value, dtype=object)
            if not isinstance(value, dict) and np.shape(value)[:1] != (len(frame),):
                raise DataError(f"{text!r} must give one value for each row.")
            if text in self.levels:
                if self.categories.get(text) == self.levels[text]:
                    codes[text] = value.array.codes
            elif (labels := _labels(value)) is not None:
                labels = labels.set_axis(frame.index).rename(text)
                remedy = "Make it give a label for each row."
                tables.refuse(labels, labels.isna(), "has missing values", remedy, who)
                if text in self.categories:
                    codes[text] = _refuse_unseen(labels, self.categories[text], who)
            values[text] = value
        return values, codes

    def _multiply(
        self, values: dict[str, Any], codes: dict[str, tables.Integers], rows: int
    ) -> Any:
        """Return the factors' matrix. formulaic makes it where `Products` cannot."""
        if self._products is None and not self.categories:
            self._products = Products.of_numbers(self._parsed, values)
        with np.errstate(all="ignore"):
            columns = self._products and self._products.multiply(values, codes, rows)
            width = len(self.names) + (not self.intercept)
            if columns and (len(columns) == width or not self.names):
                return np.stack(columns, axis=1)
            blank = pd.DataFrame(index=pd.RangeIndex(rows))
            try:
                matrix: Any = self._spec.get_model_matrix(blank, context=values)
            except FormulaicError as error:
                raise DataError(f"Cannot use {self.formula!r}: {error}") from error
        self._products = self._products or Products.of_spec(matrix.model_spec)
        return matrix

    def _check_row_by_row(self, whole: Floats, evaluate: Callable[..., Floats]) -> None:
        """Refuse a term whose value in one row depends on which others are there."""
        if all(factor.is_row_by_row for factor in self._factors) and not self.objects:
            return
        matrix = whole.reshape(len(whole), -1)
        if not matrix.size or np.isnan(matrix).all():
            return
        # A comparison with the other rows shows best at each column's extremes.
        lowest, highest = np.nanargmin(matrix, axis=0), np.nanargmax(matrix, axis=0)
        rows = np.union1d(lowest, highest)
        tolerance = _ROUNDING * np.nanmax(np.abs(matrix), axis=0)
        for row in rows[:: math.ceil(len(rows) / _MOST_PROBES)]:
            try:
                alone = evaluate([row, row]).reshape(2, -1)
            except DataError:
                alone = np.full((1, 1), np.nan)
            if not np.all(np.abs(alone - matrix[row]) <= tolerance):
                shown = self.formula if self.terms else self.names[0]
                own = [name for name, value in self.objects.items() if callable(value)]
                raise DataError(
                    f"A term in {shown!r} depends on other "
                    "rows, as x - x.mean() does, so it would change from one table to "
                    "the next. Write center(x) or scale(x), or compute a column "
                    "beforehand."
                    + (f" {own[0]!r} is your own function here." if own else "")
                )

    def _checked(
        self, matrix: Any, frame: pd.DataFrame, who: ArrayLike | None
    ) -> Floats:
        result = np.asarray(matrix, dtype=float)[:, 0 if self.intercept else 1 :]
        if not np.isfinite(result).all():
            for name, values in zip(self.names, result.T, strict=True):
                tables.refuse(
                    pd.Series(values, frame.index, name=name),
                    ~np.isfinite(values),
                    "has infinite or undefined values",
                    tables.STAY_FINITE,
                    who,
                )
        return np.ascontiguousarray(result)


def _without_suffixes(states: dict[str, Any], columns: list[str]) -> dict[str, Any]:
    """Undo the random suffix that version 1 gave a quoted name used twice."""
    for name in (name for name in columns if not name.isidentifier()):
        pattern = rf"\b({identifier(name)})_[a-z]{{10}}\b"
        renamed = {re.sub(pattern, r"\1", call): call for call in reversed(states)}
        states = {call: states[saved] for call, saved in renamed.items()}
    return states


def _labels(value: Any) -> pd.Series | None:
    """Return the labels of a factor that is coded by contrasts, and else None."""
    if isinstance(value, FactorValues):
        is_coded = value.__formulaic_metadata__.kind is Factor.Kind.CATEGORICAL
        return pd.Series(value.__wrapped__) if is_coded else None
    if isinstance(value, pd.Series | pd.Categorical) and value.dtype.kind == "O":
        return pd.Series(value)
    return None


def _width(value: Any) -> int:
    """Return the columns that a factor makes, at most."""
    labels = _labels(value)
    if labels is not None:
        return int(labels.nunique())
    return len(value) if isinstance(value, dict) else math.prod(np.shape(value)[1:])


def _positions(values: pd.Series, known: pd.Index) -> tables.Integers:
    """Return each label's position among those known; -1 if it is new or missing."""
    codes, found = pd.factorize(values)
    return np.append(known.get_indexer(np.asarray(found, dtype=object)), -1)[codes]


def _refuse_unseen(
    values: pd.Series, known: list[Any], who: ArrayLike | None
) -> tables.Integers:
    """Return each label's position among those known."""
    positions = _positions(values, pd.Index(known))
    remedy = f"The fitted labels are {', '.join(map(repr, known[:12]))}."
    tables.refuse(values, positions < 0, "has labels not seen in the fit", remedy, who)
    return positions
