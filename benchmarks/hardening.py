"""What `harden` gains on test rows, at the budget where 45% of validation rows are proven safe."""

from dataclasses import replace

import numpy as np
from harness import heading, line, timed
from study_data import parts
from study_models import chosen_cases, fitted

import standoff
from standoff._run.refits.examples import Examples
from standoff._run.refits.training import Training
from standoff._studies.hardening.harden import hardened

# Model, data and norm; for texts also the label that the attacker wants.
CASES = [
    *("1-nn:diabetes:l2", "1-nn:pendigits:l2", "svm:spambase:linf", "forest:spambase:linf"),
    *("filter:sms:words:ham", "filter:sms:words"),
    *("network:spambase:linf", "network:pendigits:linf", "network:satimage:linf"),
]


def threat_for(name, norm, target, X):
    if norm == "words":
        return standoff.Threat(norm, target=target)
    if name == "spambase":
        return standoff.Threat(norm, bounds=(0, None), scale=X.std(axis=0))
    return standoff.Threat(norm, bounds=None if name == "satimage" else (0, 1))


def budget_for(model, rows, threat):
    result = standoff.measure(model, rows.X, rows.y, threat=threat, timeout=0.05)
    lower = np.where(result.label == result.y, result.lower, 0)
    if threat.norm == "words":
        return min(range(1, 200), key=lambda words: abs(np.mean(lower > words) - 0.45))
    return float(f"{np.quantile(lower, 0.55):.2g}")


def run(folder, kind, name, norm, target=None):
    train, valid, test = parts(folder, name)
    model, threat = fitted(kind, name, train), threat_for(name, norm, target, train[0])
    valid, test = Examples(*valid), Examples(*test)
    # A row that has the target label already is safe by definition, and is not counted.
    attacked = test[test.y != target]
    budget = budget_for(model, valid[valid.y != target][:200], threat)
    training, checks = Training(model, *train, None, 0), valid[:1000]
    seconds, found = timed(lambda: hardened(training, threat, budget, (checks.X, checks.y)))
    models = model, found.model
    judge = replace(found.judge, examples=attacked, settings={"timeout": 0.2})
    before, after = (judge.measured(m).overall for m in models)
    pairs = [[m.score(test.X, test.y) for m in models], *zip(before[1:], after[1:], strict=True)]
    shares = (f"{100 * old:.1f} to {100 * new:.1f}" for old, new in pairs)
    size = f"{norm} {budget:g}" + f", to {target}" * (target is not None)
    line(
        kind,
        name,
        size,
        *shares,
        found.method or "nothing helped",
        training.trainer.refits,
        seconds,
    )


if __name__ == "__main__":
    folder, cases = chosen_cases(__doc__, CASES)
    heading("Model", "Data", "Budget", "Clean", "Proven", "Attacked", "Recipe", "Refits", "Seconds")
    for case in cases:
        run(folder, *case)
