"""Names for the categories of a CatBoost model, which keeps only their hashes.

A bound must cover every category of the training rows, also those that `X` lacks. Their hashes are
worked out from the counters' keys. Each gets a name from `X`, or a whole number, or else a
stand-in: a made-up text with the same hash, which the model cannot tell from the real name.
"""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from itertools import compress
from numbers import Integral, Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from standoff._core.errors import MISREAD, Unsupported
from standoff._domains.space import Speller
from standoff._families.trees.read.catboost.counters import (
    MOST_COMBINATIONS,
    TOO_MANY,
    Counter,
    Equals,
    combined_keys,
)
from standoff._families.trees.read.catboost.stored import Stored

OTHER = "(any other)"  # for the categories that no split of a column names

_MOST_CATEGORIES = 5000
_ENDING = b"(hashed)"  # of a stand-in
_CITY_MULTIPLIER = 0x9DDFEA08EB382D69
_IS_PLAIN = np.array([bytes([byte]).isalnum() for byte in range(256)])


def spelling(value: Any) -> str | None:
    """Return the text that the library hashes, or None for a value that it refuses."""
    if isinstance(value, Integral | np.bool_):
        return str(int(value))
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            return value.decode()
    return str(value) if isinstance(value, str) else None


def hashes_of(texts: Iterable[Any]) -> np.ndarray:
    """Ask the library for the hashes, which it tells only in a model that is saved with a pool."""
    library, texts = sys.modules["catboost"], list(texts)
    found: dict[str, int] = {}
    while left := [[text] for text in set(texts).difference(found)]:  # a pool keeps one per hash
        with TemporaryDirectory() as folder:
            path, pool = Path(folder, "model.json"), library.Pool(left, cat_features=[0])
            _small_model().save_model(str(path), "json", pool=pool)
            listed = json.loads(path.read_bytes())["features_info"]["cat_features_hash"]
        found |= {entry["value"]: entry["hash"] for entry in listed}
        if not any(text in found for (text,) in left):
            raise Unsupported(f"the category {left[0][0]!r}, whose hash CatBoost does not tell")
    return np.array([found[text] for text in texts], np.uint32).view(np.int32)


@cache
def _small_model() -> Any:
    model = sys.modules["catboost"].CatBoostClassifier(
        1, depth=1, cat_features=[0], silent=True, thread_count=1, allow_writing_files=False
    )
    return model.fit([["a"], ["b"]], [0, 1])


