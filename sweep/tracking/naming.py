"""Which experiment is a sweep's, also after its folder or the experiment itself was renamed."""

import getpass
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from mlflow import MlflowClient
from mlflow.entities import Experiment, ViewType
from mlflow.exceptions import MlflowException
from mlflow.utils.credentials import read_mlflow_creds
from mlflow.utils.databricks_utils import get_databricks_workspace_client_config

from sweep.store.folder import Store
from sweep.store.records import LaunchRecord, digest
from sweep.tracking import view
from sweep.tracking.backend import HTTP_SECONDS, Backend
from sweep.tracking.experiment import FOLDER, KEY, LAUNCH, every_page

if TYPE_CHECKING:
    from databricks.sdk import WorkspaceClient


def experiment_name(backend: Backend, client: MlflowClient, sweep: str) -> str:
    """The sweep's own name, wherever the user may have an experiment of that name."""
    usual, *personal = _possible_names(backend, sweep)
    if personal and (_can_manage(client, *personal) or _can_manage(client, usual) is False):
        return personal[0]
    return usual


def experiment_address(backend: Backend, server: str, experiment_id: str) -> str:
    if backend.is_databricks:
        return f"{_workspace(backend).config.host}/ml/experiments/{experiment_id}"
    return view.address(server, experiment_id)


def folder_tags(backend: Backend, store: Store, launch: LaunchRecord) -> dict[str, str]:
    """They say which folder an experiment shows, whatever the user calls it."""
    return {folder_key(backend, launch): _place(backend, store)}


def find_experiment(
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


def has_copy(backend: Backend, store: Store, launch: LaunchRecord, place: str) -> bool:
    """Whether another folder with this sweep is at that place."""
    record = backend.out / place / launch.folder / f"{launch.id}.json"
    return place != _place(backend, store) and record.exists()


def has_runs(client: MlflowClient, experiment: Experiment, launch: LaunchRecord) -> bool:
    ours = f"tags.`{LAUNCH}` = '{launch.token}' and tags.`{KEY}` != ''"
    return bool(client.search_runs([experiment.experiment_id], ours, max_results=1))


def folder_key(backend: Backend, launch: LaunchRecord) -> str:
    """An absolute path means something only on the machine that wrote it."""
    return FOLDER + digest(launch.token, "" if backend.is_own else socket.gethostname())


def _possible_names(backend: Backend, sweep: str) -> list[str]:
    """The usual name of its experiment, and on a team's server the user's personal one."""
    if backend.is_databricks:
        return [f"/Users/{_workspace(backend).current_user.me().user_name}/{sweep}"]
    if not backend.is_server:
        return [sweep]
    user = unquote(urlsplit(backend.uri).username or "") or read_mlflow_creds().username
    return [sweep, f"{sweep} ({user or getpass.getuser()})"]


def _can_manage(client: MlflowClient, name: str) -> bool | None:
    """Whether the user may add and delete runs there. None if there is no such experiment."""
    found = None
    try:
        if found := client.get_experiment_by_name(name):
            # This needs the same permission as deleting a run, and does nothing to an active one.
            client.restore_experiment(found.experiment_id)
    except MlflowException as error:
        if error.error_code == "PERMISSION_DENIED":
            return False
        if found is None:
            raise
    return True if found else None


def _workspace(backend: Backend) -> "WorkspaceClient":
    from databricks.sdk import WorkspaceClient  # slow to import

    config = get_databricks_workspace_client_config(backend.uri)
    config.retry_timeout_seconds = HTTP_SECONDS
    return WorkspaceClient(config=config)


def _experiments(
    backend: Backend, client: MlflowClient, store: Store, launch: LaunchRecord
) -> Iterator[tuple[Experiment, str]]:
    """Those with this sweep's runs, each with the place it last had. A copy has its own."""
    key, here = folder_key(backend, launch), _place(backend, store)
    query = {"view_type": ViewType.ALL, "filter_string": f"tags.`{key}` != ''"}
    for found in list(every_page(client.search_experiments, **query)):
        place = found.tags[key]
        if found.lifecycle_stage != "active":
            if place == here and _is_renamed(backend, found, place):
                yield found, place
        elif not has_copy(backend, store, launch, place) and has_runs(client, found, launch):
            yield found, place


def _is_renamed(backend: Backend, experiment: Experiment, place: str) -> bool:
    """Whether its name is the user's choice."""
    return experiment.name not in _possible_names(backend, Path(place).name)


def _is_alone(
    backend: Backend, client: MlflowClient, experiment: Experiment, launch: LaunchRecord
) -> bool:
    """Whether renaming it concerns no other sweep and no one else."""
    runs = every_page(client.search_runs, experiment_ids=[experiment.experiment_id])
    untagged = launch.token if backend.is_own else None  # there, the user's own runs
    return all(run.data.tags.get(LAUNCH, untagged) == launch.token for run in runs)


def _place(backend: Backend, store: Store) -> str:
    return store.name if backend.is_own else str(store.folder.resolve())
