"""The runs that a sweep still needs, in order: references, the search, then the confirmation."""

import logging
from collections import Counter, defaultdict, deque
from collections.abc import Sequence

from clmodels.chance import BETTER_REFERENCE
from sweep.errors import SweepError
from sweep.results.references import unsound
from sweep.results.trials import Results, is_settled
from sweep.results.work import seeds_searched
from sweep.search.confirmation import confirmation_size, settings_to_confirm
from sweep.search.race import next_repeats
from sweep.search.strategy import Strategy
from sweep.store.records import (
    LaunchRecord,
    Phase,
    RunRecord,
    RunSpec,
    StudyRecord,
    TrialRecord,
    digest,
)

#: A method is given up once this many settings have failed, and none has ever worked.
PATIENCE = 3

log = logging.getLogger(__name__)


class RunQueue:
    """Hands out runs and takes their records. All of its state can be rebuilt from the store."""

    def __init__(
        self, results: Results, launch: LaunchRecord, confirm_trials: Sequence[str] = ()
    ) -> None:
        self.failed_runs = 0
        self._results = results
        self._launch = launch
        self._confirm_trials = confirm_trials
        studies = [study for study in results.studies if study.id in launch.budgets]
        self._studies = {study.id: study for study in studies}
        self._searching = {
            study.id: Strategy(results, study, launch.spec.sampler) for study in studies
        }
        #: By study id, the keys of the runs in its latest round of repeats.
        self._racing: dict[str, list[str]] = {}
        #: Studies whose search is over, and whose confirmation has not been asked for yet.
        self._searched: list[StudyRecord] = []
        self._is_fitted = any(budget.confirm_fitted for budget in launch.budgets.values())
        self._queues: dict[Phase, deque[RunSpec]] = {"search": deque(), "confirm": deque()}
        #: The keys of the runs that are queued or in training, with the trials that wait for each.
        self._awaited: dict[str, list[TrialRecord]] = {}
        self._missing: Counter[str] = Counter()
        self._failed_settings: dict[str, set[str]] = defaultdict(set)
        self._working = {run.spec.study for run in results.runs.values() if is_settled(run)}
        self._errors_shown: dict[str, set[str]] = defaultdict(set)
        self._given_up: set[str] = set()

        if launch.spec.reference:
            self._queue_references()
        for study in studies:
            for trial in results.trials(study, "search"):
                self._adopt(trial.record)

    @property
    def done(self) -> bool:
        self._move_on()
        return not self._awaited and not self._searching

    def next_run(self) -> RunSpec | None:
        """A run to train now, or None until another one has come back."""
        while not self._queues["search"] and self._ask():
            pass
        self._move_on()
        return next((queue.popleft() for queue in self._queues.values() if queue), None)

    def put_back(self, spec: RunSpec) -> None:
        """Issue a run again, before any other."""
        self._queues[spec.phase].appendleft(spec)

    def finish(self, run: RunRecord) -> None:
        self._results.save(run)
        if run.spec.study is None:
            _require_reference(run)
            self._say_if_unsound(run)
        else:
            self._count_failures(self._studies[run.spec.study], run)
        for record in self._awaited.pop(run.spec.key):
            self._missing[record.id] -= 1
            self._tell_if_finished(record)

    def _say_if_unsound(self, reference: RunRecord) -> None:
        """At once, so that the user can stop a long sweep, but only for the first."""
        wanted, found = self._launch.spec.uses_intransigence, unsound(self._results)
        if wanted and found and all(each.reference is reference for each in found):
            log.warning("%s Intransigence is left out. %s", found[0], BETTER_REFERENCE)

    def _queue_references(self) -> None:
        header = self._results.header
        searched = seeds_searched(header, self._launch.budgets.values())
        # No test image is used before the size of the confirmation is fixed.
        fresh = header.seeds_of("confirm", 0 if self._is_fitted else self._launch.confirm)
        phases: list[tuple[Phase, str, int | None, range]] = [
            ("search", header.sequence, header.tune_tasks, searched),
            *(("confirm", sequence, None, fresh) for sequence in self._launch.spec.confirm_on),
        ]
        for phase, sequence, tasks, seeds in phases:
            for seed in seeds:
                self._queue(
                    RunSpec(
                        study=None,
                        method=None,
                        setting={},
                        sequence=sequence,
                        tasks=tasks,
                        seed=seed,
                        phase=phase,
                    )
                )
        # Earlier launches may have trained none, also for methods that this one leaves out.
        for run in self._results.runs.values():
            if run.outcome and self._results.reaches(self._launch, run.spec):
                self._queue(run.spec.reference)

    def _with_reference(self, spec: RunSpec) -> list[RunSpec]:
        return [spec.reference, spec] if self._launch.spec.reference else [spec]

    def _queue(self, spec: RunSpec) -> bool:
        """Queue a run unless it is there or done, and say whether it is still to come back."""
        if is_settled(run := self._results.runs.get(spec.key)):
            if run and spec.study is None:
                _require_reference(run)
            return False
        if spec.key not in self._awaited:
            self._awaited[spec.key] = []
            self._queues[spec.phase].append(spec)
        return True

    def _adopt(self, record: TrialRecord) -> None:
        for spec in self._results.run_specs(record):
            for needed in self._with_reference(spec):
                if self._queue(needed):
                    self._awaited[needed.key].append(record)
                    self._missing[record.id] += 1
        self._tell_if_finished(record)

    def _tell_if_finished(self, record: TrialRecord) -> None:
        strategy = self._searching.get(record.study)
        if strategy and record.phase == "search" and not self._missing[record.id]:
            strategy.tell(self._results.trial(record))

    def _ask(self) -> bool:
        """Add a trial for the method that has had the fewest, so that all advance side by side."""
        for strategy in sorted(self._searching.values(), key=lambda strategy: strategy.asked):
            if record := strategy.ask():
                self._results.save(record)
                self._adopt(record)
                return True
        return False

    def _move_on(self) -> None:
        """Take each method whose trials are done to its repeats, and then to its confirmation."""
        for strategy in [strategy for strategy in self._searching.values() if strategy.finished]:
            if not self._race(strategy.study):
                del self._searching[strategy.study.id]
                if self._launch.budgets[strategy.study.id].confirm:
                    self._searched.append(strategy.study)
        if not self._searched or (self._is_fitted and self._searching):
            return
        studies, self._searched = self._searched, []
        most = self._launch.confirm
        size = confirmation_size(self._results, studies, most) if self._is_fitted else None
        for study in sorted(studies, key=list(self._studies.values()).index):
            self._confirm(study, size)
        self._group_confirmations()

    def _race(self, study: StudyRecord) -> bool:
        """Start the next round of repeats if the last is over, and say whether one is running."""
        if not any(key in self._awaited for key in self._racing.get(study.id, ())):
            specs = next_repeats(self._results, study)
            needed = [each for spec in specs for each in self._with_reference(spec)]
            self._racing[study.id] = [spec.key for spec in needed if self._queue(spec)]
        return bool(self._racing[study.id])

    def _group_confirmations(self) -> None:
        """Where all are known at once, neighbours on one seed can share their first steps."""
        if self._is_fitted or not self._results.header.seeds:
            place = self._launch.spec.confirm_on.index
            runs = sorted(self._queues["confirm"], key=lambda run: (place(run.sequence), run.seed))
            self._queues["confirm"] = deque(runs)

    def _confirm(self, study: StudyRecord, size: int | None) -> None:
        for source in settings_to_confirm(self._results, study, self._confirm_trials):
            for sequence in self._launch.spec.confirm_on:
                asked = source.model_dump(exclude={"created", "first_seed"})
                changes = {"phase": "confirm", "sequence": sequence, "source": source.id}
                record = TrialRecord.model_validate(asked | changes | {"fitted_seeds": size})
                self._results.save(record)
        # Earlier launches' points get any added seeds too: no confirmation is ever dropped.
        for trial in self._results.trials(study, "confirm"):
            if trial.record.sequence in self._launch.spec.confirm_on:
                self._adopt(trial.record)

    def _count_failures(self, study: StudyRecord, run: RunRecord) -> None:
        if is_settled(run):
            self._working.add(study.id)
            return
        self.failed_runs += 1
        self._failed_settings[study.id].add(digest(run.spec.setting))
        error = (run.error or "").rstrip()
        kind = error.rpartition("\n")[2].partition(":")[0]
        if kind not in self._errors_shown[study.id]:
            self._errors_shown[study.id].add(kind)
            log.warning("A run of %s failed:\n%s%s", study.label, error, _where_printed(run))
        hopeless = len(self._failed_settings[study.id]) >= PATIENCE
        if hopeless and study.id not in self._working and study.id not in self._given_up:
            self._give_up(study)

    def _give_up(self, study: StudyRecord) -> None:
        log.warning(
            "%s failed at each of its first %d settings, so its search stops. Fix the error "
            "above, and run the command again.",
            study.label,
            PATIENCE,
        )
        self._given_up.add(study.id)
        self._searching.pop(study.id, None)
        for queue in self._queues.values():
            for spec in [spec for spec in queue if spec.study == study.id]:
                queue.remove(spec)
                del self._awaited[spec.key]


def _where_printed(run: RunRecord) -> str:
    return f"\nIts output is in {run.log}, in the sweep's folder." if run.log else ""


def _require_reference(run: RunRecord) -> None:
    if run.verdict == "diverged":
        raise SweepError(
            f"The reference diverged on seed {run.spec.seed}, so intransigence can't be measured. "
            "Lower protocol.learning_rate."
        )
    if run.verdict != "complete":
        raise SweepError(
            f"The reference failed on seed {run.spec.seed}:\n{run.error}{_where_printed(run)}"
        )
