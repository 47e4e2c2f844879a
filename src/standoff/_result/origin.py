"""How a result came about. A report shows it, and a run goes on from it."""

import platform
import sys
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from typing import Any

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


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass(frozen=True, kw_only=True)
class Source:
    """The files of a run on the command line. Each part is empty where it is not known."""

    model: str = ""
    model_sha256: str = ""
    data: str = ""
    data_sha256: str = ""
    columns: dict[str, Any] = field(default_factory=dict)  # the options that name the data's


@dataclass(frozen=True, eq=False, kw_only=True)
class Origin:
    model: str = ""  # in words
    date: str = ""  # of the latest run; empty in format 1
    source: Source = field(default_factory=Source)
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
    digest: str = ""  # of the model's form, bit for bit; only in a checkpoint
    waiting: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # rows left to do
    cut_short: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
