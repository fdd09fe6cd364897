"""12-bit images in 16-bit files."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from clmodels.data import load_sequence
from clmodels.data.packing import pack_sequence
from clmodels.data.preprocessing import Preprocessing, new_images
from clmodels.data.values import ValueRange
from tests.clmodels.data.samples import (
    BOTH,
    SIDE,
    TINY,
    arrays,
    content,
    encoded,
    prepare,
    samples,
    write,
    write_folder,
)

GREY = [(pixels[..., 0], name) for pixels, name in samples()]


def decode(stored, size, channels):
    return Preprocessing(size, channels, values=ValueRange(0, 4095)).apply(stored, "")


def twelve_bit(pixels):
    return np.rint(pixels * (4095 / 255)).astype(np.uint16)


def colour_png(values):
    """Pillow can't write 16-bit colour."""

    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    head = struct.pack(">IIBBBBB", SIDE, SIDE, 16, 6 if values.shape[2] == 4 else 2, 0, 0, 0)
    chunks = chunk(b"IHDR", head) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_every_grey_is_kept(format):
    greys = np.arange(256, dtype=np.uint8).reshape(16, 16)
    assert np.array_equal(decode(encoded(twelve_bit(greys), format), 16, 1)[..., 0], greys)


def test_every_colour_is_kept_and_eight_bit_files_stay_as_they_are():
    pixels, _ = samples()[0]
    assert np.array_equal(decode(colour_png(twelve_bit(pixels)), SIDE, 3), pixels)
    assert np.array_equal(decode(encoded(pixels), SIDE, 3), pixels)


def test_an_opened_image_gives_what_its_file_gives():
    pixels, _ = samples()[0]
    way = Preprocessing(SIDE, 3, values=ValueRange(0, 4095))
    for file in colour_png(twelve_bit(pixels)), encoded(pixels.repeat(30, 0).repeat(30, 1), "JPEG"):
        opened = Image.open(io.BytesIO(file))
        assert np.array_equal([*new_images([opened, opened], [way])], [way.apply(file, "")] * 2)
        assert np.array_equal(opened, Image.open(io.BytesIO(file)))


def test_transparency_is_the_same_in_sixteen_bits_as_in_eight():
    pixels = np.dstack([samples()[0][0], GREY[1][0]])
    deep, way = colour_png(pixels.astype(np.uint16) * 257), Preprocessing(SIDE, 3)
    assert np.array_equal(way.apply(deep, ""), way.apply(encoded(pixels), ""))


@pytest.mark.parametrize("source", ["deep", "deep.npz"])
def test_twelve_bits_are_found_and_the_key_gives_the_same(tmp_path, source, empty_cache):
    write_folder(tmp_path / "pets", GREY)
    expected = content(prepare(tmp_path))
    for at, (pixels, name) in enumerate(GREY):
        write(tmp_path / f"deep/{name}/{at}.png", encoded(twelve_bit(pixels)))
    names = [name for _, name in GREY]
    np.savez(tmp_path / "deep.npz", images=twelve_bit(arrays(GREY)[0]), labels=names)

    found = prepare(tmp_path, source)
    assert content(found) == expected
    assert "The range 0 to 4095 is taken as black to white" in found.notes[0]
    assert content(prepare(tmp_path, source, keys="value_range: [0, 65535]")) != expected
    dark = load_sequence(tmp_path / "seq.yaml").fingerprint()
    assert content(prepare(tmp_path, source, keys="white_level: 4095")) == expected
    bright = load_sequence(tmp_path / "seq.yaml").fingerprint()
    assert bright != dark

    seq, _ = pack_sequence(tmp_path / "seq.yaml", None, tmp_path / "packed")
    there = load_sequence(tmp_path / "packed" / seq)
    assert (there.fingerprint(), content(there.prepare(TINY, [0], BOTH))) == (bright, expected)
