"""How the kernel is compiled, and the primitives that make it fast."""

import math
from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from ...core.tables import Floats
from .linking import HelperCompiler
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
helper = numba.njit(fastmath={"contract"}, **_HELPER)
inlined = numba.njit(fastmath={"contract", "nsz"}, forceinline=True, **_HELPER)
# For a part that only calls others: compiled apart, it would optimize them all again.
spliced = numba.njit(inline="always", **_HELPER)
vectorized = numba.njit(fastmath={"contract", "reassoc", "nsz"}, **_HELPER)


def _on_stack(typing_context: Any, shape: Any) -> Any:
    """Reserve a vector or matrix on the stack; LLVM keeps a small one in registers."""
    kind = numba.types.Array(numba.float64, len(shape), "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        double = context.get_data_type(numba.float64)
        sizes = cgutils.unpack_tuple(builder, arguments[0])
        item = context.get_constant(numba.intp, 8)
        array = context.make_array(kind)(context, builder)
        context.populate_array(
            array,
            data=cgutils.alloca_once(builder, double, size=MAX_STATES ** len(shape)),
            shape=sizes,
            strides=[*(builder.mul(size, item) for size in sizes[1:]), item],
            itemsize=item,
            meminfo=None,
        )
        return array._getvalue()

    return kind(shape), generate


on_stack: Any = intrinsic(_on_stack)


def _clear(typing_context: Any, array: Any, rows: Any) -> Any:
    """Set the first rows of a contiguous array to zero, with no loop to compile."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        parts = context.make_array(array)(context, builder, arguments[0])
        size = arguments[1]
        for length in (*cgutils.unpack_tuple(builder, parts.shape)[1:], parts.itemsize):
            size = builder.mul(size, length)
        cgutils.memset(builder, parts.data, size, 0)

    return (numba.void(array, numba.intp), generate) if array.layout == "C" else None


clear: Any = intrinsic(_clear)


@inlined
def exp(x: float) -> float:
    """Return exp(x) to 1e-14, in a form that vectorizes where libm's does not."""
    x = min(max(x, -700.0), 700.0)
    whole = np.floor(x * 1.4426950408889634 + 0.5)
    x -= whole * 0.6931471805599453
    high = 1 / 40320 + x * (1 / 362880 + x * (1 / 3628800 + x * (1 / 39916800)))
    middle = 1 / 24 + x * (1 / 120 + x * (1 / 720 + x * (1 / 5040 + x * high)))
    power = np.int64((np.int32(whole) + 1023) << 52).view(np.float64)
    return power * (1 + x * (1 + x * (0.5 + x * (1 / 6 + x * middle))))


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
    for j in range(len(cov)):
        for i in range(len(cov)):
            total = cov[i, j]
            for k in range(j):
                total -= root[i, k] * root[j, k]
            if i == j:
                root[j, j] = math.sqrt(total) if total > 1e-13 * cov[j, j] else 0.0
            else:
                root[i, j] = total / root[j, j] if i > j and root[j, j] > 0 else 0.0
