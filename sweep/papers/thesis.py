"""The files in `search_spaces/thesis/`: the thesis's settings and its published values."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from clmodels.errors import match_name
from clmodels.files.yamlfile import read_yaml
from sweep.plan.spaces import shipped_folder

#: By measure, method and sequence. A control of ours has no values.
Published = dict[str, dict[str, dict[str, float]]]


@dataclass(frozen=True)
class Row:
    """A method at the thesis's setting."""

    label: str
    method: str
    pins: dict[str, str]
    #: The row whose tuned strength it takes under `quick`.
    tuned_as: str | None
    #: The pins that differ on the experiment's long sequences.
    long: dict[str, str]


@dataclass(frozen=True)
class Experiment:
    """One file. Its tables share a protocol, and so one sweep."""

    name: str
    protocol: str
    #: The fields that its `quick` version changes.
    quick: dict[str, str]
    #: The sweep's own sequence, on which strengths are tuned.
    seq: str
    objectives: list[str]
    long: list[str]
    rows: dict[str, Row]


@dataclass(frozen=True)
class TableOrFigure:
    """A table or a figure of the thesis."""

    kind: str
    number: str
    experiment: Experiment
    sequences: tuple[str, ...]
    methods: tuple[str, ...]
    published: Published
    #: Whether rows or columns were left out.
    narrowed: bool = False

    @property
    def title(self) -> str:
        return f"{self.kind.capitalize()} {self.number}"


def find_in_thesis(kind: str, numbers: tuple[str, ...]) -> list[TableOrFigure]:
    files = (shipped_folder() / "thesis").glob("*.yaml")
    known = {each.number: each for file in files for each in _read(file) if each.kind == kind}
    return [known[number] for number in choose(numbers, sorted(known), kind)]


def choose(names: Iterable[str], known: Iterable[str], what: str) -> list[str]:
    """The known names that were given, each once. `all` stands for every one."""
    known = list(dict.fromkeys(known))
    chosen = list(dict.fromkeys(match_name(name, [*known, "all"], what) for name in names))
    return known if "all" in chosen else chosen


def _read(file: Path) -> Iterator[TableOrFigure]:
    content = read_yaml(file)
    experiment = Experiment(
        file.stem,
        content["protocol"],
        content.get("quick", {}),
        content["seq"],
        content.get("objectives", ["forgetting", "intransigence"]),
        content.get("long", []),
        {label: _row(label, dict(body or {})) for label, body in content["methods"].items()},
    )
    tables = {number: _published(table) for number, table in content["tables"].items()}
    for number, published in tables.items():
        sequences = tuple(content["tables"][number]["sequences"])
        methods = tuple(next(iter(published.values())))
        yield TableOrFigure("table", number, experiment, sequences, methods, published)
    for number, figure in content.get("figures", {}).items():
        points = {name: rows for table in figure["tables"] for name, rows in tables[table].items()}
        yield TableOrFigure(
            "figure", number, experiment, (figure["seq"],), (*figure["methods"],), points
        )


def _row(label: str, body: dict[str, Any]) -> Row:
    method, long = body.pop("method", label), body.pop("long", {})
    tuned_as = body.pop("tuned_as", None)
    return Row(label, method, body, tuned_as, long)


def _published(table: Mapping[str, Any]) -> Published:
    def by_sequence(values: list[str]) -> dict[str, float]:
        return dict(zip(table["sequences"], map(float, values), strict=True)) if values else {}

    return {
        measure: {method: by_sequence(values) for method, values in rows.items()}
        for measure, rows in table.items()
        if measure != "sequences"
    }
