"""A table with a row for each image file, and the search for the files that it names."""

import os
import re
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from clmodels.data.decoding import MOST_LISTED, listing
from clmodels.data.names import folded, is_litter, some, split_of
from clmodels.data.pixels import SUFFIXES
from clmodels.data.sequence_spec import Reading, as_yaml
from clmodels.data.source import Found
from clmodels.data.sources.tables.rows import (
    Columns,
    Table,
    check_labels,
    label_in,
    values_in,
)
from clmodels.data.split_images import FileImages
from clmodels.errors import InputError

_FOLDERS_SEARCHED_FOR_THE_ROOT = 200

#: If so many are missing before the first is found, the root is wrong.
_MOST_MISSING_AT_THE_START = 100


class ListedFiles:
    """The files that one table names."""

    def __init__(self, table: Path, reading: Reading) -> None:
        self.reading, self._folder = reading, table.parent
        self._split = reading.part or split_of(table.stem) or "train"
        self._listings: dict[str, dict[str, list[str]]] = {}

    def root(self, split: str = "train") -> Path:
        return self.reading.root_for(split) or self._folder

    def find(self, written: str, root: Path) -> str | None:
        # Not pathlib, which is slow for a million rows and raises on a name that is too long.
        path = os.path.join(root, os.path.expanduser(written.replace("\\", "/")))  # noqa: PTH111, PTH118
        if os.path.isfile(path):  # noqa: PTH113
            return os.path.normpath(path)
        parts = [part for part in re.split(r"[\\/]+", written) if part not in ("", ".")]
        # Of another machine's absolute path, take the longest end that exists under the root.
        absolute = re.match(r"[A-Za-z]:|[\\/]", written)
        tries = [(str(root), parts[start:]) for start in range(len(parts) if absolute else 1)]
        if written.startswith("/"):
            tries.insert(0, ("/", parts))
        for base, rest in tries:
            if found := self._loosely(base, rest):
                return os.path.normpath(found)
        return None

    def root_of(self, written: str) -> Path | None:
        """A folder near the table in which this file is. Only for advice."""
        with suppress(InputError):
            return next((root for root in self._near if self.find(written, root)), None)
        return None

    def root_line(self, root: Path | None) -> list[str]:
        """The line that a sequence file needs for this root, if any."""
        if not root or root == self.root():
            return []
        spell = self.reading.spell
        if self.reading.part and split_of(root.name):
            beside = {split_of(path.name): path for path in sorted(root.parent.glob("*/"))}
            train, test = beside.get("train"), beside.get("test", beside.get("validation"))
            if train and test and split_of(root.name) == self._split:
                return [f"root: {{train: {spell(train)}, test: {spell(test)}}}"]
        return [f"root: {spell(root)}"]

    @cached_property
    def _near(self) -> list[Path]:
        """The nearest first: the folders below the table, then those beside its folder."""
        near, above = [self.root(), self._folder], self._folder.parent
        for start, pattern in ((self._folder, "*/"), (above, "*/"), (self._folder, "*/*/")):
            inner = (path for path in start.glob(pattern) if not is_litter(path.name))
            near += sorted(islice(inner, _FOLDERS_SEARCHED_FOR_THE_ROOT))
        # Each split's folder may have a file of the same name, such as 0.jpg.
        return sorted([*near, above], key=self._is_of_another_split)

    def _is_of_another_split(self, folder: Path) -> bool:
        below = Path(os.path.relpath(folder, self._folder)).parts
        return any(split_of(name) not in (None, self._split) for name in below)

    def _loosely(self, path: str, parts: list[str]) -> str | None:
        for depth, part in enumerate(parts, start=1):
            names = [part] if part == ".." else self._listing(path).get(folded(part), [])
            if not names and depth == len(parts):
                names = self._listing(path).get(f"{folded(part)}/", [])
                if len(names) > 1:
                    raise InputError(f"{part!r} may be {some(sorted(names))}. Add its ending.")
            if part not in names and len(names) != 1:
                return None
            path = os.path.join(path, part if part in names else names[0])  # noqa: PTH118
        return path if os.path.isfile(path) else None  # noqa: PTH113

    def _listing(self, folder: str) -> dict[str, list[str]]:
        """By name. An image is also listed as `STEM/`, which no name can be."""
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            with suppress(OSError, ValueError):
                for name in os.listdir(folder):  # noqa: PTH208
                    listing.setdefault(key := folded(name), []).append(name)
                    if key.endswith(SUFFIXES):
                        listing.setdefault(f"{key.rpartition('.')[0]}/", []).append(name)
        return self._listings[folder]


