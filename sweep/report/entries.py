"""Each recommended setting's result on each sequence, with all that tells it from the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, stdev

from clmodels.options import options_of
from clmodels.protocol import Protocol
from sweep.keys.spelling import spell
from sweep.report.choice import Spread
from sweep.report.findings import Findings, sample_of
from sweep.report.ranking import Standing, answers
from sweep.results.grid import method_of, shared_name, value_of
from sweep.results.samples import Sample
from sweep.results.stats import Estimate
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
        return method_of(self.study)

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
        return value_of(self.study, self.standing.method.budget, key)

    def sample(self, measure: str) -> Sample | None:
        """On the test split, for the seeds that gave its rank."""
        trial = self.standing.trial
        found = sample_of(trial, measure) if trial and self.standing.rank else None
        return found.first(self.standing.seeds or 0) if found else None

    def by_seed(self, measure: str) -> dict[int, float]:
        return found.values if (found := self.sample(measure)) else {}

    def figure(self, measure: str, spread: Spread) -> Estimate | None:
        """Its `margin` is that spread. A search trial has none, since it was picked."""
        if self.split != "test" and self.has_result and self.standing.trial:
            return self.findings.figure(self.standing.trial, measure)
        if not (sample := self.sample(measure)):
            return None
        if spread == "interval":
            return sample.estimate()
        values = list(sample.values.values())
        if spread == "none" or len(values) < 2:
            return Estimate(fmean(values))
        return Estimate(
            fmean(values), stdev(values) / (len(values) ** 0.5 if spread == "se" else 1)
        )


def entries_of(sweeps: Sequence[Findings]) -> list[Entry]:
    """In the order in which the methods were launched."""
    found = [(s, answer.sequence, answer.standings) for s in sweeps for answer in answers(s)]
    split = "test" if any(sweep.confirmed_on for sweep in sweeps) else "validation"
    return [
        Entry(sweep, sequence, standing, split)
        for sweep, sequence, standings in found
        for method in sweep.methods
        for standing in standings
        if standing.method is method
    ]


def grid_keys(entries: Sequence[Entry]) -> list[str]:
    return list(dict.fromkeys(shared_name(key) for entry in entries for key in entry.study.grid))
