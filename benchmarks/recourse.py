"""The cheapest plan for refused credit-card clients under linear rules, beside treecf and DiCE.

XGBoost, whole numbers, L1 in standard deviations, down to a probability of default of 0.2.
"""

import argparse
import contextlib
import io
import warnings
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from harness import heading, line, timed
from xgboost import XGBClassifier

import standoff

SIZES = {"30x4": (30, 4), "100x4": (100, 4), "300x6": (300, 6)}
FROZEN, GOAL = ["sex", "education", "marriage", "age"], 0.2
DELAYS = [f"pay_{month}" for month in (0, 2, 3, 4, 5, 6)]
# treecf's exact search takes only rules of the form a <= b.
PAIRS = [(f"bill_amt{month}", "limit_bal") for month in range(1, 7)]
PAIRS += [(f"pay_amt{month}", f"bill_amt{month + 1}") for month in range(1, 6)]
RULES = {
    "none": [],
    "11 pairs": [f"{small} <= {large}" for small, large in PAIRS],
    "17 with sums": [
        *(f"bill_amt{month} <= limit_bal" for month in range(1, 7)),
        *(f"bill_amt{m} + pay_amt{m} - bill_amt{m + 1} >= -1000" for m in range(1, 6)),
        *(f"{later} <= {earlier} + 3" for later, earlier in pairwise(DELAYS)),
        " + ".join(f"pay_amt{month}" for month in range(1, 7)) + " <= 0.5 * limit_bal",
    ],
}


def obeying(rows, rules):
    return rows[np.all([rows.eval(rule) for rule in rules] + [rows.age > 0], axis=0)]


def costs_of(plans, rows, model, threat):
    """Return each plan's cost; infinite if it is missing, breaks a rule or is not accepted."""
    plans = pd.DataFrame(plans, rows.index, rows.columns)
    valid = plans.index.isin(obeying(plans, threat.rules).index) & (plans % 1 == 0).all(axis=1)
    valid &= model.predict_proba(plans)[:, 1] <= GOAL
    return np.where(valid, (abs(plans - rows) / pd.Series(threat.scale)).sum(axis=1), np.inf)


def by_treecf(model, train, rows, threat, seconds):
    import treecf

    rules = [treecf.Linear({small: 1, large: -1}, "<=", 0) for small, large in PAIRS]
    rules += [treecf.Freeze(name) for name in FROZEN]
    rules += [treecf.Range(name, *ends) for name, ends in threat.bounds.items()]
    whole = dict.fromkeys(rows, "integer")
    explainer = treecf.Explainer(model, None, rules, normalizers=threat.scale, value_policy=whole)
    for row in rows.to_numpy(float):
        goal, limits = treecf.Target.probability(range=(0, GOAL)), {"node_budget": 1 << 60}
        answer = explainer.explain(row, goal, "exact", seconds, seed=0, **limits)
        yield getattr(answer, "x_cf", row), answer.proof in ("optimal", "certified")


def by_dice(model, train, rows, threat, seconds):
    """DiCE takes no rule between columns. Of its ten plans, the cheapest valid one counts."""
    import dice_ml

    data = dice_ml.Data(
        dataframe=train, continuous_features=list(rows), outcome_name=train.columns[-1]
    )
    explainer = dice_ml.Dice(data, dice_ml.Model(model=model, backend="sklearn"), method="random")
    settings = {"features_to_vary": list(threat.bounds), "stopping_threshold": GOAL}
    for k in range(len(rows)):
        row = plans = rows.iloc[[k]]
        with contextlib.suppress(Exception), contextlib.redirect_stderr(io.StringIO()):
            found = explainer.generate_counterfactuals(row, 10, 0, random_seed=0, **settings)
            plans = found.cf_examples_list[0].final_cfs_df[list(rows)].astype(float)
        own = pd.DataFrame(row.to_numpy().repeat(len(plans), 0), columns=rows.columns)
        yield plans.to_numpy()[costs_of(plans.to_numpy(), own, model, threat).argmin()], False


def measure(model, rows, threat):
    return standoff.measure(model, rows, threat=threat, threshold=GOAL, n_jobs=1)


def own_figures(model, rows, threat):
    measure(model, rows[:20], threat)
    seconds, result = timed(lambda: measure(model, rows, threat))
    np.testing.assert_allclose(costs_of(result.witness, rows, model, threat), result.upper)
    plain = measure(model, rows, replace(threat, rules=(), max_changes=None))
    shares = f"{result.exact.mean():.1%}", f"{np.mean(result.upper > 1.001 * plain.upper):.0%}"
    times = 1e3 * np.median(result.seconds), 1e3 * seconds / len(rows)
    return len(rows), *shares, standoff.check(result, model).proved, *times


def peer_figures(peer, model, train, rows, threat, limit):
    own_seconds, result = timed(lambda: measure(model, rows, threat))
    with warnings.catch_warnings(action="ignore"):
        seconds, answers = timed(lambda: list(peer(model, train, rows, threat, limit)))
    plans, proven = zip(*answers, strict=True)
    ratios = costs_of(plans, rows, model, threat) / result.upper
    valid = ratios[np.isfinite(ratios)]
    costs = np.sum(valid < 1 - 1e-9), np.median(valid) if len(valid) else "n/a"
    times = seconds / len(rows), round(seconds / own_seconds)
    return len(rows), sum(proven), len(valid), *costs, *times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    parser.add_argument("--sets", nargs="+", default=list(SIZES))
    parser.add_argument("--rows", type=int, default=200, help="refused clients")
    parser.add_argument("--peer-rows", type=int, default=12, help="of those, for the peers too")
    parser.add_argument("--seconds", type=float, default=5, help="treecf's limit for each row")
    given = parser.parse_args()
    table = pd.read_csv(next((given.data / "credit").glob("*.csv.xz")), index_col="id")
    train, X = table[:24_000], table.iloc[24_000:, :-1]
    moving = table.iloc[:, :-1].drop(columns=FROZEN)
    plain = standoff.Threat(
        "l1",
        frozen=FROZEN,
        integer=True,
        scale=train[X.columns].std(),
        bounds={name: (cells.min(), cells.max()) for name, cells in moving.items()},
    )
    threats = {name: replace(plain, rules=rules) for name, rules in RULES.items()}
    threats["11 pairs, 3 changes"] = replace(pairs := threats["11 pairs"], max_changes=3)
    heading("Model", "Rules", "Rows", "Exact", "Made dearer", "Re-proved", "Median ms", "Mean ms")
    peers = []
    for size in given.sets:
        trees, depth = SIZES[size]
        model = XGBClassifier(n_estimators=trees, max_depth=depth, learning_rate=0.1, n_jobs=1)
        refused = X[model.fit(train[X.columns], train.iloc[:, -1]).predict(X) == 1]
        for name, threat in threats.items():
            line(
                size,
                name,
                *own_figures(model, obeying(refused, threat.rules)[: given.rows], threat),
            )
        rows = obeying(refused, pairs.rules)[: given.peer_rows]
        for name, peer in (("treecf", by_treecf), ("DiCE", by_dice)) if len(rows) else ():
            peers.append(
                (size, name, *peer_figures(peer, model, train, rows, pairs, given.seconds))
            )
    costs = "Cheaper than ours", "Median cost over ours", "Seconds a row", "Time over ours"
    heading("Model", "Peer", "Rows", "Proven", "Valid", *costs)
    for cells in peers:
        line(*cells)


if __name__ == "__main__":
    main()
