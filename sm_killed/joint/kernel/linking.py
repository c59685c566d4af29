"""Spare numba the work that it would repeat in compiling a large kernel.

numba optimizes each function together with all that it calls, and makes machine code
of the whole. So a helper that lies five calls deep is compiled six times, and five are
never run. Here a helper stays as LLVM's intermediate code until it reaches an entry
point. Should numba rename a method that is overridden, it compiles in its usual way.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import binding, ir
from numba.core import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from ...core.kernel_cache import AnnouncingCompiler

_OPERATORS = {range, len, *filter(callable, vars(operator).values())}


class _HelperLibrary(JITCodeLibrary):
    """A helper's code, which can be linked into another's but not run."""

    def _optimize_final_module(self) -> None:
        self._shared_module = code = self._final_module
        for function in code.functions:
            if not function.is_declaration and function.linkage.name == "external":
                function.linkage = "linkonce_odr"  # so that many callers may bring it
        # All that is left to load is the pointers that numba sets, one to a function.
        stub = ir.Module()
        stub.triple = code.triple
        for variable in code.global_variables:
            if variable.linkage.name == "common":
                pointer = ir.GlobalVariable(stub, ir.IntType(64), variable.name)
                pointer.linkage, pointer.initializer = "common", ir.IntType(64)(0)
        self._final_module = binding.parse_assembly(str(stub))


class _RolledLibrary(_HelperLibrary):
    """A helper whose loops are so short that LLVM's tricks would only slow them.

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


class _EntryLibrary(JITCodeLibrary):
    """An entry point's code. What unpacks its many arrays is not worth optimizing."""

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if function.blocks and function.name.startswith("_ZN7cpython"):
                function.attributes.update({"noinline", "optnone"})
        super().add_ir_module(module)


@contextmanager
def _remembering_operators() -> Iterator[None]:
    """Type each operator once for each kind of operand; numba tries dozens of ways.

    numba's lock is held meanwhile, so nothing else is being compiled.
    """
    resolve, signatures = types.Function.get_call_type, {}

    def remembered(function: Any, context: Any, operands: Any, keywords: Any) -> Any:
        if function.typing_key not in _OPERATORS:
            return resolve(function, context, operands, keywords)
        key = function, *operands
        if key not in signatures:
            signatures[key] = resolve(function, context, operands, keywords)
        return signatures[key]

    types.Function.get_call_type = remembered  # type: ignore[assignment]
    try:
        yield
    finally:
        types.Function.get_call_type = resolve  # type: ignore[method-assign]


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


class EntryCompiler(AnnouncingCompiler):
    """numba's compiler, for a function that Python calls with many arrays."""

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        codegen = self.state.targetctx.codegen()
        self.state.library = _EntryLibrary(codegen, func.__qualname__)
        self.state.library.enable_object_caching()
        with _remembering_operators():
            return super().compile_extra(func)
