"""Contiguous arrays whose whole-number indices never count from the end.

An index into one is a few instructions, where numba's own takes dozens for LLVM to
simplify, and leaves a test of its sign. Helpers see all the kernel's arrays this way.
"""

import operator
from functools import cache
from typing import Any

from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, models, register_model


class Bare(types.Array):
    """The type of such an array."""

    def __init__(self, dtype: Any, ndim: int) -> None:
        super().__init__(dtype, ndim, "C", name=f"bare({dtype}, {ndim}d)")

    def copy(
        self,
        dtype: Any = None,
        ndim: Any = None,
        layout: Any = None,
        readonly: Any = None,
    ) -> Any:
        """Return the type of a row or a stretch of rows."""
        if layout not in (None, "C") or readonly:
            return super().copy(dtype, ndim, layout, readonly)
        return Bare(dtype or self.dtype, self.ndim if ndim is None else ndim)


register_model(Bare)(models.ArrayModel)


def parts(context: Any, builder: Any, kind: Any, array: Any) -> tuple[Any, list[Any]]:
    """Return an array's pointer and shape."""
    model = context.data_model_manager[kind]
    shape = cgutils.unpack_tuple(builder, model.get(builder, array, "shape"))
    return model.get(builder, array, "data"), shape


@cache
def item_size(dtype: Any) -> int:
    """Return the bytes in an element of an array."""
    context = cpu_target.target_context
    return context.get_abi_sizeof(context.get_data_type(dtype))


def assemble(context: Any, builder: Any, kind: Bare, data: Any, shape: Any) -> Any:
    """Return the array with a pointer and a shape."""
    model, element = context.data_model_manager[kind], context.get_data_type(kind.dtype)
    strides = [context.get_constant(types.intp, item_size(kind.dtype))]
    count = shape[0]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
        count = builder.mul(count, length)
    array = context.get_constant_null(kind)
    for name, value in (
        ("nitems", count),
        ("itemsize", strides[-1]),
        ("data", builder.bitcast(data, element.as_pointer())),
        ("shape", cgutils.pack_array(builder, shape)),
        ("strides", cgutils.pack_array(builder, strides)),
    ):
        array = model.set(builder, array, value, name)
    return array


def _locate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Return the pointer that an index leads to, and the shape of what lies there."""
    data, shape = parts(context, builder, signature.args[0], arguments[0])
    kinds, indices = signature.args[1], arguments[1]
    if isinstance(kinds, types.Integer):
        kinds, indices = [kinds], [indices]
    else:
        indices = cgutils.unpack_tuple(builder, indices)
    offset = context.cast(builder, indices[0], kinds[0], types.intp)
    for axis in range(1, len(shape)):
        offset = builder.mul(offset, shape[axis])
        if axis < len(indices):
            index = context.cast(builder, indices[axis], kinds[axis], types.intp)
            offset = builder.add(offset, index)
    return builder.gep(data, [offset], inbounds=True), shape[len(indices) :]


_ALIGNMENT = 1  # a quad may start at any float


@lower_builtin(operator.getitem, Bare, types.Integer)
@lower_builtin(operator.getitem, Bare, types.BaseTuple)
def _get(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer, shape = _locate(context, builder, signature, arguments)
    if shape:
        return assemble(context, builder, signature.return_type, pointer, shape)
    return context.unpack_value(builder, signature.return_type, pointer, _ALIGNMENT)


@lower_builtin(operator.setitem, Bare, types.Integer, types.Any)
@lower_builtin(operator.setitem, Bare, types.BaseTuple, types.Any)
def _set(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer, shape = _locate(context, builder, signature, arguments)
    if shape:
        raise TypeError("A bare array is set one element at a time.")
    dtype = signature.args[0].dtype
    value = context.cast(builder, arguments[2], signature.args[2], dtype)
    context.pack_value(builder, dtype, value, pointer, _ALIGNMENT)
    return context.get_dummy_value()
