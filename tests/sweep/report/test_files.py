"""The files that people script against."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats

import sweep
from sweep.errors import SweepError
from sweep.report.findings import Findings
from sweep.report.folder import publish, published
from tests.sweep.report.factory import by_hand, margin_by_hand

FIGURES = ["forgetting", "intransigence", "final_accuracy", "single_head_accuracy", "confusion"]
PICTURES = ["accuracy", "task_accuracy", "matrix", "heads", "drift", "capacity", "units"]
PICTURES += ["losses", "strength", "hypervolume", "importance"]
TABLES = ["ranking", "verdicts", "differences", "confirmed", "optimism", "hypervolume", "fronts"]


@pytest.fixture
def report(ordinary):
    return ordinary.store.folder / "report"


@pytest.fixture
def ewc(ordinary):
    """The confirmation of ewc's recommended setting."""
    method = Findings(ordinary).methods[-1]
    return method.confirmed_pick("toy")


def test_the_files_of_a_report(report):
    stems = ["pareto", *(f"figures/{name}" for name in PICTURES)]
    wanted = {f"{stem}.{ending}" for stem in stems for ending in ("png", "pdf", "svg", "csv")}
    wanted |= {f"tables/{name}.{ending}" for name in TABLES for ending in ("md", "csv", "tex")}
    wanted |= {"index.html", "trials.parquet", "trials.csv", "runs.parquet"}
    wanted |= {"pareto-curves.csv", "figures/strength-curves.csv"}
    assert {str(path.relative_to(report)) for path in report.rglob("[!.]*.*")} == wanted


def test_figures_fill_a_papers_columns_and_are_fit_for_a_publisher(report):
    for path in report.rglob("*.png"):
        with Image.open(path) as image:
            assert image.width == 3.4 * 300 * (2 if path.stem == "pareto" else 1), path
        assert b"/Type3" not in path.with_suffix(".pdf").read_bytes(), path


def test_trials_have_the_promised_columns(ordinary, report):
    trials = pd.read_parquet(report / "trials.parquet")
    assert list(trials) == [
        *["method", "trial", "phase", "split", "state", "seeds", *FIGURES],
        *["on_front", "origin", "sequence", "norm_stats", "ewc.strength"],
    ]
    assert len(trials) == len(ordinary.trials())
    assert not trials.duplicated(["method", "trial", "phase"]).any()
    kinds = set(zip(trials["phase"], trials["split"], trials["seeds"], strict=True))
    assert kinds == {("search", "validation", 1), ("confirm", "test", 5)}
    broken = trials[trials["state"] != "complete"]
    assert broken[["trial", "state"]].values.tolist() == [[2, "diverged"], [5, "failed"]]
    assert broken[FIGURES].isna().all(axis=None)
    assert not broken["on_front"].any()
    pd.testing.assert_frame_equal(pd.read_csv(report / "trials.csv"), trials, check_dtype=False)
    pd.testing.assert_frame_equal(sweep.load_table(ordinary.store.folder), trials)


def test_on_front_holds_within_a_method_and_phase(report):
    trials = pd.read_parquet(report / "trials.parquet").query("state == 'complete'")
    assert not trials["on_front"].all()
    for _, group in trials.groupby(["method", "phase"]):
        points = group[["forgetting", "intransigence"]].to_numpy()
        beaten = [((points <= p).all(1) & (points < p).any(1)).any() for p in points]
        assert list(~group["on_front"]) == beaten


def test_runs_have_a_row_a_run_and_split_from_which_the_figures_follow(ordinary, report):
    runs = pd.read_parquet(report / "runs.parquet")
    wanted = sum(len(trial.seeds) * len(trial.samples) for trial in ordinary.trials())
    assert len(runs.drop_duplicates(["method", "trial", "phase", "split", "seed"])) == wanted
    assert len(runs) == wanted
    for run in runs.query("state == 'complete'").itertuples():
        assert [len(row) for row in run.accuracy] == [1, 2, 3]
        identity = run.reference_accuracy.mean() - run.intransigence - run.forgetting * 2 / 3
        assert run.final_accuracy == pytest.approx(identity)
    assert runs.query("state != 'complete'")["error"].notna().all()


