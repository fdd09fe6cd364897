"""The size of a sweep's runs in training steps, and how long a step takes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from sweep.store.records import Budget, Header, Phase, RunRecord, SequenceRecord


@dataclass(frozen=True)
class Work:
    header: Header
    sequences: Mapping[str, SequenceRecord]

    def steps(self, phase: Phase, sequence: str) -> int:
        """Those of one run. A sequence whose record is lost counts as one task."""
        if not (record := self.sequences.get(sequence)):
            return self.header.protocol.steps
        return sum(record.steps[: self.header.tune_tasks if phase == "search" else None])

    def seconds_per_step(self, runs: Iterable[RunRecord]) -> float | None:
        """The mean over those of `runs` that are complete, if there are any."""
        complete = [run for run in runs if run.outcome]
        steps = sum(self.steps(run.spec.phase, run.spec.sequence) for run in complete)
        return sum(run.seconds_spent for run in complete) / steps if steps else None


def seeds_searched(header: Header, budgets: Iterable[Budget]) -> range:
    """The seeds that need a reference. A small search does not reach all of the header's."""
    most = max((budget.trials + budget.repeats for budget in budgets), default=0)
    return header.search_seeds[: most * header.seeds_per_trial]


def most_confirmed(budget: Budget, trials: int) -> int:
    """The most settings of one method that are confirmed. Without a search it has one."""
    return min(budget.confirm_points, trials or 1)
