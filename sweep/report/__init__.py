"""A sweep's report, from its results store alone. docs/report.md says how to read it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from clmodels.options import option

if TYPE_CHECKING:
    import pandas as pd

    from sweep.results.trials import Results


__all__ = ["PaperKeys", "Spread", "paper_table", "trials_table", "write_report"]

Spread = Literal["sd", "se", "interval", "none"]


@dataclass(frozen=True)
class PaperKeys:
    """The keys that shape a paper's table."""

    columns: tuple[str, ...] = option(
        (),
        "What goes across a paper's table: sequence, sweep, a grid's key such as buffer, or "
        "protocol.FIELD; by default the grid's key if there is one, and otherwise sequence",
    )
    measure: tuple[str, ...] = option(
        (), "The measures in that table; by default the one that ranks the methods"
    )
    spread: Spread = option(
        "sd",
        "What follows ± in that table: the standard deviation over the seeds, the standard error, "
        "half of the 95% confidence interval, or nothing",
    )
    methods: tuple[str, ...] = option((), "The methods in that table, in order; by default all")


# All import late: matplotlib and pandas take seconds, and a printed summary needs neither.


def write_report(
    results: "Results", max_forgetting: float | None = None, *, keep_unchanged: bool = False
) -> list[Path]:
    """Write `<out>/<name>/report/` and return its files, the Pareto plots first."""
    from sweep.report.findings import Findings
    from sweep.report.folder import note_coverage, refuse_less, unchanged
    from sweep.report.sources import sources_of

    refuse_less(results)
    findings = Findings(results, max_forgetting)
    sources = sources_of(findings)
    paths = unchanged(results.store.folder / "report", sources) if keep_unchanged else []
    if not paths:
        from sweep.report.write import write_findings

        paths = write_findings(findings, sources)
    note_coverage(results)
    return paths


def paper_table(sweeps: Sequence["Results"], **keys: object) -> "pd.DataFrame":
    """The CSV file of `sweep.export`'s table, by method. It takes that command's keys `columns`,
    `measure`, `spread` and `methods`."""
    import pandas as pd

    from clmodels.options import parse_options
    from sweep.report.findings import Findings
    from sweep.report.paper import PaperLayout, wide_table

    choice = PaperKeys(**parse_options(PaperKeys, keys))
    table = wide_table(PaperLayout([Findings(results) for results in sweeps], choice), "table")
    return pd.DataFrame(table.numbers()).set_index("method").apply(pd.to_numeric)


def trials_table(results: "Results") -> "pd.DataFrame":
    """A row a finished trial, as in `trials.parquet`."""
    from sweep.report.dataframes import trials_frame
    from sweep.report.findings import Findings

    return trials_frame(Findings(results))
