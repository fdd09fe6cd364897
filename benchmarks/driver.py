"""How many trials a second one driver hands out and takes in, and the memory that it needs.

python -m benchmarks.driver 500 5000 [sampler=random]

The driver, Ray Tune, Optuna and the store are the real ones. A trial trains nothing.
"""

import math
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from clmodels.outcome import Outcome, Scores
from sweep.store.checkpoints import Checkpoint
from sweep.store.records import RunSpec
from sweep.worker.inputs import WorkerInputs
from sweep.worker.messages import Finished

METHODS = ("l2", "ewc", "lwf", "aux-us")
WORKERS = 2


class Trivial:
    """Noisy accuracies that trade off with the strength, so that the sampler has a front."""

    def __init__(self, inputs: WorkerInputs, folder: Path) -> None:
        self._inputs = inputs

    def train(self, spec: RunSpec, checkpoint: Checkpoint | None) -> Iterator[Finished]:
        noise = random.Random(spec.key).gauss
        strength = spec.setting.get(f"{spec.method}.strength", 1)
        held = 1 / (1 + math.exp(-math.log10(float(str(strength))) / 2))
        learned, lost = 90 - 20 * held**2 + noise(0, 1), 20 * (1 - held) ** 2 + noise(0, 1)
        rows = [[learned - lost] * task + [learned] for task in range(5)]
        rows = rows if spec.study else [[95.0] * 5]
        outcome = Outcome({"validation": Scores(rows, rows, [100] * 5)}, seconds=0.0)
        yield Finished(self._inputs.record(spec, "complete", outcome))


def measure(trials: int, keys: list[str], out: Path) -> str:
    from sweep.plan.build import make_plan
    from sweep.plan.machines import Place
    from sweep.plan.request import read_request
    from sweep.results.trials import Results

    keys = ["seq=digits-2", f"methods={','.join(METHODS)}", "confirm=0", f"out={out}", *keys]
    keys.append("seeds=1")  # one run per trial
    request = read_request([*keys, f"trials={trials // len(METHODS)}"])
    job = make_plan(request, Place("here", False, ({"CPU": WORKERS},))).job
    (out / "job.json").write_text(job.model_dump_json())
    driver = psutil.Popen(
        [sys.executable, "-m", __spec__.name, "--drive", out / "job.json"],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
        stdin=subprocess.DEVNULL,
    )
    memory = busy = 0.0
    while driver.poll() is None:
        memory, busy = max(memory, driver.memory_info().rss), sum(driver.cpu_times()[:2])
        time.sleep(0.5)
    if driver.returncode:
        sys.exit(f"The driver ended with status {driver.returncode}.")
    ended = sorted(run.created for run in Results.load(job.store).runs.values())
    count, tenth = len(ended) - 1, len(ended) // 10
    return (
        f"{count} trials: {count / (ended[-1] - ended[0]):.1f} a second "
        f"({tenth / (ended[-1] - ended[-1 - tenth]):.1f} in the last tenth), "
        f"{1000 * busy / count:.0f} ms of the driver's CPU each, at most {memory / 1e6:.0f} MB"
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--drive"]:
        from sweep.driver.drive import main

        main(sys.argv[2:], Trivial)
    for size in [int(word) for word in sys.argv[1:] if word.isdigit()] or [500, 5000]:
        with tempfile.TemporaryDirectory() as folder:
            print(
                measure(size, [word for word in sys.argv if "=" in word], Path(folder)), flush=True
            )
