"""Moves that treat columns one by one. They serve where a boundary has no useful normal: for
trees, whole numbers, categories, and the norms that reward a sparse change."""

import numpy as np

from standoff._families.blackbox.balls import quotient, sizes
from standoff._families.blackbox.edges import follow
from standoff._families.blackbox.trials import Flips, Trials, ranks


def prune(
    trials: Trials, at: Flips, share: np.ndarray, normal: np.ndarray, rounds: int, count: int
) -> tuple[Flips, np.ndarray]:
    """Put a random share of the changed columns back. The share grows while that works."""
    at, share = at.part(np.arange(len(at))), share.copy()
    for _ in range(rounds):
        changed = _changed(trials, at.change)
        many = changed.sum(axis=1)
        wanted = np.maximum(1, np.rint(share * many))
        drop = _some(
            trials,
            np.repeat(changed, count, axis=0),
            np.repeat(wanted, count),
            np.repeat(np.abs(normal), count, axis=0),
        )
        won = _keep_best(trials, at, np.repeat(at.change, count, axis=0) * ~drop, count)
        share = (share * np.where(won > 0, 1 + 1.5 * won / count, 0.7)).clip(1 / many.clip(1), 0.6)
    return at, share


def exchange(
    trials: Trials, at: Flips, normal: np.ndarray, spread: float, rounds: int, count: int
) -> Flips:
    """Give up part of the change, and spend what that saves on another column or category."""
    at, random, rules = at.part(np.arange(len(at))), trials.random, trials.task.rules
    norm, numbers, start = trials.task.norm, trials.numbers, at.size.copy()
    owners = np.repeat(np.arange(len(at)), count)
    low, high, lean = trials.low[at.row[owners]], trials.high[at.row[owners]], normal[owners]
    everyone = np.arange(len(owners))
    for _ in range(rounds):
        changes, size = at.change[owners], at.size[owners]
        given_up = random.choice([0, 1, 1, 2] if norm != "l0" else [1, 1, 2], len(owners))
        drop = _some(trials, _changed(trials, changes), given_up)
        kept = (
            random.random((len(owners), 1))
            * (random.random((len(owners), 1)) < 0.4)
            * (norm != "l0")
        )
        changes = np.where(drop, changes * kept * numbers, changes)
        # Follow the normal half of the time, since it may be wrong.
        trust = random.random((len(owners), 1)) < 0.5
        signs = np.where(
            trust & (lean != 0), np.sign(lean), random.choice([-1.0, 1.0], changes.shape)
        )
        signs[:, rules.grouped] = 1.0
        room = np.where(signs > 0, high - changes, changes - low)
        appeal = random.random(changes.shape) * (room > 0) * ~drop
        appeal *= np.where(
            trust & numbers, 0.3 + quotient(np.abs(lean), np.abs(lean).max(1)[:, None]), 1
        )
        column = appeal.argmax(axis=1)
        goal = size * (1 - 10 ** random.uniform(-3, -1, len(owners)))
        if norm == "l0":
            push = spread * 4 ** random.uniform(-1, 2, len(owners))
            inside = np.minimum(room[everyone, column], spread) * random.random(len(owners))
            push = np.where(random.random(len(owners)) < 0.3, inside, push)
            further = random.choice([1.0, 1.0, 2.0, 10.0], (len(owners), 1))
            changes = np.where(
                numbers, (changes * further).clip(-1e4 * spread, 1e4 * spread), changes
            )
        else:
            push = size * (2 if norm == "linf" else random.random(len(owners)))
        push = np.where(rules.grouped[column], 2.0, np.maximum(push, trials.unit[column]))
        pushed = (random.random(len(owners)) < 0.8) | (given_up == 0)
        changes[everyone, column] += signs[everyone, column] * push * pushed
        if norm == "linf":
            # A corner of the ball differs from the next in many columns at once.
            many = random.random(changes.shape) < random.random((len(owners), 1)) ** 3
            changes = np.where(many & numbers, signs * size[:, None], changes)
        if rules.groups:
            changes = trials.changes(at.row[owners], trials.points(at.row[owners], changes))
        changes = changes.clip(low, high)
        if norm != "l0":
            changes = _resized(trials, changes, goal)
        if norm != "l0" and trials.unit.any():
            # Rounding to the nearest would often undo the saving, so whole numbers round inward.
            steps = quotient(changes, trials.unit)
            steps = np.trunc(steps + np.sign(steps) * (1e-9 + random.random(steps.shape) ** 3))
            changes = np.where(trials.unit > 0, steps * trials.unit, changes)
        _keep_best(trials, at, changes, count, sideways=True)
    if norm != "l0" and len(gained := np.flatnonzero(at.size < start)):
        at.put(gained, follow(trials, at.part(gained), None, 0.03, 0.004, 7))
    return at


