"""Keeping the bucket equal to the head's `runs/`. `ray up` runs this module on the head.

It first brings back what earlier heads saved. It then leaves a process behind, which saves each new
file. That process is not one of Ray's, so it outlasts a driver that dies.
"""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from itertools import filterfalse

from sweep.cluster import agent
from sweep.cluster.bucket import Bucket, is_kept, unequal
from sweep.cluster.config import ClusterConfig
from sweep.errors import SweepError
from sweep.store.files import write_atomically
from sweep.store.folder import HEADER, sweep_names
from sweep.store.records import LaunchRecord

SECONDS_BETWEEN_SAVES = 5


class Saver:
    def __init__(self) -> None:
        self._bucket = Bucket(ClusterConfig(agent.read_config() or {}), on_head=True)
        self._runs = agent.root() / "runs"
        #: When each saved file was last written.
        self._saved: dict[str, int] = {}

    def save(self) -> None:
        """The first time, and after an error, files are compared with the bucket by content."""
        before, self._saved = self._saved, {}
        now = self._files()
        new = sorted((name for name in now if before.get(name) != now[name]), key=now.__getitem__)
        taken: set[str] = set()
        if any(map(_is_header, new)):
            saved = self._bucket.files()
            taken = _taken_names(now, saved)
            new = unequal((name for name in new if _sweep_of(name) not in taken), self._runs, saved)
        self._bucket.upload(new, self._runs)
        self._saved = {name: now[name] for name in now if _sweep_of(name) not in taken}
        if taken:
            address = shlex.quote(f"{self._bucket.address}{min(taken)}/")
            raise SweepError(
                f"{address} holds an earlier sweep of that name, and the two must not be mixed. If "
                f"you don't need the earlier one, run `aws s3 rm --recursive {address}`"
            )

    def restore(self) -> None:
        """Fetch the sweeps that this head lacks. Headers come last, so none is left half here."""
        here = sweep_names(self._runs)
        missing = [name for name in self._bucket.files() if _sweep_of(name) not in here]
        self._bucket.download(filterfalse(_is_header, missing), self._runs)
        self._bucket.download(filter(_is_header, missing), self._runs)

    def _files(self) -> dict[str, int]:
        found = {}
        for sweep in sweep_names(self._runs):
            for path in (self._runs / sweep).rglob("*"):
                if is_kept(name := path.relative_to(self._runs).as_posix()) and path.is_file():
                    with suppress(FileNotFoundError):
                        found[name] = path.stat().st_mtime_ns
        return found


def _sweep_of(name: str) -> str:
    return name.partition("/")[0]


def _is_header(name: str) -> bool:
    return name.partition("/")[2] == HEADER


def _taken_names(here: Collection[str], saved: Collection[str]) -> set[str]:
    """The sweeps that were deleted here and begun again: the bucket has launches that they lack."""
    launches = (name for name in saved if name.split("/")[1:2] == [LaunchRecord.folder])
    lost = {_sweep_of(name) for name in launches if name not in here}
    return lost & set(map(_sweep_of, here))


def start() -> None:
    agent.prepare()
    Saver().restore()
    nowhere = subprocess.DEVNULL
    process = subprocess.Popen(
        [sys.executable, "-m", "sweep.cluster.saver", "--watch"],
        stdin=subprocess.PIPE,
        stdout=nowhere,
        stderr=nowhere,
        start_new_session=True,
    )
    write_atomically(agent.root() / agent.SAVER_PID, str(process.pid).encode())
    assert process.stdin
    process.stdin.close()


def watch() -> None:
    """It ends when a later `ray up` has started another. `agent` passes its errors on."""
    sys.stdin.read()  # until its id has been written
    saver, fault = Saver(), agent.root() / agent.SAVER_FAULT
    while (agent.root() / agent.SAVER_PID).read_text() == str(os.getpid()):
        try:
            saver.save()
            fault.unlink(missing_ok=True)
        except (SweepError, OSError) as error:
            write_atomically(fault, str(error).encode())
        time.sleep(SECONDS_BETWEEN_SAVES)


if __name__ == "__main__":
    try:
        watch() if "--watch" in sys.argv else start()
    except SweepError as error:
        sys.exit(f"Error: {error}. The head needs it to keep the results. See docs/cluster.md.")
