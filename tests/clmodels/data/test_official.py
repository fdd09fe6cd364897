"""The readers of the sets' official files."""

import gzip
import io
import pickle

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from clmodels import InputError
from clmodels.data import load_sequence
from clmodels.data.catalogue import SETS
from clmodels.data.sources import official
from tests.clmodels.data.official_files import WRITERS, write_official
from tests.clmodels.data.samples import (
    BOTH,
    TINY,
    Trap,
    as_set,
    content,
    samples,
    sequence_of,
    splits_of,
    write,
    write_parquet,
)


@pytest.mark.parametrize("name", WRITERS)
def test_images_and_labels_are_what_torchvision_reads(tmp_path, monkeypatch, name):
    data, known = tmp_path / "data", WRITERS[name][0]
    write_official(name, data, monkeypatch)
    sequence = sequence_of(tmp_path, f"tasks: [{{source: {name}}}]", data)
    (task,) = sequence.prepare(TINY.replace(image_size=32), [0], BOTH).tasks(0)
    for split, parts in {"train": ("train", "validation"), "test": ("test",)}.items():
        theirs = known(data, split if name in ("stl10", "svhn") else split == "train")
        expected = {
            (image.resize((32, 32), Image.Resampling.BILINEAR).convert("RGB").tobytes(), label)
            for image, label in theirs
        }
        assert expected == {
            (pixels.tobytes(), target)
            for images in map(splits_of(task).get, parts)
            for pixels, target in zip(images.pixels, images.targets, strict=True)
        }


@pytest.mark.parametrize("name", ["kmnist", "fashion_mnist"])
def test_class_names_are_torchvision_s(name):
    assert list(SETS[name]) == WRITERS[name][0].classes


@pytest.mark.parametrize("gone", ["*.gz", "*-ubyte"])
def test_idx_files_serve_packed_or_not(tmp_path, monkeypatch, gone):
    write_official("kmnist", tmp_path, monkeypatch)
    expected = content(load_sequence("k-2", tmp_path).prepare(TINY, [0], BOTH))
    for file in list(tmp_path.rglob(gone)):
        file.unlink()
    assert content(load_sequence("k-2", tmp_path).prepare(TINY, [0], BOTH)) == expected


@pytest.mark.parametrize("ending", ["", ".gz"])
@pytest.mark.parametrize("pack", [bytes, lambda raw: gzip.compress(raw, 1, mtime=1)])
def test_the_content_counts_and_not_its_packing(tmp_path, monkeypatch, ending, pack):
    files = write_official("kmnist", tmp_path, monkeypatch)
    expected = load_sequence("k-2", tmp_path).fingerprint()
    for file in files:
        raw = file.with_suffix("").read_bytes()
        file.with_suffix("").unlink()
        write(file.with_suffix(ending), pack(raw))
    assert load_sequence("k-2", tmp_path).fingerprint() == expected
    write(file.with_suffix(ending), pack(raw[:-1] + bytes([raw[-1] ^ 1])))
    with pytest.raises(InputError, match=f"{file.stem}{ending} is .* not the official file"):
        load_sequence("k-2", tmp_path)


def test_parquet_goes_before_torchvision_s_layout(tmp_path, monkeypatch):
    write_official("mnist", tmp_path, monkeypatch)
    digits = SETS["mnist"]
    for split in ("train", "test"):
        write_parquet(tmp_path / f"mnist/{split}.parquet", samples(split, digits, 2), digits)
    train = load_sequence("mnist-2", tmp_path).prepare(TINY, [0]).tasks(0)[0].train
    assert as_set(train.pixels) < as_set(pixels for pixels, _ in samples("train", digits, 2))


@pytest.mark.parametrize("ending", ["", ".gz"])
def test_a_cut_idx_file_is_named(tmp_path, monkeypatch, ending):
    write_official("kmnist", tmp_path, monkeypatch)
    file = tmp_path / "KMNIST/raw/train-images-idx3-ubyte"
    write(file, file.with_suffix(ending).read_bytes()[:-1])
    with pytest.raises(InputError, match="train-images-idx3-ubyte is incomplete"):
        load_sequence("k-2", tmp_path)


def test_only_a_batch_with_the_official_checksum_is_unpickled(tmp_path, monkeypatch, empty_cache):
    write_official("cifar10", tmp_path, monkeypatch)
    load_sequence("c10-2", tmp_path).prepare(TINY, [0])
    write(tmp_path / "cifar-10-batches-py/data_batch_2", pickle.dumps(Trap(tmp_path / "sign")))
    with pytest.raises(InputError, match=r"data_batch_2 is .* not the official file"):
        load_sequence("c10-2", tmp_path)
    assert not (tmp_path / "sign").exists()


def test_a_second_load_opens_no_official_file(tmp_path, monkeypatch, empty_cache):
    write_official("cifar10", tmp_path, monkeypatch)
    first = content(load_sequence("c10-2", tmp_path).prepare(TINY, [0]))
    monkeypatch.delattr(official.OfficialImages, "_content")
    assert content(load_sequence("c10-2", tmp_path).prepare(TINY, [0])) == first


@pytest.mark.parametrize("name", ["mnist", "kmnist"])
def test_the_real_idx_files_hold_the_parquet_copy_s_images(real_data, originals, name):
    split_images = official.OfficialImages(name, "test", originals)  # checks the official checksums
    images = list(split_images.read(np.arange(len(split_images))))
    assert len(images) == 10_000
    for row in pq.read_table(real_data / name / "test.parquet")[:300].to_pylist():
        at = int(row["image"]["path"].removeprefix("test_").removesuffix(".png"))
        assert images[at].tobytes() == Image.open(io.BytesIO(row["image"]["bytes"])).tobytes()
        assert split_images.labels.values[at] == row["label"]


@pytest.mark.parametrize("split", ["train", "test"])
def test_the_real_stl10_labels_are_the_parquet_copy_s(real_data, originals, tmp_path, split):
    file = originals / "stl10_binary" / f"{split}_y.bin"
    official.check_official(file, official.published("stl10").md5[file.name])
    _, labels = official.LAYOUTS["stl10"].read((write(tmp_path / "x", bytes(3 * 96 * 96)), file))
    for row in pq.read_table(real_data / "stl10" / f"{split}.parquet")[:300].to_pylist():
        at = int(row["image"]["path"].removeprefix(f"{split}_").removesuffix(".png"))
        assert labels[at] == row["label"]
