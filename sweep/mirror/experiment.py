"""One sweep's MLflow experiment: its runs, and writing one so that a repeat is harmless."""

import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.store.entities import PagedList

from sweep.mirror.backend import Backend
from sweep.mirror.entries import Entry
from sweep.mirror.gate import Gate

#: A run is created with these: the trial or study that it mirrors, and a launch of its store.
KEY, LAUNCH = "sweep.key", "sweep.launch"
#: Without this tag the UI opens on its pages for language models.
KIND = ("mlflow.experimentKind", "custom_model_development")

Item = TypeVar("Item")


@dataclass
class Mirrored:
    """What MLflow holds for one trial or method."""

    id: str
    artifact_uri: str
    tags: dict[str, str]
    #: False where a writer was killed before it had ended the run.
    whole: bool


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
        self._tags: dict[str, str] = found.tags

    def set_tags(self, tags: Mapping[str, str]) -> None:
        for key, value in tags.items():
            if self._tags.get(key) != value:
                self._client.set_experiment_tag(self.id, key, value)

    def read(self, is_ours: Callable[[str], bool]) -> dict[str, Mirrored]:
        """The runs by key, after removing duplicates. `is_ours` judges a run's launch."""
        runs: dict[str, Mirrored] = {}
        for run in sorted(self._search(), key=lambda run: (not run.whole, run.id)):
            if is_ours(run.tags.get(LAUNCH, "")):
                if runs.setdefault(run.tags[KEY], run) is not run:
                    self.delete(run)
            elif self._backend.is_own:  # left by a deleted sweep of the same name
                self.delete(run)
        return runs

    def hand_over(self, name: str, is_ours: Callable[[str], bool]) -> None:
        """The sweep is now called `name`. Renaming keeps the notes that the user typed here."""
        runs = list(self._runs())
        ours = [run for run in runs if is_ours(run.tags.get(LAUNCH, ""))]
        if len(ours) == len(runs) and self._client.get_experiment_by_name(name) is None:
            self._client.rename_experiment(self.id, name)
            return
        for run in ours:
            self.delete(run)
        if len(ours) == len(runs):
            self._client.delete_experiment(self.id)

    def write(self, run: Mirrored | None, entry: Entry, tags: Mapping[str, str]) -> Mirrored:
        """Create the run, or add to it what it lacks."""
        tags, ended = {**entry.tags, **tags}, int(1000 * entry.ended)
        with self._gate.passing():
            if run is None:
                started = int(1000 * entry.started)
                run = _mirrored(self._client.create_run(self.id, started, tags, entry.name[:250]))
            self._client.log_batch(
                run.id,
                [Metric(name, value, ended, step) for name, value, step in entry.points],
                [Param(key, value) for key, value in entry.params.items()],
                [RunTag(key, value) for key, value in tags.items() if run.tags.get(key) != value],
                synchronous=True,
            )
            self._client.set_terminated(run.id, entry.status, ended)
        return Mirrored(run.id, run.artifact_uri, run.tags | tags, whole=True)

    def tag(self, run: Mirrored, key: str, value: str) -> None:
        if run.tags.get(key) != value:
            self._client.set_tag(run.id, key, value, synchronous=True)
            run.tags[key] = value

    def delete(self, run: Mirrored) -> None:
        if not run.whole:
            self._client.set_terminated(run.id, "KILLED")
        self._client.delete_run(run.id)
        self.keep_only(run, "report", ())  # megabytes that its successor holds too

    def lacks_file(self, run: Mirrored, name: str) -> bool:
        folder = self._backend.artifact_folder(run.artifact_uri)
        return folder is not None and not (folder / name).exists()

    def keep_only(self, run: Mirrored, prefix: str, names: Collection[str]) -> None:
        """Remove a run's other files under `prefix`. MLflow's client can't, so a server's stay."""
        if folder := self._backend.artifact_folder(run.artifact_uri):
            for path in (folder / prefix).rglob("*"):
                if path.is_file() and path.relative_to(folder / prefix).as_posix() not in names:
                    path.unlink()

    def upload(self, run: Mirrored, source: Path, name: str) -> None:
        """Add `source` to a run's artifacts as `name`, which ends in the file's own name."""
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

    def _search(self) -> Iterator[Mirrored]:
        return (run for run in self._runs() if KEY in run.tags)

    def _runs(self) -> Iterator[Mirrored]:
        return map(_mirrored, every_page(self._client.search_runs, experiment_ids=[self.id]))


def every_page(search: Callable[..., PagedList[Item]], **query: Any) -> Iterator[Item]:
    token = None
    while True:
        page = search(**query, max_results=500, page_token=token)
        yield from page
        if not (token := page.token):
            return


def _mirrored(run: Run) -> Mirrored:
    whole = run.info.status != "RUNNING"
    return Mirrored(run.info.run_id, run.info.artifact_uri, dict(run.data.tags), whole)
