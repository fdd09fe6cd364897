"""Where a sweep is logged: `<out>/mlflow.db`, or the store that MLFLOW_TRACKING_URI names."""

import logging
import os
import re
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from filelock import FileLock

from clmodels.errors import InputError
from sweep.errors import SweepError
from sweep.report.folder import seal_of
from sweep.report.text import file_name
from sweep.store.files import write_atomically
from sweep.store.folder import Store
from sweep.store.records import LaunchRecord, RunRecord, digest

if TYPE_CHECKING:
    from mlflow import MlflowClient

#: MLflow reads these when it is imported. They keep it from calling home.
SILENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
}
HTTP_SECONDS = 20
_DEFAULTS = {
    # The next pass tries again. MLflow's own retries last minutes, and can create a run twice.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": str(HTTP_SECONDS),
    "MLFLOW_DATABRICKS_ENDPOINT_HTTP_RETRY_TIMEOUT": str(HTTP_SECONDS),
    # A pooled connection would go on writing to a database that was deleted or replaced.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
#: Served from `Backend.artifacts`, so that no absolute path is stored and `out` can move.
_SCHEME = "mlflow-artifacts:/"
_CAUGHT_UP = "tracking.done"


class Backend:
    def __init__(self, out: Path) -> None:
        self.out = out.absolute()
        self.database = self.out / "mlflow.db"
        self.backup = self.out / "mlflow.backup.db"
        self.artifacts = self.out / "mlartifacts"
        named = os.environ.get("MLFLOW_TRACKING_URI", "")
        path = named.removeprefix("sqlite:///")
        #: Whether it is this folder's own database, where no one else's sweeps are.
        self.is_own = not named or Path(path).resolve() == self.database.resolve()
        self.uri = _sqlite_uri(self.database) if self.is_own else named
        self.is_databricks = self.uri.startswith("databricks")
        self.is_server = self.is_databricks or self.uri.startswith(("http://", "https://"))

    def __str__(self) -> str:
        return str(self.database) if self.is_own else without_passwords(self.uri)

    def connect(self) -> "MlflowClient":
        os.environ.update(_DEFAULTS | dict(os.environ) | SILENT)
        from mlflow import MlflowClient

        for name in ("mlflow", "alembic"):
            logging.getLogger(name).setLevel(logging.CRITICAL)  # errors are raised as well
        if self.is_own and not self.has_database():
            self._create()
        return MlflowClient(self.uri)

    def artifact_location(self, experiment: str) -> str | None:
        if self.is_server:
            return None
        name = file_name(experiment)
        return _SCHEME + name if self.is_own else (self.artifacts / name).as_uri()

    def artifact_folder(self, artifact_uri: str) -> Path | None:
        """Where to put a run's files when there is no server to take them."""
        if self.is_server or not artifact_uri.startswith(_SCHEME):
            return None
        return self.artifacts / artifact_uri.removeprefix(_SCHEME)

    def has_database(self) -> bool:
        return self.database.is_file() and self.database.stat().st_size > 0

    def is_caught_up(self, store: Store) -> bool:
        """Whether nothing has changed on either side since the last full pass."""
        with suppress(OSError):
            return (store.scratch / _CAUGHT_UP).read_text() == self._mark(_state_of(store))
        return False

    @contextmanager
    def catching_up(self, store: Store) -> Iterator[None]:
        """Around a full pass."""
        state = _state_of(store)
        yield
        if mark := self._mark(state):
            write_atomically(store.scratch / _CAUGHT_UP, mark.encode())

    def _mark(self, state: str | None) -> str | None:
        """Only our own database can tell that nobody has written to it."""
        if not (state and self.is_own and self.has_database() and self.artifacts.is_dir()):
            return None
        file = self.database.stat()
        return digest(state, file.st_ino, file.st_size, file.st_mtime_ns)

    def is_abandoned(self, launch: str) -> bool:
        """Whether the sweep with this launch was deleted. Only our own database can tell."""
        return self.is_own and not any(self.out.glob(f"*/{LaunchRecord.folder}/{launch}.json"))

    def back_up(self) -> None:
        """What the user typed into MLflow is the one thing that the stores can't give back."""
        if not (self.is_own and self.has_database()):
            return
        draft = self.backup.with_name(f".{self.backup.name}.{os.getpid()}")
        try:
            with self.explaining(), closing(sqlite3.connect(self.database)) as database:
                database.execute("VACUUM INTO ?", [str(draft)])  # which fails on a damaged file
                draft.replace(self.backup)
        finally:
            draft.unlink(missing_ok=True)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except InputError:  # about the store, not about MLflow
            raise
        except Exception as error:  # MLflow passes on whatever its drivers and transports raise
            raise self.failure(error) from error

    def failure(self, error: Exception) -> SweepError:
        cause = without_passwords(str(error).strip().partition("\n")[0])[:300].rstrip(".")
        return SweepError(f"Can't write to MLflow at {self}: {cause}. {self._fix(error)}")

    def _fix(self, error: Exception) -> str:
        if self.is_own:
            restore = f"copy {self.backup.name} over it, which has your notes, or "
            return (
                "If another program has locked the file, close that program. If the file is "
                f"damaged, {restore * self.backup.exists()}delete it to have it rebuilt."
            )
        fix = "Check that it is up and that the address is right."
        code = getattr(error, "error_code", None)
        if self.is_databricks:
            fix = "Check DATABRICKS_HOST and DATABRICKS_TOKEN, or your Databricks profile."
        elif code in ("UNAUTHENTICATED", "CUSTOMER_UNAUTHORIZED"):
            fix = "Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD to your login."
        elif code == "PERMISSION_DENIED":
            fix = "Ask the server's administrator for permission to manage the experiment."
        return f"{fix} To record in a local file instead, unset MLFLOW_TRACKING_URI."

    def _create(self) -> None:
        """Build the database aside: a half-built one is unusable, and two builders collide."""
        from mlflow import MlflowClient

        scratch = self.out / ".scratch"
        scratch.mkdir(parents=True, exist_ok=True)
        with FileLock(scratch / ".mlflow.lock"):
            if self.has_database():
                return
            for abandoned in scratch.glob(".mlflow-*"):
                shutil.rmtree(abandoned)
            with tempfile.TemporaryDirectory(prefix=".mlflow-", dir=scratch) as folder:
                draft = Path(folder) / self.database.name
                MlflowClient(_sqlite_uri(draft)).search_experiments()
                # MLflow gives its Default experiment the absolute path of the working folder.
                with closing(sqlite3.connect(draft)) as database, database:
                    database.execute("UPDATE experiments SET artifact_location = 'mlruns/0'")
                # SQLite would replay a deleted database's journal into the new one.
                Path(f"{self.database}-journal").unlink(missing_ok=True)
                draft.replace(self.database)


def _state_of(store: Store) -> str | None:
    """A launch ends with a report, whose seal stands for all of the store. Runs may come later."""
    seal = seal_of(store.folder / "report")
    runs = sorted(path.name for path in (store.folder / RunRecord.folder).glob("*.json"))
    return digest(seal, runs) if seal else None


def without_passwords(text: str) -> str:
    return re.sub(r"(?<=://)[^/@\s]+@", "", text)


def _sqlite_uri(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"
