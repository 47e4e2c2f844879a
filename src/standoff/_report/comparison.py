"""Whether two runs can be set side by side, and how their rows fare."""

from dataclasses import fields
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError
from standoff._core.threat import Threat
from standoff._domains.table import Table, batches
from standoff._domains.texts import Texts
from standoff._report.run import Run

_LIMITS_OF_POISONING = "planted_label", "length"


def comparison(run: Run, other: Run) -> dict[str, Any]:
    if run.unit != other.unit:
        raise StandoffError(
            f"The runs cannot be compared: one measures {run.result._heading()}, and the other "
            f"{other.result._heading()}. Measure both under the same threat."
        )
    own, others = run.result, other.result
    rules = [f.name for f in fields(Threat) if _differ(own.threat, others.threat, f.name)]
    rules += [name for name in _LIMITS_OF_POISONING if _differ(own, others, name)]
    same_rows = run.rows == other.rows and _same_rows(run, other)
    same_truth = run.has_truth == other.has_truth and (
        not (same_rows and run.has_truth) or bool(np.all(own.y == others.y))
    )
    paired = same_rows and same_truth and not rules
    return {
        "rules": rules,
        "same_rows": same_rows,
        "same_truth": same_truth,
        "gains": (_surely_farther(run, other), _surely_farther(other, run)) if paired else None,
    }


def _differ(first: Any, second: Any, field: str) -> bool:
    values = [getattr(record, field, None) for record in (first, second)]
    if field in ("frozen", "integer", "increase_only", "decrease_only", "words"):
        values = [None if listed is None else set(listed) for listed in values]
    return bool(values[0] != values[1])


def _surely_farther(run: Run, other: Run) -> int:
    """Count the rows that are proven safe in one run at a size that breaks them in the other."""
    proven = np.where(run.is_wrong, 0.0, run.result.lower)
    return int(np.sum(proven > np.where(other.is_wrong, 0.0, other.result.upper)))


def _same_rows(run: Run, other: Run) -> bool:
    if run.is_text or other.is_text:
        both = run.is_text and other.is_text
        texts = [[*map(repr, Texts(r.result.X).cells)] for r in (run, other) if both]
        return both and texts[0] == texts[1]
    first, second = Table(run.result.X), Table(other.result.X)
    columns = np.arange(len(first.all_columns))
    if len(columns) != len(second.all_columns) or not np.array_equal(first.numeric, second.numeric):
        return False
    if first.is_sparse and second.is_sparse and (first.data != second.data).nnz == 0:
        return True
    return all(
        np.array_equal(first.values(index), second.values(index), equal_nan=True)
        for index in batches(np.arange(len(first)), first.width)
    ) and all(
        [*map(str, first.column(k))] == [*map(str, second.column(k))]
        for k in np.setdiff1d(columns, first.numeric).tolist()
    )
