"""The sets' official files, as torchvision lays them out under `data`.

torchvision gives the addresses and the checksums. The readers are ours, because its own load
and check every file on each use, and need the packed ones unpacked into a folder they can write.
"""

import gzip
import hashlib
import math
import pickle
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clmodels.data.cache import cached, checksum, stamp
from clmodels.data.catalogue import SETS
from clmodels.data.pixels import Pixels, Stored
from clmodels.data.sampling import Indices
from clmodels.data.split_images import NO_LABEL, Labels, SplitImages
from clmodels.errors import InputError


class Download(NamedTuple):
    """A file that a set's makers publish. `path` is its place under `data`."""

    path: str
    md5: str
    urls: tuple[str, ...]


class Published(NamedTuple):
    """A set's downloads, and the checksum of each file that has one, by its name."""

    downloads: list[Download]
    md5: dict[str, str]


class Layout(NamedTuple):
    """Where a set's files lie, and how one split's are read."""

    torchvision_class: str
    folder: str
    files: dict[str, tuple[str, ...]]
    read: Callable[[tuple[Path, ...]], tuple[Pixels, Indices]]


def _read_idx(path: Path) -> Pixels:
    """An array of bytes in MNIST's format, packed or not."""
    raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if raw[:4] in (b"\0\0\x08\x01", b"\0\0\x08\x03"):
        start = 4 + 4 * raw[3]
        shape = [int.from_bytes(raw[at : at + 4]) for at in range(4, start, 4)]
        if len(raw) == start + math.prod(shape):
            return np.frombuffer(raw, np.uint8, offset=start).reshape(shape)
    raise InputError(f"{path} is incomplete or not an IDX file. Delete it to download it again.")


def _read_mnist(files: tuple[Path, ...]) -> tuple[Pixels, Indices]:
    images, labels = map(_read_idx, files)
    if (images.ndim, labels.ndim) != (3, 1) or len(images) != len(labels):
        raise InputError(f"{files[0]} and {files[1]} don't belong together. Replace both.")
    return images[..., None], labels.astype(np.int64)


