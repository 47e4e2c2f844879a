"""From votes to a radius, and when sampling may stop.

A row's votes are looked at after numbers of samples that are fixed beforehand. Each look gets a
part of the failure probability, and gives the one-sided Clopper-Pearson bound at that level. The
parts sum to the whole, so by the union bound all the looks' bounds hold together. A rule for
stopping only chooses among them, and so no such rule can make the chosen one fail more often.
"""

from bisect import bisect_left
from math import ceil, log
from typing import Any

import numpy as np
from scipy.special import bdtr, log_ndtr, ndtri

from standoff._core.binomial import least_share
from standoff._core.errors import StandoffError
from standoff._core.figures import at_least, in_full

FIRST_LOOK = 32  # samples, at least
_GROWTH = 1.5  # of the samples from one look to the next
_WRONGLY_GIVEN_UP = 0.01  # the greatest chance of that, for a row whose share is high enough
_ROUNDED_DOWN = 1 - 1e-6  # covers the quantile functions' error, and a sigma held in float32


def leads_significantly(first: np.ndarray, second: np.ndarray, level: float) -> np.ndarray:
    """The two-sided binomial test of the top two counts, as in Cohen and others' PREDICT."""
    return np.asarray(2 * bdtr(second, first + second, 0.5) <= level)


class Schedule:
    """The looks at one row's votes. With no budget there is one, after all the samples.

    With one, the last look gets half of the failure probability, since the rows that need all the
    samples need the most power too. The earlier looks share the other half.
    """

    def __init__(self, samples: int, failure: float, stretch: float, budget: float | None) -> None:
        """A change of size 1 is at most `stretch` standard deviations of the noise long."""
        self.stretch, self.budget, self.looks = stretch, budget, [samples]
        while budget is not None and (earlier := int(self.looks[0] / _GROWTH)) >= FIRST_LOOK:
            self.looks.insert(0, earlier)
        early = len(self.looks) - 1
        self._levels = [failure / 2 / max(early, 1)] * early + [failure / (2 if early else 1)]
        self._needed_share = 0.0
        if budget is not None:
            needed = bisect_left(range(samples + 1), True, key=self._is_enough_in_the_end)
            if needed > samples:
                raise self._out_of_reach(budget, failure)
            self._needed_share = needed / samples

    def radius(self, votes: Any, look: int) -> np.ndarray:
        """Return `Phi^-1(p) / stretch` for the least share `p`, or 0 where that is no majority."""
        share = least_share(votes, self.looks[look], self._levels[look])
        return ndtri(share.clip(0.5, 1 - 2.0**-53)) / self.stretch * _ROUNDED_DOWN

    def goes_on(self, votes: np.ndarray, look: int) -> np.ndarray:
        """Mark the rows that are short of the budget, and may yet pass it by the last look.

        Giving up claims nothing, so its errors cost no failure probability.
        """
        if self.budget is None or look == len(self.looks) - 1:
            return np.zeros(len(votes), bool)
        samples, level = self.looks[look], _WRONGLY_GIVEN_UP / len(self.looks)
        greatest_share = 1 - least_share(samples - votes, samples, level)
        return (self.radius(votes, look) <= self.budget) & (greatest_share >= self._needed_share)

    def _is_enough_in_the_end(self, votes: int) -> bool:
        return bool(self.radius(votes, -1) > self.budget)

    def _out_of_reach(self, budget: float, failure: float) -> StandoffError:
        # If all of n votes agree, the least share is level ** (1 / n).
        enough = log(failure / 2) / min(log_ndtr(budget * self.stretch / _ROUNDED_DOWN), -1e-100)
        samples, best = self.looks[-1], float(self.radius(self.looks[-1], -1))
        more = f", or allow {ceil(enough - samples) + 1:,} more queries" * bool(enough < 1e9)
        return StandoffError(
            f"No row can reach the budget {in_full(budget)}: even if all {samples:,} samples "
            f"agree, the radius is {at_least(best)}. Smooth with a larger sigma{more}."
        )
