"""One driver a sweep. The operating system frees the lock when its holder dies."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from clmodels.errors import InputError
from sweep.store.files import write_atomically
from sweep.store.folder import Store


@contextmanager
def driving(store: Store) -> Iterator[None]:
    write_atomically(store.scratch / "writable", b"")
    lock = FileLock(store.scratch / "driver.lock")
    try:
        lock.acquire(timeout=1)  # someone may only be looking
    except Timeout:
        raise InputError(
            f"The sweep {store.name!r} is running already (process {driver_pid(store)}). "
            "Watch it with sweep.status, end it with sweep.stop, or give another name=."
        ) from None
    try:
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
