"""Errors that a user can mend, and the wording they share."""

from collections.abc import Iterable
from difflib import get_close_matches


class StandoffError(Exception):
    """Bad input or a failed check. The message says what, where, and what to do."""


class BadParameter(StandoffError, ValueError):
    """From one of our estimators: scikit-learn's tools expect a ValueError from `fit`."""


class Unsupported(Exception):
    """We cannot reason about part of a model. The message names that part.

    A reader of a graph lists in `places` each layer or node that it cannot read, with the cause.
    """

    def __init__(self, *message: object, places: Iterable[tuple[str, str]] = ()) -> None:
        super().__init__(*message)
        self.places = tuple(dict.fromkeys(places))


MISREAD = "a model that does not predict as its stored parameters say"
TOO_LARGE = "a model whose reading needs more memory than is free"


class CheckFailed(StandoffError):
    """A claim in a result does not hold for the model."""


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote the first few names, for a message."""
    quoted = [repr(plain(name)) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(name: object, known: Iterable[object]) -> str:
    """Point to the known name that is nearest to a mistaken one, or else list them."""
    known = list(known)
    by_spelling = {str(option).casefold(): option for option in known}
    near = get_close_matches(str(name).casefold(), by_spelling, n=1)
    if near:
        return f"Did you mean {plain(by_spelling[near[0]])!r}?"
    return f"Choose from {listing(known)}."


def plain(value: object) -> object:
    """Unwrap a NumPy scalar, so that it prints as `3` and not as `np.int64(3)`."""
    return value.item() if hasattr(value, "item") else value
