"""Each recommended setting's result on each sequence, with all that tells it from the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, stdev

from clmodels.options import options_of
from clmodels.protocol import Protocol
from sweep.keys.spelling import spell
from sweep.report.choice import Spread
from sweep.report.findings import Findings, values_of
from sweep.report.ranking import Standing, rankings
from sweep.results.stats import Estimate, estimate
from sweep.store.records import StudyRecord

#: Results that differ in one of these are never ranked against each other.
CONDITIONS = ("sequence", "protocol", *(f"protocol.{name}" for name in options_of(Protocol)))


@dataclass(frozen=True)
class Entry:
    findings: Findings
    sequence: str
    standing: Standing
    #: "test", or "validation" where no setting of any of the sweeps is confirmed.
    split: str

    @property
    def study(self) -> StudyRecord:
        return self.standing.method.study

    @property
    def method(self) -> str:
        """Its label without the values of a grid."""
        return self.study.grid_label or self.study.label

    @property
    def has_result(self) -> bool:
        if self.split == "test":
            return self.standing.rank is not None
        return self.standing.trial is not None and self.standing.trial.record.phase == "search"

    @cached_property
    def conditions(self) -> dict[str, str]:
        protocol = self.findings.results.sequences[self.sequence].protocol
        found = {"sequence": self.sequence, "protocol": protocol.name}
        for name, option in options_of(Protocol).items():
            value = getattr(protocol, name)
            found[f"protocol.{name}"] = option.none_means if value is None else spell(value)
        return found

    def at(self, key: str) -> str | None:
        """Its value of a key, as users type it. None for an option that it lacks or searches."""
        if key in self.conditions or key == "sweep":
            return self.conditions.get(key, self.findings.name)
        if key in self.study.grid:
            return _spelt(self.study.grid[key])
        budget = self.standing.method.budget
        names = [name for name in budget.defaults if key in (name, name.rpartition(".")[2])]
        values = {_spelt(budget.defaults[name]) for name in names if name not in budget.space}
        return values.pop() if len(values) == 1 else None

    def by_seed(self, measure: str) -> dict[int, float]:
        """On the test split, for the seeds that gave its rank."""
        trial = self.standing.trial
        if not (trial and self.standing.rank):
            return {}
        return dict(list(values_of(trial, measure).items())[: self.standing.seeds])

    def figure(self, measure: str, spread: Spread) -> Estimate | None:
        """Its `margin` is that spread. A search trial has none, since it was picked."""
        if self.split != "test" and self.has_result and self.standing.trial:
            return self.findings.figure(self.standing.trial, measure)
        if not (values := list(self.by_seed(measure).values())):
            return None
        if spread == "interval":
            return estimate(values)
        if spread == "none" or len(values) < 2:
            return Estimate(fmean(values))
        return Estimate(
            fmean(values), stdev(values) / (len(values) ** 0.5 if spread == "se" else 1)
        )


def entries_of(sweeps: Sequence[Findings]) -> list[Entry]:
    """In the order in which the methods were launched."""
    ranked = [(sweep, ranking) for sweep in sweeps for ranking in rankings(sweep)]
    split = "test" if any(sweep.confirmed_on for sweep in sweeps) else "validation"
    return [
        Entry(sweep, ranking.sequence, standing, split)
        for sweep, ranking in ranked
        for method in sweep.methods
        for standing in ranking.standings
        if standing.method is method
    ]


def grid_keys(entries: Sequence[Entry]) -> list[str]:
    return list(dict.fromkeys(key for entry in entries for key in entry.study.grid))


def _spelt(value: object) -> str:
    return "auto" if value is None else spell(value)
