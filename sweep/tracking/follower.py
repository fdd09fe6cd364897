"""Comparing a store with its experiment, and writing the difference."""

import math
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from filelock import FileLock

from sweep.errors import SweepError
from sweep.report.findings import Findings, MethodFindings
from sweep.report.folder import published
from sweep.report.ranking import rankings
from sweep.results.gaps import require_readable
from sweep.results.progress import measure_progress
from sweep.results.trials import Results
from sweep.store.files import write_atomically
from sweep.store.folder import HEADER, Store
from sweep.store.records import LaunchRecord, digest
from sweep.tracking import contents, view
from sweep.tracking.backend import Backend
from sweep.tracking.background import Gate

if TYPE_CHECKING:
    from mlflow import MlflowClient

    from sweep.tracking.experiment import LoggedRun, MlflowExperiment

#: While a sweep runs, each figure is drawn only after each such time.
_REDRAW_SECONDS = 120
_LOCK_SECONDS = 100


class Follower:
    """Keeps one sweep's experiment up to date. Several may take turns at it."""

    def __init__(self, store: Store, gate: Gate | None = None) -> None:
        self._store, self._gate = store, gate or Gate()
        self._backend = Backend(store.folder.parent)
        self._results: Results | None = None
        self._born: int | None = None
        #: What MLflow held after our last pass, which stands while `_seen` does.
        self._runs: dict[str, LoggedRun] = {}
        self._seen: object = None
        self._report: dict[str, str] = {}
        #: When a pass is due even if the store has nothing new.
        self._due = -math.inf
        self._started = time.monotonic()
        self._drawn: dict[str, float] = {}
        #: The figure that was drawn last, after its version.
        self._picture = ("", b"")
        self._name: str | None = None
        #: Experiments that still have this sweep's runs, from before its folder was renamed.
        self._former: list[MlflowExperiment] = []
        self.experiment_id: str | None = None

    def connect(self) -> None:
        """Make sure that MLflow's database exists."""
        with self._explaining():
            self._backend.connect()

    def address(self, server: str) -> str:
        """Where the UI at `server` shows this sweep's runs."""
        if self.experiment_id is None:
            return server
        from sweep.tracking.naming import experiment_address

        with self._explaining():
            return experiment_address(self._backend, server, self.experiment_id)

    def follow(self) -> None:
        """Write what is new in the store, as cheaply as can be."""
        with self._explaining():
            if self._refresh() or time.monotonic() >= self._due:
                self._pass(thorough=False)

    def catch_up(self) -> None:
        """Check every run against the store, and put nothing off."""
        with self._explaining(), self._backend.catching_up(self._store):
            self._pass(thorough=True)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            with self._backend.explaining():
                yield
        except SweepError:
            self._seen, self._due, self._name = None, -math.inf, None
            raise

    def _refresh(self) -> bool:
        """Take in the store's news, and say whether there was any."""
        header = self._store.folder / HEADER
        born = header.stat().st_mtime_ns if header.is_file() else None
        if born != self._born:  # it has appeared, or was deleted and launched again
            self._results = None if born is None else Results.load(self._store)
            self._born, self._seen, self._due, self._name = born, None, -math.inf, None
        report, self._report = self._report, published(self._store.folder / "report")
        return bool(self._results and self._results.refresh()) or report != self._report

    def _pass(self, thorough: bool) -> None:
        client = self._backend.connect()
        self._store.scratch.mkdir(parents=True, exist_ok=True)
        with FileLock(self._store.scratch / "tracking.lock", timeout=_LOCK_SECONDS):
            self._refresh()
            if self._results is None or not self._results.launches:
                return
            require_readable(self._results)
            experiment = self._open(client, self._results.launches[0])
            self.experiment_id = experiment.id
            # Whoever takes a turn leaves a mark, which tells the others to read MLflow again.
            turn = self._store.scratch / "tracking.turn"
            last = turn.read_text() if turn.exists() else None
            turn.write_text(mark := uuid.uuid4().hex)
            if thorough or self._former or self._seen != (last, experiment.identity):
                self._runs = self._read(client, experiment, self._results)
            self._due = math.inf
            self._write(experiment, Findings(self._results), thorough)
            while self._former:
                self._former.pop().delete_if_unused()
            self._seen = (mark, experiment.identity)

    def _open(self, client: "MlflowClient", first: LaunchRecord) -> "MlflowExperiment":
        from sweep.tracking import migration, naming  # after `connect` has silenced MLflow
        from sweep.tracking.experiment import MlflowExperiment

        if self._name is None or client.get_experiment_by_name(self._name) is None:
            migration.tag_folders(self._backend, client, self._store, first)
            name = naming.experiment_name(self._backend, client, self._store.name)
            self._name, former = naming.find_experiment(
                self._backend, client, self._store, first, name
            )
            self._former = [MlflowExperiment(self._backend, client, n, self._gate) for n in former]
        experiment = MlflowExperiment(self._backend, client, self._name, self._gate)
        experiment.set_tags(naming.folder_tags(self._backend, self._store, first))
        return experiment

    def _read(
        self, client: "MlflowClient", experiment: "MlflowExperiment", results: Results
    ) -> dict[str, "LoggedRun"]:
        from sweep.tracking.migration import migrate

        runs = experiment.read(self._former)
        migrate(self._backend, client, [experiment, *self._former], runs, results)
        return experiment.tidy(runs, {launch.token for launch in results.launches})

    def _write(self, experiment: "MlflowExperiment", findings: Findings, thorough: bool) -> None:
        from sweep.tracking.experiment import KEY, LAUNCH, PARENT, STUDY, VERSION

        def write(key: str, content: contents.RunContent, **tags: str) -> "LoggedRun":
            tags |= {KEY: key, LAUNCH: findings.results.launches[0].token}
            self._runs[key] = experiment.write(self._runs.get(key), content, tags)
            return self._runs[key]

        ranked, wanted = rankings(findings), {contents.SUMMARY}
        experiment.describe(contents.experiment_tags(findings, ranked))
        write(contents.SUMMARY, contents.summary_run(findings, ranked))
        for method in findings.methods:
            study = {STUDY: method.study.id}
            parent = write(method.study.id, contents.method_run(findings, method, ranked), **study)
            for trial in [*method.search, *method.confirmations]:
                wanted.add(key := trial.record.id)
                # A run's content takes time to build, and thousands may stay the same.
                marks = {
                    VERSION: contents.trial_version(findings, trial),
                    view.ORDER: contents.trial_order(method, trial),
                    PARENT: parent.id,
                }
                if trial.record.phase != "search" or not experiment.has(self._runs.get(key), marks):
                    content = contents.trial_run(findings, method, trial, ranked)
                    write(key, content, **study, **{PARENT: parent.id})
        current = {method.study.id for method in findings.methods}
        known = {study for launch in findings.results.launches for study in launch.budgets}
        for key in self._runs.keys() - wanted - current:
            # On a shared server, another copy of this store may be ahead of ours.
            if self._backend.is_own or self._runs[key].tags.get(STUDY) in known - current:
                experiment.remove(self._runs.pop(key))
        at_once = thorough or measure_progress(findings.results).done
        self._write_figure(experiment, findings, None, at_once)
        for method in findings.methods:
            self._write_figure(experiment, findings, method, at_once)
            self._write_report(experiment, self._runs[method.study.id])

    def _write_figure(
        self,
        experiment: "MlflowExperiment",
        findings: Findings,
        method: MethodFindings | None,
        at_once: bool,
    ) -> None:
        """The report's trade-off figure, or one method's part of it."""
        from sweep.tracking.experiment import FIGURE

        run = self._runs[method.study.id if method else contents.SUMMARY]
        names = ("curve.png",) if method else (view.FULL_SIZE, view.THUMBNAIL)
        shown = [method] if method else findings.methods
        trials = [trial for each in shown for trial in each.search + each.confirmations]
        version = digest(findings.rank_by, [contents.trial_version(findings, t) for t in trials])
        is_there = not any(experiment.lacks_file(run, name) for name in names)
        if not trials or (run.tags.get(FIGURE) == version and is_there):
            return
        due = self._drawn.get(run.id, self._started) + _REDRAW_SECONDS
        if not at_once and time.monotonic() < due:
            self._due = min(self._due, due)
            return
        if self._picture[0] != version:  # a lone method's figure is the report's
            from sweep.report.figures.canvas import render
            from sweep.report.figures.tradeoff import pareto

            self._picture = version, render(pareto(findings, method), ["png"]).images["png"]
        files = {name: self._store.scratch / name.rpartition("/")[2] for name in names}
        for name, path in files.items():
            is_shown = name == view.THUMBNAIL
            write_atomically(path, view.squared(self._picture[1]) if is_shown else self._picture[1])
        experiment.upload(run, files)
        experiment.tag(run, FIGURE, version)
        self._drawn[run.id] = time.monotonic()

    def _write_report(self, experiment: "MlflowExperiment", run: "LoggedRun") -> None:
        from sweep.tracking.experiment import REPORT

        folder, version = self._store.folder, digest(self._report)
        shown = [f"report/{n}" for n in self._report if "/" not in n or n.endswith(".png")]
        is_stale = run.tags.get(REPORT) != version
        due = [name for name in shown if is_stale or experiment.lacks_file(run, name)]
        if due:
            experiment.upload(run, {n: folder / n for n in due if (folder / n).is_file()})
            experiment.keep_only(run, "report/", shown)
            experiment.tag(run, REPORT, version)
