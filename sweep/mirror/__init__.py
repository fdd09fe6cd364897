"""MLflow as a mirror of the results store. docs/mlflow.md says what it shows.

Importing this package does not import MLflow, which takes seconds.
"""

import logging
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sweep.store.folder import Store

__all__ = ["following", "sync"]

#: Seconds that a finished sweep waits for MLflow, and that an interrupted one does.
_CATCH_UP_SECONDS, _STOP_SECONDS = 120, 4
#: Starts the child on the parent's own import path, wherever the package was found.
_CHILD = "import sys; sys.path[:] = sys.argv[2:]; from sweep.mirror.child import main; main()"

log = logging.getLogger(__name__)


def sync(store: Store) -> None:
    """Bring MLflow up to date with one sweep, or raise `SweepError` with the mend."""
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
                "%s The results are whole, and `python -m sweep.export %s` updates MLflow.",
                problem,
                where,
            )
    finally:
        _stop(child)


def _start(store: Store) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-c", _CHILD, str(store.folder.absolute()), *sys.path],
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
        return f"MLflow has not caught up after {_CATCH_UP_SECONDS} seconds."
    said = child.stdout.read().decode(errors="replace").strip()
    return None if status == 0 else said or f"The MLflow mirror ended with status {status}."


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
