"""A first threat for some rows.

A wrong "safe" from a draft that nobody read is the worst that could come of it. So a rule is on
only if it takes no change away from the attacker, or if the data's own types say that it holds. All
that the values merely suggest is commented out. With any of those rules on, the rows stay valid.
"""

import re
import warnings
from collections.abc import Callable, Iterator
from math import isqrt
from typing import Any

import numpy as np

from standoff._core.errors import listing
from standoff._core.figures import counted
from standoff._core.roundoff import LARGEST
from standoff._core.threat import WORDS
from standoff._domains.columns import ColumnRules
from standoff._domains.space import Space
from standoff._domains.table import Table, batches, sampled
from standoff._io.threats import MOST_CHARACTERS
from standoff._run.job import Job, subject_of
from standoff._run.smoothing.subject import UNDERSTOOD
from standoff._studies.inspection import patterns
from standoff._studies.inspection.columns import Category, Number, columns_of, outward
from standoff._studies.inspection.threat_file import At, Draft, Rule, Section, is_cell, quoted

MOST_COLUMNS, _MOST_SPARSE_COLUMNS = 5000, 100  # that are drafted one by one
_FEWEST_PIXELS, _MOST_LISTED, _MOST_LEVELS = 64, 30, 8
_PIXEL_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))
_UNSCALED = ("l0", "patch")


def draft_for(job: Job, are_images: bool) -> Draft:
    """Of the job's threat, it keeps only the norm and what that needs."""
    subject, norm = job.subject, job.subject.threat.norm
    heading = Section(
        f"A draft from {counted(len(job), 'row')}. A line that starts with a single # is a guess. "
        'Uncomment it only if it holds for every input: a "safe" says nothing of the changes that '
        "a rule forbids.",
        [Rule("norm", norm, is_on=True)],
    )
    if norm == WORDS:
        return Draft((), [heading, *_for_texts(subject.threat.mail)])
    # The caller's own rules may have added categories.
    space = subject_of(subject.model, subject.space.given, "l2", None).space
    table = space.table

    def drafted(sections: Iterator[Section]) -> Draft:
        usable = [each for each in sections if all(map(is_taken, each.rules))]
        return Draft(table.all_columns, [heading, *usable])

    def is_taken(rule: Rule) -> bool:
        if rule.key == "scale":
            return norm not in _UNSCALED
        return job.certifier is None or rule.key in (*UNDERSTOOD, "missing")

    if norm == "patch":
        rules = ColumnRules(subject.threat, table.all_columns)
        ends = np.append(rules.low, rules.high)
        ends = ends[np.isfinite(ends)]  # a frozen pixel needs none
        return drafted(_for_all_alike(space, True, [float(ends.min()), float(ends.max())]))
    is_image = are_images or _holds_images(space)
    most = _MOST_SPARSE_COLUMNS if table.is_sparse else MOST_COLUMNS
    if not (is_image or job.layout or len(table.all_columns) > most):
        draft = drafted(_TableDraft(space).sections(norm not in _UNSCALED))
        if len(draft.text) <= MOST_CHARACTERS:
            return draft
    return drafted(_for_all_alike(space, is_image))


def _for_texts(is_mail: bool) -> Iterator[Section]:
    rules = [Rule("append", True, is_on=True), *[Rule("mail", True, is_on=True)] * is_mail]
    yield Section("Any words may be appended, at a cost of 1 each.", rules)
    yield Section(
        "Each of these gives the attacker more to do. For synonyms, name their file in substitute.",
        [
            Rule("delete", True, remark="words may be deleted"),
            Rule("typos", True, remark="a word may have one letter mistyped"),
        ],
    )
    yield Section("A guess: no word is appended twice.", [Rule("repeat", False)])


