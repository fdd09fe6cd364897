"""Grids of options and of protocol fields, and several sequences in one command."""

from pathlib import Path

import pytest

from clmodels import InputError
from tests.sweep.in_process import drive, launch, plan, plans

pytestmark = pytest.mark.usefixtures("here")

SMALL = ("seq=digits-2", "name=main", "trials=2", "seeds=1", "confirm=0")


def labels(job):
    return [study.label for study in job.studies]


def test_every_value_runs_for_each_method_that_has_the_option():
    launched = launch(*SMALL, "methods=vanilla,er,derpp", "grid.buffer=20,50")
    trained = {
        (spec.method, spec.setting.get(f"{spec.method}.buffer"))
        for spec in launched.trained
        if spec.method
    }
    assert trained == {("vanilla", None), ("er", 20), ("er", 50), ("derpp", 20), ("derpp", 50)}
    assert len(launched.trials("derpp buffer=20")) == len(launched.trials("derpp buffer=50")) == 2


def test_two_grids_give_every_combination():
    job = plan(*SMALL, "methods=replay", "grid.replay.budget=1,5", "grid.learning_rate=1e-3,1e-2")
    assert {(s.pins["replay.budget"], s.pins["learning_rate"]) for s in job.studies} == {
        (budget, rate) for budget in (1, 5) for rate in (1e-3, 1e-2)
    }


def test_a_value_and_a_method_can_be_added_later():
    launch(*SMALL, "methods=er", "grid.buffer=20,50")
    wider = launch("name=main", "grid.buffer=20,50,90")
    assert {spec.setting["er.buffer"] for spec in wider.trained} == {90}
    added = launch("name=main", "add=derpp")
    assert {spec.setting["derpp.buffer"] for spec in added.trained} == {20, 50, 90}


def test_sequences_and_protocol_fields_make_a_sweep_each_and_resume_by_one_name():
    Path("digits-5.yaml").write_text("source: digits\nclasses_per_task: 5\n")
    keys = "seq=digits-2,digits-5.yaml", "methods=vanilla", "grid.protocol.steps=5,9"
    jobs = plans(*SMALL[1:], *keys)
    assert {job.store.name: (job.header.sequence, job.header.protocol.steps) for job in jobs} == {
        f"main-{seq}-steps-{steps}": (seq, steps)
        for seq in ("digits-2", "digits-5")
        for steps in (5, 9)
    }
    for job in jobs:
        drive(job)
    again = plans("name=main", "add=ewc")
    assert {job.store.name for job in again} == {job.store.name for job in jobs}
    assert all(labels(job) == ["vanilla", "ewc"] for job in again)


def test_a_grid_in_a_config_file_is_the_same(here):
    (here / "a.yaml").write_text("grid:\n  buffer: [20, 50]\n")
    typed = plan(*SMALL, "methods=er", "grid.buffer=20,50")
    read = plan(*SMALL, "methods=er", "config=a.yaml")
    assert labels(read) == labels(typed) == ["er buffer=20", "er buffer=50"]
    assert read.launch.budgets == typed.launch.budgets


def test_values_that_are_lists_stand_in_brackets():
    jobs = plans(*SMALL, "methods=vanilla", "grid.protocol.dense=[32,16],[64]")
    assert [job.header.protocol.dense for job in jobs] == [(32, 16), (64,)]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["methods=ewc", "grid.buffer=20,50"], "grid.buffer would do nothing"),
        (["methods=er", "grid.buffer=20,50", "buffer=30"], "both one value and a grid"),
        (["methods=er", "grid.buffer=20,many"], "grid.buffer.*many"),
        (["methods=er", "grid.buffer="], "has no value"),
        (["methods=ewc", "grid.ewc.strenght=1,2"], "Did you mean 'ewc.strength'"),
        (["grid.protocol.stesp=1,2"], "Did you mean 'steps'"),
        ([f"grid.protocol.steps={','.join(map(str, range(1, 52)))}"], "51 sweeps.*limit is 50"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_is_written(here, keys, message):
    with pytest.raises(InputError, match=message):
        plans(*SMALL, *keys)
    assert not (here / "runs").exists()
