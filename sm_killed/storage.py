"""Saved results: plain data under a format version, never internal objects.

A class that users save has a ``_from_plain(state)`` class method, and its
``__reduce__`` returns `reduce`. The pickle then names only `restore`, a public class
and builtin or numpy values, so the internals can change freely. A change to any
state raises `FORMAT_VERSION` and adds a file in tests/saved. The class then gains a
``_migrate(state, version)`` class method, which returns an older state in today's form.

The user's own code is the exception. A function or class that another process could
not import, because a script or a notebook defined it, is saved whole by `pack_code`.
It names only the package's public names.
"""

import io
import pickle
import pkgutil
import sys
from importlib import import_module
from types import FunctionType
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

FORMAT_VERSION = 2

# The version of Python that the bytes need, if they need one, and the bytes.
Code = tuple[str | None, bytes]
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def reduce(owner: type, state: dict[str, Any]) -> tuple[Any, ...]:
    """Return what ``__reduce__`` needs for ``owner._from_plain(state)`` to be run.

    `owner` is a public class of the package, saved by name, or a user's subclass.
    """
    name = owner.__name__
    if _is_public(owner):
        return restore, (FORMAT_VERSION, name, state)
    # A subclass's keywords, which are in the state, may be the user's code too.
    code = pack_code(owner, f"the class {name}")
    return restore, (FORMAT_VERSION, code, pack_code(state, f"the keywords of {name}"))


def restore(version: int, owner: Any, state: Any) -> Any:
    """Rebuild a saved object. Every saved file names this function."""
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This file has format version {version}, and this sm_killed reads up to "
            f"{FORMAT_VERSION}. Upgrade sm_killed."
        )
    if isinstance(owner, str):
        owner = getattr(import_module("sm_killed"), owner)
    elif isinstance(owner, tuple):
        owner, state = unpack_code(owner), unpack_code(state)
    if version < FORMAT_VERSION and hasattr(owner, "_migrate"):
        state = owner._migrate(state, version)
    return owner._from_plain(state)


def pack_code(value: Any, description: str) -> Code:
    """Return a user's function, class or value in a form that another process loads."""
    file = io.BytesIO()
    try:
        _CodePickler(file).dump(value)
    except (pickle.PicklingError, TypeError) as error:
        raise ValueError(
            f"Cannot save {description}, or send it to a worker: {error}. Define it "
            "in a module that can be imported, and fit again."
        ) from error
    packed = file.getvalue()
    # Only what is saved whole needs cloudpickle to rebuild it, and holds bytecode.
    return _PYTHON if b"cloudpickle" in packed else None, packed


def unpack_code(code: Code) -> Any:
    """Rebuild what `pack_code` was given."""
    python, packed = code
    if python not in (None, _PYTHON):
        raise ValueError(
            f"This file holds code from a script, which needs Python {python}, and "
            f"this is {_PYTHON}. Code that is imported from a module has no such need."
        )
    return pickle.loads(packed)


def pack(frame: pd.DataFrame) -> dict[Any, Any]:
    """Return a frame's columns as numpy arrays, which outlive pandas' own pickles."""
    return {name: _pack_column(values) for name, values in frame.items()}


def unpack(columns: dict[Any, Any]) -> pd.DataFrame:
    """Rebuild a frame from `pack`, with a fresh index."""
    return pd.DataFrame({name: _unpack_column(c) for name, c in columns.items()})


class _CodePickler(cloudpickle.Pickler):
    """Names the package's classes and functions as users do, wherever they live."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType) and _is_public(value):
            return pkgutil.resolve_name, (f"sm_killed:{value.__name__}",)
        return super().reducer_override(value)


def _is_public(value: Any) -> bool:
    return getattr(import_module("sm_killed"), value.__name__, None) is value


def _pack_column(values: pd.Series) -> Any:
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return {
            "codes": values.cat.codes.to_numpy(),
            "categories": _pack_column(dtype.categories.to_series()),
            "ordered": bool(dtype.ordered),
        }
    if isinstance(dtype, pd.DatetimeTZDtype):
        return {"utc": values.dt.tz_convert(None).to_numpy(), "zone": str(dtype.tz)}
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return values.to_numpy()
    if dtype.kind in "iufb" and values.hasnans:
        return values.to_numpy(dtype=float, na_value=np.nan)
    if dtype.kind in "iufbmM":
        return values.to_numpy(dtype=dtype.numpy_dtype)
    return values.to_numpy(dtype=object, na_value=None)


def _unpack_column(packed: Any) -> Any:
    if not isinstance(packed, dict):
        return packed
    if "zone" in packed:
        return pd.DatetimeIndex(packed["utc"], tz="UTC").tz_convert(packed["zone"])
    categories = _unpack_column(packed["categories"])
    return pd.Categorical.from_codes(packed["codes"], categories, packed["ordered"])
