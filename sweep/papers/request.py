"""The keys of `sweep.reproduce`, checked before PyTorch or any data are loaded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from clmodels.errors import InputError
from clmodels.options import options_of, parse_options
from clmodels.protocol import Protocol
from sweep.keys.arguments import read_arguments, split_arguments
from sweep.keys.settings import ReproduceSettings
from sweep.keys.spelling import command, spell
from sweep.papers.launches import Launches
from sweep.papers.others import PaperLaunches, PaperTable, find_tables
from sweep.papers.parts import OfPaper, OfThesis, Part
from sweep.papers.thesis import Experiment, TableOrFigure, choose, find_in_thesis

#: The rest go to `sweep.launch` as they are.
_OWN_KEYS = ("table", "figure", "paper", "seq", "methods", "seeds", "protocol", "dry_run")


@dataclass(frozen=True)
class ReproduceRequest:
    #: Narrowed to the sequences and methods that were asked for.
    of_thesis: list[TableOrFigure]
    #: Another paper's, narrowed likewise. There are either these or `of_thesis`.
    tables: list[PaperTable]
    given: dict[str, Any]
    fields: dict[str, Any]
    typed: dict[str, str]

    @property
    def settings(self) -> ReproduceSettings:
        return ReproduceSettings(**self.given)

    @property
    def passed(self) -> dict[str, str]:
        """Its paths are absolute, since they go into config files that lie elsewhere."""
        given = {"out": self.settings.out} | self.given
        found = {k: spell(v) for k, v in given.items() if k not in _OWN_KEYS and v is not None}
        paths = ["out", "data", *["cluster"] * found.get("cluster", "").endswith((".yaml", ".yml"))]
        return found | {key: str(Path(found[key]).absolute()) for key in paths if key in found}

    def protocol(self, *, has_gpu: bool) -> str | None:
        """None for another paper, whose tables have their own."""
        if self.tables:
            return None
        chosen = self.settings.protocol
        return chosen if chosen != "auto" else "thesis" if has_gpu else "quick"

    def parts(self, *, has_gpu: bool) -> list[Part]:
        if protocol := self.protocol(has_gpu=has_gpu):
            return [OfThesis(e, self.launches(e.experiment, protocol)) for e in self.of_thesis]
        tables = [table for table in self.tables if has_gpu or not table.needs_gpu] or self.tables
        shared = self.settings.seeds, self.fields, self.passed
        return [OfPaper(PaperLaunches(table, *shared)) for table in tables]

    def launches(self, experiment: Experiment, protocol: str) -> Launches:
        usual = options_of(ReproduceSettings)["seeds"].default_for(protocol)
        seeds = self.given.get("seeds", usual)
        return Launches(experiment, protocol == "quick", seeds, self.fields, self.passed)

    def command(self, protocol: str | None) -> str:
        """The one that resumes it."""
        keys = self.typed | ({"protocol": protocol} if protocol else {})
        return command("reproduce", [f"{key}={value}" for key, value in keys.items()])


def read_request(argv: Sequence[str]) -> ReproduceRequest:
    arguments = read_arguments(argv)
    fields = {
        key.removeprefix("protocol."): arguments.pop(key)
        for key in list(arguments)
        if key.startswith("protocol.")
    }
    given = parse_options(ReproduceSettings, arguments)
    settings = ReproduceSettings(**given)
    fields = parse_options(Protocol, fields, "protocol.")
    if ".py:" in fields.get("network", ""):  # as for the paths in `ReproduceRequest.passed`
        fields["network"] = str(Path(fields["network"]).absolute())
    if not settings.paper:
        return ReproduceRequest(_of_thesis(settings), [], given, fields, split_arguments(argv))
    if settings.table or settings.figure or settings.protocol != "auto":
        raise InputError(
            "table, figure and protocol choose among the thesis's experiments, and paper names "
            "another paper. Remove them, or remove paper."
        )
    tables = find_tables(settings.paper, settings.seq, settings.methods)
    return ReproduceRequest([], tables, given, fields, split_arguments(argv))


def _of_thesis(settings: ReproduceSettings) -> list[TableOrFigure]:
    of_thesis = find_in_thesis("table", settings.table) + find_in_thesis("figure", settings.figure)
    if not of_thesis:
        raise InputError(
            "Give a table or a figure, as in table=4.1 or figure=4.9, or a paper, as in "
            "paper=buzzega-2020. See --help."
        )
    columns = [name for item in of_thesis for name in item.sequences]
    rows = [name for item in of_thesis for name in item.methods]
    sequences = choose(settings.seq, columns, "sequence") or columns
    methods = choose(settings.methods, rows, "method") or rows
    narrowed = [_narrow(item, sequences, methods) for item in of_thesis]
    if not any(narrowed):
        raise InputError(
            "None of these tables has those methods on those sequences. "
            "Change or remove methods= and seq=."
        )
    return list(filter(None, narrowed))


def _narrow(item: TableOrFigure, sequences: list[str], methods: list[str]) -> TableOrFigure | None:
    """Vanilla stays wherever intransigence is measured from it."""
    if not set(item.sequences) & set(sequences) or not set(item.methods) & set(methods):
        return None
    kept = [*methods, "vanilla"] if "intransigence" in item.published else methods
    part = replace(
        item,
        sequences=tuple(name for name in item.sequences if name in sequences),
        methods=tuple(name for name in item.methods if name in kept),
    )
    return replace(part, narrowed=part != item)
