"""Arrays kept between runs. The cache only saves time: whatever is wrong with it is passed over."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray

from clmodels.files.atomic import written_whole

MOST_BYTES = 8 * 2**30

# Raise it when the same file would be decoded to other pixels.
_REVISION = 1
# File systems round their times, so a file this young could change again and show nothing.
_SETTLING_SECONDS = 2
_BYTES_READ_AT_ONCE = 2**22


def cache_folder() -> Path:
    """`$CLMODELS_CACHE`, else the user's cache folder."""
    if given := os.environ.get("CLMODELS_CACHE"):
        return Path(given).expanduser()
    from platformdirs import user_cache_path  # training imports this module, with PyTorch alone

    return user_cache_path("clmodels")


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
    # The zip's own CRC tells a damaged entry, but the damage can surface as almost any error.
    with suppress(Exception), _opened(key) as file:
        return np.lib.format.read_array(file)
    array = build()
    _keep(key, array)
    return array


def cached_into(array: NDArray[Any], key: tuple[object, ...], fill: Callable[[], None]) -> None:
    """Like `cached`, for an array that is too large to be held twice."""
    with suppress(Exception), _opened(key) as file:
        np.lib.format.read_magic(file)
        if np.lib.format.read_array_header_1_0(file) == (array.shape, False, array.dtype):
            raw = array.data.cast("B")
            for start in range(0, len(raw), _BYTES_READ_AT_ONCE):
                raw[start : start + _BYTES_READ_AT_ONCE] = file.read(_BYTES_READ_AT_ONCE)
            return
    fill()
    _keep(key, array)


def _path(key: tuple[object, ...]) -> Path:
    return cache_folder() / "prepared" / f"{checksum(_REVISION, *key)}.npz"


@contextmanager
def _opened(key: tuple[object, ...]) -> Iterator[IO[bytes]]:
    path = _path(key)
    with ZipFile(path) as archive, archive.open("array.npy") as file:
        with suppress(OSError):
            os.utime(path)
        yield file


def _keep(key: tuple[object, ...], array: NDArray[Any]) -> None:
    if array.nbytes < MOST_BYTES:
        path = _path(key)
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with written_whole(path) as file:
                np.savez(file, array=array)
            _drop_least_used(path.parent)


def _drop_least_used(folder: Path) -> None:
    entries = [(path.stat(), path) for path in folder.glob("*.npz*")]
    kept = 0
    for about, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        kept += about.st_size
        if kept > MOST_BYTES:
            path.unlink(missing_ok=True)
