"""Training one run, and the CSV file that has a line for each."""

import csv
from functools import cache
from statistics import fmean

import torch

import clmodels
from benchmarks.common import hardware
from benchmarks.contributions.experiments import EXPERIMENTS
from clmodels.data import load_sequence

KEY = {"experiment": str, "row": str, "filters": int, "seed": int}
SCORES = ("forgetting", "final_accuracy", "single_head_accuracy", "confusion")
MEASURES = (*SCORES, "learning_accuracy", "kl_drift")
COLUMNS = KEY | dict.fromkeys(MEASURES, float) | {"hardware": str}

_sequence = cache(load_sequence)


def train(device, precision, key):
    name, label, filters, seed = key
    torch.set_num_threads(1)
    experiment = EXPERIMENTS[name]
    row = experiment.rows[label]
    result = clmodels.train(
        _sequence(experiment.seq), row.method, row.options,
        protocol=experiment.protocol_of(label, filters), seed=seed, split="test", reference=False,
        probes=clmodels.Probes(drift="kl_drift" in experiment.measures),
        device=device, acceleration=clmodels.Acceleration(precision, cuda_graph=True),
    )  # fmt: skip
    found = {score: getattr(result, score) for score in SCORES}
    found["learning_accuracy"] = fmean(scores[-1] for scores in result.accuracy)
    if drift := result.outcome.drift:
        found["kl_drift"] = drift.first_to_last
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
