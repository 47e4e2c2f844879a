"""A lower bound on the injected messages that flip naive Bayes, by Lagrangian relaxation.

Class `c` has `n[c]` messages, holds word `w` `N[c, w]` times, and has the mass
`Z[c] = sum(N[c]) + alpha * V`. For an input with the counts `x`, the multinomial margin of a
target class `t` over a source class `s` is

    log(n[t] / n[s]) + sum(x * log((N[t] + alpha) / (N[s] + alpha))) + sum(x) * log(Z[s] / Z[t]).

The attacker labels some messages `t`, and spends `T` of their words on the input's own. The other
messages can at best dilute the source with words that the input lacks. Each word that is new to
the vocabulary adds `alpha` to every mass, and a new word of the input joins the sums.

For any dual variable `p >= 0`, the gain in the middle sum is at most `p * T` plus, for each word,
the greatest `gain(a) - p * a`. The last term is convex in `T`, or is made so by a tangent, so on a
range of `T` the bound is greatest at an end. A best-first branch and bound over the two numbers of
messages finds the least total that this bound cannot rule out.
"""

import heapq
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import preprocessing
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.naive_bayes import BernoulliNB, ComplementNB
from sklearn.utils import check_array

from standoff._core.errors import Unsupported
from standoff._core.mail import MailText
from standoff._families.neighbors.read.sparse_rows import stored_rows
from standoff._families.text.read.tokens import tokeniser_of
from standoff._run.refits.examples import transformed

Range = tuple[int, int]  # both ends included

MOST_ROWS = 1 << 24
_DUALS, _PIECES, _MOST_BOXES = 96, 32, 600


class Message(NamedTuple):
    """The terms that an input holds."""

    counts: np.ndarray
    seen: np.ndarray  # (classes, terms): in the training rows
    known: np.ndarray  # False for a term that is not yet in the vocabulary
    most: np.ndarray  # of each that one added message can hold
    integer: np.ndarray
    columns: np.ndarray  # of the known terms


class Relaxation(NamedTuple):
    margin: float  # no such messages give the target more
    spent: float  # on the input's own terms, where that bound is greatest
    pads: bool  # the rest of the target's messages is best filled with new words


@dataclass(frozen=True, eq=False, kw_only=True)
class BayesCounts:
    alpha: float
    seen: np.ndarray  # N
    masses: np.ndarray
    sizes: np.ndarray  # messages of each class
    log_prior: np.ndarray | None  # if added messages do not change it
    grows: bool  # a refit takes new words into the vocabulary
    length: float  # the most terms in an added message
    steps: list[Any]
    rules: Any  # of texts if there are steps, and otherwise of a table
    cut: float | None  # for Bernoulli naive Bayes: a term is present where its value is above this

    def message(self, row: Any) -> tuple[Message, Any]:
        """Return a row's terms and, where rows can be built from them, their columns or words."""
        if self.steps and type(self.steps[-1]) is CountVectorizer:
            return self._words(next(iter(transformed(self.steps[:-1], row))))
        features = check_array(transformed(self.steps, row), accept_sparse="csr")
        if self.cut is not None:
            features = preprocessing.binarize(features, threshold=self.cut)
        features = sparse.csr_array(stored_rows(features, any_order=True), copy=True)
        features.eliminate_zeros()
        if not (features.data > 0).all():
            raise Unsupported("a negative count")
        at, known = features.indices, np.ones(features.nnz, bool)
        most, integer, terms = known * (np.inf if self.cut is None else 1.0), known, None
        if not self.steps and self.cut is None:
            most, integer, terms = self.rules.high[at].clip(0), self.rules.integer[at], at
        return Message(features.data, self.seen[:, at], known, most, integer, at), terms

    def _words(self, text: Any) -> tuple[Message, list[str]]:
        vectoriser, listed = self.steps[-1], self.rules.listed
        counts, places = Counter(vectoriser.build_analyzer()(text)), vectoriser.vocabulary_
        terms = [term for term in counts if self.grows or term in places]
        at = np.array([places.get(term, -1) for term in terms], int)
        binary, known = vectoriser.binary or self.cut is not None, at >= 0
        usable = [listed is None or set(term.split(" ")) <= listed.keys() for term in terms]
        most = np.where(usable, 1.0 if binary or not self.rules.repeat else np.inf, 0.0)
        own = np.array([1 if binary else counts[term] for term in terms], float)
        seen, integer = self.seen[:, at] * known, np.ones(len(terms), bool)
        return Message(own, seen, known, most, integer, at[known]), terms

    def checksum(self) -> np.ndarray:
        """Return numbers that stand for the labelled rows, in whatever order those come."""
        return np.append(self.seen, self.sizes)


