"""Groups of arrays and numbers that kernels share through one pointer.

Numba passes a tuple by value, field by field, and cannot assign to it. For a search with dozens of
arrays that is slow to call and slower to compile. Python builds a `struct`; the entry kernel calls
`pointer_to` on it once; the kernels below read and assign its fields like attributes.
"""

import zlib
from collections import namedtuple
from functools import cache
from typing import Any, TypeVar, cast, dataclass_transform

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.cgutils import voidptr_t
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.registry import cpu_target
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
        fields = zlib.crc32(repr((target.name, target.fields)).encode())
        super().__init__(f"pointer({target.instance_class.__name__}, {fields:x})")


# A pointer to bytes, since LLVM's text would spell out every field at each use of a typed one.
register_model(_Pointer)(lambda manager, kind: models.PrimitiveModel(manager, kind, voidptr_t))


@cache
def _offsets(fields: Any) -> list[int]:
    context = cpu_target.target_context
    layout = context.get_value_type(fields)
    if isinstance(fields, types.NamedUniTuple):
        return [k * context.get_abi_sizeof(layout.element) for k in range(len(fields))]
    parsed = layout._get_ll_global_value_type(context.target_data)
    return [context.target_data.get_element_offset(parsed, k) for k in range(len(fields))]


def _address(
    context: Any, builder: Any, pointer: _Pointer, base: Any, name: str
) -> tuple[Any, Any]:
    """Return where a field is, and its type."""
    position = pointer.target.fields.index(name)
    address = cgutils.gep_inbounds(builder, base, _offsets(pointer.target)[position])
    field = pointer.target[position]
    if isinstance(field, types.BaseNamedTuple):
        return address, field
    return builder.bitcast(address, context.get_value_type(field).as_pointer()), field


@infer_getattr
class _Fields(AttributeTemplate):
    key = _Pointer

    def generic_resolve(self, pointer: _Pointer, name: str) -> Any:
        field = pointer.target[pointer.target.fields.index(name)]
        return _Pointer(field) if isinstance(field, types.BaseNamedTuple) else field


@lower_getattr_generic(_Pointer)
def _read(context: Any, builder: Any, pointer: _Pointer, value: Any, name: str) -> Any:
    address, field = _address(context, builder, pointer, value, name)
    return address if isinstance(field, types.BaseNamedTuple) else builder.load(address)


@lower_setattr_generic(_Pointer)
def _assign(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    address, field = _address(context, builder, signature.args[0], arguments[0], name)
    value = context.cast(builder, arguments[1], signature.args[1], field)
    builder.store(value, builder.bitcast(address, value.type.as_pointer()))


@intrinsic
def pointer_to(_: Any, fields: Any) -> Any:
    """Copy a struct to the stack. Assignments last until the calling kernel returns."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(cgutils.alloca_once_value(builder, arguments[0]), voidptr_t)

    return _Pointer(fields)(fields), emit
