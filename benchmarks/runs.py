"""Train a list of runs until a deadline, with `clmodels` alone. `benchmarks.carry` writes the list.

    python -m benchmarks.runs FOLDER --seconds 500 [--workers 4] [--device cuda]

Each finished run leaves a record in FOLDER/store. At the deadline a run ends its task and saves,
and the same command goes on from there. FOLDER holds pickles: use only one that you wrote.
"""

import argparse
import gzip
import io
import json
import multiprocessing
import pickle
import platform
import sys
import time
import traceback
import uuid
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

import clmodels
from clmodels.methods import make_method
from clmodels.speed.devices import is_out_of_memory, pick_device

LIST, STORE = "runs.json", "store"
#: Stands for the folder of the user's own code, which moves with the list.
CODE = "{code}"
SETTLED = ("complete", "diverged")

_first_tasks = clmodels.FirstTasks()


@cache
def read_images(path):
    return pickle.loads(gzip.decompress(path.read_bytes()))


def start(folder, entry, device, acceleration):
    """The run as a sweep's worker would start it."""
    code, spec = folder / "code", entry["record"]["spec"]
    sys.path[:0] = [str(root) for root in code.glob("*") if str(root) not in sys.path]
    network = entry["network"].replace(CODE, str(code))
    protocol = clmodels.Protocol(**entry["record"]["protocol"] | {"network": network})
    images, seed = read_images(folder / entry["images"]), spec["seed"]
    tasks = images.tasks(seed)[: spec["tasks"]]
    where = {"seed": seed, "device": device, "acceleration": acceleration}
    if not entry["method"]:
        return clmodels.Reference(tasks, protocol, **where)
    name, setting = entry["method"].replace(CODE, str(code)), clmodels.Setting.of(spec["setting"])
    source = make_method(name, setting.options, protocol).unlabelled_source
    return clmodels.Run(
        tasks, name, protocol, **where,
        setting=setting, probes=clmodels.Probes(**entry["probes"]),
        unlabelled=images.unlabelled(source, seed) if source else None, first_tasks=_first_tasks,
    )  # fmt: skip


def train(folder, device, acceleration, deadline, entry):
    """Write the run's record and return its verdict, or save it and return "left"."""
    if time.time() >= deadline:
        return "left"
    torch.set_num_threads(1)
    started, saved = time.perf_counter(), folder / "saved" / f"{entry['key']}.pt"
    found = {"environment": environment(device, acceleration)}
    try:
        run = start(folder, entry, device, acceleration)
        if saved.exists():
            run.load_state_dict(torch.load(saved, "cpu", weights_only=True))
        found["resumed_tasks"] = run.done
        for done in run:
            if done < len(run.tasks) and time.time() >= deadline:
                torch.save(run.state_dict(), state := io.BytesIO())
                write(saved, state.getvalue())
                return "left"
        found |= {"verdict": "complete", "outcome": asdict(run.outcome())}
        if run.graph_fault:
            found["environment"]["graph_fault"] = run.graph_fault
    except clmodels.Diverged as error:
        found |= {"verdict": "diverged", "error": str(error)}
    except Exception as error:
        if is_out_of_memory(error):
            found |= {"verdict": "out-of-memory", "error": str(error)}
        elif isinstance(error, torch.AcceleratorError):
            raise  # the device's context is lost, and every later run would fail too
        else:
            found |= {"verdict": "failed", "error": traceback.format_exc()}

    seconds, token = time.perf_counter() - started, uuid.uuid4().hex[:12]
    record = entry["record"] | found
    record |= {"created": time.time(), "token": token, "worker_seconds": seconds}
    write(folder / STORE / "runs" / f"{entry['key']}-{token}.json", json.dumps(record).encode())
    saved.unlink(missing_ok=True)
    spec = record["spec"]
    print(
        f"{spec['method'] or 'reference'}, seed {spec['seed']}: {record['verdict']} "
        f"in {seconds:.1f} s. {record['error'] or ''}".rstrip(),
        flush=True,
    )
    return record["verdict"]


def environment(device, acceleration):
    on_gpu = device == "cuda"
    processor = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    return {
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "device": device,
        "hardware": torch.cuda.get_device_name() if on_gpu else processor,
        "threads": torch.get_num_threads(),
        "precision": acceleration.on(device).precision,
        **(asdict(acceleration) if on_gpu else {}),
    }


def write(path, content):
    """Whole or not at all, since the machine may be taken away at any moment."""
    path.parent.mkdir(exist_ok=True)
    partly = path.with_name(f".{path.name}.partial")
    partly.write_bytes(content)
    partly.replace(path)


def settled_keys(folder):
    keys = set()
    for path in (folder / STORE / "runs").glob("*.json"):
        with suppress(ValueError):  # cut short, so it is trained again
            if json.loads(path.read_bytes())["verdict"] in SETTLED:
                keys.add(path.name.partition("-")[0])
    return keys


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="until the deadline")
    parser.add_argument("--workers", type=int, default=1, help="runs at once")
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    arguments = parser.parse_args(argv)
    deadline, folder = time.time() + arguments.seconds, arguments.folder.absolute()
    if not (folder / LIST).is_file():
        parser.error(f"{arguments.folder} has no {LIST}. Write it with `benchmarks.carry out`.")
    try:
        device = pick_device(arguments.device)
    except clmodels.InputError as error:
        parser.error(str(error))

    listed, settled = json.loads((folder / LIST).read_bytes()), settled_keys(folder)
    waiting = [entry for entry in listed["runs"] if entry["key"] not in settled]
    work = partial(train, folder, device, clmodels.Acceleration(**listed["acceleration"]), deadline)
    if arguments.workers > 1:
        with ProcessPoolExecutor(arguments.workers, multiprocessing.get_context("spawn")) as pool:
            verdicts = Counter(pool.map(work, waiting))
    else:
        verdicts = Counter(map(work, waiting))
    failed = verdicts["failed"] + verdicts["out-of-memory"]
    done = len(listed["runs"]) - verdicts["left"] - failed
    print(f"{done} done, {failed} failed, {verdicts['left']} left.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
