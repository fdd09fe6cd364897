"""Comparing a store with its experiment, and writing the difference."""

import math
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from filelock import FileLock

from sweep.errors import SweepError
from sweep.mirror import entries, view
from sweep.mirror.backend import Backend
from sweep.mirror.gate import Gate
from sweep.mirror.series import curve_series
from sweep.report import notes
from sweep.report.findings import Findings, MethodFindings
from sweep.report.folder import published
from sweep.report.text import markdown
from sweep.results.gaps import require_readable
from sweep.results.trials import Results, Trial
from sweep.store.files import write_atomically
from sweep.store.folder import HEADER, Store
from sweep.store.records import LaunchRecord, digest

if TYPE_CHECKING:
    from mlflow import MlflowClient

    from sweep.mirror.experiment import Mirrored, MlflowExperiment

_PARENT = "mlflow.parentRunId"
_VERSION, _CURVE, _FIGURE, _REPORT = (
    f"sweep.{n}" for n in ("version", "ladder", "figure", "report")
)
#: While a sweep runs, a method's figure is drawn at most this often.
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
        self._runs: dict[str, Mirrored] = {}
        self._seen: object = None
        self._report: dict[str, str] = {}
        #: When a pass is due even if the store has nothing new.
        self._due = -math.inf
        self._drawn: dict[str, float] = {}
        self._name: str | None = None
        self.experiment_id: str | None = None

    def connect(self) -> None:
        """Make sure that MLflow's database exists."""
        with self._explaining():
            self._backend.connect()

    def address(self, server: str) -> str:
        """Where the UI at `server` shows this sweep's runs."""
        if self.experiment_id is None:
            return server
        from sweep.mirror.naming import experiment_address

        with self._explaining():
            return experiment_address(self._backend, server, self.experiment_id)

    def follow(self) -> None:
        """Write what is new in the store, as cheaply as can be."""
        with self._explaining():
            if self._refresh() or time.monotonic() >= self._due:
                self._pass(thorough=False)

    def catch_up(self) -> None:
        """Check every run against the store, and put nothing off."""
        with self._explaining():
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
        with FileLock(self._store.scratch / "mirror.lock", timeout=_LOCK_SECONDS):
            self._refresh()
            if self._results is None or not self._results.launches:
                return
            require_readable(self._results)
            tokens = {launch.token for launch in self._results.launches}
            experiment = self._open(client, self._results.launches[0], tokens)
            self.experiment_id = experiment.id
            # Whoever takes a turn leaves a mark, which tells the others to read MLflow again.
            turn = self._store.scratch / "mirror.turn"
            last = turn.read_text() if turn.exists() else None
            turn.write_text(mark := uuid.uuid4().hex)
            if thorough or self._seen != (last, experiment.identity):
                self._runs = experiment.read(tokens.__contains__)
            self._due = math.inf
            self._write(experiment, Findings(self._results), thorough)
            self._seen = (mark, experiment.identity)

    def _open(
        self, client: "MlflowClient", first: LaunchRecord, tokens: set[str]
    ) -> "MlflowExperiment":
        from sweep.mirror import moved, naming  # after `connect` has silenced MLflow
        from sweep.mirror.experiment import MlflowExperiment

        if self._name is None:
            self._name = naming.experiment_name(self._backend, client, self._store.name)
            for found in moved.left_behind(self._backend, client, first):
                if found.name != self._name:
                    former = MlflowExperiment(self._backend, client, found.name, self._gate)
                    former.hand_over(self._name, tokens.__contains__)
        experiment = MlflowExperiment(self._backend, client, self._name, self._gate)
        experiment.set_tags(moved.folder_tags(self._backend, self._store, first))
        return experiment

    def _write(self, experiment: "MlflowExperiment", findings: Findings, thorough: bool) -> None:
        saved = view.view(findings.objectives, findings.results.launches[0].created)
        experiment.set_tags({"mlflow.note.content": _description(findings), view.TAG: saved})
        wanted = set()
        for method in findings.methods:
            parent = self._write_method(experiment, findings, method)
            trials = [*method.search, *method.confirmations]
            for trial in trials:
                self._write_trial(experiment, findings, trial, parent)
            wanted |= {method.study.id, *(trial.record.id for trial in trials)}
        current = {method.study.id for method in findings.methods}
        known = {study for launch in findings.results.launches for study in launch.budgets}
        for key in self._runs.keys() - wanted:
            # On a shared server, another copy of this store may be ahead of ours.
            if self._backend.is_own or self._runs[key].tags.get("sweep.study") in known - current:
                experiment.delete(self._runs.pop(key))
        for method in findings.methods:
            self._write_figure(experiment, findings, method, thorough)
            self._write_report(experiment, self._runs[method.study.id])

    def _write_method(
        self, experiment: "MlflowExperiment", findings: Findings, method: MethodFindings
    ) -> "Mirrored":
        key, curve = method.study.id, curve_series(findings, method)
        run, entry = self._runs.get(key), entries.method_entry(findings, method)
        drawn = digest(curve) if curve else None
        if run and drawn and run.tags.get(_CURVE, drawn) != drawn:
            experiment.delete(run)  # a metric series can't be rewritten
            run = None
        version = digest(entry.status, entry.tags, curve + entry.points)
        if not (run and run.whole and run.tags.get(_VERSION) == version):
            # A curve that is written again would have its rows doubled.
            if not (run and run.whole and run.tags.get(_CURVE) == drawn):
                entry = replace(entry, points=curve + entry.points)
            tags = _identity(findings, key, key) | ({_CURVE: drawn} if drawn else {})
            run = self._runs[key] = experiment.write(run, entry, tags)
            experiment.tag(run, _VERSION, version)
        return run

    def _write_trial(
        self, experiment: "MlflowExperiment", findings: Findings, trial: Trial, parent: "Mirrored"
    ) -> None:
        key, version = trial.record.id, entries.trial_version(trial)
        run = self._runs.get(key)
        if run and run.tags.get(_VERSION) != version:
            experiment.delete(run)
            run = None
        if not (run and run.whole):
            tags = _identity(findings, key, trial.study.id) | {
                _VERSION: version,
                _PARENT: parent.id,
            }
            entry = entries.trial_entry(findings.results, trial)
            run = self._runs[key] = experiment.write(run, entry, tags)
        experiment.tag(run, _PARENT, parent.id)

    def _write_figure(
        self,
        experiment: "MlflowExperiment",
        findings: Findings,
        method: MethodFindings,
        thorough: bool,
    ) -> None:
        run = self._runs[method.study.id]
        version = digest([entries.trial_version(t) for t in method.search + method.confirmations])
        current = run.tags.get(_FIGURE) == version and not experiment.lacks_file(run, "curve.png")
        if current or not method.complete:
            return
        due = self._drawn.get(run.id, -math.inf) + _REDRAW_SECONDS
        if not thorough and time.monotonic() < due:
            self._due = min(self._due, due)
            return
        from sweep.report.figures.canvas import render
        from sweep.report.figures.tradeoff import pareto

        path = self._store.scratch / "curve.png"
        write_atomically(path, render(pareto(findings, method), ["png"]).images["png"])
        experiment.upload(run, path, path.name)
        experiment.tag(run, _FIGURE, version)
        self._drawn[run.id] = time.monotonic()

    def _write_report(self, experiment: "MlflowExperiment", run: "Mirrored") -> None:
        folder, version = self._store.folder / "report", digest(self._report)
        shown = [name for name in self._report if "/" not in name or name.endswith(".png")]
        for name in shown:
            stale = run.tags.get(_REPORT) != version or experiment.lacks_file(run, f"report/{name}")
            if stale and (folder / name).is_file():
                experiment.upload(run, folder / name, f"report/{name}")
        if shown and run.tags.get(_REPORT) != version:
            experiment.keep_only(run, "report", shown)
            experiment.tag(run, _REPORT, version)


def _identity(findings: Findings, key: str, study: str) -> dict[str, str]:
    launch = findings.results.launches[0].token
    return {"sweep.key": key, "sweep.study": study, "sweep.launch": launch}


def _description(findings: Findings) -> str:
    return markdown(
        f"{findings.header.sequence} under the {notes.protocol(findings)} protocol. "
        "A method's run shows its recommended setting on validation, holds its trials as "
        "children, and has the report among its artifacts."
    )
