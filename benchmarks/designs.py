"""How good a sweep's answer is: whole sweeps, replayed on the truth table without any training.

    python -m benchmarks.designs truth.csv seq=c10-k-2 data=DATA

Give the keys that the table was trained with. Each `--design` adds its own keys of `sweep.launch`.
The replay uses a sweep's real queue, sampler, choice and tests. It searches only the strength,
because the table has no other option. A figure is a mean ± its standard error over the replays.
"""

import argparse
import heapq
import multiprocessing
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np
import torch

import clmodels
from benchmarks.truth import plan_unstored
from benchmarks.truth_table import TruthTable, run_length
from sweep.report.findings import Findings, strength_of
from sweep.report.ranking import rankings
from sweep.results.trials import Results
from sweep.search.run_queue import RunQueue
from sweep.store.folder import Store
from sweep.worker.inputs import WorkerInputs

DESIGNS = ("seeds=1", "seeds=1 trials=21 confirm=7", "seeds=2 trials=10 confirm=7", "seeds=auto")
AT_ONCE = 2


class ForgetfulStore(Store):
    def write(self, record):
        pass


def plan_job(keys):
    job, budgets = plan_unstored(keys), {}
    for study in job.studies:
        budget = job.launch.budgets[study.id]
        space = {key: bounds for key, bounds in budget.space.items() if key == study.strength_key}
        budgets[study.id] = budget.replace(space=space)
    return job.replace(launch=job.launch.replace(budgets=budgets))


class Replay(NamedTuple):
    results: Results
    #: In lengths of a usual run: from the start to the end, and of all runs together.
    length: float
    work: float


def replay(job, table, seed, slots=AT_ONCE):
    results = Results(ForgetfulStore(job.folder), job.header.replace(seed=seed))
    for record in (*job.sequences, *job.studies, job.launch):
        results.save(record)
    inputs = WorkerInputs(results.sequences, {})
    queue, running, now, work = RunQueue(results, job.launch), [], 0.0, 0.0
    while not queue.done:
        while len(running) < slots and (spec := queue.next_run()):
            heapq.heappush(running, (now + run_length(spec), spec.key, spec))
        if running:
            now, _, spec = heapq.heappop(running)
            work += (length := run_length(spec))
            queue.finish(table.record(inputs, spec, length))
    return Replay(results, now, work)


def judge(job, table, slots, seed):
    """One replay's figures, by name."""
    torch.set_num_threads(1)
    played, found = replay(job, table, seed, slots), defaultdict(list)
    findings = Findings(played.results)
    found["run lengths"].append(played.length)
    found["busy, %"].append(100 * played.work / played.length / slots)
    runs = findings.results.runs.values()
    found["runs"].append(len(runs))
    found["of them in the search"].append(sum(run.spec.phase == "search" for run in runs))
    for method in findings.methods:
        if method.study.strength_key and method.pick:
            true = table.truth(method.label, strength_of(method.pick), "test", "final_accuracy")
            found["chosen setting below the best, points"].append(table.best(method.label) - true)
            if method.rungs[1:]:
                judge_curve(findings, method, table, found)
    if findings.confirmed_on:
        judge_ranking(rankings(findings)[0], table, found)
    return {name: fmean(values) for name, values in found.items()}


def judge_curve(findings, method, table, found):
    curve, axes = findings.curve(method), findings.objectives
    places = np.log(curve.strengths)
    truth = [[table.truth(method.label, s, "validation", n) for s in curve.strengths] for n in axes]
    estimated, margins = (
        np.array([[getattr(each, part) for each in curve.figures[name]] for name in axes])
        for part in ("mean", "margin")
    )
    rungs = np.log([strength_of(rung) for rung in method.rungs])
    joined = [
        np.interp(
            places, rungs, [rung.samples["validation"][rung.seeds[0]][n] for rung in method.rungs]
        )
        for n in axes
    ]
    for name, drawn in {
        "estimated curve": estimated,
        "line through one seed's ladder": joined,
    }.items():
        distances = np.linalg.norm(np.subtract(drawn, truth), axis=0)
        found[f"error of the {name}, points"].append(distances.mean())
    if None not in margins:
        found["bands cover the truth, %"].append(100 * np.mean(abs(estimated - truth) <= margins))


def judge_ranking(ranking, table, found):
    for standing in ranking.ranked:
        label, strength = standing.method.label, strength_of(standing.trial)
        for name, figure in standing.figures.items():
            covers = figure.low <= table.truth(label, strength, "test", name) <= figure.high
            found["intervals cover the truth, %"].append(100 * covers)
    pairs = [item for item in ranking.differences if item.measure == ranking.measure]
    found["pairs told apart"].append(sum(bool(item.winner) for item in pairs))
    found["any pair told apart, %"].append(100 * any(item.winner for item in pairs))
    better = [item.winner for item in pairs if {item.first, item.second} == {"ewc", "vanilla"}]
    found["ewc is found better than vanilla, %"].append(100 * (better == ["ewc"]))


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", type=Path)
    parser.add_argument("--design", action="append", help="keys, in one pair of quotes")
    parser.add_argument("--replays", type=int, default=200)
    parser.add_argument("--slots", type=int, default=AT_ONCE, help="runs at the same time")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--all-equal", action="store_true", help="no method is truly better")
    parser.add_argument("keys", nargs="+", metavar="KEY=VALUE")
    arguments = parser.parse_intermixed_args(argv)
    table = TruthTable(arguments.table, all_equal=arguments.all_equal)
    designs = arguments.design or DESIGNS
    try:
        jobs = [plan_job([*arguments.keys, *design.split()]) for design in designs]
    except clmodels.InputError as error:
        parser.error(str(error))
    print(f"{arguments.replays} replays on a table of {len(table.seeds)} seeds")
    with ProcessPoolExecutor(arguments.workers, multiprocessing.get_context("spawn")) as pool:
        for design, job in zip(designs, jobs, strict=True):
            judged = [
                *pool.map(
                    partial(judge, job, table, arguments.slots),
                    range(arguments.replays),
                    chunksize=5,
                )
            ]
            print(f"\n{design}")
            for name in judged[0]:
                values = [each[name] for each in judged if name in each]
                error = stdev(values) / len(values) ** 0.5
                print(f"  {name:<56}{fmean(values):7.2f} ± {error:.2f}", flush=True)


if __name__ == "__main__":
    main()
