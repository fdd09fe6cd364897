"""What MLflow holds, and that it follows the store."""

import shutil

import numpy as np
import pytest
from PIL import Image

from sweep.mirror import sync
from sweep.mirror.backend import Backend
from sweep.mirror.follower import Follower
from sweep.report.findings import Findings
from sweep.report.folder import publish
from sweep.results.describe import train_command
from tests.sweep.mirror.checks import assert_mirrored, runs_of, series, small
from tests.sweep.report.factory import HOSTILE


def artifacts(store, run):
    return Backend(store.folder.parent).artifact_folder(run.info.artifact_uri)


def test_methods_are_parents_and_trials_their_children(out):
    verdicts = {("ewc", "search", 5, None): "diverged"}
    results = small(out / "s", labels=("vanilla", "ewc"), verdicts=verdicts).sweep(6, confirm=2)
    store, method = results.store, Findings(results).methods[1]
    sync(store)
    assert_mirrored(store)
    runs = runs_of(store)

    trial, run = method.search[0], runs["ewc/0 strength=1e3 norm_stats=shared"]
    wanted = {"protocol": "quick", "method": "ewc", "ewc.strength": "1e3", "norm_stats": "shared"}
    assert run.data.params == wanted
    assert run.data.metrics["intransigence"] == trial.means["validation"]["intransigence"]
    assert train_command(results, trial) in run.data.tags["mlflow.note.content"]
    rows = trial.runs[0].outcome.scores["validation"].accuracy
    assert series(store, run, "accuracy/task_0") == [(0, rows[0][0]), (1, rows[1][0])]
    assert series(store, run, "accuracy/task_1") == [(1, rows[1][1])]
    assert run.data.metrics["accuracy/average"] == pytest.approx(np.mean(rows[1]))

    (diverged,) = (run for name, run in runs.items() if name.startswith("ewc/5 "))
    assert (diverged.info.status, diverged.data.metrics) == ("FAILED", {})
    assert runs["vanilla/0 (confirmed on toy)"].data.tags["split"] == "test"

    parent = runs["ewc"]
    estimated = Findings(results).curve(method)
    assert series(store, parent, "curve/strength") == list(enumerate(estimated.strengths))
    assert estimated.strengths[::16] == [1, 1e3, 1e6]
    assert series(store, parent, "curve/log10_strength")[::16] == [(0, 0), (16, 3), (32, 6)]
    curve = [each.mean for each in estimated.figures["forgetting"]]
    assert series(store, parent, "curve/forgetting") == list(enumerate(curve))
    assert len(series(store, runs["vanilla"], "front/forgetting")) == 1
    assert parent.data.metrics["forgetting"] == method.pick.means["validation"]["forgetting"]
    with Image.open(artifacts(store, parent) / "curve.png") as image:
        assert image.format == "PNG"


def test_a_second_pass_writes_nothing(out):
    store = small(out / "s").sweep(2, confirm=1).store
    sync(store)
    before = (out / "mlflow.db").read_bytes()
    sync(store)
    assert (out / "mlflow.db").read_bytes() == before


def test_it_follows_a_sweep_that_grows_and_two_followers_take_turns(out):
    factory = small(out / "s")
    first, second = Follower(factory.store), Follower(factory.store)
    factory.launch(trials=5, confirm=1)
    for count, follower in enumerate([first, second, first, second], start=1):
        factory.search(up_to=count)
        follower.follow()
        assert_mirrored(factory.store)
    assert runs_of(factory.store)["ewc"].data.tags["progress"] == "4 of 5 trials"
    factory.search()
    factory.confirm()
    first.follow()
    assert_mirrored(factory.store)
    assert len(series(factory.store, runs_of(factory.store)["ewc"], "curve/forgetting")) == 33
    factory.sweep(trials=6, confirm=2)  # more seeds change the confirmed figures
    second.follow()
    assert_mirrored(factory.store)


def test_a_new_rung_renumbers_the_curve(out):
    factory = small(out / "s")
    factory.sweep(2, confirm=0)
    sync(factory.store)
    factory.train(factory.ask(factory.results.studies[0], 2, strength=0.1))
    sync(factory.store)
    assert_mirrored(factory.store)
    found = series(factory.store, runs_of(factory.store)["ewc"], "curve/strength")
    assert found[::16] == [(0, 0.1), (16, 10), (32, 1e3)]


def test_a_failed_run_that_later_succeeds_and_a_redone_method_stand_once(out):
    factory = small(out / "s", verdicts={("ewc", "search", 0, None): "failed"})
    factory.sweep(2, confirm=0)
    sync(factory.store)
    factory.verdicts.clear()
    factory.search()
    sync(factory.store)
    assert_mirrored(factory.store)
    factory.launch(trials=1, confirm=0, generation=1)
    factory.search()
    sync(factory.store)
    assert_mirrored(factory.store)
    assert len(runs_of(factory.store)) == 2


def test_a_new_sweep_of_a_deleted_ones_name_replaces_it(out):
    follower = Follower(small(out / "s").sweep(3, confirm=0).store)  # as of a UI left open
    follower.follow()
    shutil.rmtree(out / "s")
    store = small(out / "s", tasks=3).sweep(1, confirm=0).store
    follower.follow()
    assert_mirrored(store)


def test_the_latest_report_is_among_the_artifacts(out):
    store = small(out / "s").sweep(1, confirm=0).store
    follower = Follower(store)
    publish(store.folder / "report", [("index.html", b"first"), ("figures/old.png", b"")])
    follower.follow()
    publish(store.folder / "report", [("index.html", b"second"), ("figures/new.png", b"")])
    follower.follow()
    folder = artifacts(store, runs_of(store)["ewc"]) / "report"
    assert (folder / "index.html").read_bytes() == b"second"
    assert [path.name for path in (folder / "figures").iterdir()] == ["new.png"]


def test_any_name_will_do(tmp_path, empty_database):
    out = tmp_path / "my runs? 100%20 é#"
    out.mkdir()
    shutil.copy(empty_database, out)
    store = small(out / "it's <b> 50%", labels=HOSTILE[1:]).sweep(1, confirm=0).store
    sync(store)
    assert_mirrored(store)
    assert [path.name for path in tmp_path.iterdir()] == [out.name]
    assert len(list(out.glob("mlartifacts/*/*/artifacts/curve.png"))) == 2
