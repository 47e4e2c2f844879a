"""Squares of an image, and which places of a patch the proven ones cover."""

import numpy as np

from standoff._domains.image import Image
from standoff._families.networks.bounds.region import Region


class Windows:
    """A window is a top, a left and a side. It may hang over the bottom or the right edge."""

    def __init__(self, image: Image | None) -> None:
        assert image is not None
        self.image, self.longest = image, max(image.height, image.width)
        self.proven: list[tuple[int, ...]] = []

    def open(
        self, region: Region, low: np.ndarray, high: np.ndarray, top: int, left: int, side: int
    ) -> None:
        """Free the window's pixels within these limits, and hold the others to the row."""
        inside = self.image.places[:, top : top + side, left : left + side].ravel()
        region.floor[:] = region.ceiling[:] = region.row
        region.floor[inside], region.ceiling[inside] = low[inside], high[inside]

    def add(self, places: np.ndarray, side: int) -> None:
        """Take up proven windows of one side, given their tops and lefts."""
        self.proven += [(top, left, side) for top, left in places.tolist()]

    def uncovered(self, side: int) -> np.ndarray:
        """Mark each top and left at which a patch of this side lies in no proven window."""
        height, width = min(side, self.image.height), min(side, self.image.width)
        places = np.ones((self.image.height - height + 1, self.image.width - width + 1), bool)
        for window in self.proven:
            self.cover(places, side, *window)
        return places

    def cover(self, places: np.ndarray, side: int, top: int, left: int, reach: int) -> None:
        height, width = min(side, self.image.height), min(side, self.image.width)
        if reach >= max(height, width):
            places[top : top + reach - height + 1, left : left + reach - width + 1] = False
