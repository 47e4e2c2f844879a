"""Random search, column by column, for boundaries with no useful normal.

Those are the boundaries of trees, integers and categories, and the norms that reward sparsity.
"""

import numpy as np

from standoff._families.blackbox.boundary import line_search, quotient, sizes
from standoff._families.blackbox.queries import Adversarials, Queries, ranks


def prune(
    queries: Queries,
    at: Adversarials,
    share: np.ndarray,
    normal: np.ndarray,
    rounds: int,
    count: int,
) -> tuple[Adversarials, np.ndarray]:
    """Reset a random share of the perturbed columns. The share grows while that works."""
    at, share = at.copy(), share.copy()
    for _ in range(rounds):
        changed = _perturbed(queries, at.delta)
        many = changed.sum(axis=1)
        wanted = np.maximum(1, np.rint(share * many))
        drop = _some(
            queries,
            np.repeat(changed, count, axis=0),
            np.repeat(wanted, count),
            np.repeat(np.abs(normal), count, axis=0),
        )
        flipped = _keep_best(queries, at, np.repeat(at.delta, count, axis=0) * ~drop, count)
        share = share * np.where(flipped > 0, 1 + 1.5 * flipped / count, 0.7)
        share = share.clip(1 / many.clip(1), 0.6)
    return at, share


def exchange(
    queries: Queries, at: Adversarials, normal: np.ndarray, spread: float, rounds: int, count: int
) -> Adversarials:
    """Give up part of the perturbation, and spend what that saves on another column or category."""
    at, random, rules = at.copy(), queries.random, queries.task.rules
    norm, numeric, start = queries.task.norm, queries.numeric, at.size.copy()
    owners = np.repeat(np.arange(len(at)), count)
    low, high, gradient = queries.low[at.row[owners]], queries.high[at.row[owners]], normal[owners]
    everyone = np.arange(len(owners))
    for _ in range(rounds):
        deltas, size = at.delta[owners], at.size[owners]
        given_up = random.choice([0, 1, 1, 2] if norm != "l0" else [1, 1, 2], len(owners))
        drop = _some(queries, _perturbed(queries, deltas), given_up)
        kept = random.random((len(owners), 1)) * (random.random((len(owners), 1)) < 0.4)
        kept *= norm != "l0"
        deltas = np.where(drop, deltas * kept * numeric, deltas)
        # Follow the normal half of the time, since it may be wrong.
        trust = random.random((len(owners), 1)) < 0.5
        signs = random.choice([-1.0, 1.0], deltas.shape)
        signs = np.where(trust & (gradient != 0), np.sign(gradient), signs)
        signs[:, rules.grouped] = 1.0
        room = np.where(signs > 0, high - deltas, deltas - low)
        priority = random.random(deltas.shape) * (room > 0) * ~drop
        steepness = quotient(np.abs(gradient), np.abs(gradient).max(1)[:, None])
        priority *= np.where(trust & numeric, 0.3 + steepness, 1)
        column = priority.argmax(axis=1)
        goal = size * (1 - 10 ** random.uniform(-3, -1, len(owners)))
        if norm == "l0":
            push = spread * 4 ** random.uniform(-1, 2, len(owners))
            inside = np.minimum(room[everyone, column], spread) * random.random(len(owners))
            push = np.where(random.random(len(owners)) < 0.3, inside, push)
            further = random.choice([1.0, 1.0, 2.0, 10.0], (len(owners), 1))
            deltas = np.where(numeric, (deltas * further).clip(-1e4 * spread, 1e4 * spread), deltas)
        else:
            push = size * (2 if norm == "linf" else random.random(len(owners)))
        push = np.where(rules.grouped[column], 2.0, np.maximum(push, queries.lattice_step[column]))
        pushed = (random.random(len(owners)) < 0.8) | (given_up == 0)
        deltas[everyone, column] += signs[everyone, column] * push * pushed
        if norm == "linf":
            # A corner of the ball differs from the next in many columns at once.
            many = random.random(deltas.shape) < random.random((len(owners), 1)) ** 3
            deltas = np.where(many & numeric, signs * size[:, None], deltas)
        if rules.groups:
            deltas = queries.deltas(at.row[owners], queries.points(at.row[owners], deltas))
        deltas = deltas.clip(low, high)
        if norm != "l0":
            deltas = _resized(queries, deltas, goal)
        if norm != "l0" and queries.lattice_step.any():
            # Rounding to the nearest would often undo the saving, so integers round inward.
            steps = quotient(deltas, queries.lattice_step)
            steps = np.trunc(steps + np.sign(steps) * (1e-9 + random.random(steps.shape) ** 3))
            deltas = np.where(queries.lattice_step > 0, steps * queries.lattice_step, deltas)
        _keep_best(queries, at, deltas, count, any_of_equals=True)
    if norm != "l0" and len(gained := np.flatnonzero(at.size < start)):
        at.put(gained, line_search(queries, at.part(gained), None, 0.03, 0.004, 7))
    return at


