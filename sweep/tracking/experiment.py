"""One sweep's MLflow experiment. Writing a run twice is harmless, and the user's additions stay."""

import json
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from pathlib import Path
from typing import Any, TypeVar

from mlflow import MlflowClient
from mlflow.entities import DatasetInput, Metric, Param, Run, RunTag
from mlflow.store.entities import PagedList

from sweep.store.records import digest
from sweep.tracking import edits, view
from sweep.tracking.backend import Backend
from sweep.tracking.background import Gate
from sweep.tracking.contents import RunContent

#: A run is created with these: the trial or study that it shows, and a launch of its store.
KEY, STUDY, LAUNCH = "sweep.key", "sweep.study", "sweep.launch"
PARENT, VERSION = "mlflow.parentRunId", "sweep.version"
#: The versions of the pictures and of the report among its artifacts.
FIGURE, REPORT = "sweep.figure", "sweep.report"
#: Without this tag the UI opens on its pages for language models.
KIND = ("mlflow.experimentKind", "custom_model_development")
#: The start of the tags that say which folder an experiment shows.
FOLDER = "sweep.folder."

#: Hashes: of the content that was last written in full, and of our parameters' and files' names.
_WRITTEN, _PARAMS, _FILES = (f"mlflow.sweep.{name}" for name in ("entry", "params", "files"))
#: A successor names its predecessor, which is marked once all that the user added has been copied.
_REPLACES, _COPIED = "mlflow.sweep.replaces", "mlflow.sweep.copied"
_INTERNAL = {KEY, STUDY, LAUNCH, PARENT, VERSION, FIGURE, REPORT, view.ORDER}
_INTERNAL |= {_WRITTEN, _PARAMS, _FILES, _REPLACES, _COPIED}
_SERVERS_OWN = ("mlflow.user", "mlflow.rootRunId", "mlflow.databricks.")

Item = TypeVar("Item")


@dataclass
class LoggedRun:
    """What MLflow holds for one trial or method, or for the sweep."""

    id: str
    experiment_id: str
    artifact_uri: str
    tags: dict[str, str]
    #: False where a writer was killed before it had ended the run.
    whole: bool


@dataclass(frozen=True)
class _Additions:
    """What the user added to one of our runs, apart from tags."""

    params: dict[str, str]
    metrics: list[Metric]
    files: list[str]
    children: list[LoggedRun]
    datasets: list[DatasetInput]


