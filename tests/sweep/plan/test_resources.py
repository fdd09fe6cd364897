import pytest

from clmodels import InputError
from sweep.keys.settings import Scheduling
from sweep.plan.machines import Slots, plan_slots

HEAD = {"CPU": 0, "count": 1}
CLOUD = [HEAD, {"CPU": 4, "GPU": 1, "count": 8}]


@pytest.mark.parametrize(
    ("nodes", "keys", "expected"),
    [
        ([{"CPU": 2}], {}, Slots(2, 0)),
        (CLOUD, {}, Slots(32, 0.25)),
        (CLOUD, {"gpus_per_trial": 1 / 3}, Slots(24, 1 / 3)),
        (CLOUD, {"gpus_per_trial": 0.1}, Slots(32, 0.1)),
        (CLOUD, {"gpus_per_trial": 0.6}, Slots(8, 0.6)),
        (CLOUD, {"max_concurrent": 5}, Slots(5, 0.25)),
        ([{"CPU": 64, "GPU": 8}], {"gpus": 2}, Slots(8, 0.25, gpus=2)),
        ([{"CPU": 64, "GPU": 8}], {"gpus": 0, "cpus": 6}, Slots(6, 0)),
    ],
)
def test_slots(nodes, keys, expected):
    assert plan_slots(nodes, Scheduling(**keys), "auto") == expected


@pytest.mark.parametrize(
    ("cores", "keys", "least_share", "expected"),
    [
        (16, {}, 0.125, Slots(8, 0.125)),
        (4, {}, 0.125, Slots(4, 0.25)),
        (4, {}, 0.5, Slots(2, 0.5)),
        (4, {"gpus_per_trial": 0.25}, 1, Slots(4, 0.25)),
    ],
)
def test_memory_and_cores_decide_the_runs_to_a_card(cores, keys, least_share, expected):
    nodes = [{"CPU": cores, "GPU": 1}]
    assert plan_slots(nodes, Scheduling(**keys), "auto", least_share=least_share) == expected


def test_a_request_that_no_node_type_meets_is_refused():
    with pytest.raises(InputError, match=r"0\.5 of a GPU.*8 cores and 0 GPUs"):
        plan_slots([HEAD, {"CPU": 8, "count": 4}], Scheduling(gpus_per_trial=0.5), "auto")


@pytest.mark.parametrize(
    ("keys", "asked", "device"),
    [
        ({}, "auto", "cuda"),
        ({"gpus": 0}, "auto", "cpu"),
        ({"gpus_per_trial": 0}, "auto", "cpu"),
        ({"gpus_per_trial": 0.5}, "cpu", "cpu"),
        ({}, "mps", "mps"),
    ],
)
def test_a_run_trains_on_a_gpu_only_if_it_has_a_share_of_one(keys, asked, device):
    assert plan_slots(CLOUD, Scheduling(**keys), asked).device(asked) == device


@pytest.mark.parametrize("key", ["gpus", "gpus_per_trial"])
def test_cuda_without_a_gpu_is_refused(key):
    with pytest.raises(InputError, match=f"device=cuda asks for a GPU, but {key}=0 forbids it"):
        plan_slots(CLOUD, Scheduling(**{key: 0}), "cuda")
