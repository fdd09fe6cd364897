"""What a sweep's experiment is called, and where MLflow's UI shows it."""

import getpass
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.utils.credentials import read_mlflow_creds
from mlflow.utils.databricks_utils import get_databricks_workspace_client_config

from sweep.mirror import view
from sweep.mirror.backend import HTTP_SECONDS, Backend

if TYPE_CHECKING:
    from databricks.sdk import WorkspaceClient


def possible_names(backend: Backend, sweep: str) -> list[str]:
    """The usual name of its experiment, and on a team's server the user's personal one."""
    if backend.is_databricks:
        return [f"/Users/{_workspace(backend).current_user.me().user_name}/{sweep}"]
    if not backend.is_server:
        return [sweep]
    user = unquote(urlsplit(backend.uri).username or "") or read_mlflow_creds().username
    return [sweep, f"{sweep} ({user or getpass.getuser()})"]


def experiment_name(backend: Backend, client: MlflowClient, sweep: str) -> str:
    """The sweep's own name, wherever the user may have an experiment of that name."""
    usual, *personal = possible_names(backend, sweep)
    if personal and (_can_manage(client, *personal) or _can_manage(client, usual) is False):
        return personal[0]
    return usual


def experiment_address(backend: Backend, server: str, experiment_id: str) -> str:
    if backend.is_databricks:
        return f"{_workspace(backend).config.host}/ml/experiments/{experiment_id}"
    return view.address(server, experiment_id)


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
