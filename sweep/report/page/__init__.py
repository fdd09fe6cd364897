"""`index.html`: the whole report as one file that needs no network."""

import base64
import gzip
from collections.abc import Sequence
from importlib.resources import files

import jinja2

from sweep.report import commands, notes
from sweep.report.commands import recommended_settings
from sweep.report.failures import failures_of
from sweep.report.figures.canvas import Picture, picture_files
from sweep.report.figures.styles import styles_of
from sweep.report.findings import Findings
from sweep.report.page.plot import plot_data
from sweep.report.page.provenance import provenance
from sweep.report.ranking import rankings
from sweep.report.table_formats import Table, table_files

#: A longer table is cut. Its files under `tables/` have all of it.
_MOST_ROWS = 300
#: Each brings its log into the page.
_MOST_FAILURES = 30
_SCRIPTS = ("take.js", "tables.js", "trial.js", "plot.js", "pointer.js")
_MEDIA_TYPES = {
    "png": "image/png",
    "pdf": "application/pdf",
    "svg": "image/svg+xml",
    "csv": "text/csv",
    "md": "text/markdown",
    "tex": "text/x-tex",
}


def page(findings: Findings, pictures: Sequence[Picture], tables: Sequence[Table]) -> bytes:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters["base64"] = _base64
    environment.filters["packed"] = _packed
    ranked = rankings(findings)
    html = environment.from_string(_asset("index.html")).render(
        findings=findings,
        protocol=notes.protocol(findings),
        headlines=[notes.headline(ranking) for ranking in ranked],
        next_steps=commands.longer_reference(findings) + commands.more_seeds(findings),
        failures=failures_of(findings.results),
        most_failures=_MOST_FAILURES,
        caveats=notes.caveats(findings),
        troubles=[line for method in findings.methods for line in notes.troubles(method)],
        settings=recommended_settings(findings),
        picture_files=picture_files,
        table_files=table_files,
        media_types=_MEDIA_TYPES,
        confirm_command=commands.confirm_command(findings),
        launch_command=commands.launch_command(findings),
        styles=styles_of(method.study for method in findings.methods),
        plot=plot_data(findings),
        pictures=pictures,
        tables={table.name: table for table in tables},
        most_rows=_MOST_ROWS,
        provenance=provenance(findings),
        style=_asset("style.css"),
        script="\n".join(map(_asset, _SCRIPTS)),
        unpack=_asset("unpack.js"),
        plotly=(files("plotly") / "package_data" / "plotly.min.js").read_bytes(),
    )
    return html.encode(errors="replace")


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _packed(content: bytes) -> str:
    """For `unpack.js`. Without a date, equal results give equal pages."""
    return _base64(gzip.compress(content, compresslevel=6, mtime=0))


def _asset(name: str) -> str:
    return (files(__name__) / name).read_text("utf-8")
