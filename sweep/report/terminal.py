"""Tables in a terminal, with no figure cut."""

import rich.table
from rich.cells import cell_len
from rich.console import Console

#: A column of text is folded down to this width, and no further.
_NARROWEST_TEXT = 12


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
