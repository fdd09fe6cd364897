"""MLflow marks a new run as running until a later call, so a stop must wait for that call."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Gate:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open = threading.Event()
        self._open.set()

    @contextmanager
    def passing(self) -> Iterator[None]:
        """A write that should not be cut short. After `close` it blocks for good."""
        self._open.wait()
        with self._lock:
            yield

    def close(self, timeout: float) -> None:
        """Wait for the write under way, and let no other begin."""
        self._open.clear()
        self._lock.acquire(timeout=timeout)
