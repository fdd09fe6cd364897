"""Running the driver on this machine, as a child process."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import IO

from sweep.driver.supervisor import make_driver_folder
from sweep.errors import SweepError
from sweep.plan.job import Plan, SweepImages
from sweep.store.files import write_atomically


def run_here(plans: Sequence[Plan], watch: Callable[[], None]) -> int:
    """Return the driver's exit status, calling `watch` every second until then.

    A process of its own keeps Ray's variables and output away from this one.
    """
    with ExitStack() as cleanup:
        folder = make_driver_folder()
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)  # a killed driver can't
        files = [folder / f"job-{number}.json" for number in range(len(plans))]
        for file, plan in zip(files, plans, strict=True):
            write_atomically(file, plan.job.model_dump_json().encode())
        driver = subprocess.Popen(
            [sys.executable, "-m", "sweep.driver", *map(str, files), "--child"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,  # Ctrl-C reaches this process alone, which then ends the driver
        )
        relay = threading.Thread(target=_relay, args=(driver.stderr,), daemon=True)
        relay.start()
        cleanup.callback(relay.join, 1)
        cleanup.callback(_end, driver)
        _send([plan.images for plan in plans], driver)
        while _is_running(driver, wait=1):
            watch()
    if driver.returncode < 0:
        raise SweepError(
            f"The sweep's main process was killed ({signal.Signals(-driver.returncode).name}). "
            "Finished trials are kept. Run the same command to resume."
        )
    return driver.returncode


def _send(images: list[SweepImages], driver: subprocess.Popen[bytes]) -> None:
    assert driver.stdin is not None
    # A driver that ends before it has read them says why itself.
    with suppress(BrokenPipeError), open(driver.stdin.fileno(), "wb", closefd=False) as pipe:
        pickle.dump(images, pipe, protocol=5)


def _is_running(driver: subprocess.Popen[bytes], wait: float) -> bool:
    try:
        driver.wait(wait)
    except subprocess.TimeoutExpired:
        return True
    return False


def _end(driver: subprocess.Popen[bytes]) -> None:
    assert driver.stdin is not None
    driver.stdin.close()  # its signal to stop
    try:
        _is_running(driver, wait=4)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(driver.pid, signal.SIGKILL)
        driver.kill()
        driver.wait()


def _relay(stream: IO[bytes]) -> None:
    for line in stream:
        print(line.decode(errors="replace"), end="", file=sys.stderr, flush=True)
