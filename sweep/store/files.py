"""Writing files so that a crash or a full disk never leaves half of one."""

import os
import uuid
from contextlib import suppress
from pathlib import Path

from sweep.errors import SweepError


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise SweepError(
            f"Can't write {path}: {error.strerror}. Finished trials are whole; "
            "mend the disk and run the same command again."
        ) from error
