"""A CSV of image paths and labels, as programs and spreadsheets save it."""

import csv
import io
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from clmodels.data.limits import MOST_CSV_BYTES
from clmodels.data.names import composed, folded, some, split_of, words
from clmodels.data.pixels import SUFFIXES
from clmodels.data.source import Found
from clmodels.data.split_images import FileImages
from clmodels.errors import InputError
from clmodels.files.textfile import read_text

_DELIMITERS = ",;\t|"
_ROWS_SEARCHED_FOR_THE_HEADER = 50
# Headers without their spaces and underscores. Where a file has several, the first here wins.
_HEADERS = {
    "path": ("path", "filepath", "imagepath", "imgpath", "file", "filename", "image", "img"),
    "label": ("label", "class", "classname", "labels", "finelabel", "category", "target"),
    "split": ("split", "subset", "set"),
}
# Programs write the label 3.0 or 3.000e+00. But 3.000 may be three thousand, and stays a name.
_WHOLE_AS_FLOAT = re.compile(r"\d{1,15}[.,]00?|\d([.,]\d+)?[eE]\+0\d")
# Missing values, a spreadsheet's errors, and numbers in groups of three.
_DOUBTFUL = re.compile(r"NA|NULL|(?i:nan|#?n/a)|#\S+[!?]|\d{1,3}([.,\s]\d{3})+")

Row = tuple[int, list[str]]  # the line and the cells


class _Columns(NamedTuple):
    delimiter: str
    header_line: int  # 0 if there is none
    header: list[str]
    at: dict[str, int]


def read_csv(path: Path) -> Found:
    """The images for each value of the column `split`, or all of them."""
    text = read_text(path, MOST_CSV_BYTES)
    columns, files = _find_columns(text, path), _Files(path.parent)
    by_split: dict[str, dict[str, str | None]] = {}
    repeated = []
    for line, cells in _rows(text, columns.delimiter, path):
        if line <= columns.header_line or cells == columns.header or cells[0].startswith("# "):
            continue
        try:
            file, label, split = _record(cells, columns, files)
            known = by_split.setdefault(split, {})
            if file in known:
                repeated.append(line)
            if known.setdefault(file, label) != label:
                raise InputError(f"{file} is labelled {known[file]!r} and {label!r}. Keep one.")
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
    if not by_split:
        raise InputError(f"{path} lists no images. Add a row for each, under the header.")
    labels = sorted({label for known in by_split.values() for label in known.values() if label})
    _check_spellings(labels, path)
    notes = (
        [f"{path}: repeated rows are used only once (line {some(repeated)})."] if repeated else []
    )
    notes += [
        f"{path}: the label {label!r} is used as a class name. If that is wrong, correct it."
        for label in filter(_DOUBTFUL.fullmatch, labels)
    ]
    return Found({split: FileImages(known) for split, known in by_split.items()}, notes)


def _rows(text: str, delimiter: str, path: Path) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(stripped := [cell.strip().strip("\ufeff\u200b") for cell in cells]):
                yield reader.line_num, stripped
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from None


def _find_columns(text: str, path: Path) -> _Columns:
    tables = {
        delimiter: list(islice(_rows(text, delimiter, path), _ROWS_SEARCHED_FOR_THE_HEADER))
        for delimiter in _DELIMITERS
    }
    headers = [
        _Columns(delimiter, line, cells, at)
        for delimiter, rows in tables.items()
        for line, cells in rows
        if "path" in (at := _known_columns(cells, f"{path}, line {line}"))
    ]
    if headers:
        return max(
            headers, key=lambda found: (len(found.at), len(found.header), -found.header_line)
        )
    # With no header, two columns can still be told apart by what they hold.
    for delimiter, rows in tables.items():
        cells = rows[0][1] if rows else []
        images = [cell.lower().endswith(SUFFIXES) for cell in cells]
        if sorted(images) == [False, True]:
            at = {"path": images.index(True), "label": images.index(False)}
            return _Columns(delimiter, 0, ["", ""], at)
    first = text.strip().partition("\n")[0][:80]
    raise InputError(
        f"{path} needs a header that names the columns `path` and `label`, and optionally "
        f"`split`. The file starts with {first!r}."
    )