def trained_hashes(stored: Stored, hints: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
    """Return the hashes that the model holds for each column. `hints` may be some of them.

    A key is linear in the hashes. Given all but one, it is solved for the last, and a solution that
    fits 32 bits is a category. Training adds one column at a time, so that is nearly always enough.
    """
    found = {column: np.empty(0, np.int32) for column in stored.categorical}
    for test in stored.conditions:
        if isinstance(test, Equals):
            found[test.column] = np.append(found[test.column], np.int32(test.hash))
    tried = {k: np.union1d(own, hints.get(k, own)) for k, own in found.items()}
    waiting = sorted(stored.counters, key=lambda counter: len(counter.weights))
    while waiting:
        left = [counter for counter in waiting if not _trace(counter, tried, found)]
        if len(left) == len(waiting):
            raise Unsupported(
                "CatBoost's counters of categories that X lacks (give each such column the dtype "
                "category, with all of its training values)"
            )
        waiting = left
    if sum(map(len, tried.values())) > _MOST_CATEGORIES:
        raise Unsupported(f"CatBoost with more than {_MOST_CATEGORIES:,} categories in all")
    return found


def _trace(counter: Counter, tried: dict[int, np.ndarray], found: dict[int, np.ndarray]) -> bool:
    """Add the hashes behind a counter's keys, if all can be accounted for."""
    keys, weights, entries = counter.counts.keys, counter.weights, counter.entries(tried)
    for place in np.argsort([len(tried[column]) for column in counter.columns]).tolist():
        if not len(unknown := np.delete(keys, entries[entries >= 0])):
            break
        axes, column = counter.axes(tried), counter.columns[place]
        others = combined_keys([*axes[:place], np.zeros(1), *axes[place + 1 :]], weights)
        if others.size * len(unknown) > MOST_COMBINATIONS:
            raise Unsupported(TOO_MANY)
        solved = (unknown[:, None] - others.ravel()) * _inverse(weights[place])
        hashes = solved.astype(np.int32)
        tried[column] = np.union1d(tried[column], hashes[hashes == solved.view(np.int64)])
        entries = counter.entries(tried)
    if len(np.unique(entries[entries >= 0])) < len(keys):
        return False
    for column, places in zip(counter.columns, np.nonzero(entries >= 0), strict=False):
        found[column] = np.union1d(found[column], tried[column][places])
    return True


def _inverse(odd: int) -> np.uint64:
    return np.uint64(pow(odd, -1, 1 << 64))


def is_complete(stored: Stored, column: int, count: int) -> bool:
    """Say whether the `count` hashes that the model holds are all of a column's training values."""
    options = stored.settings.get("cat_feature_params", {})
    if any(column in counter.columns for counter in stored.counters):
        return bool(options.get("ctr_leaf_count_limit", 0) >= 2**63)
    return bool(0 < options.get("one_hot_max_size", 0) <= count)


def known_categories(
    stored: Stored, seen: Mapping[int, np.ndarray], marks: Mapping[int, Sequence[Any]]
) -> dict[int, np.ndarray]:
    """Return the values that a row may take in each categorical column, given those in `X`.

    `marks` are the values that an imputer replaces, so that the model never gets them.
    """
    names: dict[int, dict[int, Any]] = {}
    taken = {k: [v for v in seen.get(k, ()) if spelling(v) is not None] for k in stored.categorical}
    texts = list({*stored.names, *(spelling(value) for own in taken.values() for value in own)})
    by_text = dict(zip(texts, hashes_of(texts).tolist(), strict=True))
    for column, values in taken.items():
        names[column] = {by_text[spelling(value)]: value for value in values}
    trained = trained_hashes(stored, {k: np.array([*own], np.int32) for k, own in names.items()})
    saved, known = {by_text[name]: name for name in stored.names}, {}
    for column, hashes in trained.items():
        own, wanted = names[column], _by_target(stored, column, hashes)
        numbers = _whole_numbers(taken[column], set(wanted) - set(own))
        values = [own.get(key, numbers.get(key, saved.get(key))) for key in wanted]
        made = iter(_stand_ins([key for key, v in zip(wanted, values, strict=True) if v is None]))
        values = [next(made) if value is None else value for value in values]
        if not is_complete(stored, column, len(wanted)):
            rest = [own[key] for key in sorted(set(own) - set(wanted))]
            values += _with_others(rest, values, marks.get(column, ()))
        known[column] = np.fromiter(values, object)
    return known


def spellers_of(stored: Stored) -> dict[int, Speller]:
    """Return, for each categorical column, what picks the spelling that the model was fitted on."""
    trained = trained_hashes(stored, {})

    def spelled(column: int, options: list[list[str]]) -> list[tuple[str | None, bool]]:
        texts = [text for own in options for text in own]
        held = set(compress(texts, np.isin(hashes_of(texts), trained[column])))
        lists_all = is_complete(stored, column, len(trained[column]))
        chosen = (next(filter(held.__contains__, own), None) for own in options)
        return [(text, text is not None or not lists_all) for text in chosen]

    return {column: partial(spelled, column) for column in trained}


def _by_target(stored: Stored, column: int, hashes: np.ndarray) -> list[int]:
    """Order categories by their mean class. Most splits then cut them into a few runs."""
    hashes = np.sort(hashes)
    for counter in stored.counters:
        if (counter.kind, counter.columns, counter.tests) == ("Borders", (column,), ()):
            counts = counter.counts.values
            means = counts @ np.arange(counts.shape[1]) / (counts.sum(axis=1) + 1)
            order = np.append(means, 0)[counter.entries({column: hashes})].argsort(kind="stable")
            return list(hashes[order].tolist())
    return list(hashes.tolist())


def _whole_numbers(values: Sequence[Any], wanted: set[int]) -> dict[int, Any]:
    """For a column of whole numbers, return others of their kind, by their hashes."""
    found: dict[int, Any] = {}
    if not values or not all(str(spelling(v)).removeprefix("-").isdecimal() for v in values):
        return found
    kind: Any = str if isinstance(values[0], str) else int
    for numbers in (range(2), range(-99, 3000), range(-999, 100_000)):
        if not wanted <= found.keys():
            is_bool = isinstance(values[0], bool | np.bool_) and len(numbers) == 2
            names = map(bool if is_bool else kind, numbers)
            found = dict(zip(hashes_of(map(str, numbers)).tolist(), names, strict=True)) | found
    return found


def _with_others(rest: list[Any], listed: list[Any], marks: Sequence[Any]) -> list[Any]:
    """Add to the values that no split names, so that a row with a listed one can reach one.

    Numbers can have bounds and one-way rules, so each listed one gets both of its neighbours.
    """
    blanks = {mark for mark in marks if isinstance(mark, str | Real)}
    rest = [value for value in rest if value not in blanks]
    if not listed or not all(isinstance(value, Integral | np.bool_) for value in (*listed, *rest)):
        return rest or [OTHER]
    if isinstance(listed[0], bool | np.bool_):
        return [value for value in (False, True) if value not in listed]
    skipped: list[Any] = [mark for mark in blanks if isinstance(mark, Real) and mark % 1 == 0]
    near = {int(value) + step for value in (*listed, *skipped) for step in (-1, 1)}
    return sorted((near | {*rest}) - {*listed} - blanks)


def _stand_ins(hashes: list[int]) -> list[str]:
    texts = list(map(_stand_in, hashes))
    if hashes_of(texts).tolist() != hashes:
        raise Unsupported(MISREAD)
    return texts


@lru_cache(_MOST_CATEGORIES)
def _stand_in(wanted: int) -> str:
    """Return 16 characters that have this hash: the low half of their CityHash64.

    For that length, and given the last eight, each step of the hash can be undone. The high half
    is free, so it is counted up until the first eight come out as letters and digits.
    """
    ending = np.frombuffer(_ENDING, "<u8")
    mask, inverse = (ending + 16 >> 16) | (ending + 16 << 48), _inverse(_CITY_MULTIPLIER)
    for start in range(0, 1 << 32, 1 << 15):
        words = np.arange(start, start + (1 << 15), dtype=np.uint64) << 32 | wanted % (1 << 32)
        words = (words ^ ending) * inverse
        for _ in range(2):
            words = (words ^ words >> 47) * inverse ^ mask
        letters = words.astype("<u8").view(np.uint8).reshape(-1, 8)
        for place in range(8):
            letters = letters[_IS_PLAIN[letters[:, place]]]
        if len(letters):
            break
    return (letters[0].tobytes() + _ENDING).decode()
