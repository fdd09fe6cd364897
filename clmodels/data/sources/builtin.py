"""The built-in sets: from Parquet, else from torchvision's layout, else downloaded."""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import numpy as np

from clmodels.data.cache import cached
from clmodels.data.catalogue import SETS
from clmodels.data.pixels import Pixels
from clmodels.data.source import Source
from clmodels.data.sources import official
from clmodels.data.sources.download import obtain
from clmodels.data.sources.parquet import find_shards, read_parquet
from clmodels.data.split_images import ArrayImages, Labels
from clmodels.data.values import ValueRange
from clmodels.errors import InputError


def open_set(name: str, data: Path) -> Source:
    """The set of this name. Where it is missing it is never replaced by other images."""
    if name == "digits":
        return _digits()
    shards = find_shards(data / name)
    if "train" in shards and "test" in shards:
        used = {split: shards[split] for split in ("train", "test")}
        image_sets = read_parquet(used, SETS[name]).image_sets
        files = (*shards["train"], *shards["test"])
        for split, split_images in image_sets.items():
            if split_images.labels.classes != SETS[name]:
                raise InputError(
                    f"{shards[split][0]} needs a column `label` with the official class numbers."
                )
    else:
        obtain(name, ("train", "test"), data)
        image_sets = {
            split: official.OfficialImages(name, split, data) for split in ("train", "test")
        }
        files = (*official.find(name, "train", data), *official.find(name, "test", data))
    return Source(name, image_sets["train"], image_sets["test"], built_in=True, files=files)


def open_unlabelled_stl10(data: Path, labelled: Callable[[], Source]) -> Source:
    """STL-10's unlabelled split or, from a Parquet copy that has none, its training images."""
    shards = find_shards(data / "stl10")
    if "unlabelled" in shards:
        split_images = read_parquet({"train": shards["unlabelled"]}).image_sets["train"]
        split_images.labels = Labels.from_names([None] * len(split_images))
        return Source("stl10", split_images, built_in=True, files=tuple(shards["unlabelled"]))
    if {"train", "test"} <= shards.keys() and not official.find("stl10", "unlabelled", data):
        source = labelled()
        note = (
            f"{data / 'stl10'} has no unlabelled split, so STL-10's {len(source.train):,} "
            "training images are used instead, without their labels."
        )
        return Source("stl10", source.train, source.test, [note], True, source.files)
    obtain("stl10", ("unlabelled",), data)
    files = official.find("stl10", "unlabelled", data)
    split_images = official.OfficialImages("stl10", "unlabelled", data)
    return Source("stl10", split_images, built_in=True, files=files)


def _digits() -> Source:
    # Through the cache, because importing scikit-learn takes longer than all the rest.
    table = cached(("digits", version("scikit-learn")), _digits_table)
    images = ValueRange(0, 16, of_bytes=True).to_bytes(table[:, :-1].reshape(-1, 8, 8, 1))
    labels = Labels.from_numbers(table[:, -1].astype(np.int64), SETS["digits"], "digits")
    return Source("digits", ArrayImages(images, labels, "digits"), built_in=True)


def _digits_table() -> Pixels:
    from sklearn.datasets import load_digits

    return np.column_stack(load_digits(return_X_y=True)).astype(np.uint8)
