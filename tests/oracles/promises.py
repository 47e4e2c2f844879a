"""What must hold of every result, checked without the product's own `check`."""

import numpy as np
import pandas as pd
from scipy import sparse

import standoff

ORDERS = {"l2": 2, "l1": 1, "linf": np.inf, "l0": 0}


def dense(rows):
    if isinstance(rows, pd.DataFrame):
        rows = rows.select_dtypes("number")
    rows = rows.toarray() if sparse.issparse(rows) else np.asarray(rows)
    return rows.reshape(len(rows), -1).astype(np.float64)


def assert_promises(result, model):
    predict = getattr(model, "predict", model)
    found, threat = np.isfinite(result.upper), result.threat
    before, after = dense(result.X), dense(result.witness)
    np.testing.assert_array_equal(predict(result.X), result.label)
    np.testing.assert_array_equal(predict(result.witness), result.witness_label)
    assert (result.witness_label != result.label)[found].all()
    assert threat.target is None or (result.witness_label[found] == threat.target).all()
    np.testing.assert_array_equal(after[~found], before[~found])
    sizes = np.linalg.norm(after - before, ORDERS[threat.norm], axis=1)
    np.testing.assert_allclose(sizes[found], result.upper[found], rtol=1e-12)
    if isinstance(threat.bounds, tuple):
        assert ((after >= threat.bounds[0]) & (after <= threat.bounds[1])).all()
    assert (result.lower <= result.upper).all()
    assert_certified(result, model)


def assert_certified(result, model):
    """Every bound above 0 has a certificate that holds."""
    assert standoff.check(result, model).proved == np.sum(result.lower > 0)


def assert_brackets(result, row, by_ties, by_margin):
    """The bound reaches the nearest tie and no further. The witness is as near as a clear flip."""
    lower, upper = result.lower[row], result.upper[row]
    told = f"{lower=} {upper=} {by_ties=} {by_margin=} {result.note[row]}"
    assert lower <= by_ties * (1 + 1e-7) + 1e-9, told  # the oracle's own accuracy
    if np.isfinite(by_ties):
        assert lower >= by_ties * (1 - 1e-4) - 1e-6, told
    assert upper <= by_margin * (1 + 1e-4) + 1e-6, told
