"""A folder of images, with a subfolder for each label or with none, as the model's input."""

import math
import os
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from standoff._core.errors import StandoffError, listing
from standoff._io.labels import matched_label
from standoff._io.reading import (
    FilePath,
    ReadOptions,
    check_cells,
    files_under,
    is_clutter,
    reading,
)

_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
# Pillow knows others, and hands some of those to outside programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_NOTES = (".txt", ".csv", ".tsv", ".xlsx", ".json", ".xml", ".md", ".yaml", ".yml", ".py")
_KINDS = {1: "grey", 3: "RGB", 4: "RGBA"}  # by the number of channels


def holds_images(path: FilePath) -> bool:
    """Say whether a path is an image, or a folder with one in it or in a subfolder."""
    if not os.path.isdir(path):
        return _is_image(Path(path)) and os.path.isfile(path)
    return any(_is_image(file) for pattern in ("*", "*/*") for file in Path(path).glob(pattern))


class Pixels(NamedTuple):
    """The values that a pixel of the files can have."""

    low: float
    high: float
    step: float


def read_images(
    path: FilePath, options: ReadOptions
) -> tuple[np.ndarray, np.ndarray | None, list[str], Pixels]:
    """Return the images as the model lays them out, any labels, the files' names and their grid."""
    model, (black, white) = options.model, options.pixels or (0, 255)
    if not (math.isfinite(white - black) and black != white):
        raise StandoffError("--pixels takes the values of black and white, such as 0 1.")
    root = Path(path) if os.path.isdir(path) else Path(path).parent
    files = _files(root, options) if os.path.isdir(path) else [Path(Path(path).name)]
    with reading(files[0], "an image"), Image.open(root / files[0], formats=_FORMATS) as first:
        area = first.width * first.height
    channels, channels_first = _layout(model, area)
    check_cells(len(files) * area * (channels or 1))
    images, losses = [], dict[str, list[str]]()
    for file in files:
        with reading(file, "an image"), Image.open(root / file, formats=_FORMATS) as image:
            # No more is decoded than the first image's size has allowed for.
            if image.width * image.height == area:
                ImageOps.exif_transpose(image, in_place=True)
                images.append(_pixels(image, channels, losses, file.as_posix()))
            if image.size[::-1] != images[0].shape[:2]:
                raise StandoffError(
                    f"It is {image.width}x{image.height}, but {files[0]} is {_size(images[0])}. "
                    "Resize all images as those that the model was fitted on were."
                )
    channels = channels or max(image.shape[2] for image in images)
    check_cells(len(files) * area * channels)
    X = np.empty((len(files), *images[0].shape[:2], channels))
    for row, values in enumerate(images):
        X[row] = black + values.astype(float) * (white - black) / np.iinfo(values.dtype).max
    for loss, names in losses.items():
        warnings.warn(f"{loss}: {listing(names, 3)}.", stacklevel=2)
    if options.pixels is None:
        warnings.warn(
            f"The images are read as {_size(images[0])} {_KINDS[channels]} pixels, from 0 for "
            "black to 255 for white. To confirm that, give --pixels 0 255; or give the model's "
            "range, as in --pixels 0 1.",
            stacklevel=2,
        )
    y = _labels([f.parts[0] for f in files], options.classes) if len(files[0].parts) > 1 else None
    if channels_first:
        X = X.transpose(0, 3, 1, 2)
    elif channels == 1 and len(getattr(model, "shape", ())) != 3:
        X = X[..., 0]
    step = abs(white - black) / max(np.iinfo(image.dtype).max for image in images)
    pixels = Pixels(min(black, white), max(black, white), step)
    return X, y, [file.as_posix() for file in files], pixels


def _is_image(file: Path) -> bool:
    return file.suffix.lower() in _SUFFIXES and not is_clutter(file.name)


