"""From a pipeline that takes texts to its form.

The vectoriser, and the steps that weigh and normalise its counts, become a `Bag`. The later steps
and the classifier are read as for a sparse table of its features.
"""

import hashlib
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import (
    CountVectorizer,
    HashingVectorizer,
    TfidfTransformer,
    TfidfVectorizer,
)
from sklearn.naive_bayes import BernoulliNB, ComplementNB, MultinomialNB
from sklearn.preprocessing import Binarizer, Normalizer

from standoff._core.errors import Unsupported
from standoff._core.family import AnyForm
from standoff._core.fingerprint import fingerprint
from standoff._core.mail import MailText
from standoff._core.registry import is_plug_in
from standoff._core.roundoff import DOUBLE, SINGLE
from standoff._core.threat import Threat
from standoff._domains.space import Space
from standoff._domains.table import Table
from standoff._domains.words import Tokeniser, WordRules
from standoff._families.composite import cutoffs
from standoff._families.linear.form import LinearModel
from standoff._families.reading import WITH_COEFFICIENTS, WRAPPERS, read_classifier
from standoff._families.text.form import BINARY, LOG, RAW, Bag, WordCounts, WordEdits, WordScores
from standoff._families.text.read.tokens import (
    VECTORISERS,
    possible_words,
    tokeniser_of,
    word_characters,
)
from standoff._preprocess.inputs import InputMap
from standoff._preprocess.pipeline import Preprocessing
from standoff._preprocess.steps import flattened, require_unchanged, selected, unwrapped

_LINEAR = (*WITH_COEFFICIENTS, MultinomialNB, ComplementNB, BernoulliNB)
_PROBE = "The quick brown fox, the lazy dog and 2 of the FOX's cubs: call me, call me now!"
_POWERS = {None: 0, "l1": 1, "l2": 2}


def read_text(model: Any, rules: WordRules, threat: Threat, threshold: float | None) -> AnyForm:
    """Return the decision rule of a model that takes texts."""
    reader = _Reader(threat.mail, rules.edits is not None)
    preprocess: Any = reader
    if threshold is None:
        form = reader.read(model, preprocess)
    else:
        method = cutoffs.usual_method(model)
        form = cutoffs.at_threshold(model, preprocess, reader.read, threshold, method)
    bag = reader.indicators or reader.bag
    assert bag is not None
    if bag.tokeniser.pattern != rules.tokeniser.pattern:
        raise Unsupported("a vectoriser that is nested so deeply")
    name = fingerprint(
        (form.fingerprint, _identity(bag)), bag.weights.astype(np.float32).astype(float)
    )
    if isinstance(form, LinearModel) and not (len(form.cells.columns) or form.inputs.clips):
        if rules.edits is not None:
            if rules.append and (bag.has_ngrams or (bag.vocabulary is rules.listed is None)):
                raise Unsupported("appending as well as edits, to n-grams or of any hashed word")
            return WordEdits(bag=bag, classifier=reader.with_errors(form), fingerprint=name)
        untargeted = threat.target is None and not len(form.decision_rule.pairs)
        if len(form.classes) == 2 or untargeted or not bag.is_counts:
            return WordScores(bag=bag, classifier=reader.with_errors(form), fingerprint=name)
    if rules.edits is not None:
        raise Unsupported("edits in place for a classifier that is not linear")
    if not bag.is_counts or "l1" not in form.norms:
        raise Unsupported("this classifier behind anything but counts of single words")
    return WordCounts(bag=bag, classifier=form, fingerprint=name)


def _identity(bag: Bag) -> tuple[object, ...]:
    terms = "\n".join(bag.terms) if bag.vocabulary else ""
    digest = hashlib.sha256(terms.encode("utf-8", "replace")).hexdigest()
    words = bag.tokeniser.words(_PROBE + " \u00c9t\u00e9"), sorted(bag.stop_words)
    characters = [bag.analyzer] * (bag.analyzer != "word")
    return digest, words, list(bag.ngram_sizes), bag.signed, bag.tf, bag.power, *characters


class _Reader:
    """Stands in for the `Preprocessing` until a wrapper or a pipeline gives up its vectoriser."""

    def __init__(self, mail: bool, in_place: bool) -> None:
        self.mail, self.in_place, self.single = mail, in_place, False
        self.steps: list[Any] = []
        self.bag: Bag | None = None
        self.indicators: Bag | None = None

    def then(self, steps: list[Any]) -> Any:
        if not (steps := list(flattened(steps))):
            return self
        if self.bag is not None:
            raise Unsupported("several vectorisers")
        parses = type(steps[0]) is MailText
        steps = steps[parses:]
        if not steps or type(steps[0]) not in VECTORISERS:
            raise Unsupported(f"the step {type(steps[0]).__name__}" if steps else "these steps")
        if self.mail and not parses:
            raise Unsupported("edits to mail for a pipeline that does not decode it")
        self.bag, taken = read_bag(steps, characters=self.in_place)
        dtype, self.single = _compared(self.bag, steps[:taken])
        space = Space(Table(sparse.csr_matrix((1, self.bag.width), dtype=dtype)), {})
        kind = _SignedSteps if self.bag.signed else _FeatureSteps
        return kind(steps[taken:], space, space.rebuild)

    def read(self, model: Any, preprocess: Any) -> Any:
        steps, classifier = unwrapped(model)
        kind, preprocess = type(classifier), preprocess.then(steps)
        if kind in WRAPPERS:
            return WRAPPERS[kind](classifier, preprocess, self.read)
        if preprocess is self or self.bag is None:
            raise Unsupported(kind.__name__ if hasattr(classifier, "predict") else "a function")
        if kind is BernoulliNB and classifier.binarize is not None:
            if all(selected(step) is not None for step in preprocess.steps):
                self.indicators = above(self.bag, classifier.binarize)
            if self.indicators is not None:
                classifier = copy(classifier)
                classifier.binarize = None
        is_linear = kind in _LINEAR or getattr(classifier, "kernel", "") == "linear"
        if not (is_linear or self.bag.is_counts or is_plug_in(classifier)):
            raise Unsupported(f"{kind.__name__} behind anything but counts of single words")
        return read_classifier(classifier, preprocess)

    def with_errors(self, form: LinearModel) -> LinearModel:
        """Add the rounding of the features: a few steps on each, and a float64 sum for a norm."""
        assert self.bag is not None
        if self.bag.is_counts:
            return form
        relative = 32 * SINGLE * self.single + (2 * self.bag.width + 64) * DOUBLE
        return replace(form, errors=form.errors + relative * (abs(form.slopes) + form.errors))


