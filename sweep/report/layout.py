"""Results with methods down and the values of some keys across, for a table or a figure."""

from collections import Counter
from collections.abc import Sequence

from clmodels.errors import InputError, match_name
from sweep.keys.spelling import spell
from sweep.report import notes
from sweep.report.choice import TableChoice
from sweep.report.entries import CONDITIONS, Entry, entries_of, grid_keys
from sweep.report.findings import Findings
from sweep.report.text import counted, file_name, listed, name_of
from sweep.results.grid import Place, fits, fullest
from sweep.results.measures import MEASURES
from sweep.results.references import STAND_IN

_SPREADS = {
    "sd": "one standard deviation over the seeds",
    "se": "one standard error over the seeds",
    "interval": "a 95% confidence interval over seeds and test images",
}


class Layout:
    """A column holds one sequence under one protocol, so its results can be compared."""

    def __init__(self, sweeps: Sequence[Findings], choice: TableChoice) -> None:
        entries = entries_of(sweeps)
        if not entries:
            raise InputError(f"{listed(sweep.name for sweep in sweeps)}: nothing was launched yet.")
        asked = _known_keys(choice.columns, entries) or grid_keys(entries)[:1] or ["sequence"]
        self.sweeps = sweeps
        self.entries = _of_methods(entries, choice.methods)
        self.split, self.spread = entries[0].split, choice.spread
        measures = [match_name(name, MEASURES, "measure") for name in choice.measure]
        self.measures = list(dict.fromkeys(measures)) or [sweeps[0].rank_by]
        self.asked = asked
        if self.split == "test" and any(entry.has_result for entry in self.entries):
            for name in measures:
                if not any(entry.by_seed(name) for entry in self.entries):
                    if why := self._without_reference():
                        raise InputError(f"{why[0]} Until then, give measure={STAND_IN}.")
                    raise InputError(f"measure={name} was not measured in any of these runs.")
        self.keys = _with_conditions(asked, self.entries)
        self.places = fullest(map(self.place_of, self.entries))
        #: By the row's label, then by column.
        self.rows: dict[str, dict[Place, Entry]] = {}
        for entry, label in zip(self.entries, self._labels(), strict=True):
            cells = self.rows.get(label, {}) | dict.fromkeys(self._places_of(entry), entry)
            self.rows[label] = {place: cells[place] for place in self.places if place in cells}

    @property
    def heading(self) -> str:
        what = listed(map(name_of, self.measures))
        return f"{what[0].upper()}{what[1:]} by {listed(self.asked)}"

    @property
    def file_name(self) -> str:
        return file_name(f"{'+'.join(self.measures)}-by-{'+'.join(self.asked)}")

    def title(self, place: Place, without: str | None = None) -> str:
        """`c10-2, buffer=200`."""
        return ", ".join(
            value if key in ("sequence", "sweep", "protocol") else f"{_short(key)}={value}"
            for key, value in zip(self.keys, place, strict=True)
            if value is not None and key != without
        )

    def scoring(self) -> str:
        """Where the figures come from, for a caption."""
        what = listed(f"{name_of(name)} ({MEASURES[name].unit})" for name in self.measures)
        under: dict[str, dict[str, None]] = {}
        varied = [_short(key) for key in self.keys if key.startswith("protocol.")]
        for entry in self.entries:
            under.setdefault(notes.protocol(entry.findings, varied), {})[entry.sequence] = None
        where = listed(f"{listed(names)} under the {key} protocol" for key, names in under.items())
        said = f"{what[0].upper()}{what[1:]} on the {self.split} split of {where}."
        if (limit := self.entries[0].findings.max_forgetting) is not None:
            said += f" Settings were chosen among trials that forget at most {limit:g} points."
        if self.split != "test":
            return f"{said} No setting is confirmed, so these are optimistic search results."
        seeds = sorted({e.standing.seeds or 0 for e in self.entries if e.has_result})
        if not seeds:
            return said
        count = f"{seeds[0]} to " * (len(seeds) > 1) + counted(seeds[-1], "fresh seed")
        has_spread = self.spread in _SPREADS and seeds[-1] > 1
        spread = f", ± {_SPREADS[self.spread]}" if has_spread else ""
        return f"{said} Each result is the mean of {count}{spread}."

    def gaps(self) -> str:
        """Why a result is missing, for a caption."""
        lost = [
            f"{label} at {self.title(place)} ({entry.standing.status})"
            for label, cells in self.rows.items()
            for place, entry in cells.items()
            if not entry.has_result
        ]
        said = [f"There is no result for {listed(lost)}."] if lost else []
        return " ".join(said + self._without_reference())

    def _without_reference(self) -> list[str]:
        if "intransigence" not in self.measures:
            return []
        return [line for sweep in self.sweeps for line in notes.unsound_reference(sweep)]

    def place_of(self, entry: Entry) -> Place:
        return tuple(map(entry.at, self.keys))

    def _places_of(self, entry: Entry) -> list[Place]:
        """A method that lacks an option stands in the columns of all its values."""
        own = self.place_of(entry)
        return [place for place in self.places if fits(own, place)]

    def _labels(self) -> list[str]:
        """Where two sweeps have a result for one cell, the method gets a row for each sweep."""
        labelled = [(_label(entry, self.keys), entry) for entry in self.entries]
        cells = Counter((label, p) for label, entry in labelled for p in self._places_of(entry))
        twice = {label for (label, _), count in cells.items() if count > 1}
        return [
            f"{label} ({entry.findings.name})" if label in twice else label
            for label, entry in labelled
        ]


