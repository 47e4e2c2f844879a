"""Reading a vectoriser, and the steps after it that weigh and normalise its counts."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import (
    CountVectorizer,
    HashingVectorizer,
    TfidfTransformer,
    TfidfVectorizer,
)
from sklearn.preprocessing import Binarizer, Normalizer

from standoff._core.errors import Unsupported
from standoff._domains.words import Tokeniser
from standoff._families.text.bag import LOG, ONCE, PLAIN, Bag
from standoff._families.text.read.tokens import possible_words, tokeniser_of
from standoff._preprocess.steps import require_unchanged

_POWERS = {None: 0, "l1": 1, "l2": 2}


def read_bag(steps: list[Any]) -> tuple[Bag, int]:
    """Return the bag that the first steps make, and how many steps it takes in."""
    vectoriser = steps[0]
    bag, taken = _counts(vectoriser, tokeniser_of(vectoriser)), 1
    if type(vectoriser) is TfidfVectorizer:
        require_unchanged(vectoriser._tfidf)
        bag = _weighed(bag, vectoriser._tfidf)
    elif type(vectoriser) is HashingVectorizer:
        bag = _normalised(bag, vectoriser.norm)
    for step in steps[1:]:
        if type(step) is TfidfTransformer:
            bag = _weighed(bag, step)
        elif type(step) is Normalizer:
            bag = _normalised(bag, step.norm)
        elif type(step) is Binarizer and (indicators := above(bag, step.threshold)):
            bag = indicators
        else:
            break
        taken += 1
    return bag, taken


def above(bag: Bag, threshold: float) -> Bag | None:
    """Return the bag of the features that exceed a threshold, if that only asks for presence."""
    least = 0.0 if bag.power else 0.99 * bag.weights.min()
    if bag.signed or not 0 <= threshold <= least:
        return None
    return replace(bag, curve=ONCE, weights=np.ones(bag.width), power=0)


def _counts(vectoriser: Any, tokeniser: Tokeniser) -> Bag:
    hashed, (least, most) = type(vectoriser) is HashingVectorizer, vectoriser.ngram_range
    if np.dtype(vectoriser.dtype).itemsize < 4 and not vectoriser.binary:
        raise Unsupported(f"counts of type {np.dtype(vectoriser.dtype)}, which can overflow")
    if not 1 <= least <= most <= 16:
        raise Unsupported(f"the ngram_range {vectoriser.ngram_range!r}")
    signed = hashed and bool(vectoriser.alternate_sign) and not vectoriser.binary
    counter = copy(vectoriser)
    counter.binary, counter.norm, counter.dtype = False, None, np.float64

    def count(texts: Sequence[str], unsigned: bool) -> Any:
        counter.alternate_sign = signed and not unsigned
        counts = counter.transform(texts) if hashed else CountVectorizer.transform(counter, texts)
        return sparse.csr_array(counts).sorted_indices()

    width = count([""], False).shape[1]
    # Stripping accents can give a word that, spelled as it is read, is read as another.
    screened = not hashed and counter.fixed_vocabulary_ and not counter.strip_accents
    return Bag(
        count=count,
        tokeniser=tokeniser,
        stop_words=frozenset(vectoriser.get_stop_words() or ()),
        sizes=range(least, most + 1),
        vocabulary=None if hashed else counter.vocabulary_,
        is_readable=possible_words(tokeniser) if screened else None,
        signed=signed,
        curve=ONCE if vectoriser.binary else PLAIN,
        weights=np.ones(width),
        power=0,
    )


def _weighed(bag: Bag, step: Any) -> Bag:
    if step.sublinear_tf:
        if bag.power or bag.signed or bag.curve == LOG or (bag.weights != 1).any():
            raise Unsupported("sublinear_tf on anything but counts")
        bag = replace(bag, curve=LOG if bag.curve == PLAIN else bag.curve)
    if hasattr(step, "idf_"):
        if bag.power and step.norm is None:
            raise Unsupported("weights that come after the normalisation")
        weights = bag.weights * step.idf_
        if not ((weights > 1e-3) & (weights < 1e6)).all():
            raise Unsupported("an idf_ that is infinite, enormous or nearly 0")
        bag = replace(bag, weights=weights)
    return _normalised(bag, step.norm)


def _normalised(bag: Bag, norm: str | None) -> Bag:
    """A second normalisation undoes the first."""
    if norm not in _POWERS:
        raise Unsupported(f"normalising by the norm {norm!r}")
    return replace(bag, power=_POWERS[norm] or bag.power)
