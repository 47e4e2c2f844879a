"""The fewest words that get a spam through: pipelines on SMS and SpamAssassin, and bogofilter."""

import argparse
import shutil
import subprocess
import tarfile
import tempfile
from functools import partial
from itertools import chain, combinations, islice, product
from pathlib import Path

import numpy as np
from harness import fastest, heading, line, timed
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import BernoulliNB, MultinomialNB
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import standoff
from standoff._core.mail import MailText, from_bytes, to_bytes
from standoff._domains.edits import Edits, applied
from standoff._io.program import Program
from standoff._io.texts import read_texts

FILTERS = {
    "counts": lambda: [CountVectorizer(), MultinomialNB()],
    "indicators": lambda: [CountVectorizer(), BernoulliNB()],
    "tf-idf": lambda: [TfidfVectorizer(), LinearSVC()],
    "sublinear": lambda: [TfidfVectorizer(sublinear_tf=True), LinearSVC()],
    "hashing": lambda: [HashingVectorizer(), LinearSVC()],
    "bigrams": lambda: [TfidfVectorizer(ngram_range=(1, 2)), LinearSVC()],
}
CHARACTER_FILTERS = {
    "char_wb": lambda: [TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4)), LinearSVC()],
    "char": lambda: [TfidfVectorizer(analyzer="char", ngram_range=(1, 3)), LinearSVC()],
}

# Few enough that every set of substitutions in a message can be tried.
SYNONYMS = {
    "free": ["gratis", "on us"],
    "call": ["ring", "dial"],
    "txt": ["say"],
    "text": ["say", "write"],
    "claim": ["get", "take"],
    "prize": ["gift", "treat"],
    "cash": ["money"],
    "won": ["got"],
    "win": ["get"],
    "mobile": ["cell"],
    "reply": ["answer"],
    "stop": ["quit"],
    "urgent": ["quick"],
    "now": ["right away"],
    "your": ["yr"],
    "send": ["give"],
    "new": ["fresh"],
    "service": ["help"],
    "contact": ["reach"],
    "guaranteed": ["sure"],
}


def split(folder, name):
    """Return training texts, test texts and their labels, with a quarter held out."""
    if name == "sms":
        data = read_texts(folder / "sms-spam/SMSSpamCollection", label="1")
        texts, labels = data.X, data.y
    else:
        with tarfile.open(folder / "spamassassin/easy_ham_and_spam.tar.xz") as archive:
            files = [member for member in archive if member.isfile()]
            texts = [from_bytes(archive.extractfile(member).read()) for member in files]
        labels = np.array(["spam" if file.name.startswith("spam") else "ham" for file in files])
    return train_test_split(texts, labels, random_state=0, stratify=labels)


def caught(predict, texts, labels, spam="spam"):
    return [texts[k] for k in np.flatnonzero((labels == "spam") & (predict(texts) == spam))]


def fitted(given, name, kind):
    train, test, y_train, y_test = split(given.data, name)
    steps = (FILTERS | CHARACTER_FILTERS)[kind]()
    model = make_pipeline(*[MailText()] * (name != "sms"), *steps).fit(train, y_train)
    return model, caught(model.predict, test, y_test)[: given.rows], train


def pipelines(given):
    heading(
        "Data", "Filter", "Caught", "Exact", "Median lower", "Median upper", "Seconds", "Predicts"
    )
    for name in given.sets:
        for kind in given.filters:
            model, X, _ = fitted(given, name, kind)
            standoff.measure(model, X[:1], threat="words", budget=1)
            seconds, result = timed(lambda m=model, X=X: standoff.measure(m, X, threat="words"))
            jobs = [lambda m=model, r=result: (m.predict(r.X), m.predict(r.witness))]
            jobs += [lambda m=model, X=X: standoff.measure(m, X, threat="words")] * (seconds < 1)
            predicts, *again = fastest(*jobs, seconds=0.5)
            seconds = min([seconds, *again])
            standoff.check(result, model)
            medians = np.median(result.lower), np.median(result.upper)
            line(
                name,
                kind,
                len(X),
                f"{result.exact.mean():.0%}",
                *medians,
                seconds,
                seconds / predicts,
            )


def neighbours_in_meaning(texts, count=4):
    """Stand in for a thesaurus: each word's nearest others, by latent semantic analysis."""
    counter = TfidfVectorizer(min_df=3)
    vectors = TruncatedSVD(50, random_state=0).fit(counter.fit_transform(texts)).components_.T
    nearest = NearestNeighbors(n_neighbors=count, metric="cosine").fit(vectors).kneighbors()[1]
    words = counter.get_feature_names_out()
    return {word: words[others].tolist() for word, others in zip(words, nearest, strict=True)}


def edits(given):
    heading(
        *("Data", "Filter", "Edits", "Caught", "Exact", "Cannot flip"),
        *("Median lower", "Median upper", "Seconds", "Check"),
    )
    for name in given.sets:
        for kind in given.filters:
            model, X, train = fitted(given, name, kind)
            table = neighbours_in_meaning(train)
            for ways in given.edits:
                substitute = None if ways == "typos" else table
                threat = standoff.Threat("words", substitute=substitute, typos=ways != "synonyms")
                standoff.measure(model, X[:1], threat=threat, budget=1)
                seconds, result = timed(partial(standoff.measure, model, X, threat=threat))
                checking, _ = timed(partial(standoff.check, result, model))
                shares = (f"{s.mean():.1%}" for s in (result.exact, np.isinf(result.lower)))
                medians = np.median(result.lower), np.median(result.upper)
                line(name, kind, ways, len(X), *shares, *medians, seconds, checking)