class MlflowExperiment:
    def __init__(self, backend: Backend, client: MlflowClient, name: str, gate: Gate) -> None:
        self._backend, self._client, self._gate = backend, client, gate
        found = client.get_experiment_by_name(name)
        if found is None:
            self.id = client.create_experiment(name, backend.artifact_location(name), dict([KIND]))
            found = client.get_experiment(self.id)
        elif found.lifecycle_stage != "active":
            client.restore_experiment(found.experiment_id)
            found = client.get_experiment(found.experiment_id)
        self.id = found.experiment_id
        #: Changes when the experiment is restored or created again.
        self.identity = (self.id, found.creation_time, found.last_update_time)
        self.tags: dict[str, str] = found.tags

    def set_tags(self, tags: Mapping[str, str]) -> None:
        for key, value in tags.items():
            if self.tags.get(key) != value:
                self._client.set_experiment_tag(self.id, key, value)
                self.tags[key] = value

    def describe(self, ours: Mapping[str, str]) -> None:
        """Write the tags that the user may edit. The address needs the view, so that comes back."""
        if self.tags.get(edits.WROTE) != edits.remembered(ours) or view.TAG not in self.tags:
            self.tags = self._client.get_experiment(self.id).tags
            tags = edits.merged(self.tags, ours)
            self.set_tags({view.TAG: ours[view.TAG]} | tags)

    def delete_if_unused(self) -> None:
        """After its sweep has moved out."""
        tags = edits.users_own(self.tags)
        is_bare = all(key == KIND[0] or key.startswith(FOLDER) for key in tags)
        if is_bare and not self._client.search_runs([self.id], max_results=1):
            self._client.delete_experiment(self.id)

    def read(self, former: Sequence["MlflowExperiment"]) -> list[LoggedRun]:
        """The runs of all sweeps, here and in `former`."""
        ids = [self.id, *(experiment.id for experiment in former)]
        return [run for run in self._search(ids) if KEY in run.tags]

    def tidy(self, every: Sequence[LoggedRun], launches: Collection[str]) -> dict[str, LoggedRun]:
        """These launches' runs by key, after removing duplicates and those of deleted sweeps."""
        found = {run.id: run for run in every}
        ours = [run for run in every if run.tags.get(LAUNCH) in launches]
        runs: dict[str, LoggedRun] = {}
        for run in sorted(ours, key=_precedence):
            before = found.get(run.tags.get(_REPLACES, ""))
            if before and _COPIED not in before.tags and not _is_edited(run, before):
                # The copying was cut short, and is done again.
                self.tag(run, _COPIED, _state(self._client.get_run(run.id)))
                self._delete(run)
            elif runs.setdefault(run.tags[KEY], run) is not run:
                self.remove(run)
        others = {run.tags.get(LAUNCH, "") for run in every} - set(launches)
        for launch in filter(self._backend.is_abandoned, others):
            for run in every:
                if run.tags.get(LAUNCH, "") == launch and run.experiment_id == self.id:
                    self.remove(run)
        return runs

    def has(self, run: LoggedRun | None, tags: Mapping[str, str]) -> bool:
        """Whether the run is written in full, in this experiment and with these tags."""
        if run is None or not run.whole or run.experiment_id != self.id:
            return False
        return tags.items() <= run.tags.items()

    def write(
        self, run: LoggedRun | None, content: RunContent, internal: Mapping[str, str]
    ) -> LoggedRun:
        """Create the run, add to it what it lacks, or replace it."""
        internal = {**internal, VERSION: content.version, view.ORDER: content.order}
        written = digest(content.status, content.tags, content.points, internal)
        if run and self.has(run, {_WRITTEN: written}):
            return run
        old = self._client.get_run(run.id) if run else None  # the user may have edited it since
        found = old.data.tags if old else {}
        tags = edits.merged(_editable(found), content.tags) | internal
        if old and old.info.experiment_id == self.id and found.get(VERSION) == content.version:
            with self._gate.passing():
                run = self._update(_logged(old), content, tags)
        else:
            tags |= {_PARAMS: _hashes(content.params), _WRITTEN: written}
            run = self._create(content, tags, (old, self._additions(old, content)) if old else None)
        self.tag(run, _WRITTEN, written)
        return run

    def remove(self, run: LoggedRun) -> None:
        """For a run that has no place in the sweep. What the user added stays in a new run."""
        old = self._client.get_run(run.id)
        if old.data.tags.get(_COPIED) == _state(old):
            self._delete(run)
            return
        tags, added = _users_tags(old.data.tags), self._additions(old, None)
        if not (tags or any(vars(added).values())):
            self._delete(run)
            return
        name = f"{old.info.run_name[:200]} (your notes on a removed result)"
        started, ended = old.info.start_time / 1000, (old.info.end_time or 0) / 1000
        content = RunContent("", "", "FINISHED", started, ended, old.data.params, {}, [])
        self._create(content, {edits.NAME: name, **tags, LAUNCH: run.tags[LAUNCH]}, (old, added))

    def tag(self, run: LoggedRun, key: str, value: str) -> None:
        if run.tags.get(key) != value:
            self._client.set_tag(run.id, key, value, synchronous=True)
            run.tags[key] = value

    def claim(
        self, run: LoggedRun, tags: Mapping[str, str], params: Iterable[str], files: Iterable[str]
    ) -> None:
        """Set these tags, and record that we wrote these parameters and files."""
        tags = {_PARAMS: _hashes(params), _FILES: _hashes(files), **tags}
        self._client.log_batch(run.id, tags=[*starmap(RunTag, tags.items())], synchronous=True)
        run.tags |= tags

    def lacks_file(self, run: LoggedRun, name: str) -> bool:
        folder = self._backend.artifact_folder(run.artifact_uri)
        return folder is not None and not (folder / name).exists()

    def keep_only(self, run: LoggedRun, prefix: str, names: Collection[str]) -> None:
        """Remove our other files under `prefix`. MLflow's client can't, so a server's stay."""
        if folder := self._backend.artifact_folder(run.artifact_uri):
            for name in self.files(run):
                if name.startswith(prefix) and name not in names and _is_our_file(run, name):
                    (folder / name).unlink()

    def upload(self, run: LoggedRun, files: Mapping[str, Path]) -> None:
        """Add our files to a run's artifacts. Each name ends in its file's own name."""
        known = json.loads(run.tags.get(_FILES, "[]"))
        self.tag(run, _FILES, json.dumps(sorted({*known, *map(_hash, files)})))
        for name, source in files.items():
            self._put(run, source, name)

    def _create(
        self, content: RunContent, tags: dict[str, str], before: tuple[Run, _Additions] | None
    ) -> LoggedRun:
        if before:
            tags = tags | {_REPLACES: before[0].info.run_id}
            content = replace(content, params=before[1].params | content.params)
        with self._gate.passing():
            started = int(1000 * content.started)
            created = self._client.create_run(self.id, started, tags, tags.get(edits.NAME))
            run = _logged(created)
            run = self._update(run, content, run.tags)
        if before:
            self._take_over(run, *before)
        return run

    def _update(self, run: LoggedRun, content: RunContent, tags: dict[str, str]) -> LoggedRun:
        ended = int(1000 * content.ended)
        gone = _editable(run.tags).keys() - tags.keys()
        for key in gone:
            self._client.delete_tag(run.id, key)
        self._client.log_batch(
            run.id,
            [Metric(name, value, ended, step) for name, value, step in content.points],
            [Param(key, value) for key, value in content.params.items()],
            [RunTag(key, value) for key, value in tags.items() if run.tags.get(key) != value],
            synchronous=True,
        )
        self._client.set_terminated(run.id, content.status, ended)
        kept = {key: value for key, value in run.tags.items() if key not in gone}
        return replace(run, tags=kept | tags, whole=True)

    def _additions(self, old: Run, content: RunContent | None) -> _Additions:
        run = _logged(old)
        known = json.loads(run.tags.get(_PARAMS, "[]"))
        params = {key: value for key, value in old.data.params.items() if _hash(key) not in known}
        rewritten = {name for name, _, _ in content.points} if content else set()
        names = list(old.data.metrics.keys() - rewritten)
        # Ours are logged together, at a time from the store, and this one is always among them.
        times = {m.timestamp for m in self._history(run, ["final_accuracy"] * bool(names))}
        metrics = [each for each in self._history(run, names) if each.timestamp not in times]
        files = [name for name in self.files(run) if not _is_our_file(run, name)]
        nested = self._search([run.experiment_id], f"tags.`{PARENT}` = '{run.id}'")
        children = [each for each in nested if KEY not in each.tags]
        datasets = old.inputs.dataset_inputs if old.inputs else []
        return _Additions(params, metrics, files, children, datasets)

    def _take_over(self, run: LoggedRun, old: Run, added: _Additions) -> None:
        source = _logged(old)
        if added.metrics:
            self._client.log_batch(run.id, added.metrics, synchronous=True)
        if added.datasets:
            self._client.log_inputs(run.id, added.datasets)
        for name in added.files:
            with tempfile.TemporaryDirectory() as scratch:
                folder = self._backend.artifact_folder(source.artifact_uri)
                path = folder / name if folder else self._download(source, name, scratch)
                self._put(run, path, name)
        for child in added.children:
            self.tag(child, PARENT, run.id)
        self.tag(source, _COPIED, _state(old))
        self.remove(source)  # which looks for an edit of the last moment

    def _delete(self, run: LoggedRun) -> None:
        if not run.whole:
            self._client.set_terminated(run.id, "KILLED")
        self._client.delete_run(run.id)
        self.keep_only(run, "report/", ())  # megabytes that its successor holds too

    def _history(self, run: LoggedRun, names: Sequence[str]) -> list[Metric]:
        return [each for name in names for each in self._client.get_metric_history(run.id, name)]

    def files(self, run: LoggedRun, under: str | None = None) -> list[str]:
        if folder := self._backend.artifact_folder(run.artifact_uri):
            return [p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file()]
        return [
            name
            for item in self._client.list_artifacts(run.id, under)
            for name in (self.files(run, item.path) if item.is_dir else [item.path])
        ]

    def _download(self, run: LoggedRun, name: str, folder: str) -> Path:
        return Path(self._client.download_artifacts(run.id, name, folder))

    def _put(self, run: LoggedRun, source: Path, name: str) -> None:
        folder = self._backend.artifact_folder(run.artifact_uri)
        if folder is None:
            self._client.log_artifact(run.id, str(source), name.rpartition("/")[0] or None)
            return
        target = folder / name
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{target.name}.partial")
        partial.unlink(missing_ok=True)
        try:
            partial.hardlink_to(source)  # every method has the report, at no cost in space
        except OSError:
            shutil.copyfile(source, partial)
        partial.replace(target)
        partial.unlink(missing_ok=True)  # renaming onto a link to the same file does nothing

    def _search(self, ids: Sequence[str], condition: str = "") -> Iterator[LoggedRun]:
        search = self._client.search_runs
        return map(_logged, every_page(search, experiment_ids=ids, filter_string=condition))


