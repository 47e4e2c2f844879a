"""Folders of images."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal
from PIL import Image

from standoff import StandoffError
from standoff._cli import main
from standoff._io import reading
from standoff._io.data import read_data

GREY = np.arange(30, dtype=np.uint8).reshape(5, 6) * 8
COLOUR = np.dstack([GREY, GREY[::-1], 255 - GREY])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(name, image=GREY, **how):
    (path := Path("pics", name)).parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **how)


def read(model=None, pixels=(0, 255), **options):
    return read_data("pics", pixels=pixels, model=model, **options)


def network(*shape):
    return SimpleNamespace(shape=shape, shaped=lambda X, own: X.reshape(-1, *own))


def test_images_in_a_deeper_folder_are_not_left_out():
    put("cat/1.png"), put("cat/more/2.png")
    with pytest.raises(StandoffError, match="more images in 'cat/more'"):
        read()


def test_every_way_to_save_a_grey_image_reads_the_same():
    turned = Image.Exif()
    turned[0x0112] = 6
    put("10.PNG", np.rot90(GREY), exif=turned)
    put("2.png", GREY.astype(np.uint16) * 257)
    for name, mode in (("1.bmp", "L"), ("3.gif", "P"), ("4.tiff", "RGB"), ("5.png", "LA")):
        put(name, Image.fromarray(GREY).convert(mode))
    for name in (".DS_Store", "Thumbs.db", "._1.bmp"):
        Path("pics", name).write_text("clutter")
    data = read()
    assert_array_equal(data.X, [GREY.ravel()] * 6)
    assert (data.shape, data.y) == ((5, 6), None)
    assert data.ids.tolist() == ["1.bmp", "2.png", "3.gif", "4.tiff", "5.png", "10.PNG"]


def test_the_range_of_a_pixel_is_said_unless_it_is_given():
    put("a.png")
    with pytest.warns(UserWarning, match="6x5 grey pixels, from 0 for black to 255"):
        assert_array_equal(read(pixels=None).X[0], GREY.ravel())
    assert_array_equal(read_data("pics/a.png", pixels=(0, 1)).X[0], GREY.ravel() / 255)
    assert_array_equal(read(pixels=(255, 0)).X[0], 255 - GREY.ravel())


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (None, COLOUR.ravel()),
        (SimpleNamespace(n_features_in_=90), COLOUR.ravel()),
        (network(3, 5, 6), COLOUR.transpose(2, 0, 1)),
        (network(3, 0, 0), COLOUR.transpose(2, 0, 1)),
        (SimpleNamespace(forward=None), COLOUR.transpose(2, 0, 1)),
        (network(0, 0, 3), COLOUR),
        (network(5, 6, 4), np.dstack([COLOUR, np.full_like(GREY, 255)])),
    ],
)
def test_channels_lie_where_the_model_has_them(model, expected):
    put("a.png", COLOUR)
    put("b.png")
    assert_array_equal(read(model).X[0], expected)


def test_what_is_lost_is_said():
    put("a.png", COLOUR)
    with pytest.warns(UserWarning, match="turned to grey.*'a.png'"):
        X = read(network(1, 5, 6)).X
    assert np.abs(X[0, 0] - COLOUR @ [0.299, 0.587, 0.114]).max() < 0.51
    put("a.png", np.dstack([0 * GREY, GREY]))
    with pytest.warns(UserWarning, match="laid over white"):
        assert_array_equal(read().X[0], 255 - GREY.ravel())


def test_a_file_that_may_be_an_image_is_counted_as_unread():
    put("a.png"), put(".hidden.png")
    for name in ("b.heic", "README.txt", ".DS_Store", "._a.png"):
        Path("pics", name).touch()
    np.save("pics/y.npy", [1])
    data = read(labels="pics/y.npy")
    assert (len(data.X), data.account.unread) == (1, 2)
    assert next(iter(data.account.skipped)).startswith("5 other files ('.hidden.png', 'b.heic'")


def test_the_gate_needs_the_range_of_a_pixel_and_counts_unread_files():
    put("dark/a.png", 0 * GREY), put("light/a.png", 0 * GREY + 255)
    CliRunner().invoke(main, "fit knn pics --pixels 0 1 -o m")
    gate = "measure m pics --budget 0.1 --min-safe 1"
    refused = CliRunner().invoke(main, gate)
    assert (refused.exit_code, "Give --pixels" in refused.stderr) == (2, True)
    assert CliRunner().invoke(main, f"{gate} --pixels 0 1").exit_code == 0
    Path("pics/dark/b.avif").touch()
    assert "Gate failed: 2 of 3" in CliRunner().invoke(main, f"{gate} --pixels 0 1").stdout


def test_folders_are_labels():
    put("dog/a.png")
    put("cat/a.png")
    assert read().y.tolist() == ["cat", "dog"]
    with pytest.warns(UserWarning, match="'cat', 'dog' are taken as 0, 1"):
        assert read(SimpleNamespace(classes_=np.arange(2))).y.tolist() == [0, 1]
    Path("pics/dog").rename("pics/0")
    Path("pics/cat").rename("pics/1")
    assert read(SimpleNamespace(classes_=np.arange(2))).y.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda: put("x/b.png", GREY.T), {}, r"b.png: It is 5x6, but x.a.png is 6x5"),
        (lambda: put("x/b.png", GREY[1:]), {}, "It is 6x4"),
        (lambda: put("b.png"), {}, "b.png has no label"),
        (lambda: put("x/b.tif", GREY.astype(np.float32)), {}, "32-bit"),
        (lambda: Path("pics/x/b.jpg").write_text("%!PS"), {}, "b.jpg is damaged"),
        (lambda: Path("pics/x/a.png").unlink(), {}, "Neither it nor"),
        (tuple, {"model": SimpleNamespace(n_features_in_=64)}, "30 pixels, but the model takes 64"),
        (tuple, {"pixels": (0, np.nan)}, "black and white"),
        (tuple, {"label": "x"}, "Drop --label"),
    ],
)
def test_a_bad_folder_is_refused_with_its_cause(spoil, options, message):
    put("x/a.png")
    spoil()
    with pytest.raises(StandoffError, match=message):
        read(**options)


def test_too_many_pixels_are_refused(monkeypatch):
    put("a.png")
    monkeypatch.setattr(reading, "MOST_CELLS", 29)
    with pytest.raises(StandoffError, match="more than 29 numbers"):
        read()


def test_fit_and_measure():
    put("dark/a.png", 0 * GREY)
    put("light/a.png", 0 * GREY + 255)
    for command in ("fit knn pics -o m", "measure m pics --norm linf --json -o run"):
        done = CliRunner().invoke(main, f"{command} --pixels 0 1", catch_exceptions=False)
        assert done.exit_code == 0, done.stderr
    rows = json.loads(done.stdout)["rows"]
    assert [row["upper"] for row in rows] == pytest.approx([128 / 255] * 2, rel=1e-12)
    free = CliRunner().invoke(main, "measure m pics --norm linf --json --pixels 0 1 --no-grid")
    rows = json.loads(free.stdout)["rows"]
    assert [row["upper"] for row in rows] == pytest.approx([0.5, 0.5], rel=1e-4)
