"""What `substitute`, `typos` and `protected` allow, and how far apart two texts then are."""

from itertools import combinations, product

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

import standoff
from standoff import StandoffError, Threat
from standoff._core.threat import describe
from standoff._domains.edits import Edits, applied
from standoff._domains.texts import Text, objects
from standoff._domains.words import Tokeniser, WordRules
from standoff._io.threats import read_threat

TYPOS = Edits(Threat("words", typos=True))


def size(before, after, **fields):
    rules = WordRules(Threat("words", **fields), Tokeniser())
    return rules.sizes(objects([Text(before)]), objects([Text(after)]))[0]


def test_positions_are_words_in_any_script():
    text = "Don\u2019t e-mail: £150, cafe\u0301 हिन्दी!"
    words = [position.word for position in TYPOS.positions(text)]
    assert words == ["Don\u2019t", "e", "mail", "150", "cafe\u0301", "हिन्दी"]


@pytest.mark.parametrize(
    ("word", "allowed", "refused"),
    [
        ("free", "fre fere frree xfree freez gree frwe fr3e fr\u0435e", "free fr pree frXee f3e3"),
        ("WIN", "WN IWN WINN WXIN QIN W1N", "WxIN qIN win"),
        ("cafe\u0301", "caf cafe cae\u0301f", "caf\u0301"),
        ("да", "дда ад д", "дб"),
    ],
)
def test_typos(word, allowed, refused):
    found = TYPOS.replacements(word)
    assert len(set(found)) == len(found)
    assert set(allowed.split()) <= set(found)
    assert not set(refused.split()) & set(found)


def test_synonyms_match_any_case_and_protected_words_stay():
    table = {"free": ["at no  cost"], "CAFÉ": "bar", "don't": ["do not"], "not": ["never"]}
    edits = Edits(Threat("words", substitute=table, protected=["Not"]))
    assert edits.replacements("FREE") == ("AT NO COST", "at no cost")
    assert edits.replacements("Don\u2019t") == ("Do not", "do not")
    assert edits.replacements("cafe\u0301") == ("bar",)
    assert [position.word for position in edits.positions("NOT a free lunch")] == ["free"]


@pytest.mark.parametrize("text", ["a a b, a.b", "b a  a a", "ab-a b"])
def test_the_distance_is_the_fewest_edits_that_give_the_text(text):
    table = {"a": ["a a", "b", "b, a"], "b": ["a", "a.b"], "ab": ["a"]}
    edits, fewest = Edits(Threat("words", substitute=table, delete=True)), {}
    positions = edits.positions(text)
    for count in range(len(positions) + 1):
        for some in combinations(positions, count):
            for new in product(*(edits.replacements(position.word) for position in some)):
                fewest.setdefault(applied(text, zip(some, new, strict=True)), count)
    for other, count in fewest.items():
        found = edits.between(text, other)
        assert (len(found), applied(text, found)) == (count, other)
    assert edits.between(text, text + "?") is None


def test_nothing_is_appended_or_deleted_unless_asked():
    text = "Win cash now!"
    assert size(text, "Wn ca$h now!", typos=True) == 2
    for other in ("Wn cash now! hi", "Win  now!", "Win cash now", "W cash now!", text):
        assert size(text, other, typos=True) == np.inf
    assert size(text, "Wn  now!", typos=True, delete=True) == 2
    assert size(text, "Win  now!", typos=True, delete=True, protected="cash") == np.inf
    assert size(text, "Wn cash now! hi hi", typos=True, append=True) == 3
    assert size(text, "Wn cash now! hi hi", typos=True, append=True, repeat=False) == np.inf
    assert size(text, "Wn cash now! hi", typos=True, words=["hi"]) == 2
    assert size(text, "Wn cash now! ho", typos=True, words=["hi"]) == np.inf


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"substitute": "synonyms.csv"}, "load_synonyms"),
        ({"substitute": {"free": []}}, "lists no synonym"),
        ({"substitute": {"free": [""]}}, "none of them empty"),
        ({"substitute": {"credit card": ["plastic"]}}, "'credit card', which is not one word"),
        ({"typos": True, "protected": ["e-mail"]}, "not one word"),
        ({"typos": 1}, "true or false"),
        ({"protected": ["not"]}, "protected is for edits in place"),
        ({"append": False}, "for edits in place"),
        ({"typos": True, "repeat": False}, "repeat would do nothing"),
        ({"typos": True, "append": False, "words": ["hi"]}, "append is False"),
        ({"norm": "l2", "typos": True}, "typos is for texts"),
    ],
)
def test_bad_fields(fields, message):
    with pytest.raises(StandoffError, match=message):
        Threat(**{"norm": "words"} | fields)


