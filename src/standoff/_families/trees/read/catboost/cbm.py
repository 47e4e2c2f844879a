"""The layout of CatBoost's binary format: one FlatBuffer of trees, then one for each counter."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from standoff._families.trees.read.flatbuffers import TEXT, Schema, decoded

START = b"CBM1"
THRESHOLD = np.dtype([("index", "<i4"), ("border", "<f4")])
ONE_HOT = np.dtype([("index", "<i4"), ("value", "<i4")])

_INTS, _FLOATS, _DOUBLES = map(np.dtype, ["<i4", "<f4", "<f8"])
_PLACE: Schema = {"index": ("i", -1), "column": ("i", -1)}
_COUNTER: Schema = {
    "combination": {"categories": _INTS, "thresholds": THRESHOLD, "one_hots": ONE_HOT},
    "kind": ("b", 0),
    "target_classifier": ("i", 0),
}
_FORMULA: Schema = {
    "counter": _COUNTER,
    "target_border": ("i", 0),
    "prior_numerator": ("f", 0.0),
    "prior_denominator": ("f", 1.0),
    "shift": ("f", 0.0),
    "scale": ("f", 1.0),
}
_TREES: Schema = {
    "outputs": ("i", 0),
    "splits": _INTS,
    "sizes": _INTS,
    "starts": _INTS,
    "categorical": [{**_PLACE, "name": TEXT, "is_used": ("?", True)}],
    "numeric": [
        {"has_nan": ("?", False), **_PLACE, "borders": _FLOATS, "name": TEXT, "nan_as": ("b", 0)}
    ],
    "one_hots": [{"index": ("i", -1), "values": _INTS}],
    "counters": [{"formula": _FORMULA, "borders": _FLOATS}],
    "values": _DOUBLES,
    "weights": _DOUBLES,
    "steps": np.dtype(("<u2", 2)),
    "value_starts": np.dtype("<u4"),
    "texts": [{}],
    "estimates": [{}],
    "scale": ("d", 1.0),
    "single_bias": ("d", 0.0),
    "bias": _DOUBLES,
    "packed_splits": _INTS,
    "embeddings": [{}],
}
_CORE: Schema = {
    "version": TEXT,
    "trees": _TREES,
    "info": [{"key": TEXT, "value": TEXT}],
    "parts": [TEXT],
}
_TABLE: Schema = {
    "counter": _COUNTER,
    "slots": TEXT,
    "counts": TEXT,
    "denominator": ("i", 0),
    "target_classes": ("i", 0),
}
_VERSION, _COUNTERS_PART = b"FlabuffersModel_v1", b"static_provider_v1"  # spelled so


def document_of(content: bytes) -> dict[str, Any]:
    """Return the fields of `_TREES`, with the model's `info` and its counters' `tables`."""
    view = memoryview(content)
    core = decoded(block := next(_blocks(view, len(START))), _CORE)
    if core["version"].tobytes() != _VERSION:
        raise ValueError("its version of the format is unknown")
    if sum(len(entry["key"]) + len(entry["value"]) for entry in core["info"]) > len(content):
        raise ValueError("its settings are longer than it is")
    info = {entry["key"].tobytes().decode(): entry["value"].tobytes() for entry in core["info"]}
    tables, parts = [], [part[:64].tobytes() for part in core["parts"]]
    if parts[:1] == [_COUNTERS_PART]:
        at = len(START) + 4 + len(block)
        count = int.from_bytes(view[at : at + 4], "little")
        tables = [decoded(each, _TABLE) for each in islice(_blocks(view, at + 4), count)]
    trees = core["trees"]
    if parts not in ([], [_COUNTERS_PART]) and not (trees["texts"] or trees["embeddings"]):
        raise ValueError("it has a part that none of its features needs")
    return trees | {"info": info, "tables": tables}


def _blocks(view: memoryview, at: int) -> Iterator[memoryview]:
    """Yield runs of bytes that each follow their own length."""
    while True:
        start, at = at + 4, at + 4 + int.from_bytes(view[at : at + 4], "little")
        if at > len(view):
            raise ValueError("it ends too early")
        yield view[start:at]
