"""MLflow is down, locked, damaged or moved. The store is the truth, and MLflow catches up."""

import shutil
import socket
import sqlite3
import sys
from contextlib import closing

import psutil
import pytest

from sweep.errors import SweepError
from sweep.report.folder import publish
from sweep.store.folder import Store
from sweep.tracking import following, sync, view
from sweep.tracking.backend import Backend
from sweep.tracking.follower import Follower
from tests.commands import is_alive, wait_for
from tests.sweep.tracking.checks import assert_logged, client_of, runs_of, small


@pytest.mark.usefixtures("blank_figures")
def test_a_deleted_experiment_run_or_view_comes_back(out):
    factory = small(out / "s")
    store, follower = factory.sweep(1, confirm=0).store, Follower(factory.store)
    follower.follow()
    client = client_of(store)
    client.delete_experiment(client.get_experiment_by_name("s").experiment_id)
    factory.sweep(2, confirm=0)
    follower.follow()
    assert_logged(store)
    client.delete_run(runs_of(store)["ewc"].info.run_id)
    client.delete_experiment_tag(follower.experiment_id, view.TAG)
    sync(store)
    assert_logged(store)
    assert view.TAG in client.get_experiment_by_name("s").tags
    # Restoring an experiment restores the deleted run too, beside its successor.
    client.delete_experiment(client.get_experiment_by_name("s").experiment_id)
    sync(store)
    assert_logged(store)


@pytest.mark.parametrize("call", ["log_batch", "set_terminated"])
@pytest.mark.usefixtures("blank_figures")
def test_a_run_that_was_cut_short_is_finished_and_not_doubled(out, monkeypatch, call):
    store = small(out / "s").sweep(2, confirm=0).store
    kind = type(client_of(store))
    real, calls = getattr(kind, call), []

    def fail_on_the_third(*arguments, **keywords):
        calls.append(1)
        if len(calls) == 3:  # after the sweep's run and the method's
            raise OSError("No space left on device")
        return real(*arguments, **keywords)

    monkeypatch.setattr(kind, call, fail_on_the_third)
    follower = Follower(store)
    with pytest.raises(SweepError, match="No space left"):
        follower.follow()
    (cut,) = (run for run in runs_of(store).values() if run.info.status == "RUNNING")
    follower.follow()
    assert_logged(store)
    assert len(client_of(store).get_metric_history(cut.info.run_id, "forgetting")) == 1


@pytest.mark.slow
def test_a_locked_database_is_named_and_caught_up_with(out):
    factory = small(out / "s")
    follower = Follower(factory.sweep(1, confirm=0).store)
    follower.follow()
    factory.sweep(2, confirm=0)
    with closing(sqlite3.connect(out / "mlflow.db")) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        with pytest.raises(SweepError, match=r"mlflow\.db.*locked"):
            follower.follow()
    follower.follow()
    assert_logged(factory.store)


@pytest.mark.slow
def test_a_damaged_database_is_named_and_once_deleted_is_rebuilt(out):
    store = small(out / "s").sweep(2, confirm=0).store
    (out / "mlflow.db").write_bytes(b"no database" * 100)
    with pytest.raises(SweepError, match="delete it to have it rebuilt"):
        sync(store)
    (out / "mlflow.db").unlink()
    sync(store)
    assert_logged(store)


@pytest.mark.usefixtures("blank_figures")
def test_a_launch_leaves_mlflow_alone_only_while_neither_side_has_changed(out):
    factory, backend = small(out / "s"), Backend(out)
    store, page = factory.sweep(1, confirm=0).store, [("index.html", b"")]
    changes = {
        "the first report": lambda: publish(store.folder / "report", page, "old"),
        "a new report": lambda: publish(store.folder / "report", page, "new"),
        "a run": lambda: factory.sweep(2, confirm=0),
        "an edit": lambda: client_of(store).delete_run(runs_of(store)["ewc"].info.run_id),
        "lost files": lambda: shutil.rmtree(backend.artifacts),
    }
    for name, change in changes.items():
        change()
        assert not backend.is_caught_up(store), name
        sync(store)
        assert backend.is_caught_up(store), name


def test_a_server_that_is_down_only_warns_and_shows_no_password(tmp_path, monkeypatch, caplog):
    factory = small(tmp_path / "s")
    with socket.socket() as closed:  # bound and not listening, so it refuses
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@{address}")
        with following(factory.store):
            factory.sweep(1, confirm=0)
    assert f"Can't write to MLflow at http://{address}" in caplog.text
    assert "sweep.export" in caplog.text
    assert "secret" not in caplog.text
    assert not (tmp_path / "mlflow.db").exists()


