"""Made-up but plausible sweeps, written through the real store."""

import math
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
from scipy import stats

from clmodels.outcome import Drift, Interim, Outcome, Scores, Units
from clmodels.protocol import get_protocol
from sweep.keys.spec import Effort, Range, Spec, Variant
from sweep.results import fronts
from sweep.results.choice import judge_of
from sweep.results.trials import Results
from sweep.store.folder import Store
from sweep.store.records import (
    Budget,
    Header,
    LaunchRecord,
    RunRecord,
    SequenceRecord,
    StudyRecord,
    TrialRecord,
    digest,
)
from tests.sweep.formula import NO_PULLS

LADDER = (1e3, 1.0, 1e6, 30.0, 3e4)
SPACE = {
    "ewc.strength": Range(low=1, high=1e6, log=True),
    "norm_stats": Range(choices=("shared", "per-task")),
}
HOSTILE = (
    "</script><img src=x onerror=alert(1)>",
    '=1+1,"%{x}" <b>&amp; [red]',
    "*_a|b $x^2$ \\input{missing} #~`--",
)


def by_hand(results, trial, split="test"):
    """Final accuracy and forgetting by seed, straight from the stored matrices."""
    runs = [
        results.runs[spec.key]
        for spec in results.run_specs(trial.record)
        if spec.seed in trial.seeds
    ]
    matrices = [run.outcome.scores[split].accuracy for run in runs]
    drops = [[rows[j][j] - rows[-1][j] for j in range(len(rows) - 1)] for rows in matrices]
    final = np.mean([rows[-1] for rows in matrices], axis=1)
    return SimpleNamespace(final=final, forgetting=np.mean(drops, axis=1))


def margin_by_hand(values, images, level=0.05):
    """Of the images' error, made-up scores have only the image won and the image lost."""
    errors = np.array([stats.sem(values), 2**0.5 * 100 / images])
    return np.linalg.norm(stats.t.isf(level / 2, [len(values) - 1, 127]) * errors)


def generator(*parts):
    return np.random.default_rng(int(digest(*parts), 16))


def launch_of(results, budgets, confirm_on=("toy",), **recorded):
    """One that asks these budgets of studies that are stored already."""
    header, effort = results.header, Effort(trials=max(b.trials for b in budgets.values()))
    variants = [
        Variant(
            name=study.label,
            references=(study.method,),
            effort=effort,
            study=study.id,
            generation=study.generation,
        )
        for study in map(results.all_studies.get, budgets)
    ]
    spec = Spec(
        sequences={name: name for name in (header.sequence, *confirm_on)},
        confirm_on=confirm_on,
        protocol=header.protocol.name,
        objectives=header.objectives,
        rank_by="final_accuracy",
        seeds=header.seeds,
        confirm=max(budget.confirm for budget in budgets.values()),
        effort=effort,
        variants=variants,
    )
    return LaunchRecord(spec=spec, budgets=budgets, **recorded)


