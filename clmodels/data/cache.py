"""Arrays kept between runs. The cache only saves time: whatever is wrong with it is passed over."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

from clmodels.files.atomic import written_whole

MOST_BYTES = 8 * 2**30

# Raise it when the same file would be decoded to other pixels.
_REVISION = 1
# File systems round their times, so a file this young could change again and show nothing.
_SETTLING_SECONDS = 2


def cache_folder() -> Path:
    """`$CLMODELS_CACHE`, else the user's cache folder."""
    return Path(os.environ.get("CLMODELS_CACHE") or user_cache_path("clmodels")).expanduser()


def checksum(*parts: object) -> str:
    """A hash of arrays and of plain values."""
    state = hashlib.blake2b(digest_size=16)
    for part in parts:
        raw = part.tobytes() if isinstance(part, np.ndarray) else ascii(part).encode()
        state.update(len(raw).to_bytes(8, "little") + raw)
    return state.hexdigest()


def stamp(files: Iterable[str | Path]) -> str | None:
    """A value that changes whenever one of the files does, or None if that can't be promised."""
    state = hashlib.blake2b(digest_size=16)
    now = time.time()
    for file in files:
        try:
            about = os.stat(file)  # noqa: PTH116 (a Path for each of a million files is slow)
        except OSError:
            return None
        if abs(now - about.st_mtime) < _SETTLING_SECONDS:
            return None
        facts = (str(file), about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns)
        state.update(ascii(facts).encode())
    return state.hexdigest()


def cached(key: tuple[object, ...], build: Callable[[], NDArray[Any]]) -> NDArray[Any]:
    """What `build` gave for this key before, else what it gives now. A None in the key opts out."""
    if any(part is None for part in key):
        return build()
    path = cache_folder() / "prepared" / f"{checksum(_REVISION, *key)}.npz"
    # The zip's own CRC tells a damaged entry, but the damage can surface as almost any error.
    with suppress(Exception), path.open("rb") as stored, np.load(stored) as entry:
        array: NDArray[Any] = np.asarray(entry["array"])
        with suppress(OSError):
            os.utime(path)
        return array
    array = build()
    if array.nbytes < MOST_BYTES:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with written_whole(path) as file:
                np.savez(file, array=array)
            _drop_least_used(path.parent)
    return array


def _drop_least_used(folder: Path) -> None:
    entries = [(path.stat(), path) for path in folder.glob("*.npz*")]
    kept = 0
    for about, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        kept += about.st_size
        if kept > MOST_BYTES:
            path.unlink(missing_ok=True)
