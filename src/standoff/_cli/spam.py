"""`standoff fit spam`: multinomial naive Bayes on word counts, with Laplace smoothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from standoff._cli.terminal import show
from standoff._cli.validation import Folds
from standoff._core.errors import StandoffError, listing
from standoff._core.figures import counted
from standoff._core.mail import MailText
from standoff._core.word_counter import WordCounter
from standoff._io.data import Data
from standoff._io.labels import meaning
from standoff._io.mail import labelled_mail
from standoff._io.models import save_model
from standoff._io.texts import read_texts

_WORDS_SHOWN = 10
_MOST_PLAIN_WORDS = 10_000  # a smaller model keeps to scikit-learn's own types


def training_texts(
    train: str | None, ham: Sequence[str] = (), spam: Sequence[str] = (), **columns: Any
) -> Data:
    if ham or spam:
        if train is not None or not (ham and spam) or any(columns.values()):
            raise StandoffError("Give both --spam and --ham, and then no TRAIN and no columns.")
        return labelled_mail(ham, spam)
    if train is None:
        raise StandoffError("Give TRAIN, or else mail with --spam and --ham.")
    data = read_texts(train, **columns)
    if data.y is None:
        ways = "--label or --labels"
        if data.mail:
            ways = "--spam and --ham, or a folder that holds one named spam and another"
        raise StandoffError(f"Say which texts of {train} are spam, with {ways}.")
    if len(classes := np.unique(data.y)) != 2:
        raise StandoffError(
            f"{train}: A spam filter needs two labels, but it has {listing(classes)}. "
            "Check which column or file holds the labels."
        )
    return data


def fit_spam(data: Data, seed: int, output: str) -> None:
    assert data.y is not None
    steps, vectoriser, y = [MailText()] * data.mail, CountVectorizer(), data.y
    try:
        counts = vectoriser.fit_transform(MailText().transform(data.X) if data.mail else data.X)
    except RecursionError:
        raise StandoffError("A message has parts nested too deeply to read. Remove it.") from None
    except ValueError:
        raise StandoffError("The texts hold no words. Name their column with --text.") from None
    bayes = MultinomialNB(alpha=1.0).fit(counts, y)
    if len(vectoriser.vocabulary_) > _MOST_PLAIN_WORDS:
        vectoriser.__class__ = WordCounter
    save_model(make_pipeline(*steps, vectoriser, bayes), output)
    side = _spam_side(bayes)
    spam, ham = bayes.classes_[[side, 1 - side]].tolist()
    ratios = bayes.feature_log_prob_[side] - bayes.feature_log_prob_[1 - side]
    order, words = np.argsort(-ratios, kind="stable"), vectoriser.get_feature_names_out()
    show(
        f"Fitted a spam filter on {counted(len(y), 'message')}: {np.sum(y == spam):,} spam "
        f"({spam!r}) and {np.sum(y == ham):,} ham ({ham!r}).\n"
        f"Model: naive Bayes on the counts of {counted(len(words), 'word')}.\nSaved {output}"
    )
    show(_mistakes(Folds(counts, y, 1, seed), spam))
    for name, leaders in (("Spammiest", order), ("Hammiest", order[::-1])):
        shown = (f"{words[k][:30]} ({ratios[k]:+.1f})" for k in leaders[:_WORDS_SHOWN])
        show(f"{name} words (log ratio): {', '.join(shown)}")


def _spam_side(bayes: MultinomialNB) -> int:
    """Return the class that is called spam, or else the rarer."""
    for side, label in enumerate(map(meaning, bayes.classes_.tolist())):
        if label in ("spam", "junk", "yes", 1):
            return side
        if label in ("ham", "no", 0):
            return 1 - side
    return int(bayes.class_count_.argmin())


def _mistakes(folds: Folds, spam: Any) -> str:
    if folds.count == 0 or folds.singletons:
        return "There are too few messages to count false positives and false negatives."
    is_spam, caught = folds.y == spam, np.zeros(len(folds.y), bool)
    for fold in range(folds.count):
        train, test = folds.fold != fold, folds.fold == fold
        # A word that only the held-out messages have is not in that fold's vocabulary.
        seen = np.union1d(folds.X[train].indices, [0])
        bayes = MultinomialNB(alpha=1.0).fit(folds.X[train][:, seen], folds.y[train])
        caught[test] = bayes.predict(folds.X[test][:, seen]) == spam
    scope = f"{'a sample of ' * folds.is_sample}{len(caught):,}"
    lines = [f"Cross-validated ({folds.count} folds, {scope} messages):"]
    for name, wrong, fate in (
        ("False positives", caught[~is_spam], "ham called spam"),
        ("False negatives", ~caught[is_spam], "spam let through"),
    ):
        lines.append(f"  {name}: {wrong.sum():,} of {len(wrong):,} {fate} ({wrong.mean():.2%})")
    return "\n".join(lines)
