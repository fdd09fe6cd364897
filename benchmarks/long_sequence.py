"""Do a task's time and memory stay flat over the fifty tasks of c100-2?

    python -m benchmarks.long_sequence [METHOD ...]

Prints, for each ten tasks, the median CPU seconds of a task's training and of its evaluation, and
at their end the process's resident memory and what the method stores. Since a machine's speed
varies, training is also given as a multiple of vanilla's on a first task, timed just afterwards.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import psutil
import torch

import clmodels
from clmodels.data import load_sequence
from clmodels.methods import make_method


class TimedRun(clmodels.Run):
    """Notes when each task's evaluation begins."""

    def _score_after(self, task):
        self.trained_at = time.process_time()
        super()._score_after(task)


def vanilla_seconds(task, protocol):
    """What a first task would take now, from a fifth of its steps."""
    short = protocol.replace(steps=protocol.steps // 5)
    run = TimedRun([task], make_method("vanilla", {}, short), short, seed=0)
    started = time.process_time()
    run.finish()
    return 5 * (run.trained_at - started)


def measure(name):
    torch.set_num_threads(1)
    protocol = clmodels.get_protocol("quick")
    tasks = load_sequence("c100-2").prepare(protocol, [0]).tasks(0)
    run = TimedRun(tasks, make_method(name, {}, protocol), protocol, seed=0)
    training, evaluation, ratios, started = [], [], [], time.process_time()
    for done in run:
        training.append(run.trained_at - started)
        evaluation.append(time.process_time() - run.trained_at)
        ratios.append(training[-1] / vanilla_seconds(tasks[0], protocol))
        if done % 10 == 0:
            print(
                f"{name}  tasks {done - 10}-{done - 1}  training {median(training[-10:]):.2f} s  "
                f"({median(ratios[-10:]):.2f} × vanilla)  "
                f"evaluation {median(evaluation[-10:]):.2f} s  "
                f"resident {psutil.Process().memory_info().rss / 1e6:.0f} MB  "
                f"stored {run.outcome().stored_bytes / 1e6:.2f} MB",
                flush=True,
            )
        started = time.process_time()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=["ewc+lwf+replay"])
    for name in parser.parse_args().methods:
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh_process:
            fresh_process.submit(measure, name).result()


if __name__ == "__main__":
    main()
