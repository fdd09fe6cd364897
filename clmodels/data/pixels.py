"""From an image as it is stored to bytes of one size."""

import io
import re
import sys
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from clmodels.data.limits import MOST_PIXELS
from clmodels.errors import InputError
from clmodels.pretrained.framing import framed
from clmodels.protocol import Framing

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
    """One image can't be used. `broken.py` turns this into a list of all such images."""


def decode(
    stored: Stored,
    size: int,
    channels: int,
    name: str,
    white_level: float | None = None,
    framing: Framing | None = None,
) -> Pixels:
    """The image, upright and squeezed to `size` squared. Grey keeps one channel, to broadcast.

    With a pretrained model's `framing`, it is made square in that way.
    """
    try:
        if isinstance(stored, bytes):
            image: Image.Image = Image.open(io.BytesIO(stored), formats=FORMATS)
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            # A large JPEG is decoded at a fraction of its size, which is several times faster.
            image.draft(None, (8 * size, 8 * size))
            low_bytes = _low_bytes(stored) if white_level else None
            ImageOps.exif_transpose(image, in_place=True)
            if white_level:
                image = _with_white_at(white_level, image, low_bytes, name)
        else:
            image = Image.fromarray(stored[..., 0] if stored.shape[2] == 1 else stored)
        image = flatten(image, name)
        image = image.convert("L") if channels == 1 else image
        if framing:
            image = framed(image, size, framing)
        else:
            image = image.resize((size, size), Image.Resampling.BILINEAR)
    except InputError as error:
        raise BrokenImage(str(error)) from None
    except Image.DecompressionBombError:
        raise BrokenImage(f"{name} has more than the limit of {MOST_PIXELS:,} pixels.") from None
    except Exception as error:  # Pillow's parsers raise all kinds on damaged files
        known = not isinstance(error, UnidentifiedImageError)
        cause = error if known else f"its format is not one of {', '.join(FORMATS)}"
        raise BrokenImage(f"{name} is a broken image ({cause}).") from None
    return np.asarray(image).reshape(size, size, -1)


def encoded(stored: Stored) -> bytes:
    """As an image file's content, without loss."""
    if isinstance(stored, bytes):
        return stored
    Image.fromarray(stored[..., 0] if stored.shape[2] == 1 else stored).save(
        file := io.BytesIO(), "PNG", compress_level=1
    )
    return file.getvalue()


def _low_bytes(stored: bytes) -> Image.Image | None:
    """Of 16-bit colour Pillow keeps each high byte. Told the wrong byte order, it keeps the low."""
    image: Any = Image.open(io.BytesIO(stored), formats=FORMATS)
    tiles = []
    for tile in image.tile:
        raw_mode, *rest = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        if not re.fullmatch("RGB[AX]?;16[BLN]", str(raw_mode)):
            return None
        big_end = raw_mode[-1] == "B" or (raw_mode[-1] == "N" and sys.byteorder == "big")
        swapped = raw_mode[:-1] + ("L" if big_end else "B")
        tiles.append(tile._replace(args=(swapped, *rest) if rest else swapped))
    image.tile = tiles
    return ImageOps.exif_transpose(image) if tiles else None


def _with_white_at(
    level: float, image: Image.Image, low_bytes: Image.Image | None, name: str
) -> Image.Image:
    if low_bytes is None and not image.mode.startswith(("I", "F")):
        image = flatten(image, name)
    values = np.asarray(image)
    if low_bytes is not None:
        values = (values.astype(np.uint16) << 8 | np.asarray(low_bytes))[..., :3]
    return Image.fromarray(ValueRange.of([values], name, level).to_bytes(values))


def flatten(image: Image.Image, name: str) -> Image.Image:
    """An image of any mode as 8-bit grey or RGB. What is transparent becomes white."""
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips deep images at 255, which leaves them white.
        values = np.asarray(image)
        # A dark 16-bit file must not be taken for an 8-bit one, and come out bright.
        sixteen_bit = image.mode.startswith("I;16") or (image.format, image.mode) == ("PPM", "I")
        value_range = ValueRange(0, 65535) if sixteen_bit else ValueRange.of([values], name)
        return Image.fromarray(value_range.to_bytes(values))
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


@dataclass(frozen=True)
class ValueRange:
    """The values that stand for black and for white."""

    black: float
    white: float
    stretched: bool = False

    @classmethod
    def of(cls, arrays: list[NDArray[Any]], name: str, white_level: float | None = None) -> Self:
        """Up to `white_level`, else the usual range that holds all values, else just their own."""
        if all(array.dtype == np.uint8 for array in arrays):
            return cls(0, min(white_level or 255, 255))
        if any(array.dtype.kind not in "biuf" for array in arrays):
            raise InputError(f"{name} has pixels that are not numbers. Use integers or floats.")
        extremes = np.array([(a.min(), a.max()) for a in arrays if a.size] or [(0, 0)], dtype=float)
        if not np.isfinite(extremes).all():
            raise InputError(f"{name} has pixels that are NaN or infinite. Replace them.")
        if white_level:
            return cls(0, white_level)
        low, high = float(extremes.min()), float(extremes.max())
        whole = all(array.dtype.kind != "f" for array in arrays)
        slack = 1e-3  # for rounding
        if low >= -slack and high <= 1 + slack:
            return cls(0, 1)
        if low >= -slack and (whole or high >= 8) and high <= 255 + slack:
            return cls(0, 255)
        if low >= 0 and whole and high <= 65535:
            return cls(0, 65535)
        if low >= -1 - slack and high <= 1 + slack:
            return cls(-1, 1)
        return cls(low, high if high > low else low + 1, stretched=True)

    def to_bytes(self, values: NDArray[Any]) -> Pixels:
        """`values` from 0 to 255."""
        if values.dtype == np.uint8 and (self.black, self.white) == (0, 255):
            return values
        if self.white == 65535 and not self.stretched:
            deep = values.clip(0, 65535).astype(np.uint16) if values.dtype != np.uint16 else values
            return np.asarray(deep >> 8, np.uint8)  # as Pillow reads 16-bit colour
        scaled = (values.astype(np.float32) - self.black) * (255 / (self.white - self.black))
        result: Pixels = scaled.round().clip(0, 255).astype(np.uint8)
        return result

    def notes(self, name: str) -> list[str]:
        """A warning, where the range was a guess."""
        if not self.stretched:
            return []
        return [
            f"{name} has pixels from {self.black:.4g} to {self.white:.4g}, which were taken as "
            "black and white. To avoid this guess, give values from 0 to 1, without normalisation."
        ]