def _read_cifar(files: tuple[Path, ...]) -> tuple[Pixels, Indices]:
    # The only unpickling of data. `OfficialImages` has checked these files' official checksums.
    with warnings.catch_warnings(action="ignore"):  # they name NumPy's modules of 2009
        batches = [pickle.loads(file.read_bytes(), encoding="latin1") for file in files]
    images = np.concatenate([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32)
    labels = np.concatenate([batch.get("labels") or batch["fine_labels"] for batch in batches])
    return images.transpose(0, 2, 3, 1), labels.astype(np.int64)


def _read_stl10(files: tuple[Path, ...]) -> tuple[Pixels, Indices]:
    # Mapped, since the unlabelled file has 2.6 GiB. It is stored column by column.
    images = np.memmap(files[0], np.uint8, "r").reshape(-1, 3, 96, 96).transpose(0, 3, 2, 1)
    if len(files) == 1:
        return images, np.full(len(images), NO_LABEL, dtype=np.int64)
    return images, np.fromfile(files[1], np.uint8).astype(np.int64) - 1


def _read_svhn(files: tuple[Path, ...]) -> tuple[Pixels, Indices]:
    from scipy.io import loadmat

    content = loadmat(files[0])
    # The digit 0 has the label 10.
    return content["X"].transpose(3, 0, 1, 2), content["y"].ravel().astype(np.int64) % 10


_IDX_FILES: dict[str, tuple[str, ...]] = {
    split: (f"{prefix}-images-idx3-ubyte", f"{prefix}-labels-idx1-ubyte")
    for split, prefix in (("train", "train"), ("test", "t10k"))
}
_CIFAR10_FILES = {"train": tuple(f"data_batch_{n}" for n in range(1, 6)), "test": ("test_batch",)}
_CIFAR100_FILES: dict[str, tuple[str, ...]] = {"train": ("train",), "test": ("test",)}
_STL10_FILES = {
    "train": ("train_X.bin", "train_y.bin"),
    "test": ("test_X.bin", "test_y.bin"),
    "unlabelled": ("unlabeled_X.bin",),
}
_SVHN_FILES: dict[str, tuple[str, ...]] = {
    "train": ("train_32x32.mat",),
    "test": ("test_32x32.mat",),
}
LAYOUTS = {
    "cifar10": Layout("CIFAR10", "cifar-10-batches-py", _CIFAR10_FILES, _read_cifar),
    "cifar100": Layout("CIFAR100", "cifar-100-python", _CIFAR100_FILES, _read_cifar),
    "fashion_mnist": Layout("FashionMNIST", "FashionMNIST/raw", _IDX_FILES, _read_mnist),
    "kmnist": Layout("KMNIST", "KMNIST/raw", _IDX_FILES, _read_mnist),
    "mnist": Layout("MNIST", "MNIST/raw", _IDX_FILES, _read_mnist),
    "stl10": Layout("STL10", "stl10_binary", _STL10_FILES, _read_stl10),
    "svhn": Layout("SVHN", "", _SVHN_FILES, _read_svhn),
}


def published(name: str) -> Published:
    """What torchvision knows of the set. Importing it takes seconds."""
    from torchvision import datasets

    layout = LAYOUTS[name]
    known = getattr(datasets, layout.torchvision_class)
    unpacked = {}
    if layout.read is _read_mnist:
        downloads = [
            Download(f"{layout.folder}/{file}", md5, tuple(url + file for url in known.mirrors))
            for file, md5 in known.resources
        ]
    elif layout.read is _read_svhn:
        listed = (known.split_list[split] for split in layout.files)
        downloads = [Download(file, md5, (url,)) for url, file, md5 in listed]
    else:
        downloads = [Download(known.filename, known.tgz_md5, (known.url,))]
        unpacked = dict(known.train_list + known.test_list)
    return Published(downloads, unpacked | {Path(item.path).name: item.md5 for item in downloads})


def on_disk(path: Path) -> Path | None:
    """`path`, or its packed form where an IDX file was not unpacked."""
    forms = [path, path.with_suffix(".gz")] if path.name.endswith("-ubyte") else [path]
    return next((form for form in forms if form.is_file()), None)


def find(name: str, split: str, data: Path) -> tuple[Path, ...]:
    """A split's files, or none if any of them is missing."""
    layout = LAYOUTS[name]
    found = [on_disk(data / layout.folder / file) for file in layout.files[split]]
    return () if None in found else tuple(file for file in found if file)


def md5_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def check_official(path: Path, md5: str) -> None:
    """Refuse a file that is not the one its makers published."""
    if (found := md5_of(path)) != md5:
        raise InputError(
            f"{path} is not the official file: its MD5 is {found}, not {md5}. "
            "Replace it, or delete it to download it again."
        )


class OfficialImages(SplitImages):
    """One split. Its files are opened only for what the cache lacks."""

    def __init__(self, name: str, split: str, data: Path) -> None:
        self._name, self._files = name, find(name, split, data)
        numbers = cached(("labels", name, stamp(self._files)), lambda: self._content[1])
        classes = () if split == "unlabelled" else SETS[name]
        super().__init__(Labels.from_numbers(numbers, classes, str(self._files[-1])))

    @cached_property
    def _content(self) -> tuple[Pixels, Indices]:
        try:
            # Unpacked IDX files have no official checksum.
            if checked := [file for file in self._files if not file.name.endswith("-ubyte")]:
                cached(("official", self._name, stamp(checked)), lambda: self._check(checked))
            return LAYOUTS[self._name].read(self._files)
        except OSError as error:
            raise InputError(f"Can't read {self._name}: {error}. Check the file.") from None

    def _check(self, files: list[Path]) -> Pixels:
        """Returns a token, which the cache keeps as the sign that these files have passed."""
        md5 = published(self._name).md5
        for file in files:
            check_official(file, md5[file.name])
        return np.ones(1, dtype=np.uint8)

    def read(self, rows: Indices) -> Iterator[Stored]:
        return (np.ascontiguousarray(self._content[0][row]) for row in rows)

    def describe(self, row: int) -> str:
        return f"image {row} of {self._files[0]}"

    def stamp(self, rows: Indices) -> str | None:
        return (files := stamp(self._files)) and checksum(self._name, files)
