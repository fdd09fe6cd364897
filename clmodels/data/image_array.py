"""Decodes the images that were asked for, each once, into one array."""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice

import numpy as np

from clmodels.data.cache import cached
from clmodels.data.limits import check_fits
from clmodels.data.pixels import Pixels, Stored, decode
from clmodels.data.sampling import Indices
from clmodels.data.split_images import SplitImages, digest
from clmodels.errors import InputError

_BATCH = 32
_THREADS = min(4, os.cpu_count() or 1)
# Smaller images spend their time in Python, where threads only get in each other's way.
_BYTES_WORTH_THREADS = 30_000


class ImageArray:
    """Call `reserve` for all that is needed, then `fill`."""

    def __init__(self, size: int, channels: int) -> None:
        self._size, self._channels = size, channels
        self._positions: dict[SplitImages, Indices] = {}
        self._parts: list[tuple[SplitImages, Indices]] = []
        self._count = 0

    def reserve(self, split_images: SplitImages, rows: Indices) -> None:
        """Make room for rows. Each call is an entry in the cache, so group what recurs together."""
        positions = self._positions.setdefault(
            split_images, np.full(len(split_images), -1, dtype=np.int64)
        )
        new = np.unique(rows[positions[rows] < 0])
        if len(new):
            positions[new] = self._count + np.arange(len(new))
            self._parts.append((split_images, new))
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
        for split_images, rows in self._parts:
            start = self._positions[split_images][rows[0]]
            part = pixels[start : start + len(rows)]
            key = ("pixels", self._size, self._channels, split_images.digests(rows))
            decoded = cached(key, partial(self._decode_into, part, split_images, rows))
            if decoded is not part:
                part[:] = decoded
        return pixels

    def _decode_into(self, part: Pixels, split_images: SplitImages, rows: Indices) -> Pixels:
        digests = split_images.digests(rows)

        def decode_one(item: tuple[int, Stored]) -> None:
            at, stored = item
            name = split_images.describe(rows[at])
            # Else the cache would keep the new pixels under the old content's key.
            if digest(stored) != digests[at]:
                raise InputError(f"{name} changed while it was being read. Run it again.")
            part[at] = decode(stored, self._size, self._channels, name)

        images = enumerate(split_images.read(rows))
        with warnings.catch_warnings(), ThreadPoolExecutor(_THREADS) as threads:
            warnings.filterwarnings("ignore", module="PIL")  # odd metadata, and its own size limit
            while batch := list(islice(images, _BATCH)):
                _, first = batch[0]
                size = len(first) if isinstance(first, bytes) else first.nbytes
                large = size > _BYTES_WORTH_THREADS
                list(threads.map(decode_one, batch) if large else map(decode_one, batch))
        return part
