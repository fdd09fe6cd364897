"""The built-in sets: those that are downloaded, and those that the user unpacks into `data`."""

from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from clmodels.data.cache import cached
from clmodels.data.catalogue import SETS, UNPACKED_SETS, find_set
from clmodels.data.pixels import Pixels
from clmodels.data.sequence_spec import Reading
from clmodels.data.source import Source
from clmodels.data.sources import official
from clmodels.data.sources.download import obtain
from clmodels.data.sources.own import open_own, source_of
from clmodels.data.sources.parquet import find_shards, read_parquet
from clmodels.data.sources.published_layouts import (
    has_tiny_files,
    read_tiny_imagenet,
    shipped_reader,
)
from clmodels.data.split_images import NO_LABEL, ArrayImages, Labels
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


def open_unpacked(name: str, data: Path, reading: Reading) -> Source:
    known, folder = UNPACKED_SETS[name], _folder(name, data)
    reading = replace(
        reading,
        levels=reading.levels or known.reading.levels,
        test_sessions=reading.test_sessions or known.reading.test_sessions,
    )
    # Also a tidied copy of Tiny ImageNet keeps its makers' order of the classes.
    if reader := (read_tiny_imagenet if has_tiny_files(folder) else shipped_reader(folder)):
        source = source_of(name, reader(folder)._replace(notes=[]), reading)
    else:
        source = open_own(folder, reading, name)
    if len(source.classes) != known.classes:
        raise InputError(
            f"{folder} has {len(source.classes):,} classes, but {name} has {known.classes}. Unpack "
            "it again. To use a part of it, give its path as the `source` in a sequence file."
        )
    counts = [int(np.sum(images.labels.values != NO_LABEL)) for images in source.image_sets]
    expected = [count for count in (known.train, known.test) if count]
    if known.test is None or reading.test_sessions != known.reading.test_sessions:
        counts, expected = [sum(counts)], [sum(expected)]
    if counts != expected:
        found, published = (" + ".join(f"{n:,}" for n in each) for each in (counts, expected))
        source.notes.append(
            f"{folder} has {found} images, but the published {name} has {published}. "
            "Results may not be comparable with published ones."
        )
    return source


def _folder(name: str, data: Path) -> Path:
    """The archive's own folder, or one that is named after the set. It may be in another such."""
    known = UNPACKED_SETS[name]
    named = sorted(path for path in data.glob("*/") if find_set(path.name) == name)
    outer = [data / known.folder, *named]
    for folder in (*(path / known.folder for path in outer), *outer):
        if folder.is_dir():
            return folder
    raise InputError(
        f"The data set {name} is missing, and it is not downloaded for you. Get it from "
        f"{known.address} and unpack it in {data}, so that the folder {data / known.folder} "
        "exists. Or set data= (or CLMODELS_DATA) to a folder that has it."
    )
