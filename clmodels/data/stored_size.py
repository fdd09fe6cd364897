"""The size at which images are held for a pretrained backbone, which enlarges small ones itself."""

import io
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from PIL import Image

from clmodels.data.pixels import FORMATS, Stored
from clmodels.data.source import Source
from clmodels.protocol import Protocol

_SAMPLE = 100


def stored_size(protocol: Protocol, classes: Mapping[Source, list[int]]) -> int:
    """No more than the model takes, nor than a sample of the training images has.

    The sample depends on no seed and no split, so that all runs of a sweep get the same pixels.
    """
    sides = [1]
    for source, indices in classes.items():
        rows = np.sort(source.rows(indices, "train"))
        with suppress(Exception):  # decoding reports a broken image, and names all others too
            for stored in source.train.read(rows[:: len(rows) // _SAMPLE + 1]):
                sides.append(_shorter_side(stored))
    return min(max(sides), protocol.largest_size)


def _shorter_side(stored: Stored) -> int:
    if isinstance(stored, bytes):
        return min(Image.open(io.BytesIO(stored), formats=FORMATS).size)
    return int(min(stored.shape[:2]))
