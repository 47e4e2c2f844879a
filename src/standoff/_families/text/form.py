"""A model of texts as plain data: a bag of words, and a classifier of its features."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import sparse
from sklearn.utils import murmurhash3_32

from standoff._core.family import Form
from standoff._core.threat import WORDS
from standoff._domains.words import Tokeniser, WordRules
from standoff._families.linear.form import LinearModel
from standoff._search.task import Task

RAW, BINARY, LOG = 0, 1, 2  # term frequency of a count c: c; 1 if c > 0; 1 + log c if c > 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Bag:
    """The features are `f / |f|`, where `f = weights * tf(counts)`. Zeros stay zeros.

    `|f|` is the L1 or L2 norm for a `power` of 1 or 2, and is 1 for a `power` of 0.
    """

    count: Callable[[Sequence[str], bool], sparse.csr_array]  # given True, each term counts as +1
    analyzer: str  # "word", "char" or "char_wb", as in scikit-learn
    analyse: Callable[[str], list[str]]  # a text's terms
    in_word: Callable[[str], object]  # true of every character that a word can hold
    tokeniser: Tokeniser
    stop_words: frozenset[str]
    ngram_sizes: range
    vocabulary: Mapping[str, int] | None  # None where terms are hashed
    is_readable: Callable[[str], bool] | None  # if the vocabulary may hold words that no text gives
    signed: bool  # a hashed term may count as -1
    tf: int
    weights: np.ndarray  # positive
    power: int

    @property
    def width(self) -> int:
        return len(self.weights)

    @property
    def has_ngrams(self) -> bool:
        return self.ngram_sizes != range(1, 2) or self.analyzer != "word"

    @property
    def is_counts(self) -> bool:
        """Say whether the features are raw counts, or indicators, of single words."""
        unweighted = self.power == 0 and self.tf != LOG and bool((self.weights == 1).all())
        return unweighted and not self.has_ngrams

    @cached_property
    def terms(self) -> list[str]:
        assert self.vocabulary is not None
        return sorted(self.vocabulary, key=self.vocabulary.__getitem__)

    def term_frequency(self, counts: np.ndarray | int) -> np.ndarray:
        if self.tf == RAW:
            return np.asarray(counts, float)
        present = np.asarray(counts) > 0
        return present * (1.0 if self.tf == BINARY else 1 + np.log(np.maximum(counts, 1)))

    def features(self, columns: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return the features in the columns where one text has its counts."""
        values = self.weights[columns] * self.term_frequency(counts)
        return values / ((self.power and np.linalg.norm(values, self.power)) or 1.0)

    def column(self, word: str) -> tuple[int, int] | None:
        """Return the column of a single word, and the sign with which it counts."""
        if word in self.stop_words or 1 not in self.ngram_sizes:
            return None
        if self.vocabulary is not None:
            return (int(self.vocabulary[word]), 1) if word in self.vocabulary else None
        column, falls = divmod(self._hashed(word), 2)
        return column, 1 - 2 * falls

    def moves(self, texts: Iterable[str]) -> Iterator[tuple[int, ...]]:
        """Yield, for each text's terms, 2 * j if one adds 1 to count j, or 2 * j + 1 for -1."""
        terms = map(self.analyse, texts)
        if self.vocabulary is None:
            return (tuple(map(self._hashed, each)) for each in terms)
        rises = self.rises
        return (tuple([rises[term] for term in each if term in rises]) for each in terms)

    @cached_property
    def rises(self) -> dict[str, int]:
        assert self.vocabulary is not None
        return {term: 2 * int(column) for term, column in self.vocabulary.items()}

    def _hashed(self, term: str) -> int:
        code = murmurhash3_32(term.encode("utf-8", "replace"))
        return 2 * (abs(code) % len(self.weights)) + (self.signed and code < 0)


@dataclass(frozen=True, eq=False, kw_only=True)
class TextForm:
    """A vectoriser, and the form of the steps and the classifier that follow it."""

    norms: ClassVar = (WORDS,)

    bag: Bag
    classifier: Form
    fingerprint: str

    @property
    def classes(self) -> np.ndarray:
        return self.classifier.classes

    def proves_labels(self, task: Task[WordRules]) -> bool:
        return False


@dataclass(frozen=True, eq=False, kw_only=True)
class WordScores(TextForm):
    """Linear scores of the features. Its certificate is defined in `specification.py`."""

    method: ClassVar = "words"

    classifier: LinearModel  # its errors include those of the features

    @property
    def closes(self) -> bool:
        return not self.bag.has_ngrams and len(self.classes) == 2


@dataclass(frozen=True, eq=False, kw_only=True)
class WordEdits(WordScores):
    """Linear scores of the features, under edits in place."""

    method: ClassVar = "edits"

    @property
    def closes(self) -> bool:
        return False  # Whether edits overlap depends on the text.

    @cached_property
    def is_like_most(self) -> np.ndarray:
        """Mark the columns that the model treats as it does the typical one."""
        fields = np.vstack([self.classifier.slopes, self.classifier.errors, self.bag.weights])
        typical = np.median(fields[:, :: 1 + self.bag.width // 1000], axis=1, keepdims=True)
        return (fields == typical).all(axis=0)


@dataclass(frozen=True, eq=False, kw_only=True)
class WordCounts(TextForm):
    """Any classifier of counts of single words, solved as a table of integers under the L1 norm.

    A certificate is the classifier's own, with the bound that it proves as a first weight.
    """

    method: ClassVar = "counts"

    @property
    def closes(self) -> bool:
        return bool(self.classifier.closes)
