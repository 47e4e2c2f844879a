"""Where each number of a row lies in its image, for the threat of a patch."""

from dataclasses import dataclass
from math import isqrt, prod
from typing import TYPE_CHECKING

import numpy as np

from standoff._core.errors import StandoffError

if TYPE_CHECKING:
    from standoff._core.threat import Threat
    from standoff._domains.space import Space

_MOST_CHANNELS = 4


@dataclass(frozen=True, eq=False)
class Image:
    places: np.ndarray  # (channels, height, width): the position of each number in a flat row

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> "Image":
        """Read the shape of one row. A flat row is taken for a square image with one channel."""
        places, sides = np.arange(prod(shape)), shape
        if len(shape) == 1 and isqrt(shape[0]) ** 2 == shape[0]:
            sides = (isqrt(shape[0]),) * 2
        if len(sides) == 2:
            return cls(places.reshape(1, *sides))
        if len(sides) != 3:
            raise StandoffError(
                f"A patch needs images, but each row of X has the shape {shape}. Give X the shape "
                "(rows, height, width), with channels before the height or after the width."
            )
        channels_last = sides[2] <= _MOST_CHANNELS < sides[0]
        places = places.reshape(sides)
        return cls(places.transpose(2, 0, 1) if channels_last else places)

    @property
    def height(self) -> int:
        return int(self.places.shape[1])

    @property
    def width(self) -> int:
        return int(self.places.shape[2])

    def sides(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return the side of the smallest square that holds each row's change."""
        changed = (rows != points)[:, self.places].any(axis=1)
        lines = changed.any(axis=2), changed.any(axis=1)
        spans = [m.shape[1] - m.argmax(axis=1) - m[:, ::-1].argmax(axis=1) for m in lines]
        return np.maximum(*spans) * changed.any(axis=(1, 2)).astype(float)


def patch_image(
    threat: "Threat", space: "Space", low: np.ndarray, high: np.ndarray
) -> Image | None:
    """Return the layout that the threat needs, if any, given the bounds of the pixels that move."""
    if threat.norm != "patch":
        return None
    if not (np.isfinite(low).all() and np.isfinite(high).all()):
        raise StandoffError(
            "A patch may hold anything within the bounds, so it needs some. "
            'Give the range of a pixel, as in Threat("patch", bounds=(0, 1)).'
        )
    if threat.scale is not None or threat.one_hot:
        raise StandoffError("A patch is measured by its side. Leave out scale and one_hot.")
    if not space.width == space.table.width == len(space.table.all_columns):
        raise StandoffError("A patch needs images, but X has text or missing values. Remove them.")
    return Image.of(space.table.data.shape[1:])
