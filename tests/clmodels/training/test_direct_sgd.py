from dataclasses import dataclass

import pytest
import torch

from clmodels.methods.er import ER
from clmodels.methods.shared.buffer import Reservoir
from clmodels.testing import TOY
from clmodels.testing.toy import toy_run
from clmodels.training import fast_steps
from tests.clmodels.helpers import method, trained

PLAIN_SGD = TOY.replace(
    scenario="class", loss_over="all", network="mlp", mlp=(12, 9), activation="relu",
    optimizer="sgd", momentum=0, learning_rate=0.05, batch_size=5,
)  # fmt: skip


@pytest.fixture
def direct_steps(monkeypatch):
    steps, descend = [], fast_steps.DirectSgd.descend
    monkeypatch.setattr(
        fast_steps.DirectSgd, "descend", lambda *given: steps.append(descend(*given))
    )
    return steps


@pytest.mark.parametrize(
    ("name", "options", "fields"),
    [
        ("er", {}, {}),
        ("er", {"strength": 3, "replay_batch": 9}, {"schedule": "cosine"}),
        ("er", {}, {"epochs": 2, "batch_size": 7, "augment": "crop-flip"}),
        ("derpp", {}, {"mlp": (6,)}),
        ("derpp", {"strength": 2, "beta": 0.3, "replay_batch": 9}, {}),
        ("derpp", {"beta": 0}, {}),
        ("derpp", {"strength": 0, "replay_batch": 3}, {}),
    ],
)
def test_it_ends_where_autograd_does(name, options, fields, direct_steps, monkeypatch):
    protocol = PLAIN_SGD.replace(**fields)
    direct = trained(method(name, **options), protocol).network.weights.vector
    assert direct_steps
    monkeypatch.setattr(fast_steps, "suits_direct", lambda *_: False)
    plain = trained(method(name, **options), protocol).network.weights.vector
    first = toy_run(method(name, **options), protocol).network.weights.vector
    assert torch.dist(direct, plain) < 1e-4 * torch.dist(plain, first)


@pytest.mark.parametrize(
    "fields",
    [
        {"momentum": 0.9},
        {"weight_decay": 0.1},
        {"optimizer": "adam"},
        {"activation": "leaky-relu"},
        {"loss_over": "seen"},
        {"warmup_steps": 1},
        {"network": "cnn"},
        {"normalise": "cifar10", "channels": 3},
    ],
)
def test_other_protocols_keep_autograd(fields, direct_steps):
    trained("er", PLAIN_SGD.replace(**fields))
    assert not direct_steps


def test_a_combination_or_a_subclass_keeps_its_own_losses(direct_steps):
    @dataclass
    class Mine(ER):
        pass

    for chosen in (Mine(), method("er+si"), method("er-ace"), method("er", strength=0)):
        assert isinstance(chosen.parts[0], Reservoir)
        trained(chosen, PLAIN_SGD)
    assert not direct_steps


def test_a_run_saved_within_a_task_ends_the_same(direct_steps):
    run, resumed = toy_run(method("derpp"), PLAIN_SGD), toy_run(method("derpp"), PLAIN_SGD)
    run.advance()
    for _ in range(3):
        run.advance(0)
    resumed.load_state_dict(run.state_dict())
    for each in (run, resumed):
        each.finish()
    assert direct_steps
    assert torch.equal(run.network.weights.vector, resumed.network.weights.vector)
