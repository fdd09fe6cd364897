"""Folders of images with files that may hold labels. No such file is passed over in silence."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from clmodels.data.names import folded, is_litter, some, split_of, words
from clmodels.data.pixels import SUFFIXES
from clmodels.data.sequence_spec import Reading, as_yaml
from clmodels.data.source import Found
from clmodels.data.sources.folders import folders_in, other_files_in, read_folder, usual_levels
from clmodels.data.sources.metadata import HUB_NAMES, is_metadata, read_metadata
from clmodels.data.sources.tables import TABLE_SUFFIXES, open_table
from clmodels.data.sources.tables.columns import roles_in
from clmodels.data.sources.tables.rows import SEVERAL, is_comment, label_in
from clmodels.data.split_images import NO_LABEL
from clmodels.errors import InputError

_WORDS = {"label", "labels", "metadata", "annotations"}
_UNREADABLE_TABLE = re.compile(r"(labels?|metadata)\.(xlsx?|ods|(csv|tsv|jsonl?)\.\w+)")
_MOST_COMPARED = 20
_ROWS_SEARCHED_FOR_PATHS = 200


def read_images(folder: Path, places: list[Path], reading: Reading) -> Found:
    """By their metadata, else by their folders. `places` are the folder and the one it wraps."""
    others = other_files_in(folder)
    metadata = [file for file in others if is_metadata(file)]
    try:
        if found := read_metadata(folder, metadata, reading):
            return found
    except InputError as error:
        if not reading.unlabelled:
            raise InputError(f"{error}\n{_to_ignore(folder, metadata)}") from None
    files = [] if reading.unlabelled else _label_files(folder, places, others)
    notes = _unused(folder, files, reading)
    try:
        found = read_folder(folder, reading)
    except InputError as error:
        raise InputError("\n".join([str(error), *notes])) from None
    above = [] if reading.unlabelled else _metadata_above(folder)
    if files or above:
        images = _SortedImages(found)
        for file in (*files[:_MOST_COMPARED], *above):
            if problem := _dispute(file, images, _lines_for(file, files, folder, reading)):
                raise InputError(f"{problem}\n{_to_ignore(folder, [file])}")
    found.notes.extend(reading.without_effect(folder, "columns", "root", "image_shape") + notes)
    return found


def _to_ignore(folder: Path, files: list[Path]) -> str:
    return (
        f"To ignore {some(dict.fromkeys(file.name for file in files))}, say which folders are the "
        f"classes, such as `levels: {usual_levels(folder)}`."
    )


def _label_files(folder: Path, places: list[Path], others: list[Path]) -> list[Path]:
    splits = [path for path in folders_in(places[-1]) if split_of(path.name)]
    near = {*places, *splits}

    def fits(file: Path) -> bool:
        if folded(file.name).partition(".")[0] in _WORDS:
            return True
        named = split_of(file.stem) or {"split", *_WORDS} & {*words(file.stem)}
        return bool(named) and file.parent in near and file.suffix.casefold() in TABLE_SUFFIXES

    files = sorted(filter(fits, others), key=lambda file: (len(file.parts), file))
    if files or splits:
        return files
    beside = (split_files(folder.parent, suffix) for suffix in TABLE_SUFFIXES)
    return next(([*parts.values()] for parts in beside if len(parts) > 1), [])


def split_files(folder: Path, suffix: str) -> dict[str, Path]:
    """Files such as train.txt and test.txt, by their split."""
    return {
        split: file
        for file in sorted(folder.iterdir())
        if file.suffix.casefold() == suffix and not is_litter(file.name)
        if (split := split_of(file.stem)) and folded(file.stem).isalpha()
    }


def _metadata_above(folder: Path) -> list[Path]:
    return sorted(filter(is_metadata, folder.parent.glob("[mM]etadata.*")))


def _unused(folder: Path, files: list[Path], reading: Reading) -> list[str]:
    """A warning where labels or a split may lie in a file that was not read."""
    if not files:
        return []
    names = some(dict.fromkeys(file.name for file in files))
    note = f"{folder} is read by its folders, without {names}."
    if any(map(is_metadata, files)):
        return [f"{note} If a column has the classes, name it: `columns: {{label: NAME}}`."]
    if tables := [file for file in files if file.suffix.casefold() in TABLE_SUFFIXES]:
        line = _source_line(tables, reading)
        return [f"{note} To read it by a table, write in the sequence file:\n  {line}"]
    return [f"{note} To use labels from a file, save them as CSV, and make that the `source`."]


def _lines_for(file: Path, files: list[Path], folder: Path, reading: Reading) -> list[str]:
    """The `source` that reads this file. The folder's own metadata needs none."""
    if is_metadata(file):
        return [] if file.is_relative_to(folder) else [f"source: {reading.spell(file.parent)}"]
    parts = [other for other in files if other.suffix == file.suffix and _split_of(other)]
    return [_source_line(parts if file in parts else [file], reading)]


def _split_of(file: Path) -> str | None:
    return split_of(file.stem) or split_of(file.parent.name)