@pytest.mark.slow
def test_two_sweeps_at_once_on_a_new_folder_are_logged_as_they_run(tmp_path, caplog):
    first, second = small(tmp_path / "runs/first"), small(tmp_path / "runs/second")
    with following(first.store), following(second.store):
        first.sweep(1, confirm=0)
        wait_for((tmp_path / "runs/mlflow.db").exists, "the database")
        wait_for(lambda: len(runs_of(first.store)) == 2, "the first trial")
        first.sweep(2, confirm=0)
        second.sweep(3, confirm=0)
    assert caplog.text == ""
    assert_logged(first.store)
    assert_logged(second.store)


@pytest.mark.slow
def test_an_interrupt_leaves_no_process_and_no_run_running(out):
    store = small(out / "s").sweep(200, confirm=0).store
    others = set(psutil.Process().children())
    with pytest.raises(KeyboardInterrupt), following(store):  # noqa: PT012
        (child,) = set(psutil.Process().children()) - others
        wait_for(lambda: len(runs_of(store)) > 2, "some runs")
        raise KeyboardInterrupt
    assert not is_alive(child)
    statuses = [run.info.status for run in runs_of(store).values()]
    assert len(statuses) < 201
    assert "RUNNING" not in statuses


def test_the_follower_ends_with_a_killed_launch(out):
    store = small(out / "s").store
    script = (
        "import pathlib, sys, time, sweep.tracking, sweep.store.folder as folder\n"
        "with sweep.tracking.following(folder.Store(pathlib.Path(sys.argv[1]))): time.sleep(600)"
    )
    launch = psutil.Popen([sys.executable, "-c", script, store.folder])
    try:
        (child,) = wait_for(launch.children, "the follower")
    finally:
        launch.kill()
        launch.wait()
    wait_for(lambda: not is_alive(child), "the follower to end", seconds=60)


def test_a_copied_folder_goes_its_own_way_and_names_no_old_path(out, tmp_path):
    original = small(out / "s").sweep(5, confirm=0).store
    sync(original)
    shutil.copytree(out, tmp_path / "copy")
    assert str(out).encode() not in (tmp_path / "copy/mlflow.db").read_bytes()
    copy = small(tmp_path / "copy/s").sweep(5, confirm=2).store
    sync(copy)
    assert_logged(copy)
    assert_logged(original)
    uri = runs_of(copy)["ewc"].info.artifact_uri
    figures = [Backend(o).artifact_folder(uri) / "curve.png" for o in (out, tmp_path / "copy")]
    assert figures[0].read_bytes() != figures[1].read_bytes()


@pytest.mark.usefixtures("blank_figures")
def test_a_teams_database_keeps_two_sweeps_of_one_name(out, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{out / 'mlflow.db'}")
    ours = small(tmp_path / "ours/s").sweep(1, confirm=0).store
    theirs = small(tmp_path / "theirs/s", labels=("l2",)).sweep(1, confirm=0).store
    for store in (ours, theirs, Store(ours.folder)):
        sync(store)
    assert {name.partition(" ")[0] for name in runs_of(ours)} == {"ewc", "ewc/0", "l2", "l2/0"}
    assert not (tmp_path / "ours/mlflow.db").exists()


def listed(store):
    """The experiments that MLflow shows, with the number of methods and trials in each."""
    client = client_of(store)
    return {
        found.name: len(runs_of(store, found.name))
        for found in client.search_experiments()
        if found.name != "Default"
    }


@pytest.mark.parametrize("shared", [False, True], ids=["own database", "team's database"])
@pytest.mark.usefixtures("blank_figures")
def test_a_renamed_sweep_is_listed_once_and_a_copied_one_twice(out, tmp_path, monkeypatch, shared):
    folder = out
    if shared:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{out / 'mlflow.db'}")
        folder = tmp_path / "laptop"
    store = small(folder / "first").sweep(1, confirm=0).store
    sync(store)
    client_of(store).set_tag(runs_of(store)["ewc"].info.run_id, "note", "typed by hand")
    if shared:
        (folder := tmp_path / "elsewhere").mkdir()
    store = Store(store.folder.rename(folder / "second"))
    sync(store)
    assert listed(store) == {"second": 2}
    assert runs_of(store)["ewc"].data.tags["note"] == "typed by hand"

    sync(Store(shutil.copytree(store.folder, folder / "copy")))
    assert listed(store) == {"second": 2, "copy": 2}


@pytest.mark.usefixtures("blank_figures")
def test_a_sweep_that_takes_a_deleted_ones_name_is_listed_once(out):
    for name, trials in {"exp": 1, "exp2": 2}.items():
        sync(small(out / name).sweep(trials, confirm=0).store)
    shutil.rmtree(out / "exp")
    store = Store((out / "exp2").rename(out / "exp"))
    sync(store)
    assert listed(store) == {"exp": 3}
    assert_logged(store)
