"""The confusion matrix, each class's errors, and which class flips to which."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from standoff._report.run import Run, name
from standoff._result.naming import label_order

_MOST_IN_MATRIX = 26
_MOST_LISTED = 26
_PAIRS_LISTED = 10
_LONGEST_HEADING = 48  # characters, over all the columns of a matrix


class Matrix(NamedTuple):
    heads: list[str]
    sides: list[str]
    counts: list[list[int]]
    numbered: bool  # whether the heads are numbers that stand for long names


class Classes:
    """Labels are kept as places in `names`. The place after the last stands for no label."""

    def __init__(self, run: Run, budget: float | None) -> None:
        self.run, self.budget, result = run, budget, run.result
        truth = result.label if result.y is None or run.band else result.y
        coded = [pd.factorize(labels) for labels in (result.label, result.witness_label, truth)]
        labels = sorted({label for _, some in coded for label in some.tolist()}, key=label_order)
        places = {label: place for place, label in enumerate(labels)}
        self.given, self.after, self.true = (
            np.array([*map(places.get, some.tolist()), len(labels)])[codes] for codes, some in coded
        )
        if run.band and (cut := run.band.threshold) is not None:
            labels = [f"{cut:.12g} or more" if label else f"under {cut:.12g}" for label in labels]
        self.names = [*map(name, labels), "(no label)"]

    def flips(self) -> dict[str, Any]:
        rows = self.run.flipped
        pairs = pd.DataFrame({"old": self.given[rows], "new": self.after[rows]})
        pairs["size"] = self.run.result.upper[rows]
        pairs["within"] = pairs["size"] <= (self.budget or 0)
        table = pairs.groupby(["old", "new"]).agg(
            rows=("size", "size"),
            least=("size", "min"),
            median=("size", "median"),
            within=("within", "sum"),
        )
        order = ["within", "rows"] if self.budget is not None else ["rows"]
        leading = table.sort_values(order, ascending=False, kind="stable").head(_PAIRS_LISTED)
        return {
            "matrix": self._matrix(self.given[rows], self.after[rows]) if len(table) > 2 else None,
            "pairs": self._named_pairs(leading),
            "kinds": len(table),
        }

    def confusion(self) -> dict[str, Any]:
        missed = self.true != self.given
        pairs = pd.DataFrame({"old": self.true[missed], "new": self.given[missed]})
        table = pairs.groupby(["old", "new"]).size().sort_values(ascending=False, kind="stable")
        return {
            "matrix": self._matrix(self.true, self.given),
            "pairs": self._named_pairs(table.head(_PAIRS_LISTED).to_frame("rows")),
            "kinds": len(table),
        }

    def each(self) -> dict[str, Any]:
        """Count each class's rows and errors. Of many classes, keep those with most to show."""
        missed = self.true != self.given
        counted = {
            "rows": self.true,
            "false_positives": self.given[missed],
            "false_negatives": self.true[missed],
        }
        table = pd.DataFrame(
            {key: np.bincount(codes, minlength=len(self.names)) for key, codes in counted.items()}
        ).assign(name=self.names)
        table.loc[len(table) - 1, "false_positives"] = 0  # no label is not a class
        table = table[table["rows"] + table["false_positives"] > 0]
        count = len(table)
        if count > _MOST_LISTED:
            errors = table["false_positives"] + table["false_negatives"]
            weight = errors if self.run.has_truth else table["rows"]
            table = table.loc[weight.nlargest(_MOST_LISTED).index]
        return {"lines": table.to_dict("records"), "count": count}

    def _named_pairs(self, table: pd.DataFrame) -> list[dict[str, Any]]:
        return [
            line | {"old": self.names[line["old"]], "new": self.names[line["new"]]}
            for line in table.reset_index().to_dict("records")
        ]

    def _matrix(self, down: np.ndarray, across: np.ndarray) -> Matrix | None:
        used = np.union1d(down, across)
        if len(used) > _MOST_IN_MATRIX:
            return None
        counts = np.zeros((len(used), len(used)), int)
        np.add.at(counts, (np.searchsorted(used, down), np.searchsorted(used, across)), 1)
        names = [self.names[place] for place in used]
        numbered = sum(map(len, names)) > max(_LONGEST_HEADING, 3 * len(names))
        heads = [f"#{k + 1}" for k in range(len(names))] if numbered else names
        sides = int(np.sum(used < len(self.names) - 1))
        return Matrix(heads, names[:sides], counts[:sides].tolist(), numbered)
