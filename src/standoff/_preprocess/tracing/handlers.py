"""Whether the code that is being traced would catch an error that was raised here."""

import dis
import inspect
import sys
from functools import lru_cache
from itertools import pairwise
from types import CodeType

LIBRARIES = {"numpy", "pandas", "scipy", "sklearn", *sys.stdlib_module_names} - {"__main__"}
_TRACER = "standoff._preprocess.tracing.trace", "_run"


def is_handled() -> bool:
    """Look at each of the user's frames, up to the one that started the trace."""
    frame = inspect.currentframe()
    while frame is not None:
        module = frame.f_globals.get("__name__") or ""
        if (module, frame.f_code.co_name) == _TRACER:
            break
        is_users = module.partition(".")[0] not in LIBRARIES and not module.startswith("standoff.")
        if is_users and _is_in_try(frame.f_code, frame.f_lasti):
            return True
        frame = frame.f_back
    return False


@lru_cache(256)
def _is_in_try(code: CodeType, offset: int) -> bool:
    """Follow the handlers outward. That of a `with` passes an error on, unless it suppresses."""
    bytecode, suppresses = dis.Bytecode(code), "suppress" in code.co_names
    catching = {
        first.offset
        for first, second in pairwise(bytecode)
        if first.opname == "PUSH_EXC_INFO" and (suppresses or second.opname != "WITH_EXCEPT_START")
    }
    entries = bytecode.exception_entries  # type: ignore[attr-defined]
    for _ in entries:
        offset = next((entry.target for entry in entries if entry.start <= offset < entry.end), -1)
        if offset in catching:
            return True
    return False
