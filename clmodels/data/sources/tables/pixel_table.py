"""A table with a row for each image and a column for each pixel."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clmodels.data.limits import check_fits
from clmodels.data.names import natural_key, some
from clmodels.data.pixels import SUFFIXES
from clmodels.data.sequence_spec import Reading
from clmodels.data.source import Found
from clmodels.data.sources.npz import unflattened
from clmodels.data.sources.tables.columns import roles_in
from clmodels.data.sources.tables.rows import (
    Columns,
    Row,
    Table,
    check_labels,
    is_comment,
    label_in,
    tidy,
    values_in,
)
from clmodels.data.split_images import ArrayImages, Labels, SplitImages
from clmodels.errors import InputError

_FEWEST_PIXELS = 25
_FEWEST_IMAGES_OF_A_CLASS = 3  # one for each split
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
# pixel12, 3x7 or 0. Pandas calls its index `Unnamed: 0`.
_PIXEL_HEADER = re.compile(r"(?!Unnamed)\D*\d.*")
_COUNTING = [[str(n) for n in range(start, start + 16)] for start in (0, 1)]
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")


class _Images(NamedTuple):
    values: NDArray[np.float32]
    rows: list[dict[str, str]]


def find_pixel_columns(table: Table, given: dict[str, str]) -> Columns | None:
    """None unless the rows are many numbers, and name no file."""
    for delimiter, rows in table.heads.items():
        wide = [(line, cells) for line, cells in rows if sum(map(bool, cells)) > _FEWEST_PIXELS]
        wide = [(line, cells) for line, cells in wide if not is_comment(cells)]
        if not wide or "path" in given or _numbers(wide[-1][1]) < _FEWEST_PIXELS:
            continue
        line, first = wide[0]
        at = roles_in(first, given, f"{table.path}, line {line}")
        if "path" in (at or {}) or any(cell.lower().endswith(SUFFIXES) for cell in wide[-1][1]):
            return None
        if at is None or "session" in given:
            raise InputError(
                f"{table.path} has a column for each pixel, and `columns` does not fit it. It can "
                f"name the `label` and the `split`. The first row is {some(map(repr, first))}."
            )
        at.pop("session", None)  # it is then named among the columns that are left out
        counts_up = any(first[start : start + 16] in _COUNTING for start in range(4))
        if _numbers(first) < _FEWEST_PIXELS or counts_up:
            return Columns(delimiter, line + 1, first, at)
        width = max(at for _, cells in wide for at, cell in enumerate(cells) if cell) + 1
        return Columns(delimiter, line, [""] * width, {role: at[role] for role in given})
    return None


def _numbers(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def read_pixel_table(table: Table, columns: Columns, reading: Reading) -> Found:
    path, notes = table.path, []
    if not any(columns.header) and "label" not in columns.at and not _all_pixels(columns, reading):
        label = _label_column(table, columns)
        columns = columns._replace(at=columns.at | {"label": label})
        notes.append(
            f"{path} has no header, and column {label + 1} is taken for the labels. "
            f"To confirm this, add `columns: {{label: {label + 1}}}` to the sequence file."
        )
    free = [at for at in range(len(columns.header)) if at not in columns.at.values()]
    named = any(columns.header)
    pixels = [at for at in free if not named or _PIXEL_HEADER.fullmatch(columns.header[at])]
    if others := [name for at in sorted({*free} - {*pixels}) if (name := columns.header[at])]:
        hint = " If one has the classes, add `columns: {label: NAME}` to the sequence file."
        notes.append(
            f"{path}: these columns are not pixels, and are left out: {some(others)}."
            + hint * ("label" not in columns.at)
        )
    values, rows = _read(table, columns, _in_order(pixels, columns.header))
    images = unflattened(values, reading, path)
    labels = [label_in(row.get("label", "")) for row in rows]
    image_sets: dict[str, SplitImages] = {}
    for split in dict.fromkeys(row["split"] for row in rows):
        own = [at for at, row in enumerate(rows) if row["split"] == split]
        name = f"{path} ({split})" if "split" in columns.at else str(path)
        image_sets[split] = ArrayImages(
            images if len(own) == len(rows) else images[own],
            Labels.from_names([labels[at] for at in own]),
            name,
        )
    notes += reading.without_effect(path, "root")
    return Found(image_sets, notes + check_labels(labels, path))


def _in_order(pixels: list[int], header: list[str]) -> list[int]:
    """By their numbers, because a program that sorts the columns puts pixel10 before pixel2."""
    around = {tuple(re.split(r"\d+", header[at].casefold())) for at in pixels}
    numbered = len(around) == 1 and len(around.pop()) == 2
    return sorted(pixels, key=lambda at: natural_key(header[at])) if numbered else pixels


def _all_pixels(columns: Columns, reading: Reading) -> bool:
    count = len(columns.header) - len(columns.at)
    return count == (
        math.prod(reading.image_shape) if reading.image_shape else math.isqrt(count) ** 2
    )


def _label_column(table: Table, columns: Columns) -> int:
    """The first or the last, where only one of them could be the classes."""
    counts = {0: Counter[str](), len(columns.header) - 1: Counter[str]()}
    for cells in (cells for _, cells in _data_rows(table, columns)):
        for at, count in counts.items():
            count.update(cells[at : at + 1])
    possible = [
        at
        for at, count in counts.items()
        if len(count) > 1 and min(count.values()) >= _FEWEST_IMAGES_OF_A_CLASS
    ]
    if len(possible) != 1:
        raise InputError(
            f"{table.path} has {len(columns.header):,} columns and no header. Say in the sequence "
            "file which has the labels: `columns: {label: 1}` for the first, or "
            f"`columns: {{label: {len(columns.header)}}}` for the last."
        )
    return possible[0]


def _data_rows(table: Table, columns: Columns) -> Iterator[Row]:
    """Not `Table.rows`: to tidy each of fifty million cells takes long."""
    for line, cells in table.raw_rows(columns.delimiter):
        header = all(tidy(cell) == name for cell, name in zip(cells, columns.header, strict=False))
        if line >= columns.first_line and not (
            header or not any(map(tidy, cells)) or is_comment(cells)
        ):
            yield line, cells


def _read(table: Table, columns: Columns, pixels: list[int]) -> _Images:
    most = min(table.text.count("\n") + 1, len(table.text) // max(len(pixels), 1) + 1)
    check_fits(4 * most * len(pixels), f"The pixels of {table.path}", "Use fewer rows.")
    if len(pixels) < _FEWEST_PIXELS:
        raise InputError(
            f"{table.path} seems to have a column for each pixel, but their headers have no "
            "numbers. Name them pixel1, pixel2 and so on."
        )
    values = np.empty((most, len(pixels)), dtype=np.float32)
    rows: list[dict[str, str]] = []
    pick, last = itemgetter(*pixels), max(pixels)
    for line, cells in _data_rows(table, columns):
        try:
            if len(cells) <= last:
                raise InputError(f"it has {len(cells):,} cells, not {len(columns.header):,}.")
            try:
                values[len(rows)] = pick(cells)
            except ValueError:
                values[len(rows)] = [_pixel(cells[at], at) for at in pixels]
            rows.append(values_in(cells, columns))
        except InputError as error:
            raise table.error(line, error) from None
    if not rows:
        raise InputError(f"{table.path} has no images. Add a row for each, under the header.")
    return _Images(values[: len(rows)], rows)


def _pixel(cell: str, at: int) -> float:
    """A number with a decimal comma, or an error that names the cell."""
    if _NUMBER.fullmatch(cell := tidy(cell)) and not _THOUSANDS.fullmatch(cell):
        return float(cell.replace(",", "."))
    raise InputError(
        f"column {at + 1} has {cell!r}. A pixel must be a plain number, such as 1024 or 0.5."
    )
