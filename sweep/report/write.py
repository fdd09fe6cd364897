"""The files of `<out>/<name>/report/`."""

from collections.abc import Iterator
from pathlib import Path

from sweep.report import frames
from sweep.report.comparison import Comparison
from sweep.report.figures.canvas import render
from sweep.report.figures.catalogue import all_charts
from sweep.report.figures.grid import grid_chart, grid_charts
from sweep.report.figures.tradeoff import pareto
from sweep.report.files import picture_files, table_files
from sweep.report.findings import Findings
from sweep.report.folder import publish
from sweep.report.layout import Layout
from sweep.report.page import page
from sweep.report.table import Table
from sweep.report.tables import all_tables
from sweep.store.files import write_atomically

__all__ = ["picture_files", "table_files", "write_chosen", "write_comparison", "write_findings"]


def write_findings(findings: Findings) -> list[Path]:
    return publish(findings.results.store.folder / "report", _files(findings))


def write_comparison(comparison: Comparison) -> list[Path]:
    charts = [comparison.chart(), *grid_charts(comparison.sweeps)]
    files = [file for chart in charts for file in picture_files(render(chart))]
    files += table_files(comparison.table())
    for table in (comparison.wide, comparison.verdicts(), comparison.differences):
        files += table_files(table) if table and table.rows else ()
    return publish(comparison.folder, files)


def write_chosen(folder: Path, table: Table, layout: Layout) -> list[Path]:
    """A paper may include these files, so an export with other keys leaves them alone."""
    files = dict(table_files(table))
    if chart := grid_chart(layout, f"{table.name}-plot"):
        files |= picture_files(render(chart))
    for name, content in files.items():
        write_atomically(folder / name, content)
    return [folder / name for name in files]


def _files(findings: Findings) -> Iterator[tuple[str, bytes]]:
    headline = render(pareto(findings))
    yield from picture_files(headline)
    trials = frames.trials_frame(findings)
    yield "trials.parquet", trials.to_parquet(index=False)
    yield "trials.csv", frames.as_csv(trials)
    yield "runs.parquet", frames.runs_frame(findings).to_parquet(index=False)
    pictures = [render(chart) for chart in all_charts(findings)]
    for picture in pictures:
        yield from picture_files(picture, "figures/")
    tables = all_tables(findings)
    for table in tables:
        yield from table_files(table, "tables/")
    yield "index.html", page(findings, [headline, *pictures], tables)