def tighten(trials: Trials, at: Flips) -> Flips:
    """Find how far back each column can go alone, then take as many of those steps as hold."""
    at = at.part(np.arange(len(at)))
    place, column = np.nonzero(_changed(trials, at.change))
    rules = trials.task.rules
    kept, too_little = np.ones(len(place)), np.zeros(len(place))
    going = np.arange(len(place))
    for level in (0.0,) if trials.task.norm == "l0" else (0.0, 0.998, *[None] * 7):
        levels = (kept + too_little)[going] / 2 if level is None else np.full(len(going), level)
        changes = at.change[place[going]]
        factors = np.ones_like(changes)
        factors[np.arange(len(going)), column[going]] = levels
        flipped = np.isfinite(
            trials.attempt(at.row[place[going]], changes * _whole_groups(trials, factors)).size
        )
        kept[going[flipped]], too_little[going[~flipped]] = levels[flipped], levels[~flipped]
        span = (kept - too_little)[going] * np.abs(at.change[place[going], column[going]])
        going = going[
            ((kept - too_little)[going] > 0.003)
            & (span > 0.5 * trials.unit[column[going]])
            & ~rules.grouped[column[going]]
        ]
    factors = np.ones_like(at.change)
    factors[place, column] = kept
    order = np.argsort(np.argsort(at.change**2 * (factors**2 - 1), axis=1), axis=1)
    holds, too_many = np.zeros(len(at), int), (factors < 1).sum(axis=1) + 1
    count, start = too_many - 1, at.change.copy()
    while len(going := np.flatnonzero(too_many - holds > 1)):
        steps = np.where(order[going] < count[going, None], factors[going], 1.0)
        tried = trials.attempt(at.row[going], start[going] * _whole_groups(trials, steps))
        flipped = np.isfinite(tried.size)
        at.put(going[flipped], tried.part(flipped))
        holds[going[flipped]] = count[going[flipped]]
        too_many[going[~flipped]] = count[going[~flipped]]
        count = (holds + too_many) // 2
    return at


def _changed(trials: Trials, changes: np.ndarray) -> np.ndarray:
    """Mark the changed columns. A category's new coordinate stands for its group."""
    return np.where(trials.task.rules.grouped, changes > 0, changes != 0)


def _whole_groups(trials: Trials, factors: np.ndarray) -> np.ndarray:
    for members, _ in trials.task.rules.groups:
        factors[:, members] = factors[:, members].min(axis=1, keepdims=True)
    return factors


def _some(
    trials: Trials, marked: np.ndarray, wanted: np.ndarray, worth: np.ndarray | None = None
) -> np.ndarray:
    """Pick about this many of the marked columns, at random, and rather those of little worth."""
    keys = trials.random.random(marked.shape)
    if worth is not None:
        keys *= 0.3 + quotient(worth, worth.mean(axis=1, keepdims=True))
    keys[~marked] = np.inf
    last = (wanted - 1).clip(0, marked.shape[1] - 1).astype(int)
    cut = np.sort(keys, axis=1)[np.arange(len(keys)), last]
    picked = marked & (keys <= cut[:, None]) & (wanted > 0)[:, None]
    return ~_whole_groups(trials, ~picked)


def _resized(trials: Trials, changes: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """Scale the numbers so that, with the categories, each change has about this size."""
    norm, numbers = trials.task.norm, trials.numbers
    if norm == "linf":
        return np.where(numbers, changes.clip(-goal[:, None], goal[:, None]), changes)
    swaps = (changes[:, trials.task.rules.grouped] > 0.5).sum(axis=1)
    rest = np.sqrt((goal**2 - swaps).clip(0)) if norm == "l2" else (goal - swaps).clip(0)
    factors = quotient(rest, sizes(changes * numbers, norm))
    return np.where(numbers, changes * factors[:, None], changes)


def _keep_best(
    trials: Trials, at: Flips, changes: np.ndarray, count: int, sideways: bool = False
) -> np.ndarray:
    """Ask about those of each flip's `count` variants that are no larger. Return how many flip."""
    owners, task = np.repeat(np.arange(len(at)), count), trials.task
    rows = at.row[owners]
    points = trials.points(rows, changes)
    changes = trials.changes(rows, points)
    size = task.rules.sizes(task.rows[rows], points)
    worth = (size <= at.size[owners]) & (size > 0) & (changes != at.change[owners]).any(axis=1)
    owners = owners[worth]
    tried = trials.attempt(rows[worth], changes[worth])
    flipped = np.isfinite(tried.size)
    keys = (
        tried.size
        if sideways
        else tried.size * (1 + 1e-9 * _changed(trials, tried.change).sum(axis=1))
    )
    best = flipped & (ranks(owners, keys) == 0)
    at.put(owners[best], tried.part(best))
    return np.bincount(owners[flipped], minlength=len(at))
