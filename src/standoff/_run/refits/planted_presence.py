"""How many added messages it takes to turn Bernoulli naive Bayes.

Class `c` gives word `w` the chance `(N[c, w] + alpha) / (n[c] + 2 * alpha)`. The words that the
input holds are bought as in `planted_counts`, once in each message. The words that it lacks count
too. The rival does best if its new messages hold none of them. The holder loses most if all of its
new messages hold the same ones, since its loss on one word is convex in their number.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from standoff._run.refits.planted_counts import Contest, Plan, Range


@dataclass(frozen=True, eq=False)
class PresenceContest(Contest):
    def plan(self, rival_range: Range, other_range: Range) -> Plan:
        form, x, alpha = self.form, self.message, self.form.alpha
        (fewest, for_rival), (least, others) = rival_range, other_range
        own, held = form.sizes[[self.rival, self.holder]]
        room, most = for_rival * form.length, others * (self.holder in self.allowed)
        ratio = np.log((held + most + 2 * alpha) / (own + fewest + 2 * alpha))
        prices, surplus = self._surplus(for_rival, ratio, others > 0)
        lead = (surplus + prices * room).min() + ratio * x.known.sum()
        lead += self._start(for_rival, least)

        def lacking(seen: np.ndarray | float, messages: float) -> np.ndarray:
            return np.log((messages - seen + alpha) / (messages + 2 * alpha))

        (in_own, own_words), (in_held, held_words) = self._other_words
        calm = lacking(in_held, held + least * self._others_are_held)
        lead += own_words @ lacking(in_own, own + for_rival) - held_words @ calm
        losses = calm - lacking(in_held + most, held + most)
        available = np.append(held_words[:-1], held_words[-1] + form.length * form.grows)
        lead += np.diff(available.cumsum().clip(max=form.length), prepend=0) @ losses
        # A word that is new to the vocabulary is one more that the input lacks.
        new_words = form.grows * (for_rival + others) * form.length
        lead += new_words * max(lacking(0, own + for_rival) - calm[-1], 0)
        terms = form.seen.shape[1] + len(x.counts) + new_words + 64
        slack = 2.0**-50 * terms**2 * (64 + abs(np.log(alpha)))
        slack += self._cancellation(self.rival, for_rival, in_own, own_words)
        slack += self._cancellation(self.holder, most, in_held, held_words)
        return Plan(lead + slack, room, False)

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
        """For the rival and the holder: each count, falling to 0, and how many words have it."""
        rest = np.delete(self.form.seen[[self.rival, self.holder]], self.message.columns, axis=1)
        tallies = (np.unique(np.append(seen, 0), return_counts=True) for seen in rest)
        return [(values[::-1], (words - (values == 0))[::-1]) for values, words in tallies]
