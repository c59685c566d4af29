"""Evaluate a formula's factors, such as ``x`` and ``np.log(center(x) ** 2)``.

formulaic codes labels and builds interactions from the values made here. Its own
evaluation is not used, since it loses a transform's state where a factor calls it
twice, and only warns of a label that it has not seen.
"""

import ast
import builtins
import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from keyword import iskeyword
from typing import Any

import numpy as np
import pandas as pd
from formulaic.parser.types import Factor

from ...exceptions import DataError, SizeError
from .limits import check_size
from .names import BUILT_IN
from .splines import go_on_straight
from .syntax import STRING, identifier

# Functions whose value in a row depends only on that row, and on their state.
_ROW_BY_ROW = {"I", "C", "Q", "bs", "cr", "ns", "center", "scale", "poly", "locf"}
_ROW_BY_ROW |= {"log", "np.log", "np.log1p", "np.sqrt", "np.exp"}
# Those that make no jump and no wave, and the operators that make jumps.
_SMOOTH = _ROW_BY_ROW - {"C"} | {"np.maximum", "np.minimum"}
_JUMPS = (ast.Compare, ast.Mod, ast.FloorDiv)
# The keywords that set how many columns a built-in transform makes.
_WIDTHS = ("df", "degree", "levels")


@dataclass
class Scope:
    """What a formula's names stand for, on some rows.

    Attributes
    ----------
    objects : dict
        The user's functions, modules and variables.
    states : dict
        What each call of a stateful transform has learned, under the call's text.
    times : collection of str
        The columns that move with time.
    """

    columns: Mapping[str, pd.Series]
    objects: Mapping[str, Any]
    states: dict[str, Any]
    times: Collection[str]

    def value(self, name: str) -> Any:
        """Return what a name stands for where it is not called."""
        for names in (self.columns, self.objects, BUILT_IN):
            if name in names:
                return names[name]
        raise NameError(f"name {name!r} is not defined")

    def function(self, name: str) -> Any:
        """Return what a name stands for where it is called."""
        if callable(self.objects.get(name)):
            return self.objects[name]
        if name == "Q":
            return self.value
        if name not in BUILT_IN:
            raise NameError(f"there is no function {name!r}")
        return BUILT_IN[name]


class Expression:
    """One factor of a formula, compiled.

    Attributes
    ----------
    text : str
    values, functions, paths : list of str
        The names that it reads, those that it calls, and its dotted names.
    labeled, carried : list of str
        The names that it gives to ``C``, and those within ``locf``.
    is_row_by_row, is_smooth : bool
        Whether its text shows that it looks at no other row, and has no jump or wave.
    """

    def __init__(self, factor: Factor, aliases: dict[str, str]) -> None:
        """Compile a factor. `aliases` gains an identifier for each quoted name."""
        self.text, self._aliases = factor.expr, aliases
        is_code = factor.eval_method is Factor.EvalMethod.PYTHON
        source = self.text if is_code else f"`{self.text}`"
        source = re.sub(rf"{STRING}|`([^`]*)`", self._alias, source)
        self._tree = ast.parse(source, mode="eval")
        nodes = list(ast.walk(self._tree))
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        named = [call for call in calls if isinstance(call.func, ast.Name)]
        self._callees = [call.func for call in named]
        self._bound = _own_variables(nodes)
        self.values = list(self._reads(self._tree))
        self.functions = [ast.unparse(callee) for callee in self._callees]
        self.paths = [ast.unparse(n) for n in nodes if isinstance(n, ast.Attribute)]
        self.labeled: list[str] = []
        self.carried: list[str] = []
        for call, function in zip(named, self.functions, strict=True):
            if function == "C" and call.args:
                self.labeled += self._plain_column(call.args[0])
            elif function == "locf":
                self.carried += self._reads(call)
        called = {ast.unparse(call.func) for call in calls}
        self.is_row_by_row = _is_row_by_row(nodes, called, self.paths)
        self.is_smooth = _is_smooth(nodes, called)
        self._code = self._compile(calls)

    def evaluate(self, scope: Scope) -> Any:
        """Return the factor's values."""
        names = {
            "__builtins__": builtins,
            "_function_": scope.function,
            "_call_": partial(_call, scope),
        }
        try:
            spelled = {name: alias for alias, name in self._aliases.items()}
            for name in self.values:
                names[spelled.get(name, name)] = names[name] = scope.value(name)
            with np.errstate(all="ignore"):
                return eval(self._code, names)
        except (DataError, SizeError):
            raise
        except Exception as error:
            own = [name for name in self.functions if name in scope.objects]
            hint = f" {own[0]!r} is your own function here." if own else ""
            if "^" in self.text:
                hint += " A power is written **, not ^."
            raise DataError(
                f"Cannot evaluate {self.text!r}: {str(error).rstrip('.')}.{hint}"
            ) from error

    def _alias(self, match: re.Match[str]) -> str:
        """Return an identifier for a name in backticks, and a string as it is."""
        name = match[1]
        if name is None:
            return match[0]
        alias = identifier(name)
        while self._aliases.get(alias, name) != name or not _is_variable(alias):
            alias += "_"
        self._aliases[alias] = name
        return alias

    def _reads(self, tree: ast.AST) -> Iterator[str]:
        """Yield the names that a part of the factor reads."""
        for node in ast.walk(tree):
            if node not in self._callees:
                yield from self._plain_column(node)

    def _plain_column(self, node: ast.AST) -> list[str]:
        """Return the name that a node is, as ``x`` and ``Q("x")`` are, or nothing."""
        match node:
            case ast.Name(name) if name not in self._bound:
                return [self._aliases.get(name, name)]
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
                return [name]
            case ast.Call(ast.Name("locf"), [inner]):
                return self._plain_column(inner)
        return []

    def _compile(self, calls: list[ast.Call]) -> Any:
        """Compile the factor so that each of its calls goes through `_call`."""
        sites = [
            (ast.unparse(call), tuple(self._reads(call.args[0])) if call.args else ())
            for call in calls
        ]
        for call, site in zip(calls, sites, strict=True):
            function = call.func
            if isinstance(function, ast.Name) and function.id not in self._bound:
                function = ast.parse(f"_function_({function.id!r})", mode="eval").body
            call.args = [function, ast.parse(repr(site), mode="eval").body, *call.args]
            call.func = ast.Name("_call_", ast.Load())
        return compile(ast.unparse(self._tree), "<formula>", "eval")


