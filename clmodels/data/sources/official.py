"""The sets' official files, as torchvision lays them out under `data`.

torchvision gives the addresses and most checksums. The readers are ours, because its own load
and check every file on each use, and need the packed ones unpacked into a folder they can write.
"""

import gzip
import hashlib
import pickle
import tarfile
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple, cast

import numpy as np

from clmodels.data.cache import cached, checksum, stamp
from clmodels.data.catalogue import SETS
from clmodels.data.pixels import Pixels, Stored
from clmodels.data.sampling import Indices
from clmodels.data.split_images import NO_LABEL, Labels, SplitImages
from clmodels.errors import InputError

_GZIP_MAGIC = b"\x1f\x8b"
_DAMAGE = (gzip.BadGzipFile, zlib.error, EOFError, tarfile.TarError)


class Download(NamedTuple):
    """A file that a set's makers publish. `path` is its place under `data`."""

    path: str
    md5: str
    urls: tuple[str, ...]

    @property
    def is_archive(self) -> bool:
        return self.path.endswith(".tar.gz")


class Published(NamedTuple):
    """A set's downloads, and the checksum of each file once it is unpacked, by its name."""

    downloads: list[Download]
    md5: dict[str, str]


class Layout(NamedTuple):
    """Where a set's files lie, and how one split's are read."""

    torchvision_class: str
    folder: str
    files: dict[str, tuple[str, ...]]
    read: Callable[[tuple[Path, ...]], tuple[Pixels, Indices]]


def _unpacked(path: Path) -> IO[bytes]:
    """The name is no guide: a browser may unpack a file and keep its ending."""
    with path.open("rb") as file:
        packed = file.read(2) == _GZIP_MAGIC and "-ubyte" in path.name
    return cast(IO[bytes], gzip.open(path)) if packed else path.open("rb")


def _read_idx(path: Path) -> Pixels:
    """An array of bytes in MNIST's format."""
    with _unpacked(path) as file:
        raw = file.read()
    start = 4 + 4 * raw[3]
    shape = [int.from_bytes(raw[at : at + 4]) for at in range(4, start, 4)]
    return np.frombuffer(raw, np.uint8, offset=start).reshape(shape)


