"""A black box's scores guide the search for words."""

import numpy as np
import pytest

import standoff


@pytest.mark.parametrize("delete", [False, True])
def test_scores_find_the_strongest_word(delete):
    weights = {f"w{k}": -0.01 * k for k in range(60)} | {"w31": -2.0, "prize": 4.5}

    def function(texts):
        scores = np.array([sum(weights.get(word, 0) for word in text.split()) for text in texts])
        return np.column_stack([np.ones(len(texts)), scores])

    threat = standoff.Threat("words", words=list(weights), delete=delete)
    result = standoff.measure(function, ["prize prize"], threat=threat, timeout=None)
    assert result.to_frame().changes[0] == ("delete prize x2" if delete else "append w31 x4")
    standoff.check(result, function)
