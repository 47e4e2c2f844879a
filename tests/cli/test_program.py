"""A program as the model."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

import standoff
from standoff._cli import main
from standoff._io.models import load_model
from standoff._io.program import Program

pytestmark = pytest.mark.skipif(shutil.which("awk") is None, reason="the programs are awk scripts")

LABELS = """awk -F, 'NR > 1 { print (3 * $1 + 4 * $2 > 5 ? "not fine" : "fine") }'"""
SCORES = """awk -F, 'NR > 1 { printf "5, %.17g\\n", 3 * $1 + 4 * $2 }'"""


def run(command, program, options=""):
    arguments = [command, "--program", program, "rows.csv", *shlex.split(options)]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows.csv").write_text("x,z\n0,0\n2,1\n")


@pytest.mark.parametrize(
    ("program", "options", "label"),
    [
        (LABELS, "", "fine"),
        (SCORES, "--prints scores", 0),
        (LABELS.replace('"fine"', '"fine 0.25"'), "--prints first-word", "fine"),
        (LABELS[:-1] + " END { exit 2 }'", "--exit-codes 0,2", "fine"),
    ],
)
def test_a_program_is_measured(program, options, label):
    rows = json.loads(
        run("measure", program, f"{options} --queries 150 --timeout inf --json").stdout
    )["rows"]
    assert [row["upper"] for row in rows] == pytest.approx([1, 1], rel=0.02)
    assert (rows[0]["label"], rows[0]["lower"]) == (label, 0)


@pytest.mark.parametrize(
    ("program", "options", "message"),
    [
        ("no-such-program", "", "no program 'no-such-program'"),
        ("", "", "no program ''"),
        ("awk 'open", "", "Cannot split the command"),
        ("sleep 60", "--time-limit 0.1", "no answer in 0.1 seconds"),
        ("yes", "", "printed more than"),
        ("cat", "", "printed 3 lines, starting with 'x,z'"),
        (
            """awk 'BEGIN { print "oops" > "/dev/stderr"; exit 3 }'""",
            "",
            "status 3 and said 'oops'",
        ),
        ("""awk 'NR > 1 { print "S 0.93" }'""", "", "Pass --prints first-word"),
        (LABELS, "--prints scores", "one number for each class"),
        (LABELS, "--feed mbox", "is for messages"),
        (LABELS, "--exit-codes none", "whole numbers"),
    ],
)
def test_a_bad_program_is_named(program, options, message):
    outcome = run("measure", program, options)
    assert outcome.exit_code == 2
    assert message in outcome.stderr


def test_no_shell_reads_the_command():
    run("measure", "echo $(touch made) > also; touch more")
    assert [path.name for path in Path().iterdir()] == ["rows.csv"]


def test_a_program_that_dies_leaves_its_work_and_an_exit_code():
    Path("mortal.sh").write_text(f"echo >> runs; [ $(wc -l < runs) -lt 8 ] && {LABELS} || true")
    outcome = run("measure", "sh mortal.sh", "-o run.standoff")
    assert (outcome.exit_code, "printed 0 lines" in outcome.stderr) == (2, True)
    assert (standoff.load("run.standoff").upper < 3).all()


def test_a_program_is_copied():
    outcome = run("extract", SCORES, "--prints scores -o copy.skops --json")
    assert json.loads(outcome.stdout)["queries"] < 10
    copy = load_model("copy.skops")
    assert [*copy.coef_[0], *copy.intercept_] == pytest.approx([3, 4, -5])


def test_a_filters_word_weights_are_copied():
    Path("rows.csv").write_text("kind,text\n" + "ham,lunch at noon\nspam,win cash now\n" * 2)
    script = """awk '{ print 1, 2 * gsub(/cash/, "") - gsub(/noon/, "") }'"""
    run("extract", script, "--norm words --label kind --prints scores -o copy.skops")
    counter, linear = load_model("copy.skops")
    weights = dict(zip(counter.get_feature_names_out(), linear.coef_[0], strict=True))
    assert {word: weight for word, weight in weights.items() if weight} == {"cash": 2, "noon": -1}


@pytest.mark.parametrize(
    ("feed", "script"),
    [
        ("lines", "{ print NF }"),
        ("each", "{ n += NF } END { print n + 0 }"),
        ("mbox", "/^From / { if (NR > 1) print n; n = 0; next } { n += NF } END { print n }"),
    ],
)
def test_each_message_gets_one_answer(feed, script):
    messages = ["", "one\nFrom here on\n", "caf\udce9 $(x)", b"a\n\nb"]
    assert Program(["awk", script], feed=feed)(messages).tolist() == [0, 4, 2, 2]


@pytest.mark.skipif(shutil.which("bogofilter") is None, reason="bogofilter is not installed")
def test_bogofilter_is_driven(tmp_path):
    spam, ham = (
        f"Subject: note\n\n{words}\n" for words in ("cheap pills casino", "lunch agenda budget")
    )
    command = ["bogofilter", "-C", "-d", str(tmp_path)]
    for flag, message in [("-s", spam), ("-n", ham)] * 10:
        subprocess.run([*command, flag], input=message.encode(), check=True)
    filter = Program([*command, "-M", "-T"], feed="mbox", prints="first-word", exit_codes=(0, 1, 2))
    threat = standoff.Threat("words", mail=True)
    result = standoff.measure(
        filter, [spam], threat=threat, starts=[ham], queries=200, timeout=None
    )
    assert (result.label[0], result.upper[0]) == ("S", 1)


def test_a_result_is_checked_against_its_program():
    assert run("measure", LABELS, "--queries 60 -o run").exit_code == 0
    for program, code in ((LABELS, 0), (LABELS.replace("> 5", "> 7"), 1)):
        assert CliRunner().invoke(main, ["check", "run", program, "--program"]).exit_code == code
