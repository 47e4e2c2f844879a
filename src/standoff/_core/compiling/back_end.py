"""From LLVM code to object files, on all cores.

A kernel that is too long to be inlined is optimised once, alone, while the front end goes on with
the next. Short kernels are copied into each object file that calls them.
"""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from ctypes import string_at
from typing import Any

from llvmlite import binding
from llvmlite.binding import ffi
from numba.core import config
from numba.core.llvm_bindings import create_pass_builder
from numba.core.registry import cpu_target

NO_ADDRESSES = (
    "A kernel's code is kept for other processes, so it cannot hold an address in this one. "
    "Pass an array that is strided, or over 1 MB, as an argument."
)

_pool: ThreadPoolExecutor  # while an entry is built, which is under Numba's lock


class Unit:
    """One function's LLVM code. To Numba, it passes for the library that the function goes in."""

    def __init__(self, name: str) -> None:
        self.name, self.text = name, ""
        self.codegen = cpu_target.target_context.codegen()
        self.callees: dict[Any, None] = {}  # units, and the libraries of Numba's own functions
        self.is_inlined = self.is_optimised = True
        self.object_file: Future[bytes] | None = None

    def create_ir_module(self, name: str) -> Any:
        return self.codegen._create_empty_module(name)

    def add_ir_module(self, module: Any) -> None:
        self.text = str(module)

    def add_linking_library(self, callee: Any) -> None:
        if not isinstance(callee, Unit) and callee.has_dynamic_globals:
            raise TypeError(NO_ADDRESSES)
        self.callees[callee] = None

    def start(self) -> Future[bytes]:
        """Have its object file made, unless that has been done."""
        if self.object_file is None or self.object_file.cancelled():
            self.object_file = _pool.submit(_object_file, *_prepared(self))
        return self.object_file


@contextmanager
def threads() -> Iterator[None]:
    global _pool
    _pool = ThreadPoolExecutor(config.NUMBA_DEFAULT_NUM_THREADS, "standoff-compiler")
    try:
        yield
    finally:
        _pool.shutdown(cancel_futures=True)


def object_files(root: Unit) -> list[bytes]:
    units = _callees_first(root, {}, with_all=True)
    started = [unit.start() for unit in units if _stands_alone(unit)]
    return [future.result() for future in started]


def new_target_machine(level: int = 0) -> Any:
    options = {"opt": level}
    cpu_target.target_context.codegen()._customize_tm_options(options)
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(**options)


def _stands_alone(unit: Any) -> bool:
    return isinstance(unit, Unit) and not unit.is_inlined


def _callees_first(unit: Any, order: dict[Any, None], with_all: bool) -> dict[Any, None]:
    for callee in getattr(unit, "callees", ()):
        if callee not in order and (with_all or not _stands_alone(callee)):
            _callees_first(callee, order, with_all)
    order[unit] = None
    return order


def _prepared(unit: Unit) -> tuple[Any, ...]:
    """Link a unit with what it may inline, in an LLVM context that no other thread uses."""
    context = binding.create_context()
    # The linker skips what nothing refers to yet, so callers go before their callees.
    module, *callees = (
        binding.parse_assembly(own.text, context)
        if isinstance(own, Unit)
        else binding.parse_bitcode(own._get_module_for_linking().as_bitcode(), context)
        for own in reversed(_callees_first(unit, {}, with_all=False))
    )
    for callee in callees:
        module.link_in(callee)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != unit.name:
            value.linkage = "internal"
    module.verify()
    level = config.OPT if unit.is_optimised else 0
    machine = new_target_machine(level)
    builder = create_pass_builder(machine, level, config.LOOP_VECTORIZE, config.SLP_VECTORIZE)
    return module, machine, builder, builder.getModulePassManager()


def _object_file(module: Any, machine: Any, builder: Any, passes: Any) -> bytes:
    # llvmlite lets one thread at a time into LLVM, which needs that only within one context.
    ffi.lib.LLVMPY_RunNewModulePassManager._cfn(passes, module, builder)
    with ffi.OutputString() as error:
        buffer = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)
        if not buffer:
            raise RuntimeError(str(error))
    code = string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    module.close()
    return code
