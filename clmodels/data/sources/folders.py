"""Image folders: one folder per class, with or without folders for train and test above them."""

import os
from pathlib import Path

from clmodels.data.names import composed, is_litter, some, split_of
from clmodels.data.pixels import SUFFIXES
from clmodels.data.source import Found
from clmodels.data.split_images import FileImages, SplitImages
from clmodels.errors import InputError


def read_folder(folder: Path) -> Found:
    """The images of each split's folder, or of the whole folder."""
    inner = _folders_in(folder)
    splits = _split_folders(folder, inner)
    if not splits and len(inner) == 1 and len(_folders_in(inner[0])) > 1:
        return read_folder(inner[0])  # an archive unpacked into a folder of its own name
    skipped: list[str] = []
    image_sets: dict[str, SplitImages] = {
        split: _split_images(path, skipped) for split, path in (splits or {"train": folder}).items()
    }
    if not len(image_sets["train"]):
        raise InputError(
            f"{folder} contains no images. Make one folder per class, with files that end in "
            f"{some(SUFFIXES, 20)}."
        )
    notes = []
    if skipped:
        notes.append(
            f"Files that are not supported images are left out: {some(sorted(skipped), 3)}."
        )
    if splits and (others := [path.name for path in inner if path not in splits.values()]):
        notes.append(f"{folder}: these folders are not splits, and are left out: {some(others)}.")
    return Found(image_sets, notes)


def _folders_in(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return sorted(Path(item) for item in entries if not is_litter(item.name) and item.is_dir())


def _split_folders(folder: Path, inner: list[Path]) -> dict[str, Path]:
    """The folders that are splits. A class may be called train too, but it holds no classes."""
    named = [(split, path) for path in inner if (split := split_of(path.name))]
    trains = [path for split, path in named if split == "train"]
    only_splits = len(named) == len(inner)
    if not trains or not (only_splits or (len(named) > 1 and any(map(_folders_in, trains)))):
        return {}
    if len(dict(named)) < len(named):
        raise InputError(
            f"{folder} has several folders for one split: {some(path.name for _, path in named)}. "
            "Say which to use with `source: {train: FOLDER, test: FOLDER}`."
        )
    return dict(named)


def _split_images(folder: Path, skipped: list[str]) -> FileImages:
    classes = {path: composed(path.name).strip() for path in _folders_in(folder)}
    files: dict[str, str | None] = dict.fromkeys(_images_in(str(folder), [], None))
    for path, name in classes.items():
        files.update(dict.fromkeys(_images_in(str(path), skipped, {folder.resolve()}), name))
    return FileImages(files, classes.values())


def _images_in(folder: str, skipped: list[str], above: set[Path] | None) -> list[str]:
    """Goes into inner folders if `above` is given: the ones that a link must not lead back to."""
    here = Path(folder).resolve()
    if above is not None and here in above:
        return []
    images = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_litter(entry.name):
                continue
            if entry.is_dir():
                images += [] if above is None else _images_in(entry.path, skipped, above | {here})
            # A link that leads nowhere stays, to be named if it is needed. A pipe would block.
            elif entry.name.lower().endswith(SUFFIXES) and (entry.is_file() or _dangles(entry)):
                images.append(entry.path)
            else:
                skipped.append(entry.path)
    return images


def _dangles(entry: os.DirEntry[str]) -> bool:
    return entry.is_symlink() and not Path(entry).exists()
