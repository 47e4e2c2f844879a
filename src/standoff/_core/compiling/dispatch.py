"""The objects that stand for compiled functions, and the loading of their machine code."""

import ctypes
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from llvmlite import binding
from numba import _dynfunc, types
from numba.core import config
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import OmittedArg
from numba.core.registry import CPUDispatcher
from numba.core.runtime import _nrt_python

from standoff._core.compiling import back_end, front_end
from standoff._core.compiling.cache import cached
from standoff._core.compiling.key import key_of, reached_from

# Numba's code wants a list for the Python objects that it uses. Ours uses none, and shares this.
_ENVIRONMENT = _dynfunc.Environment({})
_ENVIRONMENT_ADDRESS = ctypes.c_void_p(id(_ENVIRONMENT))


class Kernel(CPUDispatcher):
    """A function that other kernels call. It gets no machine code of its own."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, targetoptions={"nopython": True})
        vars(function)["compiled"] = self
        self._lowered_under = ""

    def forget_if_changed(self) -> None:
        """Drop LLVM code from before a constant or a callee was replaced, as by a reload.

        It would go into the next entry that is built, and stay on disk under a key for the new.
        """
        if (key := key_of(self.py_func, ())) != self._lowered_under:
            self.overloads.clear()
            self._lowered_under = key

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        # Numba would compile it again for each constant argument, and for a counter's first value.
        return super().get_call_template([*map(types.unliteral, arguments)], keywords)

    def compile(self, arguments: tuple[Any, ...]) -> Any:
        if arguments not in self.overloads:
            with self._compiling_counter:
                self.overloads[arguments] = front_end.lowered(self.py_func, arguments)
        return self.overloads[arguments]


class Entry(Kernel):
    """A kernel that Python calls too."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._loaded: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def _compile_for_args(self, *values: Any) -> Callable[..., Any]:
        """Numba calls this for arguments of types that it has not seen."""
        arguments = tuple(
            types.Omitted(value.value)
            if isinstance(value, OmittedArg)
            else self.typeof_pyval(value)
            for value in values
        )
        with global_compiler_lock:
            if arguments not in self._loaded:
                objects = cached(key_of(self.py_func, arguments), lambda: self._build(arguments))
                self._loaded[arguments] = call = _loaded(objects, self.py_func)
                self._insert([kind._code for kind in arguments], call, False)
        return self._loaded[arguments]

    def _build(self, arguments: tuple[Any, ...]) -> list[bytes]:
        with _without_collection(), back_end.threads():
            for function in reached_from(self.py_func):
                if kernel := vars(function).get("compiled"):
                    kernel.forget_if_changed()
            return back_end.object_files(front_end.wrapped(self.compile(arguments)))


@contextmanager
def _without_collection() -> Iterator[None]:
    """The compiler makes millions of objects, and the collector would walk the heap many times."""
    collects = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collects:
            gc.enable()


def _loaded(objects: list[bytes], function: Callable[..., Any]) -> Callable[..., Any]:
    """Link object files in an engine of their own, where no other kernel's names can clash."""
    _define_symbols()
    engine = binding.create_mcjit_compiler(
        binding.parse_assembly(f'target triple = "{binding.get_process_triple()}"'),
        back_end.new_target_machine(),
        config.USE_LLVMLITE_MEMORY_MANAGER,
    )
    for code in objects:
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address, module = engine.get_function_address(front_end.WRAPPER), sys.modules[__name__]
    engine.detach()  # a thread may still be running its code as Python exits
    call: Callable[..., Any] = _dynfunc.make_function(
        module, function.__name__, "", address, _ENVIRONMENT, None
    )
    return call


@cache
def _define_symbols() -> None:
    binding.add_symbol(front_end.ENVIRONMENT, ctypes.addressof(_ENVIRONMENT_ADDRESS))
    # The code that passes an exception on to Python refers to Numba's runtime.
    for name, address in _nrt_python.c_helpers.items():
        binding.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)
