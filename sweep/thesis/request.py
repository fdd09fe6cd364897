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
from sweep.thesis.experiments import Exhibit, Experiment, choose, find_exhibits
from sweep.thesis.launches import Launches

#: The rest go to `sweep.launch` as they are.
_OWN_KEYS = ("table", "figure", "seq", "methods", "seeds", "protocol", "dry_run")


@dataclass(frozen=True)
class ReproduceRequest:
    #: Narrowed to the sequences and methods that were asked for.
    exhibits: list[Exhibit]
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

    def protocol(self, *, has_gpu: bool) -> str:
        chosen = self.settings.protocol
        return chosen if chosen != "auto" else "thesis" if has_gpu else "quick"

    def launches(self, experiment: Experiment, protocol: str) -> Launches:
        usual = options_of(ReproduceSettings)["seeds"].default_for(protocol)
        seeds = self.given.get("seeds", usual)
        return Launches(experiment, protocol == "quick", seeds, self.fields, self.passed)

    def command(self, protocol: str) -> str:
        """The one that resumes it."""
        keys = self.typed | {"protocol": protocol}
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
    exhibits = find_exhibits("table", settings.table) + find_exhibits("figure", settings.figure)
    if not exhibits:
        raise InputError("Give a table or a figure, as in table=4.1 or figure=4.9. See --help.")
    columns = [name for exhibit in exhibits for name in exhibit.sequences]
    rows = [name for exhibit in exhibits for name in exhibit.methods]
    sequences = choose(settings.seq, columns, "sequence") or columns
    methods = choose(settings.methods, rows, "method") or rows
    narrowed = [_narrow(exhibit, sequences, methods) for exhibit in exhibits]
    if not any(narrowed):
        raise InputError(
            "None of these tables has those methods on those sequences. "
            "Change or remove methods= and seq=."
        )
    fields = parse_options(Protocol, fields, "protocol.")
    if ".py:" in fields.get("network", ""):  # as for the paths in `ReproduceRequest.passed`
        fields["network"] = str(Path(fields["network"]).absolute())
    return ReproduceRequest(list(filter(None, narrowed)), given, fields, split_arguments(argv))


def _narrow(exhibit: Exhibit, sequences: list[str], methods: list[str]) -> Exhibit | None:
    """Vanilla stays wherever intransigence is measured from it."""
    if not set(exhibit.sequences) & set(sequences) or not set(exhibit.methods) & set(methods):
        return None
    kept = [*methods, "vanilla"] if "intransigence" in exhibit.published else methods
    part = replace(
        exhibit,
        sequences=tuple(name for name in exhibit.sequences if name in sequences),
        methods=tuple(name for name in exhibit.methods if name in kept),
    )
    return replace(part, narrowed=part != exhibit)
