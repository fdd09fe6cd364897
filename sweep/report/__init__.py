"""A sweep's report, from its results store alone. docs/report.md says how to read it."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from sweep.results.trials import Results

__all__ = ["draw_figure", "trials_table", "write_report"]

# All import late: matplotlib and pandas take seconds, and a printed summary needs neither.


def write_report(results: "Results", max_forgetting: float | None = None) -> list[Path]:
    """Write `<out>/<name>/report/` and return its files, the Pareto plots first."""
    from sweep.report.coverage import note_coverage, refuse_less
    from sweep.report.findings import Findings
    from sweep.report.write import write_findings

    refuse_less(results)
    paths = write_findings(Findings(results, max_forgetting))
    note_coverage(results)
    return paths


def draw_figure(folder: str | Path, name: str) -> "Figure":
    """A figure of the sweep in `folder`, drawn anew, by its file's name: `pareto`, `accuracy`."""
    from sweep.report.figures.canvas import live_figure
    from sweep.report.figures.catalogue import chart_named
    from sweep.report.findings import Findings
    from sweep.results.gaps import load_readable
    from sweep.store.folder import Store

    results = load_readable(Store(Path(folder).expanduser().absolute()))
    return live_figure(chart_named(Findings(results), name))


def trials_table(results: "Results") -> "pd.DataFrame":
    """A row a finished trial, as in `trials.parquet`."""
    from sweep.report.findings import Findings
    from sweep.report.frames import trials_frame

    return trials_frame(Findings(results))
