"""Image files as people have them."""

import io
import os
import random
import shutil
import unicodedata
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

from clmodels import InputError
from clmodels.data.preprocessing import Preprocessing
from clmodels.data.values import UNIT
from tests.clmodels.data.samples import (
    SIDE,
    TINY,
    content,
    encoded,
    noise,
    prepare,
    samples,
    sequence_of,
    write,
    write_folder,
    write_split_folders,
)

COLOUR = noise("colour")
GREY = noise("grey", shape=(SIDE, SIDE))


def read(stored, channels=3):
    return np.broadcast_to(Preprocessing(SIDE, channels).apply(stored, "x"), (SIDE, SIDE, channels))


def with_palette(pixels):
    image = Image.frombytes("P", (SIDE, SIDE), bytes(range(SIDE * SIDE)))
    image.putpalette(pixels.tobytes())
    return image


@pytest.mark.parametrize(
    "stored",
    [
        pytest.param(encoded(with_palette(COLOUR)), id="palette"),
        pytest.param(encoded(with_palette(COLOUR), "GIF"), id="gif"),
        pytest.param(encoded(Image.fromarray(COLOUR).convert("RGBA")), id="alpha"),
        pytest.param(encoded(Image.fromarray(COLOUR).convert("CMYK"), "TIFF"), id="cmyk"),
        pytest.param(encoded(COLOUR, "BMP"), id="bmp"),
        pytest.param(encoded(COLOUR, "WEBP", lossless=True), id="webp"),
        pytest.param(encoded(COLOUR, "PPM"), id="ppm"),
    ],
)
def test_colour_in_any_mode(stored):
    assert (read(stored) == COLOUR).all()


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "stored",
    [
        pytest.param(encoded(GREY), id="grey"),
        pytest.param(encoded(np.dstack([GREY] * 3)), id="as colour"),
        pytest.param(encoded(Image.fromarray(GREY).convert("LA")), id="alpha"),
        pytest.param(encoded(GREY.astype(np.uint16) * 257), id="16-bit"),
        pytest.param(encoded(GREY.astype(np.uint16) * 257, "PPM"), id="16-bit pgm"),
        pytest.param(encoded((GREY.astype(np.uint16) * 257).astype(">u2"), "TIFF"), id="big end"),
    ],
)
def test_grey_in_any_mode(stored, channels):
    assert (read(stored, channels) == GREY[..., None]).all()


@pytest.mark.parametrize("channels", [1, 3])
def test_grey_as_floats(channels):
    stored, way = (
        encoded(GREY.astype(np.float32) / 255, "TIFF"),
        Preprocessing(SIDE, channels, values=UNIT),
    )
    assert (way.apply(stored, "x") == GREY[..., None]).all()


def test_one_bit_is_black_and_white():
    assert (read(encoded(GREY > 127), 1)[..., 0] == 255 * (GREY > 127)).all()


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_a_dark_16_bit_image_stays_dark(format):
    assert read(encoded(GREY.astype(np.uint16), format)).max() == 0


