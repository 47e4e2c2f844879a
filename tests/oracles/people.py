"""A table of people so small that every one can be listed, and threats stated in plain pandas."""

import itertools
from functools import cache

import numpy as np
import pandas as pd

from standoff import Threat

GRADES = {"none": 0, "school": 2, "college": 3, "degree": 6}  # and the years that each takes
TERMS = [1, 2, 5]
SOURCES = ["paid", "billed", "fee", "grade", "job", "term"]
LINEAR = {
    "paid <= billed": lambda t: t.paid - t.billed,
    "paid + fee <= billed + 2": lambda t: t.paid + t.fee - t.billed - 2,
    "0.5 * years + fee >= 1": lambda t: 1 - t.years / 2 - t.fee,
    "paid + 2 * fee - term <= 5": lambda t: t.paid + 2 * t.fee - t.term - 5,
    "billed == paid + fee": lambda t: abs(t.billed - t.paid - t.fee),
}


@cache
def everyone(blanks):
    fees = [0, 1, 2, 3, np.nan][: 4 + blanks]
    cells = itertools.product(range(6), range(6), fees, GRADES, ["cook", "clerk", "pilot"], TERMS)
    table = pd.DataFrame(cells, columns=SOURCES)
    return table.assign(years=table.grade.map(GRADES), share=table.paid / (table.billed + 1))


def training_rows(seed, blanks=False):
    random, table = np.random.default_rng(seed), everyone(blanks)
    X = table.sample(400, random_state=seed).reset_index(drop=True)
    numbers = pd.get_dummies(X.fillna(1)).astype(float)
    score = ((numbers - numbers.mean()) / numbers.std()) @ random.normal(size=numbers.shape[1])
    score += np.sin(X.paid * X.billed) + random.normal(size=len(X))
    return X, np.digitize(score, np.quantile(score, [0.5] if seed % 3 else [0.35, 0.7]))


class Case:
    """A random threat, with its meaning worked out apart from the product."""

    def __init__(self, seed, norm, derived=False, blanks=False, relative=False):
        random = np.random.default_rng([seed, ord(norm[-1]), derived, blanks, relative])
        self.norm, self.derived, self.blanks, self.relative = norm, derived, blanks, relative
        self.rules = random.choice(list(LINEAR), random.integers(4), replace=False).tolist()
        self.most = [None, 1, 2, 3][random.integers(4)]
        self.rises, self.ordered = random.random() < 0.5, random.random() < 0.7
        self.only = sorted({*random.choice(SOURCES, 5, replace=False).tolist(), *["fee"] * blanks})
        self.step_cost, self.missing = (2, 1) if norm == "l0" else (0.7, 1.3)
        self.scale = {"paid": 2.5, "billed": 1.0, "fee": 0.8, "term": 3.0}
        self.threat = Threat(
            norm,
            bounds={"paid": (0, 5), "billed": (0, 5), "fee": (0, 3)},
            integer=["paid", "billed", "fee"],
            linked=[{"grade": list(GRADES), "years": list(GRADES.values())}],
            ordered={"grade": list(GRADES)} if self.ordered else None,
            increase_only=["grade" if self.ordered else "years"] * self.rises,
            allowed={"job": ["cook", "clerk"], "term": TERMS},
            cost={"grade": self.step_cost},
            missing=self.missing if blanks else 1,
            only=self.only + ["years"] * ("grade" in self.only),
            rules=self.rules + ["share == paid / (billed + 1)", "share <= 3"] * derived,
            max_changes=self.most,
            scale=None if norm == "l0" else "relative" if relative else self.scale,
        )

    def obeys(self, table):
        broken = [LINEAR[rule](table) > 0 for rule in self.rules] + [table.share > 3] * self.derived
        return ~np.any(broken, axis=0) & np.ones(len(table), bool)

    def rows(self, X, count):
        rows = X[self.obeys(X)]
        return pd.concat([rows.head(count - 1), rows[rows.fee.isna() == self.blanks].tail(1)])

    def candidates(self, row):
        table = everyone(self.blanks)
        return table if self.derived else table.assign(share=row.share)

    def sizes(self, row, table):
        """Return the size of the change to each line; infinite if it is not allowed."""
        costs = pd.DataFrame(index=table.index)
        for name, unit in self.scale.items():
            move = abs(table[name] - row[name])
            cost = (move / (abs(row[name]) if self.relative else unit)).where(move > 0, 0)
            cost = np.sign(move).fillna(0) if self.norm == "l0" else cost
            costs[name] = cost.where(table[name].isna() == pd.isna(row[name]), self.missing)
        places = {grade: k for k, grade in enumerate(GRADES)}
        steps = table.grade.map(places) - places[row.grade]
        by_step = self.ordered and self.norm != "l0"
        costs["grade"] = self.step_cost * abs(steps if by_step else np.sign(steps))
        costs["job"] = 1.0 * (table.job != row.job)
        allowed = self.obeys(table) & ((table.job != "pilot") | (table.job == row.job))
        allowed &= ((steps >= 0) | (not self.rises)) & (table.years == table.grade.map(GRADES))
        allowed &= (costs.drop(columns=self.only) == 0).all(axis=1) & table.term.isin(TERMS)
        allowed &= (costs > 0).sum(axis=1) <= (self.most or np.inf)
        allowed &= table.share == (table.paid / (table.billed + 1) if self.derived else row.share)
        order = {"l2": 2, "linf": np.inf}.get(self.norm, 1)
        return np.where(allowed, np.linalg.norm(costs, order, axis=1), np.inf)