def _source_line(tables: list[Path], reading: Reading) -> str:
    by_split = {_split_of(file): file for file in tables[::-1]}
    train, test = by_split.get("train", tables[0]), by_split.get("test", by_split.get("validation"))
    if test and test != train:
        return f"source: {{train: {reading.spell(train)}, test: {reading.spell(test)}}}"
    return f"source: {reading.spell(train)}"


class _SortedImages:
    """The class that the folders give each image, by as much of its path as a table may have."""

    def __init__(self, found: Found) -> None:
        self._classes: dict[str, str] = {}
        # By the last part of the path and by the last two: every folder may have a 0.png.
        self._by_end: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for images in found.image_sets.values():
            for row, index in enumerate(images.labels.values.tolist()):
                path = _without_ending(images.describe(row))
                name = "" if index == NO_LABEL else images.labels.classes[index]
                self._classes[path] = name
                for length in (1, 2):
                    self._by_end[tuple(path.split("/")[-length:])].append(path)

    def find(self, cell: str, table: Path) -> tuple[str, str] | None:
        """The image that this cell names, and its class."""
        written = _without_ending(cell).removeprefix("./")
        if (exact := f"{_without_ending(str(table.parent))}/{written}") in self._classes:
            return exact, self._classes[exact]
        paths = self._by_end.get(tuple(written.split("/")[-2:]), [])
        if written.count("/") > 1 and len(paths) > 1:
            paths = [path for path in paths if path.endswith(written)]
        return (paths[0], self._classes[paths[0]]) if len(paths) == 1 else None


def _without_ending(path: str) -> str:
    path = folded(path).replace("\\", "/")
    return os.path.splitext(path)[0] if path.endswith(SUFFIXES) else path  # noqa: PTH122


def _dispute(file: Path, images: _SortedImages, lines: list[str]) -> str | None:
    """Why the folders can't be taken for the classes, if this file gives a reason.

    `lines` would make it the source.
    """
    if _UNREADABLE_TABLE.fullmatch(folded(file.name)):
        return f"{file} may have the labels, but can't be read. Unpack it, or save it as CSV."
    rows = _rows_of(file)
    sample = rows[:: len(rows) // _ROWS_SEARCHED_FOR_PATHS + 1]
    width = max(map(len, sample), default=1)
    rows, sample = ([cells + [""] * width for cells in part] for part in (rows, sample))
    path = max(range(width), key=lambda at: len({images.find(row[at], file) for row in sample}))
    named = [(row, image[1]) for row in rows if (image := images.find(row[path], file))]
    if not named and not lines and folded(file.name) in HUB_NAMES:
        return (
            f"{file} names none of the images. It needs a row for each, with its `file_name` from "
            "this file's folder, and its `label`. In a clone, run `git lfs pull`."
        )
    # A list of the classes may name a few images by chance, with its numbers.
    if len(named) <= len({name for _, name in named}):
        return None
    header = next((row for row in rows if all(row[:width])), rows[0])
    if any(row is header for row, _ in named):
        header = [str(at + 1) for at in range(width)]
    roles = roles_in(header[:width], {}, str(file)) or {}
    pairs = {
        at: [(label, name) for row, name in named if (label := label_in(row[at]))]
        for at in ([roles["label"]] if "label" in roles else range(width))
        if at != path
    }
    if "label" not in roles:
        pairs = {at: found for at, found in pairs.items() if _are_classes([p[0] for p in found])}
    if not pairs or any(map(_match, pairs.values())):
        return None
    column = next(iter(pairs))
    if roles.get("path") != path or "label" not in roles:
        names = f"path: {as_yaml(header[path])}, label: {as_yaml(header[column])}"
        lines = [*lines, f"columns: {{{names}}}"]
    values = some(dict.fromkeys(value for value, _ in pairs[column]), 4)
    return f"{file} gives the images other classes ({values}) than their folders do. " + (
        "To use these, write in the sequence file:\n  " + "\n  ".join(lines)
        if lines
        else "To use these, make its paths start at its own folder."
    )


def _rows_of(file: Path) -> list[list[str]]:
    """None of a file that is no table."""
    if file.suffix.casefold() in TABLE_SUFFIXES:
        with suppress(InputError):
            table = open_table(file)
            wide = (mark for mark, rows in table.heads.items() if rows and len(rows[-1][1]) > 1)
            return [cells for _, cells in table.rows(next(wide, ",")) if not is_comment(cells)]
    return []


def _are_classes(values: list[str]) -> bool:
    """Unlike captions, sizes or splits, classes recur, and their numbers count up."""
    distinct = set(values)
    if all(re.fullmatch(r"-?[\d.]+", value) for value in distinct):
        counting = (set(map(str, range(start, start + len(distinct)))) for start in (-1, 0, 1))
        if distinct not in counting:
            return False
    plausible = SEVERAL not in distinct and not all(map(split_of, distinct))
    return plausible and 2 <= len(distinct) <= len(values) / 2


def _match(pairs: list[tuple[str, str]]) -> bool:
    """Whether each label has one folder, and each folder one label."""
    return len(set(pairs)) == len({label for label, _ in pairs}) == len({name for _, name in pairs})
