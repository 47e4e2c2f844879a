"""Texts through `measure`: containers, options, bad input, saving and checking."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC
from sklearn.utils import murmurhash3_32

import standoff
from standoff import StandoffError, Threat
from standoff._families.text.solve.spelling import preimages
from tests.oracles.words import assert_witnesses


@pytest.fixture(scope="module")
def bayes(messages):
    return make_pipeline(CountVectorizer(), MultinomialNB()).fit(*messages)


@pytest.mark.parametrize(
    "container",
    [
        list,
        np.array,
        lambda texts: np.array(texts, object),
        lambda texts: pd.Series(texts, index=list("abcdef"), name="body"),
        lambda texts: pd.DataFrame({"body": texts}),
        lambda texts: [text.encode() for text in texts],
    ],
)
def test_a_witness_comes_in_the_container_of_x_and_survives_a_file(
    container, bayes, messages, tmp_path
):
    texts = messages[0][:6]
    X, plain = container(texts), standoff.measure(bayes, texts, threat="words")
    standoff.save(standoff.measure(bayes, X, threat="words"), tmp_path / "run")
    result = standoff.load(tmp_path / "run")
    assert type(result.witness) is type(X)
    np.testing.assert_array_equal(result.upper, plain.upper)
    assert list(result.to_frame().changes) == list(plain.to_frame().changes)
    assert standoff.check(result, bayes, strict=True) == (6, 0)


def test_changes_are_told_in_words(bayes):
    text = "free free prize"
    margin = np.diff(bayes.predict_log_proba([text]))
    ratios = dict(
        zip(
            bayes[0].get_feature_names_out(),
            np.diff(bayes[1].feature_log_prob_.T)[:, 0],
            strict=True,
        )
    )
    copies = int(np.ceil(margin.item() / -ratios["home"]))
    result = standoff.measure(bayes, [text], threat=Threat("words", words=["Home"]))
    assert result.to_frame().changes[0] == f"append Home x{copies}"
    assert "words appended (from a list of 1)" in repr(result)
    result = standoff.measure(bayes, [text], threat=Threat("words", words=[], delete=True))
    assert result.to_frame().changes[0] == "delete free x2, prize"


def test_a_list_with_no_useful_word_is_proven_safe(bayes, messages):
    svm = make_pipeline(TfidfVectorizer(), LinearSVC()).fit(*messages)
    for model in (bayes, svm):
        threat = Threat("words", words=["unseen", "a"])
        result = standoff.measure(model, messages[0][:3], threat=threat)
        assert np.isinf(result.lower).all()
        assert standoff.check(result, model, strict=True).proved == 3


def test_odd_texts_are_ordinary_and_a_missing_one_is_a_fault(bayes):
    X = ["", " \n", "日本語 🙂", "free\x00prize", "caf\udce9 free", None, np.nan, "free " * 20_000]
    result = standoff.measure(bayes, X, threat=Threat("words", delete=True))
    assert list(result.status) == ["closed"] * 5 + ["fault"] * 2 + ["closed"]
    assert standoff.check(result, bayes).proved == 6


def test_a_witness_is_not_written_past_the_limit(bayes):
    result = standoff.measure(bayes, ["free " * 200_000], threat="words", queries=5)
    assert (result.lower[0], result.upper[0], result.status[0]) == (100_001, np.inf, "limit")
    standoff.check(result, bayes, strict=True)


@pytest.mark.filterwarnings("ignore:Upper case")
@pytest.mark.parametrize(
    "vectoriser",
    [
        CountVectorizer(strip_accents="unicode", token_pattern=r"[^\s!]+"),
        CountVectorizer(vocabulary=["free", "lunch", "Thanks", "a", "the"], stop_words=["the"]),
        CountVectorizer(lowercase=False, dtype=np.float32),
        HashingVectorizer(n_features=1 << 12),
    ],
)
def test_settings_of_the_vectoriser(vectoriser, messages):
    texts = [text.replace("free", "free™") for text in messages[0]]
    texts = texts if getattr(vectoriser, "strip_accents", None) else messages[0]
    model = make_pipeline(vectoriser, LogisticRegression()).fit(texts, messages[1])
    for threat in (Threat("words"), Threat("words", delete=True)):
        result = standoff.measure(model, texts[:9], threat=threat)
        assert result.exact.all()
        assert_witnesses(result, model)


def test_wrappers_around_the_whole_pipeline(bayes, messages):
    search = GridSearchCV(bayes, {"multinomialnb__alpha": [0.5, 1]}, cv=2).fit(*messages)
    cut = FixedThresholdClassifier(bayes, threshold=0.9).fit(*messages)
    svm = make_pipeline(TfidfVectorizer(), LinearSVC())
    calibrated = CalibratedClassifierCV(svm, cv=2, ensemble=False).fit(*messages)
    for model in (search, cut, calibrated):
        result = standoff.measure(model, messages[0][:6], threat="words")
        assert result.exact.all()
        assert_witnesses(result, model)


@pytest.mark.parametrize(
    ("steps", "named"),
    [
        ([CountVectorizer(analyzer="char_wb", ngram_range=(3, 3)), MultinomialNB()], "character"),
        ([CountVectorizer(tokenizer=str.split, token_pattern=None), LinearSVC()], "own tokenizer"),
        ([CountVectorizer(token_pattern=r"\w+ \w+|\w+"), MultinomialNB()], "token_pattern"),
        ([TfidfVectorizer(), SVC()], "SVC behind anything but counts"),
    ],
)
def test_a_pipeline_that_cannot_be_read_is_named_and_searched(steps, named, messages):
    model = make_pipeline(*steps).fit(*messages)
    result = standoff.measure(model, messages[0][:3], threat="words", queries=300, timeout=None)
    assert (result.lower == 0).all()
    assert np.isfinite(result.upper).all()
    assert named in result.note[0]
    assert_witnesses(result, model)


def test_other_columns_of_a_table_stay_as_they_are(messages):
    X = pd.DataFrame({"size": np.arange(90) % 2, "body": messages[0]})
    columns = ColumnTransformer([("words", CountVectorizer(), "body")], remainder="passthrough")
    model = make_pipeline(columns, MultinomialNB()).fit(X, messages[1])
    result = standoff.measure(model, X[:3], threat="words", queries=100, timeout=None)
    assert (model.predict(result.witness) != result.label).all()
    standoff.check(result, model)
    with pytest.raises(StandoffError, match="differ from X"):
        standoff.check(replace(result, witness=result.witness.assign(size=7)), model)


@pytest.mark.parametrize("vectoriser", [CountVectorizer(binary=True), TfidfVectorizer()])
def test_forged_claims_fail(vectoriser, messages):
    model = make_pipeline(vectoriser, LogisticRegression(C=10)).fit(*messages)
    result = standoff.measure(model, messages[0][:6], threat=Threat("words", repeat=False))
    proofs, endless = result._certificates, np.full(6, np.inf)
    longer = proofs.steps.copy()
    longer[proofs.step_starts[:-1]] += 1
    forgeries = {
        "certificate": [
            replace(result, lower=result.lower + 1, upper=endless),
            replace(result, lower=endless, upper=endless),
            replace(result, _certificates=replace(proofs, steps=longer)),
            replace(result, _certificates=replace(proofs, weights=proofs.weights * np.nan)),
            replace(result, threat=Threat("words", delete=True), upper=endless),
        ],
        "distance": [
            replace(result, witness=[text + " more" for text in result.witness]),
            replace(result, witness=["x" + text for text in result.witness]),
            replace(result, threat=Threat("words", words=["the"])),
        ],
    }
    for cause, forged in forgeries.items():
        for forgery in forged:
            with pytest.raises(StandoffError, match=cause):
                standoff.check(forgery, model)
    other = make_pipeline(vectoriser, LogisticRegression(C=1)).fit(*messages)
    with pytest.raises(StandoffError, match="another model"):
        standoff.check(result, other)


@pytest.mark.parametrize(
    ("X", "threat", "told"),
    [
        (["free"], lambda: "l2", 'threat="words"'),
        ("free", lambda: "words", r"pass \[X\]"),
        ([], lambda: "words", "no texts"),
        (np.ones((2, 2)), lambda: "words", "list of texts"),
        (["free"], lambda: Threat("words", words=["ice-cream"]), "'ice', 'cream'"),
        (["free"], lambda: Threat("words", words="lunch"), "must be a list"),
        (["free"], lambda: Threat("words", bounds=(0, 1)), "for columns"),
        (["free"], lambda: Threat("l1", delete=True), "for texts"),
        (["free"], lambda: Threat("words", repeat="no"), "true or false"),
    ],
)
def test_bad_input_is_explained(X, threat, told, bayes):
    with pytest.raises(StandoffError, match=told):
        standoff.measure(bayes, X, threat=threat())


@pytest.mark.parametrize(("bucket", "sign", "buckets"), [(0, -1, 3), (5, 1, 7), (999, -1, 1 << 20)])
def test_every_bucket_has_words(bucket, sign, buckets):
    codes = [murmurhash3_32(word) for word in preimages(bucket, sign, buckets, 5)]
    assert len(codes) >= 5
    assert {(abs(code) % buckets, np.sign(code)) for code in codes} == {(bucket, sign)}
