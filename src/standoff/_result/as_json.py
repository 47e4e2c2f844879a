"""A result or a comparison as JSON, to the schemas in `schemas/`. An infinity is null."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, fields
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from standoff._core.binomial import interval
from standoff._core.labels import as_words
from standoff._result import groups
from standoff._result.gate import Baseline
from standoff._result.result import Result

if TYPE_CHECKING:
    from standoff._result.comparison import Comparison

SCHEMA_VERSION, MOST_CHANGES = 1, 100
_ROWS_AT_ONCE = 2000


def result_json(result: Result) -> Iterator[str]:
    """Yield one object in pieces, since its rows can take far more memory than the result."""
    yield _dumped(_plain(_about(result)))[:-1] + ', "rows": ['
    rows, separator = _rows(result), ""
    while some := list(islice(rows, _ROWS_AT_ONCE)):
        yield separator + _dumped(some)[1:-1]
        separator = ", "
    yield "]}"


def comparison_json(comparison: "Comparison", gate: Baseline | None = None) -> str:
    data: dict[str, Any] = {"schema_version": SCHEMA_VERSION, "budget": comparison.budget}
    data |= {"threat": _threat(comparison.new), "drop": comparison.drop}
    for side, result in (("old", comparison.old), ("new", comparison.new)):
        data[side] = _provenance(result)
    if comparison.budget is not None:
        shares = comparison._shares(comparison._gate)
        data["old"] |= _share(shares.old_safe, shares.old_rows)
        data["new"] |= _share(shares.new_safe, shares.new_rows)
    if gate is not None:
        data["gate"] = {"passed": gate.passed, "max_drop": gate.max_drop}
    for name in ("weaker", "stronger", "only_old", "only_new", "altered"):
        data[name] = getattr(comparison, name).tolist()
    data, frame = _plain(data | _groups(comparison._tables)), comparison.to_frame()
    return _dumped(data | {"rows": list(_records({"id": frame.index, **frame}))})


def _about(result: Result) -> dict[str, Any]:
    budget, verdict = result._origin.budget, result._verdict()
    data: dict[str, Any] = {"schema_version": SCHEMA_VERSION, "budget": budget}
    if budget is not None:
        # A script that reads the usual key takes its first share for a proof.
        kind = "" if result.smoothing is None else "statistical_"
        data[f"{kind}robust_accuracy"] = result.robust_accuracy(budget)
        safe, broken = (int(marks.sum()) for marks in result._safe_and_broken(budget))
        data["totals"] = _share(safe, len(result))
        data["totals"] |= {"broken": broken, "open": len(result) - safe - broken}
    if verdict is not None:
        data["gate"] = verdict.as_data()
    data |= {"checked": verdict is not None, "threat": _threat(result)}
    for name in ("threshold", "tolerance", "output", "planted_label", "length"):
        if (value := getattr(result, name, None)) is not None:
            data[name] = value
    if result.arithmetic != "model":
        data["arithmetic"] = result.arithmetic
    if result.smoothing is not None:
        data["smoothing"] = asdict(result.smoothing)
    return data | _provenance(result) | _groups(groups.tables_of(result, budget))


def _provenance(result: Result) -> dict[str, Any]:
    origin = result._origin
    return {
        "model": origin.model,
        "date": origin.date or None,
        "digests": {kind: digest or None for kind, digest in result._digests().items()},
        "versions": origin.versions,
    }


def _threat(result: Result) -> dict[str, Any]:
    """Give the norm, and each field that is not at its default."""
    threat = result.threat
    given = {f.name: v for f in fields(threat) if (v := getattr(threat, f.name)) != f.default}
    limits = result._limits().in_words(result._origin.budget)
    return {"norm": threat.norm, **given, "in_words": result._heading(), "limits": limits}


def _share(safe: int, rows: int) -> dict[str, Any]:
    low, high = map(float, interval(safe, rows))
    share = safe / rows if rows else None
    return {"rows": rows, "safe": safe, "share_safe": share, "low": low, "high": high}


def _groups(tables: Iterable[tuple[groups.Split, pd.DataFrame]]) -> dict[str, Any]:
    listed: dict[str, Any] = {"classes": [], "groups": []}
    for split, table in tables:
        lines = table.assign(by=split.by).to_dict("records")
        listed["classes" if split.is_class else "groups"] += lines
    return listed


def _rows(result: Result) -> Iterator[dict[str, Any]]:
    budget, nothing = result._origin.budget, np.full(len(result), None)
    columns = {
        "id": result.index,
        "verdict": nothing if budget is None else result.verdict(budget),
        "true_label": nothing if result.y is None else as_words(result.y),
        **result.to_frame(),
    }
    plans: list[list[dict[str, Any]]] = []
    if result.alternatives is not None:
        columns["alternatives_status"] = result.alternatives.status
        listed = result.alternatives._lines().query("plan > 0").drop(columns=["plan", "status"])
        plans = [[] for _ in range(len(result))]
        for row, plan in zip(listed.index, _records(listed), strict=True):
            plans[row].append(plan)
    own_groups = _records(result.groups)
    changes = result._changes().as_data(MOST_CHANGES)
    for k, (row, (count, changed)) in enumerate(zip(_records(columns), changes, strict=True)):
        row["changed_count"], row["changed"] = count, changed
        if result.groups:
            row["groups"] = next(own_groups)
        if plans:
            row["alternatives"] = plans[k]
        yield row


def _records(columns: Any) -> Iterator[dict[str, Any]]:
    names, cells = list(columns), [_listed(cells) for _, cells in columns.items()]
    return (dict(zip(names, line, strict=True)) for line in zip(*cells, strict=True))


def _listed(cells: Any) -> list[Any]:
    """Return a column as values that JSON can hold."""
    cells = np.asarray(cells)
    if cells.dtype.kind == "f":
        return [number if math.isfinite(number) else None for number in cells.tolist()]
    values = pd.Series(cells).tolist() if cells.dtype.kind in "mM" else cells.tolist()
    is_plain = cells.dtype.kind in "biuU" or set(map(type, values)) <= {str, type(None)}
    return list(values if is_plain else map(_plain, values))


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [*map(_plain, value)]
    value = value.item() if isinstance(value, np.generic) else value
    is_null = not math.isfinite(value) if isinstance(value, float) else pd.isna(value)
    return None if is_null else value


def _dumped(data: Any) -> str:
    return json.dumps(data, allow_nan=False, default=str)
