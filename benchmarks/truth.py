"""Train the truth table: each default method over its range of strengths, on many seeds.

    python -m benchmarks.truth truth.csv --seeds 20 --workers 2 seq=c10-k-2 data=DATA

The keys are those of `sweep.launch`. A run adds a row for each split, with no figures if it
diverged. The same command goes on where it stopped. `benchmarks.designs` replays sweeps on the
table.
"""

import argparse
import csv
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import torch

import clmodels
from benchmarks.truth_table import COLUMNS, MEASURES, SPLITS
from clmodels.data import load_sequence
from clmodels.outcome import accuracy_figures
from clmodels.training.start import start_training
from sweep.plan.build import make_plan
from sweep.plan.machines import Place
from sweep.plan.request import read_request
from sweep.search.ladder import ladder

#: No sweep uses these seeds, so a design that is tried on the table has seen no real repeat.
FIRST_SEED = 900_000
RUNGS = 9


def plan_unstored(keys):
    """The job of a new sweep with these keys. Nothing is written."""
    with tempfile.TemporaryDirectory() as out:
        return make_plan(read_request([*keys, f"out={out}"]), Place("this machine", False, ())).job


def plan_job(keys):
    return plan_unstored([f"ladder={RUNGS}", f"trials={RUNGS}", "confirm=0", *keys])


def rungs_of(job):
    """Every method at every strength, with its other options at their defaults."""
    for study in job.studies:
        budget = job.launch.budgets[study.id]
        for setting in ladder(budget, study.strength_key) or [budget.defaults]:
            yield study.label, setting.get(study.strength_key), study.method, setting


@cache
def read_sequence(seq, data):
    return load_sequence(seq, data)


def train_seed(job, seed):
    """The rows of one seed. Its runs share the images, the reference and the first task."""
    torch.set_num_threads(1)
    source, protocol = job.sources[job.header.sequence], job.header.protocol
    images = read_sequence(source.seq, source.data).prepare(
        protocol, [seed], SPLITS, job.unlabelled
    )
    start = partial(
        start_training, images, protocol=protocol, seed=seed, device="cpu",
        acceleration=job.where.acceleration, first_tasks=clmodels.FirstTasks(),
    )  # fmt: skip
    reference, rows = start(None, clmodels.Setting()).finish(), []
    for label, strength, method, setting in rungs_of(job):
        try:
            outcome = start(method, clmodels.Setting.of(setting)).finish()
        except clmodels.Diverged:
            outcome = None
        for split in SPLITS:
            figures = accuracy_figures(outcome, reference, split) if outcome else {}
            cells = [round(figures[name], 3) if figures else None for name in MEASURES]
            rows.append([seed, label, strength, split, *cells])
    return rows


def seeds_in(table):
    with table.open(newline="") as file:
        return {int(row["seed"]) for row in csv.DictReader(file)}


def append(table, rows):
    with table.open("a", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--workers", type=int, default=1, help="seeds at once")
    parser.add_argument("keys", nargs="+", metavar="KEY=VALUE")
    arguments = parser.parse_intermixed_args(argv)
    try:
        job = plan_job(arguments.keys)
    except clmodels.InputError as error:
        parser.error(str(error))
    if not arguments.table.exists():
        append(arguments.table, [COLUMNS])
    wanted = range(FIRST_SEED, FIRST_SEED + arguments.seeds)
    missing = sorted(set(wanted) - seeds_in(arguments.table))
    with ProcessPoolExecutor(arguments.workers, multiprocessing.get_context("spawn")) as pool:
        for seed, rows in zip(missing, pool.map(partial(train_seed, job), missing), strict=True):
            append(arguments.table, rows)
            print(f"Seed {seed} is done.", flush=True)


if __name__ == "__main__":
    main()
