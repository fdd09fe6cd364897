"""The keys of class- and domain-incremental sweeps: `buffer`, the protocol's, and bad ones."""

from pathlib import Path

import pytest

from clmodels import InputError, get_protocol
from sweep.keys.spec import Effort
from sweep.plan.machines import plan_slots
from sweep.plan.methods import entries_of, new_variant
from sweep.plan.objectives import check_measures
from sweep.report.findings import Findings
from sweep.store.records import Budget
from tests.sweep.in_process import launch, plan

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


SEQUENCES = {
    "one": "[[0, 1, 2]]",
    "again": "[[0, 1], [1, 0]]",
    "late": "[[0, 1], [0, 1], [2, 3]]",
    "singles": "[[0], [1], [2]]",
    "same": "[[0], [0], [1]]",
    "mixed": "[[0, 1], [2, 3], [0, 3]]",
}


def plan_on(keys):
    for name, tasks in SEQUENCES.items():
        Path(f"{name}.yaml").write_text(f"source: digits\ntrain_images: 5\ntasks: {tasks}")
    return plan(*keys.replace(" scenario=", " protocol.scenario=").split())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("seq=digits-2 scenario=domain objectives=confusion", "same outputs.*always 0"),
        ("seq=mixed.yaml scenario=domain objectives=forgetting,confusion", "always 0"),
        ("seq=digits-2 scenario=domain rank_by=confusion", "such as rank_by=final_accuracy"),
        ("seq=one.yaml objectives=final_accuracy,confusion", "one task.*final_accuracy,seconds"),
        ("seq=one.yaml", "one has one task, so forgetting cannot be measured"),
        ("seq=digits-2 confirm_on=one.yaml objectives=backward_transfer", "one has one task"),
        ("seq=again.yaml scenario=class objectives=confusion", "has all the classes"),
        (
            "seq=late.yaml scenario=class objectives=confusion tune_tasks=2",
            "late with tune_tasks=2",
        ),
        ("seq=singles.yaml scenario=class objectives=task_aware_accuracy", "always 100"),
        ("seq=same.yaml scenario=class tune_tasks=2", "has one class.*Use more tasks"),
        ("seq=mixed.yaml scenario=domain tune_tasks=2", "which classes share an output"),
        ("seq=digits-2 methods=vanilla,lwf objectives=forgetting,stored_bytes", "stores anything"),
        ("seq=digits-2 methods=ewc,er rank_by=stored_bytes", "No searched option changes"),
    ],
)
def test_a_measure_that_no_setting_can_change_is_refused(keys, message, here):
    with pytest.raises(InputError, match=message):
        plan_on(keys if "methods" in keys else f"{keys} methods=vanilla")
    assert not (here / "runs").exists()


@pytest.mark.parametrize(
    "keys",
    [
        "seq=again.yaml methods=vanilla objectives=confusion",
        "seq=late.yaml scenario=class methods=vanilla objectives=confusion",
        "seq=singles.yaml scenario=class methods=vanilla objectives=confusion",
        "seq=digits-2 methods=vanilla,ewc objectives=final_accuracy,stored_bytes",
        "seq=digits-2 methods=vanilla norm_stats=per-task objectives=final_accuracy,stored_bytes",
    ],
)
def test_the_same_measures_are_searched_where_they_can_differ(keys):
    assert ",".join(plan_on(keys).header.objectives) == keys.rpartition("=")[2]


def test_the_accuracy_of_one_task_can_be_searched_and_confirmed():
    Path("one.yaml").write_text("source: digits\ntrain_images: 5\ntasks: [[0, 1, 2]]")
    keys = "protocol.scenario=class", "objectives=final_accuracy", "methods=er", "trials=2"
    done = launch("seq=one.yaml", *keys, "confirm=1")
    assert [trial.state for trial in done.trials("er", "confirm")] == ["complete"]
    assert Findings(done.results).objectives == ("final_accuracy", "single_head_accuracy")


def test_drift_is_refused_on_a_frozen_backbone_unless_a_method_steers_it():
    header = plan("seq=digits-2", "methods=vanilla").header
    frozen = header.replace(protocol=get_protocol("pretrained"))
    budget, labels = Budget.model_construct(defaults={}, space={}), {"digits-2": [(0, 1), (2, 3)]}

    def check(methods):
        studies = [
            (new_variant(e, {}, Effort(trials=1)), budget)
            for e in entries_of(methods, frozen.protocol)
        ]
        check_measures(frozen, "kl_drift", studies, labels)

    check("ncm,l2p")
    with pytest.raises(InputError, match="frozen, so kl_drift is always 0"):
        check("ncm,er")


@pytest.mark.parametrize(
    ("keys", "revision"),
    [
        ("seq=digits-2 scenario=class", "1"),
        ("seq=again.yaml scenario=domain", "1"),
        ("seq=again.yaml scenario=class", "2"),
    ],
)
def test_gdumb_has_a_new_revision_only_where_a_class_recurs(keys, revision):
    (study,) = plan_on(f"{keys} methods=gdumb").studies
    assert study.code == {"gdumb": revision}


@pytest.mark.parametrize(("more", "count"), [((), 5), (("cpus=7",), 2)])
def test_cpus_per_trial_decides_how_many_runs_fit(more, count):
    job = plan("seq=digits-2", "methods=vanilla", *more)
    scheduling = type(job.where.scheduling)(**vars(job.where.scheduling) | {"cpus_per_trial": 3})
    nodes = [{"CPU": 8, "count": 2}, {"CPU": 3}, {"CPU": 2}]
    slots = plan_slots(nodes, scheduling, "auto")
    assert (slots.count, slots.cpus) == (count, 3)
