"""From an image as it is stored to its values."""

import io
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from clmodels.data.limits import MOST_PIXELS
from clmodels.data.values import Values
from clmodels.errors import InputError

Pixels = NDArray[np.uint8]
# An image file's content, or height, width, channels.
Stored = bytes | Pixels

# Named, because Pillow would hand some other formats, such as EPS, to a program.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
)
_CHANNEL_COUNTS = (1, 3, 4)


class BrokenImage(InputError):
    """One image can't be used. `all_broken` turns this into a list of all such images."""


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Whatever goes wrong inside is the fault of this image."""
    try:
        yield
    except InputError as error:
        raise BrokenImage(str(error)) from None
    except Image.DecompressionBombError:
        raise BrokenImage(f"{name} has more than the limit of {MOST_PIXELS:,} pixels.") from None
    except Exception as error:  # Pillow's parsers raise all kinds on damaged files
        known = not isinstance(error, UnidentifiedImageError)
        cause = error if known else f"its format is not one of {', '.join(FORMATS)}"
        raise BrokenImage(f"{name} is a broken image ({cause}).") from None


def values_of(stored: Stored | Image.Image, least_side: int | None = None) -> Values:
    """The image upright, with its own values. One of 8 bits comes as grey or RGB.

    With `least_side`, a large JPEG is decoded at a fraction of its size, which is much faster.
    """
    if isinstance(stored, np.ndarray):
        return stored
    low_bytes = None
    if isinstance(stored, bytes):
        image: Image.Image = Image.open(io.BytesIO(stored), formats=FORMATS)
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        if least_side:
            image.draft(None, (least_side, least_side))
        low_bytes = _low_bytes(image, stored)
        sixteen_bit = (image.format, image.mode) == ("PPM", "I")
        ImageOps.exif_transpose(image, in_place=True)
    else:
        sixteen_bit = (stored.format, stored.mode) == ("PPM", "I")
        image = ImageOps.exif_transpose(stored)
    if low_bytes is not None:
        colours: Values = np.asarray(image).astype(np.uint16) << 8 | np.asarray(low_bytes)
        return colours if (colours[..., 3:] < 65535).any() else colours[..., :3]
    if sixteen_bit or image.mode.startswith("I;16"):
        return np.asarray(image).astype(np.uint16)[..., None]
    return np.atleast_3d(np.asarray(image if image.mode in ("I", "F") else _flatten(image)))


def unread_file(image: Image.Image) -> bytes | None:
    """Of an image that is only opened. Pillow alone would drop the low bytes of 16-bit colour."""
    file = getattr(image, "fp", None)
    if not file or not getattr(image, "tile", None) or image.format not in FORMATS or image.tell():
        return None
    file.seek(0)
    return bytes(file.read())


def picture_of(pixels: Pixels) -> Image.Image:
    """As grey or RGB."""
    return _flatten(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))


def encoded(stored: Stored) -> bytes:
    """As an image file's content, without loss."""
    if isinstance(stored, bytes):
        return stored
    Image.fromarray(stored[..., 0] if stored.shape[2] == 1 else stored).save(
        file := io.BytesIO(), "PNG", compress_level=1
    )
    return file.getvalue()


def _low_bytes(opened: Any, stored: bytes) -> Image.Image | None:
    """Of 16-bit colour Pillow keeps each high byte. Told the wrong byte order, it keeps the low."""
    tiles = []
    for tile in opened.tile:
        raw_mode, *rest = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        if not re.fullmatch("RGB[AX]?;16[BLN]", str(raw_mode)):
            return None
        big_end = raw_mode[-1] == "B" or (raw_mode[-1] == "N" and sys.byteorder == "big")
        swapped = raw_mode[:-1] + ("L" if big_end else "B")
        tiles.append(tile._replace(args=(swapped, *rest) if rest else swapped))
    if not tiles:
        return None
    image: Any = Image.open(io.BytesIO(stored), formats=FORMATS)
    image.tile = tiles
    return ImageOps.exif_transpose(image)


def _flatten(image: Image.Image) -> Image.Image:
    """An image of up to 8 bits as grey or RGB. What is transparent becomes white."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode in ("L", "RGB"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")


def channels_last(batch: NDArray[Any], name: str) -> NDArray[Any]:
    """A batch of images in either channel order, or with none, as N, height, width, channels."""
    shape = batch.shape[1:]
    if len(shape) == 2 and all(shape):
        return batch[..., None]
    if len(shape) == 3 and all(shape):
        first, last = shape[0] in _CHANNEL_COUNTS, shape[2] in _CHANNEL_COUNTS
        if first != last:
            return batch if last else batch.transpose(0, 2, 3, 1)
    raise InputError(
        f"Can't tell the channels of {name}: its images have the shape {shape}. Use (height, "
        "width), (height, width, channels) or (channels, height, width), with 1, 3 or 4 channels "
        "and a height and width of at least 5."
    )
