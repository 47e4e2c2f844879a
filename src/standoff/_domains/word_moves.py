"""The neighbourhood of a text, under edits in place."""

from collections.abc import Sequence

import numpy as np

from standoff._domains.edits import Edits, applied
from standoff._domains.neighbourhood import Change, Neighbourhood
from standoff._domains.texts import Text, objects


def text_neighbourhood(text: Text, edits: Edits, appends: bool) -> Neighbourhood:
    """The words that may be appended cannot be listed, so with those the horizon is one word."""
    positions = edits.positions(text.body)
    replacements = [edits.replacements(position.word) for position in positions]

    def points(changes: Sequence[Change]) -> np.ndarray:
        made = ([(positions[k], replacements[k][move]) for k, move in each] for each in changes)
        return objects([Text(applied(text.body, each), text.rest) for each in made])

    return Neighbourhood(
        costs=[[1.0] * len(own) for own in replacements],
        points=points,
        horizon=1.0 if appends else np.inf,
    )
