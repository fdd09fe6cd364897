"""Sweeps side by side, in the terminal and in `comparisons/`."""

from collections.abc import Sequence
from dataclasses import replace

from rich.console import Console

from sweep.report import PaperKeys
from sweep.results.trials import Results

#: A longer table of differences or verdicts is only in its files.
_MOST_DIFFERENCES = 20


def compare(
    sweeps: Sequence[Results], console: Console, max_forgetting: float | None = None
) -> None:
    from sweep.report.comparison import Comparison
    from sweep.report.terminal import print_lines, print_paths, print_table
    from sweep.report.write import write_comparison

    comparison = Comparison(sweeps, max_forgetting)
    paths = write_comparison(comparison)
    print_table(console, comparison.table().hiding("trial", "stored_bytes", "needs_task_identity"))
    differences, measure = comparison.differences, comparison.sweeps[0].rank_by
    rows = [row for row in differences.rows if row["measure"] == measure]
    if 0 < len(rows) <= _MOST_DIFFERENCES:
        print_table(console, replace(differences, rows=rows).hiding("p_holm"))
    if comparison.wide:
        print_table(console, comparison.wide)
    if 0 < len((verdicts := comparison.verdicts()).rows) <= _MOST_DIFFERENCES:
        print_table(console, verdicts)
    print_lines(console, comparison.headlines())
    print_paths(paths, console)


def tabulate(
    sweeps: Sequence[Results], choice: PaperKeys, console: Console, max_forgetting: float | None
) -> None:
    """The table for a paper, as the user shaped it."""
    from sweep.report.comparison import Comparison
    from sweep.report.paper import PaperLayout, wide_table
    from sweep.report.terminal import print_lines, print_paths, print_table
    from sweep.report.write import write_chosen

    comparison = Comparison(sweeps, max_forgetting)
    layout = PaperLayout(comparison.sweeps, choice)
    table = wide_table(layout, layout.file_name)
    paths = write_chosen(comparison.folder, table, layout)
    print_table(console, table)
    print_lines(console, comparison.warnings())
    print_paths(paths, console)
