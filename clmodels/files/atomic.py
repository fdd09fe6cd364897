"""Writing a file so that a crash or a full disk never leaves half of it."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_ABANDONED_SECONDS = 600


@contextmanager
def written_whole(path: Path) -> Iterator[BinaryIO]:
    """A file that takes its name only once the block has ended well."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("x+b") as file:
            yield file
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def drop_abandoned(path: Path) -> None:
    """Remove what a process left of `path` when it was killed in `written_whole`."""
    for partial in path.parent.glob(f".{path.name}.*.partial"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > _ABANDONED_SECONDS:
                partial.unlink()


def write_durably(path: Path, content: bytes) -> None:
    """For what can't be made again: once this returns, it survives a power cut."""
    with written_whole(path) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())  # some disks also say only now that they are full