def _compared(bag: Bag, steps: list[Any]) -> tuple[np.dtype, bool]:
    """Compare the bag with the real steps. Return their dtype, and whether any uses float32."""
    some = bag.terms[:: 1 + bag.width // 16] if bag.vocabulary else []
    texts = [" ".join([*some, _PROBE, *some[::2]])]
    real: Any = texts
    single = False
    try:
        for step in steps:
            real = step.transform(real)
            single |= real.dtype == np.float32
    except Exception as error:
        raise Unsupported(f"a pipeline that raised {error!r} on a plain text") from None
    counts = bag.count(texts, False)
    ours = sparse.csr_array(
        (bag.features(counts.indices, counts.data), counts.indices, counts.indptr), counts.shape
    )
    allowed = 1e-5 * (1 + abs(ours).max())
    if real.shape != ours.shape or abs(ours - real.astype(float)).max() > allowed:
        raise Unsupported("a vectoriser that does not transform as its stored parameters say")
    is_short = real.dtype.kind == "f" and real.dtype.itemsize < 8
    return np.dtype(np.float32 if is_short else real.dtype), single


class _FeatureSteps(Preprocessing):
    """Texts have very many features, so its probes are few."""

    @cached_property
    def inputs(self) -> InputMap:
        if self.steps:
            return super().inputs
        width, dtype = self.space.width, self.space.table.dtype
        return InputMap.identity(np.zeros(width, bool), dtype, is_sparse=True)

    def probes(self, unreadable: np.ndarray) -> np.ndarray:
        return np.random.default_rng(0).integers(0, 3, (3, self.space.width)).astype(float)


class _SignedSteps(_FeatureSteps):
    stores_zeros = True  # where words cancel


def read_bag(steps: list[Any], characters: bool) -> tuple[Bag, int]:
    """Return the bag that the first steps make, and how many steps it takes in."""
    vectoriser = steps[0]
    bag, taken = _counts(vectoriser, tokeniser_of(vectoriser, characters)), 1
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
    return replace(bag, tf=BINARY, weights=np.ones(bag.width), power=0)


def _counts(vectoriser: Any, tokeniser: Tokeniser) -> Bag:
    hashed, (least, most) = type(vectoriser) is HashingVectorizer, vectoriser.ngram_range
    if np.dtype(vectoriser.dtype).itemsize < 4 and not vectoriser.binary:
        raise Unsupported(f"counts of type {np.dtype(vectoriser.dtype)}, which can overflow")
    if not 1 <= least <= most <= 16:
        raise Unsupported(f"the ngram_range {vectoriser.ngram_range!r}")
    signed = hashed and bool(vectoriser.alternate_sign) and not vectoriser.binary
    counter = copy(vectoriser)
    counter.binary, counter.norm, counter.dtype = False, None, np.float64

    def count(texts: Sequence[str], unsigned: bool) -> sparse.csr_array:
        counter.alternate_sign = signed and not unsigned
        counts = counter.transform(texts) if hashed else CountVectorizer.transform(counter, texts)
        return sparse.csr_array(counts).sorted_indices()

    stop_words = frozenset(vectoriser.get_stop_words() or ())
    is_plain = vectoriser.analyzer == "word" and most == 1 and not stop_words
    analyse = tokeniser.words if is_plain else counter.build_analyzer()
    width = count([""], False).shape[1]
    # Stripping accents can give a word that, spelled as it is read, is read as another.
    screened = not hashed and counter.fixed_vocabulary_ and not counter.strip_accents
    return Bag(
        count=count,
        analyzer=vectoriser.analyzer,
        analyse=analyse,
        in_word=word_characters(tokeniser),
        tokeniser=tokeniser,
        stop_words=stop_words,
        ngram_sizes=range(least, most + 1),
        vocabulary=None if hashed else counter.vocabulary_,
        is_readable=possible_words(tokeniser) if screened else None,
        signed=signed,
        tf=BINARY if vectoriser.binary else RAW,
        weights=np.ones(width),
        power=0,
    )


def _weighed(bag: Bag, step: Any) -> Bag:
    if step.sublinear_tf:
        if bag.power or bag.signed or bag.tf == LOG or (bag.weights != 1).any():
            raise Unsupported("sublinear_tf on anything but counts")
        bag = replace(bag, tf=LOG if bag.tf == RAW else bag.tf)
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
