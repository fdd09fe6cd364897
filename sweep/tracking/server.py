"""MLflow's server as a child process, on loopback only."""

import http.client
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Self

from clmodels.errors import InputError
from sweep.errors import SweepError
from sweep.tracking.backend import SILENT, Backend, without_passwords

HOST = "127.0.0.1"
_USUAL_PORT = 5000
_START_SECONDS = 300
_APP = "sweep"
#: The server stays in the shell's process group, which ends when our end of its input closes.
#: That happens however this process ends.
_WRAPPER = 'exec 3<&0; (read -r _ <&3; kill -KILL 0) & "$@" </dev/null'


class Server:
    def __init__(self, backend: Backend, port: int) -> None:
        self._backend, self._port = backend, port
        self.url = f"http://{HOST}:{port}"

    def __enter__(self) -> Self:
        options = {
            "--host": HOST,
            "--port": str(self._port),
            "--workers": "1",
            "--app-name": _APP,
            "--artifacts-destination": self._backend.artifacts.as_uri(),
        }
        arguments = [word for pair in options.items() for word in pair]
        self._plug_in = _plug_in()
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join([self._plug_in.name, *map(os.path.abspath, sys.path)]),
            **SILENT,
            "MLFLOW_BACKEND_STORE_URI": self._backend.uri,  # an argument would show its password
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # 2 GB of workers that we never use
            "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
        }
        environment.pop("MLFLOW_TRACKING_URI", None)
        self._log = tempfile.TemporaryFile()
        self._process = subprocess.Popen(
            ["sh", "-c", _WRAPPER, "sh", sys.executable, "-m", "mlflow", "server", *arguments],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            env=environment,
            process_group=0,
        )
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
        self._log.close()
        self._plug_in.cleanup()

    def wait_until_up(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not self._answers():
            self.check()
            if time.monotonic() > deadline:
                raise SweepError(
                    f"The MLflow server did not start within {_START_SECONDS} seconds. "
                    "If the machine was busy, run the command again."
                )
            time.sleep(0.25)

    def check(self) -> None:
        """Raise `SweepError`, with the server's last words, if it has ended."""
        if self._process.poll() is not None:
            self._log.seek(0)
            last = "\n".join(self._log.read().decode(errors="replace").splitlines()[-5:])
            raise SweepError(f"The MLflow server has stopped:\n{without_passwords(last)}")

    def _answers(self) -> bool:
        # Not urllib, which would ask a proxy.
        with closing(http.client.HTTPConnection(HOST, self._port, timeout=5)) as connection:
            try:
                connection.request("GET", "/health")
                return connection.getresponse().status == 200
            except (OSError, http.client.HTTPException):
                return False


def _plug_in() -> "tempfile.TemporaryDirectory[str]":
    """A folder that declares `view.create_app` to MLflow, so that it needs no installing."""
    folder = tempfile.TemporaryDirectory()
    (declared := Path(folder.name, "sweep_page-1.dist-info")).mkdir()
    (declared / "METADATA").write_text("Name: sweep-page\nVersion: 1\n")
    (declared / "entry_points.txt").write_text(
        f"[mlflow.app]\n{_APP} = sweep.tracking.view:create_app\n"
    )
    return folder


def free_port(wanted: int | None) -> int:
    """The wanted port. Without one, MLflow's usual port or else any."""
    for port in [wanted] if wanted else [_USUAL_PORT, 0]:
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((HOST, port))
            except OSError as error:
                cause = error.strerror
            else:
                return int(probe.getsockname()[1])
    raise InputError(f"port={wanted} can't be used ({cause}). Give another port, or port=auto.")
