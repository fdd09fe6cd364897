"""Tables, prose and commands in a terminal, with no figure cut."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import rich.table
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

if TYPE_CHECKING:
    from sweep.report.table_formats import Table

#: A column of text is folded down to this width, and no further.
_NARROWEST_TEXT = 12
_WIDEST_PROSE = 100


def print_uncut(console: Console, grid: rich.table.Table) -> None:
    """Right-aligned columns keep their cells whole. What does not fit runs past the edge.

    Left alone, rich would shorten figures and drop columns to fit.
    """
    for column in grid.columns:
        lines = [line for cell in column.cells for line in str(cell).splitlines()]
        widest = max(map(cell_len, [*str(column.header).split(), *lines]), default=0)
        if column.justify == "right" or widest <= _NARROWEST_TEXT:
            column.width = widest
        else:
            column.min_width, column.overflow = _NARROWEST_TEXT, "fold"
    left_and_right = grid.padding[1] + grid.padding[3]
    least = 1 + sum(
        (each.width or each.min_width or 0) + left_and_right + 1 for each in grid.columns
    )
    grid.width = least if least > console.width else None
    console.print(grid, crop=False)


def print_paths(paths: Iterable[Path], console: Console) -> None:
    """Where a report's main files are. The folder stands for each of its subfolders' files."""
    paths = list(paths)
    folder = paths[0].parent
    shown = [path for path in paths if path.parent == folder]
    shown += dict.fromkeys(path.parent for path in paths if path.parent != folder)
    print_heading(console, "Report")
    for path in shown:
        console.print(Text(f"  {path}"), soft_wrap=True)


def print_table(console: Console, table: "Table") -> None:
    print_heading(console, table.title)
    grid = rich.table.Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )
    cells = table.cells()
    for column, numeric in zip(table.shown, table.numeric(), strict=True):
        grid.add_column(Text(column.title), justify="right" if numeric else "left")
    for index, row in enumerate(cells):
        grid.add_row(*(Text(cell, "bold" * table.is_bold(index, i)) for i, cell in enumerate(row)))
    if cells:
        print_uncut(console, grid)
    print_lines(console, filter(None, [table.caption]), gap=False, style="dim")


def print_heading(console: Console, title: str) -> None:
    console.print()
    console.print(Text(title, "bold"))


def print_lines(console: Console, lines: Iterable[str], gap: bool = True, style: str = "") -> None:
    for index, line in enumerate(lines):
        if gap and index == 0:
            console.print()
        console.print(Text(line, style), width=min(console.width, _WIDEST_PROSE))


def print_command(console: Console, name: str, command: str) -> None:
    console.print(Text(f"# {name}", "dim"), soft_wrap=True)
    console.print(Text(command), soft_wrap=True)  # one line, so that it can be copied
