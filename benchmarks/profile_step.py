"""Where an EWC step's time goes, by PyTorch's profiler.

python -m benchmarks.profile_step [PROTOCOL] [STEPS]

It profiles a second task on colour images, with its Fisher and without scoring.
"""

import sys
import time
from collections import Counter
from dataclasses import replace

import torch
from torch.profiler import ProfilerActivity, profile

import clmodels
from benchmarks.common import hardware, noise_tasks
from clmodels.methods import make_method

KINDS = {
    "Convolutions": ("conv",),
    "Matrix products": ("mm",),
    "Batch norm": ("batch_norm",),
    "Pooling": ("pool", "fill_"),  # its gradient starts as zeros
    "Adam": ("adam",),
}


def kind_of(name):
    if not name.startswith("aten::"):
        return "Python and autograd"
    found = (kind for kind, words in KINDS.items() if any(word in name for word in words))
    return next(found, "Other kernels")


def main(name="quick", steps="100"):
    torch.set_num_threads(1)
    protocol = clmodels.get_protocol(name).replace(steps=steps)
    tasks = [replace(task, splits={}) for task in noise_tasks(protocol, 2)]
    run = iter(clmodels.Run(tasks, make_method("ewc", {}, protocol), protocol, seed=0))
    next(run)
    torch.ones(2**29)  # the profiler's records scatter the heap, and new pages would be timed
    with profile(activities=[ProfilerActivity.CPU]) as profiled:
        started = time.perf_counter()
        next(run)
        total = time.perf_counter() - started
    seconds = Counter()
    for event in profiled.key_averages():
        seconds[kind_of(event.key)] += event.self_cpu_time_total / 1e6
    seconds["Python and autograd"] += total - seconds.total()
    print(f"{hardware('cpu')}: {1000 * total / protocol.steps:.1f} ms per step, while profiled")
    for kind, spent in seconds.most_common():
        print(f"{kind:22}{spent / total:5.0%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
