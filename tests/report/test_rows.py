"""The weakest rows are shown in the form that suits the data."""

import base64
import io

import numpy as np
import pandas as pd
import PIL.Image
import pytest
from scipy import sparse
from sklearn.datasets import load_sample_image

from standoff import Threat
from standoff._result.poisoning import Poisoning
from tests.report.pages import made


def pictures(report):
    addresses = [image.attributes["src"] for image in report["weakest"].all("img")]
    files = [io.BytesIO(base64.b64decode(address.split(",")[1])) for address in addresses]
    return [np.asarray(PIL.Image.open(file).convert("RGB")).astype(int) for file in files]


GREY = {
    "flat": lambda images: images.reshape(len(images), -1),
    "frame": lambda images: pd.DataFrame(images.reshape(len(images), -1)).add_prefix("p"),
    "sparse": lambda images: sparse.csr_array(images.reshape(len(images), -1)),
    "HW": lambda images: images,
    "CHW": lambda images: images[:, None],
}
COLOUR = {
    "HWC": lambda images: images,
    "CHW": lambda images: images.transpose(0, 3, 1, 2),
    "flat HWC": lambda images: images.reshape(len(images), -1),
    "flat CHW": lambda images: images.transpose(0, 3, 1, 2).reshape(len(images), -1),
}


def require_pictures(page, images, arrange):
    changed = images.copy()
    changed[:, 2, 5] = 255 - images[:, 2, 5]
    sizes = np.arange(len(images)) + 1
    report = page(made(sizes, sizes, X=arrange(images), witness=arrange(changed)))
    before, after, change = pictures(report)[:3]
    assert (before == np.atleast_3d(images[0])).all()
    assert (after == np.atleast_3d(changed[0])).all()
    assert np.argwhere((change != change[0, 0]).any(axis=2)).tolist() == [[2, 5]]
    assert all(image.attributes["alt"] for image in report.all("img"))


@pytest.mark.parametrize("layout", GREY)
def test_grey_images_are_drawn(page, digits, layout):
    require_pictures(page, np.rint(255 * digits[0][1:20]).reshape(-1, 8, 8), GREY[layout])


@pytest.mark.parametrize("layout", COLOUR)
def test_colour_images_are_drawn(page, layout):
    image = load_sample_image("flower.jpg")[::20, ::30][None, :20, :20].copy()
    image[0, 0, 0] = 0, 255, 0
    require_pictures(page, image, COLOUR[layout])


def test_a_table_with_a_square_number_of_columns_is_no_picture(page):
    noise = np.random.default_rng(0).normal(size=(30, 100))
    for X in (noise * np.logspace(0, 6, 100), noise.cumsum(axis=1)):
        report = page(made([1] * 30, [1] * 30, X=X, witness=X + 0.1))
        assert not pictures(report)
        assert "And 94 more columns" in report["weakest"].text


def test_large_pictures_keep_the_page_small_and_a_lone_pixel_visible(page, tmp_path):
    X = np.random.default_rng(0).integers(0, 256, (6, 3, 224, 260), np.uint8)
    witness = X.copy()
    witness[:, 1, 100, 201] ^= 1
    report = page(made([1] * 6, [1] * 6, X=X, witness=witness, threat=Threat("patch")))
    change = pictures(report)[2]
    assert np.argwhere((change != change[0, 0]).any(axis=2)).tolist() == [[50, 100]]
    assert report["leaders"].lines[0][0] == "y 100, x 201, ch. 1"
    assert (tmp_path / "report.html").stat().st_size < 3_500_000


def test_a_hundred_thousand_sparse_columns(page):
    X = sparse.csr_array(([1.0, 2.0], ([0, 1], [5, 99_999])), (2, 100_000))
    report = page(made([1, 1], [1, 1], X=X, witness=3 * X, threat=Threat("l0")), budget=1)
    assert report.texts("h1")[0].endswith("every change of up to 1 column.")
    assert [line[0] for line in report["leaders"].lines] == ["x5", "x99999"]
    assert report["numbers"].lines[1] == ["x99999", "1", "1", "1", "1"]


@pytest.mark.parametrize("header", ["", "Subject: Good news\n\n"])
def test_changed_words_are_marked_however_long_the_text(page, header):
    filler = "and so on " * 5000
    X = [f"{header}{filler}a prize {filler}", f"{header}hello", f"{header}hi"]
    witness = [f"{header}{filler}a {filler} lunch", f"{X[1]} win win", f"{X[2]} win win"]
    threat = Threat("words", delete=True, mail=bool(header))
    labels = {"label": ["spam", "ham", "ham"], "witness_label": ["ham", "spam", "spam"]}
    report = page(made([2] * 3, [2] * 3, X=X, witness=witness, threat=threat, **labels))
    long, short, _ = report["weakest"].all("article")
    assert (long.texts("del"), long.texts("ins")) == (["prize"], ["lunch"])
    assert len(long.text) < 2000
    assert short.texts("p")[-2:] == ["hello", "hello win win"]
    assert ("Subject: Good news" in short.text) == bool(header)
    assert report["leaders"].lines[0] == ["'win'", "", "66.7%", "66.7%"]


def test_a_poisoning_shows_the_rows_that_it_adds(page):
    X = np.array([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
    nothing = np.empty((0, 2)), np.empty(0, int)
    witness = [(np.array([[1.0, 9.0]] * 3), np.ones(3, int)), nothing, nothing]
    limits = {"planted_label": 1, "length": None, "seed": 0}
    result = made([2, 0, 4], [3, 0, np.inf], Poisoning, X=X, witness=witness, **limits)
    report = page(result, budget=2)
    assert report.texts("h1") == [
        "1 of 3 rows (33.3%) is proven safe against every addition of up to 2 training rows."
    ]
    refit, poisoned = report["weakest"].all("article")
    assert "with nothing added" in refit.text
    assert "3 labelled 1. None below 2" in poisoned.text
    assert poisoned.lines == [["x1", "2", "9", "+4.3"]]
