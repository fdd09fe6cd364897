"""The process that follows a running sweep. A line on its input asks for one last pass."""

import os
import select
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

from clmodels.errors import InputError
from sweep.errors import SweepError
from sweep.mirror.gate import Gate
from sweep.store.folder import Store
from sweep.store.records import RunRecord

_POLL_SECONDS, _LONGEST_PAUSE = 3.0, 60.0
_NICENESS = 5


def main() -> None:
    os.nice(_NICENESS)
    gate, finishing, terminated = Gate(), threading.Event(), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: terminated.set())
    threading.Thread(target=_watch, args=(gate, finishing, terminated), daemon=True).start()
    store = Store(Path(sys.argv[1]))
    while not any((store.folder / RunRecord.folder).glob("*.json")) and not finishing.wait(0.5):
        pass  # loading MLflow now would hold up the workers' start
    from sweep.mirror.follower import Follower  # slow, so only once the watcher is up

    follower = Follower(store, gate)
    pause = _POLL_SECONDS
    while not finishing.is_set():
        try:
            follower.follow()
            pause = _POLL_SECONDS
        except (InputError, SweepError):
            pause = min(2 * pause, _LONGEST_PAUSE)
        finishing.wait(pause)
    try:
        follower.catch_up()
    except (InputError, SweepError) as error:
        print(error, flush=True)
        os._exit(1)
    os._exit(0)  # unloading MLflow would take a second


def _watch(gate: Gate, finishing: threading.Event, terminated: threading.Event) -> None:
    """End this process, between two runs, once its parent has gone or has closed the pipe."""
    parent = os.getppid()
    with suppress(OSError):
        while os.getppid() == parent and not terminated.is_set():
            if select.select([0], [], [], 0.5)[0]:
                if not os.read(0, 1):
                    break
                finishing.set()
    gate.close(timeout=3.5)
    os._exit(1)
