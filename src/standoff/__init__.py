"""How small a change flips this prediction? A proven lower bound and a confirmed witness."""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from standoff import forms, testing
    from standoff._core.errors import StandoffError
    from standoff._core.kl_neighbors import KLNeighborsClassifier
    from standoff._core.partition_ensemble import PartitionEnsemble
    from standoff._core.registry import register
    from standoff._core.threat import Threat
    from standoff._io.results import load, save
    from standoff._io.synonyms import load_synonyms
    from standoff._report.page import report
    from standoff._result.comparison import compare
    from standoff._result.result import Result
    from standoff._run.check import check
    from standoff._run.measure import measure
    from standoff._run.smoothing.model import smooth
    from standoff._studies.degrading.degrade import degrade
    from standoff._studies.extraction.extract import extract
    from standoff._studies.hardening.harden import harden
    from standoff._studies.inspection.inspect import inspect
    from standoff._studies.poisoning.poison import poison
    from standoff._studies.sanitize import sanitize

__all__ = [
    "KLNeighborsClassifier",
    "PartitionEnsemble",
    "Result",
    "StandoffError",
    "Threat",
    "check",
    "compare",
    "degrade",
    "extract",
    "forms",
    "harden",
    "inspect",
    "load",
    "load_synonyms",
    "measure",
    "poison",
    "register",
    "report",
    "sanitize",
    "save",
    "smooth",
    "testing",
]

# Names load on first use, so that `standoff --help` does not wait for NumPy and Numba.
_HOMES = {
    "KLNeighborsClassifier": "_core.kl_neighbors",
    "PartitionEnsemble": "_core.partition_ensemble",
    "Result": "_result.result",
    "StandoffError": "_core.errors",
    "Threat": "_core.threat",
    "check": "_run.check",
    "compare": "_result.comparison",
    "degrade": "_studies.degrading.degrade",
    "extract": "_studies.extraction.extract",
    "harden": "_studies.hardening.harden",
    "inspect": "_studies.inspection.inspect",
    "load": "_io.results",
    "load_synonyms": "_io.synonyms",
    "measure": "_run.measure",
    "poison": "_studies.poisoning.poison",
    "register": "_core.registry",
    "report": "_report.page",
    "sanitize": "_studies.sanitize",
    "save": "_io.results",
    "smooth": "_run.smoothing.model",
}


def __getattr__(name: str) -> _typing.Any:
    if name in ("forms", "testing"):
        return _importlib.import_module(f"standoff.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'standoff' has no attribute {name!r}")
    return getattr(_importlib.import_module(f"standoff.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
