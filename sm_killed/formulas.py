"""Turn formulas into checked design matrices, the same way for fits and new data."""

import builtins
import math
import re
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from importlib import import_module
from keyword import iskeyword
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, ModelSpec
from formulaic.errors import DataMismatchWarning, FactorEvaluationError, FormulaicError
from formulaic.parser.types import Factor
from formulaic.transforms import TRANSFORMS
from numpy.typing import ArrayLike

from . import tables
from .exceptions import DataError, SizeError
from .tables import Floats

MAX_COLUMNS = 500
MAX_CELLS = 500_000_000

_ROW_BY_ROW = {"I", "C", "Q", "bs", "cr", "center", "scale", "np.log", "np.log1p"}
_STRING = r"\"[^\"]*\"|'[^']*'"
_TOKEN = re.compile(rf"`([^`]*)`|Q\(\s*({_STRING})\s*\)|{_STRING}|([^\W\d][\w.]*)")
_NUMBER_LIKE = re.compile(r"\s*[<>]?=?\s*[-+]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?%?\s*")


def caller_namespace(depth: int = 1) -> dict[str, Any]:
    """Return the names visible to the caller's caller, for use in its formulas."""
    frame = sys._getframe(depth + 1)
    return {**frame.f_globals, **frame.f_locals}


