"""Which of a network's outputs is its prediction. Where that cannot be told, the user is asked."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from standoff._core.errors import StandoffError, listing

LOGITS = "logits"  # an output of this name holds class scores, whatever else there is

Key = str | int  # an output's name or, if it has none, its position


def chosen(keys: Sequence[Key], output: Any) -> Key:
    """Return the key that `output=` stands for. Digits that are no name are a position."""
    if isinstance(output, bool) or not isinstance(output, str | Integral):
        raise StandoffError(f"output must be a name or a position, not {output!r}.")
    if isinstance(output, str) and output in keys:
        return output
    if str(output).removeprefix("-").isdecimal() and -len(keys) <= int(output) < len(keys):
        return keys[int(output)]
    raise StandoffError(f"The network has no output {output!r}. Choose from {listing(keys)}.")


def ambiguous(keys: Sequence[Key]) -> StandoffError:
    return StandoffError(
        f"The network has the outputs {listing(keys)}. Say which is the prediction with output= "
        f"(--output on the command line), or name it {LOGITS!r}."
    )
