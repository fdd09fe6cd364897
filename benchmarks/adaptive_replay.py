"""Does adaptive replay help where tasks differ (c10-k), and cost less where they don't (c10-2)?

    python -m benchmarks.adaptive_replay

Prints means and standard errors over seeds, under `quick`, on the test split.
"""

import argparse
import time
from dataclasses import dataclass
from statistics import fmean, stdev

import torch

import clmodels
from clmodels import metrics
from clmodels.data import load_sequence
from clmodels.methods import make_method

VARIANTS = {
    "vanilla": ("vanilla", {}),
    "replay": ("replay", {}),
    "adaptive": ("replay", {"replay.adaptive": True}),
}


@dataclass
class Figures:
    forgetting: float
    final_accuracy: float
    rehearsals: int
    cpu_seconds: float


def measure(tasks, method, protocol, seed):
    started = time.process_time()
    run = clmodels.Run(tasks, method, protocol, seed=seed)
    accuracy = run.finish().scores["test"].accuracy
    rehearsals = int(run.network.norms[0].num_batches_tracked) - len(tasks) * protocol.steps
    seconds = time.process_time() - started
    return Figures(metrics.forgetting(accuracy), fmean(accuracy[-1]), rehearsals, seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sequences", nargs="*", default=["c10-k", "c10-2"])
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    protocol, seeds = clmodels.get_protocol("quick"), range(arguments.seeds)
    for sequence in arguments.sequences:
        prepared = load_sequence(sequence).prepare(protocol, seeds, ["test"])
        found = {label: [] for label in VARIANTS}
        for seed in seeds:  # side by side, so that a busy moment slows all alike
            for label, (name, options) in VARIANTS.items():
                method = make_method(name, options, protocol)
                found[label].append(vars(measure(prepared.tasks(seed), method, protocol, seed)))
        for label, runs in found.items():
            columns = {key: [run[key] for run in runs] for key in runs[0]}
            cells = [
                f"{key} {fmean(values):.1f} ± {stdev(values) / len(values) ** 0.5:.1f}"
                for key, values in columns.items()
            ]
            print(sequence, label, *cells, sep="  ", flush=True)


if __name__ == "__main__":
    main()