def every_page(search: Callable[..., PagedList[Item]], **query: Any) -> Iterator[Item]:
    token = None
    while True:
        page = search(**query, max_results=500, page_token=token)
        yield from page
        if not (token := page.token):
            return


def _logged(run: Run) -> LoggedRun:
    info, whole = run.info, run.info.status != "RUNNING"
    return LoggedRun(info.run_id, info.experiment_id, info.artifact_uri, dict(run.data.tags), whole)


def _precedence(run: LoggedRun) -> tuple[bool, bool, bool, str]:
    """Among runs with one key, as after the user has restored a deleted one."""
    return _COPIED in run.tags, not _users_tags(run.tags), not run.whole, run.id


def _editable(tags: Mapping[str, str]) -> dict[str, str]:
    return {k: v for k, v in tags.items() if k not in _INTERNAL and not k.startswith(_SERVERS_OWN)}


def _users_tags(tags: Mapping[str, str]) -> dict[str, str]:
    return edits.users_own(_editable(tags))


def _is_edited(successor: LoggedRun, before: LoggedRun) -> bool:
    return not _users_tags(successor.tags).items() <= _users_tags(before.tags).items()


def _state(run: Run) -> str:
    """Changes when the user writes on a run."""
    return digest(_editable(run.data.tags), sorted(run.data.metrics), run.data.params)


def _is_our_file(run: LoggedRun, name: str) -> bool:
    return _hash(name) in json.loads(run.tags.get(_FILES, "[]"))


def _hashes(names: Iterable[str]) -> str:
    return json.dumps(sorted(map(_hash, names)))


def _hash(name: str) -> str:
    return digest(name)[:8]
