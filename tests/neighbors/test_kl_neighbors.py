import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from standoff import KLNeighborsClassifier, StandoffError, Threat, measure

POINTS, LABELS = [[0.0], [1.0], [4.0], [5.0]], ["a", "a", "b", "b"]


@parametrize_with_checks([KLNeighborsClassifier(3, 1)])
def test_it_is_a_proper_estimator(estimator, check):
    check(estimator)


def test_it_abstains_where_too_few_agree():
    model = KLNeighborsClassifier(2, 2).fit(POINTS, LABELS)
    assert model.predict([[0], [2.5], [5]]).tolist() == ["a", "abstain", "b"]
    assert model.score([[0], [2.5]], ["a", "a"]) == 0.5


def test_an_abstention_is_a_flip_unless_a_class_is_the_target():
    model = KLNeighborsClassifier(2, 2, abstain_label="?").fit(POINTS, LABELS)
    anything, aimed = (measure(model, [[0.0]], threat=Threat(target=t)) for t in (None, "b"))
    assert (anything.witness_label[0], anything.upper[0]) == ("?", pytest.approx(2))
    assert (aimed.witness_label[0], aimed.upper[0]) == ("b", pytest.approx(3))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KLNeighborsClassifier(2, 3), "1 <= l <= k"),
        (KLNeighborsClassifier(5, 3), "Lower k"),
        (KLNeighborsClassifier(2, 2, abstain_label="a"), "one of the classes"),
        (KLNeighborsClassifier(2, 2, abstain_label=float("nan")), "text or a whole number"),
        (KLNeighborsClassifier(2, 2, abstain_label=0.5), "text or a whole number"),
        (KLNeighborsClassifier(2, 2, abstain_label=(1, 2)), "text or a whole number"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(model, message):
    with pytest.raises(StandoffError, match=message):
        model.fit(POINTS, LABELS)
