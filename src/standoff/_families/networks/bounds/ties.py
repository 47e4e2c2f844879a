"""A property that compares the outputs of a softmax, as one of the scores before it."""

import numpy as np
from scipy import sparse

from standoff._core.unsafe import Unsafe

# Further behind the largest score, a probability may underflow, and its logarithm loses digits.
_FAR_BEHIND = {"softmax": 80.0, "log_softmax": 1000.0}


def on_scores(box: Unsafe, head: str, unit: float) -> Unsafe:
    """Return cases that take in every input whose rounded outputs are unsafe.

    Each wall says that one output is at most another. Rounding keeps the order of the scores, but
    can tie two that are close, or that are both far behind the largest.
    """
    walls, count = box.walls.sign(), box.walls.shape[1]
    lesser, greater = walls.indices[walls.data > 0], walls.indices[walls.data < 0]
    pairs = list(zip(lesser.tolist(), greater.tolist(), strict=True))
    ends = np.cumsum(box.case_sizes)
    cases = [set(pairs[end - size : end]) for end, size in zip(ends, box.case_sizes, strict=True)]
    alone = {pair for case in cases if len(case) == 1 for pair in case}
    doubted = set[int]()
    for case in cases:
        # A case that makes one output the largest has no tie far behind.
        if not (len(case) == count - 1 and len({b for _, b in case}) == 1):
            doubted.update(a for a, _ in case)
    # Nor has an output that is unsafe as soon as any other reaches it.
    doubted = {a for a in doubted if any((a, k) not in alone for k in range(count) if k != a)}
    far = [(a, k) for a in sorted(doubted) for k in range(count) if k != a]
    behind, ahead = np.array(far, int).reshape(-1, 2).T
    scores, reach = sparse.eye_array(count, format="csr"), _FAR_BEHIND[head]
    slack = (64 + 4 * reach * bool(far)) * unit
    return box._replace(
        walls=sparse.vstack([walls, scores[behind] - scores[ahead]], format="csr"),
        constants=np.repeat([-slack, reach], [len(pairs), len(far)]),
        case_sizes=[*box.case_sizes, *[1] * len(far)],
    )