def _read_mnist(files: tuple[Path, ...]) -> tuple[Pixels, Indices]:
    images, labels = map(_read_idx, files)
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
# torchvision has checksums only of the packed files, and these change with the packing program.
IDX_MD5 = {
    "fashion_mnist": {
        "train-images-idx3-ubyte": "f4a8712d7a061bf5bd6d2ca38dc4d50a",
        "train-labels-idx1-ubyte": "9018921c3c673c538a1fc5bad174d6f9",
        "t10k-images-idx3-ubyte": "8181f5470baa50b63fa0f6fddb340f0a",
        "t10k-labels-idx1-ubyte": "15d484375f8d13e6eb1aabb0c3f46965",
    },
    "kmnist": {
        "train-images-idx3-ubyte": "92be26ec9822e900ac425d0a0aa84ced",
        "train-labels-idx1-ubyte": "949e75301f8813e0dc5800dcc320fc52",
        "t10k-images-idx3-ubyte": "bf305b8cd328700fbc17f5acbc2856d2",
        "t10k-labels-idx1-ubyte": "9f55f451c0988b028eccdf7d5cc265ab",
    },
    "mnist": {
        "train-images-idx3-ubyte": "6bbc9ace898e44ae57da46a324031adb",
        "train-labels-idx1-ubyte": "a25bea736e30d166cdddb491f175f624",
        "t10k-images-idx3-ubyte": "2646ac647ad5339dbf082846283269ea",
        "t10k-labels-idx1-ubyte": "27ae3e4e09519cfbb04c329615203637",
    },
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
    if layout.read is _read_mnist:
        downloads = [
            Download(f"{layout.folder}/{file}", md5, tuple(url + file for url in known.mirrors))
            for file, md5 in known.resources
        ]
        unpacked = IDX_MD5[name]
    elif layout.read is _read_svhn:
        listed = (known.split_list[split] for split in layout.files)
        downloads = [Download(file, md5, (url,)) for url, file, md5 in listed]
        unpacked = {item.path: item.md5 for item in downloads}
    else:
        downloads = [Download(known.filename, known.tgz_md5, (known.url,))]
        unpacked = dict(known.train_list + known.test_list)
    return Published(downloads, unpacked)


def on_disk(path: Path) -> Path | None:
    """`path`, or its packed form where an IDX file was not unpacked."""
    forms = [path, path.with_suffix(".gz")] if path.name.endswith("-ubyte") else [path]
    return next((form for form in forms if form.is_file()), None)


def find(name: str, split: str, data: Path) -> tuple[Path, ...]:
    """A split's files, or none if any of them is missing."""
    layout = LAYOUTS[name]
    found = [on_disk(data / layout.folder / file) for file in layout.files[split]]
    return () if None in found else tuple(file for file in found if file)


def _md5(file: IO[bytes]) -> str:
    state = hashlib.md5(usedforsecurity=False)
    while piece := file.read(2**20):
        state.update(piece)
    return state.hexdigest()


def _content_md5(path: Path) -> str | None:
    """None if the packing is damaged."""
    with suppress(*_DAMAGE), _unpacked(path) as file:
        return _md5(file)
    return None


def check_official(path: Path, md5: str) -> None:
    """Refuse a file whose content is not what its makers published."""
    if (found := _content_md5(path)) != md5:
        cause = f"the MD5 of its content is {found}, not {md5}" if found else "it can't be unpacked"
        raise InputError(
            f"{path} is incomplete, or not the official file: {cause}. "
            "Replace it, or delete it to download it again."
        )


def has_official_content(name: str, item: Download, path: Path) -> bool:
    """Whether `path` holds what this download holds, however it was packed."""
    with path.open("rb") as file:
        if _md5(file) == item.md5:
            return True
    md5, folder = published(name).md5, Path(LAYOUTS[name].folder)
    if not item.is_archive:
        return _content_md5(path) == md5[Path(item.path).name.removesuffix(".gz")]
    wanted = {folder / file: md5[file] for files in LAYOUTS[name].files.values() for file in files}
    with suppress(*_DAMAGE), tarfile.open(path, "r|*") as members:
        return wanted == {
            Path(member.name): _md5(content)
            for member in members
            if Path(member.name) in wanted and (content := members.extractfile(member))
        }
    return False


class OfficialImages(SplitImages):
    """One split. Its files are opened only for what the cache lacks."""

    def __init__(self, name: str, split: str, data: Path) -> None:
        self._name, self._files = name, find(name, split, data)
        numbers = cached(("official labels", name, stamp(self._files)), lambda: self._content[1])
        classes = () if split == "unlabelled" else SETS[name]
        super().__init__(Labels.from_numbers(numbers, classes, str(self._files[-1])))

    @cached_property
    def _content(self) -> tuple[Pixels, Indices]:
        try:
            cached(("official", self._name, stamp(self._files)), self._check)
            return LAYOUTS[self._name].read(self._files)
        except OSError as error:
            raise InputError(f"Can't read {self._name}: {error}. Check the file.") from None

    def _check(self) -> Pixels:
        """Returns a token, which the cache keeps as the sign that these files have passed."""
        md5 = published(self._name).md5
        for file in self._files:
            check_official(file, md5[file.name.removesuffix(".gz")])
        return np.ones(1, dtype=np.uint8)

    def read(self, rows: Indices) -> Iterator[Stored]:
        return (np.ascontiguousarray(self._content[0][row]) for row in rows)

    def describe(self, row: int) -> str:
        return f"image {row} of {self._files[0]}"

    def stamp(self, rows: Indices) -> str | None:
        return (files := stamp(self._files)) and checksum(self._name, files)
