import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from standoff import StandoffError, Threat, measure

MODEL = KNeighborsClassifier(1).fit([[0.0], [10.0]], ["low", "high"])


@pytest.fixture(scope="module")
def result():
    return measure(MODEL, [[1.0], [4.0], [9.0], [np.nan]], ["low", "low", "low", "low"])


def test_a_wrong_row_is_broken_and_a_faulty_one_is_open(result):
    assert result.verdict(2).tolist() == ["safe", "broken", "broken", "open"]
    assert result.robust_accuracy(2) == (0.25, 0.5)


def test_a_budget_between_the_two_ends_is_open(result):
    assert result.verdict(result.lower[0])[0] == "open"
    assert result.verdict(result.upper[0])[0] == "broken"


def test_the_frame_has_a_line_for_each_row(result):
    frame = result.to_frame()
    assert (
        " ".join(frame)
        == "label lower upper exact witness_label evidence status note score witness_score changes"
    )
    assert frame.changes.tolist() == ["x0 1 -> 5", "x0 4 -> 5", "x0 9 -> 5", ""]


def test_the_summary_counts_every_kind_of_row(result):
    for words in ("4 rows under L2", "3 exact", "1 misclassified", "1 fault"):
        assert words in repr(result)


@pytest.mark.parametrize("bounds", [(1, 0), (np.nan, 1), 3, (0, 1, 2), {"a": ([0, 0], 1)}])
def test_bounds_that_make_no_sense_are_refused(bounds):
    with pytest.raises(StandoffError, match="bounds"):
        Threat(bounds=bounds)


def test_a_threat_keeps_its_own_copy_of_the_bounds():
    high = np.ones(2)
    threat = Threat("LINF", bounds=(None, high))
    high[0] = 5
    assert threat == Threat("linf", bounds=(-np.inf, [1, 1]))
