"""The time and memory of one `sweep.launch` on this machine, and how much of it is training.

python -m benchmarks.whole_sweep seq=c10-k-2 data=DATA

It runs the command with those keys, in a new folder unless `out=` names one, and then again with
nothing to train. Both times are also given as multiples of importing PyTorch and Ray Tune.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from sweep.results.trials import Results
from sweep.store.folder import find_stores


def watch(launch: psutil.Popen) -> tuple[int, dict[int, list[int]]]:
    """The peak of all processes' memory, shared pages counted once, and each worker's over time."""
    peak, workers = 0, defaultdict(list)
    while launch.poll() is None:
        total = 0
        for process in [launch, *launch.children(recursive=True)]:
            with suppress(psutil.Error):
                memory = process.memory_full_info()
                total += getattr(memory, "pss", memory.rss)
                if "".join(process.cmdline()).endswith(".train"):  # Ray's title for a busy actor
                    workers[process.pid].append(memory.rss)
        peak = max(peak, total)
        with suppress(psutil.TimeoutExpired):
            launch.wait(2)
    return peak, workers


def seconds_of(*arguments: str) -> float:
    """Of one Python process."""
    started = time.time()
    subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True)
    return time.time() - started


def main(keys: list[str], out: Path) -> None:
    command = ["-m", "sweep.launch", *keys, f"out={out}"]
    started = time.time()
    launch = psutil.Popen([sys.executable, *command])
    peak, workers = watch(launch)
    elapsed = time.time() - started
    if launch.returncode:
        sys.exit(launch.returncode)
    runs = [run for run in Results.load(find_stores(out, None)[0]).runs.values() if run.outcome]
    searching = [run for run in runs if run.spec.phase == "search"]
    first = min(run.created - run.worker_seconds for run in runs)
    training = sum(run.worker_seconds for run in runs)
    print(f"\n{len(runs)} runs in {elapsed:.0f} s; the first began after {first - started:.0f} s.")
    print(f"The search ended after {max(run.created for run in searching) - started:.0f} s.")
    print(f"Training took {training / elapsed / (os.cpu_count() or 1):.0%} of the core-seconds.")
    print(f"All processes together held at most {peak / 1e9:.2f} GB.")
    for samples in workers.values():
        quarters = [max(samples[: len(samples) * part // 4 + 1]) / 1e6 for part in range(1, 5)]
        print("A worker's peak after each quarter of its life:", *(f"{q:.0f} MB" for q in quarters))
    again = seconds_of(*command)
    imports = median(seconds_of("-c", "import torch, ray.tune") for _ in range(3))
    print(f"Importing PyTorch and Ray Tune takes {imports:.1f} s.")
    print(f"The sweep took {elapsed / imports:.1f} times that, with {training:.1f} s of training.")
    print(f"With nothing to train it takes {again:.1f} s, or {again / imports:.1f} times that.")


if __name__ == "__main__":
    given = dict(word.split("=", 1) for word in sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        where = Path(given.pop("out", folder))
        main([f"{key}={value}" for key, value in given.items()], where)
