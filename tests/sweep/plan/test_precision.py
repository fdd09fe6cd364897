"""precision=bf16 on a CPU: what a launch says about it, and what a sweep keeps apart."""

from dataclasses import replace

import pytest
import torch

import sweep
from clmodels import InputError
from sweep.cli import launching
from sweep.plan.build import make_plan
from sweep.plan.precision import bf16_advice
from sweep.plan.request import read_request, read_requests
from sweep.results.commands import train_command
from sweep.worker.training import Worker
from tests.sweep.in_process import LAPTOP, launch, plan

SMALL = "seq=digits-2", "protocol=quick", "methods=vanilla"
TINY = *SMALL, "name=s", "seeds=0", "confirm=2", "protocol.steps=2", "protocol.image_size=8"
WIDE = "protocol.filters=64"
ELSEWHERE = replace(LAPTOP, address="127.0.0.1:6379"), replace(LAPTOP, has_gpu=True)


@pytest.fixture(autouse=True)
def instructions(here, monkeypatch):
    found = {"avx512_bf16": True}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: found)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    threads = torch.get_num_threads()
    yield found
    torch.set_num_threads(threads)


def planned(*keys, place=LAPTOP):
    return make_plan(read_request(keys), place)


def test_it_is_advised_for_a_new_sweep_of_a_large_network_on_a_cpu_that_has_it(instructions):
    large = [planned(*TINY, WIDE)]
    assert "precision=bf16" in bf16_advice(large, LAPTOP)
    assert bf16_advice([planned(*TINY, "protocol.network=resnet18-cifar")], LAPTOP)
    assert not bf16_advice([planned(*TINY)], LAPTOP)
    assert not any(bf16_advice(large, place) for place in ELSEWHERE)
    launch(*TINY, WIDE)
    assert not bf16_advice([planned(*TINY, WIDE)], LAPTOP)
    instructions.clear()
    assert not bf16_advice(large, LAPTOP)


@pytest.mark.parametrize(("given", "lines"), [([], 1), (["precision=float32"], 0)])
def test_a_command_says_so_once_unless_it_has_chosen(given, lines, monkeypatch, capsys):
    monkeypatch.setattr(launching, "describe_cost", lambda *_: [])
    keys = *TINY, "grid.protocol.filters=64,65", "device=cpu", "cluster=local", "dry_run=true"
    launching.launch(read_requests([*keys, *given]))
    assert "".join(capsys.readouterr()).count("precision=bf16") == lines


def test_a_cpu_without_the_instructions_gets_a_warning(instructions):
    def warned(*keys, place=LAPTOP):
        return "slower than float32" in " ".join(planned(*TINY, *keys, place=place).notes)

    assert not warned("precision=bf16")
    instructions.clear()
    assert warned("precision=bf16")
    assert not warned()
    assert not warned("precision=bf16", place=ELSEWHERE[0])


class Earlier(Worker):
    """As the versions that trained in float32 on a CPU, whatever the precision."""

    def __init__(self, inputs, folder):
        super().__init__(
            replace(inputs, acceleration=replace(inputs.acceleration, precision="float32")), folder
        )


def test_a_sweep_that_only_claimed_bf16_is_repeated_in_float32_and_not_extended():
    trials, weights = {}, {}
    for name, trainer in (("old", Earlier), ("new", Worker)):
        results = launch(*TINY, f"out={name}", "precision=bf16", trainer=trainer).results
        trials[name] = results, next(iter(results.trials(phase="confirm")))
        weights[name] = sweep.load(f"{name}/s").model("vanilla").network.weights.vector
    assert "precision" not in train_command(*trials["old"])
    assert "precision=bf16" in train_command(*trials["new"])
    assert not torch.equal(*weights.values())
    assert plan("name=s", "out=new", "confirm=3").header.precision == "bf16"
    with pytest.raises(InputError, match="revision of the bf16 arithmetic was 1 and is now 2"):
        plan("name=s", "out=old", "confirm=3")
