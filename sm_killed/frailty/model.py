"""What the two frailty models share: reading a table, and their keywords."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from itertools import compress
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .. import storage
from ..core import formulas, tables
from ..core.baselines import Parametric, closed_forms
from ..core.formulas import Design
from ..core.inference.clusters import Leverage
from ..core.tables import Booleans, Floats
from ..exceptions import DataError, SizeError
from .data import lifetimes, risk_sets
from .data.life_tables import EarlyHazard
from .fit.gamma import first_shape
from .likelihood.exposure import Exposure

_ROLES = ("event", "entry", "subject", "freq_weights", "weights")


class FrailtyModel:
    """Lifetimes whose cumulative hazard is a frailty times a baseline.

    The keywords are documented with `FrailtyMixture`.
    """

    _results_class: ClassVar[Any]
    fit: Callable[..., Any]

    def __init__(
        self,
        endog: ArrayLike,
        exog: ArrayLike | None = None,
        *,
        baseline: str = "weibull",
        shape: float | Sequence[float] | EarlyHazard | None = None,
        effect: str | None = None,
        event: ArrayLike | None = None,
        entry: ArrayLike | None = None,
        subject: ArrayLike | None = None,
        freq_weights: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        bounds: Any = None,
        interval: float | None = None,
        align: str = "end",
    ) -> None:
        self.baseline = tables.choice("baseline", baseline, closed_forms())
        form = closed_forms()[baseline]
        self.shape = _read_shape(shape, form)
        self.effect = _read_effect(effect, form)
        self.interval, self.align = interval, align
        self.formula: str | None = None
        self._design: Design | None = None

        roles = event, entry, subject, freq_weights, weights
        given = dict(zip(_ROLES, roles, strict=True))
        if bounds is not None:
            given["lower"], given["upper"] = _pair(bounds)
        time = _series(endog, "time")
        self._columns = {"time": time} | {
            role: _series(values, role, time)
            for role, values in given.items()
            if values is not None
        }
        who = self._columns.get("subject")
        self._frame = _covariate_frame(exog, time)
        is_named = hasattr(exog, "columns") or hasattr(exog, "name")
        self.exog_names: list[str] = [
            name
            for name, values in self._frame.items()
            if not _is_intercept(name, values, is_named)
        ]
        self._exog_count = self._frame.shape[1]
        columns: dict[str, Any] = {r: self._columns.get(r) for r in _ROLES}
        if bounds is not None:
            columns["bounds"] = self._columns["lower"], self._columns["upper"]
        covariates = self._covariates(self._frame, who)
        self._table = lifetimes.read(
            time, covariates, interval=interval, align=align, **columns
        )
        lives, self._position = self._table.lifetimes.distinct()
        if not len(lives) or not lives.events:
            raise DataError(
                "There are no events, so there is nothing to fit. Check that event= "
                "is 1 for a death, and that the weights are positive."
            )
        self._exposure = Exposure.of(lives, form, self.effect == "time")
        formulas.check_rank(lives.covariates, self.exog_names, constant=True)
        self.nobs = float(lives.weight.sum())
        self._check()

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: pd.DataFrame,
        *,
        event: Hashable | None = None,
        entry: Hashable | None = None,
        subject: Hashable | None = None,
        freq_weights: Hashable | None = None,
        weights: Hashable | None = None,
        bounds: Sequence[Hashable] | None = None,
        **options: Any,
    ) -> Self:
        """Build the model from a table.

        Parameters
        ----------
        formula : str
            ``"age ~ terms"``, or ``"age ~ 1"``. A formula runs code, so it must come
            from a source that you trust.
        data : DataFrame
        event, entry, subject, freq_weights, weights : column names, optional
        bounds : pair of column names, optional
        **options
            `baseline`, `shape`, `effect`, `interval` and `align`, as for the class.
        """
        namespace = formulas.caller_namespace()
        frame = tables.prepare(data)
        response, terms = formulas.split(formula)
        roles = event, entry, subject, freq_weights, weights
        named = dict(zip(_ROLES, roles, strict=True))
        columns: dict[str, Any] = {
            role: _column(frame, name, role)
            for role, name in named.items()
            if name is not None
        }
        if bounds is not None:
            columns["bounds"] = [_column(frame, n, "bounds") for n in _pair(bounds)]
        who = columns.get("subject")
        if response.strip("`") in frame.columns or response.isidentifier():
            time = tables.column(frame, response.strip("`"))
        else:
            side, values = Design.fit_response(
                response, frame, who, namespace=namespace
            )
            time = pd.Series(values, frame.index, name=side.names[0])
        design, matrix = Design.fit(
            terms, frame, who, intercept=False, namespace=namespace
        )
        exog = pd.DataFrame(matrix, frame.index, design.names, copy=False)
        model = cls(time, exog, **columns, **options)
        model.formula, model._design, model._frame = formula, design, frame
        for name in design.columns:  # so that the user's later edits do not reach them
            frame[name] = frame[name].copy()
        return model

    @property
    def endog_names(self) -> str:
        """The name of the ages."""
        return str(self._columns["time"].name)

    @property
    def data(self) -> SimpleNamespace:
        """The names that statsmodels' tables of results look for."""
        return SimpleNamespace(param_names=self._param_names)

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce(type(self), self._to_plain())

    @property
    def _param_names(self) -> list[str]:
        raise NotImplementedError

    def _check(self) -> None:
        """Refuse what this kind of model cannot fit."""

    def _to_plain(self) -> dict[str, Any]:
        used = self.exog_names if self._design is None else self._design.columns
        exog = np.empty_like(self._table.lifetimes.covariates)
        exog[self._table.rows] = self._table.lifetimes.covariates
        index = self._columns["time"].index.to_flat_index()
        options = "baseline", "shape", "effect", "interval", "align"
        return {
            "options": {name: getattr(self, name) for name in options},
            "columns": storage.pack(pd.DataFrame(self._by_position(self._columns))),
            "names": self._column_names,
            "index": storage.pack(index.to_frame(index=False, name="index")),
            "exog": exog,
            "exog_names": self.exog_names,
            "frame": storage.pack(
                self._frame if self._design is None else self._frame[used]
            ),
            "formula": self.formula,
            "design": None if self._design is None else self._design.to_plain(),
            "scale": {
                n: getattr(self._exposure, n) for n in ("age", "center", "scale")
            },
        }

    @staticmethod
    def _by_position(columns: dict[str, pd.Series]) -> dict[str, pd.Series]:
        return {role: values.reset_index(drop=True) for role, values in columns.items()}

    @classmethod
    def _migrate(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        """Version 1 took clusters to be alike, and no shape to have a maximum."""
        if results := state.get("results"):
            results["options"]["shape_has_maximum"] = False
            if (codes := results["clusters"]) is not None:
                alike = Leverage.equal(
                    codes.max() + 1, len(results["inference"]["cov"])
                )
                results["inference"]["leverage"] = asdict(alike)
        return state

    @classmethod
    def _from_plain(cls, state: dict[str, Any]) -> Any:
        index = pd.Index(storage.unpack(state["index"])["index"]).rename(None)
        columns: dict[str, Any] = {
            role: values.set_axis(index).rename(state["names"][role])
            for role, values in storage.unpack(state["columns"]).items()
        }
        if "lower" in columns:
            columns["bounds"] = columns.pop("lower"), columns.pop("upper")
        exog = pd.DataFrame(state["exog"], index, state["exog_names"])
        model = cls(columns.pop("time"), exog, **columns, **state["options"])
        model._frame = storage.unpack(state["frame"]).reindex(range(len(index)))
        model._frame.index, model._exog_count = index, len(state["frame"])
        model._exposure = replace(model._exposure, **state["scale"])
        model.formula = state["formula"]
        model._design = state["design"] and Design(**state["design"])
        if "results" in state:
            return cls._results_class._restore(model, state["results"])
        return model

    def _covariates(self, data: Any, who: ArrayLike | None = None) -> Floats:
        """Return the covariates of a prepared table."""
        if self._design is not None:
            return self._design.transform(data, who)
        matrix = np.empty((len(data), len(self.exog_names)))
        for position, name in enumerate(self.exog_names):
            matrix[:, position] = tables.numbers(tables.column(data, name), who)
        return matrix

    def _new_frame(self, data: Any) -> pd.DataFrame:
        """Read the covariates of new subjects: a table, one row, or an array."""
        data = tables.as_pandas(data)
        if isinstance(data, pd.Series) and data.name not in self._frame.columns:
            data = data.to_frame().T.infer_objects()
        elif isinstance(data, Mapping) and not any(map(np.ndim, data.values())):
            data = [data]
        is_records = isinstance(data, list) and all(
            isinstance(r, Mapping) for r in data
        )
        if is_records or isinstance(data, Mapping | pd.DataFrame | pd.Series):
            return tables.prepare(data)
        if self._design is not None:
            raise TypeError("data= must be a table with the columns of the formula.")
        values = np.asarray(data)
        values = (
            values.reshape(-1, 1) if self._exog_count == 1 else np.atleast_2d(values)
        )
        if values.shape[1] != self._exog_count:
            raise DataError(f"data= needs the {self._exog_count} columns of exog.")
        return pd.DataFrame(values, columns=self._frame.columns)

    @cached_property
    def _earliest(self) -> float:
        """The age to which everything is conditioned."""
        return float(self._exposure.lifetimes.entry.min())

    @property
    def _column_names(self) -> dict[str, Hashable]:
        return {role: values.name for role, values in self._columns.items()}

    @cached_property
    def _is_age_term(self) -> Booleans:
        return risk_sets.age_terms(self._exposure.lifetimes)

    @property
    def _age_terms(self) -> list[str]:
        """The terms that are functions of age, and so are part of the baseline."""
        return self._terms_of(self._is_age_term)

    @cached_property
    def _changing_terms(self) -> list[str]:
        """The terms that change in the course of a life."""
        changes = self._exposure.lifetimes.changes.any(axis=0)
        return self._terms_of(changes | self._is_age_term)

    @cached_property
    def _last_change_with_age(self) -> float:
        """The age from which the terms that are functions of age stay as they are."""
        lives = self._exposure.lifetimes
        values = lives.covariates[:, self._is_age_term]
        is_final = (values == values[lives.start.argmax()]).all(axis=1)
        return float(lives.start[is_final].min())

    def _terms_of(self, marked: Booleans) -> list[str]:
        """Return the terms, or else the columns, to which some coefficients belong."""
        names = [
            name for name, is_in in zip(self.exog_names, marked, strict=True) if is_in
        ]
        if self._design is None:
            return names
        return [
            term for term, own in self._design.terms.items() if set(own) & set(names)
        ]

    @property
    def _shape_names(self) -> list[str]:
        form = self._exposure.baseline
        return [f"{form.prefix}.{name}" for name in form.shape_names]

    @property
    def _positive_names(self) -> list[str]:
        """The parameters, other than coefficients, that must be above zero."""
        return list(compress(self._shape_names, self._exposure.baseline.is_positive))

    def _coefficient(self, name: str) -> int:
        if name not in self.exog_names:
            raise ValueError(
                f"{name!r} is not a coefficient. The model has {self.exog_names}."
            )
        return self.exog_names.index(name)

    def _start(
        self, start_params: Any, fixed: Mapping[str, float] | None
    ) -> tuple[Floats, Booleans]:
        """Return the starting coefficients and shapes, and which of them are free."""
        count = len(self.exog_names)
        shape = first_shape(self._exposure) if self.shape is None else self.shape
        params = np.append(np.zeros(count), shape)
        free = np.append(
            np.ones(count, bool), np.full(np.size(shape), self.shape is None)
        )
        start_params = getattr(start_params, "params", start_params)
        if isinstance(start_params, pd.Series | Mapping):
            params[:count] = [start_params.get(name, 0.0) for name in self.exog_names]
        elif start_params is not None:
            if np.shape(start_params) != (count,):
                raise ValueError(f"Give one value for each of {self.exog_names}.")
            params[:count] = start_params
        for name, value in (fixed or {}).items():
            position = self._coefficient(name)
            params[position], free[position] = value, False
        if not np.isfinite(params).all():
            raise ValueError("Starting and fixed coefficients must be finite.")
        return params, free

    def _labels(self, groups: Any) -> pd.Series:
        """Return a label for each row of the table, given them or their column."""
        if np.ndim(groups) == 0:
            return tables.column(self._frame, groups)
        time = self._columns["time"]
        if isinstance(groups, pd.Series) and len(groups) > len(time):
            groups = groups[~tables.missing(groups)]  # the table's empty rows
        return _series(groups, "groups", time)


def _read_shape(shape: Any, form: Parametric) -> float | tuple[float, ...] | None:
    """Return a given shape: a number, or one for each if the baseline has several."""
    if shape is None:
        return None
    if isinstance(shape, EarlyHazard) and shape.baseline != form.name:
        raise ValueError(
            f"shape= is a {shape.baseline} fit, and the baseline is {form.name}."
        )
    names = form.shape_names
    if len(names) > 1 and np.shape(shape) != (len(names),):
        raise ValueError(f"shape= needs a value for each of {list(names)}.")
    values = tuple(map(float, shape if len(names) > 1 else [shape]))
    for value, is_positive in zip(values, form.is_positive, strict=True):
        if not np.isfinite(value) or (is_positive and value <= 0):
            sign = f", and positive for {form.name.capitalize()}" * is_positive
            raise ValueError(f"shape={value:g} must be finite{sign}.")
    return values if len(values) > 1 else values[0]


def _read_effect(effect: str | None, form: Parametric) -> str:
    if effect is None:
        return "time" if form.is_power else "hazard"
    tables.choice("effect", effect, ("time", "hazard"))
    if effect == "time" and not form.is_power:
        raise ValueError(
            f"{form.name.capitalize()} covariates act on the hazard only. On the time "
            "scale they would rescale the shape, and the fit would depend on their "
            "centering."
        )
    return effect


def _pair(bounds: Any) -> Any:
    bounds = tables.as_pandas(bounds)
    if isinstance(bounds, pd.DataFrame):
        bounds = [values for _, values in bounds.items()]
    elif isinstance(bounds, np.ndarray) and bounds.shape[1:] == (2,):
        bounds = bounds.T
    if isinstance(bounds, str) or len(bounds) != 2:
        raise ValueError("bounds= must be two columns: (lower, upper).")
    return bounds


def _column(frame: pd.DataFrame, name: Any, role: str) -> pd.Series:
    if not isinstance(name, Hashable):
        raise TypeError(f"With a formula, {role}= takes the name of a column.")
    return tables.column(frame, name)


def _series(values: Any, role: str, like: pd.Series | None = None) -> pd.Series:
    """Return a named column with the index of the ages."""
    given, values = values, tables.as_pandas(values)
    if isinstance(values, str) or np.ndim(values) != 1:
        raise ValueError(
            f"{role} must have one value a row. To name a column, use from_formula."
        )
    if like is not None:
        _check_rows(given, role, like)
    result = pd.Series(values, name=getattr(values, "name", None) or role, copy=True)
    return result if like is None else result.set_axis(like.index)


def _check_rows(values: Any, role: str, time: pd.Series) -> None:
    if len(values) != len(time):
        raise DataError(f"{role} has {len(values):,} rows, not {len(time):,}.")
    if isinstance(values, pd.Series | pd.DataFrame) and not values.index.equals(
        time.index
    ):
        raise DataError(f"The index of {role} is not that of the ages. Align them.")


def _covariate_frame(exog: Any, time: pd.Series) -> pd.DataFrame:
    if exog is None:
        return pd.DataFrame(index=time.index)
    _check_rows(exog, "exog", time)
    frame = pd.DataFrame(tables.as_pandas(exog)).copy(deep=False)
    if frame.shape[1] > formulas.MAX_COLUMNS:
        raise SizeError(
            f"There are {frame.shape[1]:,} covariates, and the limit is "
            f"{formulas.MAX_COLUMNS}. Is an id among the categories?"
        )
    names = [
        c.strip() if isinstance(c, str) else f"x{i + 1}" for i, c in enumerate(frame)
    ]
    frame.index, frame.columns = time.index, names
    return frame


def _is_intercept(name: str, values: pd.Series, is_named: bool) -> bool:
    return (name in ("const", "Intercept") or not is_named) and bool(values.eq(1).all())
