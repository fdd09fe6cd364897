"""Images that a caller holds, such as paths, PIL images or arrays, as a network's bytes."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from clmodels.data.pixels import Pixels, Stored, ValueRange, channels_last, decode, flatten
from clmodels.data.sources.datasets import as_array
from clmodels.errors import InputError
from clmodels.protocol import Framing


def pixels_of(images: Any, size: int, channels: int, framing: Framing | None = None) -> Pixels:
    """Images × size × size × channels. Arrays share one range of values, as a data set's do."""
    items = _listed(images)
    names = [str(item) if _is_path(item) else f"image {at}" for at, item in enumerate(items)]
    arrays = {
        at: channels_last(as_array(item)[None], names[at])[0]
        for at, item in enumerate(items)
        if not (_is_path(item) or isinstance(item, Image.Image))
    }
    values = ValueRange.of(list(arrays.values()), "The array")
    if values.stretched:
        raise InputError(
            f"The images have values from {values.black:.4g} to {values.white:.4g}. Give bytes, or "
            "floats from 0 to 1, without normalisation."
        )
    pixels = np.empty((len(items), size, size, channels), np.uint8)
    for at, (item, name) in enumerate(zip(items, names, strict=True)):
        stored = values.to_bytes(arrays[at]) if at in arrays else _stored(item, name)
        pixels[at] = decode(stored, size, channels, name, framing=framing)
    return pixels


def _listed(images: Any) -> list[Any]:
    shape = tuple(getattr(images, "shape", ()))
    if _is_path(images) or isinstance(images, Image.Image) or len(shape) == 2:
        return [images]
    if len(shape) == 3 and (shape[0] in (3, 4) or shape[2] in (1, 3, 4)):
        raise InputError(
            f"An array of the shape {shape} may be one image or several grey ones. "
            "Give a list: [array] for one image, or list(array) for several."
        )
    return list(images)


def _is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)


def _stored(item: Any, name: str) -> Stored:
    if isinstance(item, Image.Image):
        return np.atleast_3d(np.asarray(flatten(ImageOps.exif_transpose(item), name)))
    try:
        return Path(item).expanduser().read_bytes()
    except OSError as error:
        raise InputError(f"Can't read the image {name}: {error.strerror}.") from None
