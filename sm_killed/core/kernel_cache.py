"""A disk cache of compiled kernels that is neither stale nor fatal when damaged.

numba's own watches only the file that defines a kernel, and unpickles an old index
before it looks at its age. An edit to a helper or a record type in another file then
runs old code or raises, as does a file that a full disk cut short. A kernel that is
not in the cache says so, since compiling it takes far longer than a fit.
"""

import gc
import hashlib
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.compiler import Compiler

DIGEST_LENGTH = 12  # hexadecimal digits; Windows limits the length of a path


@cache
def _digest(folder: Path) -> str:
    """Return a digest of the Python files in a folder."""
    sources = b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))
    return hashlib.sha256(sources).hexdigest()[:DIGEST_LENGTH]


class _NamedForSources(CompileResultCacheImpl):
    """Names a kernel's files for its folder's sources, so no old file is opened."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._sources = _digest(Path(inspect.getfile(function)).parent)
        super().__init__(function)

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return f"{super().get_filename_base(fullname, abiflags)}.{self._sources}"


class KernelCache(FunctionCache):
    """The cache of one kernel. What cannot be read from it is compiled again."""

    _impl_class = _NamedForSources

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # a damaged pickle can raise anything
            self._discard()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk: the kernel runs all the same
            super().save_overload(sig, data)

    def _discard(self) -> None:
        try:
            self.flush()
        except OSError:
            self.disable()


@cache
def _announce() -> None:
    with suppress(OSError, ValueError):  # stderr is broken or closed
        print("sm_killed is compiling its code for first use...", file=sys.stderr)


class AnnouncingCompiler(Compiler):
    """numba's compiler, which says that it is at work, once in each process."""

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        _announce()
        was_collecting = gc.isenabled()
        gc.disable()  # it would scan the compiler's objects again and again
        try:
            return super().compile_extra(func)
        finally:
            if was_collecting:
                gc.enable()
