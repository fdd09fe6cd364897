"""Testing whether MLflow can be written to, before a sweep starts."""

import os
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from sweep.errors import SweepError
from sweep.mirror.backend import Backend
from sweep.mirror.gate import Gate


def check_own_database(backend: Backend) -> str:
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


def check_shared(backend: Backend, sweep: str | None) -> str:
    with backend.explaining():
        client = backend.connect()
        from sweep.mirror.experiment import KIND, MlflowExperiment
        from sweep.mirror.naming import experiment_name

        client.search_experiments(max_results=1)
        if sweep is None:
            return f"{backend} answers and accepts your login"
        name = experiment_name(backend, client, sweep)
        client.set_experiment_tag(MlflowExperiment(backend, client, name, Gate()).id, *KIND)
    return f"{backend} can be written, in the experiment {name!r}"


def main() -> None:
    """The child process of `check`."""
    try:
        print(check_shared(Backend(Path(sys.argv[1])), sys.argv[2] or None), flush=True)
    except SweepError as error:
        print(error, flush=True)
        os._exit(1)
    os._exit(0)  # unloading MLflow would take a second
