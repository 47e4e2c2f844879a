"""Typos against DistilBERT for SST-2, on 100 short, model-written review sentences.

The baseline is a greedy search by word importance, as in TextFooler (Jin and others, 2019), with
the same typos. It ranks the words by putting [UNK] in the place of each. Then, word by word, it
tries every typo and keeps the one that gains most, until the label flips. As published, it asks
about all of a word's typos at once. It is also counted as if it stopped at the very first flip.

It needs `transformers`, and downloads the model. The answers are kept, so that the searches share
them, and each is charged for every text that it asks about.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from harness import heading, line
from transformers import pipeline

import standoff
from standoff._domains.edits import Edits, applied

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
THREAT = standoff.Threat("words", typos=True)
EDITS = Edits(THREAT)
BATCH = 48


class Model:
    """The logits of texts, and a log of those that were asked about, with their labels."""

    def __init__(self, cache):
        self.pipeline, self.cache = pipeline("text-classification", MODEL), cache
        lines = cache.read_text().splitlines() if cache and cache.exists() else []
        self.known = {tuple(tokens): logits for tokens, logits in map(json.loads, lines)}
        self.asked, self.computed, self.seconds = [], 0, 0.0

    def __call__(self, texts):
        tokens = [*map(tuple, self.pipeline.tokenizer(texts)["input_ids"])]
        new = sorted({*tokens} - self.known.keys(), key=len)
        for start in range(0, len(new), BATCH):
            self._compute(new[start : start + BATCH])
        logits = np.array([self.known[each] for each in tokens])
        self.asked += zip(texts, logits.argmax(axis=1), strict=True)
        return logits

    def labels(self, texts):
        return self(texts).argmax(axis=1)

    def _compute(self, tokens):
        started = time.process_time()
        padded = self.pipeline.tokenizer.pad(
            {"input_ids": [*map(list, tokens)]}, return_tensors="pt"
        )
        with torch.inference_mode():
            logits = self.pipeline.model(**padded).logits.tolist()
        self.known.update(answers := list(zip(tokens, logits, strict=True)))
        self.computed += len(tokens)
        self.seconds += time.process_time() - started
        if self.cache:
            with self.cache.open("a") as file:
                file.write("".join(f"{json.dumps(answer)}\n" for answer in answers))


def greedy(model, text):
    """Return its edits, or infinity, and its queries: in all, and until the first flip."""
    logits = model([text])[0]
    label, best, made = logits.argmax(), -abs(logits[0] - logits[1]), []

    def margins(edits):
        scores = model([applied(text, [*made, edit]) for edit in edits])
        return scores[:, 1 - label] - scores[:, label]

    positions = EDITS.positions(text)
    queries = 1 + len(positions)
    for k in np.argsort(-margins([(position, "[UNK]") for position in positions])):
        edits, found = [(positions[k], typo) for typo in EDITS.replacements(positions[k].word)], []
        for start in range(0, len(edits), BATCH):  # answers after a flip are counted, not needed
            found = np.append(found, margins(edits[start : start + BATCH]))
            if found.max() > 0:
                return len(made) + 1, queries + len(edits), queries + 1 + np.argmax(found > 0)
        queries += len(edits)
        if found.max() > best:
            best = found.max()
            made.append(edits[found.argmax()])
    return np.inf, queries, queries


def ours(model, text, goal, by_labels):
    """Return the bracket and the queries: in all, and until a flip of at most `goal` edits."""
    model.asked = []
    result = standoff.measure(
        model.labels if by_labels else model, [text], threat=THREAT, timeout=None, progress=False
    )
    flips = ((k, new) for k, (new, label) in enumerate(model.asked, 1) if label != result.label[0])
    matches = (k for k, new in flips if len(EDITS.between(text, new)) <= goal)
    return result.lower[0], result.upper[0], len(model.asked), next(matches, len(model.asked))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--texts", type=Path, default=Path(__file__).with_name("review_sentences.txt")
    )
    parser.add_argument("--cache", type=Path, help="a file that keeps the model's answers")
    parser.add_argument("--labels", action="store_true", help="hide the scores from standoff")
    options = parser.parse_args()
    model, rows = Model(options.cache), []
    for text in options.texts.read_text().splitlines():
        peer = greedy(model, text)
        rows.append([*peer, *ours(model, text, peer[0], options.labels)])
        print(text, *(f"{figure:g}" for figure in rows[-1]), file=sys.stderr)
    report(*np.array(rows).T)
    print(f"\nThe model took {model.seconds:.0f} s of processor time on {model.computed:,} texts.")


def report(edits, asked, to_flip, lower, upper, queries, to_match):
    heading("Sentences", "Share", "Mean queries", "Most", "Greedy's mean")
    for name, rows in (
        ("Broken by one typo", upper == 1),
        ("Proven safe from any one typo", lower > 1),
        ("Of those, exact", (lower > 1) & (lower == upper)),
        ("Broken by some typos", np.isfinite(upper)),
        ("All", lower >= 0),
    ):
        if rows.any():
            spent = queries[rows].mean(), queries[rows].max(), asked[rows].mean()
            line(name, f"{rows.mean():.0%}", *map(round, spent))
    both = np.isfinite(edits) & np.isfinite(upper)
    heading(
        *("Search", "Broken", "By one typo", "Mean edits", "More edits"),
        *("Mean queries", "Median", "More queries"),
    )
    for name, own, other, spent, others in (
        ("Greedy, a word at a time", edits, upper, asked, to_match),
        ("Greedy, to its first flip", edits, upper, to_flip, to_match),
        ("standoff", upper, edits, to_match, to_flip),
    ):
        counts = (int(rows.sum()) for rows in (np.isfinite(own), own == 1))
        sizes = own[both].mean(), int((own > other).sum())
        costs = spent[both].mean(), np.median(spent[both]), (spent > others)[both].sum()
        line(name, *counts, *sizes, *map(round, costs))
    print(
        f"\nMeans and medians are over the {both.sum()} sentences that both break. standoff's "
        "queries there are those until a flip with no more edits than the greedy one's, or all of "
        "them if it finds none. 'More' counts the sentences on which a search needs more than the "
        "other; standoff is set against the greedy search that stops at its first flip."
    )


if __name__ == "__main__":
    main()
