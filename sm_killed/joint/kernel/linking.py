"""Compile a helper only as a part of the entry points that call it.

numba optimizes each function together with all that it calls, and makes machine code
of the whole. So a helper that lies five calls deep is compiled six times, and five are
never run. Here a helper stays as LLVM's intermediate code until it reaches an entry
point. Should numba rename what is overridden, helpers are compiled in its usual way.
"""

from collections.abc import Callable
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _HelperLibrary(JITCodeLibrary):
    """A helper's code, which can be linked into another's but not run."""

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for function in self._shared_module.functions:
            if not function.is_declaration and function.linkage.name == "external":
                function.linkage = "linkonce_odr"  # so that many callers may bring it
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"  # so that no code is made


class HelperCompiler(Compiler):
    """numba's compiler, for a function that only compiled code calls."""

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        codegen = self.state.targetctx.codegen()
        self.state.library = _HelperLibrary(codegen, func.__qualname__)
        return super().compile_extra(func)
