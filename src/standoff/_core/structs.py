"""Groups of arrays and numbers that kernels share through one pointer.

Numba passes a tuple by value, field by field, and cannot assign to it. For a search with dozens of
arrays that is slow to call and slower to compile. Python builds a `struct`; the entry kernel calls
`pointer_to` on it once; the kernels below read and assign its fields like attributes.
"""

import zlib
from collections import namedtuple
from typing import Any, TypeVar, cast, dataclass_transform

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, models, register_model

_Struct = TypeVar("_Struct")


@dataclass_transform()
def struct(declared: type[_Struct]) -> type[_Struct]:
    """Turn a class of annotated fields into a named tuple that `pointer_to` accepts."""
    fields = declared.__annotations__
    defaults = [getattr(declared, name) for name in fields if hasattr(declared, name)]
    made: Any = namedtuple(declared.__name__, fields, defaults=defaults, module=declared.__module__)  # type: ignore[misc]
    made.__doc__ = declared.__doc__
    return cast(type[_Struct], made)


def read_only(values: Any, dtype: Any = np.float64) -> np.ndarray:
    """Return a C-ordered view that cannot be written to, so that a kernel meets one type."""
    view = np.require(values, dtype, ["C", "A", "E"]).view()
    view.flags.writeable = False
    return view


class _Pointer(types.Type):
    def __init__(self, target: Any) -> None:
        self.target = target
        # Types are compared by name, and very often. Comparing dozens of fields would be slow.
        fields = zlib.crc32(target.name.encode())
        super().__init__(f"pointer({target.instance_class.__name__}, {fields:x})")


@register_model(_Pointer)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pointer: _Pointer) -> None:
        address = manager.lookup(pointer.target).get_value_type().as_pointer()
        super().__init__(manager, pointer, address)


@infer_getattr
class _Fields(AttributeTemplate):
    key = _Pointer

    def generic_resolve(self, pointer: _Pointer, name: str) -> Any:
        field = pointer.target[pointer.target.fields.index(name)]
        return _Pointer(field) if isinstance(field, types.BaseNamedTuple) else field


@lower_getattr_generic(_Pointer)
def _read(context: Any, builder: Any, pointer: _Pointer, value: Any, name: str) -> Any:
    position = pointer.target.fields.index(name)
    address = cgutils.gep_inbounds(builder, value, 0, position)
    nested = isinstance(pointer.target[position], types.BaseNamedTuple)
    return address if nested else builder.load(address)


@lower_setattr_generic(_Pointer)
def _assign(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    target = signature.args[0].target
    position = target.fields.index(name)
    value = context.cast(builder, arguments[1], signature.args[1], target[position])
    builder.store(value, cgutils.gep_inbounds(builder, arguments[0], 0, position))


@intrinsic
def pointer_to(_: Any, fields: Any) -> Any:
    """Copy a struct to the stack. Assignments last until the calling kernel returns."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once_value(builder, arguments[0])

    return _Pointer(fields)(fields), emit
