"""A stored version-1 result must load and check in every later release.

`python tests/files/test_version_1.py` writes it again. Once version 1 is released, never do that.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from sklearn.neighbors import KNeighborsClassifier

import standoff

PATH = Path(__file__).with_name("version-1.standoff")
TRAIN = pd.DataFrame({"x": [0.0, 4.0, 0.0], "z": [0.0, 0.0, 6.0]})
MODEL = KNeighborsClassifier(1).fit(TRAIN, ["home", "east", "north"])
X = pd.DataFrame({"x": [0.5, 1.0, np.nan], "z": [1.0, 5.0, 0.0]}, ["a", "b", "c"])
LABELS = ["home", "east", "home"]
THREAT = standoff.Threat(bounds={"z": (0, None)})


def test_it_loads_with_its_values():
    result = standoff.load(PATH)
    pd.testing.assert_frame_equal(result.X, X)
    assert (result.threat, result.y.tolist()) == (THREAT, LABELS)
    # The walls of the cell of "home" are x = 2 and z = 3.
    assert_allclose(result.lower, [1.5, 2, 0], rtol=1e-4)
    assert_allclose(result.upper, [1.5, 2, np.inf], rtol=1e-4)
    assert_allclose(result.witness, [[2, 1], [1, 3], [np.nan, 0]], rtol=1e-4)
    assert result.label.tolist() == ["home", "north", None]
    assert result.witness_label[:2].tolist() == ["east", "home"]
    assert result.status.tolist() == ["closed", "closed", "fault"]
    assert result.evidence.tolist() == ["certificate", "certificate", "none"]


def test_its_proofs_still_hold():
    assert standoff.check(standoff.load(PATH), MODEL, strict=True) == (2, 0)


if __name__ == "__main__":
    standoff.save(standoff.measure(MODEL, X, LABELS, threat=THREAT), PATH)
