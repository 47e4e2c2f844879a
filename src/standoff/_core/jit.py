"""How our loops are compiled, and the few machine operations that they need.

No kernel uses `fastmath`. Sums go through `add`, which lets the compiler choose their order and
nothing else; every error bound here holds for any order.
"""

import ctypes
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from standoff._core.compiling.dispatch import Entry, Kernel

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile a function that only other compiled functions call."""
    return cast(_Function, Kernel(function))


def shared_kernel(function: _Function) -> _Function:
    """Let kernels call a small function of numbers, which stays plain Python for other callers."""
    vars(function)["_numba_type_"] = Kernel(function)._numba_type_
    return function


def entry(function: _Function) -> _Function:
    """Compile a function that Python calls, and keep the machine code on disk where it can."""
    return cast(_Function, Entry(function))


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
