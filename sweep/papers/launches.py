"""The launches that reproduce a table or figure. Each is a config file for `sweep.launch`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from clmodels.protocol import get_protocol
from sweep.errors import SweepError
from sweep.keys.spec import Values
from sweep.keys.spelling import spell
from sweep.papers.thesis import Experiment, Row, TableOrFigure
from sweep.plan.request import Request, requests_of
from sweep.results.fronts import recommended
from sweep.results.trials import Results
from sweep.store.files import write_atomically
from sweep.store.records import digest

#: A ladder's trials, and the seeds of each when it tunes.
RUNGS, TUNING_SEEDS = 7, 3


@dataclass(frozen=True)
class Launch:
    keys: dict[str, Any]

    @property
    def folder(self) -> Path:
        return Path(self.keys["out"], self.keys["name"])

    @property
    def config(self) -> Path:
        name = f"{self.folder.name}-{digest(self.keys)[:6]}.yaml"
        return self.folder.parent / "reproduced" / "configs" / name

    def request(self) -> Request:
        return requests_of(self.keys, typed={"config": str(self.config)})[0]

    def write_config(self) -> None:
        """So that the user can repeat it, or start from it."""
        write_atomically(self.config, yaml.safe_dump(self.keys, sort_keys=False).encode())


@dataclass(frozen=True)
class Launches:
    """Those of one experiment, under its own protocol or its `quick` version."""

    experiment: Experiment
    quick: bool
    seeds: int
    #: The user's own protocol fields.
    fields: Mapping[str, Any]
    #: The keys that go to every launch as they are: where it runs, and on what.
    passed: Mapping[str, str]

    @property
    def protocol(self) -> str:
        """`quick`, or `quick-3fa91c` if the user changed it."""
        usual = [
            get_protocol(self._name, sequence).replace(**self._usual_fields)
            for sequence in (self.experiment.seq, *self.experiment.long)
        ]
        if all(each.replace(**self.fields) == each for each in usual):
            return self._name
        return f"{self._name}-{digest(dict(self.fields))[:6]}"

    @property
    def as_published(self) -> bool:
        return self.protocol == self.experiment.protocol

    @property
    def folder(self) -> Path:
        """The sweep that holds the tables' runs."""
        return self._launch(self.experiment.name).folder

    def tuning(self, methods: Iterable[str]) -> Launch | None:
        """The ladders from which `quick` takes its strengths."""
        rows = self.experiment.rows
        tuned = [rows[name] for name in self._tuned(methods)]
        if not tuned:
            return None
        return self._ladders(f"{self.experiment.name}-tuning", self.experiment.seq, tuned)

    def strengths(self, methods: Iterable[str], tuning: Results) -> dict[str, Values]:
        """From each finished ladder, the strength with the best final accuracy on validation."""
        found: dict[str, Values] = {}
        for study in (each for each in tuning.studies if each.label in self._tuned(methods)):
            rungs = tuning.trials(study, "search")
            if sum(rung.state in ("complete", "diverged") for rung in rungs) < RUNGS:
                continue
            best = recommended(rungs)
            if best is None or study.strength_key is None:
                raise SweepError(
                    f"{study.label} could not be trained at any strength. "
                    f"See the results in {tuning.store.folder}."
                )
            found[study.label] = {study.strength_key: best.record.setting[study.strength_key]}
        return found

    def table(self, item: TableOrFigure, strengths: Mapping[str, Values]) -> list[Launch]:
        """Every row on fresh seeds and the test split. Long sequences have their own settings."""
        launches = []
        for long in (False, True):
            sequences = [s for s in item.sequences if (s in self.experiment.long) == long]
            if not sequences:
                continue
            methods = {}
            for row in (self.experiment.rows[name] for name in item.methods):
                pins = _pins(row, strengths.get(row.tuned_as or "", {}), long=long)
                methods[self.label(row.label, sequences[0])] = {"method": row.method, **pins}
            launch = self._launch(
                self.experiment.name,
                seq=self.experiment.seq,
                seeds="0",
                confirm=str(self.seeds),
                confirm_on=sequences,
                score_halfway="false",
                methods=methods,
            )
            launches.append(launch)
        return launches

    def figure(self, item: TableOrFigure) -> Launch:
        rows = [self.experiment.rows[name] for name in item.methods]
        name = f"figure-{item.number}-on-{self.seeds}"
        return self._ladders(name, item.sequences[0], rows, self.seeds)

    def label(self, method: str, sequence: str) -> str:
        """The study that holds a cell."""
        differs = sequence in self.experiment.long and self.experiment.rows[method].long
        return f"{method} (long)" if differs else method

    @property
    def _name(self) -> str:
        return "quick" if self.quick else self.experiment.protocol

    @property
    def _usual_fields(self) -> dict[str, str]:
        return self.experiment.quick if self.quick else {}

    def _tuned(self, methods: Iterable[str]) -> list[str]:
        names = (self.experiment.rows[method].tuned_as for method in methods if self.quick)
        return list(dict.fromkeys(filter(None, names)))

    def _ladders(self, name: str, seq: str, rows: list[Row], seeds: int = TUNING_SEEDS) -> Launch:
        return self._launch(
            name,
            seq=seq,
            seeds=str(seeds),
            trials=str(RUNGS),
            ladder=str(RUNGS),
            confirm="0",
            methods={row.label: {"method": row.method} for row in rows},
        )

    def _launch(self, name: str, **keys: Any) -> Launch:
        fields = self._usual_fields | {key: spell(value) for key, value in self.fields.items()}
        return Launch(
            {
                **self.passed,
                "name": f"reproduce-{name}-{self.protocol}",
                "protocol": self._name,
                **{f"protocol.{key}": value for key, value in fields.items()},
                "objectives": self.experiment.objectives,
                "rank_by": "final_accuracy",  # what `strengths` chooses by
                **keys,
            }
        )


def _pins(row: Row, tuned: Values, *, long: bool) -> dict[str, str]:
    """Where the thesis multiplies a strength on long sequences, a tuned one is multiplied too."""
    pins = row.pins | (row.long if long else {})
    for key, strength in tuned.items():
        factor = float(pins[key]) / float(row.pins[key])
        pins[key] = f"{factor * float(spell(strength)):g}"
    return pins
