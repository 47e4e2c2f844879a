"""The dictionary attack of Nelson and others (2008): file the victims' words under another label.

A filter that counts every word is also diluted by each one, so a whole dictionary may not be best.
This tries several lengths. It also tries messages that hold each word as often as pays against
naive Bayes, aimed at all the victims or at the part that is easiest to lose. Those are found by
counting, with no refit.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer

from standoff._studies.degrading.campaign import Campaign

_MOST_LABELS, _SHARES, _AIMS = 2, (1.0, 0.5, 0.25, 0.1), 6


def attack(campaign: Campaign) -> None:
    plot = campaign.plot
    if not any(plot.training_words):
        return
    counter = CountVectorizer(analyzer=list)
    counts, words = counter.fit_transform(plot.training_words), counter.get_feature_names_out()
    usable = np.array([plot.rules.listed is None or word in plot.rules.listed for word in words])
    sizes = np.bincount(campaign.codes)[plot.allowed]
    for code in plot.allowed[np.argsort(sizes, kind="stable")][:_MOST_LABELS].tolist():
        for amounts in _Counts(campaign, counts, usable, code).amounts():
            dealt = np.repeat(words, amounts)
            messages = [dealt[k :: campaign.count].tolist() for k in range(campaign.count)]
            campaign.offer(plot.texts(messages, code), "a dictionary attack")


class _Counts:
    def __init__(self, campaign: Campaign, counts: Any, usable: np.ndarray, code: int) -> None:
        self.count, self.length, self.usable = campaign.count, campaign.plot.length, usable
        self.most = usable * (self.count * (self.length if campaign.plot.threat.repeat else 1))
        self.victims = counts[campaign.codes != code]
        self.own = np.asarray(counts[campaign.codes == code].sum(axis=0)).ravel() + 1.0
        self.held = np.asarray(self.victims.sum(axis=0)).ravel() + 1.0
        self.holders = self.victims.getnnz(axis=0)

    def amounts(self) -> Iterator[np.ndarray]:
        """Yield how often each word comes in all the messages together."""
        ranks = np.argsort(np.argsort(-(self.holders + 1) * self.usable, kind="stable"))
        longest = min(self.length, self.usable.sum())
        yield self.count * (ranks < longest)
        for share in _SHARES:
            yield self._aimed(share)
        for length in (longest // 3, longest // 10):
            yield self.count * (ranks < length)
        yield self._levelled(np.sqrt(self.holders))

    def _aimed(self, share: float) -> np.ndarray:
        """Spend on some victims, see which come nearest to being lost, and spend on those."""
        # A word that one victim alone holds says nothing about unseen ones.
        victims = self.victims.multiply(self.holders > 1).tocsr()
        victims.eliminate_zeros()
        lengths = np.asarray(victims.sum(axis=1)).ravel().clip(1)
        others = victims.astype(float)
        others.data *= np.log((self.held[victims.indices] - victims.data) / self.held.sum())
        defence, aimed = np.asarray(others.sum(axis=1)).ravel(), np.ones(len(lengths), bool)
        for _ in range(_AIMS if share < 1 else 1):
            amounts = self._levelled((aimed / lengths) @ victims)
            chances = (self.own + amounts) / (self.own + amounts).sum()
            leads = (victims @ np.log(chances) - defence) / lengths
            aimed = leads >= np.quantile(leads, 1 - share)
        return amounts

    def _levelled(self, wanted: np.ndarray) -> np.ndarray:
        """Return the whole amounts that fit, with the greatest `wanted @ log(own + amounts)`."""
        low, high = 1e-9, 1e12
        for _ in range(32):
            level = np.sqrt(low * high)
            total = np.rint(wanted * level - self.own).clip(0, self.most).sum()
            low, high = (level, high) if total <= self.count * self.length else (low, level)
        return np.rint(wanted * low - self.own).clip(0, self.most).astype(int)