def _own_variables(nodes: list[ast.AST]) -> set[str]:
    """Return the names that a factor's lambdas and comprehensions bind."""
    return {node.arg for node in nodes if isinstance(node, ast.arg)} | {
        node.id
        for node in nodes
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }


def _is_row_by_row(nodes: list[ast.AST], called: set[str], paths: list[str]) -> bool:
    """Tell a factor with only known functions, and no attribute or subscript."""
    has_subscript = any(isinstance(node, ast.Subscript) for node in nodes)
    return called <= _ROW_BY_ROW and set(paths) <= called and not has_subscript


def _is_smooth(nodes: list[ast.AST], called: set[str]) -> bool:
    return called <= _SMOOTH and not any(isinstance(node, _JUMPS) for node in nodes)


def _call(
    scope: Scope,
    function: Callable[..., Any],
    site: tuple[str, tuple[str, ...]],
    /,
    *arguments: Any,
    **keywords: Any,
) -> Any:
    """Make one call. `site` has its text, and the names in its first argument."""
    text, reads = site
    if function is BUILT_IN["C"] and keywords.get("levels") is not None:
        _check_listed(text, arguments[0], keywords["levels"])
    is_stateful = getattr(function, "__is_stateful_transform__", False)
    if not (is_stateful or function is BUILT_IN["hashed"]):
        return function(*arguments, **keywords)

    given = inspect.signature(function).bind(*arguments, **keywords).arguments
    for width in map(given.get, _WIDTHS):
        if isinstance(width, int | np.integer):
            check_size(text, int(width), len(arguments[0]))
    if not is_stateful:
        return function(*arguments, **keywords)
    state = scope.states.setdefault(text, {})

    def transform(x: Any) -> Any:
        return function(x, *arguments[1:], **keywords, _state=state)

    if function is BUILT_IN["bs"] and state and "extrapolation" not in given:
        x, low, high = arguments[0], state["lower_bound"], state["upper_bound"]
        if any(name in scope.times for name in reads):
            return go_on_straight(transform, x, low, high)
        _check_range(text, x, low, high)
    return transform(arguments[0])


def _check_range(text: str, x: Any, low: float, high: float) -> None:
    """Refuse values past the ends of a B-spline."""
    if np.min(x) < low or np.max(x) > high:
        raise DataError(
            f"{text} was fitted from {low:g} to {high:g}, and these rows run from "
            f"{np.min(x):g} to {np.max(x):g}. Use ns, which is straight past its "
            "ends, or give bs a wider lower_bound= and upper_bound=."
        )


def _check_listed(text: str, values: Any, levels: Any) -> None:
    """Refuse labels that ``C`` would code as the reference, for want of a level."""
    found = pd.Series(values).drop_duplicates()
    if len(others := found[~found.isin(list(levels))]):
        raise DataError(f"{text} leaves out the label {others.iloc[0]!r}. Add it.")


def _is_variable(name: str) -> bool:
    return name.isidentifier() and not iskeyword(name)
