"""Each field of a `Threat` as plain, copied values, or an error that says what is wrong.

A threat then compares and saves, whatever the caller edits later.
"""

from collections.abc import Hashable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from standoff._core.errors import StandoffError, listing, plain, suggestion
from standoff._core.formulas import MOST_RULES, parsed
from standoff._core.word_forms import is_word

RELATIVE = "relative"
SCALES = ("std", "iqr", "range", RELATIVE)

_Limit = float | tuple[float, ...]


def switch(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise StandoffError(f"{name} must be true or false, not {value!r}.")
    return bool(value)


def plain_words(words: Any) -> tuple[str, ...] | None:
    if words is None:
        return None
    if isinstance(words, str | bytes) or not isinstance(words, Iterable):
        raise StandoffError(f'words must be a list, such as ["lunch", "thanks"], not {words!r}.')
    listed: list[Any] = [plain(word) for word in words]
    for word in listed:
        if not isinstance(word, str) or len(word.split()) != 1:
            raise StandoffError(f"words holds {word!r}, which is not one word. Split or remove it.")
    # A set has another order in each process, and the order decides among equal words.
    listed = sorted(listed) if isinstance(words, set | frozenset) else listed
    return tuple(dict.fromkeys(word.strip() for word in listed))


def plain_synonyms(given: Any) -> dict[str, tuple[str, ...]]:
    """Return each word that has a synonym, with those."""
    if (named := _as_dict(given)) is None:
        raise StandoffError(
            'substitute must be a dict from word to synonyms, such as {"free": ["gratis"]}, not '
            f"{given!r:.80}. To read a file, pass standoff.load_synonyms(path)."
        )
    found: dict[str, tuple[str, ...]] = {}
    for key, synonyms in named.items():
        word = _one_word(key, "substitute")
        listed = _listed([synonyms] if isinstance(synonyms, str) else synonyms)
        if listed is None or not all(isinstance(each, str) and each.strip() for each in listed):
            raise StandoffError(
                f"The synonyms of {word!r} must be a list of texts, none of them empty, not "
                f"{synonyms!r:.80}."
            )
        spaced = (" ".join(each.split()) for each in [*found.get(word, ()), *listed])
        found[word] = tuple(each for each in dict.fromkeys(spaced) if each != word)
    return {word: synonyms for word, synonyms in found.items() if synonyms}


def plain_protected(words: Any) -> tuple[str, ...]:
    if (listed := _listed([words] if isinstance(words, str) else words)) is None:
        raise StandoffError(f'protected must be a list, such as ["not", "no"], not {words!r:.80}.')
    return tuple(dict.fromkeys(_one_word(plain(word), "protected") for word in listed))


def _one_word(word: Any, name: str) -> str:
    if not (isinstance(word, str) and is_word(word.strip())):
        raise StandoffError(
            f"{name} names {word!r:.80}, which is not one word: letters and digits, with no space, "
            "hyphen or other punctuation but an apostrophe. Name its words one by one, or drop it."
        )
    return word.strip()


def plain_columns(columns: Any, name: str) -> tuple[Hashable, ...] | bool:
    if columns is None:
        return ()
    if name == "integer" and isinstance(columns, bool | np.bool_):
        return bool(columns) or ()
    lone = isinstance(columns, str) or not isinstance(columns, Iterable)
    listed = [plain(column) for column in ([columns] if lone else columns)]
    if any(isinstance(column, bool) or not isinstance(column, Hashable) for column in listed):
        raise StandoffError(
            f"{name} must list columns by name or position, but it holds {listing(listed, 3)}. "
            "For a mask, pass numpy.flatnonzero(mask)."
        )
    return tuple(dict.fromkeys(listed))


def plain_groups(groups: Any) -> tuple[Any, ...]:
    if groups is None:
        return ()
    listed = list(groups) if isinstance(groups, Iterable) else [groups]
    if any(isinstance(group, str) or not isinstance(group, Iterable) for group in listed):
        raise StandoffError("one_hot must be a list of groups, such as [['red', 'green', 'blue']].")
    return tuple(group for group in (plain_columns(g, "one_hot") for g in listed) if group)


def plain_scale(scale: Any) -> Any:
    if scale is None:
        return None
    if isinstance(scale, str):
        if scale.lower() not in SCALES:
            raise StandoffError(f"There is no scale {scale!r}. {suggestion(scale, SCALES)}")
        return scale.lower()
    kinds = f"numbers, a dict from column to number, or one of {listing(SCALES)}"
    return _plain_sizes(scale, "scale", kinds)


def plain_step(step: Any) -> Any:
    kinds = "a number such as 1/255, one for each column, or a dict from column to number"
    if isinstance(step, bool | np.bool_ | str) or _as_dict(step) == {}:
        raise StandoffError(f"step must be {kinds}, not {step!r}.")
    return _plain_sizes(step, "step", kinds)


def _plain_sizes(given: Any, name: str, kinds: str) -> Any:
    named = _as_dict(given)
    try:
        sizes = np.asarray(given if named is None else list(named.values()), np.float64)
    except (TypeError, ValueError):
        raise StandoffError(f"{name} must be {kinds}.") from None
    if not (usable := (sizes > 1e-100) & (sizes < 1e100)).all():
        place = int(usable.argmin())
        raise StandoffError(
            f"{name} is {sizes.flat[place]:g} for the column "
            f"{place if named is None else list(named)[place]!r}, but must be a positive number "
            "between 1e-100 and 1e100. To keep a column from changing, list it in frozen."
        )
    if named is not None:
        return dict(zip(named, sizes.tolist(), strict=True))
    return tuple(sizes.ravel().tolist()) if sizes.ndim else float(sizes)


def plain_costs(given: Any, name: str) -> float | dict[Hashable, float]:
    def checked(cost: Any, where: str) -> float:
        if isinstance(cost, bool | np.bool_) or not isinstance(cost, Real):
            raise StandoffError(
                f"{name} must be a number, or a dict from column to number, but is {cost!r}{where}."
            )
        size: Any = plain(cost)
        if not (1e-100 < size < 1e100 or (name == "missing" and size == np.inf)):
            way_out = "use inf" if name == "missing" else "list the column in frozen"
            raise StandoffError(
                f"{name} is {size!r}{where}, but must be a positive number under 1e100. "
                f"To forbid the change, {way_out}."
            )
        return float(size)

    if (named := _as_dict(given)) is None:
        return 1.0 if given is None else checked(given, "")
    return {c: checked(cost, f" for the column {c!r}") for c, cost in named.items()} or 1.0


def _as_dict(values: Any) -> dict[Hashable, Any] | None:
    """Return a mapping or a pandas Series as a dict, so that its names are not lost."""
    return {plain(k): v for k, v in values.items()} if hasattr(values, "items") else None


def plain_bounds(bounds: Any) -> Any:
    if bounds is None:
        return None
    if isinstance(bounds, tuple | list) and len(bounds) == 2:
        named = [_as_dict(side) for side in bounds]
        if columns := {column: None for side in named for column in side or ()}:
            bounds = {
                column: [
                    s if n is None else n.get(column) for s, n in zip(bounds, named, strict=True)
                ]
                for column in columns
            }
    if not isinstance(bounds, Mapping):
        return _plain_pair(bounds, "bounds")
    pairs = {
        plain(column): _plain_pair(pair, f"bounds[{plain(column)!r}]")
        for column, pair in bounds.items()
    }
    for column, pair in pairs.items():
        if not all(np.isscalar(side) for side in pair):
            raise StandoffError(f"bounds[{column!r}] must be two numbers, such as (0, 1).")
    return pairs


def _plain_pair(pair: Any, name: str) -> tuple[_Limit, _Limit]:
    try:
        given_low, given_high = pair
        low, high = _plain_side(given_low, -np.inf), _plain_side(given_high, np.inf)
        in_order = np.less_equal(low, high)
    except (TypeError, ValueError):
        raise StandoffError(
            f"{name} must be a pair (low, high) of numbers, or of arrays with one number per "
            "column, such as (0, 1)."
        ) from None
    if not in_order.all():
        where = f" in column {in_order.argmin()}" if in_order.ndim else ""
        raise StandoffError(
            f"{name} allows no value{where}: low must be at most high, and neither can be NaN. "
            "Use None for an open side."
        )
    return low, high


def _plain_side(side: Any, open_end: float) -> _Limit:
    values = np.asarray(open_end if side is None else side, dtype=np.float64)
    return tuple(values.ravel().tolist()) if values.ndim else float(values)


def plain_rules(rules: Any) -> tuple[str, ...]:
    listed = _listed([rules] if isinstance(rules, str) else rules)
    if listed is None or not all(isinstance(rule, str) for rule in listed):
        raise StandoffError('rules must be a list of texts, such as ["paid <= billed"].')
    if len(listed) > MOST_RULES:
        raise StandoffError(f"There are {len(listed):,} rules, and the limit is {MOST_RULES}.")
    texts = tuple(str(rule).strip() for rule in listed)
    for place, text in enumerate(texts):
        parsed(place, text)
    return texts


def plain_links(links: Any) -> tuple[Any, ...]:
    """Each link is its columns; or a dict from each column to its cells in the combinations."""
    listed = [links] if _as_table(links) is not None else _listed(links)
    found: list[Any] = []
    for link in [None] if listed is None else listed:
        if (table := _as_table(link)) is not None:
            cells = [_plain_cells(values, f"linked[{name!r}]") for name, values in table.items()]
            if len(set(map(len, cells))) != 1:
                raise StandoffError("A table in linked must have columns of one length.")
            combinations = dict.fromkeys(zip(*cells, strict=True))
            found.append(dict(zip(table, zip(*combinations, strict=True), strict=True)))
        else:
            found.append(plain_columns(_listed(link), "linked"))
        if len(found[-1]) < 2:
            raise StandoffError(
                'linked must be a list of groups of two or more columns, such as [("city", '
                '"state")], or of tables that hold their combinations.'
            )
    return tuple(found)


def plain_values(given: Any, name: str) -> dict[Hashable, tuple[Any, ...]] | None:
    if given is None:
        return None
    if (named := _as_dict(given)) is None:
        raise StandoffError(
            f'{name} must be a dict from column to values, such as {{"grade": ["C", "B", "A"]}}.'
        )
    found = {}
    for column, values in named.items():
        if isinstance(values, set | frozenset) and name == "ordered":
            raise StandoffError(f"ordered[{column!r}] is a set, which has no order. Give a list.")
        found[column] = cells = _plain_cells(values, f"{name}[{column!r}]")
        if None in cells:
            raise StandoffError(f"{name}[{column!r}] holds a blank. For blanks, see missing.")
        if name == "ordered" and len(set(cells)) < len(cells):
            raise StandoffError(f"ordered[{column!r}] holds a value twice. List each once.")
    return found or None


def plain_count(count: Any) -> int | None:
    if count is not None and (
        isinstance(count, bool) or not isinstance(count, Integral) or count < 1
    ):
        raise StandoffError(f"max_changes must be a whole number from 1 up, not {count!r}.")
    return None if count is None else int(count)


def _listed(values: Any) -> list[Any] | None:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        return [] if values is None else None
    # A set has another order in each process.
    return sorted(values, key=repr) if isinstance(values, set | frozenset) else list(values)


def _as_table(table: Any) -> dict[Hashable, Any] | None:
    frame = table if isinstance(table, pd.DataFrame) else nw.from_native(table, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return _as_dict(frame.to_dict(as_series=False))
    return _as_dict(table) if isinstance(table, Mapping | pd.DataFrame) else None


def _plain_cells(values: Any, name: str) -> tuple[Any, ...]:
    """Return the values, with None for each blank."""
    cells = tuple(None if pd.isna(v) is True else plain(v) for v in _listed(values) or ())
    if not cells or not all(isinstance(cell, str | int | float | None) for cell in cells):
        raise StandoffError(f"{name} must be a list of texts or numbers, not {values!r:.80}.")
    return cells
