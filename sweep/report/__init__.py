"""A sweep's report, from its results store alone. docs/report.md says how to read it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from sweep.results.trials import Results

__all__ = ["draw_figure", "paper_table", "trials_table", "write_report"]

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


def paper_table(sweeps: Sequence["Results"], **keys: object) -> "pd.DataFrame":
    """The CSV file of `sweep.export`'s table, by method. It takes that command's keys `columns`,
    `measure`, `spread` and `methods`."""
    import pandas as pd

    from clmodels.options import parse_options
    from sweep.report.choice import TableChoice
    from sweep.report.findings import Findings
    from sweep.report.layout import Layout
    from sweep.report.paper import wide_table

    choice = TableChoice(**parse_options(TableChoice, keys))
    table = wide_table(Layout([Findings(results) for results in sweeps], choice), "table")
    return pd.DataFrame(table.numbers()).set_index("method").apply(pd.to_numeric)


def trials_table(results: "Results") -> "pd.DataFrame":
    """A row a finished trial, as in `trials.parquet`."""
    from sweep.report.findings import Findings
    from sweep.report.frames import trials_frame

    return trials_frame(Findings(results))
