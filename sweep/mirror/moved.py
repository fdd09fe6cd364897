"""Finding a sweep's experiment after its folder, or the experiment itself, was renamed."""

import socket
from collections.abc import Iterator
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Experiment, ViewType

from sweep.mirror.backend import Backend
from sweep.mirror.experiment import FOLDER, KEY, LAUNCH, every_page
from sweep.mirror.naming import possible_names
from sweep.store.folder import Store
from sweep.store.records import LaunchRecord, digest


def folder_tags(backend: Backend, store: Store, launch: LaunchRecord) -> dict[str, str]:
    """They say which folder an experiment mirrors, whatever the user calls it."""
    return {_folder_key(backend, launch): _place(backend, store)}


def follow(
    backend: Backend, client: MlflowClient, store: Store, launch: LaunchRecord, name: str
) -> tuple[str, list[str]]:
    """The name of the sweep's experiment, and those of others that its runs must move from.

    `name` is the one that we would give it. A name that the user gave it stays.
    """
    found = list(_experiments(backend, client, store, launch))
    chosen = next((each.name for each, place in found if _is_renamed(backend, each, place)), name)
    former = [each for each, _ in found if each.name != chosen]
    is_free = former and client.get_experiment_by_name(chosen) is None
    if is_free and _is_alone(backend, client, former[0], launch):
        client.rename_experiment(former.pop(0).experiment_id, chosen)
    return chosen, [each.name for each in former]


def _experiments(
    backend: Backend, client: MlflowClient, store: Store, launch: LaunchRecord
) -> Iterator[tuple[Experiment, str]]:
    """Those with this sweep's runs, each with the place it last had. A copy has its own."""
    key, here = _folder_key(backend, launch), _place(backend, store)
    tagged = None if backend.is_own else f"tags.`{key}` != ''"
    ours = f"tags.`{LAUNCH}` = '{launch.token}' and tags.`{KEY}` != ''"
    search = every_page(client.search_experiments, view_type=ViewType.ALL, filter_string=tagged)
    for found in list(search):
        place = found.tags.get(key, found.name)  # version 0.1 had no tag in its own database
        if found.lifecycle_stage != "active":
            if place == here and _is_renamed(backend, found, place):
                yield found, place
            continue
        if place != here and (backend.out / place / launch.folder / f"{launch.id}.json").exists():
            continue
        if not client.search_runs([found.experiment_id], ours, max_results=1):
            continue
        if key not in found.tags and found.artifact_location == backend.artifact_location(here):
            place = here  # it was created under the name that the folder still has
        yield found, place


def _is_renamed(backend: Backend, experiment: Experiment, place: str) -> bool:
    """Whether its name is the user's choice."""
    return experiment.name not in possible_names(backend, Path(place).name)


def _is_alone(
    backend: Backend, client: MlflowClient, experiment: Experiment, launch: LaunchRecord
) -> bool:
    """Whether renaming it concerns no other sweep and no one else."""
    runs = every_page(client.search_runs, experiment_ids=[experiment.experiment_id])
    untagged = launch.token if backend.is_own else None  # there, the user's own runs
    return all(run.data.tags.get(LAUNCH, untagged) == launch.token for run in runs)


def _place(backend: Backend, store: Store) -> str:
    return store.name if backend.is_own else str(store.folder.resolve())


def _folder_key(backend: Backend, launch: LaunchRecord) -> str:
    """An absolute path means something only on the machine that wrote it."""
    return FOLDER + digest(launch.token, "" if backend.is_own else socket.gethostname())