@pytest.mark.parametrize(
    "content",
    [
        "# by hand\nfree, gratis, at no cost\n\nprize,award,,\n",
        '\ufefffree\tgratis\r\nprize\taward\r\nfree\t"at no cost"\r\n',
        'free;"gratis, at no cost"\nprize;award',
        "sep=;\nWord;Synonyms;\nfree;gratis;at no cost\nprize;award;",
        "```\n,synonym 1,word\n0,gratis,free\n1,at no cost,free\n2,award,prize\n```",
        '{"free": ["gratis"], "prize": "award", "free": ["at no cost"]}',
    ],
)
def test_a_threat_file_takes_synonyms_from_a_file(tmp_path, content):
    (tmp_path / "synonyms").write_bytes(content.encode())
    (tmp_path / "threat.toml").write_text('substitute = "synonyms"\nprotected = ["not"]')
    threat = read_threat(tmp_path / "threat.toml", None, typos=True)
    assert threat.substitute == {"free": ("gratis", "at no cost"), "prize": ("award",)}
    assert describe(threat) == "words substituted or mistyped (synonyms for 2, 1 protected)"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\nfree gratis", "Line 2: .*not one word"),
        ("free\n", "no synonym"),
        ("[1]", "object"),
        ("warm,cold|dull", "may be several synonyms"),
        ('warm,"cold;dull"', "may be several synonyms"),
        ("warm,\"['cold', 'dull']\"", "may be several synonyms"),
        ('free,"at no\ncost"', "line 1 is not closed"),
        ("free,gratis\0", "Line 1 holds the control character"),
        ("word,synonym,score\nfree,gratis,1", "a column 'score'"),
        ("Exported,today\nword,synonym\nfree,gratis", "Line 2 is a header"),
    ],
)
def test_bad_files_of_synonyms(tmp_path, content, message):
    (path := tmp_path / "synonyms.csv").write_text(content)
    with pytest.raises(StandoffError, match=message):
        standoff.load_synonyms(path)


def test_a_result_holds_its_table(tmp_path):
    threat = Threat("words", substitute={"free": ["gratis"]}, typos=True, protected=["not"])
    result = standoff.measure(lambda X: [0] * len(X), ["not free"], threat=threat, queries=20)
    standoff.save(result, tmp_path / "run.standoff")
    assert standoff.load(tmp_path / "run.standoff").threat == threat


@pytest.mark.parametrize(
    ("pattern", "deleted"),
    [(r"\S+", "o'clock!"), (r"[\w']+", "o'clock"), (r"\b\w\w+\b", "clock"), (r"\w+|\S", "!")],
)
def test_changes_names_the_words_that_upper_counts(pattern, deleted):
    model = make_pipeline(CountVectorizer(token_pattern=pattern), MultinomialNB())
    model.fit([f"{deleted} {deleted} {deleted}", "one", "two"], [1, 0, 0])
    threat = Threat("words", delete=True, words=["unknown"])
    result = standoff.measure(model, ["At o'clock! Now"], threat=threat)
    assert (result.upper[0], result.to_frame()["changes"][0]) == (1, f"delete {deleted}")


def test_a_report_marks_each_edit(tmp_path):
    model = make_pipeline(CountVectorizer(), MultinomialNB()).fit(["free cash", "at home"], [1, 0])
    threat = Threat("words", substitute={"free": "at <b>"}, protected="cash")
    result = standoff.measure(model, ["Cash, FREE!"], threat=threat)
    assert result.to_frame()["changes"][0] == "replace FREE -> AT <B>"
    standoff.report(result, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "Cash, <del>FREE</del>!" in page
    assert "Cash, <ins>AT &lt;B&gt;</ins>!" in page
