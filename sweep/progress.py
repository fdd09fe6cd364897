"""How far a sweep has come, from its store alone."""

import time
from dataclasses import dataclass
from statistics import fmean

from sweep.fronts import recommended
from sweep.results import Results, Trial
from sweep.store.records import RunSpec, StudyRecord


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
    #: Those of all its runs to come. Runs on different sequences are no measure of time.
    tasks_left: int
    #: The mean of its runs so far.
    seconds_a_task: float | None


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
        return bool(self.methods) and not any(method.tasks_left for method in self.methods)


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
    confirmed = [spec for spec in specs if spec.key in results.runs]
    best = recommended(trials)
    points = min(budget.confirm_points, planned) if best or done < planned else int(not planned)
    foreseen = [_tasks(results, name) for name in launch.confirm_on] * points * budget.confirm
    confirmations = [_tasks_of(results, spec) for spec in specs] or foreseen
    runs = [run for trial in trials for run in trial.runs.values()]
    timed = runs or [results.runs[spec.key] for spec in confirmed]
    times = [run.seconds_spent / _tasks_of(results, run.spec) for run in timed if run.outcome]
    searched = results.header.tune_tasks or _tasks(results, results.header.sequence)
    tasks_left = (planned * results.header.seeds - len(runs)) * searched
    tasks_left += sum(confirmations) - sum(_tasks_of(results, spec) for spec in confirmed)
    return MethodProgress(
        label=study.label,
        trials_done=done,
        trials=planned,
        diverged=states.count("diverged"),
        failed=states.count("failed"),
        confirmations_done=len(confirmed),
        confirmations=len(confirmations),
        best=best,
        tasks_left=tasks_left,
        seconds_a_task=fmean(times) if times else None,
    )


def _tasks(results: Results, sequence: str) -> int:
    """A sequence whose record is damaged counts as one task, until a launch mends it."""
    record = results.sequences.get(sequence)
    return len(record.tasks) if record else 1


def _tasks_of(results: Results, spec: RunSpec) -> int:
    return spec.tasks or _tasks(results, spec.sequence)


def _seconds_left(results: Results, methods: list[MethodProgress]) -> float | None:
    """The training still to do, over the rate at which this launch gets training done."""
    started = results.launches[-1].created
    recent = [
        (run.created, run.seconds_spent, _tasks_of(results, run.spec))
        for run in results.runs.values()
        if run.created >= started and run.outcome
    ]
    if len(recent) < 2:
        return None
    last = max(ended for ended, _, _ in recent)
    span = last - min(ended - seconds for ended, seconds, _ in recent)
    trained = sum(seconds for _, seconds, _ in recent)
    if span <= 0 or trained <= 0:
        return None
    usual = trained / sum(tasks for _, _, tasks in recent)
    work = sum(method.tasks_left * (method.seconds_a_task or usual) for method in methods)
    return max(0.0, work * span / trained - min(time.time() - last, trained / len(recent)))
