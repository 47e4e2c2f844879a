"""Result files: a zip of `result.json` and the .npy arrays that it names."""

import json
import os
from dataclasses import fields
from itertools import pairwise
from math import prod
from typing import Any
from zipfile import ZipFile, ZipInfo

import numpy as np
import pandas as pd
from scipy import sparse

from standoff._core.band import checked_tolerance
from standoff._core.errors import StandoffError, listing
from standoff._core.options import ARITHMETICS
from standoff._core.threat import WORDS, Threat
from standoff._domains.frames import is_foreign_frame
from standoff._domains.texts import Texts
from standoff._io.encoding import decode, encode
from standoff._io.export import export, is_export
from standoff._io.migrations import from_format_1
from standoff._io.reading import FilePath, reading, unpacked_size
from standoff._io.writing import replacing
from standoff._result.alternatives import MOST_ALTERNATIVES, StoredPlans
from standoff._result.gate import Baseline, Gate
from standoff._result.origin import FORMAT, Origin, Source
from standoff._result.poisoning import Poisoning
from standoff._result.result import EVIDENCE, STATUSES, Result
from standoff._result.smoothing import STATISTICAL, Smoothing
from standoff._search.certificates import Certificates

_FORMAT = "standoff result"
_MANIFEST = "result.json"
_RECORDS = {
    "threat": Threat,
    "smoothing": Smoothing,
    "_certificates": Certificates,
    "_origin": Origin,
    "_plans": StoredPlans,
    "source": Source,
    "_gate": Gate,
    "baseline": Baseline,
}


def save(result: Result, path: FilePath) -> None:
    """Write a result, with its rows, witnesses and proofs. If that fails, `path` is untouched.

    A path that ends in .csv, .tsv, .xlsx or .parquet gets a table of the rows and witnesses.
    """
    if not isinstance(result, Result):
        raise StandoffError(
            f"save takes a Result and then a path, but was first given a {type(result).__name__}."
        )
    if is_export(path):
        return export(result, path)
    with replacing(path) as stream, ZipFile(stream, "w") as archive:
        manifest = {"format": _FORMAT, "version": FORMAT, "result": _fields(result, archive)}
        # A bare ZipInfo has a fixed date, so that equal results give equal files.
        archive.writestr(ZipInfo(_MANIFEST), json.dumps(manifest, allow_nan=False))


def load(path: FilePath) -> Result:
    """Read a result that `save` wrote. This runs nothing from the file, and proves nothing."""
    if is_export(path):
        raise StandoffError(
            f"{path} is named as an export, which is no result file: it holds no threat or proofs. "
            "Save the result under a name such as run.standoff, and give that."
        )
    with reading(path, "a standoff result"), ZipFile(path) as archive:
        if _MANIFEST not in archive.namelist():
            raise StandoffError(
                "It is not a standoff result. Give a file from `standoff measure -o` or `save`."
            )
        # `save` never compresses, which leaves no room for a compression bomb.
        if unpacked_size(archive) > os.path.getsize(path):
            raise StandoffError(
                "It unpacks to more than its own size, which a saved result never does. "
                "Use the file as `save` wrote it."
            )
        manifest = json.loads(archive.read(_MANIFEST))
        _require(manifest["format"] == _FORMAT, "its format has another name")
        if manifest["version"] not in range(1, FORMAT + 1):
            raise StandoffError(
                f"It has format version {manifest['version']!r}, and this release reads versions "
                f"1 to {FORMAT}. Upgrade standoff."
            )
        kind = Poisoning if "planted_label" in manifest["result"] else Result
        result: Result = _record(kind, manifest["result"], archive)
        _check_rows(flat := result._flat())
        _check_certificates(result._certificates, len(result))
        _check_origin(result._origin, flat.X)
        _check_plans(result)
        _check_smoothing(result)
        _check_names(result)
        _check_gate(result._gate)
        return from_format_1(result) if manifest["version"] == 1 else result


def _fields(record: Any, archive: ZipFile) -> dict[str, Any]:
    return {
        field.name: (_fields if field.name in _RECORDS else encode)(
            getattr(record, field.name), archive
        )
        for field in fields(record)
        if field.name not in _RECORDS or getattr(record, field.name) is not None
    }


