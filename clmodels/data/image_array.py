"""Decodes the images that were asked for, each once, into one array."""

from functools import partial

import numpy as np

from clmodels.data.cache import cached_into
from clmodels.data.limits import check_fits
from clmodels.data.parallel import map_images
from clmodels.data.pixels import Pixels
from clmodels.data.preprocessing import Preprocessing
from clmodels.data.sampling import Indices
from clmodels.data.split_images import Handle, SplitImages, unchanged


class ImageArray:
    """Call `reserve` for all that is needed, then `fill`."""

    def __init__(self, size: int, channels: int) -> None:
        self._size, self._channels = size, channels
        self._positions: dict[SplitImages, Indices] = {}
        self._parts: list[tuple[SplitImages, Indices, Preprocessing]] = []
        self._count = 0

    def reserve(self, split_images: SplitImages, rows: Indices, way: Preprocessing) -> None:
        """Make room for rows. Each call is an entry in the cache, so group what recurs together."""
        positions = self._positions.setdefault(
            split_images, np.full(len(split_images), -1, dtype=np.int64)
        )
        new = np.unique(rows[positions[rows] < 0])
        if len(new):
            positions[new] = self._count + np.arange(len(new))
            self._parts.append((split_images, new, way))
            self._count += len(new)

    def positions(self, split_images: SplitImages, rows: Indices) -> Indices:
        """Where reserved rows lie in the array."""
        return self._positions[split_images][rows]

    def check_fits(self, taken_at_once: int = 0) -> None:
        """`taken_at_once` exceeds the array's own count where tasks repeat its images."""
        count = max(self._count, taken_at_once)
        check_fits(
            count * self._size**2 * self._channels,
            f"{count:,} images of {self._size}x{self._size}x{self._channels}",
            "Reduce protocol.image_size, protocol.train_images or protocol.test_images.",
        )

    def fill(self) -> Pixels:
        self.check_fits()
        pixels = np.empty((self._count, self._size, self._size, self._channels), dtype=np.uint8)
        for split_images, rows, way in self._parts:
            start = self._positions[split_images][rows[0]]
            part = pixels[start : start + len(rows)]
            key = "pixels", way, split_images.digests(rows)
            cached_into(part, key, partial(_decode_into, part, split_images, rows, way))
        return pixels


def _decode_into(
    part: Pixels, split_images: SplitImages, rows: Indices, way: Preprocessing
) -> None:
    names, digests = map(split_images.describe, rows), split_images.digests(rows).tolist()
    items = zip(split_images.handles(rows), digests, names, strict=True)
    size = max(split_images.typical_bytes(rows), part[0].nbytes)
    images = map_images(partial(_decoded, way), items, len(rows), size, "Decoding images")
    for at, image in enumerate(images):
        part[at] = image


def _decoded(way: Preprocessing, item: tuple[Handle, int, str]) -> Pixels:
    return way.apply(unchanged(*item), item[-1])
