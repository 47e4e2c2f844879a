"""Results in which every text of a user's would do harm, if it were taken for markup."""

import pandas as pd

from standoff import Threat
from standoff._result.gate import Baseline, Gate
from standoff._result.origin import Origin, Source
from tests.report.pages import made

MARKUP = '"><script>top.hit=1</script><b id=hit>'
STEERING = "=1+1 {{7*7}} \x1b[2J\x9b\x00\r\n\u202e\udc80"
LONG = "W" * 500
OPTIONS = {"budget": 1, "title": f"</title>{MARKUP}{LONG}", "class_names": {LONG: LONG + MARKUP}}


def results():
    names = pd.Index([MARKUP, STEERING, LONG], dtype=object)
    source = Source(model=MARKUP, model_sha256=MARKUP, data=LONG, data_sha256=STEERING)
    counts = dict.fromkeys(["old_safe", "old_rows", "new_safe", "new_rows"], 1)
    baseline = Baseline(name=MARKUP + LONG, max_drop=0.0, **counts)
    said = {
        "label": [MARKUP, STEERING, LONG],
        "witness_label": [STEERING, LONG, MARKUP],
        "y": [MARKUP, STEERING, LONG],
        "status": ["limit"] * 3,
        "note": [STEERING + MARKUP, MARKUP, LONG],
        "ids": names.rename(MARKUP),
        "groups": {MARKUP: pd.Categorical.from_codes([0, 1, 2], names)},
        "_gate": Gate(budget=1.0, min_safe_each=0.5, baseline=baseline),
        "_origin": Origin(
            model=MARKUP + LONG, date=MARKUP, source=source, versions={MARKUP: STEERING}
        ),
    }
    X = pd.DataFrame([[MARKUP, 1, 2], [LONG, 2, 1e30], [STEERING[:-1], 4, 0]], names, names, object)
    witness = pd.DataFrame([[LONG, 5, 3], [MARKUP, 2, 0], [LONG, 0, 0]], names, names, object)
    threat = Threat(frozen=[LONG], increase_only=[STEERING], target=MARKUP)
    texts = [f"Subject: {MARKUP}\n\n{text}" for text in names]
    longer = [f"{text} {MARKUP} {LONG}" for text in texts]
    words = Threat("words", mail=True, words=["<b>", LONG])
    return {
        "table": made([1] * 3, [2] * 3, X=X, witness=witness, threat=threat, **said),
        "mail": made([1] * 3, [2] * 3, X=texts, witness=longer, threat=words, **said),
    }
