"""Pass a named tuple of arrays as one pointer.

numba passes it as its hundreds of pointers and sizes, and copies them all to read one.
That is slow to run, and takes most of the time to compile.
"""

import operator
from typing import Any

from numba.core import cgutils, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    type_callable,
)

from .bare import Bare


class _Reference(types.Type):
    """A pointer to a tuple, which reads as the tuple does."""

    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"reference to {target}")

    @property
    def mangling_args(self) -> tuple[str, tuple[int]]:
        """A short name for symbols."""
        return "Reference", (self._code,)  # type: ignore[attr-defined]

    def member(self, position: int) -> Any:
        """Return the type of a member. A tuple within is a reference too."""
        kind = self.target[position]
        if isinstance(kind, types.Array) and kind.layout == "C":
            return Bare(kind.dtype, kind.ndim)
        return _Reference(kind) if isinstance(kind, types.BaseTuple) else kind


@register_model(_Reference)
class _Pointer(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Reference) -> None:
        target = manager.lookup(kind.target).get_value_type()
        super().__init__(manager, kind, target.as_pointer())

    def from_argument(self, builder: Any, value: Any) -> Any:
        value.add_attribute("noalias")  # tuples never change, so loops read them once
        return value


def _read(builder: Any, pointer: Any, position: Any, kind: Any) -> Any:
    member = cgutils.gep_inbounds(builder, pointer, 0, position)
    return member if isinstance(kind, _Reference) else builder.load(member)


@infer_getattr
class _Fields(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, kind: _Reference, name: str) -> Any:  # type: ignore[override]
        return kind.member(kind.target.fields.index(name))


@lower_getattr_generic(_Reference)
def _field(context: Any, builder: Any, kind: Any, pointer: Any, name: str) -> Any:
    position = kind.target.fields.index(name)
    return _read(builder, pointer, position, kind.member(position))


@type_callable(operator.getitem)
def _type_of_item(context: Any) -> Any:
    return lambda kind, index: kind.member(0) if isinstance(kind, _Reference) else None


@lower_builtin(operator.getitem, _Reference, types.Integer)
def _item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _read(builder, arguments[0], arguments[1], signature.return_type)


def _refer(typing_context: Any, target: Any) -> Any:
    """Return a reference to a tuple, for helpers to use until the caller returns."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once_value(builder, arguments[0])

    return _Reference(target)(target), generate


refer: Any = intrinsic(_refer)
