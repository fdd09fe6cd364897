"""What the splits and the preprocessing must know of each image, found in one pass."""

import hashlib
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from clmodels.data.pixels import BrokenImage, Stored, picture_of, reading, values_of
from clmodels.data.values import EXTREMES, Values, extremes_of

FACTS = np.dtype(
    [
        # Equal for images with equal pixels, in whatever format they are saved.
        ("content", "u8"),
        # Height and width. They are 0 if it is broken.
        ("sides", "i4", 2),
        # Whether it has more than 8 bits. Only then are the `extremes` filled in.
        ("deep", "?"),
        ("extremes", EXTREMES),
    ]
)
Facts = NDArray[np.void]
Fact = tuple[int, tuple[int, int], bool, tuple[float, ...]]

_NO_EXTREMES = (0.0,) * len(EXTREMES.descr)


def facts_of(stored: Stored) -> Fact:
    """A broken image is reported only if a run needs it."""
    with suppress(BrokenImage), reading(""):
        values = values_of(stored)
        height, width, channels = values.shape
        deep = values.dtype != np.uint8
        extremes = extremes_of(values[None], "")[0].item() if deep else _NO_EXTREMES
        if channels == 4 and not deep:
            values = np.atleast_3d(np.asarray(picture_of(values)))
        if values.shape[2] == 3 and _is_grey(values[height // 2]) and _is_grey(values):
            values = values[..., :1]
        raw = np.ascontiguousarray(values, np.float32 if deep else np.uint8)
        return _hash(f"{values.shape}".encode(), raw), (height, width), deep, extremes
    return _hash(b"broken", stored), (0, 0), False, _NO_EXTREMES


def _is_grey(values: Values) -> bool:
    return bool((values[..., 1:] == values[..., :1]).all())


def _hash(title: bytes, content: bytes | Values) -> int:
    state = hashlib.sha256(title)
    state.update(content)  # type: ignore[arg-type]
    return int.from_bytes(state.digest()[:8], "little")