def _holds_images(space: Space) -> bool:
    """Flat rows count if they are squares of shades in a pixel's range, and only numbered."""
    table, width = space.table, space.table.width
    if table.data.ndim > 2 or table.is_sparse:
        return table.data.ndim > 2 and table.frame is None
    if not _FEWEST_PIXELS <= width == space.width == len(table.all_columns):
        return False
    is_square = any(channels * isqrt(width // channels) ** 2 == width for channels in (1, 3))
    if not is_square or len({re.sub(r"\d", "", str(name)) for name in table.all_columns}) > 1:
        return False
    some = table.values(sampled(np.arange(len(table)), (1 << 20) // width))
    is_shaded = ((some > some.min()) & (some < some.max())).any(axis=0)
    return bool(_pixel_range(some.min(), some.max()) and is_shaded.mean() >= 1 / 20)


def _pixel_range(low: float, high: float) -> tuple[float, float] | None:
    return next((ends for ends in _PIXEL_RANGES if ends[0] <= low <= high <= ends[1]), None)


def _for_all_alike(space: Space, is_image: bool, bounds: Any = None) -> Iterator[Section]:
    """Draft rules that hold for every column. `bounds` are the caller's own."""
    table, low, high, is_whole, in_255ths = space.table, np.inf, -np.inf, True, True
    for cells in _cells(table):
        own = cells[abs(cells) < LARGEST]
        low, high = float(own.min(initial=low)), float(own.max(initial=high))
        is_whole = is_whole and bool((own == np.rint(own)).all())
        in_255ths = in_255ths and bool((abs(own - np.rint(own * 255) / 255) <= own * 2e-7).all())
    if table.is_bool[table.numeric].all():
        yield Section("Every column is a bool or a category, and a change of one costs 1.")
        return
    if is_image:
        remark = "The rows look like images, so a size is in the units of a pixel."
    else:
        remark = (
            f"The {len(table.all_columns):,} columns are not drafted one by one. Uncomment this if "
            'they share a unit. If not, give scale = "std", or a list with a number for each.'
        )
    yield Section(remark, [Rule("scale", 1, is_on=is_image)])
    dtype = table.data.dtype if table.frame is None else np.dtype(float)
    if bounds is not None:
        yield Section("A patch holds anything in this range.", [Rule("bounds", bounds, is_on=True)])
    elif dtype == np.uint8:
        yield Section("The range of their type.", [Rule("bounds", [0, 255], is_on=True)])
    elif low < high:
        ends = (outward(low, 3, up=False), outward(high, 3, up=True))
        ends = (is_image and _pixel_range(low, high)) or ends
        remark = f"A guess at the range. The rows hold {low:g} to {high:g}."
        yield Section(remark, [Rule("bounds", list(ends))])
    if is_whole:
        remark = "Their type is whole." if dtype.kind in "iu" else "A guess: every value is whole."
        yield Section(remark, [Rule("integer", True, is_on=dtype.kind in "iu")])
    elif is_image and in_255ths and bounds is None and 0 <= low <= high <= 1:
        yield Section("A guess: every value is that of an 8-bit pixel.", [Rule("step", "1/255")])
    if len(space.nullable):
        yield _blanks(counted(len(space.nullable), "column"))


def _cells(table: Table) -> Iterator[np.ndarray]:
    """Yield every number of the table, some at a time."""
    if table.is_sparse and table.frame is None:
        yield np.append(table.data.data, 0.0)
    else:
        yield from map(table.values, batches(np.arange(len(table)), table.width))


def _blanks(where: str) -> Section:
    return Section(
        f"There are blanks in {where}. Filling one, or blanking a value in such a column, costs 1. "
        "This would forbid both.",
        [Rule("missing", np.inf)],
    )


def _is_listable(column: Number | Category) -> bool:
    """A `Threat` takes a list of True and False for a mask, and not for columns' names."""
    return not isinstance(column.name, bool)


class _TableDraft:
    def __init__(self, space: Space) -> None:
        self.table = table = space.table
        self.numbers, self.categories = columns_of(space)
        self.groups = patterns.one_hot_groups(table, [*filter(_is_listable, self.numbers)])
        grouped = {k for group in self.groups for k in group}
        loose = [each for each in self.numbers if each.position not in grouped]
        self.constant = [n.name for n in loose if n.low == n.high and n.kind != "b"]
        self.linkable = [*filter(_is_listable, patterns.linkable(loose, self.categories))]
        self.links = patterns.links(table, self.linkable)
        linked = {k for link in self.links for k in link}
        loose = [each for each in loose if each.position not in linked]
        self.levels = [each for each in loose if self._has_levels(each)]
        self.comparable = patterns.comparable([n for n in loose if not self._has_levels(n)])
        self.measured = [each for each in self.numbers if each.kind != "b"]

    def sections(self, is_scaled: bool) -> Iterator[Section]:
        if is_scaled and self.constant:
            warnings.warn(
                f"The column {listing(self.constant)} is constant in these rows, so its scale in "
                "the draft may be far too small. Set it, or draft from more rows.",
                stacklevel=2,
            )
        yield Section("Name the columns that an attacker cannot change.", [Rule("frozen", [])])
        listings: list[Callable[[], Section]] = [
            *(self._scales, self._whole, self._bounds, self._one_hot, self._linked),
            *(self._compared, self._ordered, self._allowed),
        ]
        yield from (section for listing in listings if (section := listing()).rules)
        columns: list[Number | Category] = [*self.numbers, *self.categories]
        if blanks := [each.position for each in columns if each.has_blanks]:
            yield _blanks(self._named(sorted(blanks)))
        if bools := [each.position for each in self.numbers if each.kind == "b"]:
            yield Section(f"Yes or no by their type, so a switch costs 1: {self._named(bools)}.")
        if self.categories:
            named = self._named([each.position for each in self.categories])
            yield Section(
                f"Categories, so a change costs 1: {named}. Each takes the values that the model "
                "knows. If it keeps no list, they are only those in the rows that are measured."
            )
        everyone = range(len(self.table.all_columns))
        if held := sorted({*everyone} - {each.position for each in columns}):
            yield Section(f"These cannot change, as no categories are known: {self._named(held)}.")
        if max(len(self.linkable), len(self.comparable)) > patterns.MOST_PAIRED:
            yield Section(
                f"Links and rules were sought only among the first {patterns.MOST_PAIRED} columns "
                "that could be in one."
            )

    def _named(self, positions: list[int]) -> str:
        names = ", ".join(quoted(self.table.all_columns[k]) for k in positions[:_MOST_LISTED])
        rest = len(positions) - _MOST_LISTED
        return f"{names} and {rest:,} more" if rest > 0 else names

    def _has_levels(self, column: Number) -> bool:
        """A few values, seen often, that whole numbers within bounds do not come down to."""
        count = len(column.values or ())
        is_run = column.is_whole and column.high - column.low == count - 1
        return 1 < count <= min(_MOST_LEVELS, len(self.table) / 10) and not is_run

    def _scales(self) -> Section:
        def remark(column: Number) -> str:
            if column.low == column.high:
                return "constant in these rows, so choose its unit"
            return "yes or no" * column.is_yes_or_no

        return Section(
            "The change that costs 1: a column's standard deviation in these rows, but no less "
            "than the gap between two of its values. A smaller scale makes the model look safer.",
            [
                Rule("scale", n.scale, n.position, is_on=True, remark=remark(n))
                for n in self.measured
            ],
        )

    def _whole(self) -> Section:
        rules = []
        for each in filter(_is_listable, self.measured):
            is_typed = each.kind in "iu"
            remark = "by its type" if is_typed else "yes or no" * each.is_yes_or_no
            if is_typed or (each.is_whole and each.low < each.high):
                rules.append(Rule("integer", At(each.position), None, True, is_typed, remark))
        return Section("Whole numbers. Such a column cannot move by less than 1.", rules)

    def _bounds(self) -> Section:
        return Section(
            "The range in these rows. Other inputs may lie outside it; inf leaves a side open.",
            [
                Rule("bounds", each.bounds, each.position, remark="yes or no" * each.is_yes_or_no)
                for each in self.measured
                if each.low < each.high
            ],
        )

    def _one_hot(self) -> Section:
        return Section(
            "Groups with exactly one 1 in every row. Each would change as one category.",
            [Rule("one_hot", list(map(At, group)), is_item=True) for group in self.groups],
        )

    def _linked(self) -> Section:
        return Section(
            "In every row, the first column of a group fixes the others. They would change "
            "together, and only among their combinations in the rows that are measured.",
            [Rule("linked", list(map(At, link)), is_item=True) for link in self.links],
        )

    def _compared(self) -> Section:
        found = patterns.comparisons(self.table, self.comparable)
        rules = [Rule("rules", text, is_item=True) for text in found]
        return Section("These hold in every row, and would not if the rows were mixed.", rules)

    def _ordered(self) -> Section:
        numbers, rules = {each.position: each for each in self.numbers}, []
        links = {k: link for link in self.links for k in link}
        for each in self.categories:
            partners = [numbers[k] for k in links.get(each.position, ()) if k in numbers]
            found = patterns.order_of(self.table, each, partners)
            if found and all(map(is_cell, found[0])):
                rules.append(Rule("ordered", found[0], each.position, remark=found[1]))
        return Section("Categories that seem to have an order. Each step would cost 1.", rules)

    def _allowed(self) -> Section:
        lists: dict[int, Any] = {each.position: each.values for each in self.levels}
        for each in self.categories:
            seen = np.flatnonzero(np.bincount(each.codes + 1)[1 : each.known + 1])
            lists[each.position] = [each.values[k] for k in seen]
        return Section(
            "The values in these rows. A column could change to no other.",
            [
                Rule("allowed", values, k)
                for k, values in sorted(lists.items())
                if 1 < len(values) <= _MOST_LISTED and all(map(is_cell, values))
            ],
        )