class Listed(NamedTuple):
    labels: dict[str, dict[str, str | None]]  # by split and file
    sessions: dict[str, str]
    notes: list[str]

    def found(self, where: Path) -> Found:
        labels = (label for known in self.labels.values() for label in known.values())
        notes = self.notes + check_labels(labels, where)
        splits = self.labels.items()
        return Found(
            {split: FileImages(known, (), self.sessions) for split, known in splits}, notes
        )


def read_image_list(table: Table, columns: Columns, files: ListedFiles) -> Found:
    return read_rows(table, columns, files).found(table.path)


def read_rows(table: Table, columns: Columns, files: ListedFiles) -> Listed:
    by_split: dict[str, dict[str, str | None]] = {}
    sessions: dict[str, str] = {}
    repeated, missing = [], {}
    by_folder = "label" not in columns.at and not any(columns.header)
    for line, cells in table.body(columns):
        try:
            values = values_in(cells, columns)
            file = files.find(values["path"], files.root(values["split"]))
            if file is None:
                missing[line] = values["path"]
                if not by_split and len(missing) >= _MOST_MISSING_AT_THE_START:
                    break
                continue
            label = label_in(Path(file).parent.name if by_folder else values.get("label", ""))
            known = by_split.setdefault(values["split"], {})
            if file in known:
                repeated.append(line)
            if known.setdefault(file, label) != label:
                raise InputError(f"{file} is labelled {known[file]!r} and {label!r}. Keep one.")
            if "session" in values:
                sessions[file] = label_in(values["session"]) or ""
        except InputError as error:
            raise table.error(line, error) from None
    notes = _check_missing(table, missing, files, found_any=bool(by_split))
    if not by_split:
        raise InputError(f"{table.path} lists no images. Add a row for each, under the header.")
    if repeated:
        notes.append(f"{table.path}: repeated rows are used only once (line {some(repeated)}).")
    notes += _label_notes(table.path, columns)
    notes += files.reading.without_effect(table.path, "image_shape")
    return Listed(by_split, sessions, notes)


def _check_missing(
    table: Table, missing: dict[int, str], files: ListedFiles, *, found_any: bool
) -> list[str]:
    if not missing:
        return []
    if found_any and files.reading.skip_broken:
        lines = some(missing, MOST_LISTED)
        return [f"{table.path}: missing files are left out ({len(missing):,}): line {lines}."]
    causes = [str(table.error(at, f"there is no file {path!r}.")) for at, path in missing.items()]
    where = f"Paths are relative to {files.root()}."
    if found_any:
        raise InputError(
            f"{listing(causes)}\n{where} Correct or remove these rows, or add this line to the "
            "sequence file:\n  skip_broken: true"
        )
    lines = "".join(files.root_line(files.root_of(next(iter(missing.values())))))
    raise InputError(
        f"{causes[0]} {where} If the images are in another folder, add it to the sequence file:"
        f"\n  {lines or 'root: FOLDER'}"
    )


def _label_notes(path: Path, columns: Columns) -> list[str]:
    if "label" in columns.at:
        return []
    if not any(columns.header):
        return [f"{path} has no labels, so the name of each image's folder is its class."]
    others = [name for at, name in enumerate(columns.header) if at not in columns.at.values()]
    return [
        f"{path} has no column `label`, but {some(filter(None, others), 12)}. If one of these has "
        f"the classes, name it in the sequence file: `columns: {{label: {as_yaml(name)}}}`."
        for name in [*filter(None, others)][:1]
    ]
