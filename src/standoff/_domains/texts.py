"""The caller's texts: plain strings for the solvers, and their own container for the model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from standoff._core.errors import StandoffError, listing
from standoff._core.mail import Letter, to_bytes
from standoff._domains.frames import as_pandas, is_foreign_column


def holds_texts(X: Any) -> bool:
    """Say whether `X` is a flat run of texts."""
    X = as_pandas(X) if is_foreign_column(X) else X
    is_flat = isinstance(X, list | tuple | pd.Series) or (isinstance(X, np.ndarray) and X.ndim == 1)
    return is_flat and isinstance(next(iter(X), None), str | bytes)


def objects(values: Sequence[Any]) -> np.ndarray:
    return np.fromiter(values, object, len(values))


@dataclass(frozen=True, slots=True)
class Text:
    """One input, as the solvers see it."""

    body: str  # in which words change: the whole text or, for mail, its first text part
    rest: str = ""  # what a filter reads of a mail before that


def bodies_of(texts: Iterable[Text]) -> list[str]:
    return [text.body for text in texts]


def as_read(texts: Iterable[Text]) -> list[str]:
    """Return all that a vectoriser is given of each."""
    return [text.rest + text.body for text in texts]


class Texts:
    """A list, array or Series of texts, or a DataFrame with one column of them.

    Its points are `Text`s, and None for a row that is not one.
    """

    width, dtype = 2, np.dtype(object)

    def __init__(self, X: Any, name: str = "X", mail: bool = False, vectoriser: Any = None) -> None:
        given, X = X, as_pandas(X)
        if isinstance(X, np.ndarray) and X.ndim == 1:
            self.data: Any = X
        elif isinstance(X, list | tuple | pd.Index):
            self.data = list(X)
        elif isinstance(X, pd.Series | pd.DataFrame):
            self.data = X
        else:
            advice = f"For a single text, pass [{name}]." if isinstance(X, str) else ""
            raise StandoffError(
                f'The norm "words" needs a list of texts, but {name} is a {type(X).__name__}. '
                + (advice or "For rows of numbers, choose another norm.")
            )
        self.given = self.data if given is X else given  # as the model gets it
        self.column = _text_column(X, name) if isinstance(X, pd.DataFrame) else None
        self.cells = list(self.data if self.column is None else X.iloc[:, self.column])
        self.mail, self.vectoriser = mail, vectoriser
        # Bytes are read as the vectoriser reads them: skipping a bad one joins two words.
        self._codec = getattr(vectoriser, "encoding", "utf-8")
        errors = getattr(vectoriser, "decode_error", "strict")
        self._errors = "surrogateescape" if errors == "strict" else errors
        self._letters: dict[int, Letter | None] = {}
        if not self.cells:
            raise StandoffError(f"{name} has no texts, so there is nothing to measure.")
        if not any(isinstance(cell, str | bytes) for cell in self.cells):
            raise StandoffError(
                f'The norm "words" needs texts, but {name} holds {type(self.cells[0]).__name__} '
                "values. Pass a list of str, or choose another norm."
            )

    def __len__(self) -> int:
        return len(self.cells)

    @cached_property
    def bodies(self) -> np.ndarray:
        if self.mail:
            return objects([getattr(self.letter(row), "body", None) for row in range(len(self))])
        return objects([cell if type(cell) is str else self._text(cell) for cell in self.cells])

    def letter(self, row: int) -> Letter | None:
        if row not in self._letters:
            cell = self.cells[row]
            try:
                self._letters[row] = Letter(cell) if isinstance(cell, str | bytes) else None
            except (RecursionError, UnicodeEncodeError):
                self._letters[row] = None
        return self._letters[row]

    def values(self, index: np.ndarray, texts: "Texts | None" = None) -> np.ndarray:
        texts = self if texts is None else texts
        rows = index.tolist()
        rests = [getattr(texts.letter(row), "rest", "") if self.mail else "" for row in rows]
        parts = zip(texts.bodies[index], rests, strict=True)
        return objects([None if body is None else Text(body, rest) for body, rest in parts])

    def alike(self, X: Any, name: str = "witness") -> "Texts":
        return Texts(X, name, self.mail, self.vectoriser)

    def matches(self, other: "Texts") -> bool:
        """Say whether all but the texts is the same."""
        if self.column is None or other.column != self.column:
            return other.column == self.column
        own, others = (t.data.drop(columns=t.data.columns[self.column]) for t in (self, other))
        return bool(own.equals(others))

    def decoded(self, points: np.ndarray, index: np.ndarray) -> list[Any]:
        """Return the texts `index` with these bodies."""
        own, cells = self.bodies, self.cells
        return [
            cells[row] if text is None or text.body == own[row] else self._changed(row, text.body)
            for text, row in zip(points, index.tolist(), strict=True)
        ]

    def rebuild(self, points: np.ndarray, index: np.ndarray) -> Any:
        """Return versions of the rows `index` in the caller's kind of container."""
        cells, data = self.decoded(points, index), self.data
        if isinstance(data, list):
            return cells
        if isinstance(data, np.ndarray):
            return objects(cells).astype(data.dtype.kind if data.dtype.kind in "SU" else object)
        given = data.iloc[index]
        own = given if self.column is None else given.iloc[:, self.column]
        dtype = own.dtype if isinstance(own.dtype, pd.StringDtype) else object
        column = pd.Series(cells, own.index, dtype, own.name)
        if self.column is None:
            return column
        given = given.copy()
        given.isetitem(self.column, column)
        return given

    def _text(self, cell: Any) -> str | None:
        if isinstance(cell, bytes):
            try:
                return cell.decode(self._codec, self._errors)
            except UnicodeError:
                return None
        return str(cell) if isinstance(cell, str) else None

    def _changed(self, row: int, body: str) -> str | bytes:
        letter = self.letter(row) if self.mail else None
        text = body if letter is None else letter.with_body(body)
        if not isinstance(cell := self.cells[row], bytes):
            return text
        if self.mail:
            return to_bytes(text)
        try:
            # Appending keeps the bytes that decoding loses.
            tail = text.removeprefix(self.bodies[row])
            longer = bytes(cell) + tail.encode(self._codec, "surrogateescape")
            is_same = self._text(longer) == text
            return longer if is_same else text.encode(self._codec, "surrogateescape")
        except UnicodeEncodeError:  # A word that these bytes cannot spell makes no witness.
            return bytes(cell)


def _text_column(frame: pd.DataFrame, name: str) -> int:
    kinds = (pd.api.types.infer_dtype(column) for _, column in frame.items())
    found = [k for k, kind in enumerate(kinds) if kind in ("string", "bytes")]
    if len(found) != 1:
        held = f"has the text columns {listing(frame.columns[found])}" if found else "has no text"
        raise StandoffError(
            f'The norm "words" changes one column of texts, but {name} {held}. '
            f'Pass that column alone, as in {name}["text"].'
        )
    return found[0]