def test_images_that_are_all_dark_get_a_warning(tmp_path):
    write_folder(tmp_path / "pets", [(pixels // 16, name) for pixels, name in samples()])
    assert any("pets: every training image is nearly black" in n for n in prepare(tmp_path).notes)


def test_what_is_transparent_becomes_white():
    hidden = GREY > 127
    stored = encoded(np.dstack([COLOUR, np.where(hidden, 0, 255).astype(np.uint8)]))
    assert (read(stored) == np.where(hidden[..., None], 255, COLOUR)).all()


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation(format, orientation, turns):
    upright = np.kron(GREY, np.ones((32, 64), dtype=np.uint8))
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = encoded(np.rot90(upright, turns), format, exif=exif)
    assert np.abs(read(stored).astype(int) - read(encoded(upright))).max() <= 2


def test_a_large_cmyk_jpeg_keeps_its_colours():
    photo = Image.new("RGB", (1500, 1000), (200, 30, 90)).convert("CMYK")
    assert np.abs(read(encoded(photo, "JPEG")).astype(int) - (200, 30, 90)).max() <= 2


def test_mixed_sizes_small_and_large(tmp_path):
    sizes = [(300, 200), (1, 1), (9, 500), (64, 64), (150, 150)]
    for name, shade in (("ant", 50), ("bee", 200)):
        for at, size in enumerate(sizes):
            write(tmp_path / f"pets/{name}/{at}.bmp", encoded(Image.new("L", size, shade), "BMP"))
    (task,) = prepare(tmp_path).tasks(0)
    assert task.train.pixels.shape == (6, SIDE, SIDE, 3)
    assert (np.array([50, 200])[task.train.targets] == task.train.pixels.T).all()


def test_litter_and_upper_case_change_nothing(pets, clean):
    for folder in (pets, pets / "train", pets / "train/ant"):
        for name in (".DS_Store", "Thumbs.db", "desktop.ini", "._0.png", "Icon\r"):
            write(folder / name, "litter")
        for name in (".ipynb_checkpoints", "__MACOSX", "@eaDir"):
            write(folder / name / "0-checkpoint.png", encoded(noise(name)))
    for file in sorted((pets / "train/bee").iterdir())[::2]:
        file.rename(file.with_suffix(".PNG"))
    (pets / "train").rename(pets / "Training")
    (pets / "test/ant").rename(pets / "test/Ant")
    (pets / "test").rename(pets / "TEST")
    prepared = prepare(pets.parent)
    assert (content(prepared), prepared.notes) == (clean, [])


def test_what_is_left_out_is_said(pets, clean):
    write(pets / "train/ant/photo.heic", "unsupported")
    write(pets / "train/loose.png", encoded(noise("loose")))
    write(pets / "notes/a.txt", "text")
    write_folder(pets / "val", samples("validation"))
    prepared = prepare(pets.parent)
    assert content(prepared) == clean
    for words in ("photo.heic", "no class are left out (1)", "not splits", "validation images are"):
        assert sum(words in note for note in prepared.notes) == 1


def test_val_stands_in_for_a_missing_test_folder(pets, clean):
    (pets / "test").rename(pets / "val")
    prepared = prepare(pets.parent)
    assert content(prepared) == clean
    assert prepared.notes == ["pets: its validation images are used as the test split."]


def test_an_archive_unpacked_into_a_folder_of_its_name(tmp_path, clean):
    write_split_folders(tmp_path / "pets/pets")
    assert content(prepare(tmp_path)) == clean


def test_a_class_may_be_called_train(tmp_path):
    write_folder(tmp_path / "pets", samples(classes=["bus", "train"]))
    assert prepare(tmp_path).summary()[0].classes == ("bus", "train")


def test_accents_as_macos_stores_them(tmp_path):
    write_folder(tmp_path / "pets", samples(classes=["ant", unicodedata.normalize("NFD", "émeu")]))
    sequence = sequence_of(tmp_path, "source: pets\ntasks: [[émeu, ant]]")
    assert sequence.prepare(TINY, [0]).summary()[0].classes == ("émeu", "ant")


def test_numbered_classes_are_in_the_order_of_their_numbers(tmp_path):
    write_folder(tmp_path / "pets", samples(classes=["10", "2", "1", "11"]))
    assert [row.classes for row in prepare(tmp_path).summary()] == [("1", "2"), ("10", "11")]


def test_listing_order_changes_nothing(pets, clean, monkeypatch):
    scandir, chance = os.scandir, random.Random(0)

    @contextmanager
    def shuffled(path):
        with scandir(path) as entries:
            listed = list(entries)
        yield iter(chance.sample(listed, len(listed)))

    monkeypatch.setattr(os, "scandir", shuffled)
    assert content(prepare(pets.parent)) == clean


def test_a_link_in_a_circle_and_a_pipe_are_passed_over(pets, clean):
    (pets / "train/ant/up").symlink_to(pets / "train")
    os.mkfifo(pets / "train/ant/pipe.png")
    assert content(prepare(pets.parent)) == clean


@pytest.mark.parametrize(
    "damaged",
    [b"", b"<html>Not found</html>", encoded(COLOUR)[:120], encoded(COLOUR, "JPEG")[:-40]],
    ids=["empty", "html", "cut png", "cut jpeg"],
)
def test_a_broken_image_is_named(pets, damaged):
    write(pets / "train/bee/13.png", damaged)
    with pytest.raises(InputError, match=r"bee.13\.png is a broken image"):
        prepare(pets.parent)


def test_a_link_to_nowhere_is_named(pets):
    (pets / "train/bee/gone.png").symlink_to(pets / "nowhere")
    with pytest.raises(InputError, match=r"Can't read .*gone\.png"):
        prepare(pets.parent)


def test_postscript_never_reaches_an_interpreter():
    stored = encoded(COLOUR, "EPS")
    assert Image.open(io.BytesIO(stored)).format == "EPS"
    with pytest.raises(InputError, match="is not one of PNG"):
        read(stored)


def test_folders_that_make_no_source_are_explained(pets):
    def refusal(source):
        with pytest.raises(InputError) as error:
            prepare(pets.parent, source)
        return str(error.value)

    (pets.parent / "empty").mkdir()
    assert "empty contains no images" in refusal("empty")
    assert "images of ant have no classes" in refusal("pets/train/ant")
    assert "as a source" in refusal("pets/train/ant/0.png")
    shutil.copytree(pets / "train", pets / "train_extra")
    assert "several folders for one split: test, train, train_extra" in refusal("pets")
