"""Finding the experiments that a sweep had before its folder was renamed."""

import socket
from collections.abc import Iterator
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Experiment

from sweep.mirror.backend import Backend
from sweep.mirror.experiment import LAUNCH, every_page
from sweep.store.folder import Store
from sweep.store.records import LaunchRecord, digest


def folder_tags(backend: Backend, store: Store, launch: LaunchRecord) -> dict[str, str]:
    """For a shared MLflow, where an experiment's name does not say which folder it mirrors."""
    return {} if backend.is_own else {_folder_key(launch): str(store.folder.resolve())}


def left_behind(
    backend: Backend, client: MlflowClient, launch: LaunchRecord
) -> Iterator[Experiment]:
    """Those with runs of this launch, whose folder no longer has it. A copy leaves none behind."""
    key = _folder_key(launch)
    tagged = None if backend.is_own else f"tags.`{key}` != ''"
    for found in list(every_page(client.search_experiments, filter_string=tagged)):
        folder = backend.out / found.name if backend.is_own else Path(found.tags[key])
        if (folder / launch.folder / f"{launch.id}.json").exists():
            continue
        ours = f"tags.`{LAUNCH}` = '{launch.token}'"
        if client.search_runs([found.experiment_id], ours, max_results=1):
            yield found


def _folder_key(launch: LaunchRecord) -> str:
    """A path means something only on the machine that wrote it."""
    return f"sweep.folder.{digest(launch.token, socket.gethostname())}"
