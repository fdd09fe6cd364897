"""Decodes the images that were asked for, each once, into one array."""

from functools import partial

import numpy as np

from clmodels.data.cache import cached_into
from clmodels.data.limits import check_fits
from clmodels.data.parallel import map_images
from clmodels.data.pixels import Pixels, decode
from clmodels.data.sampling import Indices
from clmodels.data.split_images import Handle, SplitImages, digest, stored_of
from clmodels.errors import InputError
from clmodels.protocol import Framing


class ImageArray:
    """Call `reserve` for all that is needed, then `fill`."""

    def __init__(self, size: int, channels: int, framing: Framing | None = None) -> None:
        self._size, self._channels, self._framing = size, channels, framing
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
            level = [split_images.white_level] if split_images.white_level else []
            fill = partial(self._decode_into, part, split_images, rows)
            cached_into(part, (*key, *level, *filter(None, [self._framing])), fill)
        return pixels

    def _decode_into(self, part: Pixels, split_images: SplitImages, rows: Indices) -> None:
        names, digests = map(split_images.describe, rows), split_images.digests(rows).tolist()
        items = zip(split_images.handles(rows), names, digests, strict=True)
        work = partial(
            _decoded, self._size, self._channels, split_images.white_level, self._framing
        )
        size = max(split_images.typical_bytes(rows), part[0].nbytes)
        for at, image in enumerate(map_images(work, items, len(rows), size, "Decoding images")):
            part[at] = image


def _decoded(
    size: int,
    channels: int,
    white_level: float | None,
    framing: Framing | None,
    item: tuple[Handle, str, int],
) -> Pixels:
    handle, name, expected = item
    stored = stored_of(handle)
    # Else the cache would keep the new pixels under the old content's key.
    if digest(stored) != expected:
        raise InputError(f"{name} changed while it was being read. Run it again.")
    return decode(stored, size, channels, name, white_level, framing)
