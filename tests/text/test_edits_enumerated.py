"""Brackets on edits in place, against the model's own answer to every edit of a text."""

import warnings
from dataclasses import replace
from itertools import combinations, combinations_with_replacement, product

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import standoff
from standoff import StandoffError, Threat
from standoff._cli import main
from standoff._core.mail import MailText
from standoff._domains.edits import Edits, applied
from standoff._families.text import effects
from standoff._io.models import save_model
from tests.oracles.seeds import FEW_SEEDS
from tests.oracles.words import WORDS, corpus, words_named
from tests.text.conftest import SPAMMY
from tests.text.test_enumeration import CLASSES, EXACT, GRAMS
from tests.text.test_mail import MAIL


def characters(analyzer, sizes, **settings):
    return lambda: [TfidfVectorizer(analyzer=analyzer, ngram_range=sizes, **settings), LinearSVC()]


OVERLAPPING = GRAMS | {
    "characters": characters("char", (1, 4)),
    "one character": characters("char", (1, 1), norm=None),
    "characters, stripped": characters("char", (3, 3), strip_accents="ascii", binary=True),
    "padded": characters("char_wb", (2, 4), sublinear_tf=True),
    "padded, long": characters("char_wb", (5, 6)),
    "hashed characters": lambda: [
        HashingVectorizer(analyzer="char", ngram_range=(2, 3), n_features=64),
        LinearSVC(),
    ],
    "joined words": lambda: [CountVectorizer(token_pattern=r"\S+"), MultinomialNB()],
    "hyphens": lambda: [TfidfVectorizer(token_pattern=r"\b(?:[a-e]|(?i:X)-?|-)+"), LinearSVC()],
}
FEWER_SEEDS = FEW_SEEDS[::2]
GAPS = [" "] * 6 + ["-", ", ", "\n", "  ", " \u2014 ", "."]
SYNONYMS = [*WORDS, "aa bb", "cc cc", "dd-ee", "other", "a", "\u00e9e", "\u0431", "AA"]


def punctuated(random, text):
    return "".join(word + random.choice(GAPS) for word in text.split())[
        : -1 if len(text) % 2 else None
    ]


def fewest(model, text, threat, deepest):
    """Return the fewest edits, or `deepest + 1` if it takes more."""
    edits, sized = Edits(threat), {}
    choices = [[(p, new) for new in edits.replacements(p.word)] for p in edits.positions(text)]
    words = threat.words or WORDS * bool(threat.append)
    tails = combinations_with_replacement if threat.repeat else combinations
    for size in range(deepest + 1):
        for appended in range(size + 1 if words else 1):
            for some, tail in product(
                combinations(choices, size - appended), tails(words, appended)
            ):
                for each in product(*some):
                    sized.setdefault(" ".join([applied(text, each), *tail]), size)
    labels = model.predict([*sized])
    flips = (labels != labels[0]) & (threat.target is None or labels == threat.target)
    return np.array([*sized.values()])[flips].min(initial=deepest + 1)


def compare(steps, seed, deepest=4, classes=2, rows=5, longest=6, **fields):
    """Return the model, the result, and the true sizes as far as `deepest`."""
    random = np.random.default_rng(seed)
    texts, labels = corpus(random, classes)
    texts = [punctuated(random, text) for text in texts]
    with warnings.catch_warnings(action="ignore"):
        model = make_pipeline(*steps()).fit(texts, labels)
    table = {word: random.choice(SYNONYMS, 2) for word in random.permutation(WORDS)[1:].tolist()}
    threat = Threat("words", **{"substitute": table} | fields)
    X = [
        "",
        *(" ".join(text.split(" ")[:longest]) for text in texts[: rows - 1]),
        texts[7] + texts[8][:2],
    ][: rows + 1]
    X = [text[: 3 * longest] for text in X]
    result = standoff.measure(model, X, threat=threat, timeout=None, queries=20)
    assert result._certificates.method == "edits", result.note
    standoff.check(result, model, strict=True)
    found = np.isfinite(result.upper)
    np.testing.assert_array_equal(words_named(result)[found], result.upper[found])
    truth = np.array([fewest(model, text, threat, deepest) for text in X])
    assert (result.lower.clip(max=deepest + 1) <= truth).all(), (result.lower, truth)
    assert (result.upper >= truth).all()
    return model, result, truth


def assert_exact(result, truth, deepest=4):
    np.testing.assert_array_equal(result.lower.clip(max=deepest + 1), truth)
    np.testing.assert_array_equal(result.upper.clip(max=deepest + 1), truth)


