"""A seed fixes every global generator that a user's code may draw from."""

import random

import numpy as np
import torch
from torch import nn

from clmodels import Network, Probes, check_run
from clmodels.methods import make_method
from clmodels.own_code import reference_to
from clmodels.testing import TOY
from clmodels.testing.toy import toy_run
from tests.clmodels.helpers import spy

HOOKS = "start training_set before_task extra_loss observe after_step fit after_task predict"


def draw():
    return (
        random.random(),
        random.gauss(),
        np.random.rand(),
        np.random.randn(),
        torch.rand(1).item(),
    )


def seed_all(seed):
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)


def draws_of_a_run(seed):
    found = []

    def build():
        found.append(draw())
        network = nn.Sequential(nn.Flatten(), nn.Linear(192, 4))
        network.register_forward_hook(lambda *_: found.append(draw()))
        return network

    chosen = spy(**dict.fromkeys(HOOKS.split(), lambda *_: found.append(draw())))
    protocol = TOY.replace(network=reference_to(build), steps=2)
    check_run(chosen, protocol)
    found.clear()
    toy_run(chosen, protocol, seed, probes=Probes(every=1, drift=True, units=True)).finish()
    return found


def test_the_seed_decides_every_draw_and_the_callers_generators_stay():
    runs = []
    for of_caller, of_run in (1, 0), (2, 0), (2, 1):
        seed_all(of_caller)
        expected = draw()
        seed_all(of_caller)
        runs.append(draws_of_a_run(of_run))
        assert draw() == expected
    assert runs[0] == runs[1]
    assert all(one != other for one, other in zip(runs[1][-1], runs[2][-1], strict=True))
    assert len(set(runs[0][0])) == 5


def test_what_a_file_draws_on_import_is_fixed_and_is_no_part_of_a_run(tmp_path):
    text = (
        "import random, torch, clmodels\nfrom torch import nn\n"
        "DRAWN = random.random(), torch.rand(1).item()\n"
        "class Mine(clmodels.Method):\n    drawn = DRAWN\n"
        "def core():\n    return nn.Sequential(nn.Flatten(), nn.Linear(192, 4))\n"
    )
    for name in "abc":
        (tmp_path / f"{name}.py").write_text(text)
    one, other = (make_method(f"{tmp_path / name}.py:Mine", {}, TOY) for name in "ab")
    assert one.drawn == other.drawn
    protocol = TOY.replace(network=f"{tmp_path}/c.py:core")
    assert torch.equal(*(Network(protocol, seed=0).weights.vector for _ in range(2)))
