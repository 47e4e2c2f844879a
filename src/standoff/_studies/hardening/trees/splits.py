"""The best robust split of each node, by the adversarial Gini gain (Vos and Verwer, 2021).

A row is an interval of bins in each feature. At a cut, the attacker sends each row that straddles
it to either side. So of the weight `n_k` of class `k`, a share `s_k` between `a_k` and `b_k`
goes left. With `N` the whole weight, and `t` the share that goes left, the Gini impurity falls by

    gain = sum_k (n_k (s_k - t))^2 / (N t (1 - t)).

The attacker makes that small with `s_k = clip(t, a_k, b_k)`, which is the least for two classes.
"""

from typing import NamedTuple

import numpy as np

from standoff._core.jit import entry, kernel

_STEPS = 3  # of Newton's method for `t`. Two classes need one.
_LEAST_GAIN = 1e-9  # beside the node's weight. Less may be rounding.


class Members(NamedTuple):
    """The rows that can reach each node, node by node. A row may be a member of several."""

    starts: np.ndarray  # of each node's members, and then the end
    box: np.ndarray
    code: np.ndarray
    weight: np.ndarray


class Splits(NamedTuple):
    """One for each node. Bins up to `cut` go left. A node with no gain is not to be split."""

    gain: np.ndarray
    feature: np.ndarray
    cut: np.ndarray
    totals: np.ndarray  # (nodes, classes): the weights `n`
    left: np.ndarray  # (nodes, classes): what goes left, `n * s`


def best_splits(
    bins: np.ndarray,
    members: Members,
    classes: int,
    orders: np.ndarray,
    tries: int,
    least_weights: np.ndarray,
) -> Splits:
    """Try each node's features in its order, until `tries` of them have offered a gain.

    bins: (features, rows, 2) uint8, the first and last bin that each row can reach.
    least_weights: that each node must leave on both sides.
    """
    count = len(orders)
    splits = Splits(
        np.zeros(count), *np.zeros((2, count), np.int64), *np.zeros((2, count, classes))
    )
    work = np.zeros((256, 2, classes)), np.zeros(256, np.bool_), np.zeros((3, classes))
    _fill(bins, members, orders, tries, least_weights, *work, splits)
    return splits


@entry
def _fill(
    bins: np.ndarray,
    members: Members,
    orders: np.ndarray,
    tries: int,
    least_weights: np.ndarray,
    histogram: np.ndarray,
    is_used: np.ndarray,
    sums: np.ndarray,
    splits: Splits,
) -> None:
    for node in range(len(orders)):
        part = slice(members.starts[node], members.starts[node + 1])
        rows, codes, weights = members.box[part], members.code[part], members.weight[part]
        totals, total, heaviest, tried = splits.totals[node], 0.0, 0.0, 0
        for member in range(len(rows)):
            totals[codes[member]] += weights[member]
        for weight in totals:
            total, heaviest = total + weight, max(heaviest, weight)
        if heaviest >= total * (1 - _LEAST_GAIN) or total < 2 * least_weights[node]:
            continue
        for feature in orders[node]:
            ends = bins[feature]
            for member in range(len(rows)):
                first, last = ends[rows[member], 0], ends[rows[member], 1]
                histogram[first, 0, codes[member]] += weights[member]
                histogram[last, 1, codes[member]] += weights[member]
                is_used[first] = is_used[last] = True
            for k in range(len(totals)):
                sums[0, k] = sums[1, k] = 0.0
            gain, previous, has_gain = 0.0, 0, False
            for place in range(len(is_used)):
                if not is_used[place]:
                    continue
                has_gain |= gain > _LEAST_GAIN * total
                if gain > max(splits.gain[node], _LEAST_GAIN * total):
                    # The cuts since the previous bin are all alike. The middle one is the safest.
                    splits.cut[node] = (previous + place - 1) // 2
                    splits.gain[node], splits.feature[node] = gain, feature
                    for k in range(len(totals)):
                        splits.left[node, k] = sums[2, k]
                for side in range(2):
                    for k in range(len(totals)):
                        sums[side, k] += histogram[place, side, k]
                        histogram[place, side, k] = 0.0
                is_used[place], previous = False, place
                gain = _gain(sums, totals, total, least_weights[node])
            tried += has_gain
            if tried == tries:
                break


@kernel
def _gain(sums: np.ndarray, totals: np.ndarray, total: float, least_weight: float) -> float:
    """`sums` has the weights that may go left, those that must, and room for those that do."""
    lowest, highest = 1.0, 0.0
    for k in range(len(totals)):
        if totals[k] > 0:
            lowest, highest = (
                min(lowest, sums[0, k] / totals[k]),
                max(highest, sums[1, k] / totals[k]),
            )
    if highest <= lowest:  # the same share of every class can go left
        return 0.0
    share = (lowest + highest) / 2
    for _ in range(1 if len(totals) == 2 else _STEPS):
        left = weight = 0.0
        for k in range(len(totals)):
            if not sums[1, k] < share * totals[k] < sums[0, k]:
                left += min(max(share * totals[k], sums[1, k]), sums[0, k])
                weight += totals[k]
        share = left / weight
    left = squares = 0.0
    for k in range(len(totals)):
        sums[2, k] = min(max(share * totals[k], sums[1, k]), sums[0, k])
        left += sums[2, k]
    if min(left, total - left) < max(least_weight, _LEAST_GAIN * total):
        return 0.0
    for k in range(len(totals)):
        squares += (sums[2, k] - left / total * totals[k]) ** 2
    return squares * total / (left * (total - left))
