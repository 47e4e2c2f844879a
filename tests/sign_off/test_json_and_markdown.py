import hashlib
import json
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt
from scipy import sparse
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import standoff
from standoff._cli import main

GATE = "measure old.skops test.csv --label paid --id who --by town --budget 1"
HOSTILE = ["<img src=x onerror=alert(1)>", "a|b", "a\\|b`", "``` @all #1", "[x](y)\n# z", "**b**"]


def valid(text, kind="result"):
    """Hold it to the schema, which must describe each of its keys."""

    def closed(part):
        if isinstance(part, dict):
            is_closed = "properties" in part and "norm" not in part["properties"]
            part = {key: closed(inner) for key, inner in part.items()}
            return part | {"additionalProperties": False} if is_closed else part
        return [*map(closed, part)] if isinstance(part, list) else part

    data = json.loads(text, parse_constant=pytest.fail)
    jsonschema.validate(data, closed(json.loads(CliRunner().invoke(main, ["schema", kind]).stdout)))
    return data


def test_the_json_holds_the_verdicts_the_changes_and_the_digests(run, people):
    run(f"{GATE} -o base")
    done = run(f"{GATE} --min-safe 60% --min-safe-each 10% --baseline base --json -o run")
    data = valid(done.stdout)
    assert [row["verdict"][0] for row in data["rows"]] == list("ssbsssbb")
    assert [row["true_label"] for row in data["rows"]] == people.paid.tolist()
    assert data["rows"][2]["changed"] == [
        {"column": "x", "from": -0.5, "to": standoff.load("run").witness.x[2]}
    ]
    assert (data["budget"], data["threat"]["norm"], data["checked"]) == (1, "l2", True)
    assert (data["gate"]["passed"], data["gate"]["baseline"]["passed"]) == (False, True)
    for kind, name in (("model_file", "old.skops"), ("data_file", "test.csv")):
        assert data["digests"][kind] == hashlib.sha256(Path(name).read_bytes()).hexdigest()
    assert run("export run -o run.json").exit_code == 0
    assert valid(Path("run.json").read_text()) == data
    assert valid(run("compare base run --json --max-drop 0").stdout, "comparison")["gate"]["passed"]


def test_every_kind_of_result_meets_the_schema(people, model_at):
    X, y, model = people[["x", "z"]], people.paid, model_at(0)
    dated = X.set_axis(pd.date_range("2020", periods=8))
    blank = X.mask(X.x == 3)
    results = [
        standoff.measure(model, dated, by=pd.cut(X.x, 2).to_numpy()),
        standoff.measure(model, blank, y, threat=standoff.Threat(bounds=(None, 9), target="no")),
        standoff.measure(model, X.set_index([y, people.who]), alternatives=2),
        standoff.measure(standoff.smooth(model, 1.0), X, y, budget=0.5, queries=400),
        standoff.measure(LinearRegression().fit(X, X.x), X, X.x, tolerance="10%", budget=0.1),
        standoff.poison(KNeighborsClassifier(1).fit(X, y), X, y, X[:2], ids=["p", "q"], budget=2),
    ]
    for result in results:
        assert len(valid(result.to_json())["rows"]) == len(result)
        assert len(valid(standoff.compare(result, result).to_json(), "comparison")["weaker"]) == 0
        assert result.to_markdown().startswith("### Robustness\n")


def test_the_changes_as_data_rebuild_the_witness_and_have_a_limit():
    X = np.random.default_rng(0).normal(size=(5, 150))
    for width, listed in ((40, 40), (150, 100)):
        model = LogisticRegression().fit(X[:, :width], [0, 1, 0, 1, 1])
        result = standoff.measure(model, X[:, :width])
        for k, row in enumerate(json.loads(result.to_json())["rows"]):
            moves = abs(result.witness[k] - X[k, :width])
            assert (row["changed_count"], len(row["changed"])) == (width, listed)
            for change in row["changed"]:
                at = int(change["column"][1:])
                assert (change["from"], change["to"]) == (X[k, at], result.witness[k, at])
                assert moves[at] >= np.sort(moves)[-listed]


def test_the_digest_of_the_data_follows_its_values_and_labels_alone(people):
    X, y = people[["x", "z"]].to_numpy(), people.paid.to_numpy()
    model = LogisticRegression().fit(X, y)

    def digest(rows, labels):
        return json.loads(standoff.measure(model, rows, labels).to_json())["digests"]["data"]

    assert digest(X, y) == digest(X.astype(np.float32), list(y)) == digest(pd.DataFrame(X), y)
    others = [(X, y[::-1]), (X[::-1], y), (X, None), (X + 1e-9, y), (X, y)]
    others += [(sparse.csr_matrix(X * scale), y) for scale in (1, 2)]
    assert len({digest(*pair) for pair in others}) == len(others)


@pytest.mark.parametrize("name", HOSTILE)
def test_a_users_text_stays_text_in_the_markdown(name, people):
    X = people[["x", "z"]].set_axis([name, "z"], axis=1).set_axis([name + k for k in people.who])
    y = np.where(people.paid == "yes", name, "no")
    old, new = (LogisticRegression(C=C).fit(X, y) for C in (100, 0.01))
    options = {"by": {name: [name] * 8}, "threat": standoff.Threat(only=[name])}
    runs = [standoff.measure(model, X, y, **options) for model in (old, new)]
    pages = runs[0].to_markdown(), standoff.compare(*runs).to_markdown()
    assert "weaker row" in pages[1]
    for page in pages:
        blocks = MarkdownIt("commonmark").enable("table").parse(page)
        inline = [part for block in blocks for part in block.children or ()]
        assert {part.type for part in inline} <= {
            "text",
            "code_inline",
            "strong_open",
            "strong_close",
        }
        assert not any(block.type.startswith("html") for block in blocks)
        assert sum(block.type == "heading_open" for block in blocks) == 1
        assert not {*"<|@#[`\\*"} & {c for p in inline if p.type == "text" for c in p.content}
        assert any(name[:2] in part.content for part in inline if part.type == "code_inline")


def test_the_markdown_leads_with_the_gates_verdict(run):
    assert run(f"{GATE} --min-safe 80% --markdown note.md").exit_code == 1
    heading, answer, *_ = (page := Path("note.md").read_text("utf-8")).split("\n\n")
    assert heading == "### Robustness: gate failed"
    assert answer.startswith("**Certified accuracy at budget 1: 62.5%")
    assert "| `Cork` | 1 | 1 | 1 | 0 | 0% | 0% to 97.5% |" in page
    assert "Certificates were checked" in page