@dataclass
class Factory:
    """Every label but "vanilla" is a variant of one method; later ones trade off better."""

    folder: object
    labels: tuple = ("vanilla", "l2", "ewc")
    tasks: int = 4
    seeds: int = 1
    #: As under seeds=auto: each trial has one of the seeds, and is judged by estimates.
    estimates: bool = False
    protocol: str = "quick"
    objectives: tuple = ("forgetting", "intransigence")
    tune_tasks: int | None = None
    confirm_on: tuple = ("toy",)
    #: Changes the test split's scores and nothing else.
    test_images: int = 0
    #: (label, phase, trial number or None for all, seed or None for all) -> verdict.
    verdicts: dict = field(default_factory=dict)
    task_prefix: str = "digits"
    #: Without it, records stay in `results`, which spares a large sweep its thousands of files.
    on_disk: bool = True

    def __post_init__(self):
        self.store = Store(self.folder)
        header = Header(
            sequence="toy",
            protocol=get_protocol(self.protocol),
            objectives=self.objectives,
            seeds=self.seeds,
            seeds_per_trial=1 if self.estimates else self.seeds,
            tune_tasks=self.tune_tasks,
        )
        self.store.create(header)
        self.results = Results.load(self.store)
        if not self.on_disk:
            self.results.store.write = lambda record: None

    def sweep(self, trials=7, confirm=5):
        self.launch(trials, confirm)
        self.search()
        if confirm:
            self.confirm()
        return Results.load(self.store) if self.on_disk else self.results

    def launch(self, trials=7, confirm=5, generation=0):
        names = dict.fromkeys(["toy", *self.confirm_on])
        for name in names:
            self.results.save(
                SequenceRecord(
                    name=name,
                    tasks=tuple(
                        f"{self.task_prefix} {2 * i},{2 * i + 1}" for i in range(self.tasks)
                    ),
                    classes=(2,) * self.tasks,
                    labels_so_far=tuple(range(2, 2 * self.tasks + 1, 2)),
                    shares_images=True,
                    steps=(self.results.header.protocol.steps,) * self.tasks,
                    protocol=self.results.header.protocol,
                    fingerprint={"train": digest(name)},
                )
            )
        budgets = {}
        for label in self.labels:
            plain = label == "vanilla"
            study = StudyRecord(
                label=label,
                method="vanilla" if plain else "ewc",
                generation=generation,
                pins={},
                code={},
                strength_key=None if plain else "ewc.strength",
                thesis_strength=None if plain else 1e3,
            )
            self.results.save(study)
            budgets[study.id] = Budget(
                defaults={"norm_stats": "shared"},
                space={} if plain else SPACE,
                trials=1 if plain else trials,
                ladder=0 if plain else len(LADDER),
                confirm=confirm,
                confirm_points=2,
            )
        self.results.save(launch_of(self.results, budgets, confirm_on=self.confirm_on))

    def search(self, up_to=math.inf):
        for study in self.results.studies:
            for number in range(min(self.results.budget(study).trials, up_to)):
                self.train(self.ask(study, number))

    def ask(self, study, number, strength=None):
        rng = generator(study.label, number)
        on_ladder = number < len(LADDER) or strength is not None
        setting = {"norm_stats": "shared" if on_ladder or rng.random() < 0.5 else "per-task"}
        if study.strength_key:
            drawn = LADDER[number] if number < len(LADDER) else 10 ** rng.uniform(0, 6)
            setting[study.strength_key] = strength or float(f"{drawn:.3g}")
        record = TrialRecord(
            study=study.id,
            number=number,
            phase="search",
            origin="ladder" if on_ladder else "model",
            sequence="toy",
            setting=setting,
            first_seed=self.results.header.first_seed(number),
        )
        self.results.save(record)
        return record

    def confirm(self):
        for study in self.results.studies:
            trials = self.results.trials(study, "search")
            judge = judge_of(self.results, study)
            for trial in fronts.worth_confirming(trials, self.objectives, 2, judge=judge):
                for sequence in self.confirm_on:
                    changes = {"phase": "confirm", "sequence": sequence, "source": trial.record.id}
                    record = trial.record.model_copy(update=changes)
                    self.results.save(record)
                    self.train(record)

    def train(self, record):
        label = self.results.trial(record).study.label
        for spec in self.results.run_specs(record):
            keys = [
                (label, spec.phase, n, s) for n in (record.number, None) for s in (spec.seed, None)
            ]
            verdict = next((self.verdicts[key] for key in keys if key in self.verdicts), "complete")
            self._run(spec.reference, "complete", label)
            self._run(spec, verdict, label)

    def _run(self, spec, verdict, label):
        earlier = self.results.runs.get(spec.key)
        if earlier and earlier.verdict != "failed":
            return
        self.results.save(
            RunRecord(
                spec=spec,
                verdict=verdict,
                outcome=self._outcome(spec, label) if verdict == "complete" else None,
                error=None if verdict == "complete" else "The loss is not finite.",
                protocol=self.results.header.protocol,
                fingerprint={"train": digest(spec.sequence)},
                code={"clmodels": "1"},
                environment={"device": "cpu", "threads": 1, "torch": "2.14"},
            )
        )

    def _outcome(self, spec, label):
        tasks, probes = spec.tasks or self.tasks, spec.phase == "confirm"
        splits = ("validation", "test") if probes else ("validation",)
        scores = {split: self._scores(spec, label, split, tasks) for split in splits}
        if probes:
            scores["test"].pulls.update(NO_PULLS)
        if spec.study is None:
            return Outcome(scores, seconds=10.0)
        rng, held = generator(spec.key), _held(spec)
        stored = (label != "vanilla") * 560_000 + (spec.setting["norm_stats"] != "shared") * 3072
        if not probes:
            return Outcome(scores, 10 + rng.random(), stored)
        steps = (1.05 - held) * rng.uniform(0.5, 1, tasks)
        drift = Drift(
            list(steps[1:]), list(steps[2:] * 0.7), 2 * steps[0], list(steps), [1.0] * 3, [2.0] * 3
        )
        layers = {"dense1": 32, "dense2": 16}
        free = {
            layer: {cut: [100 * keep ** (i + 1) for i in range(tasks)] for cut, keep in cuts}
            for layer in layers
            if label == self.labels[-1]
            for cuts in [(("0.1", rng.uniform(0.7, 0.8)), ("0.01", rng.uniform(0.4, 0.5)))]
        }
        units = []
        for layer, width in layers.items():
            means = rng.gamma(1, 1, (2, width))
            importance = {
                "activations-average": list(means.mean(0)),
                "class-separation": list(abs(means[0] - means[1])),
            }
            units.append(Units(tasks - 1, layer, means.tolist(), importance))
        lengths = [self.results.header.protocol.steps] * tasks
        losses = _losses(spec, lengths)
        return Outcome(scores, 10 + rng.random(), stored, drift, free, units, lengths, losses)

    def _scores(self, spec, label, split, tasks):
        images = [200 if split == "validation" else 500] * tasks
        salt = self.test_images if split == "test" else 0
        luck = generator(spec.seed, spec.sequence, split, salt).normal(0, 1.5, tasks)
        best = np.where(np.arange(tasks) % 2, 92.0, 80.0) + luck
        if spec.study is None:
            return Scores([list(best)], [list(best / 2)], images)
        rng, held = generator(spec.key, split, salt), _held(spec)
        learned = (
            best - 26 * held**3 / (1 + 0.4 * self.labels.index(label)) + rng.normal(0, 1, tasks)
        )
        floor = 1 if spec.setting["norm_stats"] == "per-task" else 5
        loss = floor + 17 * (1 - held) ** 2 + rng.normal(0, 1.5)
        rows = [
            [min(100.0, learned[j] - loss * (1 - 0.4 ** (i - j))) for j in range(i + 1)]
            for i in range(tasks)
        ]
        single = [[value / (1 + 0.3 * i) for value in row] for i, row in enumerate(rows)]
        during = [
            Interim(i, 50, [*rows[i][:-1], rows[i][-1] - 6], single[i])
            for i in range(tasks if spec.phase == "confirm" else 0)
        ]
        return Scores(rows, single, images, during)


def _losses(spec, lengths):
    rng, length = generator(spec.key, "losses"), lengths[0]
    steps = range(length // 10, sum(lengths) + 1, length // 10)
    losses = {"task": [(at, rng.uniform(5, 7) / ((at - 1) % length + 1)) for at in steps]}
    if spec.method != "vanilla":
        losses["ewc"] = [(at, rng.uniform(0.05, 0.1)) for at in steps if at > length]
    return {name: curve for name, curve in losses.items() if curve}


def _held(spec):
    return math.log10(spec.setting.get("ewc.strength", 1)) / 6