@dataclass(frozen=True, eq=False)
class MultinomialSubproblem:
    """Can the target class outscore the source class on one input?"""

    form: BayesCounts
    message: Message
    target: int
    source: int
    allowed: np.ndarray  # the classes of added messages

    @property
    def limits(self) -> tuple[int, int]:
        """The most messages that can have the target's label, and any other."""
        is_target = self.allowed == self.target
        return MOST_ROWS * int(is_target.any()), MOST_ROWS * int(not is_target.all())

    @property
    def _others_are_source(self) -> bool:
        return set(self.allowed.tolist()) <= {self.target, self.source}

    def fewest(self) -> tuple[int, int]:
        """Return numbers of the target's messages and of others. No smaller total can win."""
        n_target, others = self.limits
        boxes = [(0, 0, n_target, 0, others)]
        for _ in range(_MOST_BOXES):
            if not boxes:
                return MOST_ROWS, 0
            _, low, high, least, most = heapq.heappop(boxes)
            if self.relax((low, high), (least, most)).margin < 0:
                continue
            if low == high and least == most:
                return low, least
            if high - low >= most - least:
                cut = _middle(low, high)
                halves = [(low, cut, least, most), (cut + 1, high, least, most)]
            else:
                cut = _middle(least, most)
                halves = [(low, high, least, cut), (low, high, cut + 1, most)]
            for half in halves:
                heapq.heappush(boxes, (half[0] + half[2], *half))
        return (boxes[0][1], boxes[0][3]) if boxes else (MOST_ROWS, 0)

    def relax(self, target_range: Range, other_range: Range) -> Relaxation:
        """Bound the margin over a range of numbers of the target's messages, and of other ones."""
        form, x, alpha = self.form, self.message, self.form.alpha
        n_target, others = target_range[1], other_range[1]
        room, spare = n_target * form.length, others * form.length
        own, held = form.masses[[self.target, self.source]]
        held += spare * (self.source in self.allowed)
        size = x.counts[x.known].sum()
        fresh = alpha * form.grows * (spare + min(np.sum(~x.known), room))
        spent = own * np.expm1(np.linspace(0, np.log1p(room / own), _PIECES + 1))
        spent[-1] = room
        ends = np.stack([spent[:-1], spent[1:]])
        # The ratio of the masses is greatest with no new word, with all that the other messages
        # hold, or with the target's messages padded too.
        ratios = [np.log(held / (own + ends)), np.log((held + fresh) / (own + fresh + ends))]
        if form.grows:
            padding = fresh + alpha * (room - ends)
            tangent = np.log(held + padding[1]) + (padding - padding[1]) / (held + padding[1])
            ratios.append(tangent - np.log(own + room + padding))
        ratio = np.max(ratios, axis=0)
        duals, dual_value = self._dual_function(n_target, float(ratio.max()), others > 0)
        margins = (dual_value + duals * ends[..., None] + size * ratio[..., None]).max(axis=0)
        piece = int(margins.min(axis=1).argmax())
        margin = margins[piece].min() + self._initial_margin(n_target, other_range[0])
        magnitude = 64 + abs(np.log(alpha)) + np.log(held + own + room + fresh)
        slack = 2.0**-40 * (len(x.counts) + 64) * (1 + x.counts.sum()) * abs(magnitude)
        pads = form.grows and ratios[-1][1, piece] >= ratio[1, piece]
        return Relaxation(margin + slack, spent[piece + 1], bool(pads))

    def best_amounts(self, duals: np.ndarray, n_target: int) -> np.ndarray:
        """Return (duals, terms): where the gain from each term, less its cost, stops rising."""
        x = self.message
        most = n_target * np.minimum(x.most, self.form.length)
        with np.errstate(divide="ignore"):
            wanted = x.counts / duals[:, None] - (x.seen[self.target] + self.form.alpha)
        return wanted.clip(np.minimum(most, ~x.known), most)

    def _dual_function(
        self, n_target: int, ratio: float, others: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return some duals, and at each the greatest gain less what it costs."""
        x, room = self.message, n_target * self.form.length
        base = x.seen[self.target] + self.form.alpha
        greatest = max((x.counts / base).max(initial=0), 1e-9) * (1 + max(ratio, 0))
        smallest = x.counts.sum() / (room + self.form.masses[self.target] + base.sum()) / 4
        duals = np.append(0, np.geomspace(max(smallest, 1e-30), greatest, _DUALS))
        best = self.best_amounts(duals, n_target)
        amounts = np.where(x.integer, [np.floor(best), np.ceil(best)], best)
        gains = x.counts * (np.log1p(amounts / base) + ratio * (~x.known & (amounts > 0)))
        # The other messages can bring a term into the vocabulary too.
        ratio -= np.log1p(1 / self.form.alpha) * self._others_are_source
        free = x.counts * ~x.known * max(ratio, 0) * others
        return duals, np.maximum((gains - duals[:, None] * amounts).max(axis=0), free).sum(axis=1)

    def _initial_margin(self, n_target: int, others: int) -> float:
        """Return the first two terms of the margin, before any word is added."""
        form, x = self.form, self.message
        target, source = np.log(x.seen[[self.target, self.source]][:, x.known] + form.alpha)
        words = x.counts[x.known] @ (target - source)
        if form.log_prior is not None:
            return float(words + form.log_prior[self.target] - form.log_prior[self.source])
        held = form.sizes[self.source] + others * self._others_are_source
        return float(words + np.log((form.sizes[self.target] + n_target) / held))


def _middle(low: int, high: int) -> int:
    """Cut wide ranges near their start, since most answers are small."""
    return min((low + high) // 2, 3 * low + 3)


@dataclass(frozen=True, eq=False)
class BernoulliSubproblem(MultinomialSubproblem):
    """Class `c` gives word `w` the chance `(N[c, w] + alpha) / (n[c] + 2 * alpha)`.

    The input's words gain as above, once in each message. The words that it lacks count too. The
    target does best if its new messages hold none of them. The source loses most if all of its
    new messages hold the same ones, since its loss on one word is convex in their number.
    """

    def relax(self, target_range: Range, other_range: Range) -> Relaxation:
        form, x, alpha = self.form, self.message, self.form.alpha
        (fewest, n_target), (least, others) = target_range, other_range
        own, held = form.sizes[[self.target, self.source]]
        room, most = n_target * form.length, others * (self.source in self.allowed)
        ratio = np.log((held + most + 2 * alpha) / (own + fewest + 2 * alpha))
        duals, dual_value = self._dual_function(n_target, ratio, others > 0)
        margin = (dual_value + duals * room).min() + ratio * x.known.sum()
        margin += self._initial_margin(n_target, least)

        def lacking(seen: np.ndarray | float, messages: float) -> np.ndarray:
            return np.log((messages - seen + alpha) / (messages + 2 * alpha))

        (in_own, own_words), (in_held, held_words) = self._other_words
        baseline = lacking(in_held, held + least * self._others_are_source)
        margin += own_words @ lacking(in_own, own + n_target) - held_words @ baseline
        losses = baseline - lacking(in_held + most, held + most)
        available = np.append(held_words[:-1], held_words[-1] + form.length * form.grows)
        margin += np.diff(available.cumsum().clip(max=form.length), prepend=0) @ losses
        # A word that is new to the vocabulary is one more that the input lacks.
        new_words = form.grows * (n_target + others) * form.length
        margin += new_words * max(lacking(0, own + n_target) - baseline[-1], 0)
        terms = form.seen.shape[1] + len(x.counts) + new_words + 64
        slack = 2.0**-50 * terms**2 * (64 + abs(np.log(alpha)))
        slack += self._cancellation(self.target, n_target, in_own, own_words)
        slack += self._cancellation(self.source, most, in_held, held_words)
        return Relaxation(margin + slack, room, False)

    def _cancellation(self, code: int, added: int, seen: np.ndarray, words: np.ndarray) -> float:
        """Bound a class's error in its sum of `log(1 - exp(log(p)))`. It grows as `p` nears 1.

        The input lacks so many `words` with each of these counts. For those that it holds, the
        error cancels, unless it is infinite.
        """
        alpha, size = self.form.alpha, self.form.sizes[code]
        total = size + added + 2 * alpha
        error = 2.0**-50 * (2 + abs(np.log(total))) * total
        if error >= size - max(seen[0], self.message.seen[code].max(initial=0)) + alpha:
            return np.inf
        return float(-words @ np.log1p(-error / (size - seen + alpha)))

    @cached_property
    def _other_words(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For target and source: each count, falling to 0, and how many words have it."""
        rest = np.delete(self.form.seen[[self.target, self.source]], self.message.columns, axis=1)
        histograms = (np.unique(np.append(seen, 0), return_counts=True) for seen in rest)
        return [(values[::-1], (words - (values == 0))[::-1]) for values, words in histograms]


def read_bayes(model: Any, steps: list[Any], rules: Any, length: float) -> BayesCounts:
    alpha, complement = model.alpha, type(model) is ComplementNB
    if np.ndim(alpha) or not 1e-10 <= alpha < 1e10:
        raise Unsupported("naive Bayes with an alpha of 0, or one for each column")
    if complement and (model.norm or len(model.classes_) != 2):
        raise Unsupported("ComplementNB with norm=True, or with more than two classes")
    cut = getattr(model, "binarize", None)
    if type(model) is BernoulliNB and (cut is None or not 0 <= cut < (1 if steps else np.inf)):
        raise Unsupported(f"BernoulliNB with binarize={cut!r}")
    log_prior = None if model.fit_prior and model.class_prior is None else model.class_log_prior_
    grows = False
    if steps:
        vectoriser = _counter([step for step in steps if type(step) is not MailText])
        grows = type(vectoriser) is CountVectorizer and not vectoriser.fixed_vocabulary_
        length *= vectoriser.ngram_range[1] - vectoriser.ngram_range[0] + 1
    return BayesCounts(
        alpha=float(alpha),
        seen=model.feature_count_,
        masses=(model.feature_count_ + alpha).sum(axis=1),
        sizes=model.class_count_,
        # For two classes, the complement of one is the other.
        log_prior=np.zeros(2) if complement else log_prior,
        grows=grows,
        length=length,
        steps=steps,
        rules=rules,
        cut=cut,
    )


def _counter(steps: list[Any]) -> Any:
    """Return the one step, if it only counts words."""
    step = steps[-1]
    if len(steps) > 1 or type(step) not in (CountVectorizer, HashingVectorizer):
        raise Unsupported(f"how added rows change the {type(step).__name__}")
    tokeniser_of(step)
    if not 1 <= step.ngram_range[0] <= step.ngram_range[1]:
        raise Unsupported(f"the ngram_range {step.ngram_range!r}")
    if type(step) is HashingVectorizer:
        if step.norm is not None or step.alternate_sign:
            raise Unsupported("hashed counts that are signed or normalised")
    elif not step.fixed_vocabulary_:
        keeps_common = isinstance(step.max_df, float) and step.max_df == 1
        keeps_rare = step.min_df == 0 or (isinstance(step.min_df, int) and step.min_df == 1)
        if not (keeps_common and keeps_rare and step.max_features is None):
            raise Unsupported("a vocabulary that min_df, max_df or max_features may change")
    if np.dtype(step.dtype).itemsize < 4:
        raise Unsupported(f"counts of type {np.dtype(step.dtype)}, which can overflow")
    return step
