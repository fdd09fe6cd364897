"""How far a sweep has come, from its store alone."""

import time
from dataclasses import dataclass
from statistics import fmean

from sweep.fronts import recommended
from sweep.results import Results, Trial
from sweep.store.records import StudyRecord


@dataclass(frozen=True)
class MethodProgress:
    label: str
    trials_done: int
    trials: int
    diverged: int
    failed: int
    #: Runs of the confirmation. Until its points are chosen, the most there can be are counted.
    confirmations_done: int
    confirmations: int
    best: Trial | None
    runs_left: int
    #: The mean of its runs so far.
    seconds_a_run: float | None


@dataclass(frozen=True)
class Progress:
    methods: list[MethodProgress]
    seconds_left: float | None

    @property
    def search_done(self) -> bool:
        return all(method.trials_done >= method.trials for method in self.methods)

    @property
    def tally(self) -> str:
        """`3 of 12 trials`. Without a search it counts the confirmation's runs."""
        if planned := sum(method.trials for method in self.methods):
            return f"{sum(method.trials_done for method in self.methods)} of {planned} trials"
        planned = sum(method.confirmations for method in self.methods)
        return f"{sum(method.confirmations_done for method in self.methods)} of {planned} runs"

    @property
    def done(self) -> bool:
        return not any(method.runs_left for method in self.methods)


def measure_progress(results: Results) -> Progress:
    """The progress of the methods that the latest launch asked for."""
    asked = results.launches[-1].budgets if results.launches else {}
    methods = [_method(results, study) for study in results.studies if study.id in asked]
    return Progress(methods, _seconds_left(results, methods) if methods else None)


def _method(results: Results, study: StudyRecord) -> MethodProgress:
    budget, launch = results.budget(study), results.launches[-1]
    trials = results.trials(study, "search")
    states = [trial.state for trial in trials]
    done, planned = len(states) - states.count("pending"), max(budget.trials, len(trials))
    specs = [
        spec
        for trial in results.trials(study, "confirm")
        if budget.confirm and trial.record.sequence in launch.confirm_on
        for spec in results.specs(trial.record)
    ]
    confirmed = sum(spec.key in results.runs for spec in specs)
    best = recommended(trials)
    points = min(budget.confirm_points, planned) if best or done < planned else int(not planned)
    confirmations = len(specs) or points * budget.confirm * len(launch.confirm_on)
    runs = [run for trial in trials for run in trial.runs.values()]
    timed = runs or [results.runs[spec.key] for spec in specs if spec.key in results.runs]
    times = [run.outcome.seconds for run in timed if run.outcome]
    return MethodProgress(
        label=study.label,
        trials_done=done,
        trials=planned,
        diverged=states.count("diverged"),
        failed=states.count("failed"),
        confirmations_done=confirmed,
        confirmations=confirmations,
        best=best,
        runs_left=planned * results.header.seeds - len(runs) + confirmations - confirmed,
        seconds_a_run=fmean(times) if times else None,
    )


def _seconds_left(results: Results, methods: list[MethodProgress]) -> float | None:
    """The training still to do, over the rate at which this launch gets training done."""
    started = results.launches[-1].created
    recent = [
        (run.created, run.outcome.seconds)
        for run in results.runs.values()
        if run.created >= started and run.outcome
    ]
    if len(recent) < 2:
        return None
    last = max(ended for ended, _ in recent)
    span = last - min(ended - seconds for ended, seconds in recent)
    usual = fmean(seconds for _, seconds in recent)
    if span <= 0 or usual <= 0:
        return None
    work = sum(method.runs_left * (method.seconds_a_run or usual) for method in methods)
    return max(0.0, work * span / (usual * len(recent)) - min(time.time() - last, usual))
