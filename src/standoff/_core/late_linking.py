"""A Numba pipeline that turns inner kernels into machine code once, inside their entry.

Numba links each function's callees into it, then optimises and compiles the lot. A search that is
ten calls deep has its innermost loops compiled dozens of times, which takes minutes. This pipeline
hands each inner kernel up as plain LLVM code. It leans on Numba's internals, so pyproject.toml
allows only the releases that it has been tested with.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Unfinished(JITCodeLibrary):
    """One kernel's code, neither optimised nor linked with its callees."""

    _linking_libraries: list[Any]

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self.callees, self._linking_libraries = dict.fromkeys(self._linking_libraries), []
        self.code = self._final_module.clone()
        for own, copy in zip(self._final_module.functions, self.code.functions, strict=True):
            if not own.is_declaration and own.linkage.name in ("external", "linkonce_odr"):
                own.linkage = "available_externally"  # the code generator passes these over
                copy.linkage = "linkonce_odr"
        # Numba still wants to find the kernel's global variables in the running program.
        self._codegen._add_module(self._final_module)
        self._finalize_specific()
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        self._ensure_finalized()
        module = self.code.clone()
        # The linker skips what nothing refers to yet, so callers go before their callees.
        for library in reversed(list(_callees_first(self, {}))[:-1]):
            own = isinstance(library, _Unfinished)
            module.link_in(library.code if own else library._get_module_for_linking(), True)
        return module


def _callees_first(library: Any, order: dict[Any, None]) -> dict[Any, None]:
    if library not in order:
        for callee in getattr(library, "callees", ()):
            _callees_first(callee, order)
        order[library] = None
    return order


class LateCompiler(Compiler):
    def define_pipelines(self) -> Any:
        name = self.state.func_id.func_qualname
        self.state.library = _Unfinished(self.state.targetctx.codegen(), name)
        return super().define_pipelines()
