"""Tiny files in the sets' official formats, with torchvision told to expect their checksums."""

import gzip
import hashlib
import pickle
import struct
import tarfile

import numpy as np
from scipy.io import savemat
from torchvision import datasets

from clmodels.data.catalogue import SETS
from clmodels.data.sources import official
from tests.clmodels.data.samples import noise, write


def md5(file):
    return hashlib.md5(file.read_bytes()).hexdigest()


def _labels(count, classes=10):
    return (np.arange(count) * 7 % classes).astype(np.uint8)


def _idx(array):
    return struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


def _mnist(known, root, patch):
    files = []
    for prefix in ("train", "t10k"):
        for kind, array in (
            ("images-idx3", noise(known.__name__, prefix, shape=(30, 28, 28))),
            ("labels-idx1", _labels(30)),
        ):
            path = root / known.__name__ / "raw" / f"{prefix}-{kind}-ubyte"
            write(path, _idx(array))
            files.append(write(path.with_suffix(".gz"), gzip.compress(_idx(array))))
    patch(known, "resources", [(file.name, md5(file)) for file in files])
    (name,) = (name for name, (theirs, _) in WRITERS.items() if theirs is known)
    contents = {file.stem: md5(file.with_suffix("")) for file in files}
    patch(official, "IDX_MD5", official.IDX_MD5 | {name: contents})
    return files


def _archive(known, root, patch, contents):
    folder = root / known.base_folder
    for name, content in contents.items():
        write(folder / name, content)
    for key in ("train_list", "test_list"):
        patch(known, key, [[name, md5(folder / name)] for name, _ in getattr(known, key)])
    with tarfile.open(root / known.filename, "w:gz", compresslevel=1) as archive:
        archive.add(folder, known.base_folder)
    patch(known, "tgz_md5", md5(root / known.filename))
    return [root / known.filename]


def _cifar(known, root, patch):
    names = SETS[known.__name__.lower()]
    key, count = ("labels", 30) if len(names) == 10 else ("fine_labels", 200)
    labels = _labels(count, len(names)).tolist()
    contents = {
        name: pickle.dumps({"data": noise(name, shape=(count, 3072)), key: labels})
        for name, _ in known.train_list + known.test_list
    }
    meta = pickle.dumps({known.meta["key"]: names})
    patch(known, "meta", known.meta | {"md5": hashlib.md5(meta).hexdigest()})
    return _archive(known, root, patch, contents | {known.meta["filename"]: meta})


def _stl10(known, root, patch):
    contents = {
        name: (noise(name, shape=(20, 3 * 96 * 96)) if "X" in name else _labels(20) + 1).tobytes()
        for name, _ in known.train_list + known.test_list
    }
    return _archive(known, root, patch, contents)


def _svhn(known, root, patch):
    root.mkdir(exist_ok=True)
    listed = {}
    for split in ("train", "test"):
        url, name, _ = known.split_list[split]
        savemat(
            root / name, {"X": noise(name, shape=(32, 32, 3, 30)), "y": _labels(30)[:, None] + 1}
        )
        listed[split] = [url, name, md5(root / name)]
    patch(known, "split_list", listed)
    return [root / name for _, name, _ in listed.values()]


WRITERS = {
    "cifar10": (datasets.CIFAR10, _cifar),
    "cifar100": (datasets.CIFAR100, _cifar),
    "fashion_mnist": (datasets.FashionMNIST, _mnist),
    "kmnist": (datasets.KMNIST, _mnist),
    "mnist": (datasets.MNIST, _mnist),
    "stl10": (datasets.STL10, _stl10),
    "svhn": (datasets.SVHN, _svhn),
}


def write_official(name, root, monkeypatch):
    """Fill `root` as torchvision would. Returns the files that it would have downloaded."""
    known, writer = WRITERS[name]
    return writer(known, root, monkeypatch.setattr)
