"""Opens sources: the built-in sets under `data`, and the user's own by their paths."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from clmodels.data.cache import cache_folder, checksum
from clmodels.data.catalogue import SETS, find_set
from clmodels.data.names import exists, is_litter, path_from, some, split_of
from clmodels.data.sequence_spec import Location, SplitPaths
from clmodels.data.source import Found, Source
from clmodels.data.sources.builtin import open_set, open_unlabelled_stl10
from clmodels.data.sources.csvfile import read_csv
from clmodels.data.sources.folders import read_folder
from clmodels.data.sources.npz import read_npz
from clmodels.data.sources.parquet import find_shards, read_parquet
from clmodels.data.split_images import SplitImages
from clmodels.errors import InputError

_READERS: dict[str, Callable[[Path], Found]] = {
    ".csv": read_csv,
    ".tsv": read_csv,
    ".txt": read_csv,
    ".npz": read_npz,
    ".parquet": lambda path: read_parquet({"train": [path]}),
}


class Sources:
    """Opens each source once."""

    def __init__(self, data: str | Path | None) -> None:
        given = data or os.environ.get("CLMODELS_DATA") or cache_folder() / "data"
        self.data = path_from(str(given), Path.cwd())
        self._opened: dict[Location, Source] = {}

    def open(self, location: Location) -> Source:
        key = location.resolve() if isinstance(location, Path) else location
        if key not in self._opened:
            if isinstance(location, str):
                self._opened[key] = open_set(location, self.data)
            else:
                self._opened[key] = _open_own(location)
        return self._opened[key]

    def open_all(self, locations: Iterable[Location]) -> dict[Location, Source]:
        """Tries them all, so that one message says everything that is missing."""
        opened, problems = {}, []
        for location in dict.fromkeys(locations):
            try:
                opened[location] = self.open(location)
            except InputError as error:
                problems.append(str(error))
        if problems:
            raise InputError("\n\n".join(problems))
        return opened

    def unlabelled(self, given: str) -> Source:
        """A source of unlabelled images: a built-in set, or a path from the working folder."""
        if (name := find_set(given)) == "stl10":
            return open_unlabelled_stl10(self.data, lambda: self.open("stl10"))
        if name:
            return self.open(name)
        if self.packed(given).exists():
            return self.open(self.packed(given))
        path = path_from(given, Path.cwd())
        if not given.strip() or not exists(path):
            raise InputError(
                f"The unlabelled source {given!r} is not a built-in data set ({', '.join(SETS)}), "
                f"and {path} does not exist."
            )
        if split_of(path.name) == "test":
            raise InputError(
                f"{path} has the name of a test split, and test images must not be used for "
                "training. Choose another source of unlabelled images."
            )
        return self.open(path)

    def packed(self, given: str) -> Path:
        """Where a packed sequence keeps the unlabelled source that the user calls `given`."""
        return self.data / "unlabelled" / checksum(given) / "unlabelled"


def _open_own(location: Path | SplitPaths) -> Source:
    if isinstance(location, SplitPaths):
        name = Path(os.path.commonpath([path.resolve() for path in location])).name
        return Source.of(name or "source", _read_parts(location._asdict()))
    # The last part of `.` or `..` says nothing, while a link's own name is the one that was given.
    named = location.resolve() if location.name == ".." else location
    return Source.of((named.name if named.is_dir() else named.stem) or "source", _read(location))


def _read(path: Path) -> Found:
    try:
        if path.is_dir():
            return _read_directory(path)
        if path.suffix.casefold() not in _READERS or not path.is_file():
            raise InputError(
                f"Can't use {path} as a source. "
                f"Give a folder of images, or a file that ends in {some(_READERS)}."
            )
        return _READERS[path.suffix.casefold()](path)
    except OSError as error:
        raise InputError(
            f"Can't read {error.filename or path}: {error.strerror or error}. Check the path."
        ) from None


def _read_directory(folder: Path) -> Found:
    if shards := find_shards(folder):
        return read_parquet(shards)
    for suffix in (".npz", ".csv"):
        parts = {
            split: file
            for file in sorted(folder.iterdir())
            if file.suffix.casefold() == suffix and not is_litter(file.name)
            if (split := split_of(file.stem)) and file.stem.isalpha()
        }
        if "train" in parts:
            return _read_parts(parts)
    return read_folder(folder)


def _read_parts(paths: dict[str, Path]) -> Found:
    image_sets: dict[str, SplitImages] = {}
    notes = []
    for split, path in paths.items():
        found = _read(path)
        if len(found.image_sets) != 1:
            raise InputError(
                f"{path} has splits of its own ({some(found.image_sets)}), "
                f"so it can't be the {split} split. Write `source: PATH` with only this path."
            )
        (image_sets[split],) = found.image_sets.values()
        notes += found.notes
    return Found(image_sets, notes)
