"""The runs to an equally good choice: a sweep, beside Optuna's TPE with a number of seeds a trial.

    python -m benchmarks.whole_job --speed 2.8 protocol=thesis

Both are replayed on the truth table. The peer maximises each method's final accuracy on
validation, takes its best trial, and confirms it on as many seeds as we do, without a reference.
It gets the numbers of trials and seeds that reach our quality soonest, which no user would know.
`--speed` is how many times as long its runs take, as `benchmarks.peers` measures for Avalanche.
"""

import argparse
from statistics import fmean

import numpy as np
import optuna

from benchmarks.designs import judge, plan_job
from benchmarks.slots import TABLE
from benchmarks.truth_table import TruthTable

SEEDS_A_TRIAL, MOST_TRIALS = (1, 2, 3, 5, 10), 40
REGRET = "chosen setting below the best, points"


def regrets(table, method, seeds, replay):
    """After each trial, how far the best one so far truly is below the method's best."""
    chosen = np.random.default_rng(replay).choice(len(table.seeds), seeds, replace=False)
    strengths = table.strengths[method]
    study = optuna.create_study(
        direction="maximize", sampler=optuna.samplers.TPESampler(seed=replay)
    )
    for _ in range(MOST_TRIALS):
        trial = study.ask()
        strength = trial.suggest_float("strength", strengths[0], strengths[-1], log=True)
        runs = [table.run(method, strength, "validation", s)["final_accuracy"] for s in chosen]
        study.tell(trial, np.nan_to_num(fmean(runs)))
        best = study.best_params["strength"]
        yield table.best(method) - table.truth(method, best, "test", "final_accuracy")


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("keys", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--speed", type=float, required=True)
    parser.add_argument("--replays", type=int, default=40)
    arguments = parser.parse_intermixed_args(argv)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    table, replays = TruthTable(TABLE), range(arguments.replays)
    job = plan_job(["seq=digits-2", "protocol.image_size=8", *arguments.keys])
    ours = [judge(job, table, 2, replay) for replay in replays]
    regret, runs, searching = (
        fmean(each[name] for each in ours) for name in (REGRET, "runs", "of them in the search")
    )
    print(f"A sweep: {runs:.0f} runs, {regret:.2f} points below the best")
    methods = [study.label for study in job.studies if study.strength_key]
    confirming = (runs - searching) * len(job.studies) / (len(job.studies) + 1)
    for seeds in SEEDS_A_TRIAL:
        found = np.mean([[*regrets(table, m, seeds, r)] for m in methods for r in replays], axis=0)
        if not (enough := np.flatnonzero(found <= regret)).size:
            print(f"TPE on {seeds} seeds: {found.min():.2f} at best, in {MOST_TRIALS} trials")
            continue
        theirs = (enough[0] + 1) * seeds * len(methods) + confirming
        print(
            f"TPE on {seeds} seeds: as good after {enough[0] + 1} trials, {theirs:.0f} runs, "
            f"{theirs * arguments.speed / runs:.1f} times our CPU seconds",
            flush=True,
        )


if __name__ == "__main__":
    main()
