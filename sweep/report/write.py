"""The files of `<out>/<name>/report/`."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from sweep.report import frames
from sweep.report.comparison import Comparison
from sweep.report.figures.canvas import FORMATS, Picture, render
from sweep.report.figures.catalogue import all_charts
from sweep.report.figures.tradeoff import pareto
from sweep.report.findings import Findings
from sweep.report.folder import publish
from sweep.report.page import page
from sweep.report.table import Table
from sweep.report.tables import all_tables


def write_findings(findings: Findings) -> list[Path]:
    return publish(findings.results.store.folder / "report", _files(findings))


def write_comparison(comparison: Comparison) -> list[Path]:
    files = [*picture_files(render(comparison.chart())), *table_files(comparison.table())]
    return publish(comparison.folder, files)


def picture_files(picture: Picture, prefix: str = "") -> Iterator[tuple[str, bytes]]:
    for ending in FORMATS:
        yield f"{prefix}{picture.name}.{ending}", picture.images[ending]
    yield f"{prefix}{picture.name}.csv", frames.as_csv(picture.numbers)
    for key, numbers in picture.more_numbers.items():
        yield f"{prefix}{picture.name}-{key}.csv", frames.as_csv(numbers)


def table_files(table: Table, prefix: str = "") -> Iterator[tuple[str, bytes]]:
    yield f"{prefix}{table.name}.md", table.markdown().encode()
    yield f"{prefix}{table.name}.csv", frames.as_csv(pd.DataFrame(table.numbers(), dtype=object))
    yield f"{prefix}{table.name}.tex", table.latex().encode()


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
