"""How often the report calls one of two equally good methods better, if its advice is followed.

    python -m benchmarks.looks

Each replay draws new test images and new runs, and gives them to the report's own code. It starts
with five seeds, and adds those that the report asks for. A figure is the share of the replays that
had a verdict of "better" or "worse" at any look so far, ± its standard error.
"""

import argparse
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.designs import ForgetfulStore
from clmodels.data import Images, Task
from clmodels.outcome import Outcome, Scores
from clmodels.protocol import get_protocol
from clmodels.training.sampling_error import Groups
from sweep.report.findings import Findings
from sweep.report.ranking import rankings, verdicts_of
from sweep.results.trials import Results
from sweep.store import records
from tests.sweep.report.factory import launch_of


class Luck(NamedTuple):
    """Shares of the variance of what decides an answer. The rest is the image's own difficulty."""

    #: By image, for all seeds.
    of_method: float = 0.0
    #: By image, for one seed.
    of_answer: float = 0.0
    #: For all images of one seed.
    of_seed: float = 0.0


RANDOM, STEADY = Luck(of_answer=0.2, of_seed=0.05), Luck(of_method=0.2)
CASES = {
    "both random": (RANDOM, RANDOM),
    "neither random": (STEADY, STEADY),
    "both nearly steady": (Luck(0.2, 0.005), Luck(0.2, 0.005)),
    "one random, one not": (Luck(0.1, 0.1, 0.002), STEADY),
}
IMAGES, MOST_SEEDS = 2000, 100
#: In standard deviations of an image's difficulty. It gives an accuracy of 80%.
SKILL = 0.84
PROTOCOL = get_protocol("quick")
TEST = Images(np.zeros((IMAGES, 0), np.uint8), np.arange(IMAGES) % 2)
GROUPS = Groups([Task("toy", ("a", "b"), (0, 1), TEST, {"test": TEST})])


class Replay:
    """A sweep of one task and no search, in memory. The first method has a `lead` in skill."""

    def __init__(self, lucks, seed, *, lead=0.0, pulls=True):
        self._random, self._lead, self.pulls = np.random.default_rng(seed), lead, pulls
        self._lucks, self._difficulty = lucks, self._random.normal(size=IMAGES)
        self._own = self._random.normal(size=(len(lucks), IMAGES))
        header = records.Header(
            sequence="toy",
            protocol=PROTOCOL,
            objectives=("final_accuracy",),
            seeds=0,
            seeds_per_trial=0,
        )
        self.results = Results(ForgetfulStore(Path("replay")), header)
        studies = [
            records.StudyRecord(label=f"m{index}", method="ewc", pins={}, code={})
            for index in range(len(lucks))
        ]
        common = {"number": 0, "phase": "confirm", "origin": "ladder", "sequence": "toy"}
        self._trials = [records.TrialRecord(study=s.id, setting={}, **common) for s in studies]
        sequence = records.SequenceRecord(
            name="toy",
            tasks=("toy",),
            classes=(2,),
            labels_so_far=(2,),
            shares_images=True,
            steps=(1,),
            protocol=PROTOCOL,
            fingerprint={},
        )
        for record in (sequence, *studies, *self._trials):
            self.results.save(record)

    def launch(self, seeds):
        """The ranking once that many seeds are trained."""
        budget = records.Budget(
            defaults={}, space={}, trials=0, ladder=0, confirm=seeds, confirm_points=1
        )
        budgets = {trial.study: budget for trial in self._trials}
        self.results.save(launch_of(self.results, budgets))
        for index, trial in enumerate(self._trials):
            for spec in self.results.run_specs(trial):
                if spec.key not in self.results.runs:
                    self._save(spec, self.hits(index))
                if spec.reference.key not in self.results.runs:
                    self._save(spec.reference, self._difficulty < SKILL)
        return rankings(Findings(self.results))[0]

    def hits(self, index):
        """A new run's right answers."""
        shares = [*self._lucks[index], 1 - sum(self._lucks[index])]
        answers, seed = self._random.normal(size=IMAGES), self._random.normal()
        parts = zip(shares, [self._own[index], answers, seed, self._difficulty], strict=True)
        return sum(share**0.5 * part for share, part in parts) < SKILL + self._lead * (index == 0)

    def _save(self, spec, hits):
        scores = Scores([[100 * hits.mean()]], [[100 * hits.mean()]], [IMAGES])
        if self.pulls:
            scores.pulls["final_accuracy"] = GROUPS.pulls([hits])[0].tolist()
        outcome = Outcome({"validation": scores, "test": scores}, seconds=1.0)
        known = {"protocol": PROTOCOL, "fingerprint": {}, "code": {}}
        self.results.save(
            records.RunRecord(spec=spec, verdict="complete", outcome=outcome, **known)
        )


def follow_advice(replay, looks):
    """For each look, whether it or an earlier one had a winner."""
    seeds, found = 5, [False] * looks
    for look in range(looks):
        ranking = replay.launch(seeds)
        tests = (item for item in ranking.differences if item.measure == ranking.measure)
        found[look] = any(item.winner for item in tests)
        seeds = min(filter(None, (v.seeds_needed for v in verdicts_of(ranking))), default=None)
        if found[look] or not seeds or seeds > MOST_SEEDS:
            break
    return [*accumulate(found, max)]


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--replays", type=int, default=2000)
    parser.add_argument("--looks", type=int, default=5)
    parser.add_argument("--case", action="append", choices=CASES)
    parser.add_argument("--lead", type=float, default=0.0, help="0.1 is a true lead of 2.7 points")
    parser.add_argument("--old-runs", action="store_true", help="runs as format 2 stored them")
    arguments = parser.parse_args(argv)
    print(f"{'Look':<20}", *(f"{look + 1:>11}" for look in range(arguments.looks)))
    for name in arguments.case or CASES:
        replays = (
            Replay(CASES[name], seed, lead=arguments.lead, pulls=not arguments.old_runs)
            for seed in range(arguments.replays)
        )
        shares = np.mean([follow_advice(replay, arguments.looks) for replay in replays], axis=0)
        errors = np.sqrt(shares * (1 - shares) / arguments.replays)
        cells = (f"{100 * s:4.1f} ± {e:.1%}" for s, e in zip(shares, errors, strict=True))
        print(f"{name:<20}", *(f"{cell:>11}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
