"""A model that gives a row several labels, each by a classifier of its own.

Any change of the labels is a flip, so the least change is the least over those classifiers.

    steps   = (count of steps, count of weights) * members, then each member's steps
    weights = each member's bound, then each member's weights
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, ClassVar

import numpy as np

from standoff._core.fingerprint import fingerprint
from standoff._preprocess.inputs import InputMap
from standoff._search.task import Task


@dataclass(frozen=True, eq=False, kw_only=True)
class MultiLabel:
    method: ClassVar = "multilabel"
    examples: ClassVar = None
    labels: ClassVar = np.empty(0, int)
    classes: ClassVar = np.empty(0, object)  # too many to list: they are numbered as they come

    members: dict[int, Any]  # the form of each label that can change, by its place in a line

    @property
    def norms(self) -> tuple[str, ...]:
        return tuple(set.intersection(*(set(form.norms) for form in self.members.values())))

    @property
    def closes(self) -> bool:
        return all(form.closes for form in self.members.values())

    @property
    def fingerprint(self) -> str:
        return fingerprint([(place, form.fingerprint) for place, form in self.members.items()])

    @cached_property
    def inputs(self) -> InputMap:
        """Only for what the model cannot take. Each member does its own clipping."""
        maps = [form.inputs for form in self.members.values()]
        ends = np.full(len(maps[0].floor), np.inf)
        unreadable = reduce(np.logical_or, (each.unreadable for each in maps))
        return replace(maps[0], unreadable=unreadable, floor=-ends, ceiling=ends, is_identity=True)

    def proves_labels(self, task: Task) -> bool:
        return False

    def member_task(self, task: Task, place: int) -> Task:
        """Return the task of changing one label."""
        known = self.members[place].classes.tolist()
        codes, rows = np.unique(task.labels, return_inverse=True)
        labels = np.array([known.index(line[place]) for line in task.classes[codes]], np.int64)
        timeout = task.timeout / len(self.members)
        return replace(task, labels=labels[rows], timeout=timeout, advance=lambda _: None)
