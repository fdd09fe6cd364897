"""Several sweeps side by side, in the terminal and in `comparisons/`."""

from collections.abc import Sequence

from rich.console import Console

from sweep.results.trials import Results


def compare(sweeps: Sequence[Results], console: Console) -> None:
    from sweep.report.comparison import Comparison
    from sweep.report.summary import print_paths, print_table
    from sweep.report.write import write_comparison

    comparison = Comparison(sweeps)
    paths = write_comparison(comparison)
    print_table(console, comparison.table().hiding("trial", "stored_bytes", "needs_task_identity"))
    print_paths(paths, console)
