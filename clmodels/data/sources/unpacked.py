"""The named sets that the user downloads and unpacks into the data folder."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from clmodels.data.catalogue import UNPACKED_SETS, find_set
from clmodels.data.sequence_spec import Reading
from clmodels.data.source import Source
from clmodels.data.sources.own import open_own, source_of
from clmodels.data.sources.shipped import has_tiny_files, read_tiny_imagenet, shipped_reader
from clmodels.data.split_images import NO_LABEL
from clmodels.errors import InputError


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
