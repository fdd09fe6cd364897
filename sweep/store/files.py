"""Writing one of a sweep's files, with a clear message if the disk refuses."""

from pathlib import Path

from clmodels.files.atomic import write_durably
from sweep.errors import SweepError


def write_atomically(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_durably(path, content)
    except OSError as error:
        raise SweepError(
            f"Can't write {path}: {error.strerror}. Finished trials are kept. Fix the problem with "
            "the disk, and run the same command again."
        ) from error
