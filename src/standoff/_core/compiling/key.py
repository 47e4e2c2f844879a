"""The name of a kernel's machine code: a digest of everything that decides it, and nothing else.

That is the bytecode of each function that it can reach, the values of the constants that these
read, the types of its arguments, the compiler and the processor. Paths, times, comments and line
numbers do not count, so environments share a cache, and an edit recompiles only what it changes.
"""

import hashlib
import sys
from collections.abc import Callable, Iterator
from dis import opmap
from enum import Enum
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba import types
from numba.core import config
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.registry import cpu_target

# Their versions stand for what is in them.
_LIBRARIES = {"llvmlite", "numba", "numpy", *sys.stdlib_module_names}
_SETTINGS = "BOUNDSCHECK", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE", "USING_SVML"
_LOAD_GLOBAL = opmap["LOAD_GLOBAL"]


def key_of(function: Callable[..., Any], arguments: tuple[Any, ...]) -> str:
    parts = [_platform(), _COMPILER, *map(_described_type, arguments), *_described(function, {})]
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def reached_from(function: Callable[..., Any]) -> list[FunctionType]:
    """Return the functions whose code goes into this one's key."""
    seen: dict[Any, int] = {}
    list(_described(function, seen))
    return list(seen)


def _platform() -> str:
    python = sys.implementation.cache_tag, EXTENSION_SUFFIXES[0]  # which tells its builds apart
    versions = *python, numba.__version__, llvmlite.__version__, np.__version__
    settings = [getattr(config, name, None) for name in _SETTINGS]
    return repr((versions, settings, cpu_target.target_context.codegen().magic_tuple()))


@cache
def _source(module: str) -> str:
    spec: Any = find_spec(module)
    return hashlib.sha256(spec.loader.get_data(spec.origin)).hexdigest()


# Read at once, since the files may be replaced while this process runs.
_COMPILER = [
    *(_source(f"{__package__}.{name}") for name in ("back_end", "cache", "dispatch", "front_end")),
    _source("standoff._core.structs"),
]


def _described_type(kind: Any) -> str:
    """A struct's type is named without its fields, whose order the code depends on."""
    if isinstance(kind, types.BaseTuple):
        return repr((getattr(kind, "fields", ()), [*map(_described_type, kind)]))
    if isinstance(kind, types.Dispatcher):  # its name leaves out its code
        raise TypeError(f"An entry takes arrays, numbers and tuples of them, and not {kind}.")
    return str(kind)


def _described(value: Any, seen: dict[Any, int], names: tuple[str, ...] = ()) -> Iterator[Any]:
    """Yield plain values that determine this one. Of a module, only these `names` are read."""
    yield type(value).__name__
    if isinstance(value, Dispatcher):
        yield sorted(value.targetoptions.items())
        yield from _described(value.py_func, seen)
    elif isinstance(value, _Intrinsic):
        # The types that it works on are registered beside it, and no function refers to that.
        yield _source(value._defn.__module__)
        yield from _described(value._defn, seen)
    elif isinstance(value, FunctionType | type) and _is_of_library(value.__module__):
        yield value.__module__, value.__qualname__
    elif isinstance(value, FunctionType):
        yield from _described_function(value, seen)
    elif isinstance(value, ModuleType):
        yield value.__name__
        if not _is_of_library(value.__name__):
            others = tuple(name for name in names if getattr(value, name, value) is not value)
            for name in others:
                inner = tuple(other for other in names if other != name)
                yield name
                yield from _described(getattr(value, name), seen, inner)
    elif isinstance(value, type):
        yield getattr(value, "_fields", None)
        members = [member.value for member in value] if issubclass(value, Enum) else ()
        yield from _described((*members, *getattr(value, "_field_defaults", {}).values()), seen)
        yield list(getattr(value, "__members__", ()))
    elif isinstance(value, tuple | list):
        yield getattr(value, "_fields", len(value))
        for part in value:
            yield from _described(part, seen)
    elif isinstance(value, np.ndarray | np.generic):
        yield repr(value.dtype), value.shape, value.strides, value.tobytes()
    elif isinstance(value, frozenset):
        yield sorted(map(repr, value))
    else:
        yield repr(value), getattr(value, "__module__", None)  # math and operator each have a pow


def _described_function(function: FunctionType, seen: dict[Any, int]) -> Iterator[Any]:
    if function in seen:
        yield seen[function]
        return
    seen[function] = len(seen)
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    defaults = function.__defaults__, *(function.__kwdefaults__ or {}).items()
    yield from _described(defaults, seen)
    for code in _with_nested(function.__code__):
        yield code.co_code, code.co_exceptiontable, code.co_names, code.co_varnames
        yield code.co_argcount, code.co_kwonlyargcount, code.co_flags
        constants = [
            None if value is function.__doc__ or isinstance(value, CodeType) else value
            for value in code.co_consts
        ]
        read = [function.__globals__.get(name) for name in _global_names(code)]
        for value in (*constants, *cells, *read):
            yield from _described(value, seen, code.co_names)


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _global_names(code: CodeType) -> list[str]:
    """Return the globals that the code reads. `dis` would take longer than loading the kernel."""
    if len(code.co_names) > 128:  # their numbers no longer fit in one byte
        return list(code.co_names)
    steps = zip(code.co_code[::2], code.co_code[1::2], strict=True)
    return sorted({code.co_names[number >> 1] for step, number in steps if step == _LOAD_GLOBAL})


def _is_of_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES
