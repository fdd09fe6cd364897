"""Output that can't end a command: not by a character that it lacks, nor by a closed pipe."""

import io
import os
import sys
import threading
from typing import Any

#: Set once the reader has gone, as `head` does after its lines.
pipe_closed = threading.Event()


class _Pipe(io.FileIO):
    def write(self, content: Any, /) -> int:
        try:
            return super().write(content)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            pipe_closed.set()
            return super().write(content)


def protect_streams() -> None:
    if sys.__stdout__ and sys.stdout is sys.__stdout__:
        sys.stdout = _protected(sys.__stdout__)
    if sys.__stderr__ and sys.stderr is sys.__stderr__:
        sys.stderr = _protected(sys.__stderr__)


def _protected(stream: io.TextIOWrapper) -> io.TextIOWrapper:
    if stream.isatty():
        stream.reconfigure(errors="replace")
        return stream
    pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(pipe, stream.encoding, errors="replace", line_buffering=True)
