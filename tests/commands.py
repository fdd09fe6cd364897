"""The commands as a user runs them: in processes of their own."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
#: Real images, and as little training as still tells settings apart.
TINY = (
    "seq=digits-2",
    "protocol=quick",
    "protocol.steps=8",
    "protocol.learning_rate=3e-3",
    "protocol.image_size=8",
    "protocol.channels=1",
)


def wait_for(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Waited {seconds} s for {what}"
        time.sleep(0.1)
    return result


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Command:
    """`python -m MODULE ARGUMENTS` in the background, with its stdout and stderr kept."""

    def __init__(self, module, *arguments, cwd=ROOT, env=None, prefix=()):
        self._files = [tempfile.TemporaryFile("a+") for _ in range(2)]  # noqa: SIM115
        self.process = psutil.Popen(
            [*prefix, sys.executable, "-m", module, *map(str, arguments)],
            cwd=cwd,
            env=os.environ | {"PYTHONPATH": str(ROOT)} | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=self._files[0],
            stderr=self._files[1],
            start_new_session=True,
        )
        self.seen = set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in [*self.descendants(), self.process]:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    @property
    def stdout(self):
        return self._read(0)

    @property
    def stderr(self):
        return self._read(1)

    @property
    def status(self):
        return self.process.poll()

    def descendants(self):
        """Every live process that it was ever seen to have started, orphans too."""
        with suppress(psutil.NoSuchProcess):
            self.seen.update(self.process.children(recursive=True))
        return [process for process in self.seen if is_alive(process)]

    def until(self, condition, what):
        def check():
            self.descendants()
            assert self.status is None, f"It ended before {what}:\n{self.stdout}\n{self.stderr}"
            return condition()

        return wait_for(check, what)

    def finish(self, status=0, seconds=600):
        with self:
            wait_for(lambda: self.status is not None, "the command to end", seconds)
        assert self.status == status, f"{self.stdout}\n{self.stderr}"
        return self

    def _read(self, stream):
        self._files[stream].seek(0)
        return self._files[stream].read()


def run(name, *arguments, status=0, **options):
    return Command(f"sweep.{name}", *arguments, **options).finish(status)
