"""JSON Lines and Parquet files that list images, with the same rows of cells as a CSV file."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from clmodels.data.limits import MOST_CSV_BYTES, check_fits
from clmodels.data.pixels import SUFFIXES
from clmodels.data.sources.tables.rows import SEVERAL, Columns, Row, Table, tidy
from clmodels.errors import InputError
from clmodels.files.textfile import read_text

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")

_BETWEEN_RECORDS = re.compile(r"[\s,\[\]\ufeff]*")

_Record = tuple[int, dict[str, Any]]  # the line and the values


class Records(Table):
    """Rows that name their own columns. The header is on line 0."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._unit = "line" if path.suffix.casefold() in JSON_SUFFIXES else "row"
        records = list(self._from_json() if self._unit == "line" else self._from_parquet())
        header = list(dict.fromkeys(key for _, record in records for key in record))
        self._rows = [(0, list(map(tidy, header)))] if header else []
        self._rows += [(at, [_cell(record.get(key)) for key in header]) for at, record in records]

    @cached_property
    def heads(self) -> dict[str, list[Row]]:
        return {",": self._rows[:2]}

    def raw_rows(self, delimiter: str) -> Iterator[Row]:
        return iter(self._rows)

    def body(self, columns: Columns) -> Iterator[Row]:
        return (row for row in self._rows[1:] if any(row[1]))

    def error(self, line: int, cause: object) -> InputError:
        return InputError(f"{self.path}, {self._unit} {line}: {cause}")

    def _from_json(self) -> Iterator[_Record]:
        """An object may also take several lines, and all may be in one list."""
        text, decoder = read_text(self.path, MOST_CSV_BYTES), json.JSONDecoder()
        line, start, end = 1, 0, 0
        while (between := _BETWEEN_RECORDS.match(text, end)) and between.end() < len(text):
            line += text.count("\n", start, between.end())
            start = between.end()
            try:
                record, end = decoder.raw_decode(text, start)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise self.error(
                    line,
                    f"{text[start : start + 60].splitlines()[0]!r} is not a valid JSON object. "
                    'Write each line as {"file_name": "001.png", "label": "cat"}.',
                )
            if record and all(key.lower().endswith(SUFFIXES) for key in record):
                yield from ((line, {"file_name": key, "label": record[key]}) for key in record)
            else:
                yield line, record

    def _from_parquet(self) -> Iterator[_Record]:
        try:
            with pq.ParquetFile(self.path) as file:
                groups = map(file.metadata.row_group, range(file.num_row_groups))
                size = sum(group.total_byte_size for group in groups)
                check_fits(size, f"Reading {self.path}", "Keep only its paths and labels.")
                return enumerate(file.read().to_pylist(), start=1)
        except (pa.ArrowException, OSError) as error:
            raise InputError(
                f"{self.path} can't be read as Parquet ({error}). Copy or download it again. In a "
                "clone, run `git lfs pull`."
            ) from None


def _cell(value: object) -> str:
    if isinstance(value, list) and len(value) < 2:
        return _cell(next(iter(value), None))
    if isinstance(value, list | dict):
        return SEVERAL
    if value is None or value != value:  # NaN
        return ""
    return tidy(value.decode(errors="replace") if isinstance(value, bytes) else str(value))
