"""MLflow as a mirror of the results store. docs/mlflow.md says what it shows.

Importing this package does not import MLflow, which takes seconds.
"""

import logging
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sweep.errors import SweepError
from sweep.store.folder import Store

__all__ = ["check", "following", "sync"]

#: Seconds that a finished sweep waits for MLflow, and that an interrupted one does.
_CATCH_UP_SECONDS, _STOP_SECONDS = 120, 4
_CHECK_SECONDS = 90

log = logging.getLogger(__name__)


def check(out: Path, name: str | None = None) -> str:
    """Test whether the sweep `name` in the folder `out` can be recorded in MLflow.

    Returns one line that describes the destination, such as "/a/runs/mlflow.db can be written".
    Raises `SweepError` with the cause and the fix. MLflow is never imported in this process.

    For `<out>/mlflow.db` it takes milliseconds and changes nothing, and `out` need not exist.
    A destination in MLFLOW_TRACKING_URI takes a few seconds, in a child process. With a `name`,
    the sweep's experiment is created there and written to, as the launch would do. Without one,
    nothing is written, so only the connection and the login are tested.
    """
    from sweep.mirror.backend import Backend
    from sweep.mirror.probe import check_own_database

    backend = Backend(out)
    if backend.is_own:
        return check_own_database(backend)
    try:
        child = subprocess.run(
            _command("probe", str(backend.out), name or ""),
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


def sync(store: Store) -> None:
    """Bring MLflow up to date with one sweep, or raise `SweepError` with the cause and the fix."""
    from sweep.mirror.follower import Follower

    Follower(store).catch_up()


@contextmanager
def following(store: Store) -> Iterator[None]:
    """Mirror `store` from a child process while the block runs. MLflow's troubles only warn."""
    child = _start(store)
    try:
        yield
        if child.poll() is not None:
            _stop(child)
            child = _start(store)
        if problem := _finish(child):
            where = shlex.join([f"out={store.folder.parent}", f"name={store.name}"])
            log.warning(
                "%s No result is lost. To update MLflow, run `python -m sweep.export %s`.",
                problem,
                where,
            )
    finally:
        _stop(child)


def _command(module: str, *arguments: str) -> list[str]:
    """Runs a module's `main` on this process's import path, wherever the package was found."""
    path = f"import sys; sys.path[:] = sys.argv[{1 + len(arguments)}:]"
    code = f"{path}; from sweep.mirror.{module} import main; main()"
    return [sys.executable, "-c", code, *arguments, *sys.path]


def _start(store: Store) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        _command("child", str(store.folder.absolute())),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        process_group=0,  # Ctrl-C must not cut it off in the middle of a run
    )


def _finish(child: "subprocess.Popen[bytes]") -> str | None:
    """Ask for one last pass, and return what went wrong with it."""
    assert child.stdin
    assert child.stdout
    with suppress(BrokenPipeError):
        child.stdin.write(b"\n")
    try:
        status = child.wait(_CATCH_UP_SECONDS)
    except subprocess.TimeoutExpired:
        return f"MLflow is still not up to date after {_CATCH_UP_SECONDS} seconds."
    said = child.stdout.read().decode(errors="replace").strip()
    return (
        None
        if status == 0
        else said or f"The process that writes to MLflow ended with status {status}."
    )


def _stop(child: "subprocess.Popen[bytes]") -> None:
    """The child ends when its input closes, as it also does when this process is killed."""
    try:
        for pipe in filter(None, (child.stdin, child.stdout)):
            pipe.close()
        with suppress(subprocess.TimeoutExpired):
            child.wait(_STOP_SECONDS)
    finally:
        child.kill()
        child.wait()
