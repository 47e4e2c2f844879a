"""From a kernel's Python to machine code in this process, by way of a cache on disk.

Numba's own route optimises each function together with copies of all that it calls, on one core,
and loading its cache sets up the whole compiler. This one keeps Numba's types and semantics, and
drives its stages itself. It leans on Numba's internals, so pyproject.toml allows only the releases
that it has been tested with.

Start at dispatch.py. It names a kernel by key.py, and looks for it in cache.py. On a miss,
front_end.py turns each kernel into LLVM code, and back_end.py turns that into object files.
"""

import numba

from standoff._core.errors import StandoffError

NUMBA = "0.68"  # with any third number, as in pyproject.toml

# pip only warns when a later command replaces a library that another package has capped.
if not numba.__version__.startswith(f"{NUMBA}."):
    raise StandoffError(
        f"standoff compiles its solvers with Numba {NUMBA}, but {numba.__version__} is installed. "
        f'Run: pip install "numba=={NUMBA}.*"'
    )
