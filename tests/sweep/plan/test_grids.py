"""Grids of options and of protocol fields, and several sequences in one command."""

import shutil
from pathlib import Path

import pytest

from clmodels import InputError
from sweep import status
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


def test_an_added_method_gets_every_value_that_any_launch_gave():
    launch(*SMALL, "methods=er", "grid.buffer=20,40")
    launch("name=main", "grid.buffer=60")
    launch(*SMALL, "methods=er", "grid.buffer=80")
    added = launch("name=main", "add=derpp")
    assert {spec.setting["derpp.buffer"] for spec in added.trained} == {20, 40, 60, 80}


def test_the_order_of_two_grids_makes_no_other_study():
    grids = "grid.buffer=20,40", "grid.learning_rate=1e-3,1e-2"
    first = launch(*SMALL, "methods=er", *grids)
    again = launch(*SMALL, "methods=er", *reversed(grids))
    assert again.trained == []
    assert again.results.studies == first.results.studies


def test_a_pinned_value_becomes_a_member_of_a_later_grid():
    launch(*SMALL, "methods=er", "buffer=30")
    wider = launch("name=main", "grid.buffer=20,30")
    assert {spec.setting["er.buffer"] for spec in wider.trained} == {20}
    assert [study.label for study in wider.results.studies] == ["er buffer=30", "er buffer=20"]


@pytest.mark.parametrize("key", ["buffer=30", "er.buffer=30"])
def test_one_value_does_not_replace_those_of_a_grid(key):
    launch(*SMALL, "methods=er", "grid.buffer=20,40")
    with pytest.raises(InputError, match=r"give grid\.buffer=30 instead"):
        plan("name=main", key, "redo=er")


def test_the_advice_to_redo_can_be_pasted():
    launch(*SMALL, "methods=er", "grid.buffer=10,20")
    with pytest.raises(InputError, match="redo='er buffer=10,er buffer=20' to start"):
        plan("name=main", "weight_decay=0.1")


def test_a_copy_is_no_member_of_the_group(here, capsys):
    for job in plans(*SMALL, "methods=vanilla", "grid.protocol.steps=5,9"):
        drive(job)
    shutil.copytree(here / "runs/main-steps-5", here / "runs/main-steps-5-backup")
    launch("name=main-steps-5-backup")
    assert [job.store.name for job in plans("name=main")] == ["main-steps-5", "main-steps-9"]
    status.main(["name=main", "cluster=local"])
    assert capsys.readouterr().out.splitlines() == [
        f"main-steps-{steps}: finished, 1 of 1 trials" for steps in (5, 9)
    ]


def test_a_grid_is_the_same_however_its_option_is_spelt():
    launch(*SMALL, "methods=er,derpp", "buffer=20")
    assert {
        s.setting["er.buffer"] for s in launch("name=main", "grid.er.buffer=20,40").trained
    } == {40}
    wider = launch("name=main", "grid.buffer=60")
    expected = [f"er buffer={n}" for n in (20, 40, 60)] + [f"derpp buffer={n}" for n in (20, 60)]
    assert sorted(study.label for study in wider.results.studies) == sorted(expected)
    pinned = launch(*SMALL, "methods=er", "er.buffer=20")
    assert (pinned.trained, pinned.results.studies) == ([], wider.results.studies)


def test_a_grid_goes_over_a_stored_pin_of_one_method():
    launch(*SMALL, "methods=er", "er.buffer=20")
    assert {s.setting["er.buffer"] for s in launch("name=main", "grid.buffer=20,40").trained} == {
        40
    }


def test_to_redo_a_method_is_to_redo_all_its_values():
    launch(*SMALL, "methods=er")
    launch("name=main", "grid.buffer=20")
    assert len({spec.study for spec in launch("name=main", "redo=er").trained}) == 2
    assert len({spec.study for spec in launch("name=main", "redo=er buffer=20").trained}) == 1
