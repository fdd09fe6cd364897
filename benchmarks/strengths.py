"""Does each shipped range of strengths span its method's useful ones under `quick`?

    python -m benchmarks.strengths [METHOD ...]

Trains the first tasks of c10-k-2 at five strengths across the range, and at the default.
Forgetting is also given under norm_stats=per-task, where drifting statistics hide nothing.
"""

import argparse
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

import clmodels
from clmodels import metrics
from clmodels.data import load_sequence
from clmodels.files.yamlfile import read_yaml
from clmodels.methods import default_options, find_parts, make_method, method_names

SPACES = Path(__file__).parents[1] / "search_spaces"
METHODS = [name for name in method_names() if "task" in find_parts(name)[0].scenarios]


def ladder(name, protocol, rungs):
    """Settings from one end of the range to the other, and the default among them."""
    if name == "vanilla":
        return [{}]
    bounds = read_yaml(SPACES / f"{name}.yaml")["strength"]
    default = default_options(name, protocol)[f"{name}.strength"]
    strengths = np.geomspace(float(bounds["low"]), float(bounds["high"]), rungs)
    rounded = {type(default)(float(f"{strength:.3g}")) for strength in strengths}
    return [{f"{name}.strength": strength} for strength in sorted({*rounded, default})]


def with_shared_statistics(run):
    """The last row of accuracies under norm_stats=shared, which trains just as per-task does."""
    run.network.task_statistics.clear()
    row = []
    for number, task in enumerate(run.tasks):
        images = task.splits["validation"]
        with torch.no_grad():
            logits = run.network(torch.tensor(images.pixels).permute(0, 3, 1, 2) / 255, number)
        row.append(100 * float(np.mean(logits.argmax(1).numpy() == images.targets)))
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=METHODS)
    parser.add_argument("--tasks", type=int, default=5)
    parser.add_argument("--rungs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    protocol, seed, first_tasks = (
        clmodels.get_protocol("quick"),
        arguments.seed,
        clmodels.FirstTasks(),
    )
    prepared = load_sequence("c10-k-2").prepare(protocol, [seed], unlabelled=["stl10"])
    tasks = prepared.first(arguments.tasks).tasks(seed)
    unlabelled = prepared.unlabelled("stl10", seed)
    print("method                strength  learned  forgetting  per-task  single-head")
    for name in arguments.methods:
        for options in ladder(name, protocol, arguments.rungs):
            run = clmodels.Run(
                tasks, make_method(name, options, protocol), protocol, seed=seed,
                setting=clmodels.Setting(norm_stats="per-task"), unlabelled=unlabelled,
                first_tasks=first_tasks,
            )  # fmt: skip
            scores = run.finish().scores["validation"]
            learned = fmean(row[-1] for row in scores.accuracy)
            shared = metrics.forgetting([*scores.accuracy[:-1], with_shared_statistics(run)])
            print(
                f"{name:20} {next(iter(options.values()), 0):9.3g} {learned:8.1f} {shared:11.1f} "
                f"{metrics.forgetting(scores.accuracy):9.1f} {fmean(scores.single_head[-1]):12.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
