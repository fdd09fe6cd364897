"""What is recommended, the hypervolume, and what the report admits."""

import numpy as np
import pytest

from clmodels.outcome import Scores
from sweep.report import notes, tables
from sweep.report.findings import Findings
from sweep.report.hypervolume import volumes, worst_point
from sweep.report.importance import importances
from sweep.report.ranking import rankings
from sweep.results.trials import Results
from tests.sweep.in_process import launch
from tests.sweep.report.factory import Factory, by_hand


def test_the_pick_is_the_best_on_validation_whatever_the_test_images(tmp_path):
    sweeps = [Factory(tmp_path / str(n), test_images=n).sweep() for n in range(3)]
    picks = [[method.pick.name for method in Findings(results).methods] for results in sweeps]
    assert picks[0] == picks[1] == picks[2]
    assert len({notes.headline(rankings(Findings(results))[0]) for results in sweeps}) > 1
    for method in Findings(sweeps[0]).methods:
        finals = [by_hand(sweeps[0], trial, "validation").final[0] for trial in method.search]
        assert method.pick.number == np.argmax(finals)


def test_a_limit_on_forgetting_changes_the_pick(ordinary):
    free = Findings(ordinary).methods[-1]
    seen = {trial.number: by_hand(ordinary, trial, "validation") for trial in free.search}
    limit = seen[free.pick.number].forgetting[0] - 0.01
    allowed = [number for number in seen if seen[number].forgetting[0] <= limit]
    findings = Findings(ordinary, limit)
    assert findings.methods[-1].pick.number == max(allowed, key=lambda n: seen[n].final[0])
    statuses = {row["method"]: row["status"] for row in tables.ranking(findings).rows}
    assert statuses["vanilla"] == "no trial within the limit"


def test_hypervolume_is_the_dominated_area_from_one_point(ordinary):
    findings = Findings(ordinary)
    point = worst_point(findings)
    trial = findings.methods[0].pick
    reference = ordinary.runs[trial.runs[0].spec.reference.key].outcome.scores["validation"]
    above_chance = np.mean(reference.accuracy[-1]) - 50
    assert point == pytest.approx({"forgetting": above_chance, "intransigence": above_chance})
    for method in findings.methods:
        points = sorted([t.means["validation"][name] for name in point] for t in method.complete)
        area, top = 0, above_chance
        for x, y in points:
            area += (above_chance - x) * max(0, top - y)
            top = min(top, y)
        history = volumes(method, point)
        assert history[-1] == pytest.approx(area)
        assert history == sorted(history)
        assert len(history) == len(method.search)


class Guessing(Factory):
    def _scores(self, spec, label, split, tasks):
        if spec.study is None or label != "guess":
            return super()._scores(spec, label, split, tasks)
        rows = [[50.0] * (i + 1) for i in range(tasks)]
        return Scores(rows, [[50 / len(row)] * len(row) for row in rows], [200] * tasks)


@pytest.mark.parametrize(
    "objectives",
    [
        ("forgetting", "intransigence"),
        ("forgetting", "final_accuracy"),
        ("single_head_accuracy", "stored_bytes"),
    ],
)
def test_a_model_that_learns_nothing_gains_no_hypervolume(tmp_path, objectives):
    factory = Guessing(tmp_path / "s", labels=("ewc", "guess"), objectives=objectives)
    learner, guesser = tables.hypervolume(Findings(factory.sweep(2, confirm=0))).rows
    assert guesser["method"] == "guess"
    assert guesser["hypervolume"] == pytest.approx(0, abs=1e-6)
    assert learner["hypervolume"] > 1


