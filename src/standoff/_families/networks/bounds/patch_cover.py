"""The search's record of the windows of an image that it has proven."""

import numpy as np

from standoff._domains.image import Image
from standoff._families.networks.bounds.region import Region


class PatchCover:
    """The windows of an image that are proven safe, and the positions of a patch that they cover.

    A window is a square, as (top, left, side). It may hang over the bottom or the right edge.
    """

    def __init__(self, image: Image | None) -> None:
        assert image is not None
        self.image, self.longest = image, max(image.height, image.width)
        self.proven: list[tuple[int, ...]] = []

    def free_window(
        self, region: Region, low: np.ndarray, high: np.ndarray, top: int, left: int, side: int
    ) -> None:
        """Let the window's pixels vary within these limits, and fix the others."""
        inside = self.image.places[:, top : top + side, left : left + side].ravel()
        region.floor[:] = region.ceiling[:] = region.row
        region.floor[inside], region.ceiling[inside] = low[inside], high[inside]

    def add(self, positions: np.ndarray, side: int) -> None:
        """Record proven windows of one side, given their tops and lefts."""
        self.proven += [(top, left, side) for top, left in positions.tolist()]

    def uncovered(self, side: int) -> np.ndarray:
        """Mark each top and left at which a patch of this side lies in no proven window."""
        height, width = min(side, self.image.height), min(side, self.image.width)
        positions = np.ones((self.image.height - height + 1, self.image.width - width + 1), bool)
        for window in self.proven:
            self.unmark(positions, side, *window)
        return positions

    def unmark(self, positions: np.ndarray, side: int, top: int, left: int, extent: int) -> None:
        """Clear the positions at which the patch lies in the window `(top, left, extent)`."""
        height, width = min(side, self.image.height), min(side, self.image.width)
        if extent >= max(height, width):
            positions[top : top + extent - height + 1, left : left + extent - width + 1] = False