def tighten(queries: Queries, at: Adversarials) -> Adversarials:
    """Find how far back each column can go alone, then take as many of those steps as hold."""
    at = at.copy()
    place, column = np.nonzero(_perturbed(queries, at.delta))
    rules = queries.task.rules
    kept, too_little = np.ones(len(place)), np.zeros(len(place))
    going = np.arange(len(place))
    for level in (0.0,) if queries.task.norm == "l0" else (0.0, 0.998, *[None] * 7):
        levels = (kept + too_little)[going] / 2 if level is None else np.full(len(going), level)
        deltas = at.delta[place[going]]
        factors = np.ones_like(deltas)
        factors[np.arange(len(going)), column[going]] = levels
        tried = queries.query(at.row[place[going]], deltas * _by_group(queries, factors))
        flipped = np.isfinite(tried.size)
        kept[going[flipped]], too_little[going[~flipped]] = levels[flipped], levels[~flipped]
        span = (kept - too_little)[going] * np.abs(at.delta[place[going], column[going]])
        going = going[
            ((kept - too_little)[going] > 0.003)
            & (span > 0.5 * queries.lattice_step[column[going]])
            & ~rules.grouped[column[going]]
        ]
    factors = np.ones_like(at.delta)
    factors[place, column] = kept
    order = np.argsort(np.argsort(at.delta**2 * (factors**2 - 1), axis=1), axis=1)
    holds, too_many = np.zeros(len(at), int), (factors < 1).sum(axis=1) + 1
    count, start = too_many - 1, at.delta.copy()
    while len(going := np.flatnonzero(too_many - holds > 1)):
        steps = np.where(order[going] < count[going, None], factors[going], 1.0)
        tried = queries.query(at.row[going], start[going] * _by_group(queries, steps))
        flipped = np.isfinite(tried.size)
        at.put(going[flipped], tried.part(flipped))
        holds[going[flipped]] = count[going[flipped]]
        too_many[going[~flipped]] = count[going[~flipped]]
        count = (holds + too_many) // 2
    return at


def _perturbed(queries: Queries, deltas: np.ndarray) -> np.ndarray:
    """Mark the perturbed columns. A category's new coordinate stands for its group."""
    return np.where(queries.task.rules.grouped, deltas > 0, deltas != 0)


def _by_group(queries: Queries, factors: np.ndarray) -> np.ndarray:
    for members, _ in queries.task.rules.groups:
        factors[:, members] = factors[:, members].min(axis=1, keepdims=True)
    return factors


def _some(
    queries: Queries, marked: np.ndarray, wanted: np.ndarray, importance: np.ndarray | None = None
) -> np.ndarray:
    """Pick about this many of the marked columns, at random, and rather those of low importance."""
    keys = queries.random.random(marked.shape)
    if importance is not None:
        keys *= 0.3 + quotient(importance, importance.mean(axis=1, keepdims=True))
    keys[~marked] = np.inf
    last = (wanted - 1).clip(0, marked.shape[1] - 1).astype(int)
    cut = np.sort(keys, axis=1)[np.arange(len(keys)), last]
    picked = marked & (keys <= cut[:, None]) & (wanted > 0)[:, None]
    return ~_by_group(queries, ~picked)


def _resized(queries: Queries, deltas: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """Scale the numbers so that, with the categories, each perturbation has about this size."""
    norm, numeric = queries.task.norm, queries.numeric
    if norm == "linf":
        return np.where(numeric, deltas.clip(-goal[:, None], goal[:, None]), deltas)
    swaps = (deltas[:, queries.task.rules.grouped] > 0.5).sum(axis=1)
    rest = np.sqrt((goal**2 - swaps).clip(0)) if norm == "l2" else (goal - swaps).clip(0)
    factors = quotient(rest, sizes(deltas * numeric, norm))
    return np.where(numeric, deltas * factors[:, None], deltas)


def _keep_best(
    queries: Queries, at: Adversarials, deltas: np.ndarray, count: int, any_of_equals: bool = False
) -> np.ndarray:
    """Ask about those of each flip's `count` variants that are no larger. Return how many flip."""
    owners, task = np.repeat(np.arange(len(at)), count), queries.task
    rows = at.row[owners]
    points = queries.points(rows, deltas)
    deltas = queries.deltas(rows, points)
    size = task.rules.sizes(task.rows[rows], points)
    useful = (size <= at.size[owners]) & (size > 0) & (deltas != at.delta[owners]).any(axis=1)
    owners = owners[useful]
    tried = queries.query(rows[useful], deltas[useful])
    flipped = np.isfinite(tried.size)
    keys = tried.size
    if not any_of_equals:  # the sparser of two that tie
        keys = keys * (1 + 1e-9 * _perturbed(queries, tried.delta).sum(axis=1))
    best = flipped & (ranks(owners, keys) == 0)
    at.put(owners[best], tried.part(best))
    return np.bincount(owners[flipped], minlength=len(at))
