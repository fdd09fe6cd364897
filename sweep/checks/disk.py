"""Whether a folder can take a sweep's files."""

import shutil
import tempfile
from pathlib import Path

from sweep.errors import SweepError

#: A small sweep's records, report and MLflow database take about this many bytes.
LEAST_FREE = 20 * 10**6


def check_disk(folder: Path, key: str = "out=") -> str:
    """The folder need not exist, and is not made. `key` is how the user chooses another."""
    nearest = next(path for path in [folder, *folder.absolute().parents] if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise SweepError(
            f"Can't write in {nearest}: {error.strerror}. Choose another folder with {key}."
        ) from None
    free = shutil.disk_usage(nearest).free
    if free < LEAST_FREE:
        raise SweepError(
            f"The disk of {nearest} has only {free / 1e6:.0f} MB free. "
            f"Free some space, or choose another folder with {key}."
        )
    return f"{folder} is writable, with {free / 1e9:.1f} GB free"
