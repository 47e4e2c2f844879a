"""The manual's examples run, its flags exist, and its links lead somewhere.

A `python` block is a whole example. A `py` block is a fragment, and is only compiled. Anchors
are checked here as a Git host spells them, and by `make docs` as the site does.
"""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from standoff._cli import main

ROOT = Path(__file__).parents[2]
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text("utf-8")
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
}
# Their commands on model.skops are run too. The others need mail, images or a cluster.
WORKED = [
    "README.md",
    "docs/guide/gate.md",
    "docs/guide/getting-started.md",
    "docs/guide/inspect.md",
    "docs/reference/command-line.md",
    "docs/reference/models.md",
]


def blocks(name, *languages):
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", PAGES[name], re.M | re.S)


def commands(name):
    lines = "".join(blocks(name, "sh", "yaml")).replace("\\\n", "").splitlines()
    split = (shlex.split(line, comments=True) for line in lines if line.lstrip()[:9] == "standoff ")
    return [words[1:] for words in split]


def write_tables(label):
    rows = pd.DataFrame(np.random.default_rng(0).normal(0, 0.3, (60, 2)), columns=["a", "b"])
    rows["a"] += np.arange(60) % 2 * 3
    rows[label] = ["no", "yes"] * 30
    rows[:40].to_csv("train.csv", index=False)
    rows[40:].to_csv("test.csv", index=False)
    rows[40:].to_excel("test.xlsx", index=False, engine="xlsxwriter")


@pytest.mark.parametrize("name", sorted({*WORKED, *(n for n in PAGES if blocks(n, "python"))}))
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    defined = {}
    exec(compile("\n".join(blocks(name, "python")), name, "exec"), defined)
    for test in [test for word, test in defined.items() if word.startswith("test_")]:
        test()
    if name not in WORKED:
        return
    Path("rules.toml").write_text("".join(blocks(name, "toml")))
    if not Path("test.csv").exists():
        write_tables(re.search(r"--label (\w+)", PAGES[name])[1])
    for words in commands(name):
        if "model.skops" in words:
            done = CliRunner().invoke(main, words)
            assert done.exit_code == 0, done.output


def test_the_sign_off_prints_what_its_page_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, printed = "docs/guide/sign-off.md", []
    exec(compile("\n".join(blocks(name, "python")), name, "exec"), {})
    Path("rules.toml").write_text("".join(blocks(name, "toml")))
    for words in commands(name):
        done = CliRunner().invoke(main, words)
        assert done.exit_code == ("--baseline" in words), done.output
        printed += done.output.splitlines()
    assert set("".join(blocks(name, "text")).splitlines()) - {"  …"} <= set(printed)
    assert "The gate passed" in Path("report.html").read_text("utf-8")


@pytest.mark.parametrize("name", sorted(PAGES))
def test_fragments_and_commands_are_well_formed(name):
    for fragment in blocks(name, "py"):
        compile(fragment, name, "exec")
    for command, *words in commands(name):
        main.commands[command].make_context(command, words)


def flags():
    options = (option for command in main.commands.values() for option in command.params)
    return {flag for option in options for flag in option.opts if flag.startswith("--")}


def test_every_flag_is_described():
    described = set(re.findall(r"--[a-z][a-z-]*", "".join(PAGES.values())))
    assert flags() - described == set()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", sorted(PAGES))
def test_links_lead_somewhere(name):
    page = ROOT / name
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", PAGES[name]):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
