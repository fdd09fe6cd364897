"""Several sweeps side by side. They never share an axis or a rank: each is labelled and apart."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from sweep.report import across, notes, tables
from sweep.report.choice import TableChoice
from sweep.report.figures.canvas import Chart
from sweep.report.figures.styles import styles_of
from sweep.report.figures.tradeoff import chart_of
from sweep.report.findings import Findings
from sweep.report.layout import Layout
from sweep.report.panels import panels_of
from sweep.report.paper import wide_table
from sweep.report.ranking import Ranking, rankings
from sweep.report.table import Column, Table
from sweep.report.text import file_name, listed
from sweep.results.trials import Results


class Comparison:
    def __init__(self, sweeps: Sequence[Results], max_forgetting: float | None = None) -> None:
        self.sweeps = [Findings(results, max_forgetting) for results in sweeps]

    @property
    def folder(self) -> Path:
        out = self.sweeps[0].results.store.folder.parent
        return out / "comparisons" / file_name("+".join(sweep.name for sweep in self.sweeps))

    def table(self) -> Table:
        """The sweeps' rankings, one below the other."""
        rows = [
            {"sweep": sweep.name, "protocol": notes.protocol(sweep), **row}
            for sweep in self.sweeps
            for row in tables.ranking(sweep).rows
        ]
        measures = list(dict.fromkeys(name for sweep in self.sweeps for name in sweep.measures))
        # Sequence and protocol tell most sweeps apart, and a paper has no use for our names.
        apart = {(row["sweep"], row["sequence"], row["protocol"]) for row in rows}
        columns = [
            Column("sweep", "Sweep", hidden=len({key[1:] for key in apart}) == len(apart)),
            Column("sequence", "Sequence"),
            Column("protocol", "Protocol"),
            *tables.ranking_columns(measures, rows),
        ]
        caption = f"{self._choices()} Each sweep is ranked separately. {self._scoring()}"
        table = Table("ranking", "Rankings", caption, columns, rows, ("sweep", "sequence", "at"))
        return tables.without_constant_status(table)

    def verdicts(self) -> Table:
        """Each sweep's, on an equal share of the 5%."""
        rows = [
            {"sweep": name, **row}
            for name, found in self._rankings.items()
            for row in tables.verdict_rows(found)
        ]
        every = [ranking for found in self._rankings.values() for ranking in found]
        several = any(len(sweep.confirmed_on) > 1 for sweep in self.sweeps)
        first = [Column("sweep", "Sweep"), Column("sequence", "Sequence", hidden=not several)]
        table = tables.verdict_table(every, rows, first, 1 / len(self.sweeps))
        shared = "The sweeps share the 5%, so a sweep's own report may decide more pairs."
        return replace(table, caption=f"{table.caption} {shared}")

    def headlines(self) -> list[str]:
        """Who wins in each sweep."""
        return [
            f"{name}: {notes.headline(ranking)}"
            for name, found in self._rankings.items()
            for ranking in found
            if ranking.ranked
        ]

    @cached_property
    def _rankings(self) -> dict[str, list[Ranking]]:
        return {sweep.name: rankings(sweep, 1 / len(self.sweeps)) for sweep in self.sweeps}

    @cached_property
    def wide(self) -> Table | None:
        if not any(sweep.methods for sweep in self.sweeps):
            return None
        return wide_table(Layout(self.sweeps, TableChoice()), "table")

    @cached_property
    def differences(self) -> Table:
        return across.differences(self.sweeps)

    def warnings(self) -> list[str]:
        said = {sweep.name: notes.warnings(sweep) for sweep in self.sweeps}
        return [
            line if len(names) == len(said) else f"{listed(names)}: {line}"
            for line in dict.fromkeys(line for lines in said.values() for line in lines)
            for names in [[name for name in said if line in said[name]]]
        ]

    def chart(self) -> Chart:
        panels = [
            replace(panel, title=f"{sweep.name}\n{panel.title}")
            for sweep in self.sweeps
            for panel in panels_of(sweep, sweep.methods)
        ]
        styles = styles_of(method.study for sweep in self.sweeps for method in sweep.methods)
        return chart_of(panels, styles, f"Each sweep has its own axes. {self._scoring()}")

    def _choices(self) -> str:
        said = {sweep.name: notes.choice(sweep) for sweep in self.sweeps}
        if len(alike := set(said.values())) == 1:
            return alike.pop()
        return " ".join(f"{name}: {choice}" for name, choice in said.items())

    def _scoring(self) -> str:
        said = [f"{sweep.name}: {notes.scoring(sweep)}" for sweep in self.sweeps]
        said += [caveat for sweep in self.sweeps for caveat in notes.caveats(sweep)]
        return " ".join(dict.fromkeys(said))
