"""Does a replay step cost more with a larger buffer, more tasks or more images?

python -m benchmarks.scaling [METHOD ...]

Each case is a whole run under `der-mnist` on noise, which has 60,000 images in 5 tasks and a buffer
of 500 unless it says otherwise. Its time leaves out the scoring. The cases take turns.
"""

import sys
from statistics import median

import torch

import clmodels
from benchmarks.common import hardware, noise_tasks
from clmodels.methods import make_method

ROUNDS = 3
#: The images, the tasks and the buffer.
CASES = {
    "as it is": (60_000, 5, 500),
    "a buffer of 50,000": (60_000, 5, 50_000),
    "50 tasks": (60_000, 50, 500),
    "a tenth of the images": (6_000, 5, 500),
}


def seconds_a_step(name, images, tasks, buffer):
    protocol = clmodels.get_protocol("der-mnist").replace(train_images=images // (2 * tasks))
    method = make_method(name, {f"{name}.buffer": buffer}, protocol)
    run = clmodels.Run(noise_tasks(protocol, tasks, scored=1), method, protocol, seed=0)
    outcome = run.finish()
    return outcome.seconds / sum(outcome.steps)


def main(*names):
    torch.set_num_threads(1)
    print(f"Milliseconds per step, the median of {ROUNDS} runs. {hardware('cpu')}")
    for name in names or ("er", "derpp"):
        rounds = [[seconds_a_step(name, *case) for case in CASES.values()] for _ in range(ROUNDS)]
        for case, seconds in zip(CASES, zip(*rounds, strict=True), strict=True):
            print(f"{name:8}{case:24}{1000 * median(seconds):7.3f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
