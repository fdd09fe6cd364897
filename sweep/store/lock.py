"""One driver per sweep. The operating system frees the lock when its holder dies."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from clmodels.errors import InputError
from sweep.errors import SweepError
from sweep.store.files import write_atomically
from sweep.store.folder import Store


@contextmanager
def driving(store: Store) -> Iterator[None]:
    store.scratch.mkdir(parents=True, exist_ok=True)
    lock = FileLock(store.scratch / "driver.lock")
    try:
        lock.acquire(timeout=1)  # someone may only be looking
    except Timeout:
        raise already_running(store) from None
    try:
        (store.scratch / "stop").unlink(missing_ok=True)
        write_atomically(store.scratch / "driver.pid", str(os.getpid()).encode())
        yield
    finally:
        lock.release()


def driver_pid(store: Store) -> int | None:
    """The process that is running this sweep, if any."""
    path = store.scratch / "driver.pid"
    if not path.exists():
        return None
    try:
        with FileLock(store.scratch / "driver.lock", timeout=0):
            return None
    except Timeout:
        return int(path.read_text())
    except OSError:  # a folder that we may only read
        return None


def already_running(store: Store) -> InputError:
    return InputError(
        f"The sweep {store.name!r} is already running. Watch it with `python -m sweep.status`, "
        "stop it with `python -m sweep.stop`, or give another name=."
    )


def ask_to_stop(store: Store) -> None:
    (store.scratch / "stop").touch()


def stop_driver(store: Store, patience: float = 30) -> None:
    """Ask the driver to stop, and wait until it has."""
    ask_to_stop(store)
    deadline = time.monotonic() + patience
    while pid := driver_pid(store):
        if time.monotonic() > deadline:
            raise SweepError(
                f"The sweep {store.name} did not stop: its process {pid} does not respond. Try "
                f"again, or end it with `kill {pid}`."
            )
        time.sleep(0.2)


def is_asked_to_stop(store: Store) -> bool:
    return (store.scratch / "stop").exists()
