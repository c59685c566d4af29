"""Compile a helper only as a part of the entry points that call it.

numba optimizes each function together with all that it calls, and makes machine code
of the whole. So a helper that lies five calls deep is compiled six times, and five are
never run. Here a helper stays as LLVM's intermediate code until it reaches an entry
point. Should numba rename what is overridden, helpers are compiled in its usual way.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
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


class _RolledLibrary(_HelperLibrary):
    """A helper whose loops are short, so that LLVM would only slow them by its tricks.

    It may still unroll a loop whose length is constant.
    """

    def add_ir_module(self, module: Any) -> None:
        whole = module.add_metadata(["llvm.loop.unroll.runtime.disable"])
        scalar = module.add_metadata(["llvm.loop.isvectorized", ir.IntType(32)(1)])
        loop = module.add_metadata([whole, scalar])
        loop.operands = (loop, whole, scalar)  # a loop's hints start with themselves
        for function in module.functions:
            if function.blocks:
                set.add(function.attributes, '"no-builtins"')  # no loop becomes memmove
                if "alwaysinline" not in function.attributes:
                    function.attributes.add("noinline")
            for block in function.blocks:
                if block.terminator.opname == "br":  # any may close a loop
                    block.terminator.set_metadata("llvm.loop", loop)
        super().add_ir_module(module)


class HelperCompiler(Compiler):
    """numba's compiler, for a function that only compiled code calls."""

    library_class: type = _RolledLibrary

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        codegen = self.state.targetctx.codegen()
        self.state.library = self.library_class(codegen, func.__qualname__)
        return super().compile_extra(func)


class VectorizingCompiler(HelperCompiler):
    """The same, for a helper with long loops."""

    library_class = _HelperLibrary
