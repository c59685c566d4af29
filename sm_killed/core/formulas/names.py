"""Decide what each name in a formula stands for.

A value is a column, or else a variable of the user's. A function is the user's own,
or else a built-in one.
"""

import builtins
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from scipy.special import exp10

from ... import storage
from .. import tables
from .splines import ns


def locf(values: Any) -> Any:
    """Mark a column whose last observation is carried forward between visits."""
    return values


BUILT_IN: dict[str, Any] = vars(builtins) | TRANSFORMS | {"ns": ns, "locf": locf}


class Meanings(NamedTuple):
    """The columns that a formula reads, and the user's modules and other objects."""

    columns: list[str]
    modules: dict[str, str]
    objects: dict[str, Any]


def caller_namespace(depth: int = 1) -> dict[str, Any]:
    """Return the names visible to the caller's caller, for use in its formulas."""
    frame = sys._getframe(depth + 1)
    return {**frame.f_globals, **frame.f_locals}


def resolve(
    values: Iterable[str],
    functions: Iterable[str],
    paths: Iterable[str],
    frame: pd.DataFrame,
    namespace: Mapping[str, Any],
) -> Meanings:
    """Look up the names that a formula reads, those that it calls, and dotted ones."""
    found = Meanings([], {}, {})
    for name in dict.fromkeys(values):
        if name in frame.columns:
            found.columns.append(name)
        elif isinstance(namespace.get(name), ModuleType):
            found.modules[name] = namespace[name].__name__
        elif name in namespace and not _is_per_row(namespace[name], len(frame)):
            found.objects[name] = _frozen(namespace[name])
        elif name in namespace or name not in BUILT_IN:
            tables.column(frame, name)
    for name in dict.fromkeys(functions):
        function = _own_function(name, namespace)
        if function is not None and function is not BUILT_IN.get(name):
            found.objects[name] = _frozen(function)
    for root, _, rest in (path.partition(".") for path in paths):
        # Importing a package in a new process may not import its modules.
        if root in found.modules and f"{found.modules[root]}.{rest}" in sys.modules:
            found.modules[f"{root}.{rest}"] = f"{found.modules[root]}.{rest}"
    return found


def _own_function(name: str, namespace: Mapping[str, Any]) -> Any:
    """Return the function that the user means by a name, or None for the built-in."""
    function = namespace.get(name)
    if not callable(function):
        return exp10 if name == "exp10" else None  # formulaic's is x**10
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    if package == "math":  # these take one number, and numpy's twins a column
        return getattr(np, function.__name__, None) or np.vectorize(function)
    if package == "patsy" and name in BUILT_IN:  # only patsy can keep their state
        return None
    return function


def _frozen(value: Any) -> Any:
    """Return a copy that later changes to the script's variables do not reach.

    What cannot be copied cannot be saved either, and saving then says why.
    """
    with suppress(ValueError):
        return storage.unpack_code(storage.pack_code(value, "it"))
    return value


def _is_per_row(value: Any, rows: int) -> bool:
    """Tell a stray vector, which cannot follow the rows when they are reordered."""
    return (
        isinstance(value, np.ndarray | pd.Series | pd.DataFrame | list)
        and len(value) == rows
    )
