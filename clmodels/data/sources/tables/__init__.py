"""Tables as programs and spreadsheets save them: of image files, or of pixels."""

from pathlib import Path

from clmodels.data.sequence_spec import Reading
from clmodels.data.source import Found
from clmodels.data.sources.tables.columns import find_columns
from clmodels.data.sources.tables.image_list import ListedFiles, read_image_list
from clmodels.data.sources.tables.pixel_table import find_pixel_columns, read_pixel_table
from clmodels.data.sources.tables.rows import JSON_SUFFIXES, Records, Table

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, *JSON_SUFFIXES, ".parquet")


def open_table(path: Path) -> Table:
    return Table(path) if path.suffix.casefold() in TEXT_SUFFIXES else Records(path)


def read_table(path: Path, reading: Reading) -> Found:
    """The images for each value of the column `split`, or all of them."""
    table = open_table(path)
    is_text = not isinstance(table, Records)
    if is_text and (columns := find_pixel_columns(table, dict(reading.columns))):
        return read_pixel_table(table, columns, reading)
    files = ListedFiles(path, reading)
    return read_image_list(table, find_columns(table, dict(reading.columns), files), files)
