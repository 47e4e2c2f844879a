"""How many added messages it takes to turn multinomial naive Bayes.

Class `c` has `n[c]` messages, holds word `w` `N[c, w]` times, and has the mass
`Z[c] = sum(N[c]) + alpha * V`. For an input with the counts `x`, a rival `r` leads a holder `h` by

    log(n[r] / n[h]) + sum(x * log((N[r] + alpha) / (N[h] + alpha))) + sum(x) * log(Z[h] / Z[r]).

The attacker labels some messages `r`, and spends `T` of their words on the input's own. The other
messages can at best dilute the holder with words that the input lacks. Each word that is new to
the vocabulary adds `alpha` to every mass, and a new word of the input joins the sums.

For any price `p >= 0`, the gain in the middle sum is at most `p * T` plus, for each word, the
greatest `gain(a) - p * a`. The last term is convex in `T`, or is made so by a tangent, so on a
range of `T` the bound is greatest at an end. A best-first search over the two numbers of messages
finds the least total that this bound cannot rule out.
"""

import heapq
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

Range = tuple[int, int]  # both ends included

MOST_ROWS = 1 << 24
_PRICES, _PIECES, _MOST_BOXES = 96, 32, 600


class Message(NamedTuple):
    """The terms that an input holds."""

    counts: np.ndarray
    seen: np.ndarray  # (classes, terms): in the training rows
    known: np.ndarray  # False for a term that is not yet in the vocabulary
    most: np.ndarray  # of each that one added message can hold
    whole: np.ndarray
    columns: np.ndarray  # of the known terms


class Plan(NamedTuple):
    lead: float  # no such messages give the rival more
    spent: float  # on the input's own terms, where that bound is greatest
    pads: bool  # the rest of the rival's messages is best filled with new words


@dataclass(frozen=True, eq=False, kw_only=True)
class PlantedCounts:
    alpha: float
    seen: np.ndarray  # N
    masses: np.ndarray
    sizes: np.ndarray  # messages of each class
    log_prior: np.ndarray | None  # if added messages do not change it
    grows: bool  # a refit takes new words into the vocabulary
    length: float  # the most terms in an added message

    def tally(self) -> np.ndarray:
        """Return numbers that stand for the labelled rows, in whatever order those come."""
        return np.append(self.seen, self.sizes)


@dataclass(frozen=True, eq=False)
class Contest:
    """One rival against one holder, for one input."""

    form: PlantedCounts
    message: Message
    rival: int
    holder: int
    allowed: np.ndarray  # the classes of added messages

    @property
    def limits(self) -> tuple[int, int]:
        """The most messages that can have the rival's label, and any other."""
        is_rival = self.allowed == self.rival
        return MOST_ROWS * int(is_rival.any()), MOST_ROWS * int(not is_rival.all())

    @property
    def _others_are_held(self) -> bool:
        return set(self.allowed.tolist()) <= {self.rival, self.holder}

    def fewest(self) -> tuple[int, int]:
        """Return numbers of the rival's messages and of others. No smaller total can win."""
        for_rival, others = self.limits
        boxes = [(0, 0, for_rival, 0, others)]
        for _ in range(_MOST_BOXES):
            if not boxes:
                return MOST_ROWS, 0
            _, low, high, least, most = heapq.heappop(boxes)
            if self.plan((low, high), (least, most)).lead < 0:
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

    def plan(self, rival_range: Range, other_range: Range) -> Plan:
        """Bound the lead over a range of numbers of the rival's messages, and of other ones."""
        form, x, alpha = self.form, self.message, self.form.alpha
        for_rival, others = rival_range[1], other_range[1]
        room, spare = for_rival * form.length, others * form.length
        own, held = form.masses[[self.rival, self.holder]]
        held += spare * (self.holder in self.allowed)
        size = x.counts[x.known].sum()
        fresh = alpha * form.grows * (spare + min(np.sum(~x.known), room))
        spent = own * np.expm1(np.linspace(0, np.log1p(room / own), _PIECES + 1))
        spent[-1] = room
        ends = np.stack([spent[:-1], spent[1:]])
        # The ratio of the masses is greatest with no new word, with all that the other messages
        # hold, or with the rival's messages padded too.
        ratios = [np.log(held / (own + ends)), np.log((held + fresh) / (own + fresh + ends))]
        if form.grows:
            padding = fresh + alpha * (room - ends)
            tangent = np.log(held + padding[1]) + (padding - padding[1]) / (held + padding[1])
            ratios.append(tangent - np.log(own + room + padding))
        ratio = np.max(ratios, axis=0)
        prices, surplus = self._surplus(for_rival, float(ratio.max()), others > 0)
        leads = (surplus + prices * ends[..., None] + size * ratio[..., None]).max(axis=0)
        piece = int(leads.min(axis=1).argmax())
        lead = leads[piece].min() + self._start(for_rival, other_range[0])
        magnitude = 64 + abs(np.log(alpha)) + np.log(held + own + room + fresh)
        slack = 2.0**-40 * (len(x.counts) + 64) * (1 + x.counts.sum()) * abs(magnitude)
        pads = form.grows and ratios[-1][1, piece] >= ratio[1, piece]
        return Plan(lead + slack, spent[piece + 1], bool(pads))

    def purchases(self, prices: np.ndarray, for_rival: int) -> np.ndarray:
        """Return (prices, terms): where the gain from each term, less its price, stops rising."""
        x = self.message
        most = for_rival * np.minimum(x.most, self.form.length)
        with np.errstate(divide="ignore"):
            wanted = x.counts / prices[:, None] - (x.seen[self.rival] + self.form.alpha)
        return wanted.clip(np.minimum(most, ~x.known), most)

    def _surplus(self, for_rival: int, ratio: float, others: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return some prices, and at each the greatest gain less what it costs."""
        x, room = self.message, for_rival * self.form.length
        base = x.seen[self.rival] + self.form.alpha
        dearest = max((x.counts / base).max(initial=0), 1e-9) * (1 + max(ratio, 0))
        cheapest = x.counts.sum() / (room + self.form.masses[self.rival] + base.sum()) / 4
        prices = np.append(0, np.geomspace(max(cheapest, 1e-30), dearest, _PRICES))
        best = self.purchases(prices, for_rival)
        amounts = np.where(x.whole, [np.floor(best), np.ceil(best)], best)
        gains = x.counts * (np.log1p(amounts / base) + ratio * (~x.known & (amounts > 0)))
        # The other messages can bring a term into the vocabulary too.
        ratio -= np.log1p(1 / self.form.alpha) * self._others_are_held
        free = x.counts * ~x.known * max(ratio, 0) * others
        return prices, np.maximum((gains - prices[:, None] * amounts).max(axis=0), free).sum(axis=1)

    def _start(self, for_rival: int, others: int) -> float:
        """Return the first two terms of the lead, before any word is bought."""
        form, x = self.form, self.message
        rival, holder = np.log(x.seen[[self.rival, self.holder]][:, x.known] + form.alpha)
        words = x.counts[x.known] @ (rival - holder)
        if form.log_prior is not None:
            return float(words + form.log_prior[self.rival] - form.log_prior[self.holder])
        held = form.sizes[self.holder] + others * self._others_are_held
        return float(words + np.log((form.sizes[self.rival] + for_rival) / held))


def _middle(low: int, high: int) -> int:
    """Cut wide ranges near their start, since most answers are small."""
    return min((low + high) // 2, 3 * low + 3)
