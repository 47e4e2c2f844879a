"""How a result came about. A report shows it, and a run goes on from it."""

import platform
import sys
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata

import numpy as np

FORMAT = 2
_LIBRARIES = {
    "numpy": "NumPy",
    "scipy": "SciPy",
    "pandas": "pandas",
    "sklearn": "scikit-learn",
    "numba": "Numba",
    "xgboost": "XGBoost",
    "lightgbm": "LightGBM",
    "torch": "PyTorch",
    "onnxruntime": "onnxruntime",
}


def library_versions() -> dict[str, str]:
    """Return our version, Python's, and those of the loaded libraries that a bound can rest on."""
    loaded = {name: sys.modules[key] for key, name in _LIBRARIES.items() if key in sys.modules}
    versions = {name: str(getattr(library, "__version__", "")) for name, library in loaded.items()}
    return {"standoff": _own_version(), "Python": platform.python_version(), **versions}


@cache
def _own_version() -> str:
    return metadata.version("standoff")


@dataclass(frozen=True, eq=False, kw_only=True)
class Origin:
    model: str = ""  # in words
    versions: dict[str, str] = field(default_factory=library_versions)
    # The options of the latest run.
    budget: float | None = None
    timeout: float = 0.0
    queries: int = 0
    seed: int = 0
    unsupported: str | None = None  # why nothing is proven
    is_regression: bool = False  # the scores are predictions, and `y` holds true values
    format: int = FORMAT  # whose meaning of a threat the run had
    # By column: the size of the least change to a value, infinite if there is none; and what it
    # costs to fill or blank a cell, NaN if none can be blank. Empty for texts, and in format 1.
    least_costs: np.ndarray = field(default_factory=lambda: np.empty(0))
    blank_costs: np.ndarray = field(default_factory=lambda: np.empty(0))
    # The positions of the columns that a proof tried only at their values in `X`.
    seen_only: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    digest: str = ""  # of the model's form, bit for bit; only in a checkpoint
    waiting: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # rows left to do
    cut_short: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
