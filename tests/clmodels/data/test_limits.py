"""Beyond a limit, input is refused before the work that it would cause."""

import itertools
import os
import struct
import zlib

import numpy as np
import pytest

from clmodels import InputError
from clmodels.data import limits, sequence_from_datasets, split_images
from tests.clmodels.data.samples import TINY, encoded, noise, prepare, sequence_of, write


@pytest.fixture
def one_mebibyte(monkeypatch):
    monkeypatch.setattr(limits, "memory_for_images", lambda: 2**20)


@pytest.mark.parametrize("side", [11_000, 60_000])
def test_pixels_an_image(pets, side):
    # The header alone claims the size: had it been decoded, the image would be called broken.
    png = encoded(noise("small"))
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    write(pets / "train/ant/3.png", png[:12] + header + zlib.crc32(header).to_bytes(4) + png[33:])
    with pytest.raises(InputError, match=r"3\.png has more than the limit of 120,000,000 pixels"):
        prepare(pets.parent)


def test_bytes_an_image(pets):
    os.truncate(pets / "train/ant/3.png", 2**30 + 1)
    with pytest.raises(InputError, match=r"3\.png is larger than the limit of 1 GiB"):
        prepare(pets.parent)


def test_bytes_a_csv(tmp_path):
    os.truncate(write(tmp_path / "list.csv", "path,label\n"), 2**28 + 1)
    with pytest.raises(InputError, match=r"list\.csv is larger than the limit of 256 MiB"):
        prepare(tmp_path, "list.csv")


def test_tasks(tmp_path):
    def listing(count, task):
        return sequence_of(tmp_path, f"source: digits\ntasks: [{', '.join([task] * count)}]")

    assert len(listing(1000, "[0, 1]")) == 1000
    for count, task in ((1001, "[0, 1]"), (201, "{classes_per_task: 2}")):
        with pytest.raises(InputError, match="more than the limit of 1,000"):
            listing(count, task)


def test_images_that_would_not_fit_are_not_read(pets, monkeypatch, one_mebibyte):
    monkeypatch.delattr(split_images, "_content_of")  # so that reading an image would fail
    with pytest.raises(InputError, match=r"80 images of 128x128x3 .*Reduce protocol\.image_size"):
        prepare(pets.parent, protocol=TINY.replace(image_size=128))


def test_images_count_for_each_task_that_repeats_them(pets, one_mebibyte):
    sequence = sequence_of(pets.parent, f"source: pets\ntasks: [{'[ant, bee], ' * 300}]")
    with pytest.raises(InputError, match="6,000 images of 8x8x3"):
        sequence.prepare(TINY, [0])


def test_an_archive_that_would_not_fit_once_unpacked(tmp_path, one_mebibyte):
    np.savez_compressed(tmp_path / "a.npz", x=np.zeros((400, 64, 64), np.uint8), y=np.zeros(400))
    with pytest.raises(InputError, match=r"The arrays in .*a\.npz would take"):
        prepare(tmp_path, "a.npz")


def test_a_dataset_without_end(one_mebibyte):
    with pytest.raises(InputError, match="would take"):
        sequence_from_datasets(itertools.repeat((noise("again"), 0)))
