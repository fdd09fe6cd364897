"""precision=bf16 against float32: what it rounds, and what it must leave alone."""

import warnings
from dataclasses import replace
from functools import partial

import pytest
import torch

import clmodels
from clmodels import Acceleration, FirstTasks, InputError, Reference
from clmodels.methods import method_names
from clmodels.methods.mas import MAS
from clmodels.networks.cnn import Conv
from clmodels.speed.devices import in_bf16
from clmodels.tensors.state import snapshot
from clmodels.testing import TOY
from clmodels.testing.toy import toy_run, toy_tasks
from tests.clmodels.helpers import lesson_of, method, spy, timeless, trained

BF16 = Acceleration("bf16")
BRIEF = TOY.replace(optimizer="sgd", steps=2)  # Adam would blow rounding up


def both_ways(start, tasks=2):
    """The two runs, and how far apart they end, as a share of the way that they went."""
    runs = start(), start(acceleration=BF16)
    first = runs[0].network.weights.vector.clone()
    for run in runs * tasks:
        run.advance()
    exact, rounded = (run.network.weights.vector for run in runs)
    return *runs, torch.dist(rounded, exact) / torch.dist(exact, first)


def dtypes_in(state):
    return {each.dtype for each in torch.utils._pytree.tree_leaves(state) if torch.is_tensor(each)}


@pytest.mark.parametrize("name", method_names())
def test_a_method_trains_nearly_as_in_float32_and_keeps_nothing_rounded(name):
    exact, rounded, distance = both_ways(partial(toy_run, method(name), BRIEF))
    assert 1e-4 < distance < 0.3  # in so small a network, one maximum that moves shows
    assert rounded.losses.keys() == exact.losses.keys()
    for term, curve in exact.losses.items():
        found, expected = (dict(each) for each in (rounded.losses[term], curve))
        assert found == pytest.approx(expected, rel=0.25 if name == "si" else 0.05)
    assert dtypes_in(rounded.state_dict()) == dtypes_in(exact.state_dict())


def test_so_does_the_reference():
    assert 1e-4 < both_ways(partial(Reference, toy_tasks(BRIEF), BRIEF, seed=0))[2] < 0.3


def test_the_backbone_is_rounded_in_every_pass_that_trains_and_in_no_other():
    given, computed = set(), set()

    def extra_loss(_lesson, batch):
        given.update(each.dtype for each in [batch.features, batch.logits, *batch.dense])

    chosen = method("class-separation+ewc+replay") + spy(extra_loss=extra_loss)
    run = toy_run(chosen, BRIEF.replace(keep_optimizer=True), acceleration=BF16)
    run.network.core.dense2.register_forward_hook(
        lambda layer, _, output: computed.add((layer.training, output.dtype))
    )
    run.finish()
    assert computed == {(True, torch.bfloat16), (False, torch.float32)}
    assert given == dtypes_in(run.state_dict()["optimizer"]) == {torch.float32}


def test_importances_are_those_of_float32():
    lesson = lesson_of()
    exact = MAS().estimate_importance(lesson)
    lesson.network.bf16 = True
    assert torch.equal(MAS().estimate_importance(lesson), exact)


def test_winograds_convolution_steps_aside():
    torch.manual_seed(0)
    conv, maps = Conv(64, 64), torch.randn(8, 64, 8, 8)
    with in_bf16(maps.device):
        rounded = conv(maps)
    assert torch.dist(rounded, conv(maps)) < 0.005 * rounded.norm()


def test_the_direct_step_steps_aside():
    protocol = BRIEF.replace(network="mlp", scenario="class", activation="relu", momentum=0)
    assert 1e-4 < both_ways(partial(toy_run, method("er"), protocol))[2] < 0.3


def test_a_first_task_is_shared_only_within_a_precision():
    cache = FirstTasks()
    exact = trained("ewc", BRIEF, first_tasks=cache)
    alone, sharing = (
        trained("ewc", BRIEF, acceleration=BF16, first_tasks=each) for each in (None, cache)
    )
    assert timeless(sharing) == timeless(alone) != timeless(exact)


def test_a_checkpoint_goes_on_exactly_but_only_in_its_own_precision():
    start = partial(toy_run, method("ewc"), BRIEF)
    whole, resumed = start(acceleration=BF16), start(acceleration=BF16)
    whole.advance()
    whole.advance(seconds=0)
    state = snapshot(whole.state_dict())
    resumed.load_state_dict(state)
    assert replace(resumed.finish(), seconds=0) == replace(whole.finish(), seconds=0)
    with pytest.raises(InputError, match="This state was trained with precision=bf16"):
        start().load_state_dict(state)
    with pytest.raises(InputError, match="This state was not trained with precision=bf16"):
        resumed.load_state_dict(start().state_dict())


@pytest.mark.parametrize("instructions", ["avx2", "avx512_bf16"])
def test_train_warns_on_a_cpu_without_the_instructions(instructions, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {instructions: True})
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    protocol = BRIEF.replace(steps=1, train_images=4, validation_images=2)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        clmodels.train(
            "digits-2", protocol=protocol, reference=False, device="cpu", acceleration=BF16
        )
    assert sum("slower than float32" in str(w.message) for w in caught) == (instructions == "avx2")
