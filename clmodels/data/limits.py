"""Limits, set well above real use, beyond which input is refused before it is read."""

from contextlib import suppress
from pathlib import Path

import psutil

from clmodels.errors import InputError

MOST_TASKS = 1000
MOST_PIXELS = 120_000_000
MOST_IMAGE_BYTES = 2**30
MOST_CSV_BYTES = 256 * 2**20

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_for_images() -> int:
    """A third of the memory, in bytes: the images are copied on their way to training."""
    memory: int = psutil.virtual_memory().total
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            memory = min(memory, int(Path(limit).read_text()))
    return memory // 3


def check_fits(size: int, what: str, fix: str) -> None:
    """Refuse `what`, which takes `size` bytes, unless there is memory for it."""
    room = memory_for_images()
    if size > room:
        raise InputError(
            f"{what} would take {size / 2**30:,.1f} GiB. The limit is a third of this "
            f"machine's memory ({room / 2**30:,.1f} GiB). {fix}"
        )
