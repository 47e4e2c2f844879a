"""The rows with the smallest witnesses, each shown before and after its perturbation."""

from typing import Any

import numpy as np
import pandas as pd

from standoff._core.figures import about
from standoff._domains.table import Table
from standoff._report.columns import Columns
from standoff._report.messages import Messages, marked, subject
from standoff._report.pictures import as_picture, heat_map, value_range
from standoff._report.run import Run, name
from standoff._result.changes import cells, spelled_apart
from standoff._result.word_changes import body_of

_ROWS_SHOWN, _CELLS_SHOWN = 6, 6
_PICTURE_BYTES = 3_000_000

Card = dict[str, Any]


def weakest(run: Run, data: Columns | Messages) -> dict[str, Any]:
    upper = run.result.upper
    rows = _weakest_rows(run)
    if isinstance(data, Messages):
        kind, details = "text", [_text(run, data, row) for row in rows]
    elif data.image is None:
        kind, details = "cells", [_cells(run, data, row) for row in rows]
    else:
        kind, details = "pictures", _pictures(run, data, rows)
    rows = rows[: len(details)]
    # An open bracket may hide a weaker row than those with a small witness.
    doubtful = (run.result.lower < upper[rows].max(initial=0)) & ~run.result.exact & ~run.is_wrong
    doubtful[rows] = False
    return {
        "kind": kind,
        "cards": [_heading(run, row) | detail for row, detail in zip(rows, details, strict=True)],
        "doubtful": int(doubtful.sum()),
    }


def _weakest_rows(run: Run) -> list[int]:
    """Among rows of one size, as counts of words often are, the classes take turns."""
    sizes = run.result.upper[run.flipped]
    small = run.flipped[sizes <= np.sort(sizes)[:_ROWS_SHOWN].max(initial=0)]
    labels = pd.factorize(run.result.label[small])[0]
    rows = pd.DataFrame({"size": run.result.upper[small], "label": labels}, small)
    rows["turn"] = rows.groupby(["size", "label"]).cumcount()
    return list(rows.sort_values(["size", "turn"]).index[:_ROWS_SHOWN].tolist())


def _heading(run: Run, row: int) -> Card:
    result = run.result
    index = result.X.index[row] if isinstance(result.X, pd.DataFrame | pd.Series) else row
    labels = result.witness[row][1] if run.is_poisoning else []
    return {
        "row": row,
        "index": None if name(index) == str(row) else name(index),
        "old": name(result.label[row]),
        "new": name(result.witness_label[row]),
        "lower": result.lower[row],
        "upper": result.upper[row],
        "certified": result.evidence[row] == "certificate",
        "added": [(name(k), n) for k, n in pd.Series(np.asarray(labels)).value_counts().items()],
    }


def _witness_row(run: Run, row: int) -> tuple[Table, np.ndarray] | None:
    """Find the witness of a row or, in a poisoning, the first of the rows added, if any was."""
    if not run.is_poisoning:
        return run.changes.after, np.array([row])
    added, labels = run.result.witness[row]
    return (Table(added), np.array([0])) if len(labels) else None


def _text(run: Run, data: Messages, row: int) -> Card:
    if run.is_poisoning:
        added, labels = run.result.witness[row]
        before, deleted = body_of(data.texts, row), []
        after = body_of(data.texts.alike(added), 0) if len(labels) else ""
        appended = [(0, len(after))]
    else:
        before, deleted, after, appended = run.changes.spans(row)
    return {
        "subject": subject(data.texts, row),
        "before": marked(before, deleted),
        "after": marked(after, appended),
    }


def _cells(run: Run, data: Columns, row: int) -> Card:
    if (other := _witness_row(run, row)) is None:
        return {"cells": [], "more": 0}
    old, new = cells(data.table, np.array([row]))[0], cells(*other)[0]
    if run.is_poisoning:
        pairs = enumerate(zip(old.tolist(), new.tolist(), strict=True))
        changed = [k for k, (a, b) in pairs if a is not b and str(a) != str(b)]
    else:
        changed = run.changes.costliest(row).tolist()
    lines = [_cell(data, k, old[k], new[k]) for k in changed[:_CELLS_SHOWN]]
    return {"cells": lines, "more": len(changed) - len(lines)}


def _cell(data: Columns, column: int, old: Any, new: Any) -> tuple[str, str, str, str]:
    figures, move = data.statistics(column), ""
    if figures and figures["deviation"] > 0 and pd.notna(old) and pd.notna(new):
        deviations = (float(new) - float(old)) / figures["deviation"]
        move = "+" * (deviations > 0) + about(deviations, 2)
    before, after = spelled_apart(old, new)
    return data.name(column), name(before), name(after), move


def _pictures(run: Run, data: Columns, rows: list[int]) -> list[Card]:
    assert data.image is not None
    pairs = []
    for row in rows:
        before, other = data.table.values(np.array([row]))[0], _witness_row(run, row)
        pairs.append((before, before if other is None else other[0].values(other[1])[0]))
    cards, room = [], _PICTURE_BYTES
    for before, after in pairs:
        shades, change = value_range(before, after), np.nan_to_num(after - before)
        drawn = [as_picture(values, data.image, *shades) for values in (before, after)]
        drawn.append(heat_map(change, data.image))
        room -= sum(len(picture.url) for picture in drawn)
        if room < 0:
            break
        pixels = int((change[data.image.places] != 0).any(axis=0).sum())
        cards.append({"pictures": drawn, "pixels": pixels, "greatest": np.abs(change).max()})
    return cards
