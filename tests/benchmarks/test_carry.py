"""A sweep trained elsewhere, from lists of runs, against the same sweep on an ordinary worker."""

import shutil
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest

from benchmarks import carry, runs
from clmodels import InputError
from sweep.results.trials import Results
from sweep.store.folder import Store
from sweep.worker.training import Worker
from tests.benchmarks.bare import BARE
from tests.commands import TINY, Command
from tests.sweep.in_process import launch
from tests.sweep.own_files import write_method

pytestmark = pytest.mark.slow

KEYS = [*TINY, "protocol.steps=3", "protocol.filters=4", "device=cpu"]
KEYS.remove("protocol.steps=8")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # so that the path is put back afterwards


def comparable(results):
    varying = {"created", "token", "worker_seconds", "resumed_tasks", "outcome"}
    return {
        key: (run.model_dump(exclude=varying), run.outcome and replace(run.outcome, seconds=0))
        for key, run in results.runs.items()
    }


def test_the_round_trip_gives_an_ordinary_workers_records(tmp_path):
    keys = [*KEYS, f"methods=ewc,{write_method(tmp_path)}+lwf", "trials=2", "ladder=2"]
    keys += ["confirm=1", "confirm_points=1", "tune_tasks=2"]
    keys += ["norm_stats=per-task", "learning_rate=0.01"]
    expected = launch(*keys, "out=ordinary", trainer=Worker).results

    for number in count():
        store, missing = carry.carry_out(tmp_path / "list", keys)
        if not missing:
            break
        moved = shutil.move(tmp_path / "list", tmp_path / f"elsewhere {number}")
        if number == 0:
            out = Command("benchmarks.runs", moved, "--device", "cpu", env=BARE).finish().stdout
            assert out.endswith(f"{missing} done, 0 failed, 0 left.\n")
        else:
            assert runs.main([str(moved), "--device", "cpu"]) == 0
        assert carry.carry_in(moved, store.folder) == missing
        assert carry.carry_in(moved, store.folder) == 0

    assert number >= 2  # the confirmation follows the search
    assert comparable(Results.load(store)) == comparable(expected)
    assert launch(*keys).trained == []


def test_a_deadline_loses_no_task_and_changes_no_result(tmp_path, monkeypatch, capsys):
    keys = [*KEYS, "methods=vanilla", "seeds=1", "confirm=0"]
    expected = launch(*keys, "out=ordinary", trainer=Worker).results
    store, missing = carry.carry_out(tmp_path / "list", keys)
    ticks = count()
    clocks = SimpleNamespace(time=lambda: next(ticks), perf_counter=runs.time.perf_counter)
    monkeypatch.setattr(runs, "time", clocks)

    runs.main(["list", "--seconds", "3", "--device", "cpu"])  # two tasks
    assert capsys.readouterr().out == f"0 done, 0 failed, {missing} left.\n"
    runs.main(["list", "--device", "cpu"])
    cut = next((tmp_path / "list/store/runs").iterdir())
    resumed = [run.resumed_tasks for run in Results.load(Store(cut.parents[1])).runs.values()]
    assert sorted(resumed) == [0, 2]
    cut.write_bytes(cut.read_bytes()[:50])
    capsys.readouterr()
    runs.main(["list", "--device", "cpu"])
    assert capsys.readouterr().out.count("complete") == 1

    assert carry.carry_in(tmp_path / "list", store.folder) == missing
    assert comparable(Results.load(store)) == comparable(expected)


def test_a_failed_run_is_recorded_and_tried_again(tmp_path, monkeypatch):
    store, _ = carry.carry_out(
        tmp_path / "list", [*KEYS, "methods=vanilla", "seeds=1", "confirm=0"]
    )
    with monkeypatch.context() as patch:
        patch.setattr(runs, "make_method", lambda *_: 1 / 0)
        assert runs.main(["list", "--device", "cpu"]) == 1
    carry.carry_in(tmp_path / "list", store.folder)
    [trial] = Results.load(store).trials()
    assert "ZeroDivisionError" in trial.runs[0].error
    assert runs.main(["list", "--device", "cpu"]) == 0
    assert carry.carry_in(tmp_path / "list", store.folder) == 1
    assert [trial.state for trial in Results.load(store).trials()] == ["complete"]


def test_records_go_only_into_their_own_sweep(tmp_path):
    keys = [*KEYS, "methods=vanilla", "confirm=0"]
    carry.carry_out(tmp_path / "list", keys)
    other = launch(*keys, "seeds=2", "name=other").results.store
    with pytest.raises(InputError, match="seeds was 2 and is now auto"):
        carry.carry_in(tmp_path / "list", other.folder)
    with pytest.raises(InputError, match="is not a sweep"):
        carry.carry_in(tmp_path / "list", tmp_path / "runs/mistyped")
    with pytest.raises(InputError, match="is not empty"):
        carry.carry_out(tmp_path / "list", keys)
