"""Where the differences between seeds come from.

    python -m benchmarks.variance c10-k-2 --data DATA --seeds 10

A seed decides the training images, the initial weights and the order of the batches. Each row
changes one of them and keeps the other two, and gives the final accuracy on the validation split.
The last row scores the first row's networks again, with batch-norm statistics from all of the last
task's training images instead of from its last few batches.
"""

import argparse
from itertools import count
from statistics import fmean, stdev

import torch

import clmodels
from benchmarks.common import add_protocol_fields, with_fields
from clmodels.data import load_sequence
from clmodels.methods import make_method
from clmodels.tensors.images import to_images, to_pixels
from clmodels.training.scoring import Scorer

SOURCES = ("images", "weights", "batches")


def train(prepared, method, protocol, images=0, weights=0, batches=0):
    run = clmodels.Run(prepared.tasks(images), method, protocol, seed=weights)
    run.seed = batches  # the network has its own copy of the seed by now
    return run, fmean(run.finish().scores["validation"].accuracy[-1])


def with_exact_statistics(run):
    network, numbers = run.network, count()
    images = to_images(to_pixels(run.tasks[-1].train.pixels, run.device))
    torch.optim.swa_utils.update_bn([images], network.core)
    columns = [[next(numbers) for _ in task.labels] for task in run.tasks]
    labels = [label for task in run.tasks for label in task.labels]
    scorer = Scorer(run.tasks, "validation", columns, labels, run.device)
    return fmean(scorer.score(network, len(run.tasks))[0])


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("seq")
    parser.add_argument("--data")
    parser.add_argument("--method", default="vanilla")
    parser.add_argument("--seeds", type=int, default=10)
    add_protocol_fields(parser)
    arguments = parser.parse_args(argv)
    torch.set_num_threads(1)
    protocol, seeds = with_fields(clmodels.get_protocol("quick"), arguments), range(arguments.seeds)
    method = make_method(arguments.method, {}, protocol)
    prepared = load_sequence(arguments.seq, arguments.data).prepare(protocol, seeds, ["validation"])

    def show(name, values):
        print(
            f"{name:<34}mean {fmean(values):.1f}, standard deviation {stdev(values):.1f}",
            flush=True,
        )

    runs, usual = zip(*(train(prepared, method, protocol, s, s, s) for s in seeds), strict=True)
    show("all three", usual)
    for source in SOURCES:
        others = [train(prepared, method, protocol, **{source: seed})[1] for seed in seeds[1:]]
        show(f"only the {source}", [usual[0], *others])
    show("all three, with exact statistics", [with_exact_statistics(run) for run in runs])


if __name__ == "__main__":
    main()
