"""A sweep's report, from its results store alone. docs/report.md says how to read it."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from sweep.results.trials import Results

__all__ = ["trials_table", "write_report"]

# Both import late: matplotlib and pandas take seconds, and a printed summary needs neither.


def write_report(results: "Results", max_forgetting: float | None = None) -> list[Path]:
    """Write `<out>/<name>/report/` and return its files, the Pareto plots first."""
    from sweep.report.coverage import note_coverage, refuse_less
    from sweep.report.findings import Findings
    from sweep.report.write import write_findings

    refuse_less(results)
    paths = write_findings(Findings(results, max_forgetting))
    note_coverage(results)
    return paths


def trials_table(results: "Results") -> "pd.DataFrame":
    """A row a finished trial, as in `trials.parquet`."""
    from sweep.report.findings import Findings
    from sweep.report.frames import trials_frame

    return trials_frame(Findings(results))
