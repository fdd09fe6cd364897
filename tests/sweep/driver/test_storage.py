"""Disks that fill up, files that are cut short, folders that move, and an MLflow that fails."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

from sweep.results.trials import Results
from tests.mlflow_view import mlflow_client, mlflow_runs

pytestmark = pytest.mark.faults


def finished(scene):
    return [trial for trial in Results.load(scene.store).trials() if trial.state == "complete"]


def cut_short(path):
    path.write_bytes(path.read_bytes()[:100])


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting a small disk needs root")
def test_a_full_disk_ends_in_a_message_and_the_same_command_resumes(scene):
    scene.out.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=96m", "small", scene.out], check=True)
    try:
        launch = scene.start_and_hold()
        with suppress(OSError), (scene.out / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))
        scene.release()
        stderr = launch.finish(status=1).stderr
        assert "No space left on device. Finished trials are kept" in stderr
        assert "Traceback" not in stderr
        assert len(finished(scene)) >= 2
        (scene.out / "filler").unlink()
        scene.start().finish()
        scene.assert_whole()
    finally:
        subprocess.run(["umount", "--lazy", scene.out], check=True)


def test_files_cut_short_cost_only_their_runs_even_in_a_moved_folder(scene):
    launch = scene.start_and_hold(strength=1)
    launch.until(lambda: (scene.out / "mlflow.db").exists(), "MLflow's database")
    launch.process.terminate()
    launch.finish(status=130)
    scene.release()
    scene.out = shutil.move(scene.out, scene.cwd / "moved here")
    (checkpoint,) = scene.checkpoints()
    record = scene.store.folder / "runs" / f"{finished(scene)[1].runs[0].id}.json"
    cut_short(checkpoint)
    cut_short(record)

    stderr = scene.start().finish().stderr
    assert stderr.count(f"{checkpoint} is incomplete") == 1
    assert stderr.count(f"{record} is incomplete") == 1
    assert [len(scene.tasks_of(strength)) for strength in (0.01, 0.1, 1)] == [5, 10, 9]
    scene.assert_whole()


def test_training_goes_on_while_mlflow_is_locked_and_a_deleted_experiment_is_rebuilt(scene):
    launch = scene.start_and_hold(strength=0.1)
    launch.until(lambda: (scene.out / "mlflow.db").exists(), "MLflow's database")
    launch.until(lambda: mlflow_runs(scene.store.folder)[1], "a trial in MLflow")
    with closing(sqlite3.connect(scene.out / "mlflow.db", timeout=60)) as database:
        database.execute("BEGIN EXCLUSIVE")
        (scene.cwd / "hold-100-3").touch()
        (scene.cwd / "hold-0.1-3").unlink()
        launch.until(lambda: len(finished(scene)) == 4, "three more trials")
    launch.until(lambda: len(mlflow_runs(scene.store.folder)[1]) == 4, "MLflow to catch up")
    client = mlflow_client(scene.out)
    client.delete_experiment(client.get_experiment_by_name("s").experiment_id)
    scene.release()
    launch.finish()
    scene.assert_whole()


def test_a_sweep_finishes_with_its_mlflow_server_down_and_export_catches_up(scene):
    scene.env["MLFLOW_TRACKING_URI"] = "http://127.0.0.1:9"
    stderr = scene.start().finish().stderr
    assert "Can't write to MLflow at http://127.0.0.1:9" in stderr
    assert "sweep.export" in stderr
    scene.run("export")
    scene.assert_whole()
