"""Printing an exhibit's comparison, and writing it to `<out>/reproduced/`."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd
from rich.console import Console

from sweep.report.figures.canvas import picture_files, render
from sweep.report.folder import publish
from sweep.report.table_formats import Table, as_csv, table_files
from sweep.report.terminal import print_table
from sweep.results.trials import Results
from sweep.store.records import digest
from sweep.thesis.curves import curves_chart, curves_table
from sweep.thesis.experiments import Exhibit
from sweep.thesis.launches import Launches
from sweep.thesis.tables import laid_out, numbers, table_entries

#: A wider table is printed in pieces.
_MOST_COLUMNS = 4


def compare(
    exhibit: Exhibit,
    launches: Launches,
    results: Results,
    tuning: Results | None,
    console: Console,
) -> None:
    name = f"{exhibit.kind}-{exhibit.number}"
    if exhibit.kind == "figure":
        tables = [curves_table(name, exhibit, launches, results)]
        if not tables[0].rows:
            return
        files = dict(picture_files(render(curves_chart(tables[0], results))))
        files |= table_files(tables[0])
        print_table(console, tables[0])
    else:
        entries = list(table_entries(exhibit, launches, results))
        tables = laid_out(name, exhibit, launches, entries, tuning)
        files = {f"{name}.csv": as_csv(pd.DataFrame(numbers(entries, launches.seeds)))}
        for table in tables:
            files[f"{table.name}.md"] = table.markdown().encode()
            files[f"{table.name}.tex"] = table.latex().encode()
        *pieces, last = (piece for table in tables for piece in _pieces(table))
        for piece in [*(replace(piece, caption="") for piece in pieces), last]:
            print_table(console, piece)
    # A part must not overwrite the whole table.
    part = f"-part-{digest(exhibit.sequences, exhibit.methods)[:6]}" if exhibit.narrowed else ""
    folder = results.store.folder.parent / "reproduced" / f"{name}-{launches.protocol}{part}"
    publish(folder, files.items())
    console.print(f"\nThe results are saved in {folder}", soft_wrap=True)


def _pieces(table: Table) -> Iterator[Table]:
    first, *rest = table.columns
    for start in range(0, len(rest), _MOST_COLUMNS):
        yield replace(table, columns=[first, *rest[start : start + _MOST_COLUMNS]])