@pytest.mark.parametrize(
    ("shared", "tune_tasks", "labels"), [(False, 3, 6), (True, 3, 3), (True, 2, 2)]
)
def test_single_head_chance_counts_a_shared_label_once(tmp_path, shared, tune_tasks, labels):
    for name, classes in {"a": (0, 1), "b": (0, 1), "c": (1, 2)}.items():
        images = np.random.default_rng(ord(name)).integers(0, 255, (80, 8, 8), np.uint8)
        np.savez(tmp_path / name, images=images, labels=np.tile(classes, 40))
    tasks = "[{source: a.npz}, {source: b.npz}, {source: c.npz}]"
    (tmp_path / "own.yaml").write_text(
        f"shared_labels: {shared}\ntrain_images: all\ntasks: {tasks}"
    )
    keys = [f"seq={tmp_path}/own.yaml", f"out={tmp_path}", f"tune_tasks={tune_tasks}"]
    keys += ["objectives=single_head_accuracy,confusion", "methods=vanilla", "confirm=0"]
    findings = Findings(launch(*keys, "repeats=0", "reference=true").results)
    (reference,) = findings.references(findings.methods[0].pick, "validation").values()
    confusion = np.mean(reference.accuracy[-1]) - 100 / labels
    wanted = {"single_head_accuracy": 100 / labels, "confusion": confusion}
    assert worst_point(findings) == pytest.approx(wanted)


def test_no_hypervolume_where_learning_nothing_would_win(tmp_path):
    factory = Factory(tmp_path / "s", objectives=("forgetting", "confusion"))
    assert worst_point(Findings(factory.sweep(2, confirm=0))) is None


def test_importance_finds_the_option_that_matters(tmp_path):
    findings = Findings(Factory(tmp_path / "s", labels=("ewc",)).sweep(60, confirm=0))
    # The made-up intransigence depends on the strength alone.
    shares = importances(findings, findings.methods[0])["intransigence"]
    assert shares["ewc.strength"] > 0.8
    assert sum(shares.values()) == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "said", "unsaid"),
    [
        ({}, ["exploratory", "future tasks"], []),
        ({"protocol": "thesis"}, ["future tasks"], ["exploratory"]),
        ({"tune_tasks": 2}, ["tuned only on the first 2 tasks of toy"], ["future tasks"]),
        ({"confirm_on": ("other",)}, ["for other were tuned only on toy"], ["future tasks"]),
    ],
)
def test_caveats(tmp_path, options, said, unsaid):
    text = " ".join(notes.caveats(Findings(Factory(tmp_path / "s", **options).sweep(2, 2))))
    assert [phrase for phrase in said + unsaid if phrase in text] == said


@pytest.mark.parametrize("moved", ["ewc", None])
def test_runs_from_different_devices_are_announced(tmp_path, moved):
    results = Factory(tmp_path / "s", labels=("vanilla", "ewc")).sweep(trials=2, confirm=0)
    assert "devices" not in " ".join(notes.caveats(Findings(results)))
    run = next(run for run in results.runs.values() if run.spec.method == moved)
    environment = {"device": "cuda", "hardware": "NVIDIA L4"}
    results.save(run.replace(environment=environment, created=0, token="gpu"))
    said = "different devices: 1 run on cuda (NVIDIA L4) and 3 runs on the CPU."
    assert said in notes.caveats(Findings(results))[0]


def test_an_unfinished_search_says_so(tmp_path):
    factory = Factory(tmp_path / "s")
    factory.launch(trials=7)
    factory.search(up_to=2)
    assert "5 of 15 trials" in " ".join(notes.caveats(Findings(Results.load(factory.store))))


def test_the_scoring_gives_seeds_and_images(ordinary):
    text = notes.scoring(Findings(ordinary))
    assert "5 fresh seeds on 1,500 test images" in text
    assert "over seeds and test images" in text


def test_a_pick_at_the_edge_of_a_range_that_was_varied_is_noted(tmp_path):
    tried = {"low": (1.0, 1.1), "middle": (1e3, 1.1e3), "fixed": (1.0,)}
    factory = Factory(tmp_path / "s", labels=tuple(tried))
    factory.launch(trials=2, confirm=0)
    for study in factory.results.studies:
        for number, strength in enumerate(tried[study.label]):
            factory.train(factory.ask(study, number, strength))
    low, middle, fixed = map(notes.troubles, Findings(factory.results).methods)
    assert "ewc.strength is near the low end" in low[0]
    assert middle == fixed == []
