"""The convolution with fewer multiplications, against PyTorch's in double precision."""

from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F

from clmodels import Network, get_protocol
from clmodels.speed import winograd


def error(found, exact):
    return float(torch.dist(found.detach().double(), exact.detach()) / exact.detach().norm())


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("count", "side"), [(1, 4), (3, 8), (2, 12), (5, 16)])
def test_values_and_gradients(count, side, layout):
    torch.manual_seed(0)
    given = [torch.randn(count, 7, side, side), torch.randn(5, 7, 3, 3)]
    given = [each.contiguous(memory_format=layout).requires_grad_() for each in given]
    doubled = [each.detach().double().requires_grad_() for each in given]
    found, exact = winograd.convolve(*given), F.conv2d(*doubled, padding=1)
    assert error(found, exact) < 1e-5
    gradients = [
        torch.autograd.grad(result.sin().sum(), inputs)
        for result, inputs in ((found, given), (exact, doubled))
    ]
    assert max(map(error, *gradients)) < 1e-4


@pytest.mark.parametrize(("filters", "size", "uses"), [(64, 32, 2), (64, 24, 1), (16, 32, 0)])
def test_only_a_wide_network_uses_it_and_gives_the_same(filters, size, uses, monkeypatch):
    calls, convolve = [], winograd.convolve
    monkeypatch.setattr(winograd, "convolve", lambda *given: calls.append(1) or convolve(*given))
    network = Network(get_protocol("quick").replace(filters=filters, image_size=size), seed=0)
    images, doubled = torch.rand(8, 3, size, size), deepcopy(network.core).double()
    calls.clear()
    assert error(network.train().features(images), doubled.train()(images.double())) < 1e-5
    with network.evaluating():
        assert error(network.fast_features()(images), doubled.eval()(images.double())) < 1e-5
    assert len(calls) == 2 * uses
