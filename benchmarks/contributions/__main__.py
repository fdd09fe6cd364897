"""Test aux-us, open-set and class separation under the thesis's protocols, at any width.

    python -m benchmarks.contributions benchmarks/contributions/runs.csv      our results
    python -m benchmarks.contributions mine.csv open-set --filters 16 --seeds 5 --workers 2

Each finished run adds a line to the CSV file, and is not trained again. The seeds start from 1000
and the scores are on the test split, as in `sweep.reproduce`. The data are in CLMODELS_DATA.
"""

import argparse
import multiprocessing
from functools import partial
from pathlib import Path

from benchmarks.contributions.experiments import EXPERIMENTS
from benchmarks.contributions.runs import KEY, append, read, train
from benchmarks.contributions.tables import table
from clmodels.speed.devices import pick_device

FIRST_SEED = 1000


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", type=Path)
    parser.add_argument("experiments", nargs="*", help=f"default: {' '.join(EXPERIMENTS)}")
    parser.add_argument("--rows", nargs="+", help="train only the rows with these labels")
    parser.add_argument("--filters", type=int, default=128)
    parser.add_argument("--seeds", type=int, default=0, help="0 only prints the tables")
    parser.add_argument("--workers", type=int, default=1, help="runs at once")
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    parser.add_argument("--precision", default="float32", help="on a GPU")
    arguments = parser.parse_args(argv)
    names = arguments.experiments or list(EXPERIMENTS)
    if unknown := set(names) - EXPERIMENTS.keys():
        parser.error(f"No experiment is called {unknown.pop()}. See --help.")
    rows = [(name, label) for name in names for label in EXPERIMENTS[name].rows]
    if unknown := set(arguments.rows or ()) - {label for _, label in rows}:
        parser.error(f"None of these experiments has the row {unknown.pop()!r}.")

    append(arguments.file, [])
    done = {tuple(run[name] for name in KEY) for run in read(arguments.file)}
    wanted = [
        (name, label, arguments.filters, seed)
        for seed in range(FIRST_SEED, FIRST_SEED + arguments.seeds)
        for name, label in rows
        if not arguments.rows or label in arguments.rows
    ]
    if missing := [key for key in wanted if key not in done]:
        work = partial(train, pick_device(arguments.device), arguments.precision)
        with multiprocessing.get_context("spawn").Pool(arguments.workers) as pool:
            for count, run in enumerate(pool.imap_unordered(work, missing), 1):
                append(arguments.file, [run])
                print(f"{count} of {len(missing)}: {run['row']}, seed {run['seed']}", flush=True)
    for name in names:
        print(f"\n{name}\n\n{table(name, read(arguments.file))}")


if __name__ == "__main__":
    main()