def _files(root: Path, options: ReadOptions) -> list[Path]:
    """List the images in order of name, with 2.png before 10.png, and account for other files."""
    every = list(files_under(root)) if holds_images(root) else []
    images = [f for f in every if _is_image(f) and not any(map(is_clutter, f.parts[:2]))]
    files = [f for f in images if len(f.parts) <= 2 and (root / f).is_file()]
    if not files:
        raise StandoffError(
            f"Neither it nor a folder directly in it holds images ({', '.join(_SUFFIXES)}). Give "
            "a data file, a folder of images, or a folder that has one for each label."
        )
    files.sort(key=_natural_order)
    if len({len(file.parts) for file in files}) > 1:
        loose = next(file for file in files if len(file.parts) == 1)
        raise StandoffError(
            f"{loose} has no label, since it lies beside the folders of the others. Move it."
        )
    if nested := sorted({"/".join(file.parts[:2]) for file in images if len(file.parts) > 2}):
        raise StandoffError(
            f"It has more images in {listing(nested, 3)}, which is too deep to be a label. Move "
            "them up into their label's folder."
        )
    used, labels = {*files}, options.labels and Path(options.labels).resolve()
    others = [file for file in every if file not in used and (root / file).resolve() != labels]
    others.sort(key=_may_be_image, reverse=True)
    options.account.skip_named([file.as_posix() for file in others], "other file")
    options.account.unread += sum(map(_may_be_image, others))
    return files


def _may_be_image(file: Path) -> bool:
    """Any file but notes and clutter may be an image, in a format that is not read."""
    if any(map(is_clutter, file.parts)):  # macOS keeps the attributes of a.png in ._a.png
        return file.suffix.lower() in _SUFFIXES and not file.name.startswith("._")
    return file.suffix.lower() not in _NOTES


def _natural_order(file: Path) -> list[Any]:
    pieces = re.split(r"(\d+)", file.as_posix())
    return [[int(piece) if k % 2 else piece for k, piece in enumerate(pieces)], file]


def _layout(model: Any, area: int) -> tuple[int | None, bool]:
    """Return the channels that the model takes, if it says, and whether they come first."""
    shape = list(getattr(model, "shape", ()))  # of an ONNX input, with 0 for a side of any length
    if len(shape) == 3:
        is_first = shape[0] in _KINDS or shape[2] not in _KINDS
        channels = shape[0 if is_first else 2]
        return channels if channels in _KINDS else None, is_first
    if len(shape) == 2:
        return 1, False
    width = shape[0] if len(shape) == 1 else getattr(model, "n_features_in_", None)
    if width and width / area not in _KINDS:
        raise StandoffError(
            f"Its images have {area:,} pixels, but the model takes {width:,} numbers. Resize them "
            "as those that it was fitted on were."
        )
    return width // area if width else None, hasattr(model, "forward")


def _pixels(image: Any, channels: int | None, losses: dict[str, list[str]], name: str) -> Any:
    """Return (height, width, channels) as integers. A grey image may have only one."""
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        grey = np.asarray(image).astype(np.uint16)[..., None]
        return np.dstack([grey] * 3 + [np.full_like(grey, 65535)]) if channels == 4 else grey
    if image.mode in ("I", "F"):
        raise StandoffError("Its 32-bit pixels have no fixed white. Save the images as one .npy.")
    if getattr(image, "is_animated", False):
        losses.setdefault("Only the first frame is read", []).append(name)
    if image.mode == "L" and channels != 4 and not image.has_transparency_data:
        return np.asarray(image)[..., None]
    image = image.convert("RGBA")
    if channels == 4:
        return np.asarray(image)
    if image.getextrema()[3][0] < 255:
        losses.setdefault("Transparent pixels are laid over white", []).append(name)
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    colours = np.asarray(image.convert("RGB"))
    if (colours == colours[..., :1]).all():
        return colours[..., :1].copy()
    if channels != 1:
        return colours
    losses.setdefault("Colour is turned to grey, which the model takes", []).append(name)
    return np.asarray(image.convert("L"))[..., None]


def _labels(folders: list[str], classes: list[Any]) -> np.ndarray:
    """A network knows its classes by number, which PyTorch and Keras give in order of name."""
    names = sorted({*folders})
    unknown = all(matched_label(name, classes) == name not in classes for name in names)
    if not (unknown and classes == list(range(len(names)))):
        return np.array(folders, object)
    warnings.warn(
        f"The model's classes are numbers, so the folders {listing(names)} are taken as 0, 1 and "
        "so on. If that is wrong, name each folder by its number.",
        stacklevel=2,
    )
    return np.searchsorted(names, folders)


def _size(image: np.ndarray) -> str:
    return f"{image.shape[1]}x{image.shape[0]}"
