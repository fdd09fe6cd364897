"""Training one run, and the CSV file that has a line for each."""

import csv
from functools import cache
from statistics import fmean

import torch
from torch.optim.swa_utils import update_bn

import clmodels
from benchmarks.common import hardware
from benchmarks.contributions.experiments import EXPERIMENTS
from clmodels.data import load_sequence
from clmodels.tensors.images import to_images

KEY = {"experiment": str, "row": str, "filters": int, "seed": int}
SCORES = ("forgetting", "final_accuracy", "single_head_accuracy", "confusion")
MEASURES = (*SCORES, "learning_accuracy", "kl_drift", "recalibrated_accuracy")
COLUMNS = KEY | dict.fromkeys(MEASURES, float) | {"hardware": str}

_sequence = cache(load_sequence)


@torch.no_grad()
def recalibrated_accuracy(network, tasks):
    """Final accuracy without batch-norm drift: each task's training images renew the statistics."""

    def images(split):
        return to_images(torch.tensor(split.pixels, device=network.device))

    accuracies = []
    for index, task in enumerate(tasks):
        update_bn([images(task.train)], network)
        test = task.splits["test"]
        predicted = network.eval()(images(test), index).argmax(1).cpu().numpy()
        accuracies.append(100 * (predicted == test.targets).mean())
    return fmean(accuracies)


def train(device, precision, key):
    name, label, filters, seed = key
    torch.set_num_threads(1)
    experiment = EXPERIMENTS[name]
    row = experiment.rows[label]
    sequence, protocol = _sequence(experiment.seq), experiment.protocol_of(label, filters)
    result = clmodels.train(
        sequence, row.method, row.options,
        protocol=protocol, seed=seed, split="test", reference=False,
        probes=clmodels.Probes(drift="kl_drift" in experiment.measures),
        device=device, acceleration=clmodels.Acceleration(precision, cuda_graph=True),
    )  # fmt: skip
    found = {score: getattr(result, score) for score in SCORES}
    found["learning_accuracy"] = fmean(scores[-1] for scores in result.accuracy)
    if drift := result.outcome.drift:
        found["kl_drift"] = drift.first_to_last
    if "recalibrated_accuracy" in experiment.measures:
        tasks = sequence.prepare(protocol, [seed], ["test"]).tasks(seed)
        found["recalibrated_accuracy"] = recalibrated_accuracy(result.network, tasks)
    return {
        **dict(zip(KEY, key, strict=True)),
        **{measure: round(value, 4) for measure, value in found.items()},
        "hardware": hardware(device) + f", {precision}" * (device == "cuda"),
    }


def read(path):
    with path.open(newline="") as file:
        lines = list(csv.DictReader(file))
    return [{name: COLUMNS[name](text) for name, text in line.items() if text} for line in lines]


def append(path, runs):
    with path.open("a", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        if not file.tell():
            writer.writeheader()
        writer.writerows(runs)
