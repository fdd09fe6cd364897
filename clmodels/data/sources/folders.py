"""Image folders, read by what the folders at each depth are: classes, splits or sessions."""

import os
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from clmodels.data.names import is_litter, plain, some, split_of
from clmodels.data.pixels import SUFFIXES
from clmodels.data.source import Found
from clmodels.data.sources.tables.rows import check_letter_case
from clmodels.data.split_images import FileImages
from clmodels.errors import InputError


class FolderImages:
    """Call `add` for each folder, then `found`."""

    def __init__(self, folder: Path) -> None:
        self.notes: list[str] = []
        self._folder = folder
        self._class_of_file: dict[str, dict[str, str | None]] = defaultdict(dict)
        self._classes: dict[str, list[str]] = defaultdict(list)
        self._session_of_file: dict[str, str] = {}
        self._skipped: list[str] = []

    def add(self, folder: Path, levels: tuple[str, ...], named: dict[str, str]) -> None:
        """`levels` are the folders below this one. `named` has the values of those above."""
        split, label = named.get("split", "train"), named.get("class")
        if levels:
            images = list(images_in(folder, deep=False))
            label = None
        else:
            images = list(images_in(folder, self._skipped))
            self._classes[split] += [named["class"]]
        # A folder above the splits gives no split, unless it has images.
        if images or "split" not in levels:
            self._class_of_file[split].update(dict.fromkeys(images, label))
        if "session" in named:
            self._session_of_file.update(dict.fromkeys(images, named["session"]))
        for name, path in self._inner(folder, levels[0]) if levels else ():
            self.add(path, levels[1:], named | {levels[0]: name})

    def _inner(self, folder: Path, level: str) -> list[tuple[str, Path]]:
        if level == "split":
            return list(split_folders(folder, self.notes).items())
        # In a set of characters, a folder may be called " ".
        return [(plain(path.name) or ascii(path.name), path) for path in folders_in(folder)]

    def found(self) -> Found:
        if not self._class_of_file.get("train"):
            raise InputError(
                f"{self._folder} contains no images to train on. Make one folder per class, with "
                f"files that end in {some(SUFFIXES, 20)}.{''.join(f' {n}' for n in self.notes[:3])}"
            )
        if self._session_of_file:  # Cat in one session and cat in the next
            check_letter_case(self._classes["train"], self._folder)
        skipped = [
            f"Files that are not supported images are left out: {some(sorted(self._skipped), 3)}."
        ]
        image_sets = {
            split: FileImages(files, self._classes[split], self._session_of_file)
            for split, files in self._class_of_file.items()
        }
        return Found(dict(image_sets), skipped * bool(self._skipped) + self.notes)


def folders_in(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return sorted(Path(item) for item in entries if not is_litter(item.name) and item.is_dir())


def split_folders(folder: Path, notes: list[str]) -> dict[str, Path]:
    inner = folders_in(folder)
    named = [(split, path) for path in inner if (split := split_of(path.name))]
    if len(dict(named)) < len(named):
        raise InputError(
            f"{folder} has several folders for one split: {some(path.name for _, path in named)}. "
            "Say which to use with `source: {train: FOLDER, test: FOLDER}`."
        )
    if others := [path.name for path in inner if not split_of(path.name)]:
        notes.append(f"{folder}: these folders are not splits, and are left out: {some(others)}.")
    return dict(named)


def has_images(folder: Path, *, deep: bool = True) -> bool:
    return any(images_in(folder, deep=deep))


def other_files_in(folder: Path) -> list[Path]:
    """The files that are not images, at any depth."""
    others: list[str] = []
    deque(images_in(folder, others, deep=False), maxlen=0)
    for inner in folders_in(folder):
        with suppress(PermissionError):  # it is named later, if its images are needed
            deque(images_in(inner, others), maxlen=0)
    return [Path(file) for file in sorted(others)]


def images_in(folder: Path, skipped: list[str] | None = None, deep: bool = True) -> Iterator[str]:
    """The image files in a folder. Other files are added to `skipped`."""
    above = {folder.parent.resolve()} if deep else None
    return _images_in(str(folder), [] if skipped is None else skipped, above)


def _images_in(folder: str, skipped: list[str], above: set[Path] | None) -> Iterator[str]:
    """Goes into inner folders if `above` is given: the ones that a link must not lead back to."""
    here = Path(folder).resolve()
    if above is not None and here in above:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_litter(entry.name):
                continue
            if entry.is_dir():
                yield from () if above is None else _images_in(entry.path, skipped, above | {here})
            # A link that leads nowhere stays, to be named if it is needed. A pipe would block.
            elif entry.name.lower().endswith(SUFFIXES) and (entry.is_file() or _dangles(entry)):
                yield entry.path
            else:
                skipped.append(entry.path)


def _dangles(entry: os.DirEntry[str]) -> bool:
    return entry.is_symlink() and not Path(entry).exists()
