"""Rare containers and options that the bare model takes, and so must `measure`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier

from standoff import StandoffError, check, load, measure, save

FRAME, LABELS = pd.DataFrame({"a": [0, 1, 0, 1], "b": [0.0, 1, 2, 3]}), [0, 1, 0, 1]


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
def test_a_frame_of_sparse_columns_survives_a_save(dtype, tmp_path):
    model, rows = KNeighborsClassifier(1).fit(FRAME, LABELS), FRAME.astype(pd.SparseDtype(dtype, 0))
    save(measure(model, rows), tmp_path / "run.standoff")
    result = load(tmp_path / "run.standoff")
    pd.testing.assert_frame_equal(result.X, rows)
    assert check(result, model, strict=True).proved == 4


@pytest.mark.parametrize("dtype", ["category", str])
def test_numbers_held_as_categories_or_text_are_measured(dtype):
    rows = FRAME.astype({"a": dtype})
    model = KNeighborsClassifier(1).fit(rows, LABELS)
    result = measure(model, rows, queries=200)
    check(result, model)
    np.testing.assert_array_equal(result.label, model.predict(rows))
    np.testing.assert_array_equal(result.witness_label, model.predict(result.witness))


@pytest.mark.parametrize("norm", ["l0", "l2"])
@pytest.mark.parametrize("option", ["queries", "seed"])
def test_a_count_may_be_beyond_64_bits(option, norm):
    model = KNeighborsClassifier(1).fit(FRAME, LABELS)
    result = measure(model, FRAME, threat=norm, timeout=0.1, **{option: 2**70})
    np.testing.assert_array_equal(result.label, LABELS)


def test_a_size_beyond_every_float_is_refused():
    with pytest.raises(StandoffError, match="budget must be a finite number"):
        measure(KNeighborsClassifier(1).fit(FRAME, LABELS), FRAME, budget=10**400)
