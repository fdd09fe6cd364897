"""The user's own sources: which reader a path needs, and the keys that hold for every reader."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from clmodels.data.broken import skip_broken
from clmodels.data.names import is_litter, some, split_of, words
from clmodels.data.sequence_spec import Reading, SplitPaths
from clmodels.data.source import Found, Source
from clmodels.data.sources.folder_layout import (
    has_split_folders,
    read_folder,
    usual_levels,
    wrapped_in,
)
from clmodels.data.sources.folders import folders_in, split_folders
from clmodels.data.sources.npz import read_npz
from clmodels.data.sources.parquet import find_shards, read_parquet
from clmodels.data.sources.shipped import shipped_reader
from clmodels.data.sources.tables import read_table
from clmodels.data.split_images import ArrayImages, SplitImages
from clmodels.errors import InputError

_TABLES = (".csv", ".tsv", ".txt")
_READERS: dict[str, Callable[[Path, Reading], Found]] = {
    **dict.fromkeys(_TABLES, read_table),
    ".npz": read_npz,
    ".parquet": lambda path, reading: _read_shards({"train": [path]}, path, reading),
}
_TABLE_KEYS = ("columns", "root", "image_shape")
_WORDS_OF_LABEL_FILES = {"label", "labels", "metadata", "annotations", "split"}


def open_own(location: Path | SplitPaths, reading: Reading, name: str = "") -> Source:
    if isinstance(location, SplitPaths):
        found = _read_parts(location._asdict(), reading)
        named = Path(os.path.commonpath([path.resolve() for path in location])).name
    else:
        found = _read(location, reading)
        # The last part of `.` or `..` says nothing, while a link's name is the one that was given.
        path = location.resolve() if location.name == ".." else location
        named = path.name if path.is_dir() else path.stem
    return source_of(name or named or "source", found, reading)


def source_of(name: str, found: Found, reading: Reading) -> Source:
    for split_images in found.image_sets.values():
        if not isinstance(split_images, ArrayImages):  # those are bytes already
            split_images.white_level = reading.white_level
    source = Source.of(name, found)
    if reading.test_sessions:
        source = source.tested_on(reading.test_sessions)
    if reading.skip_broken:
        skip_broken(source)
    return source


def _read(path: Path, reading: Reading) -> Found:
    try:
        if path.is_dir():
            return _read_directory(path, reading)
        if path.suffix.casefold() not in _READERS or not path.is_file():
            raise InputError(
                f"Can't use {path} as a source. Give a folder of images, or a file that ends in "
                f"{some(_READERS)}. Unpack an archive first."
            )
        found = _READERS[path.suffix.casefold()](path, reading)
        found.notes.extend(reading.without_effect(path, "levels"))
        return found
    except OSError as error:
        raise InputError(
            f"Can't read {error.filename or path}: {error.strerror or error}. Check the path."
        ) from None


def _read_directory(folder: Path, reading: Reading) -> Found:
    inner = wrapped_in(folder)
    places = [folder, inner] if inner else [folder]
    for place in () if reading.levels else places:
        if found := _read_by_its_files(place, folder, reading):
            return found
    unused = [] if reading.levels else _unused_tables(folder, places, reading)
    try:
        found = read_folder(folder, reading)
    except InputError as error:
        raise InputError("\n".join([str(error), *unused])) from None
    found.notes.extend(reading.without_effect(folder, *_TABLE_KEYS) + unused)
    return found


def _read_by_its_files(folder: Path, source: Path, reading: Reading) -> Found | None:
    """None unless this folder of the source has files that say what its images are."""
    outermost = folder == source
    if outermost and (shards := find_shards(folder)):
        return _read_shards(shards, folder, reading)
    if reader := shipped_reader(folder):
        found = reader(folder)
        found.notes.extend(reading.without_effect(folder, *_TABLE_KEYS))
        return found
    for suffix in (".npz", *_TABLES):
        parts = _split_files(folder, suffix)
        if "train" not in parts:
            continue
        if outermost and suffix in (".npz", ".csv"):
            return _read_parts(parts, reading)
        if len(parts) > 1 and not _sorted_into_classes(folder):
            return _read_lists(source, parts, reading)
    return None


def _read_shards(shards: dict[str, list[Path]], place: Path, reading: Reading) -> Found:
    found = read_parquet(shards, columns=reading.columns)
    found.notes.extend(reading.without_effect(place, "root", "image_shape"))
    return found


def _read_lists(folder: Path, parts: dict[str, Path], reading: Reading) -> Found:
    """Files such as train.txt, beside images that could also be read by their folders."""
    names = " and ".join(file.name for file in parts.values())
    try:
        found = _read_parts(parts, reading)
    except InputError as error:
        raise InputError(
            f"{error}\n{folder} is read by {names}. To ignore them, say which folders are the "
            f"classes, such as `levels: {usual_levels(folder)}`."
        ) from None
    found.notes.append(f"{folder} is read by {names}, with their split.")
    return found


def _split_files(folder: Path, suffix: str) -> dict[str, Path]:
    return {
        split: file
        for file in sorted(folder.iterdir())
        if file.suffix.casefold() == suffix and not is_litter(file.name)
        if (split := split_of(file.stem)) and file.stem.isalpha()
    }


def _sorted_into_classes(folder: Path) -> bool:
    """Whether the folders alone give both the split and the classes."""
    if not has_split_folders(folder):
        return False
    splits = split_folders(folder, [])
    return len(splits) > 1 and len(folders_in(splits["train"])) > 1


def _unused_tables(folder: Path, places: list[Path], reading: Reading) -> list[str]:
    """A warning where labels or a split may lie in a table that was not read."""
    splits = [path for path in folders_in(places[-1]) if split_of(path.name)]
    tables = [
        file
        for place in (*places, *splits)
        for file in sorted(place.glob("*.[ctCT][sxSX][vtVT]"))
        if split_of(file.stem) or _WORDS_OF_LABEL_FILES & {*words(file.stem)}
        if file.suffix.casefold() in _TABLES and not is_litter(file.name)
    ]
    if not tables and not splits:
        beside = (_split_files(folder.parent, suffix) for suffix in _TABLES)
        tables = next(([*parts.values()] for parts in beside if len(parts) > 1), [])
    if not tables or reading.unlabelled:
        return []
    by_split = {split_of(file.stem) or split_of(file.parent.name): file for file in tables[::-1]}
    train, test = by_split.get("train", tables[0]), by_split.get("test", by_split.get("validation"))
    source = reading.spell(train)
    if test and test != train:
        source = f"{{train: {source}, test: {reading.spell(test)}}}"
    return [
        f"{folder} is read by its folders, without {some(file.name for file in tables)}. To read "
        f"it by a table, write in the sequence file:\n  source: {source}"
    ]


def _read_parts(paths: dict[str, Path], reading: Reading) -> Found:
    image_sets: dict[str, SplitImages] = {}
    notes = []
    for split, path in sorted(paths.items(), key=lambda part: part[0] != "train"):
        found = _read(path, replace(reading, root=reading.root_for(split), part=split))
        if len(found.image_sets) != 1:
            raise InputError(
                f"{path} has splits of its own ({some(found.image_sets)}), "
                f"so it can't be the {split} split. Write `source: PATH` with only this path."
            )
        (image_sets[split],) = found.image_sets.values()
        notes += found.notes
    return Found(image_sets, notes)
