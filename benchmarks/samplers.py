"""Which sampler finds the front in the fewest trials, and what stopping trials early would save.

python -m benchmarks.samplers runs/grid [REPEATS]

Searches are replayed on the full grid of real trials that benchmarks/grid.yaml records. On each
repeat every sampler opens with the same five random trials. After a sweep's ladder, which is
always the same, the GP sampler would take one path on every repeat.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev

import moocore
import torch

from clmodels import metrics
from sweep.keys.spec import Range, Values
from sweep.report.findings import Findings
from sweep.report.hypervolume import worst_point
from sweep.results.trials import Results, Trial
from sweep.search.sampler import Sampler
from sweep.search.strategy import OPENING
from sweep.store.folder import Store
from sweep.store.records import StudyRecord, digest

SAMPLERS = ("random", "tpe", "gp", "nsga-ii")
TRIALS, SHOWN = 30, (8, 12, 15, 20, 30)
#: How far behind a finished trial, in points on both objectives, a trial is stopped.
MARGINS = (0, 0.5, 1, 2, 4)
FIRST_CHECK = 3

Point = tuple[float, float]


class Grid:
    """One method's trials. A number is searched by its rank, so that samplers see its order."""

    def __init__(self, results: Results, study: StudyRecord, corner: Point) -> None:
        self.study, self._corner = study, corner
        budget = results.budget(study)
        self._ranked = {
            key: bounds.choices
            for key, bounds in budget.space.items()
            if not isinstance(bounds.choices[0], str)
        }
        ranks = {
            key: Range(low=0, high=len(values) - 1, integer=True)
            for key, values in self._ranked.items()
        }
        changes = {"space": budget.space | ranks, "defaults": {}}
        self.budget = budget.model_copy(update=changes)
        self.trials: dict[str, list[Point]] = {}
        for trial in results.trials(study, "search"):
            setting = {key: trial.record.setting[key] for key in budget.space}
            self.trials[digest(self._ranks(setting))] = _partial_points(results, trial)

    def _ranks(self, setting: Values) -> Values:
        return setting | {key: values.index(setting[key]) for key, values in self._ranked.items()}

    def share(self, trials: Sequence[list[Point]]) -> float:
        """The hypervolume of some trials, in percent of the whole grid's."""
        return 100 * self._volume(trials) / self._volume(list(self.trials.values()))

    def _volume(self, trials: Sequence[list[Point]]) -> float:
        points = [trial[-1] for trial in trials if trial]
        return float(moocore.hypervolume(points, ref=self._corner)) if points else 0.0


def _partial_points(results: Results, trial: Trial) -> list[Point]:
    """Forgetting and intransigence after each task. A diverged trial has none."""
    run = trial.runs[0]
    reference = results.runs[run.spec.reference.key].outcome
    if not (run.outcome and reference):
        return []
    rows, best = run.outcome.scores["validation"].accuracy, reference.scores["validation"].accuracy
    return [
        (metrics.forgetting(rows[:done]) or 0.0, metrics.intransigence(rows[:done], best[0][:done]))
        for done in range(1, len(rows) + 1)
    ]


def search(grid: Grid, name: str, seed: int) -> list[list[Point]]:
    """One trial at a time, as a sweep with `ladder=0` asks for them."""
    sampler = Sampler(name, grid.budget, seed)
    tried: dict[str, list[Point]] = {}
    while len(tried) < TRIALS:
        setting = sampler.ask(tried) if len(tried) >= OPENING and sampler.has_model else None
        setting = setting or sampler.ask(tried, at_random=True)
        assert setting
        points = tried[digest(setting)] = grid.trials[digest(setting)]
        sampler.tell(setting, points[-1] if points else None)
    return list(tried.values())


def stop_early(trials: list[list[Point]], margin: float) -> tuple[float, list[list[Point]]]:
    """The percent of tasks saved, and the trials that finish. The opening always does."""
    finished, saved = trials[:OPENING], 0
    for trial in trials[OPENING:]:
        for task in range(FIRST_CHECK - 1, len(trial) - 1):
            x, y = trial[task]
            if any(a + margin < x and b + margin < y for a, b in (t[task] for t in finished if t)):
                saved += len(trial) - 1 - task
                break
        else:
            finished.append(trial)
    return 100 * saved / sum(map(len, trials)), finished


def compare(grid: Grid, repeats: int) -> None:
    print(f"\n{grid.study.label}, {len(grid.trials)} settings, {repeats} repeats")
    print("Percent of the grid's hypervolume (mean ± standard error) after", *SHOWN, "trials:")
    searches = {}
    for name in SAMPLERS:
        searches[name] = [search(grid, name, seed) for seed in range(repeats)]
        shares = [[grid.share(s[:n]) for s in searches[name]] for n in range(TRIALS + 1)]
        if name == SAMPLERS[0]:
            goal = fmean(shares[-1])
        reached = next((n for n, found in enumerate(shares) if fmean(found) >= goal), "none")
        cells = (f"{fmean(shares[n]):.1f} ± {stdev(shares[n]) / repeats**0.5:.1f}" for n in SHOWN)
        last = f"reaches random search's last at {reached}"
        print(f"  {name:<8}", *cells, last, sep="  ", flush=True)
    for name in ("tpe", "gp"):
        for margin in MARGINS:
            stopped = [stop_early(s, margin) for s in searches[name]]
            kept = [
                grid.share(f) / grid.share(s)
                for (_, f), s in zip(stopped, searches[name], strict=True)
            ]
            print(
                f"  {name}, stopping {margin:g} points behind: saves "
                f"{fmean(saved for saved, _ in stopped):.0f}% of the training, "
                f"loses {100 - 100 * fmean(kept):.2f}% of the hypervolume",
                flush=True,
            )


def main(folder: str, repeats: str = "20") -> None:
    results = Results.load(Store(Path(folder)))
    worst = worst_point(Findings(results))
    assert worst
    torch.set_num_threads(1)
    for study in results.studies:
        compare(Grid(results, study, (worst["forgetting"], worst["intransigence"])), int(repeats))


if __name__ == "__main__":
    main(*sys.argv[1:])
