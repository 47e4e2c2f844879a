"""A mistake gets a message that says what to do. A bad row does not sink the others."""

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from standoff import StandoffError, Threat, check, measure

TRAIN = pd.DataFrame({"age": [0.0, 2.0, 4.0], "income": [0.0, 0.0, 1.0]})
MODEL = KNeighborsClassifier(1).fit(TRAIN, ["no", "yes", "no"])


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"model": KNeighborsClassifier()}, "not fitted. Call model.fit"),
        ({"model": KNeighborsClassifier}, "is the class"),
        ({"model": "model.skops"}, "has no predict"),
        ({"model": KNeighborsRegressor(1).fit(TRAIN, [1, 2, 3])}, "is a regressor"),
        ({"model": KNeighborsClassifier(4).fit(TRAIN, [0, 1, 0])}, "Lower n_neighbors"),
        ({"model": lambda rows: np.full(len(rows), 0.3)}, "not a label"),
        ({"model": lambda rows: 1 / 0}, "refused every row.*ZeroDivisionError"),
        ({"X": np.zeros((2, 3))}, "3 columns, but the model was fitted on 2"),
        ({"X": np.zeros(2)}, r"For a single input, pass \[X\]"),
        ({"X": [[1, 2], [3]]}, "rows of equal length"),
        ({"X": TRAIN[:0]}, "no rows"),
        ({"X": TRAIN.assign(paid=1)}, "not fitted on: 'paid'"),
        ({"X": TRAIN.rename(columns={"age": "Age"})}, "lacks the model's columns 'age'"),
        ({"y": ["no"]}, "one label for each row"),
        ({"y": [0, 1, 0]}, "Spell them the same way"),
        ({"threat": "l3"}, "no norm 'l3'"),
        ({"threat": Threat(target="Yes")}, "Did you mean 'yes'"),
        ({"threat": Threat(bounds={"incme": (0, 1)})}, "Did you mean 'income'"),
        ({"threat": Threat(bounds=([0, 0, 0], 1))}, "3 values, but X has 2"),
        ({"budget": -1}, "budget must be"),
        ({"timeout": np.nan}, "timeout must be"),
        ({"n_jobs": 0}, "n_jobs must be"),
    ],
)
def test_a_mistake_is_named(changed, message):
    with pytest.raises(StandoffError, match=message):
        measure(**{"model": MODEL, "X": TRAIN, **changed})


def test_a_bad_row_gets_its_own_status():
    X = pd.DataFrame({"age": [np.nan, 0.5, 9.0, np.inf], "income": 0.0})
    result = measure(MODEL, X, threat=Threat(bounds=(0, 5)))
    assert result.status.tolist() == ["fault", "closed", "fault", "fault"]
    assert result.verdict(0.1).tolist() == ["open", "safe", "open", "open"]
    assert "'age' is nan" in result.note[0]
    assert "outside the bounds" in result.note[2]
    assert result.upper[1] == pytest.approx(0.5)
    assert check(result, MODEL, strict=True) == (1, 0)
