"""Decoding FlatBuffers by a schema, with every offset checked. CatBoost saves its models so."""

import struct
from typing import Any

import numpy as np

# A table's fields in their order. Each is one of: a pair of a `struct` code and a default; the
# dtype of a vector; another table; a list that holds the type of a vector's tables or vectors.
Schema = dict[str, Any]

TEXT = np.dtype(np.uint8)  # left as bytes, since many fields may share one long text

_MOST_ENTRIES = 1 << 20


def decoded(buffer: memoryview, schema: Schema) -> dict[str, Any]:
    """Return the root table, with vectors as views of the buffer. Raise ValueError if damaged."""
    return dict(_followed(buffer, 0, schema))


def _number(buffer: memoryview, at: int, code: str) -> Any:
    if not 0 <= at <= len(buffer) - struct.calcsize(code):
        raise ValueError("an offset points outside it")
    return struct.unpack_from("<" + code, buffer, at)[0]


def _followed(buffer: memoryview, at: int, kind: Any) -> Any:
    """Decode what the offset at this place points to."""
    at += _number(buffer, at, "I")
    if isinstance(kind, dict):
        return _table(buffer, at, kind)
    count, size = _number(buffer, at, "I"), 4 if isinstance(kind, list) else kind.itemsize
    if at + 4 + count * size > len(buffer) or (isinstance(kind, list) and count > _MOST_ENTRIES):
        raise ValueError("a list is longer than it can be")
    if isinstance(kind, list):
        return [_followed(buffer, at + 4 + 4 * k, kind[0]) for k in range(count)]
    return np.frombuffer(buffer, kind, count, at + 4)


def _table(buffer: memoryview, at: int, schema: Schema) -> dict[str, Any]:
    index = at - _number(buffer, at, "i")
    stored, fields = (_number(buffer, index, "H") - 4) // 2, {}
    for k, (name, kind) in enumerate(schema.items()):
        offset = _number(buffer, index + 4 + 2 * k, "H") if k < stored else 0
        if isinstance(kind, tuple):
            fields[name] = _number(buffer, at + offset, kind[0]) if offset else kind[1]
        elif offset:
            fields[name] = _followed(buffer, at + offset, kind)
        elif isinstance(kind, dict):
            raise ValueError(f"it lacks the part {name!r}")
        else:
            fields[name] = [] if isinstance(kind, list) else np.empty(0, kind)
    return fields
