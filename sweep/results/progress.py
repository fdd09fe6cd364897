"""How far a sweep has come, from its store alone."""

import time
from dataclasses import dataclass

from sweep.results.trials import Results
from sweep.results.work import Work, most_confirmed
from sweep.store.records import StudyRecord


@dataclass(frozen=True)
class MethodProgress:
    study: StudyRecord
    trials_done: int
    trials: int
    repeats_done: int
    repeats: int
    diverged: int
    failed: int
    #: Runs of the confirmation. Until its points are chosen, the most there can be are counted.
    confirmations_done: int
    confirmations: int
    #: Of all its runs to come. Runs on different sequences differ in length.
    steps_left: int
    #: The mean of its runs so far.
    seconds_per_step: float | None

    @property
    def label(self) -> str:
        return self.study.label


@dataclass(frozen=True)
class Progress:
    methods: list[MethodProgress]
    seconds_left: float | None

    @property
    def search_done(self) -> bool:
        return all(m.trials_done >= m.trials and m.repeats_done >= m.repeats for m in self.methods)

    @property
    def tally(self) -> str:
        """`3 of 12 trials`. Without a search it counts the confirmation's runs."""
        if planned := sum(method.trials for method in self.methods):
            return f"{sum(method.trials_done for method in self.methods)} of {planned} trials"
        planned = sum(method.confirmations for method in self.methods)
        return f"{sum(method.confirmations_done for method in self.methods)} of {planned} runs"

    @property
    def stage(self) -> str:
        """The tally of whatever is being trained now."""
        methods = self.methods
        if any(method.trials_done < method.trials for method in methods) or self.done:
            return self.tally
        if not self.search_done:
            done, planned = sum(m.repeats_done for m in methods), sum(m.repeats for m in methods)
            return f"{done} of {planned} repeats"
        done = sum(method.confirmations_done for method in methods)
        return f"{done} of {sum(method.confirmations for method in methods)} confirmation runs"

    @property
    def share_done(self) -> float:
        """Of all its trials, repeats and confirmation runs."""
        done = sum(m.trials_done + m.repeats_done + m.confirmations_done for m in self.methods)
        return done / max(1, sum(m.trials + m.repeats + m.confirmations for m in self.methods))

    @property
    def done(self) -> bool:
        return bool(self.methods) and not any(method.steps_left for method in self.methods)


def measure_progress(results: Results, *, every_method: bool = False) -> Progress:
    """The progress of the methods that the latest launch asked for, or that any launch did."""
    launches = results.launches if every_method else results.launches[-1:]
    asked = {study for launch in launches for study in launch.budgets}
    methods = [_method(results, study) for study in results.studies if study.id in asked]
    return Progress(methods, _seconds_left(results, methods) if methods else None)


def repeats_of(results: Results, study: StudyRecord) -> tuple[int, int]:
    """How many repeats are done, and how many there will be. Only complete trials get any."""
    budget, trials = results.budget(study), results.trials(study, "search")
    first = results.header.seeds_per_trial
    done = sum(len(trial.seeds) - first for trial in trials)
    alive = [len(trial.seeds) for trial in trials if trial.state in ("complete", "pending")]
    alive += [first] * (budget.trials - len(trials))
    free = sum(results.header.seeds - used for used in alive)
    return done, max(done, min(budget.repeats, done + free))


def _method(results: Results, study: StudyRecord) -> MethodProgress:
    budget, launch = results.budget(study), results.launches[-1]
    trials = results.trials(study, "search")
    states = [trial.state for trial in trials]
    done, planned = len(states) - states.count("pending"), max(budget.trials, len(trials))
    specs = [
        spec
        for trial in results.trials(study, "confirm")
        if budget.confirm and trial.record.sequence in launch.spec.confirm_on
        for spec in results.run_specs(trial.record)
    ]
    confirmed = [spec for spec in specs if spec.key in results.runs]
    repeats_done, repeats = repeats_of(results, study)
    hopeless = planned and done == planned and "complete" not in states
    points = 0 if hopeless else most_confirmed(budget, planned)
    work = Work(results.header, results.sequences)
    foreseen = (
        [work.steps("confirm", name) for name in launch.spec.confirm_on] * points * budget.confirm
    )
    confirmations = [work.steps("confirm", spec.sequence) for spec in specs] or foreseen
    runs = [run for trial in trials for run in trial.runs.values()]
    searches_left = planned * results.header.seeds_per_trial + repeats - len(runs)
    steps_left = searches_left * work.steps("search", results.header.sequence) + sum(confirmations)
    steps_left -= sum(work.steps("confirm", spec.sequence) for spec in confirmed)
    return MethodProgress(
        study=study,
        trials_done=done,
        trials=planned,
        repeats_done=repeats_done,
        repeats=repeats,
        diverged=states.count("diverged"),
        failed=states.count("failed"),
        confirmations_done=len(confirmed),
        confirmations=len(confirmations),
        steps_left=steps_left,
        seconds_per_step=work.seconds_per_step(runs or [results.runs[s.key] for s in confirmed]),
    )


def _seconds_left(results: Results, methods: list[MethodProgress]) -> float | None:
    """The training still to do, over the rate at which this launch gets training done."""
    started = results.launches[-1].created
    recent = [run for run in results.runs.values() if run.created >= started and run.outcome]
    usual = Work(results.header, results.sequences).seconds_per_step(recent)
    if len(recent) < 2 or not usual:
        return None
    last = max(run.created for run in recent)
    span = last - min(run.created - run.seconds_spent for run in recent)
    trained = sum(run.seconds_spent for run in recent)
    work = sum(method.steps_left * (method.seconds_per_step or usual) for method in methods)
    return max(0.0, work * span / trained - min(time.time() - last, trained / len(recent)))
