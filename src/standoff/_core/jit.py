"""How our loops are compiled, and the few machine operations that they need.

No kernel uses `fastmath`. Sums go through `add`, which lets the compiler choose their order and
nothing else; every error bound here holds for any order.
"""

import ctypes
import hashlib
import inspect
import re
import sys
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

from llvmlite import binding, ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from standoff._core.late_linking import LateCompiler

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Without Numba's runtime a kernel cannot allocate, and pays for no reference counts.
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "no_rewrites": True,
}


def kernel(function: _Function) -> _Function:
    """Compile a function that only other compiled functions call."""
    compiled = njit(function, no_cpython_wrapper=True, pipeline_class=LateCompiler, **_OPTIONS)
    # Numba would compile it again for each constant argument, and for a counter's first value.
    typed = compiled.get_call_template
    compiled.get_call_template = lambda given, named: typed([*map(types.unliteral, given)], named)
    return cast(_Function, compiled)


def shared_kernel(function: _Function) -> _Function:
    """Let kernels call a small function of numbers, which stays plain Python for other callers."""
    return cast(_Function, register_jitable(error_model="numpy", _nrt=False)(function))


def entry(function: _Function) -> _Function:
    """Compile a function that Python calls, and keep the machine code on disk where it can."""
    # Numba notices a change to this function's own file only, and names its cache after the
    # function. With the digest in that name, a change to any kernel that it calls is a miss too.
    function.__qualname__ += "_" + _digest_of_kernels(function.__module__)
    compiled = njit(function, **_OPTIONS)
    try:
        compiled.enable_caching()
    except RuntimeError:  # Numba finds no folder that it may write to
        _warn_of_no_cache()
    return cast(_Function, compiled)


@cache
def _warn_of_no_cache() -> None:
    warnings.warn(
        "Neither standoff's folder nor your home is writable, so every run compiles its solver "
        "again, for up to a minute. To keep it, set NUMBA_CACHE_DIR to a writable folder.",
        stacklevel=2,
    )


@cache
def _digest_of_kernels(module: str) -> str:
    """Digest a module and all the compiled ones that it imports, at any depth."""
    reached = [module]
    for name in reached:
        imports = re.findall(r"^from (standoff\.\S+) import", _compiled_source(name), re.MULTILINE)
        reached += [other for other in imports if other not in reached]
    return hashlib.sha256("".join(map(_compiled_source, reached)).encode()).hexdigest()[:12]


@cache
def _compiled_source(module: str) -> str:
    text = inspect.getsource(sys.modules[module])
    # A kernel freezes the constants that it imports, so a family counts as a whole.
    is_compiled = re.search(r"_core\.(jit|structs)|numba", text) or "._families." in module
    return text if is_compiled else ""


@intrinsic
def add(_: Any, total: Any, term: Any) -> Any:
    """Return `total + term`, as one step of a sum that may run in any order."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(*arguments, flags=("reassoc", "nsz"))

    return total(total, total), emit


def _extreme(comparison: str) -> Any:
    def typer(_: Any, best: Any, other: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            better = builder.fcmp_ordered(comparison, *arguments, flags=("nnan", "nsz"))
            return builder.select(better, *arguments, flags=("nnan", "nsz"))

        return best(best, best), emit

    return intrinsic(typer)


# Unlike `max` and `min`, these run on vector registers. Neither argument may be NaN.
larger, smaller = _extreme(">"), _extreme("<")

# The clock of `time.perf_counter`, which needs no lock. It has two names and two signatures.
_CLOCK_FILLS_ARGUMENT = sys.version_info >= (3, 13)
_CLOCK = "PyTime_PerfCounterRaw" if _CLOCK_FILLS_ARGUMENT else "_PyTime_GetPerfCounter"
binding.add_symbol("standoff_clock", ctypes.cast(ctypes.pythonapi[_CLOCK], ctypes.c_void_p).value)


@intrinsic
def now(_: Any) -> Any:
    """Return seconds since some fixed moment."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        ticks = ir.IntType(64)
        slots = [cgutils.alloca_once(builder, ticks)] * _CLOCK_FILLS_ARGUMENT
        shape = ir.FunctionType(ir.IntType(32) if slots else ticks, [s.type for s in slots])
        clock = cgutils.get_or_insert_function(builder.module, shape, "standoff_clock")
        returned = builder.call(clock, slots)
        nanoseconds = builder.load(slots[0]) if slots else returned
        return builder.fmul(builder.sitofp(nanoseconds, ir.DoubleType()), ir.DoubleType()(1e-9))

    return types.float64(), emit
