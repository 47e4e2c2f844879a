"""A user's text stays text, in the page and in the summary."""

import numpy as np
import pytest

from standoff._result.poisoning import Poisoning
from tests.report.hostile import MARKUP, OPTIONS, STEERING, results
from tests.report.pages import made


def is_harmless(text):
    return all(character.isprintable() or character == "\n" for character in text)


@pytest.mark.parametrize("kind", ["table", "mail"])
def test_the_page_holds_only_our_own_markup(page, kind):
    result = results()[kind]
    report = page(result, compare=result, also=result, **OPTIONS)
    assert not [*report.all("script", "b", "link", "iframe")]
    for section in ("title", "gate", "groups", "weakest", "origin"):
        assert MARKUP in report[section].text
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