def enumerated(given):
    """Give the model every substitution of one word, then of two, and so on."""
    heading(
        *("Filter", "Synonyms", "Caught", "Settled by enumeration", "Of those, flip", "Equal"),
        *("Texts tried", "Its seconds", "Ours"),
    )
    for kind in given.filters:
        model, X, train = fitted(given, "sms", kind)
        for name, table in (("few", SYNONYMS), ("many", neighbours_in_meaning(train))):
            threat = standoff.Threat("words", substitute=table)
            standoff.measure(model, X[:1], threat=threat)
            ours, result = timed(partial(standoff.measure, model, X, threat=threat))
            most = np.inf if table is SYNONYMS else given.queries
            fewest = partial(_fewest, model, Edits(threat), most)
            seconds, found = timed(partial(list, map(fewest, X)))
            least, is_settled, tried = map(np.array, zip(*found, strict=True))
            assert (result.upper >= least).all()
            assert (result.lower <= least)[is_settled].all()
            equal = (result.lower == least) & (result.upper == least)
            counts = (is_settled[rows].sum() for rows in (..., np.isfinite(least), equal))
            line(kind, name, len(X), *counts, tried.sum(), seconds, ours)


def _fewest(model, rules, most, text):
    """Return a bound on the fewest edits, whether it is the answer, and the texts that it took."""
    choices = [[(p, new) for new in rules.replacements(p.word)] for p in rules.positions(text)]
    tried = 0
    for size in range(1, len(choices) + 1):
        sets = chain.from_iterable(product(*some) for some in combinations(choices, size))
        while batch := [applied(text, each) for each in islice(sets, 2_000)]:
            tried += len(batch)
            if (model.predict(batch) != "spam").any():
                return size, True, tried
            if tried >= most:
                return size, False, tried
    return np.inf, True, tried


def hidden(given):
    heading("Data", "Filter", "upper / truth at 100 queries", "1,000", "10,000", "Queries used")
    for name in given.sets:
        for kind in given.filters:
            model, X, train = fitted(given, name, kind)
            truth, ratios = standoff.measure(model, X, threat="words").upper, []
            others = [train[k] for k in np.flatnonzero(model.predict(train) == "ham")[:500]]
            for queries in (100, 1_000, 10_000):
                result = standoff.measure(
                    lambda texts, model=model: model.predict(texts),
                    X,
                    threat=standoff.Threat("words", mail=name != "sms"),
                    queries=queries,
                    starts=others,
                    timeout=None,
                )
                ratios.append(np.mean(result.upper / truth))
            line(name, kind, *ratios, round(result.queries.mean()))


def bogofilter(given):
    if shutil.which("bogofilter") is None:
        raise SystemExit("This needs bogofilter on the PATH.")
    train, test, y_train, y_test = split(given.data, "spamassassin")
    # The attacker takes its words from good mail that the filter has not seen.
    ham = [test[k] for k in np.flatnonzero(y_test == "ham")]
    heading("Let through as", "Caught", "Let through", "Median words", "Median queries", "Seconds")
    with tempfile.TemporaryDirectory() as folder:
        command = ["bogofilter", "-C", "-d", folder]
        for label, flag in (("spam", "-s"), ("ham", "-n")):
            box = b"".join(_in_mailbox(train[k]) for k in np.flatnonzero(y_train == label))
            subprocess.run([*command, flag, "-M"], input=box, check=True)
        program = Program(
            [*command, "-M", "-T"], feed="mbox", prints="first-word", exit_codes=(0, 1, 2)
        )
        X = caught(program, test, y_test, "S")
        X += caught(program, train, y_train, "S")[: max(0, min(given.rows, 100) - len(X))]
        X = X[: min(given.rows, 100)]
        for goal in given.goals:
            threat = standoff.Threat("words", mail=True, target="H" if goal == "ham" else None)
            seconds, result = timed(
                lambda threat=threat: standoff.measure(
                    program, X, threat=threat, starts=ham, queries=given.queries, timeout=None
                )
            )
            through = f"{np.isfinite(result.upper).mean():.0%}"
            line(goal, len(X), through, np.median(result.upper), np.median(result.queries), seconds)


def _in_mailbox(message):
    raw = to_bytes(message)
    start = b"" if raw.startswith(b"From ") else b"From nobody Thu Jan  1 00:00:00 1970\n"
    return start + raw.replace(b"\nFrom ", b"\n>From ") + b"\n\n"


if __name__ == "__main__":
    tables = {table.__name__: table for table in (pipelines, edits, enumerated, hidden, bogofilter)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    parser.add_argument("table", choices=tables)
    parser.add_argument("--sets", nargs="+", default=["sms", "spamassassin"], metavar="NAME")
    parser.add_argument(
        "--filters", nargs="+", default=list(FILTERS), choices=FILTERS | CHARACTER_FILTERS
    )
    ways = ["synonyms", "typos", "both"]
    parser.add_argument("--edits", nargs="+", default=ways, choices=ways)
    parser.add_argument("--goals", nargs="+", default=["unsure", "ham"], choices=["unsure", "ham"])
    parser.add_argument("--rows", type=int, default=1000, help="the most caught spams")
    parser.add_argument("--queries", type=int, default=10_000, help="for bogofilter and enumerated")
    given = parser.parse_args()
    tables[given.table](given)
