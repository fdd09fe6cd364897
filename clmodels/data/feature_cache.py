"""A frozen backbone's features on disk, found by the model's hash and each image's pixels."""

import hashlib
import logging
import uuid
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from clmodels import revisions
from clmodels.data.cache import cache_folder
from clmodels.data.pixels import Pixels
from clmodels.files.atomic import written_whole
from clmodels.protocol import Pretrained

Features = NDArray[np.float32]

log = logging.getLogger(__name__)


def key_of(image: Pixels) -> bytes:
    return hashlib.sha256(repr(image.shape).encode() + image.tobytes()).digest()[:16]


class FeatureCache:
    """Files are only ever added, each under a new name, so any number of sweeps may share it."""

    def __init__(self, model: Pretrained) -> None:
        readout = "" if model.readout == "usual" else f"-{model.readout}-{revisions.READOUT}"
        self.folder = cache_folder() / "features" / f"{model.hash}-{revisions.PRETRAINED}{readout}"
        self._width = model.width
        self._warned = False

    def read(self) -> Iterator[tuple[list[bytes], Features]]:
        """File by file, in one order, so that an image that is there twice gives one result."""
        for path in sorted(self.folder.glob("*.npz")):
            # The zip's own CRC tells a damaged file, but the damage can surface as any error.
            with suppress(Exception), np.load(path) as file:
                keys, features = file["keys"], file["features"]
                if features.shape == (len(keys), self._width):
                    yield [key.tobytes() for key in keys], features

    def add(self, keys: list[bytes], features: Features) -> None:
        rows = np.frombuffer(b"".join(keys), np.uint8).reshape(len(keys), -1)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with written_whole(self.folder / f"{uuid.uuid4().hex}.npz") as file:
                np.savez(file, keys=rows, features=features)
        except OSError as error:
            if not self._warned:
                log.warning(
                    "The features can't be saved, so they will be computed again next time (%s). "
                    "Make room, or set CLMODELS_CACHE to another folder.",
                    error,
                )
            self._warned = True
