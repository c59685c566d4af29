"""A *quad* is four floats that the processor works on at once.

LLVM's own vector loops pay off only when they are long, and the kernel's are short. A
quad has a float's arithmetic, and a float that meets one stands for four of itself.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model

from .bare import Bare, assemble, parts

WIDTH = 4
Quad = Any

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(64), WIDTH)
# A float's layout. From `_UNITS` to twice that, its last bit counts units.
_MANTISSA, _BIAS = 52, 1023
_UNITS = 2.0**_MANTISSA
_LANES = [ir.IntType(32)(lane) for lane in range(WIDTH)]


class _QuadType(types.Type):
    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Float) else None


_QUAD, _FLOAT = _QuadType("quad"), types.float64


@register_model(_QuadType)
class _Vector(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


@lower_cast(types.Number, _QuadType)
def _repeat(context: Any, builder: Any, kind: Any, to: Any, value: Any) -> Any:
    value, empty = context.cast(builder, value, kind, _FLOAT), _VECTOR(ir.Undefined)
    vector = builder.insert_element(empty, value, _LANES[0])
    return builder.shuffle_vector(
        vector, empty, ir.VectorType(_LANES[0].type, WIDTH)(0)
    )


def _define(function: Any, build: Any, signature: Any, of_floats: Any = None) -> None:
    """Let compiled code call `function`, as `build` writes it with LLVM's builder.

    `of_floats` is its signature where no argument is a quad.
    """

    class Typing(AbstractTemplate):
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return signature if _QUAD in arguments else of_floats

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return build(builder, *arguments)

    infer_global(function, types.Function(Typing))
    for each in {signature, of_floats} - {None}:
        lower_builtin(function, *each.args)(generate)


def _operation(signature: Any, of_floats: Any = None) -> Callable[[Any], Any]:
    """Define a new function, whose callers leave out the builder."""

    def decorate(build: Any) -> Any:
        _define(build, build, signature, of_floats or signature)
        return build

    return decorate


_define(operator.neg, ir.IRBuilder.fneg, _QUAD(_QUAD))
for _pure, _in_place, _instruction in (
    (operator.add, operator.iadd, ir.IRBuilder.fadd),
    (operator.sub, operator.isub, ir.IRBuilder.fsub),
    (operator.mul, operator.imul, ir.IRBuilder.fmul),
    (operator.truediv, operator.itruediv, ir.IRBuilder.fdiv),
):
    _define(_pure, _instruction, _QUAD(_QUAD, _QUAD))
    _define(_in_place, _instruction, _QUAD(_QUAD, _QUAD))


@_operation(_QUAD(_QUAD))
def repeat(builder: Any, value: Any) -> Quad:
    """Return the quad of one float, four times."""
    return value


@_operation(_FLOAT(_QUAD))
def first(builder: Any, quad: Quad) -> Any:
    """Return a quad's first float."""
    return builder.extract_element(quad, _LANES[0])


@_operation(_FLOAT(_QUAD))
def total(builder: Any, quad: Quad) -> Any:
    """Return the sum of a quad's floats."""
    a, b, c, d = (builder.extract_element(quad, lane) for lane in _LANES)
    return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))


@_operation(_QUAD(*[_QUAD] * 4), _FLOAT(*[_FLOAT] * 4))
def if_less(builder: Any, left: Quad, right: Quad, then: Quad, otherwise: Quad) -> Quad:
    """Return `then` where ``left < right``, and `otherwise` elsewhere."""
    return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)


@_operation(_QUAD(_QUAD), _FLOAT(_FLOAT))
def sqrt(builder: Any, x: Any) -> Any:
    """Return the square root, by one instruction where ``math.sqrt`` makes a call."""
    name = "llvm.sqrt.v4f64" if x.type == _VECTOR else "llvm.sqrt.f64"
    kind = ir.FunctionType(x.type, [x.type])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [x])


@_operation(_QUAD(_QUAD), _FLOAT(_FLOAT))
def two_to(builder: Any, whole: Any) -> Any:
    """Return 2 to the power of whole numbers, from -1022 to 1023."""
    kind = _BITS if whole.type == _VECTOR else _BITS.element
    bits = builder.bitcast(builder.fadd(whole, whole.type(_UNITS + _BIAS)), kind)
    return builder.bitcast(builder.shl(bits, kind(_MANTISSA)), whole.type)


@_operation(_QUAD(_QUAD))
def exponent(builder: Any, quad: Quad) -> Quad:
    """Return the base-2 logs of positive numbers, rounded down."""
    biased = builder.lshr(builder.bitcast(quad, _BITS), _BITS(_MANTISSA))
    bits = builder.or_(biased, builder.bitcast(_VECTOR(_UNITS), _BITS))
    return builder.fsub(builder.bitcast(bits, _VECTOR), _VECTOR(_UNITS + _BIAS))


def _quads(typing_context: Any, array: Any) -> Any:
    """View a contiguous array as quads, along its last axis."""
    kind = Bare(_QUAD, array.ndim)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, (*shape, length) = parts(context, builder, array, arguments[0])
        shape.append(builder.udiv(length, length.type(WIDTH)))
        return assemble(context, builder, kind, data, shape)

    return (kind(array), generate) if array.layout == "C" else None


quads: Any = intrinsic(_quads)
