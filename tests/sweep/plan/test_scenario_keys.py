"""The keys of class- and domain-incremental sweeps: `buffer`, the protocol's, and bad ones."""

from pathlib import Path

import pytest

from clmodels import InputError
from sweep.plan.resources import plan_slots
from tests.sweep.in_process import plan

pytestmark = pytest.mark.usefixtures("here")

CLASS = "seq=digits-2", "protocol.scenario=class"


def defaults(*keys):
    job = plan(*keys)
    return {study.label: job.launch.budgets[study.id].defaults for study in job.studies}


def test_buffer_goes_to_every_method_that_stores_images_unless_it_has_its_own():
    found = defaults(
        *CLASS, "methods=vanilla,er,der++,ewc+icarl,replay", "buffer=40", "er.buffer=20"
    )
    buffers = {
        label: [value for key, value in setting.items() if key.endswith(".buffer")]
        for label, setting in found.items()
    }
    assert buffers == {"vanilla": [], "er": [20], "derpp": [40], "ewc+icarl": [40], "replay": [40]}


def test_der_plus_plus_is_one_name_wherever_it_is_typed():
    found = defaults(*CLASS, "methods=DER++,der+++ewc", "der++.beta=0")
    assert {label: setting["derpp.beta"] for label, setting in found.items()} == {
        "derpp": 0,
        "derpp+ewc": 0,
    }


def test_all_means_the_methods_that_work_in_the_scenario():
    labels = set(defaults("seq=digits-2", "protocol.scenario=domain", "methods=all"))
    assert {"vanilla", "ewc", "er", "gdumb"} <= labels
    assert not labels & {"open-set", "icarl", "er-ace", "wa"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("methods=icarl buffer=9", "each of the 10 classes, and buffer=9 is too small"),
        ("methods=gdumb buffer=9", "Set buffer to at least 10"),
        ("methods=a-gem buffer=4", "each of the 5 tasks"),
        ("methods=er buffer=0", "buffer=0 is not allowed"),
        ("methods=ewc buffer=50", "buffer=50 would do nothing"),
        ("methods=icarl replay_batch=5", "replay_batch=5 would do nothing"),
        ("protocol.steps=5 protocol.epochs=1", "both set the length of a task"),
        ("protocol=der-mnist protocol.steps=5", "set protocol.epochs=none"),
        ("norm_stats=per-task", "must be told the task of each test image"),
        ("methods=open-set", "open-set does not work under protocol.scenario=class"),
        ("methods=er+derpp", "both keep a memory"),
        ("cpus_per_trial=3", "3 CPU cores.*lower cpus_per_trial"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(keys, message, here):
    with pytest.raises(InputError, match=message):
        plan(*CLASS, *keys.split())
    assert not (here / "runs").exists()


def test_a_searched_per_task_norm_is_refused_too():
    Path("space.yaml").write_text("all: {norm_stats: {choices: [shared, per-task]}}")
    with pytest.raises(InputError, match="must be told the task"):
        plan(*CLASS, "methods=ewc", "space=space.yaml")


def test_unequal_tasks_are_refused_under_domain():
    Path("unequal.yaml").write_text("source: digits\nclasses_per_task: 2\nfirst_task_classes: 4\n")
    with pytest.raises(InputError, match="Task 0 has 4, but task 1 has 2"):
        plan("seq=unequal.yaml", "protocol.scenario=domain", "methods=er")


@pytest.mark.parametrize(("more", "count"), [((), 5), (("cpus=7",), 2)])
def test_cpus_per_trial_decides_how_many_runs_fit(more, count):
    job = plan("seq=digits-2", "methods=vanilla", *more)
    scheduling = type(job.scheduling)(**vars(job.scheduling) | {"cpus_per_trial": 3})
    nodes = [{"CPU": 8, "count": 2}, {"CPU": 3}, {"CPU": 2}]
    slots = plan_slots(nodes, scheduling, "auto")
    assert (slots.count, slots.cpus) == (count, 3)
