"""The table that `benchmarks.truth` trains, as a stand-in for training."""

import csv
import random
from collections import defaultdict

import numpy as np

from clmodels.outcome import Outcome, Scores
from sweep.store.records import SPLITS as SPLITS_OF_PHASE
from sweep.store.records import digest

SPLITS = ("validation", "test")
MEASURES = ("forgetting", "intransigence", "final_accuracy", "single_head_accuracy")
COLUMNS = ("seed", "method", "strength", "split", *MEASURES)
#: The table's truth is on its own test images, so a replay must have no error from them.
IMAGES = 10**12


def run_length(spec):
    """As measured under `thesis`: runs differ by a tenth, and those of aux-us take longer."""
    return random.Random(spec.key).uniform(0.9, 1.1) * (1.45 if spec.method == "aux-us" else 1)


class TruthTable:
    """The truth is the mean over the table's seeds, interpolated along the log of the strength.

    A replayed run is that truth plus the luck of a real run: the one at the nearest strength, on
    one of the table's seeds. With `all_equal`, every setting's truth is vanilla's.
    """

    def __init__(self, path, *, all_equal=False):
        cells = defaultdict(dict)
        with path.open(newline="") as file:
            for row in csv.DictReader(file):
                place = int(row["seed"]), float(row["strength"] or 1), row["split"]
                cells[row["method"]][place] = [float(row[name] or "nan") for name in MEASURES]
        self.seeds = sorted({seed for seed, _, _ in cells["vanilla"]})
        self.strengths, self._means, self._luck = {}, {}, {}
        for method, own in cells.items():
            strengths = self.strengths[method] = sorted({strength for _, strength, _ in own})
            runs = np.array(
                [
                    [[own[seed, s, split] for split in SPLITS] for s in strengths]
                    for seed in self.seeds
                ]
            )
            self._means[method] = np.nanmean(runs, axis=0)
            self._luck[method] = runs - self._means[method]
        if all_equal:
            vanilla = self._means["vanilla"]
            self._means = {name: vanilla.repeat(len(s), 0) for name, s in self.strengths.items()}

    def truth(self, method, strength, split, measure):
        means = self._means[method][:, SPLITS.index(split), MEASURES.index(measure)]
        return float(np.interp(np.log(strength or 1), np.log(self.strengths[method]), means))

    def best(self, method):
        """The highest true final accuracy, on the test split."""
        return max(self.truth(method, s, "test", "final_accuracy") for s in self.strengths[method])

    def record(self, inputs, spec, seconds):
        strength = spec.setting.get(f"{spec.method}.strength")
        outcome = self.outcome(spec, strength, len(inputs.sequences[spec.sequence].tasks))
        verdict = "complete" if outcome else "diverged"
        return inputs.record(spec, verdict, outcome, worker_seconds=seconds)

    def outcome(self, spec, strength, tasks):
        """Accuracies that have the run's measures, or None if the real run diverged."""
        seed = int(digest(spec.seed), 16) % len(self.seeds)
        scores = {}
        for split in SPLITS_OF_PHASE[spec.phase]:
            run = self.run(spec.method or "vanilla", strength, split, seed)
            if np.isnan(run["final_accuracy"]):
                return None
            forgetting = run["forgetting"]
            learned = run["final_accuracy"] + forgetting * (tasks - 1) / tasks
            rows = [[learned - forgetting] * task + [learned] for task in range(tasks)]
            if spec.method is None:
                rows = [[learned + run["intransigence"]] * tasks]
            scores[split] = Scores(rows, [[run["single_head_accuracy"]] * tasks], [IMAGES] * tasks)
        return Outcome(scores, seconds=1.0)

    def run(self, method, strength, split, seed):
        nearest = np.abs(np.log(self.strengths[method]) - np.log(strength or 1)).argmin()
        luck = self._luck[method][seed, nearest, SPLITS.index(split)]
        return {
            name: self.truth(method, strength, split, name) + float(own)
            for name, own in zip(MEASURES, luck, strict=True)
        }
