"""The report in a terminal. The answer comes last, where the eye is when a sweep ends."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from sweep.report import notes, tables
from sweep.report.findings import Findings
from sweep.report.ranking import rankings
from sweep.report.table import Table
from sweep.report.text import counted
from sweep.results.trials import Results

__all__ = ["print_paths", "print_summary", "print_table"]

#: A longer front is thinned here. tables/fronts.csv has all of it.
_MOST_FRONT_ROWS = 12
_WIDEST_PROSE = 100


def print_summary(results: Results, console: Console, max_forgetting: float | None = None) -> None:
    findings = Findings(results, max_forgetting)
    if findings.header.seeds:
        _print_fronts(findings, console)
    if findings.confirmed_on:
        print_table(console, tables.confirmed(findings).hiding("seeds", "setting"))
    if findings.confirmed_on or any(method.complete for method in findings.methods):
        _print_answer(findings, console)
    _print_lines(console, notes.caveats(findings))


def print_paths(paths: Iterable[Path], console: Console) -> None:
    """Where a report's main files are. The folder stands for each of its subfolders' files."""
    paths = list(paths)
    folder = paths[0].parent
    shown = [path for path in paths if path.parent == folder]
    shown += dict.fromkeys(path.parent for path in paths if path.parent != folder)
    _print_heading(console, "Report")
    for path in shown:
        console.print(Text(f"  {path}"), soft_wrap=True)


def _print_fronts(findings: Findings, console: Console) -> None:
    table, rows, thinned = tables.fronts(findings), [], []
    for method in findings.methods:
        front = [row for row in table.rows if row["method"] == method.label]
        count = min(len(front), _MOST_FRONT_ROWS)
        rows += [front[i * (len(front) - 1) // max(count - 1, 1)] for i in range(count)]
        if count < len(front):
            thinned.append(f"{method.label}: {count} of {counted(len(front), 'point')} are shown.")
    print_table(console, replace(table, rows=rows))
    troubles = [line for method in findings.methods for line in notes.troubles(method)]
    _print_lines(console, thinned + troubles)


def _print_answer(findings: Findings, console: Console) -> None:
    table = tables.ranking(findings).hiding("sequence", "split", "seeds", "status")
    for each in rankings(findings):
        rows = [row for row in table.rows if row["sequence"] == each.sequence]
        title = (
            f"Ranking on {each.sequence}" if each.ranked else "Best trials on the validation split"
        )
        print_table(console, replace(table, title=title, rows=rows, caption=notes.choice(findings)))
        unranked = [
            f"{standing.method.label} is not ranked: {standing.status}"
            f"{', so its results are from the search' if standing.figures else ''}."
            for standing in each.standings
            if not standing.rank and (each.ranked or standing.status != "unconfirmed")
        ]
        _print_lines(console, unranked)
        if verdicts := notes.verdicts(each):
            _print_heading(
                console, "Verdicts on final accuracy (paired t tests at 5%, Holm's correction)"
            )
            _print_lines(console, verdicts, gap=False)
    if (volumes := tables.hypervolume(findings)).rows:
        print_table(console, volumes)
    if commands := notes.commands(findings):
        _print_heading(console, "Recommended settings")
    for name, command in commands:
        _print_command(console, name, command)
    if command_to_confirm := notes.confirm_command(findings):
        _print_command(
            console, "To confirm the settings that are still unconfirmed", command_to_confirm
        )


def print_table(console: Console, table: Table) -> None:
    _print_heading(console, table.title)
    grid = rich.table.Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )
    cells = table.cells()
    for index, (column, numeric) in enumerate(zip(table.shown, table.numeric(), strict=True)):
        # Titles wrap before figures do, and names fold rather than lose their ends.
        words = [*column.title.split(), *(row[index] for row in cells)]
        grid.add_column(
            Text(column.title),
            justify="right" if numeric else "left",
            overflow="fold",
            no_wrap=numeric and " " not in column.title,
            width=None if column.key in ("method", "setting") else max(map(len, words)),
        )
    for row in cells:
        grid.add_row(*map(Text, row))
    if cells:
        console.print(grid)
    _print_lines(console, filter(None, [table.caption]), gap=False, style="dim")


def _print_heading(console: Console, title: str) -> None:
    console.print()
    console.print(Text(title, "bold"))


def _print_lines(console: Console, lines: Iterable[str], gap: bool = True, style: str = "") -> None:
    for index, line in enumerate(lines):
        if gap and index == 0:
            console.print()
        console.print(Text(line, style), width=min(console.width, _WIDEST_PROSE))


def _print_command(console: Console, name: str, command: str) -> None:
    console.print(Text(f"# {name}", "dim"), soft_wrap=True)
    console.print(Text(command), soft_wrap=True)  # one line, so that it can be copied
