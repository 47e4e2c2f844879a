"""Reading a report back, and results with chosen brackets to report on."""

from dataclasses import dataclass, field
from html.parser import HTMLParser

import numpy as np

import standoff
from standoff._search.certificates import Certificates

_VOID = {"img", "meta", "source"}


@dataclass
class Node:
    tag: str
    attributes: dict
    children: list = field(default_factory=list)

    def all(self, *tags):
        for child in self.children:
            if isinstance(child, Node):
                yield from [child] * (not tags or child.tag in tags)
                yield from child.all(*tags)

    def __getitem__(self, id):
        (found,) = (node for node in self.all() if node.attributes.get("id") == id)
        return found

    def raw(self):
        return "".join(c.raw() if isinstance(c, Node) else c for c in self.children)

    @property
    def text(self):
        return " ".join(self.raw().split())

    def texts(self, *tags):
        return [node.text for node in self.all(*tags)]

    @property
    def lines(self):
        """The cells of a table, without its headings."""
        headings = [line for head in self.all("thead") for line in head.all("tr")]
        return [line.texts("th", "td") for line in self.all("tr") if line not in headings]


class _Reader(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Node("", {})]

    def handle_starttag(self, tag, attributes):
        node = Node(tag, dict(attributes))
        self.open[-1].children.append(node)
        self.open += [node] * (tag not in _VOID)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def parsed(html):
    reader = _Reader()
    reader.feed(html)
    (root,) = reader.open
    return root


def made(lower, upper, kind=standoff.Result, **given):
    """By default each row is one number, which its witness raises by `upper` to turn 0 into 1."""
    lower, upper = np.array(lower, float), np.array(upper, float)
    rows, found = len(lower), np.isfinite(upper)
    X, none = np.arange(rows, dtype=float)[:, None], np.zeros(rows + 1, np.int64)
    fields = {
        "X": X,
        "witness": X + np.where(found, upper, 0)[:, None],
        "label": np.zeros(rows, int),
        "witness_label": found.astype(int),
        "evidence": np.full(rows, "certificate", object),
        "status": np.where(lower == upper, "closed", "limit").astype(object),
        "note": np.full(rows, "", object),
        "y": None,
        "threat": standoff.Threat(),
        "seconds": np.zeros(rows),
        "queries": np.zeros(rows, int),
        "_certificates": Certificates("", "", none, np.empty(0, np.int32), none, np.empty(0)),
    }
    for name in ("label", "witness_label", "evidence", "status", "note", "y"):
        if isinstance(given.get(name), list):
            given[name] = np.array(given[name], object)
    return kind(lower=lower, upper=upper, **fields | given)
