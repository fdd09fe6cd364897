"""A figure or a table in each of its formats, by file name."""

from collections.abc import Iterator

import pandas as pd

from sweep.report import frames
from sweep.report.figures.canvas import Picture
from sweep.report.table import Table


def picture_files(picture: Picture, prefix: str = "") -> Iterator[tuple[str, bytes]]:
    for ending, image in picture.images.items():
        yield f"{prefix}{picture.name}.{ending}", image
    yield f"{prefix}{picture.name}.csv", frames.as_csv(picture.numbers)
    for key, numbers in picture.more_numbers.items():
        yield f"{prefix}{picture.name}-{key}.csv", frames.as_csv(numbers)


def table_files(table: Table, prefix: str = "") -> Iterator[tuple[str, bytes]]:
    yield f"{prefix}{table.name}.md", table.markdown().encode()
    yield f"{prefix}{table.name}.csv", frames.as_csv(pd.DataFrame(table.numbers(), dtype=object))
    yield f"{prefix}{table.name}.tex", table.latex().encode()
