"""The fewest words that flip a text, by giving the model every edit in turn."""

import re
from itertools import combinations, combinations_with_replacement, permutations, product

import numpy as np

import standoff

WORDS = ["aa", "bb", "cc", "dd", "ee"]


def corpus(random, classes=2, size=40):
    """Return short texts, in which each class favours some words, and their labels."""
    tastes = random.dirichlet(np.ones(len(WORDS)) * 0.7, classes) + 0.02
    shares = random.dirichlet(np.ones(classes) * 4)
    labels = np.append(np.tile(np.arange(classes), 3), random.choice(classes, size, p=shares))
    texts = [
        " ".join(random.choice(WORDS, random.integers(1, 6), p=tastes[k] / tastes[k].sum()))
        for k in labels
    ]
    return [*texts, " ".join(WORDS)], np.append(labels, 0)


def edits(text, size, threat, words, ordered):
    own = text.split()
    for deletions in range(min(size, len(own)) + 1 if threat.delete else 1):
        count = size - deletions
        if threat.repeat:
            tails = product(words, repeat=count)
            tails = tails if ordered else combinations_with_replacement(words, count)
        else:
            tails = (permutations if ordered else combinations)(words, count)
        heads = dict.fromkeys(combinations(own, len(own) - deletions))
        yield from (" ".join([*head, *tail]) for tail, head in product(list(tails), heads))


def fewest(predict, text, threat, words, deepest, ordered=False):
    """Return the fewest words, or `deepest + 1` if it takes more than `deepest`."""
    candidates = [list(edits(text, size, threat, words, ordered)) for size in range(deepest + 1)]
    labels = np.asarray(predict([edited for some in candidates for edited in some]))
    sizes = np.repeat(np.arange(deepest + 1), [len(some) for some in candidates])
    flips = (labels != labels[0]) & (threat.target is None or labels == threat.target)
    return sizes[flips].min(initial=deepest + 1)


def assert_witnesses(result, model, predict=None):
    predict, found = predict or getattr(model, "predict", model), np.isfinite(result.upper)
    np.testing.assert_array_equal(predict(result.X), result.label)
    np.testing.assert_array_equal(predict(result.witness), result.witness_label)
    assert (result.witness_label != result.label)[found].all()
    for text, witness, upper in zip(result.X, result.witness, result.upper, strict=True):
        if upper == np.inf:
            assert witness == text
        elif not (result.threat.delete or result.threat.mail):
            assert witness.startswith(text)
            assert len(witness[len(text) :].split()) == upper
    np.testing.assert_array_equal(words_named(result)[found], result.upper[found])
    standoff.check(result, model)


def words_named(result):
    """Count the words that each row's `changes` names."""

    def count(entry):
        named = re.fullmatch(r"(?s).*?(?: x(\d+))?(?: and (\d+) more)?", entry)
        return int(named[1] or 1) + int(named[2] or 0)

    lines = result.to_frame()["changes"]
    return np.array([sum(map(count, re.split("[,;] (?![,;]|$)", line))) for line in lines])
