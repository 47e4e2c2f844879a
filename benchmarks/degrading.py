"""What `degrade` costs on test rows, beside as many wrong labels, and after `sanitize`."""

import numpy as np
from harness import heading, line, timed
from study_data import parts
from study_models import chosen_cases, fitted, joined

import standoff
from standoff._run.refits.examples import Examples

KINDS = ("svm", "logistic", "5-nn", "1-nn", "bayes", "rbf", "network", "tree", "forest", "boosting")
# Model and data; for texts also the most words in a message, where 0 is the default.
CASES = [f"{kind}:spambase" for kind in KINDS]
CASES += ["svm:satimage-binary", "forest:satimage-binary", "filter:spamassassin:0"]


def run(folder, kind, name, length=None):
    """The attacker and the defender each have their own half of the validation rows."""
    train, valid, test = parts(folder, name)
    attackers, defenders = (Examples(*valid)[side::2] for side in (0, 1))
    model, is_text = fitted(kind, name, train), length is not None
    options = {"fraction": 0.03}
    if is_text:
        options = {"fraction": 0.01, "label": "spam", "length": int(length) or None}
        options["threat"] = standoff.Threat("words", target="spam")
    seconds, attack = timed(
        lambda: standoff.degrade(model, *train, attackers.X, attackers.y, **options)
    )
    count, poisoned = len(attack.y_added), joined(train, attack.X_added, attack.y_added)
    victim = fitted(kind, name, poisoned)
    more, defence = timed(lambda: standoff.sanitize(victim, *poisoned, defenders.X, defenders.y))
    flips = [fitted(kind, name, flipped(train, count, seed, is_text)) for seed in range(3)]
    shares = [model.score(*test), victim.score(*test), np.mean([m.score(*test) for m in flips])]
    ham = Examples(*test)[test[1] == "ham"] if is_text else None
    lost = [f"{1 - m.score(ham.X, ham.y):.1%}" for m in (model, victim, defence.model) if is_text]
    line(
        *(kind, name, count, *(f"{share:.1%}" for share in shares), attack.method, attack.refits),
        *(f"{defence.model.score(*test):.1%}", defence.suspect[-count:].sum()),
        *(defence.suspect[:-count].sum(), defence.refits, " / ".join(lost), seconds, more),
    )


def flipped(train, count, seed, only_ham):
    """Add copies of random rows with the other label."""
    examples, classes = Examples(*train), np.unique(train[1])
    examples = examples[examples.y == "ham"] if only_ham else examples
    some = examples[np.random.default_rng(seed).permutation(len(examples))[:count]]
    return joined(train, some.X, classes[1 - classes.searchsorted(some.y)])


if __name__ == "__main__":
    folder, cases = chosen_cases(__doc__, CASES)
    heading(
        *("Model", "Data", "Added", "Before", "Degraded", "Wrong labels", "Attack", "Refits"),
        *("Sanitized", "Caught", "Clean rows flagged", "Refits"),
        *("Ham lost: before / degraded / sanitized", "Seconds", "Seconds to sanitize"),
    )
    for case in cases:
        run(folder, *case)