def _known_columns(cells: list[str], where: str) -> dict[str, int]:
    names = ["".join(words(cell)) if not re.search(r"[\d./\\]", cell) else "" for cell in cells]
    chosen = {
        role: next((header for header in headers if header in names), None)
        for role, headers in _HEADERS.items()
    }
    for header in chosen.values():
        if chosen["path"] and header and names.count(header) > 1:
            raise InputError(f"{where}: two columns are called {header}. Rename one.")
    return {role: names.index(header) for role, header in chosen.items() if header}


def _record(cells: list[str], columns: _Columns, files: "_Files") -> tuple[str, str | None, str]:
    if any(cells[len(columns.header) :]):
        raise InputError(
            "it has more cells than the header. "
            f"Put double quotes around each cell that contains {columns.delimiter!r}."
        )
    values = {role: cells[at] if at < len(cells) else "" for role, at in columns.at.items()}
    for role, value in values.items():
        if not value and (role != "label" or split_of(values.get("split", "")) in (None, "train")):
            raise InputError(f"it has no {role}. Fill it in, or remove the row.")
    split = split_of(values.get("split", "train"))
    if split is None:
        raise InputError(f"the split {values['split']!r} is not train, validation or test.")
    return files.find(values["path"]), _label(values.get("label", "")) or None, split


def _label(cell: str) -> str:
    if _WHOLE_AS_FLOAT.fullmatch(cell) and (number := float(cell.replace(",", "."))).is_integer():
        return str(int(number))
    return composed(cell)


def _check_spellings(labels: list[str], path: Path) -> None:
    """Single letters may differ by case alone, as in a set of handwriting. Words seldom do."""
    seen: dict[str, str] = {}
    for label in labels:
        if len(label) > 1 and seen.setdefault(folded(label), label) != label:
            raise InputError(
                f"{path} has the labels {seen[folded(label)]!r} and {label!r}. "
                "If they are one class, spell them the same. If they are two classes, give them "
                "names that differ in more than upper and lower case."
            )


class _Files:
    """Finds files by paths that may have been written on another machine."""

    def __init__(self, base: Path) -> None:
        self._base = base
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def find(self, written: str) -> str:
        # Not pathlib, which is slow for a million rows and raises on a name that is too long.
        path = os.path.join(self._base, os.path.expanduser(written.replace("\\", "/")))  # noqa: PTH111, PTH118
        if os.path.isfile(path):  # noqa: PTH113
            return os.path.normpath(path)
        parts = [part for part in re.split(r"[\\/]+", written) if part not in ("", ".")]
        # Of another machine's absolute path, take the longest end that exists beside the CSV.
        absolute = re.match(r"[A-Za-z]:|[\\/]", written)
        tries = [(self._base, parts[start:]) for start in range(len(parts) if absolute else 1)]
        if written.startswith("/"):
            tries.insert(0, (Path("/"), parts))
        for base, rest in tries:
            if found := self._ignoring_case(base, rest):
                return os.path.normpath(found)
        raise InputError(
            f"there is no file {written!r}. Paths are relative to {self._base}. "
            "Correct it, or remove the row."
        )

    def _ignoring_case(self, path: Path, parts: list[str]) -> Path | None:
        for part in parts:
            names = [part] if part == ".." else self._listing(path).get(folded(part), [])
            if part not in names and len(names) != 1:
                return None
            path /= part if part in names else names[0]
        return path if path.is_file() else None

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            with suppress(OSError):
                for entry in folder.iterdir():
                    listing.setdefault(folded(entry.name), []).append(entry.name)
        return self._listings[folder]
