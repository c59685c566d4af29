"""How the kernel is compiled, and the primitives that make it fast."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from ...core.tables import Floats
from .bare import Bare, assemble, item_size, parts
from .linking import HelperCompiler, VectorizingCompiler
from .quads import WIDTH, sqrt
from .records import MAX_STATES

# Helpers allocate nothing, and go without reference counts, which threads would
# contend for. They are cached as part of the entry points.
_HELPER: dict[str, Any] = {
    "_nrt": False,
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "pipeline_class": HelperCompiler,
}
helper = numba.njit(fastmath={"contract"}, forceinline=False, **_HELPER)
inlined = numba.njit(fastmath={"contract", "nsz"}, forceinline=True, **_HELPER)
_VECTORIZED: dict[str, Any] = _HELPER | {"pipeline_class": VectorizingCompiler}
vectorized = numba.njit(fastmath={"contract", "reassoc", "nsz"}, **_VECTORIZED)


def _on_stack(typing_context: Any, shape: Any) -> Any:
    """Reserve a vector or matrix on the stack; LLVM keeps a small one in registers."""
    kind = Bare(numba.float64, len(shape))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        double = context.get_data_type(numba.float64)
        room = cgutils.alloca_once(builder, double, size=MAX_STATES ** len(shape))
        room.align = 8 * WIDTH
        sizes = cgutils.unpack_tuple(builder, arguments[0])
        return assemble(context, builder, kind, room, sizes)

    return kind(shape), generate


on_stack: Any = intrinsic(_on_stack)


def _clear(typing_context: Any, array: Any, rows: Any) -> Any:
    """Set the first rows of a contiguous array to zero, with no loop to compile."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, shape = parts(context, builder, array, arguments[0])
        size = arguments[1].type(item_size(array.dtype))
        for length in (arguments[1], *shape[1:]):
            size = builder.mul(size, length)
        cgutils.memset(builder, data, size, 0)

    return (numba.void(array, numba.intp), generate) if array.layout == "C" else None


clear: Any = intrinsic(_clear)


def _rarely(typing_context: Any, condition: Any) -> Any:
    """Return a condition that seldom holds, so that no registers are saved for it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bit = arguments[0].type
        kind = ir.FunctionType(bit, [bit, bit])
        expect = cgutils.get_or_insert_function(builder.module, kind, "llvm.expect.i1")
        return builder.call(expect, [arguments[0], bit(0)])

    return numba.boolean(numba.boolean), generate


rarely: Any = intrinsic(_rarely)


@vectorized
def add(out: Floats, weight: float, values: Floats) -> None:
    """Add a multiple of `values` to `out`."""
    if weight != 0:
        for i in range(len(out)):
            out[i] += weight * values[i]


@vectorized
def fill(out: Floats, weight: float, values: Floats) -> None:
    """Set `out` to a multiple of `values`."""
    for i in range(len(out)):
        out[i] = weight * values[i]


@vectorized
def dot(left: Floats, right: Floats) -> float:
    """Return the inner product, over the length of `left`."""
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@helper
def square_root(cov: Floats, root: Floats) -> None:
    """Set `root` to the Cholesky factor of a covariance that may be singular."""
    clear(root, len(cov))
    for j in range(len(cov)):
        inverse = 0.0
        for i in range(j, len(cov)):
            total = cov[i, j]
            for k in range(j):
                total -= root[i, k] * root[j, k]
            if i == j:
                if not total > 1e-13 * cov[j, j]:
                    break
                inverse = 1 / sqrt(total)
            root[i, j] = total * inverse
