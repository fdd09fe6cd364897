import json

import pytest

import sweep
from clmodels import InputError
from sweep.messages import Checkpoint
from sweep.results import Results
from sweep.store.checkpoints import Checkpoints
from sweep.store.folder import Store
from tests.sweep.in_process import launch, plan

pytestmark = pytest.mark.usefixtures("here")

SWEEP = ("seq=digits-2", "methods=ewc", "trials=6", "confirm=0")


def test_a_newer_format_is_refused():
    store = launch(*SWEEP).results.store
    header = store.folder / "sweep.json"
    header.write_text(json.dumps({"format": 2, "something": "new"}))
    for attempt in (lambda: plan(*SWEEP), lambda: sweep.load_table(store.folder)):
        with pytest.raises(InputError, match="format 2, and this version reads up to 1"):
            attempt()


@pytest.mark.parametrize("kind", ["runs", "trials", "studies", "launches", "sequences"])
def test_a_record_cut_short_is_named_and_the_same_command_mends_the_sweep(kind, caplog):
    store = launch(*SWEEP, "confirm_points=1").results.store
    path = max((store.folder / kind).iterdir(), key=lambda path: path.stat().st_mtime_ns)
    path.write_bytes(path.read_bytes()[:40])
    Results.load(store).trials()
    assert f"{path} is cut short" in caplog.text
    again = launch(*SWEEP)
    assert [trial.state for trial in again.trials("ewc")] == ["complete"] * 6
    assert len(again.trained) <= 1
    assert len(path.with_suffix(".damaged").read_bytes()) == 40
    caplog.clear()
    Results.load(store)
    assert caplog.text == ""


def test_a_checkpoint_cut_short_is_dropped_with_a_warning(here, caplog):
    checkpoints = Checkpoints(Store(here / "s"))
    checkpoints.save("key", Checkpoint(3, b"state"))
    assert checkpoints.load("key") == Checkpoint(3, b"state")
    (path,) = checkpoints.folder.iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    assert checkpoints.load("key") is None
    assert "cut short" in caplog.text
    assert not path.exists()