def _record(kind: type, stored: dict[str, Any], archive: ZipFile) -> Any:
    """Build a dataclass. A field that is newer than the file takes its default."""
    if unknown := sorted(stored.keys() - {field.name for field in fields(kind)}):
        raise StandoffError(
            f"Its {kind.__name__} has {listing(unknown)}, which this release does not know. "
            "Upgrade standoff."
        )
    values = {
        name: _record(_RECORDS[name], part, archive) if name in _RECORDS else decode(part, archive)
        for name, part in stored.items()
    }
    return kind(**values)


def _check_rows(result: Result) -> None:
    count = _count_texts if result.threat.norm == WORDS else _count_rows
    rows = count(result.X, _row_shaped_witness(result))
    _require(isinstance(result.threshold, float | None), "threshold is not a number")
    _require(checked_tolerance(result.tolerance) == result.tolerance, "tolerance is misspelled")
    _require(result.tolerance is None or result.score is not None, "a tolerance has no score")
    for name in ("score", "witness_score"):
        if (scores := getattr(result, name)) is not None:
            _require_vector(name, scores, rows, np.float64)
    if result.y is not None and result._band() is not None:
        _require_vector("y", result.y, rows, np.number)
    _require(isinstance(result.output, str | int | None), "output is not a name or a position")
    _require(result.arithmetic in ARITHMETICS, "its arithmetic is unknown")
    for name in ("lower", "upper"):
        ends = getattr(result, name)
        _require_vector(name, ends, rows, np.float64)
        _require((ends >= 0).all(), f"{name} holds NaN or a negative number")
    _require_vector("seconds", result.seconds, rows, np.floating)
    _require_vector("queries", result.queries, rows, np.integer)
    for name in ("label", "witness_label", *(() if result.y is None else ("y",))):
        labels = getattr(result, name)
        is_lines = isinstance(labels, np.ndarray) and labels.ndim == 2 and labels.shape[1] > 1
        _require_vector(name, labels[:, 0] if is_lines else labels, rows)
    for name, known in (("status", STATUSES), ("evidence", EVIDENCE), ("note", None)):
        _require_vector(name, getattr(result, name), rows)
        words = set(getattr(result, name).tolist())
        _require(all(isinstance(word, str) for word in words), f"{name} is not text")
        unknown = sorted(words.difference(known or words))
        _require(not unknown, f"unknown {name} {listing(unknown)}")


def _count_rows(X: Any, witness: Any) -> int:
    for name, table in (("X", X), ("witness", witness)):
        is_array = isinstance(table, np.ndarray) or sparse.issparse(table)
        is_frame = isinstance(table, pd.DataFrame) or is_foreign_frame(table)
        sound = table.dtype.kind in "biufOU" and table.ndim >= 2 if is_array else is_frame
        _require(sound, f"{name} is not a table of numbers")
    _require(type(witness) is type(X) and witness.shape == X.shape, "witness does not match X")
    return int(X.shape[0])


def _count_texts(X: Any, witness: Any) -> int:
    alike = type(witness) is type(X) and len(Texts(X)) == len(Texts(witness, "witness"))
    _require(alike, "witness does not match X")
    return len(X)


def _check_certificates(proofs: Certificates, rows: int) -> None:
    named = isinstance(proofs.method, str) and isinstance(proofs.fingerprint, str)
    _require(named, "the certificates' method or fingerprint is not text")
    for name, starts, values, dtype in (
        ("step", proofs.step_starts, proofs.steps, np.int32),
        ("weight", proofs.weight_starts, proofs.weights, np.float64),
    ):
        _require_vector(f"{name}_starts", starts, rows + 1, np.int64)
        in_order = starts[0] == 0 and (starts[:-1] <= starts[1:]).all()
        _require(in_order, f"{name}_starts does not rise from 0")
        _require_vector(f"{name}s", values, starts[-1], dtype)


