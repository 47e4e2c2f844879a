"""A user's text stays text: in the page, in a browser, and in the summary."""

import html
import json
import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import standoff
from standoff import Threat
from standoff._result.origin import Origin
from standoff._result.poisoning import Poisoning
from tests.report.pages import made, parsed

MARKUP = '"><script>top.hit=1</script><b id=hit>'
STEERING = "=1+1 {{7*7}} \x1b[2J\x9b\x00\r\n\u202e\udc80"
LONG = "W" * 500


def results():
    said = {
        "label": [MARKUP, STEERING, LONG],
        "witness_label": [STEERING, LONG, MARKUP],
        "y": [MARKUP, STEERING, LONG],
        "status": ["limit"] * 3,
        "note": [STEERING + MARKUP, MARKUP, LONG],
        "_origin": Origin(model=MARKUP + LONG, versions={MARKUP: STEERING}),
    }
    names = pd.Index([MARKUP, STEERING, LONG], dtype=object)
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


def is_harmless(text):
    return all(character.isprintable() or character == "\n" for character in text)


@pytest.mark.parametrize("kind", ["table", "mail"])
def test_the_page_holds_only_our_own_markup(page, kind):
    result = results()[kind]
    report = page(result, compare=result, budget=1)
    assert not [*report.all("script", "b", "link", "iframe")]
    assert MARKUP in report["weakest"].text
    assert r"=1+1 {{7*7}} \x1b[2J\x9b\x00\r\n\u202e\udc80" in report["classes"].text
    assert is_harmless(report.raw())
    for node in report.all():
        for name in {"src", "srcset", "href"} & node.attributes.keys():
            assert node.attributes[name].startswith(("data:", "#"))
    heads = {meta.attributes.get("http-equiv"): meta.attributes for meta in report.all("meta")}
    policy = heads["Content-Security-Policy"]["content"]
    assert policy.startswith("default-src 'none'; img-src data:;")


def test_the_summary_cannot_steer_a_terminal_or_forge_a_line():
    added = [(np.zeros((1, 1)), np.array([STEERING], object))]
    limits = {"planted_label": STEERING, "length": None, "seed": 0}
    poisoning = made([1], [1], Poisoning, witness=added, note=[f"Refits {STEERING}"], **limits)
    for result in (*results().values(), poisoning):
        summary = repr(result)
        assert is_harmless(summary)
        assert r"\x1b[2J" in summary
        assert all(line.startswith("  ") for line in summary.splitlines()[1:])


# The pages run no script, so a frame around them does the looking.
_FRAME = """<script>
onload = () => document.body.textContent = JSON.stringify(Array.from(frames, frame => {
  const page = frame.document;
  return {
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    injected: Boolean(window.hit || page.querySelector("script, b")),
    shown: page.querySelector("#weakest").innerText,
    pictures: [...page.images].map(image => image.naturalWidth > 0),
  };
}));
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the PATH")
def test_a_narrow_browser_shows_it_all_as_text(tmp_path):
    frames = ""
    for kind, result in results().items():
        compare = result if kind == "table" else None
        standoff.report(result, tmp_path / kind, compare=compare, budget=1)
        source = html.escape((tmp_path / kind).read_text("utf-8"))
        frames += f'<iframe width="320" srcdoc="{source}"></iframe>'
    (tmp_path / "frame.html").write_text(f'<meta charset="utf-8">{_FRAME}{frames}', "utf-8")
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --dump-dom"
    )
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command.append((tmp_path / "frame.html").as_uri())
    dumped = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    pages = json.loads(next(parsed(dumped).all("body")).raw())
    assert [page["pictures"] for page in pages] == [[True, True], [True]]
    for page in pages:
        assert (page["overflow"], page["injected"]) == (0, False)
        assert MARKUP in page["shown"]
