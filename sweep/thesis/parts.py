"""What `sweep.reproduce` works through: one table or figure after another."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from sweep.results.trials import Results
from sweep.store.folder import Store
from sweep.thesis.experiments import Exhibit
from sweep.thesis.launches import Launch, Launches
from sweep.thesis.papers import PaperLaunches


@dataclass(frozen=True)
class OfThesis:
    exhibit: Exhibit
    launches: Launches

    @property
    def title(self) -> str:
        return self.exhibit.title

    def __iter__(self) -> Iterator[Launch]:
        """The table's come last, with the strengths that are tuned when they are asked for."""
        exhibit, launches = self.exhibit, self.launches
        if exhibit.kind == "figure":
            yield launches.figure(exhibit)
            return
        if tuning := launches.tuning(exhibit.methods):
            yield tuning
        tuned = self._tuned()
        strengths = launches.strengths(exhibit.methods, tuned) if tuned else {}
        yield from launches.table(exhibit, strengths)

    def compare(self, console: Console) -> None:
        from sweep.thesis.comparison import compare  # matplotlib would delay the first run

        exhibit, launches = self.exhibit, self.launches
        is_figure = exhibit.kind == "figure"
        if results := _stored(launches.figure(exhibit).folder if is_figure else launches.folder):
            compare(exhibit, launches, results, None if is_figure else self._tuned(), console)

    def _tuned(self) -> Results | None:
        tuning = self.launches.tuning(self.exhibit.methods)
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
        from sweep.thesis.paper_tables import compare_with_paper

        folders = {launch.keys["seq"]: launch.folder for launch in self}
        if sweeps := {seq: found for seq in folders if (found := _stored(folders[seq]))}:
            compare_with_paper(self.launches, sweeps, Path(self.launches.passed["out"]), console)


Part = OfThesis | OfPaper


def _stored(folder: Path) -> Results | None:
    store = Store(folder)
    return Results.load(store) if store.exists() else None
