"""Nothing that a user wrote in MLflow is lost."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from sweep.errors import SweepError
from sweep.report.folder import publish
from sweep.store.folder import Store
from sweep.tracking import edits, sync
from sweep.tracking.backend import Backend
from sweep.tracking.edits import NOTE
from sweep.tracking.follower import Follower
from tests.commands import ROOT
from tests.sweep.tracking.checks import (
    all_runs,
    annotate,
    artifacts,
    assert_annotated,
    assert_logged,
    client_of,
    confirmation_of,
    result_of,
    runs_of,
    small,
)

pytestmark = pytest.mark.usefixtures("blank_figures")


@pytest.mark.parametrize(
    ("typed", "wanted"),
    [
        ("Old text.", "New."),
        ("Mine.\n\nOld text. More of mine.", "Mine.\n\nNew. More of mine."),
        ("Old, good text.", "Old, good text.\n\nNew."),
        ("x" * 7999, "x" * 7999),
    ],
    ids=["untouched", "added to", "edited", "full"],
)
def test_our_text_is_renewed_and_the_users_stays(typed, wanted):
    ours = {NOTE: "Old text.", "rank": "1", "state": "a", "phase": "a"}
    found = edits.merged({}, ours) | {NOTE: typed, "state": "mine", "own": "x"}
    del found["phase"]
    assert edits.merged(found, ours) == found
    tags = edits.merged(found, {NOTE: "New.", "state": "b", "phase": "a"})
    del tags[edits.WROTE]
    assert tags == {NOTE: wanted, "state": "mine", "own": "x"}


def test_edits_outlast_updates_a_replaced_run_and_a_crash_in_the_middle_of_it(out, monkeypatch):
    factory = small(out / "s")
    store, follower = factory.sweep(1, confirm=2).store, Follower(factory.store)
    publish(store.folder / "report", [("index.html", b"first")])
    follower.follow()
    client = client_of(store)
    parent, child = runs_of(store)["ewc"], confirmation_of(store)
    experiment = client.get_experiment_by_name("s")
    note = f"Why I ran this.\n\n{experiment.tags[NOTE]}"
    about = note.splitlines()[-1]
    client.set_experiment_tag(experiment.experiment_id, NOTE, note)
    annotate(store, parent, "baseline")
    annotate(store, child, "best")

    factory.sweep(1, confirm=3)
    publish(store.folder / "report", [("index.html", b"second")])
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", None)
        patch.setattr(Path, "hardlink_to", None)
        with pytest.raises(SweepError):
            follower.follow()
    assert len([run for run in all_runs(store) if run.info.run_name == "best"]) == 2
    follower.follow()
    sync(store)

    assert_logged(store)
    renewed = client.get_experiment_by_name("s").tags[NOTE]
    answer = result_of(store).data.tags[NOTE].splitlines()[0]
    assert note != renewed == f"Why I ran this.\n\n{answer}\n\n{about}"
    assert assert_annotated(store, "baseline").info.run_id == parent.info.run_id
    replaced = assert_annotated(store, "best")
    assert replaced.info.run_id != child.info.run_id
    assert replaced.data.tags[NOTE].startswith("Before best. Means over 3 seeds")
    assert replaced.data.tags[NOTE].count("sweep.train") == 1
    assert len(all_runs(store)) == 6  # four of ours, and the user's two


@pytest.mark.slow
def test_notes_on_results_that_are_removed_stay_without_those_results(out):
    factory = small(out / "s")
    sync(store := factory.sweep(2, confirm=0).store)
    annotate(store, runs_of(store)["ewc"], "redone")
    factory.launch(trials=1, confirm=0, generation=1)
    factory.search()
    sync(store)
    assert set(assert_annotated(store, "redone").data.metrics) == {"my score"}

    client_of(store).set_tag(runs_of(store)["ewc"].info.run_id, "own", "of a deleted sweep")
    shutil.rmtree(store.folder)
    sync(store := small(out / "s", tasks=3).sweep(1, confirm=0).store)
    assert_logged(store)
    kept = {run.info.run_name: run for run in all_runs(store) if "sweep.key" not in run.data.tags}
    assert set(kept) == {"redone", "under redone", "ewc (your notes on a removed result)"}
    assert kept["ewc (your notes on a removed result)"].data.tags["own"] == "of a deleted sweep"


@pytest.mark.parametrize("shared", [False, True], ids=["own database", "team's database"])
def test_an_experiment_keeps_the_name_that_the_user_gave_it(out, tmp_path, monkeypatch, shared):
    if shared:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{out / 'mlflow.db'}")
    factory = small((tmp_path if shared else out) / "s")
    follower = Follower(store := factory.sweep(1, confirm=0).store)
    follower.follow()
    client_of(store).rename_experiment(follower.experiment_id, "s (final)")
    factory.sweep(2, confirm=0)
    follower.follow()
    sync(store := Store(store.folder.rename(store.folder.with_name("t"))))
    names = {found.name for found in client_of(store).search_experiments()}
    assert names == {"Default", "s (final)"}
    assert len(runs_of(store, "s (final)")) == 3


def test_notes_follow_a_sweep_that_is_renamed_to_a_name_that_is_taken(out):
    sync(store := small(out / "s").sweep(1, confirm=0).store)
    client = client_of(store)
    client.create_experiment("taken", Backend(out).artifact_location("taken"))
    client.set_experiment_tag(client.get_experiment_by_name("s").experiment_id, NOTE, "Mine.")
    client.set_tag(runs_of(store)["ewc"].info.run_id, "own", "typed")
    sync(store := Store(store.folder.rename(out / "taken")))
    assert_logged(store)
    assert runs_of(store)["ewc"].data.tags["own"] == "typed"
    former = client.get_experiment_by_name("s")
    assert (former.lifecycle_stage, former.tags[NOTE]) == ("active", "Mine.")
    assert all_runs(store, "s") == []


def test_a_damaged_database_has_a_backup_with_the_notes(out):
    sync(store := small(out / "s").sweep(1, confirm=0).store)
    client_of(store).set_tag(runs_of(store)["ewc"].info.run_id, "own", "typed")
    (backend := Backend(out)).back_up()
    with backend.database.open("r+b") as file:
        file.seek(4096)
        file.write(bytes(backend.database.stat().st_size // 2))
    with pytest.raises(SweepError, match=r"copy mlflow\.backup\.db over it"):
        backend.back_up()
    shutil.copy(backend.backup, backend.database)
    sync(store)
    assert runs_of(store)["ewc"].data.tags["own"] == "typed"


@pytest.fixture
def released(out):
    """released.sql has the rows that version 0.1 wrote for this sweep."""
    store = Store(Path(shutil.copytree(ROOT / "tests/released/format-2", out / "format-2")))
    with closing(sqlite3.connect(out / "mlflow.db")) as database:
        database.executescript(Path(__file__).with_name("released.sql").read_text())
    return store


@pytest.mark.slow
def test_in_a_database_of_the_release_a_renamed_sweep_is_found_with_its_notes(released):
    client_of(released).set_tag(runs_of(released)["class-separation"].info.run_id, "own", "typed")
    sync(store := Store(released.folder.rename(released.folder.with_name("new"))))
    assert_logged(store)
    assert runs_of(store)["class-separation"].data.tags["own"] == "typed"
    assert {found.name for found in client_of(store).search_experiments()} == {"Default", "new"}


@pytest.mark.slow
def test_in_a_database_of_the_release_only_the_notes_on_a_deleted_sweep_stay(released):
    client_of(released).set_tag(runs_of(released)["class-separation"].info.run_id, "own", "typed")
    shutil.rmtree(released.folder)
    sync(store := small(released.folder).sweep(1, confirm=0).store)
    (kept,) = (run for run in all_runs(store) if "sweep.key" not in run.data.tags)
    assert kept.info.run_name == "class-separation (your notes on a removed result)"
    assert (kept.data.tags["own"], kept.data.metrics) == ("typed", {})
    assert NOTE not in kept.data.tags


@pytest.mark.slow
def test_a_database_of_the_release_loses_its_false_series_and_nothing_else(released):
    store = released
    client, old = client_of(store), runs_of(store)
    assert "front/forgetting" in old["class-separation"].data.metrics
    (artifacts(store, old["ewc per-task"]) / "report").mkdir(parents=True)
    (artifacts(store, old["ewc per-task"]) / "report/pareto.png").touch()
    annotate(store, old["ewc per-task"], "mine")
    edited = old["class-separation"].data.tags[NOTE].replace("seq=digits-2", "seq=my-own")
    client.set_tag(old["class-separation"].info.run_id, NOTE, edited)
    experiment = client.get_experiment_by_name("format-2")
    client.set_experiment_tag(experiment.experiment_id, NOTE, f"{experiment.tags[NOTE]} Mine.")
    client.rename_experiment(experiment.experiment_id, "my name")

    sync(store)
    assert client.get_experiment_by_name("format-2") is None
    client.rename_experiment(experiment.experiment_id, "format-2")
    assert_logged(store)
    tags = client.get_experiment_by_name("format-2").tags
    assert tags[NOTE].startswith("Mine.\n\n")
    assert tags[NOTE].count("digits-2 under") == 1
    assert "LINE" not in tags["mlflow.sharedViewState.sweep"]
    assert "ranks first" in result_of(store).data.tags[NOTE]
    assert not (artifacts(store, assert_annotated(store, "mine")) / "report/pareto.png").exists()
    for name, run in runs_of(store).items():
        assert not [key for key in run.data.metrics if key.startswith(("front/", "curve/"))]
        note = run.data.tags.get(NOTE, "")
        assert "`front/`" not in note
        assert note.count("sweep.train") == (name != "diverging") + (name == "class-separation")
        assert note.count(" split.") <= 1
    assert "seq=my-own" in runs_of(store)["class-separation"].data.tags[NOTE]
