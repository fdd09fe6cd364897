"""Processes that are killed, interrupted or started twice."""

import os
import random
import signal
import time
from pathlib import Path

import psutil
import pytest

from sweep.results.trials import Results
from sweep.store.lock import driver_pid
from tests.commands import Command, wait_for
from tests.mlflow_view import mlflow_runs
from tests.sweep.driver.scene import TROUBLED, Scene
from tests.sweep.in_process import plan

pytestmark = pytest.mark.faults


def test_a_killed_workers_run_goes_on_elsewhere_from_its_checkpoint(scene):
    launch = scene.start_and_hold(strength=1, task=3)
    victim, *_ = scene.journal()[-1]
    psutil.Process(victim).kill()
    scene.release()
    assert launch.finish().stderr == ""
    assert scene.tasks_of(1) == [0, 1, 2, 3, 3, 4]
    assert scene.journal()[-1][0] != victim
    scene.assert_whole()


def test_the_same_command_resumes_after_sigkill_at_random_moments(scene):
    scene.keys["trials"] = 9
    moments = random.Random(0)
    for whole_launch in (False, True, False):
        launch, goal = scene.start(), len(scene.journal()) + moments.randint(3, 9)
        launch.until(lambda goal=goal: len(scene.journal()) >= goal, "some tasks")
        time.sleep(moments.uniform(0, 0.2))
        driver = psutil.Process(driver_pid(scene.store))
        job_folder = Path(driver.cmdline()[3]).parent
        driver.kill()
        if whole_launch:
            launch.process.kill()
        launch.process.wait(60)
        wait_for(lambda launch=launch: not launch.descendants(), "every process to end", 60)
        if not whole_launch:
            assert "Run the same command to resume" in launch.finish(status=1).stderr
            assert not job_folder.exists()
    scene.start().finish()
    assert len(scene.journal()) <= 9 * 5 + 3  # each kill cost one task at most
    scene.assert_whole(trials=9)


def test_ctrl_c_sigterm_and_stop_each_end_it_cleanly(scene):
    def ctrl_c(launch):
        os.killpg(launch.process.pid, signal.SIGINT)

    def sigterm(launch):
        launch.process.terminate()

    def stop(launch):
        assert "Stopped s." in scene.run("stop").stdout

    for strength, end in ((0.1, ctrl_c), (1, sigterm), (10, stop)):
        launch = scene.start_and_hold(strength)
        launch.until(lambda: (scene.out / "mlflow.db").exists(), "MLflow's database")
        end(launch)
        assert launch.process.wait(10) == 130
        wait_for(lambda launch=launch: not launch.descendants(), "every process to end", 2)
        assert "To resume:\n  python -m sweep.launch seq=digits-2" in launch.stdout
        assert "Traceback" not in launch.stderr
        parents, children = mlflow_runs(scene.store.folder)
        assert "RUNNING" not in {run.info.status for run in [*parents.values(), *children]}
        scene.release()
    assert "unfinished, 3 of 6 trials" in scene.run("status").stdout
    scene.start().finish()
    assert [scene.tasks_of(strength) for strength in (0.1, 1, 10)] == [[0, 1, 2, 3, 3, 4]] * 3
    scene.assert_whole()


def test_a_raising_method_is_shown_once_and_stops_while_the_others_finish(scene):
    methods = ",".join(f"{TROUBLED}:{name}" for name in ("Broken", "Exiting", "Unstable"))
    scene.keys |= {"methods": methods, "trials": 8}
    stderr = scene.start().finish(status=1).stderr
    assert stderr.count("Traceback") == 2
    assert stderr.count("ZeroDivisionError: a slip") == stderr.count("SystemExit: no config") == 1
    assert "memory" not in stderr
    assert "broken failed at each of its first 3 settings" in stderr
    states = {"broken": [], "exiting": [], "unstable": []}
    for trial in Results.load(scene.store).trials():
        states[trial.study.label].append(trial.state)
    assert states["broken"] == states["exiting"] == ["failed"] * 3
    assert states["unstable"][:5] == ["complete"] * 4 + ["diverged"]
    assert len(states["unstable"]) == 8
    assert set(states["unstable"]) == {"complete", "diverged"}
    assert (scene.store.folder / "report/pareto.png").exists()


def test_two_sweeps_share_a_new_out_and_a_second_launch_of_one_is_refused(scene):
    other = Scene(scene.cwd, name="other")
    other.env = {}
    with other.start() as beside:
        launch = scene.start_and_hold()
        assert "'s' is already running" in scene.start().finish(status=2).stderr
        scene.release()
        assert launch.finish().stderr == beside.finish().stderr == ""
    scene.assert_whole()
    other.assert_whole()


def test_a_closed_pipe_does_not_end_the_sweep(scene):
    piped = ("bash", "-c", 'set -o pipefail; "$@" | head -n 1', "bash")
    warning = "The output was closed, but the sweep continues"
    # Held, because a sweep that ends with its first line of progress has nothing to warn of.
    launch = scene.start_and_hold(prefix=piped)
    launch.until(lambda: warning in launch.stderr, "the warning")
    scene.release()
    assert launch.finish().stderr.count(warning) == 1
    scene.assert_whole()
    assert (scene.store.folder / "report/index.html").exists()


def test_time_budget_ends_it_with_what_is_finished(scene):
    scene.keys["time_budget"] = "1s"
    launch = scene.start().finish()
    assert "time_budget is used up" in launch.stderr
    assert "The sweep is unfinished. To resume:" in launch.stdout


def test_a_failing_reference_ends_the_sweep_with_its_cause(scene):
    scene.keys["protocol.network"] = f"{TROUBLED}:failing_network"
    stderr = scene.start().finish(status=1, seconds=200).stderr
    assert "Error: The reference failed on seed 0" in stderr
    assert "ValueError: a slip in the network" in stderr


def test_a_hanging_method_is_named_and_a_checkpoint_that_does_not_load_is_dropped(scene):
    scene.keys |= {"methods": f"{TROUBLED}:Unloadable", "trials": 2, "ladder": 2}
    (scene.cwd / "job.json").write_text(plan(*scene.arguments()).model_dump_json())
    (scene.cwd / "hold-100-3").touch()
    with Command("tests.sweep.driver.impatient", scene.cwd / "job.json", env=scene.env) as driver:
        driver.until(lambda: "may be hanging" in driver.stderr, "the warning")
        assert "in before_task" in driver.stderr
        psutil.Process(scene.journal()[-1][0]).terminate()  # as when its node shuts down
        scene.release()
        assert "failed when it was resumed from its checkpoint" in driver.finish().stderr
    assert scene.tasks_of(100) == [0, 1, 2, 3, 0, 1, 2, 3, 4]
    assert [trial.state for trial in Results.load(scene.store).trials()] == ["complete"] * 2
