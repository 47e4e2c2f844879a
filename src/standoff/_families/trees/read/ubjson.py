"""Universal Binary JSON, as XGBoost writes it: every length is given, and no value is skipped."""

from typing import Any

import numpy as np

_NUMBERS = {
    ord(mark): np.dtype(kind)
    for mark, kind in zip("iUIlLdD", ("i1", "u1", ">i2", ">i4", ">i8", ">f4", ">f8"), strict=True)
}
_CONSTANTS = {ord("T"): True, ord("F"): False, ord("Z"): None}


def decoded(data: bytes) -> Any:
    """Return the one value in `data`. Arrays of one type of number come as NumPy arrays."""
    try:
        return _Reader(data).value()
    except (IndexError, KeyError, RecursionError):
        raise ValueError("its binary JSON is cut short or damaged") from None


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def value(self) -> Any:
        mark = self._mark()
        if mark == ord("{"):
            members = {}
            while not self._skips("}"):
                name = self._text()
                members[name] = self.value()
            return members
        if mark == ord("["):
            return self._array()
        if mark == ord("S"):
            return self._text()
        return _CONSTANTS[mark] if mark in _CONSTANTS else self._numbers(mark, 1).item()

    def _array(self) -> Any:
        kind = self._mark() if self._skips("$") else None
        if self._skips("#"):
            count = self._length()
            return self._numbers(kind, count) if kind else [self.value() for _ in range(count)]
        items = []
        while not self._skips("]"):
            items.append(self.value())
        return items

    def _mark(self) -> int:
        self.at += 1
        return self.data[self.at - 1]

    def _skips(self, mark: str) -> bool:
        found = self.data[self.at] == ord(mark)
        self.at += found
        return found

    def _bytes(self, count: int) -> bytes:
        if self.at + count > len(self.data):
            raise IndexError
        self.at += count
        return self.data[self.at - count : self.at]

    def _length(self) -> int:
        return int.from_bytes(self._bytes(_NUMBERS[self._mark()].itemsize))

    def _text(self) -> str:
        return self._bytes(self._length()).decode()

    def _numbers(self, mark: int, count: int) -> np.ndarray:
        return np.frombuffer(self._bytes(count * _NUMBERS[mark].itemsize), _NUMBERS[mark])
