"""One ssh connection to a cluster's head, for questions and for files."""

import json
import shlex
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sweep.cluster import agent
from sweep.cluster.known import KnownCluster, prepare_state_folder
from sweep.errors import SweepError

SSH_FAILED = 255
COMMAND_NOT_FOUND = 127
#: rsync's statuses for a connection that broke or stalled.
RSYNC_CUT_OFF = (10, 12, 30, 35, SSH_FAILED)
RSYNC_FILE_VANISHED = 24
#: `agent.save` reads every kept model.
SAVE_SECONDS = 3600


class Unreachable(SweepError):
    """The head did not answer. It may, when asked again."""


class Head:
    def __init__(self, cluster: KnownCluster) -> None:
        prepare_state_folder()
        self.host = cluster.host
        self._python = cluster.config.python
        self._login = f"{cluster.config.auth['ssh_user']}@{cluster.host}"
        sockets = tempfile.mkdtemp(prefix="clsweep-", dir="/tmp")  # a socket's path must be short
        self._ssh = _ssh_command(cluster, f"{sockets}/ssh")
        weakref.finalize(self, _hang_up, self._ssh, self._login, sockets)

    def ask(self, function: str, *, seconds: int = 60, **arguments: Any) -> Any:
        """Call a function of `agent` there, and return its value."""
        source = Path(agent.__file__).read_text(encoding="utf-8")
        call = f"answer({function}, {json.dumps(arguments)!r})"
        command = [*self._ssh, self._login, f"{self._python} -I -"]
        ended = _run(command, f"{source}\n{call}\n", seconds)
        if ended.returncode == SSH_FAILED:
            raise Unreachable(f"ssh to {self._login} failed ({_last_line(ended)})")
        if ended.returncode == COMMAND_NOT_FOUND:
            raise SweepError(
                f"its head {self.host} has no {self._python}. Wait until `ray up` finishes, or set "
                "metadata.sweep_python in the YAML file to the path of the nodes' Python"
            )
        if ended.returncode:
            raise SweepError(f"A command failed on the head node {self.host}: {_last_line(ended)}")
        reply = json.loads(ended.stdout.rpartition(agent.ANSWER_MARK)[2])
        if "busy" in reply:
            raise Unreachable(f"Ray on {self.host} does not answer ({reply['busy']})")
        return reply["value"]

    def send(self, local: Path, remote: str, options: Sequence[str] = ()) -> None:
        """Copy a folder's content to a folder under `agent.ROOT`, following links."""
        target = f"{self._login}:{agent.ROOT}/{remote}/"
        self._rsync(["--copy-links", *options, f"{local.absolute()}/", target])

    def fetch(self, remote: str, local: Path, options: Sequence[str] = ()) -> None:
        self._rsync([*options, f"{self._login}:{agent.ROOT}/{remote}/", f"{local.absolute()}/"])

    def _rsync(self, arguments: Sequence[str]) -> None:
        # No option is newer than rsync 2.6.9, which macOS long came with.
        command = ["rsync", "-rtz", "--timeout=600", "-e", shlex.join(self._ssh), *arguments]
        ended = _run(command, "", None)
        if ended.returncode not in (0, RSYNC_FILE_VANISHED):
            cause = ended.stderr.strip().partition("\n")[0]
            kind = Unreachable if ended.returncode in RSYNC_CUT_OFF else SweepError
            raise kind(f"Copying files to or from the cluster's head {self.host} failed ({cause})")


def _ssh_command(cluster: KnownCluster, socket: str) -> list[str]:
    auth = cluster.config.auth
    options = {
        "BatchMode": "yes",
        "ConnectTimeout": "10",
        "ServerAliveInterval": "5",
        "ServerAliveCountMax": "6",
        "ControlMaster": "auto",
        "ControlPath": socket,
        "ControlPersist": "30",
        "LogLevel": "ERROR",
        # A cloud hands addresses on, so a head's key is kept only as long as its cluster.
        "StrictHostKeyChecking": "accept-new",
        "UserKnownHostsFile": f'"{cluster.host_keys}"',
    }
    if "ssh_proxy_command" in auth:
        options["ProxyCommand"] = auth["ssh_proxy_command"]
    if "ssh_private_key" in auth:
        options["IdentityFile"] = f'"{Path(auth["ssh_private_key"]).expanduser()}"'
        options["IdentitiesOnly"] = "yes"
    return ["ssh", *(word for key, value in options.items() for word in ("-o", f"{key}={value}"))]


def _run(command: list[str], stdin: str, seconds: int | None) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
        )
    except FileNotFoundError:
        raise SweepError(f"{command[0]} is not installed on this machine. Install it") from None
    except subprocess.TimeoutExpired:
        raise Unreachable(f"its head did not answer within {seconds} seconds") from None


def _last_line(ended: subprocess.CompletedProcess[str]) -> str:
    return ended.stderr.strip().rpartition("\n")[2].rstrip(".") or "no reason given"


def _hang_up(ssh: list[str], login: str, sockets: str) -> None:
    with suppress(SweepError):
        _run([*ssh, "-O", "exit", login], "", 5)
    shutil.rmtree(sockets, ignore_errors=True)
