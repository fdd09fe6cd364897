"""What a run prints, kept within a bound."""

import io
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

from sweep.store.records import RunSpec

#: Of a longer text, this many characters are kept from its start, and as many from its end.
KEPT_AT_EACH_END = 20_000


class Output(io.TextIOBase):
    """One for a worker's whole life, since a user's log handler holds on to it."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self._start = self._end = ""
        self._length = 0

    def write(self, text: str) -> int:
        room = KEPT_AT_EACH_END - len(self._start)
        self._start += text[:room]
        self._end = (self._end + text[room:])[-KEPT_AT_EACH_END:]
        self._length += len(text)
        return len(text)

    def fileno(self) -> int:
        """A program that the run starts writes to the worker's own log."""
        assert sys.__stderr__
        return sys.__stderr__.fileno()

    @contextmanager
    def capturing(self) -> Iterator[None]:
        with redirect_stdout(self), redirect_stderr(self):
            yield

    def take(self) -> str:
        lost = self._length - len(self._start) - len(self._end)
        text = self._start + f"\n[{lost:,} characters are left out]\n" * (lost > 0) + self._end
        self._start, self._end, self._length = "", "", 0
        return text


def bounded(text: str) -> str:
    output = Output()
    output.write(text)
    return output.take()


def log_name(spec: RunSpec) -> str:
    """Its path within the sweep's folder."""
    method = re.sub(r"[^\w+-]", "-", (spec.method or "reference").rpartition(":")[2])[:60]
    return f"logs/{method}-seed{spec.seed}-{spec.key}.txt"