@pytest.mark.parametrize("seed", FEWER_SEEDS)
@pytest.mark.parametrize("name", EXACT)
def test_substitutions_are_exact(name, seed):
    more = [{}, {"delete": True}, {"words": ["aa", "dd"], "repeat": False}, {"protected": ["BB"]}]
    _, result, truth = compare(EXACT[name], seed + len(name), **more[(seed // 2 + len(name)) % 4])
    if name != "complement":  # With no prior, a text with no words is a tie.
        assert_exact(result, truth)


@pytest.mark.parametrize("seed", FEWER_SEEDS)
@pytest.mark.parametrize("name", ["bernoulli", "counts", "tf-idf"])
def test_appending_as_well_is_exact(name, seed):
    assert_exact(*compare(EXACT[name], seed, deepest=3, append=True)[1:], deepest=3)


@pytest.mark.parametrize("seed", FEWER_SEEDS)
@pytest.mark.parametrize("name", ["tf-idf", "many buckets", "padded"])
def test_typos_are_exact(name, seed):
    steps = (
        EXACT
        | OVERLAPPING
        | {"many buckets": lambda: [HashingVectorizer(n_features=500), LinearSVC()]}
    )
    _, result, truth = compare(steps[name], seed, 2, rows=2, longest=2, typos=True, substitute=None)
    if name != "padded" or not any(mark in "".join(result.X) for mark in "-."):
        assert_exact(result, truth, 2)


@pytest.mark.parametrize("seed", FEWER_SEEDS)
@pytest.mark.parametrize("name", OVERLAPPING)
def test_few_overlapping_edits_are_exact(name, seed):
    assert_exact(*compare(OVERLAPPING[name], seed, longest=4, delete=bool(seed % 4))[1:])


@pytest.mark.parametrize("seed", FEWER_SEEDS)
@pytest.mark.parametrize("name", OVERLAPPING)
def test_many_overlapping_edits_get_a_bound(name, seed, monkeypatch):
    monkeypatch.setattr(effects, "_MOST_COMBINATIONS", 1)
    _, result, truth = compare(OVERLAPPING[name], seed, delete=not seed % 4)
    np.testing.assert_array_equal(result.lower > 1, truth > 1)


@pytest.mark.parametrize("seed", FEWER_SEEDS)
@pytest.mark.parametrize("name", CLASSES)
def test_several_classes(name, seed):
    target = 1 if (seed // 2 + len(name)) % 2 else None
    _, result, truth = compare(CLASSES[name], seed, classes=3, target=target)
    if target is None and "one-vs-one" not in name:
        assert_exact(result, truth)


@pytest.mark.parametrize("lowercase", [True, False])
@pytest.mark.parametrize("accents", [None, "ascii", "unicode"])
def test_case_and_accents_are_read_as_the_vectoriser_reads_them(accents, lowercase):
    random = np.random.default_rng(0)
    words = [
        "cafe",
        "Cafe",
        "CAF\u00c9",
        "caf\u00e9",
        "cafe\u0301",
        "Stra\u00dfe",
        "STRASSE",
        "the",
    ]
    texts = [" ".join(random.choice(words, 4)) for _ in range(30)]
    vectoriser = TfidfVectorizer(strip_accents=accents, lowercase=lowercase, stop_words=["the"])
    model = make_pipeline(vectoriser, LinearSVC()).fit(texts, np.arange(30) % 2)
    table = {"caf\u00e9": ["stra\u00dfe", "cafe"], "strasse": ["Caf\u00e9"], "the": ["cafe"]}
    threat = Threat("words", substitute=table)
    result = standoff.measure(model, texts[:12], threat=threat, timeout=None)
    truth = np.array([fewest(model, text, threat, 4) for text in texts[:12]])
    assert len(set(truth)) > 1
    assert_exact(result, truth)
    standoff.check(result, model, strict=True)


def test_a_capital_sigma_is_read_by_the_word_after_it():
    texts = ["\u0391\u03a3.\u0392", "\u0391\u03a3.1"]
    model = make_pipeline(CountVectorizer(), MultinomialNB()).fit(texts, [0, 1])
    result = standoff.measure(model, texts[:1], threat=Threat("words", substitute={"\u0392": "1"}))
    assert (result.lower[0], result.witness[0]) == (1, texts[1])


def test_a_bound_that_is_too_high_fails_its_check(messages):
    model = make_pipeline(TfidfVectorizer(), LinearSVC()).fit(*messages)
    result = standoff.measure(model, messages[0][:1], threat=Threat("words", typos=True))
    assert 1 < result.lower[0] == result.upper[0] < np.inf
    raised = replace(result, lower=result.lower + 1, upper=result.upper + np.inf)
    for _ in range(2):  # as it is, and with the certificate's own claim raised too
        with pytest.raises(StandoffError, match="does not prove"):
            standoff.check(raised, model)
        raised._certificates.steps[0] += 1


def test_mail_is_edited_in_its_body(messages):
    model = make_pipeline(MailText(), CountVectorizer(), MultinomialNB())
    model.fit(["\n" + text for text in messages[0]], messages[1])
    X = [MAIL[name] for name in ("plain", "base64", "printable", "eight bits", "everything")]
    threat = Threat("words", substitute={"free": "caf\u00e9", "claim": "lunch thanks"}, typos=True)
    result = standoff.measure(model, X, threat=threat, timeout=None)
    assert result.exact.all()
    assert np.isfinite(result.upper[:4]).all()
    standoff.check(result, model, strict=True)


def test_the_command_line_needs_no_side_file_to_check(messages, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(make_pipeline(CountVectorizer(), MultinomialNB()).fit(*messages), "filter.skops")
    (tmp_path / "texts.csv").write_text("text\nFree prize now\n")
    (tmp_path / "synonyms.csv").write_text("free,lunch thanks\nprize,home\n")
    edits = "--substitute synonyms.csv --protect free"
    measured = CliRunner().invoke(main, f"measure filter.skops texts.csv {edits} --typos -o run")
    assert measured.exit_code == 0, measured.output
    (tmp_path / "synonyms.csv").unlink()
    assert standoff.load("run").witness[0].startswith("Free ")
    assert CliRunner().invoke(main, "check run filter.skops --strict").exit_code == 0


def test_hardening_trains_on_the_edits(messages):
    model = make_pipeline(CountVectorizer(), MultinomialNB()).fit(*messages)
    threat = Threat(
        "words", substitute=dict.fromkeys(SPAMMY, "lunch lunch lunch lunch lunch lunch")
    )
    hardened = standoff.harden(model, *messages, threat=threat, budget=1, rounds=2)
    before, after = (
        standoff.measure(m, messages[0], threat=threat).lower for m in (model, hardened)
    )
    assert (after > 1).sum() > (before > 1).sum()