def test_the_pareto_plot_holds_confirmed_intervals_and_no_broken_trial(ordinary, report, ewc):
    points = pd.read_csv(report / "pareto.csv")
    assert len(points) == len(ordinary.trials()) - 2
    (row,) = points.query(f"method == 'ewc' & split == 'test' & trial == {ewc.number}").itertuples()
    forgetting = by_hand(ordinary, ewc).forgetting
    wanted = forgetting.mean() + np.array([-1, 1]) * margin_by_hand(forgetting, 1500)
    assert (row.forgetting_low, row.forgetting_high) == pytest.approx(tuple(wanted))
    assert points.query("phase == 'search'")["forgetting_low"].isna().all()
    assert list(points.query("thesis_default")["strength"]) == [1e3, 1e3]


def test_figures_along_the_sequence_hold_the_runs_means(report, ewc):
    def numbers(name):
        return pd.read_csv(report / f"figures/{name}.csv").query("method == 'ewc'")

    outcomes = [run.outcome for run in ewc.runs.values()]
    scores = [outcome.scores["test"] for outcome in outcomes]
    first_at_end = np.mean([each.accuracy[2][0] for each in scores])
    (cell,) = numbers("matrix").query("after_task == 2 & task == 0")["accuracy"]
    (own,) = numbers("task_accuracy").query("tasks_learned == 3 & task == 0")["accuracy"]
    assert [cell, own] == pytest.approx([first_at_end] * 2)

    average = numbers("accuracy").set_index("tasks_learned")
    assert list(average.index) == [0.5, 1, 1.5, 2, 2.5, 3]
    halfway = [np.mean(each.during[1].accuracy) for each in scores]
    band = average.loc[1.5, ["accuracy_low", "accuracy_high"]]
    assert list(band) == pytest.approx(list(stats.ttest_1samp(halfway, 0).confidence_interval()))

    last = numbers("heads").query("tasks_learned == 3").set_index("scoring")["accuracy"]
    assert last["multi-head"] - last["single-head"] == pytest.approx(ewc.means["test"]["confusion"])

    drift = numbers("drift").set_index(["span", "tasks_learned"])["kl_drift"]
    assert drift["one_step", 2] == pytest.approx(np.mean([o.drift.one_step[0] for o in outcomes]))
    assert drift["two_step", 3] == pytest.approx(np.mean([o.drift.two_step[0] for o in outcomes]))

    (free,) = numbers("capacity").query("layer == 'dense2' & cut_off == 0.01")[:1].itertuples()
    wanted = np.mean([outcome.free_capacity["dense2"]["0.01"][0] for outcome in outcomes])
    assert (free.tasks_learned, free.free_capacity) == pytest.approx((1, wanted))

    units = numbers("units").sort_values("unit")
    assert list(units["class_1_activation"]) == pytest.approx(outcomes[0].units[0].class_means[1])


def test_a_new_report_removes_only_what_an_earlier_one_wrote(tmp_path):
    folder = tmp_path / "report"
    publish(folder, [("a.csv", b"1"), ("figures/b.csv", b"2")])
    (folder / "figures/mine.txt").write_text("keep")
    (tmp_path / "outside").write_text("keep")
    (folder / ".files.json").write_text(json.dumps(published(folder) | {"../outside": ""}))
    publish(folder, [("a.csv", b"3")])
    left = {path.name for path in tmp_path.rglob("[!.]*") if path.is_file()}
    assert left == {"a.csv", "mine.txt", "outside"}


def test_a_folder_that_cannot_be_written_is_a_clear_error(tmp_path):
    (tmp_path / "report").touch()
    with pytest.raises(SweepError, match="Can't write"):
        publish(tmp_path / "report", [("a.csv", b"1")])


@pytest.mark.slow
def test_a_report_needs_no_training_stack(ordinary):
    script = (
        "import sys, sweep, sweep.report.write, sweep.report.summary\n"
        "from sweep.report.findings import Findings\n"
        "from sweep.report.figures.catalogue import all_charts\n"
        "from sweep.report.page import page\n"
        "findings = Findings(sweep._load(sys.argv[1]))\n"
        "[*all_charts(findings)], page(findings, [], [])\n"
        "print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, ordinary.store.folder]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "ray", "mlflow"}.intersection(loaded)