def _short(key: str) -> str:
    return key.removeprefix("protocol.")


def _known_keys(given: Sequence[str], entries: Sequence[Entry]) -> list[str]:
    pins = [key for entry in entries for key in entry.study.pins]
    options = [*grid_keys(entries), *pins, *(key.rpartition(".")[2] for key in pins)]
    known, found = ["sequence", "sweep", *options, *CONDITIONS], []
    for key in given:
        key = "sequence" if key == "seq" else key.removeprefix("grid.")
        try:
            found.append(match_name(key, known, "key"))
        except InputError as error:
            grids = ", ".join(grid_keys(entries)) or "these sweeps have none"
            guess = str(error).partition(" Did you mean")
            raise InputError(
                f"columns={key} is not allowed: it must be sequence, sweep, protocol.FIELD, or an "
                f"option that was set or had a grid ({grids}).{''.join(guess[1:])}"
            ) from None
    return list(dict.fromkeys(found))


def _of_methods(entries: list[Entry], methods: Sequence[str]) -> list[Entry]:
    known = [name for entry in entries for name in (entry.method, entry.study.label)]
    wanted = [name if name in known else match_name(name, known, "method") for name in methods]
    chosen = {id(e): e for name in wanted for e in entries if name in (e.method, e.study.label)}
    return list(chosen.values()) if wanted else entries


def _with_conditions(asked: list[str], entries: Sequence[Entry]) -> list[str]:
    """Add each condition that would otherwise differ within a column."""
    keys = list(asked)
    for condition in CONDITIONS:
        apart = [key for key in keys if key in CONDITIONS or key == "sweep"]
        before = {tuple(map(entry.at, apart)) for entry in entries}
        if len({tuple(map(entry.at, [*apart, condition])) for entry in entries}) > len(before):
            keys.append(condition)
    return sorted(keys, key=lambda key: (key != "sequence", key in asked))


def _label(entry: Entry, keys: Sequence[str]) -> str:
    """With the values of the grid's keys that do not go across."""
    words = [
        f"{key.removeprefix(f'{entry.method}.')}={spell(value)}"
        for key, value in entry.study.grid.items()
        if key not in keys and key.rpartition(".")[2] not in keys
    ]
    return " ".join([entry.method, *words])
