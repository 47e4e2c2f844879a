"""Reports in a real browser: on a desktop, on a phone and in print. Run `make test-browser`."""

import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from sklearn.datasets import load_diabetes, load_digits, load_wine
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import standoff
from standoff._result.gate import Gate
from tests.report import hostile

WIDTHS = {"desktop": 1280, "phone": 320}
_PRINTED_WIDTH = 672  # A4 inside its margins, in CSS pixels
_LOOK = """() => ({
  overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
  injected: Boolean(window.hit || document.querySelector("script, b")),
  unloaded: [...document.images].filter(image => !image.naturalWidth).length,
})"""


def sign_off():
    X, y = load_wine(return_X_y=True, as_frame=True)
    X.index, cellars = [f"W{k:03}" for k in X.index], np.resize(["east", "north", "west"], 89)
    options = {"threat": standoff.Threat(scale="std"), "budget": 0.5, "by": {"cellar": cellars}}
    new, old = (
        standoff.measure(model.fit(X[::2], y[::2]), X[1::2], y[1::2], **options)
        for model in (RidgeClassifier(), GaussianNB())
    )
    gated = replace(new, _gate=Gate(budget=0.5, min_safe=0.5, min_safe_each=0.7))
    names = ["Barolo", "Grignolino", "Barbera"]
    return gated, {"compare": old, "title": "Wines, second release", "class_names": names}


def images():
    X, y = load_digits(return_X_y=True)
    model = LogisticRegression(max_iter=1000).fit(X[:1000] / 16, y[:1000])
    threat = standoff.Threat("linf", bounds=(0, 1))
    result = standoff.measure(model, X[1000:] / 16, y[1000:], threat=threat, budget=0.05)
    return result, {"model": model, "also": standoff.extract(model, X[:300] / 16)}


def regression():
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    threat = standoff.Threat("l1", scale="std", frozen=["age", "sex"])
    return standoff.measure(Ridge().fit(X, y), X, y, threat=threat, tolerance=60, by="sex"), {}


def poisoning():
    X, y = load_wine(return_X_y=True, as_frame=True)
    model = KNeighborsClassifier(5).fit(X[::2], y[::2])
    return standoff.poison(model, X[::2], y[::2], X[1::8], y[1::8], budget=2), {}


def hostile_table():
    return (result := hostile.results()["table"]), {"compare": result, **hostile.OPTIONS}


def hostile_mail():
    return (result := hostile.results()["mail"]), {"also": result, **hostile.OPTIONS}


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium")
    assert path, "Install Chromium, and put it on the PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.mark.parametrize(
    "case", [sign_off, images, regression, poisoning, hostile_table, hostile_mail]
)
def test_a_report_fits_asks_for_nothing_and_runs_nothing(case, browser, tmp_path):
    result, options = case()
    standoff.report(result, file := tmp_path / "report.html", **options)
    kept = Path(os.environ.get("PICTURES", tmp_path))
    page, complaints, requests = browser.new_page(), [], []
    page.on("console", complaints.append)
    page.on("pageerror", complaints.append)
    page.on("request", lambda request: requests.append(request.url))
    for name, width in WIDTHS.items():
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(file.as_uri())
        assert page.evaluate(_LOOK) == {"overflow": 0, "injected": False, "unloaded": 0}
        page.screenshot(path=kept / f"{case.__name__}-{name}.png", full_page=True)
    if "hostile" in case.__name__:
        assert page.title().startswith(f"</title>{hostile.MARKUP}")
        for section in ("title", "gate", "groups", "weakest", "origin"):
            assert hostile.MARKUP in page.inner_text(f"#{section}")
    page.set_viewport_size({"width": _PRINTED_WIDTH, "height": 900})
    page.emulate_media(media="print")
    assert page.evaluate(_LOOK)["overflow"] == 0  # paper cannot scroll
    printed = page.pdf(path=kept / f"{case.__name__}.pdf", format="A4")
    assert len(re.findall(rb"/Type /Page\b", printed)) > 1
    assert not complaints
    assert {url for url in requests if not url.startswith("data:")} == {file.as_uri()}
