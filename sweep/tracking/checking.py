"""Testing whether MLflow can be written to, before a sweep starts."""

import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from sweep.errors import SweepError
from sweep.tracking.backend import Backend
from sweep.tracking.background import Gate, child_command

_CHECK_SECONDS = 90


def check(out: Path, name: str | None = None) -> str:
    """Test whether the sweep `name` in the folder `out` can be recorded in MLflow.

    Returns one line that describes the destination, such as "/a/runs/mlflow.db can be written".
    Raises `SweepError` with the cause and the fix. MLflow is never imported in this process.

    For `<out>/mlflow.db` it takes milliseconds and changes nothing, and `out` need not exist.
    A destination in MLFLOW_TRACKING_URI takes a few seconds, in a child process. With a `name`,
    the sweep's experiment is created there and written to, as the launch would do. Without one,
    nothing is written, so only the connection and the login are tested.
    """
    backend = Backend(out)
    if backend.is_own:
        return _check_own_database(backend)
    try:
        child = subprocess.run(
            child_command("checking", str(backend.out), name or ""),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_CHECK_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise backend.failure(TimeoutError(f"no answer in {_CHECK_SECONDS} seconds")) from None
    said = child.stdout.strip().rpartition("\n")[2]
    if child.returncode:
        raise SweepError(said or f"The MLflow check ended with status {child.returncode}.")
    return said


def _check_own_database(backend: Backend) -> str:
    """MLflow takes seconds to load, and SQLite alone can tell."""
    folder = next(path for path in (backend.out, *backend.out.parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise SweepError(
            f"Can't write to MLflow at {backend}: no file can be created in {folder} "
            f"({error.strerror}). Give another folder as out=."
        ) from None
    if not backend.has_database():
        return f"{backend} will be created"
    with backend.explaining(), closing(sqlite3.connect(backend.database)) as database:
        database.execute("UPDATE experiments SET name = name")
        database.rollback()
    return f"{backend} can be written"


def _check_shared(backend: Backend, sweep: str | None) -> str:
    with backend.explaining():
        client = backend.connect()
        from sweep.tracking.experiment import KIND, MlflowExperiment
        from sweep.tracking.naming import experiment_name

        client.search_experiments(max_results=1)
        if sweep is None:
            return f"{backend} answers and accepts your login"
        name = experiment_name(backend, client, sweep)
        client.set_experiment_tag(MlflowExperiment(backend, client, name, Gate()).id, *KIND)
    return f"{backend} can be written, in the experiment {name!r}"


def main() -> None:
    """The child process of `check`."""
    try:
        print(_check_shared(Backend(Path(sys.argv[1])), sys.argv[2] or None), flush=True)
    except SweepError as error:
        print(error, flush=True)
        os._exit(1)
    os._exit(0)  # unloading MLflow would take a second
