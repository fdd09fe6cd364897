"""A text file as rows of cells, and a cell as a label or a split."""

import csv
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from clmodels.data.limits import MOST_CSV_BYTES
from clmodels.data.names import folded, plain, split_of
from clmodels.data.pixels import SUFFIXES
from clmodels.errors import InputError
from clmodels.files.textfile import read_text

SPACE = " "
#: The cell for a list or a mapping.
SEVERAL = "[…]"

_DELIMITERS = ",;\t|"
_ROWS_SEARCHED_FOR_THE_HEADER = 50
_LINE = re.compile(r"[^\n]+\n?|\n")
_INVISIBLE = "\ufeff\u200b"
# A path may have spaces in it. Its ending shows where the next cell starts.
_LEADING_PATH = re.compile(rf"([^\"]+?({'|'.join(map(re.escape, SUFFIXES))}))(\s.*)?", re.I)
_WORD = re.compile(r'"([^"]*)"|(\S+)')
# Programs write the label 3.0 or 3.000e+00. But 3.000 may be three thousand, and stays a name.
_WHOLE_AS_FLOAT = re.compile(r"\d{1,15}[.,]00?|\d([.,]\d+)?[eE]\+0\d")
# What a spreadsheet or a program writes where it has no value.
_NO_VALUE = re.compile(r"NaN|<NA>|#N/A|#[A-Z/0]+[!?]")
# Among words, NA may be North America. Then numbers in groups of three, and lists.
_MISSING = re.compile(r"NA|NULL|(?i:nan|#?n/a)")
_DOUBTFUL = re.compile(r"#\S+[!?]|\d{1,3}([.,\s]\d{3})+|\[.*,.*\]")

Row = tuple[int, list[str]]  # the line and the cells


class Columns(NamedTuple):
    """How a table is laid out. `at` gives the column of each role, such as `label`."""

    delimiter: str
    first_line: int
    header: list[str]  # empty names if it has none
    at: dict[str, int]
    needs_labels: bool = True  # in the rows of training images


class Table:
    def __init__(self, path: Path) -> None:
        self.path, self.text = path, read_text(path, MOST_CSV_BYTES)

    @cached_property
    def heads(self) -> dict[str, list[Row]]:
        """The first rows, as each delimiter gives them. Spaces are the last resort."""
        return {
            delimiter: list(islice(self.rows(delimiter), _ROWS_SEARCHED_FOR_THE_HEADER))
            for delimiter in (*_DELIMITERS, SPACE)
        }

    def rows(self, delimiter: str) -> Iterator[Row]:
        """The rows that are not empty, with tidy cells."""
        for line, cells in self.raw_rows(delimiter):
            if any(stripped := [tidy(cell) for cell in cells]):
                yield line, stripped

    def body(self, columns: Columns) -> Iterator[Row]:
        """The rows that are no title, header or comment."""
        for line, cells in self.rows(columns.delimiter):
            if line >= columns.first_line and cells != columns.header and not is_comment(cells):
                yield line, cells

    def raw_rows(self, delimiter: str) -> Iterator[Row]:
        lines = (line[0] for line in _LINE.finditer(self.text))  # StringIO would copy it all
        if delimiter == SPACE:
            yield from enumerate(map(_split_at_spaces, lines), start=1)
            return
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                yield reader.line_num, cells
        except csv.Error as error:
            raise self.error(reader.line_num, f"{error}. Check its quotes.") from None

    def error(self, line: int, cause: object) -> InputError:
        return InputError(f"{self.path}, line {line}: {cause}")


def tidy(cell: str) -> str:
    return cell.strip().strip(_INVISIBLE)


def is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("# ")


def _split_at_spaces(line: str) -> list[str]:
    # A spreadsheet keeps such a line in one cell, which it may quote and follow with empty ones.
    line = tidy(line).strip(_DELIMITERS).strip()
    if re.fullmatch(r'"[^"]*"', line):
        line = line[1:-1]
    if line.startswith("# "):
        return [line]
    cells = []
    if (path := _LEADING_PATH.fullmatch(line)) and not re.match(r"\d+\s+\S+$", line):
        cells, line = [path[1]], path[3] or ""
    return cells + [quoted or bare for quoted, bare in _WORD.findall(line)]


def label_in(cell: str) -> str | None:
    cell = plain(cell)
    if _WHOLE_AS_FLOAT.fullmatch(cell) and (number := float(cell.replace(",", "."))).is_integer():
        return str(int(number))
    return cell or None


def values_in(cells: list[str], columns: Columns) -> dict[str, str]:
    """The row's value for each role. `split` is always there, under its usual name."""
    if any(map(tidy, cells[len(columns.header) :])):
        raise InputError(
            f"it has more cells than the {'header' if any(columns.header) else 'first row'}. "
            f"Put double quotes around each cell that contains {columns.delimiter!r}."
        )
    values = {role: tidy(cells[at]) if at < len(cells) else "" for role, at in columns.at.items()}
    split = split_of(values.get("split", "train"))
    needs_label = columns.needs_labels and split in (None, "train")
    for role, value in values.items():
        if value == SEVERAL:
            raise InputError(f"its {role} has several values. Give each image one {role}.")
        if not plain(value) and (role != "label" or needs_label):
            raise InputError(f"it has no {role}. Fill it in, or remove the row.")
    if split is None:
        raise InputError(f"the split {values['split']!r} is not train, validation or test.")
    return values | {"split": split}


def check_labels(labels: Iterable[str | None], path: Path) -> list[str]:
    """Refuse labels that are not meant as classes, and warn of those that may not be."""
    distinct = sorted({label for label in labels if label})
    check_letter_case(distinct, path)
    words = [label for label in distinct if not label.isdecimal()]
    among_numbers = len(words) < len(distinct) and all(map(_MISSING.fullmatch, words))
    for label in words:
        if among_numbers or _NO_VALUE.fullmatch(label):
            raise InputError(
                f"{path} has the label {label!r}, which stands for a missing value. Fill these "
                "labels in, or remove their rows. A test image's label may be empty."
            )
    return [
        f"{path}: the label {label!r} is used as a class name. If that is wrong, correct it."
        for label in words
        if _MISSING.fullmatch(label) or _DOUBTFUL.fullmatch(label)
    ]


def check_letter_case(labels: Iterable[str], path: Path) -> None:
    seen: dict[str, str] = {}
    for label in labels:
        # Single letters may differ by case alone, as in a set of handwriting. Words seldom do.
        if len(label) > 1 and seen.setdefault(folded(label), label) != label:
            raise InputError(
                f"{path} has the labels {seen[folded(label)]!r} and {label!r}. "
                "If they are one class, spell them the same. If they are two classes, give them "
                "names that differ in more than upper and lower case."
            )
