import pytest
import torch

from clmodels import InputError, Protocol, Reference, check_run
from clmodels.methods import find_parts, method_names
from clmodels.options import options_of
from clmodels.tensors.streams import draw_batches
from clmodels.testing import TOY
from clmodels.testing.toy import toy_tasks
from tests.clmodels.helpers import method, trained

OWNERS = {"protocol": Protocol} | {name: find_parts(name)[0] for name in method_names()}
SIZES = [
    f"{prefix}.{name}"
    for prefix, owner in OWNERS.items()
    for name, option in options_of(owner).items()
    if option.kind is int
]


@pytest.mark.parametrize("key", SIZES)
def test_every_size_has_a_limit_that_its_refusal_states(key):
    prefix, name = key.split(".")
    for value in ("1e12", "1e308"):
        with pytest.raises(InputError, match=rf"{key}={value} is not allowed: .* at most \d+"):
            OWNERS[prefix](**{name: value})


def test_long_real_schedules_are_allowed():
    protocol = TOY.replace(steps="1e7", reference_steps="1e8", train_images="1e6")
    assert (protocol.steps, protocol.reference_steps) == (10**7, 10**8)


def test_a_learning_rate_must_fit_in_single_precision():
    with pytest.raises(InputError, match=r"learning_rate=1e308 .* at most 1e\+30"):
        TOY.replace(learning_rate="1e308")


def test_too_many_dense_layers_are_refused():
    with pytest.raises(InputError, match="1,001 widths, and the limit is 1,000"):
        TOY.replace(dense=[1] * 1001)


def test_sizes_that_are_too_large_together_are_refused(monkeypatch):
    with pytest.raises(InputError, match="100,000,000 batches of 12 images are too many"):
        Reference(toy_tasks(TOY), TOY.replace(reference_steps=1e8), seed=0)
    monkeypatch.setattr("clmodels.tensors.streams.MOST_DRAWS", 1000)
    with pytest.raises(InputError, match="8,000 batches of 2 images are too many"):
        trained(method("replay", steps=1000))


@pytest.mark.parametrize("name", ["aux-us", "pre-us"])
def test_too_large_a_decoder_is_refused_before_training(name, tmp_path):
    (tmp_path / "net.py").write_text(
        "from torch import nn\n"
        "def small(): return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(3, 64, 1))\n"
    )
    protocol = TOY.replace(network=f"{tmp_path}/net.py:small", image_size=512, filters=4096)
    with pytest.raises(InputError, match="decoder of aux-us or pre-us would have over"):
        check_run(method(name), protocol)


def test_batches_are_shuffled_epochs_end_to_end():
    one, other = (torch.Generator().manual_seed(0) for _ in range(2))
    epochs = torch.cat([torch.randperm(5, generator=other) for _ in range(3)])
    assert torch.equal(draw_batches(5, 3, 4, one), epochs[:12].view(4, 3))
