"""Vectorisers and word lists that are out of the ordinary, with weights set by hand."""

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import standoff
from standoff import Threat
from standoff._core.mail import MailText


def filter_with(weights, intercept, **options):
    linear = LogisticRegression()
    linear.coef_, linear.intercept_ = np.array([[*weights.values()]], float), np.array([intercept])
    linear.classes_, linear.n_features_in_ = np.arange(2), len(weights)
    return make_pipeline(CountVectorizer(vocabulary=list(weights), **options).fit([""]), linear)


def assert_fewest(fewest, model, text, **rules):
    result = standoff.measure(model, [text], threat=Threat("words", **rules), timeout=None)
    assert (result.lower[0], result.upper[0]) == (fewest, fewest)
    assert model.predict(result.witness) != model.predict([text])
    standoff.check(result, model)
    return result.witness[0]


@pytest.mark.parametrize("repeat", [True, False])
def test_a_listed_word_that_only_ends_n_grams_can_part_two_others(repeat):
    model = filter_with({"aa": 1, "cc aa": -5, "dd bb": 0}, -0.5, ngram_range=(1, 2))
    assert assert_fewest(2, model, "cc", words=["aa", "bb"], repeat=repeat) == "cc bb aa"


def test_the_only_unknown_word_is_kept_for_where_no_other_will_do():
    weights = {"aa": 1, "dd": 1, "cc aa": -5, "cc dd": -5, "aa dd": -5, "dd aa": -5}
    model = filter_with(weights | {"aa bb": -5, "dd bb": -5}, -1.5, ngram_range=(1, 2))
    witness = assert_fewest(4, model, "cc", words=["aa", "bb", "dd", "other"], repeat=False)
    assert witness.split()[1::2] == ["bb", "other"]


@pytest.mark.parametrize(
    ("options", "text", "words"),
    [
        ({"decode_error": "ignore"}, b"fr\xffee", 2),
        ({"decode_error": "replace", "encoding": "ascii"}, b"free\xff", 2),
        ({"decode_error": "replace", "token_pattern": r"\S+"}, b"\xff", 3),
    ],
)
def test_bad_bytes_are_read_as_the_vectoriser_reads_them(options, text, words):
    model = filter_with({"free": -1, "ok": 1, "fr": -9, "\ufffd": -2}, -0.5, **options)
    assert assert_fewest(words, model, text) == text + b" ok" * words


def test_bytes_that_cannot_be_decoded_are_a_fault_in_their_own_row():
    model, whole = filter_with({"ok": 1}, -1.5, encoding="utf-16"), "hi".encode("utf-16")
    result = standoff.measure(model, [whole, whole[:-1]], threat="words")
    assert result.lower.tolist() == [2, 0]
    assert result.witness[0].decode("utf-16") == "hi ok ok"


@pytest.mark.parametrize("sizes", [(1, 1), (1, 2)])
@pytest.mark.parametrize("word", ["-day", "pre-", "'n'"])
def test_a_word_that_is_read_only_beside_another_character_counts(word, sizes):
    pattern = r"(?u)\b[a-z'-]+\b"
    model = filter_with({word: 3, "ok": 1}, -5.5, token_pattern=pattern, ngram_range=sizes)
    assert_fewest(2, model, "hi")


def test_words_that_no_text_gives_do_not_count():
    assert_fewest(6, filter_with({"a": 9, "c++": 9, "e-mail": 9, "ok": 1}, -5.5), "hi")


MIXED = "Subject: hi\nContent-Type: multipart/mixed; boundary=b\n\n"


@pytest.mark.parametrize(
    "message",
    [
        "free",
        "\nfree\n",
        MIXED + "--b\n\nfree\n--b\n\nhi\n--b--\n",
        MIXED + "--b\n\nfree",
        "Subject: free\nContent-Type: message/delivery-status\n\nA: b\n\nC: d\n",
        "Subject: a\x0cb\x1cc\r\n d\r\n\r\nfree\r\n",
    ],
)
def test_an_edit_to_odd_mail_adds_its_words_and_nothing_else(message):
    model = make_pipeline(MailText(), filter_with({"free": -1, "ok": 1}, -0.5))
    witness = assert_fewest(2, model, message)
    before, after = (text.split() for text in MailText().transform([message, witness]))
    assert after == [*before, "ok", "ok"]


def test_xgboost_tells_words_that_cancel_from_no_words():
    booster = pytest.importorskip("xgboost").XGBClassifier(n_estimators=3, n_jobs=1)
    texts = ["", "spam", "spam spam", "ham", "ham ham", "spam ham"]
    model = make_pipeline(HashingVectorizer(n_features=1, norm=None), booster)
    model.fit(texts * 9, [0, 0, 0, 0, 0, 1] * 9)
    assert model.predict(["", "spam", "spam ham"]).tolist() == [0, 0, 1]
    result = standoff.measure(model, ["spam"], threat="words", queries=20)
    assert result.lower[0] <= 1
    assert "alternate_sign" in result.note[0]


@pytest.mark.parametrize("charset", ["utf-8", "us-ascii"])
def test_mail_with_bad_bytes_takes_a_word_from_outside_its_charset(charset):
    model = make_pipeline(MailText(), filter_with({"free": -1, "café": 1}, -0.5))
    header = f"Content-Type: text/plain; charset={charset}\n\n".encode()
    assert_fewest(2, model, header + b"free \xff \xc2\xa3\n")


def test_xgboost_behind_counts_is_exact():
    booster = pytest.importorskip("xgboost").XGBClassifier(n_estimators=3, n_jobs=1)
    texts = ["free", "free ok", "free ok ok"]
    model = make_pipeline(CountVectorizer(), booster).fit(texts * 9, [1, 1, 0] * 9)
    assert_fewest(2, model, "free")
