"""Which files a user's own code reads, so that a sweep can send them to its workers."""

import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path, PurePath
from types import FrameType
from typing import Any

_LIBRARIES = ("<", sysconfig.get_path("stdlib") + os.sep, str(Path(__file__).parents[1]) + os.sep)
#: Compiled code reads these, so Python is not told when they are opened.
NATIVE_ENDINGS = (".safetensors", ".h5", ".hdf5", ".onnx", ".pt", ".pth", ".parquet")
_watchers: list[tuple[str, set[Path]]] = []


def is_library(path: str) -> bool:
    """Whether a file belongs to Python, to an installed package or to `clmodels`."""
    return path.startswith(_LIBRARIES) or "site-packages" in path or "dist-packages" in path


@contextmanager
def opened_by(folder: Path) -> Iterator[set[Path]]:
    """Collect the paths that the code under `folder` opens for reading, as it spells them."""
    _listen()
    paths: set[Path] = set()
    _watchers.append((str(folder), paths))
    try:
        yield paths
    finally:
        _watchers.pop()


@contextmanager
def read_by(folder: Path) -> Iterator[set[Path]]:
    """Like `opened_by`, but slower, since it also sees weights that are handed to a library."""
    prefix, before = str(folder), sys.getprofile()
    handed: dict[Path, int] = {}

    def on_call(frame: FrameType, event: str, _: object) -> None:
        if event != "call" or "-packages" not in frame.f_code.co_filename:
            return
        for value in frame.f_locals.values():
            is_path = issubclass(type(value), str | PurePath)
            if is_path and str(value).endswith(NATIVE_ENDINGS) and _called_from(prefix, frame):
                with suppress(OSError, ValueError):
                    handed.setdefault(Path(value), Path(value).stat().st_mtime_ns)

    with opened_by(folder) as paths:
        sys.setprofile(on_call)
        try:
            yield paths
        finally:
            sys.setprofile(before if callable(before) else None)  # cProfile's can't be put back
            for path, changed in handed.items():
                if path.is_file() and path.stat().st_mtime_ns == changed:  # or it was written
                    paths.add(path)


def note_read(path: Path) -> None:
    """Count a file as read by all the code that is being watched."""
    for _, paths in _watchers:
        paths.add(path)


@cache  # an audit hook can't be removed
def _listen() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _watchers:
        return
    name, _, flags = arguments
    if isinstance(name, int) or flags & os.O_WRONLY or flags & os.O_CREAT:
        return
    path = Path(os.fsdecode(name))
    for prefix, paths in _watchers:
        if path.suffix not in (".py", ".pyc") and _called_from(prefix, sys._getframe()):
            paths.add(path)


def _called_from(prefix: str, frame: FrameType | None) -> bool:
    while frame:
        file = frame.f_code.co_filename
        if file.startswith(prefix.rstrip(os.sep) + os.sep) and not is_library(file):
            return True
        if frame.f_code.co_name == "<module>":  # what a library reads on import is its own affair
            return False
        frame = frame.f_back
    return False