def split(formula: str) -> tuple[str, str]:
    """Return the two sides of ``response ~ terms``."""
    response, tilde, terms = formula.partition("~")
    if not (tilde and response.strip() and terms.strip()):
        raise ValueError(f"The formula {formula!r} must read 'response ~ terms'.")
    return response.strip(), terms.strip()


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
        design = cls._parse(formula, frame, who, intercept, namespace or {})
        clean = design._read(frame, who)
        parsed = Formula(design.formula)
        design._check_size(parsed, clean)
        if not intercept and "1" not in parsed:
            parsed = Formula(f"{design.formula} + 1")
            design.formula += " + 1"
        spec = ModelSpec(formula=parsed, output="numpy", na_action="ignore")
        matrix = design._evaluate(spec, clean)
        spec = design.__dict__["_spec"] = matrix.model_spec
        design.transforms = dict(spec.transform_state)
        design.categories = {
            factor: list(state["categories"])
            for factor, (_, state) in spec.encoder_state.items()
            if "categories" in state
        }
        names = [name.replace("`", "") for name in spec.column_names]
        design.names = names if intercept else names[1:]
        design.terms = {
            str(term).replace("`", ""): names[where]
            for term, where in spec.term_slices.items()
            if intercept or str(term) != "1"
        }
        result = design._checked(matrix, frame, who)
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
        formula = f"0 + I({expression})"
        design = cls._parse(formula, frame, who, True, namespace or {})
        if not re.search(r"==|!=|isin", expression):
            design.levels = {}
        design.names = [expression.replace("`", "")]
        result = design.response(frame, who)
        design._check_row_by_row(result, lambda rows: design.response(frame.iloc[rows]))
        return design, result

    def transform(self, frame: pd.DataFrame, who: ArrayLike | None = None) -> Floats:
        """Return the matrix for new rows. A label not seen in the fit is an error."""
        if not len(frame):
            return np.empty((0, len(self.names)))
        clean = self._read(frame, who)
        for factor, known in self.categories.items():
            if (inner := re.match(r"C\(`?([^`,)]+)`?[,)]", factor)) and (
                inner[1] in clean
            ):
                _refuse_unseen(clean[inner[1]], known, who)
        return self._checked(self._evaluate(self._spec, clean), frame, who)

    def response(self, frame: pd.DataFrame, who: ArrayLike | None = None) -> Floats:
        """Return the left side's values: NaN where a column it reads is missing."""
        present = np.ones(len(frame), dtype=bool)
        for name in self.columns:
            values = tables.column(frame, name)
            if name in self.levels:
                present &= ~tables.missing(values)
            else:
                present &= ~np.isnan(tables.numbers(values, who, allow_missing=True))
        result = np.full(len(frame), np.nan)
        if present.any():
            if not present.all():
                frame = frame.loc[present, self.columns]
                who = None if who is None else np.asarray(who)[present]
            matrix = self._evaluate(self._spec, self._read(frame, who))
            self.transforms = self.transforms or dict(matrix.model_spec.transform_state)
            self.__dict__["_spec"] = matrix.model_spec
            result[present] = self._checked(matrix, frame, who)[:, 0]
        return result

    def to_plain(self) -> dict[str, Any]:
        """Return plain data, from which ``Design(**plain)`` rebuilds the design."""
        return asdict(self)

    def __getstate__(self) -> dict[str, Any]:
        return self.to_plain()

    @classmethod
    def _parse(
        cls,
        formula: str,
        frame: pd.DataFrame,
        who: ArrayLike | None,
        intercept: bool,
        namespace: Mapping[str, Any],
    ) -> "Design":
        formula = _quote_names(formula.strip().removeprefix("~"), frame.columns)
        design = cls(formula, [], {}, intercept)
        for match in _TOKEN.finditer(formula):
            quoted = match[1] or (match[2] and match[2][1:-1])
            name = quoted or match[3]
            if not name or name in design.columns:
                continue
            after = formula[match.end() :].lstrip()
            if re.match(r"=(?!=)", after) or re.search(
                r"[\d.]$", formula[: match.start()]
            ):
                continue  # a keyword argument, a method, or the exponent of a number
            root = name if quoted else name.partition(".")[0]
            if root in frame.columns and not (root == name and after.startswith("(")):
                if root not in design.columns:
                    design.columns.append(root)
            elif root in TRANSFORMS and not quoted:
                continue
            elif isinstance(namespace.get(root), ModuleType):
                design.modules[root] = namespace[root].__name__
            elif root in namespace and not _is_per_row(namespace[root], len(frame)):
                design.objects[root] = namespace[root]
            elif (
                quoted
                or root in namespace
                or not (
                    after.startswith("(") or iskeyword(root) or hasattr(builtins, root)
                )
            ):
                tables.column(frame, root)
        for name in design.columns:
            values = tables.column(frame, name)
            if _holds_labels(values, design._is_marked_as_labels(name)):
                present = ~tables.missing(values)
                subjects = None if who is None else np.asarray(who)[present]
                found = tables.labels(values[present], subjects)[1]
                design.levels[name] = found.tolist()
        return design

    def _check_size(self, parsed: Any, clean: pd.DataFrame) -> None:
        """Refuse a term with too many columns, before any is built."""
        labels = {
            name: clean[name].nunique()
            for name in self.columns
            if name in self.levels or self._is_marked_as_labels(name)
        }

        def width(factor: str) -> int:
            if degrees := re.search(r"df\s*=\s*(\d+)|^poly\(.*?,\D*(\d+)", factor):
                return int(degrees[1] or degrees[2])
            inner = re.match(r"C\(\s*`?([^`,)]+)", factor)
            return labels.get(inner[1] if inner else factor, 1)

        for term in parsed:
            columns = math.prod(width(factor.expr) for factor in term.factors)
            if columns > MAX_COLUMNS or columns * len(clean) > MAX_CELLS:
                raise SizeError(
                    f"The term {str(term)!r} has {columns:,} columns in {len(clean):,} "
                    f"rows; it may have {MAX_COLUMNS} and {MAX_CELLS:,} cells. Is it "
                    "an id, or a number read as text? To allow for clusters, use "
                    "cov_type='cluster'."
                )

    def _check_row_by_row(self, whole: Floats, evaluate: Callable[..., Floats]) -> None:
        """Refuse a term whose value in one row depends on which others are there."""
        called = set(re.findall(r"([\w.]+)\s*\(", self.formula))
        present = np.flatnonzero(~np.isnan(np.c_[whole]).any(axis=1))
        if called <= _ROW_BY_ROW or not whole.size or len(present) < 3:
            return
        rows = present[[-1, len(present) // 2]]
        try:
            same = np.allclose(
                evaluate(rows), whole[rows], 1e-9, 1e-9 * np.abs(whole[rows]).max()
            )
        except DataError:
            same = False
        if not same:
            raise DataError(
                f"A term in {self.formula.removeprefix('0 + ')!r} depends on other "
                "rows, as x - x.mean() does, so it would change from one table to the "
                "next. Write center(x) or scale(x), or compute a column beforehand."
            )

    def _is_marked_as_labels(self, name: str) -> bool:
        return bool(re.search(rf"\bC\(\s*`?{re.escape(name)}`?\s*[,)]", self.formula))

    @cached_property
    def _spec(self) -> ModelSpec:
        return ModelSpec(
            formula=Formula(self.formula),
            output="numpy",
            na_action="ignore",
            transform_state=dict(self.transforms),
            encoder_state={
                factor: (Factor.Kind.CATEGORICAL, {"categories": known})
                for factor, known in self.categories.items()
            },
        )

    def _read(self, frame: pd.DataFrame, who: ArrayLike | None) -> pd.DataFrame:
        clean: dict[str, Any] = {}
        for name in self.columns:
            values = tables.column(frame, name)
            if name in self.levels:
                remedy = "Fill them in, or remove those rows."
                tables.refuse(
                    values, tables.missing(values), "has missing values", remedy, who
                )
                codes = _refuse_unseen(values, self.levels[name], who)
                clean[name] = pd.Categorical.from_codes(codes, self.levels[name])
            else:
                numbers = tables.numbers(values, who)
                # Whole numbers label their categories as 2, not 2.0.
                whole = self._is_marked_as_labels(name) and not (numbers % 1).any()
                clean[name] = numbers.astype(np.int64) if whole else numbers
        return pd.DataFrame(clean, index=pd.RangeIndex(len(frame)), copy=False)

    def _evaluate(self, spec: ModelSpec, clean: pd.DataFrame) -> Any:
        modules = {name: import_module(path) for name, path in self.modules.items()}
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings():
                # formulaic would code a label that it has not seen as the reference.
                warnings.simplefilter("error", DataMismatchWarning)
                return spec.get_model_matrix(clean, context=modules | self.objects)
        except DataMismatchWarning as warning:
            unseen = str(warning).partition(". They are")[0]
            raise DataError(
                f"{self.formula!r} meets labels not seen in the fit. {unseen}."
            ) from None
        except FactorEvaluationError as error:
            raise DataError(
                f"{error} Check the names in the formula against the table's columns."
            ) from error
        except FormulaicError as error:
            raise DataError(f"Cannot use {self.formula!r}: {error}") from error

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
                    "The log or logit of 0 is a common cause: use a transformation "
                    "that stays finite, such as np.log1p.",
                    who,
                )
        return np.ascontiguousarray(result)


def check_rank(matrix: Floats, names: Sequence[str], *, constant: bool = False) -> None:
    """Refuse collinear columns. With `constant`, the model adds a level of its own."""
    if not matrix.size:
        return
    names = list(names)
    if constant:
        matrix = np.column_stack([np.ones(len(matrix)), matrix])
        names = ["the constant", *names]
    norms = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
    factor = np.linalg.qr(matrix, mode="r") / np.where(norms > 0, norms, 1)
    _, singular, directions = np.linalg.svd(factor)
    rank = int(np.sum(singular > 1e-10))
    if rank < len(names):
        involved = np.abs(directions[rank:]).max(axis=0) > 1e-6
        listed = ", ".join(np.array(names)[involved])
        raise DataError(
            f"These terms are collinear, or do not vary: {listed}. "
            "Remove one of them from the formula."
        )


def _quote_names(formula: str, columns: pd.Index) -> str:
    """Put backticks around column names that hold dots or spaces."""
    awkward = [
        c
        for c in columns
        if isinstance(c, str)
        and not c.isidentifier()
        and re.fullmatch(r"[^\W\d][\w. ]*", c)
    ]
    if not awkward:
        return formula
    names = "|".join(map(re.escape, sorted(awkward, key=len, reverse=True)))
    pattern = rf"`[^`]*`|{_STRING}|(?<![\w.])({names})(?![\w.(])"
    return re.sub(pattern, lambda m: f"`{m[1]}`" if m[1] else m[0], formula)


def _is_per_row(value: Any, rows: int) -> bool:
    """Tell a stray vector, which cannot follow the rows when they are reordered."""
    return (
        isinstance(value, np.ndarray | pd.Series | pd.DataFrame | list)
        and len(value) == rows
    )


def _holds_labels(values: pd.Series, marked: bool) -> bool:
    """Tell labels from numbers held as text, some of which may be mistyped."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return True
    if not tables.is_text(values):
        return False
    try:
        tables.numbers(values, allow_missing=True, allow_infinite=True)
    except DataError:
        distinct = [str(u) for u in values.dropna().unique()[:1000]]
        like = [text for text in distinct if _NUMBER_LIKE.fullmatch(text)]
        plain = any(text.strip()[0] not in "<>" for text in like)
        return marked or not (plain and 2 * len(like) > len(distinct))
    return False


def _refuse_unseen(
    values: pd.Series, known: list[Any], who: ArrayLike | None
) -> tables.Integers:
    codes = pd.Index(known).get_indexer(values.astype(object))
    remedy = f"The fitted labels are {', '.join(map(repr, known[:12]))}."
    tables.refuse(values, codes < 0, "has labels not seen in the fit", remedy, who)
    return codes