def _check_plans(result: Result) -> None:
    if (plans := result._plans) is None:
        return
    is_table = type(result) is Result and result.threat.norm != WORDS and result._layout() is None
    _require(is_table, "it has plans, but is not about one table")
    lists = plans.cost, plans.exact, plans.witness, plans.label, plans.score
    alike = all(isinstance(each, list) and len(each) == len(plans.cost) for each in lists)
    counts = range(max(1, len(plans.cost)), MOST_ALTERNATIVES + 1)
    _require(alike and type(plans.count) is int and plans.count in counts, "its plans are uneven")
    for marks in (plans.complete, *plans.exact):
        _require_vector("a mark on the plans", marks, len(result), np.bool_)
    for own, scores in zip(plans.as_results(result), plans.score, strict=True):
        _require_vector("the plans' score", scores, len(result), np.float64)
        _check_rows(own)
    in_order = all((a <= b).all() for a, b in pairwise(plans.cost))
    _require(in_order, "its plans are out of order")


def _check_smoothing(result: Result) -> None:
    """A file may not pass a statistical bound off as a proof, nor mix the two."""
    if (smoothing := result.smoothing) is None:
        return _require(STATISTICAL not in result.evidence, "a statistical bound has no smoothing")
    evidence = np.where(result.lower > 0, STATISTICAL, "none")
    is_statistical = (result.evidence == evidence) & np.isfinite(result.lower)
    is_statistical &= np.isinf(result.upper) & ~np.isin(result.status, ("closed", "unsupported"))
    is_plain = type(result) is Result and result._plans is None and result.threat.target is None
    _require(is_statistical.all() and is_plain, "it claims more than a smoothed model's votes show")
    _require(Smoothing.checked(**vars(smoothing)) == smoothing, "its smoothing is misspelled")


def _check_names(result: Result) -> None:
    ids, rows = result.ids, len(result)
    is_whole = ids is None or (isinstance(ids, pd.Index) and len(ids) == rows and ids.is_unique)
    _require(is_whole, "its IDs are not one for each row")
    for name, values in result.groups.items():
        is_whole = isinstance(values, pd.Categorical) and len(values) == rows
        _require(is_whole and isinstance(name, str), "its groups are not one for each row")


def _check_gate(gate: Gate | None) -> None:
    if gate is not None:
        settings = vars(gate) | (vars(gate.baseline) if gate.baseline else {})
        numbers = [
            value or 0 for name, value in settings.items() if name not in ("baseline", "name")
        ]
        _require(all(0 <= number < np.inf for number in numbers), "its gate is not numbers")


def _check_origin(origin: Origin, X: Any) -> None:
    rows, *sides = getattr(X, "shape", None) or (len(X),)
    _require(origin.format in range(1, FORMAT + 1), "its run has an unknown format")
    for name in ("least_costs", "blank_costs"):
        length = prod(sides) if len(origin.least_costs) else 0
        _require_vector(name, getattr(origin, name), length, np.float64)
    texts = [origin.model, origin.digest, origin.unsupported or "", *origin.versions.values()]
    *files, columns = vars(origin.source).values()
    texts += [origin.date, *files]
    _require(columns.keys() <= {"label", "id", "by", "text"}, "its data has unknown options")
    numbers = [origin.budget or 0, origin.timeout, origin.queries, origin.seed]
    sound = all(isinstance(text, str) for text in texts) and all(n >= 0 for n in numbers)
    _require(sound, "the record of its run is not text and numbers")
    for name in ("waiting", "cut_short"):
        _require_vector(name, listed := getattr(origin, name), len(listed), np.int64)
        _require(((listed >= 0) & (listed < rows)).all(), f"{name} names other rows")


def _require_vector(name: str, values: Any, length: int, dtype: type = np.generic) -> None:
    sound = isinstance(values, np.ndarray) and values.shape == (length,)
    _require(sound, f"{name} does not have {length:,} entries")
    _require(np.issubdtype(values.dtype, dtype), f"{name} is {values.dtype}, not {dtype.__name__}")


def _require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


def _row_shaped_witness(result: Result) -> Any:
    """Return what must have the shape of `X`. Added rows do not, so they are checked here."""
    if not isinstance(result, Poisoning):
        return result.witness
    pairs = result.witness
    _require(isinstance(pairs, list) and len(pairs) == len(result), "witness does not match X")
    for pair in pairs:
        sound = isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[1], np.ndarray)
        _require(sound and pair[1].ndim == 1, "a witness is not rows and their labels")
    _require(isinstance(result.seed, int), "seed is not a whole number")
    _require(isinstance(result.length, int | float | None), "length is not a number")
    return result.X
