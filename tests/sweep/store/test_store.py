import json
from pathlib import Path

import pytest

import sweep
from clmodels import InputError, revisions
from sweep.plan.job import worker_inputs
from sweep.results.trials import Results
from sweep.store.checkpoints import Checkpoint, Checkpoints
from sweep.store.folder import Store
from sweep.store.merge import merge
from sweep.store.records import FORMAT, RunSpec
from tests.sweep.in_process import launch, plan
from tests.sweep.own_files import write_images

pytestmark = pytest.mark.usefixtures("here")

SWEEP = ("seq=digits-2", "methods=ewc", "trials=6", "seeds=1", "confirm=0")


def test_a_newer_format_is_refused():
    store = launch(*SWEEP).results.store
    header = store.folder / "sweep.json"
    header.write_text(json.dumps({"format": FORMAT + 1, "something": "new"}))
    for attempt in (lambda: plan(*SWEEP), lambda: sweep.load_table(store.folder)):
        with pytest.raises(InputError, match=f"format {FORMAT + 1}, and .* reads up to {FORMAT}"):
            attempt()


@pytest.mark.parametrize("kind", ["runs", "trials", "studies", "launches", "sequences"])
def test_a_record_cut_short_is_named_and_the_same_command_mends_the_sweep(kind, caplog):
    store = launch(*SWEEP, "confirm_points=1").results.store
    path = max((store.folder / kind).iterdir(), key=lambda path: path.stat().st_mtime_ns)
    path.write_bytes(path.read_bytes()[:40])
    Results.load(store).trials()
    assert f"{path} is incomplete" in caplog.text
    again = launch(*SWEEP)
    assert [trial.state for trial in again.trials("ewc")] == ["complete"] * 6
    assert len(again.trained) <= 1
    assert len(path.with_suffix(".damaged").read_bytes()) == 40
    caplog.clear()
    Results.load(store)
    assert caplog.text == ""


def test_a_checkpoint_cut_short_is_dropped_with_a_warning(here, caplog):
    checkpoints = Checkpoints(Store(here / "s"))
    checkpoints.save("key", "owner", Checkpoint(3, b"state"))
    assert checkpoints.load("key", "owner") == Checkpoint(3, b"state")
    (path,) = checkpoints.folder.iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    assert checkpoints.load("key", "owner") is None
    assert "is incomplete" in caplog.text
    assert not path.exists()


def test_a_checkpoint_of_another_version_is_dropped(here, caplog, monkeypatch):
    checkpoints = Checkpoints(Store(here / "s"))
    checkpoints.save("key", "owner", Checkpoint(3, b"state"))
    monkeypatch.setattr("clmodels.revisions.CHECKPOINT", 0)
    assert checkpoints.load("key", "owner") is None
    assert "starts again" in caplog.text


@pytest.mark.parametrize(
    "change", ["protocol.steps=7", "protocol.learning_rate=0.5", "precision=bf16", "images", "loop"]
)
def test_a_checkpoint_of_another_sweep_with_the_same_name_is_not_used(change, here, monkeypatch):
    keys = f"seq={write_images(here)}", "name=exp", "methods=vanilla"
    spec = RunSpec(
        study=None, method=None, setting={}, sequence="own", tasks=None, seed=0, phase="search"
    )

    def owner(*more):
        return worker_inputs(plan(*keys, *more)).owner(spec)

    checkpoints = Checkpoints(Store(here / "runs/exp"))
    checkpoints.save(spec.key, owner(), Checkpoint(1, b"state"))
    assert checkpoints.load(spec.key, owner("trials=3", "cpus=1"))
    write_images(here, spoil="train" if change == "images" else None)
    monkeypatch.setattr(revisions, "LOOP", revisions.LOOP + (change == "loop"))
    assert checkpoints.load(spec.key, owner(*[change] * ("=" in change))) is None


@pytest.mark.parametrize("part", ["loop", "reference", "network cnn"])
def test_results_of_another_revision_are_neither_extended_nor_merged(part, monkeypatch):
    old = launch(*SWEEP, stop_after=2).results
    if part == "network cnn":
        monkeypatch.setitem(revisions.NETWORKS, "cnn", 99)
    else:
        monkeypatch.setattr(revisions, part.upper(), 99)
    cause = rf"the revision of the {part} was \d+ and is now 99"
    with pytest.raises(InputError, match=cause):
        plan(*SWEEP)
    new = launch(*SWEEP, "out=new", stop_after=2).results
    with pytest.raises(InputError, match=cause):
        merge(new.store, old.store)
    assert merge(old.store, Store(Path("copy"))) > 0
    assert merge(old.store, Store(Path("copy"))) == 0
    assert len(sweep.load_table(old.store.folder)) == 1
