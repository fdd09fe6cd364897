"""References that are no better than a guess, and what a sweep measures without them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from clmodels.chance import chance_levels, reference_fault
from sweep.store.records import Phase, RunRecord

if TYPE_CHECKING:
    from sweep.results.trials import Results

#: On each seed it is a constant minus the intransigence, so it orders settings in the same way.
STAND_IN = "learning_accuracy"


@dataclass(frozen=True)
class Unsound:
    reference: RunRecord
    split: str
    fault: str

    def __str__(self) -> str:
        spec = self.reference.spec
        where = f"seed {spec.seed} and the {self.split} split of {spec.sequence}"
        return f"On {where}, the reference {self.fault}."


def fault_of(results: "Results", reference: RunRecord, split: str) -> str | None:
    sequence = results.sequences.get(reference.spec.sequence)
    if not (sequence and reference.outcome):
        return None
    scores, scenario = reference.outcome.scores[split], sequence.protocol.scenario
    chance = chance_levels(scenario, sequence.classes, sequence.labels_so_far)
    return reference_fault(scores.accuracy[-1], chance, scores.images)


def unsound(results: "Results", phase: Phase | None = None) -> list[Unsound]:
    """Those of one phase or of both, by seed."""
    found = [
        Unsound(run, split, fault)
        for run in results.references.values()
        if run.outcome and phase in (None, run.spec.phase)
        for split in run.outcome.scores
        if (fault := fault_of(results, run, split))
    ]
    return sorted(found, key=lambda each: (each.reference.spec.seed, each.reference.spec.sequence))


def usable(results: "Results", measures: Iterable[str], phase: Phase | None) -> tuple[str, ...]:
    """The measures, with a stand-in for intransigence if a reference is unsound.

    Whatever chooses a setting gives the phase "search", so that no test score has a part in it.
    """
    measures = tuple(measures)
    if "intransigence" not in measures or not unsound(results, phase):
        return measures
    return tuple(dict.fromkeys(STAND_IN if name == "intransigence" else name for name in measures))


def objectives_of(results: "Results") -> tuple[str, ...]:
    """What the search optimises."""
    return usable(results, results.header.objectives, "search")
