"""The files of `<out>/<name>/report/`."""

from collections.abc import Iterator
from pathlib import Path

from sweep.report.comparison import Comparison
from sweep.report.dataframes import runs_frame, trials_frame
from sweep.report.figures.canvas import picture_files, render
from sweep.report.figures.catalogue import all_charts
from sweep.report.figures.grid import grid_chart, grid_charts
from sweep.report.figures.tradeoff import pareto
from sweep.report.findings import Findings
from sweep.report.folder import publish
from sweep.report.page import page
from sweep.report.paper import PaperLayout
from sweep.report.table_formats import Table, as_csv, table_files
from sweep.report.tables import all_tables
from sweep.store.files import write_atomically


def write_findings(findings: Findings, sources: str | None) -> list[Path]:
    return publish(findings.results.store.folder / "report", _files(findings), sources)


def write_comparison(comparison: Comparison) -> list[Path]:
    charts = [comparison.chart(), *grid_charts(comparison.sweeps)]
    files = [file for chart in charts for file in picture_files(render(chart))]
    files += table_files(comparison.table())
    for table in (comparison.wide, comparison.verdicts(), comparison.differences):
        files += table_files(table) if table and table.rows else ()
    return publish(comparison.folder, files)


def write_chosen(folder: Path, table: Table, layout: PaperLayout) -> list[Path]:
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
    trials = trials_frame(findings)
    yield "trials.parquet", trials.to_parquet(index=False)
    yield "trials.csv", as_csv(trials)
    yield "runs.parquet", runs_frame(findings).to_parquet(index=False)
    pictures = [render(chart) for chart in all_charts(findings)]
    for picture in pictures:
        yield from picture_files(picture, "figures/")
    tables = all_tables(findings)
    for table in tables:
        yield from table_files(table, "tables/")
    yield "index.html", page(findings, [headline, *pictures], tables)
