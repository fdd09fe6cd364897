"""The runs that gave no result: the setting, the error, the log and the way on."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from clmodels.protocol import is_own
from sweep.keys.spelling import spell
from sweep.report.text import as_keys, listed
from sweep.results.commands import resume_command, run_command
from sweep.results.trials import Results, Trial
from sweep.store.paths import with_short_paths
from sweep.store.records import RunRecord

_HAPPENED = {"failed": "failed", "diverged": "diverged", "out-of-memory": "ran out of memory"}
_LONGEST_CAUSE = 300


@dataclass(frozen=True)
class Failure:
    """The runs of one trial, or of the reference, that ended with one error."""

    results: Results
    #: None for the reference.
    trial: Trial | None
    runs: list[RunRecord]

    @property
    def run(self) -> RunRecord:
        return self.runs[0]

    @property
    def title(self) -> str:
        spec, seeds = self.run.spec, sorted(run.spec.seed for run in self.runs)
        who = self.trial.name if self.trial else "The reference"
        phase = "search" if spec.phase == "search" else f"confirmation on {spec.sequence}"
        where = f"seed{'s' * (len(seeds) > 1)} {listed(map(str, seeds))}"
        return f"{who} {_HAPPENED[self.run.verdict]} in the {phase}, on {where}"

    @property
    def setting(self) -> str:
        return as_keys(self.run.spec.setting)

    @property
    def cause(self) -> str:
        return _cause(self.error)

    @property
    def error(self) -> str:
        return with_short_paths(self.run.error or "", self.results.store.folder)

    @property
    def log(self) -> Path | None:
        """A store may come from someone else, so only a file under its `logs/` counts."""
        folder = self.results.store.folder.resolve()
        path = (folder / (self.run.log or "")).resolve()
        return path if path.is_relative_to(folder / "logs") and path.is_file() else None

    @property
    def log_text(self) -> str:
        text = self.log.read_bytes().decode(errors="replace") if self.log else ""
        return with_short_paths(text, self.results.store.folder)

    @property
    def ways_on(self) -> list[tuple[str, str]]:
        """What each command is for, and the command. The most useful is first."""
        results, run, spec = self.results, self.run, self.run.spec
        alone = "To repeat this run alone" if self.trial else "To repeat it, after a run of vanilla"
        again = alone, run_command(results, run)
        launch = results.last_launch(spec.study) if spec.study else None
        resume = resume_command(results, launch)
        if run.verdict == "diverged":
            return [self._more_slowly(), again]
        if run.verdict == "out-of-memory":
            half = {"protocol.batch_size": max(2, run.protocol.batch_size // 2)}
            return [
                (
                    "To try again with one run at a time, or on a machine with more memory",
                    resume_command(results, launch, max_concurrent=1),
                ),
                (
                    "To try half the batch size. A sweep needs a new name= for it",
                    run_command(results, run, half),
                ),
            ]
        ways = [again, ("Once the cause is removed, to train only what is missing", resume)]
        if self.trial and is_own(self.trial.study.method):
            redo = resume_command(results, launch, redo=self.trial.study.label)
            ways.append(("If you edit the method's code, to start its search again", redo))
        return ways

    def _more_slowly(self) -> tuple[str, str]:
        """The same run would diverge again."""
        spec = self.run.spec
        rate = spec.setting.get("learning_rate") or self.run.protocol.learning_rate
        lower = spell(float(f"{float(str(rate)) / 10:.3g}"))
        key = "learning_rate" if self.trial else "protocol.learning_rate"
        said = f"To try a tenth of the learning rate. If it helps, launch with {key}={lower}"
        said += " and a new name="
        if self.trial and spec.phase == "search":
            said = (
                "The search avoids such settings, and space= can leave them out. To try this one "
                "with a tenth of the learning rate"
            )
        return said, run_command(self.results, self.run, {key: lower})


def failures_of(results: Results) -> list[Failure]:
    """The worst first: the reference's, then confirmations. Repeats of an error go last."""
    trials = {trial.record.id: trial for trial in results.trials()}
    owned = [(None, run) for run in results.runs.values() if run.spec.study is None]
    groups: dict[tuple[str | None, ...], list[RunRecord]] = defaultdict(list)
    for owner, run in [*owned, *((key, r) for key in trials for r in trials[key].runs.values())]:
        if not run.outcome:
            groups[owner, run.spec.phase, run.spec.sequence, run.verdict, _kind(run)].append(run)
    seen: Counter[object] = Counter()
    ranked = []
    for (owner, *_), runs in groups.items():
        first = runs[0]
        seen[kind := (first.spec.study, first.spec.phase, first.verdict, _kind(first))] += 1
        order = seen[kind], bool(owner), first.spec.phase == "search", first.verdict == "diverged"
        ranked.append((order, Failure(results, trials.get(owner or ""), runs)))
    return [failure for _, failure in sorted(ranked, key=lambda pair: pair[0])]


def _cause(error: str | None) -> str:
    """The error in one line. In a traceback, it follows the last frame, which is indented."""
    error = (error or "No error was recorded.").strip()
    _, is_traceback, frames = error.rpartition('\n  File "')
    if is_traceback:
        error = " ".join(line for line in frames.splitlines()[1:] if not line.startswith("  "))
    text = " ".join(error.split())
    return text if len(text) <= _LONGEST_CAUSE else f"{text[:_LONGEST_CAUSE]}..."


def _kind(run: RunRecord) -> str:
    """The exception's name, since its message may hold numbers that differ from run to run."""
    return _cause(run.error).partition(":")[0] if run.verdict == "failed" else ""
