"""Rows in any container give the same brackets, and witnesses come back in that container."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.neighbors import KNeighborsClassifier

import standoff
from standoff import Threat, measure
from tests.oracles.promises import assert_promises

NAMES = [f"pixel {k}" for k in range(64)]
CONTAINERS = {
    "float32": lambda rows: rows.astype(np.float32),
    "uint8": lambda rows: rows.astype(np.uint8),
    "fortran": np.asfortranarray,
    "lists": np.ndarray.tolist,
    "csr": sparse.csr_matrix,
    "coo float32": lambda rows: sparse.coo_array(rows.astype(np.float32)),
    "frame": lambda rows: pd.DataFrame(rows, np.arange(len(rows))[::-1], NAMES),
    "frame of integers": lambda rows: pd.DataFrame(rows.astype(int), columns=NAMES),
}


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("kind", CONTAINERS)
def test_the_container_does_not_change_the_answer(kind, k, digits, tmp_path):
    points, labels, inputs = 16 * digits[0], digits[1], 16 * digits[2][:6]
    words, wrap = np.array(list("abcdefghij"))[labels], CONTAINERS[kind]
    plain = measure(KNeighborsClassifier(k).fit(points, labels), inputs, timeout=None)
    model, X = KNeighborsClassifier(k).fit(wrap(points), words), wrap(inputs)
    before = pickle.dumps((model, X))
    result = measure(model, X, timeout=None)
    assert pickle.dumps((model, X)) == before
    assert result.exact.all()
    np.testing.assert_allclose(result.upper, plain.upper, rtol=1e-4)
    assert sparse.issparse(result.witness) == sparse.issparse(X)
    assert isinstance(result.witness, pd.DataFrame) == isinstance(X, pd.DataFrame)
    standoff.save(result, tmp_path / "run")
    assert_promises(standoff.load(tmp_path / "run"), model)


def test_columns_and_their_bounds_are_matched_by_name():
    model = KNeighborsClassifier(1).fit(pd.DataFrame({"a": [0.0, 2], "b": [0.0, 2]}), [0, 1])
    X = pd.DataFrame({"b": [0.0], "a": [0.5]}, ["only"])
    for bounds in ({"b": (0, 0)}, ([0, -9], [0, 9])):
        result = measure(model, X, threat=Threat(bounds=bounds))
        assert result.witness.loc["only"].to_dict() == pytest.approx({"a": 2, "b": 0})
        assert result.to_frame().loc["only", "changes"] == "a 0.5 -> 2"
