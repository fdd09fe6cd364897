"""What `sweep.reproduce` works through: one table or figure after another."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from sweep.papers.launches import Launch, Launches
from sweep.papers.others import PaperLaunches
from sweep.papers.thesis import TableOrFigure
from sweep.results.trials import Results
from sweep.store.folder import Store


@dataclass(frozen=True)
class OfThesis:
    item: TableOrFigure
    launches: Launches

    @property
    def title(self) -> str:
        return self.item.title

    def __iter__(self) -> Iterator[Launch]:
        """The table's come last, with the strengths that are tuned when they are asked for."""
        item, launches = self.item, self.launches
        if item.kind == "figure":
            yield launches.figure(item)
            return
        if tuning := launches.tuning(item.methods):
            yield tuning
        tuned = self._tuned()
        strengths = launches.strengths(item.methods, tuned) if tuned else {}
        yield from launches.table(item, strengths)

    def compare(self, console: Console) -> None:
        from sweep.papers.thesis_report import compare  # matplotlib would delay the first run

        item, launches = self.item, self.launches
        is_figure = item.kind == "figure"
        if results := _stored(launches.figure(item).folder if is_figure else launches.folder):
            compare(item, launches, results, None if is_figure else self._tuned(), console)

    def _tuned(self) -> Results | None:
        tuning = self.launches.tuning(self.item.methods)
        return _stored(tuning.folder) if tuning else None


@dataclass(frozen=True)
class OfPaper:
    launches: PaperLaunches

    @property
    def title(self) -> str:
        return self.launches.table.title

    def __iter__(self) -> Iterator[Launch]:
        return iter(self.launches)

    def compare(self, console: Console) -> None:
        from sweep.papers.others_report import compare_with_paper

        folders = {launch.keys["seq"]: launch.folder for launch in self}
        if sweeps := {seq: found for seq in folders if (found := _stored(folders[seq]))}:
            compare_with_paper(self.launches, sweeps, Path(self.launches.passed["out"]), console)


Part = OfThesis | OfPaper


def _stored(folder: Path) -> Results | None:
    store = Store(folder)
    return Results.load(store) if store.exists() else None
