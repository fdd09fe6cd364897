"""The detours, with the CPU or the meta device in place of the GPU that needs them."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from clmodels import Acceleration
from clmodels.speed.devices import computing
from clmodels.testing import TOY
from clmodels.testing.simulated_gpu import SimulatedGpu
from tests.clmodels.helpers import trained

CUDA, MPS = torch.device("cuda"), torch.device("mps")


class Kernels(TorchDispatchMode):
    """Notes the first two arguments of the backward kernels with one of these words."""

    def __init__(self, *words):
        super().__init__()
        self.words, self.given = words, []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if "backward" in str(func) and any(word in str(func) for word in self.words):
            self.given += [each for each in args[:2] if isinstance(each, torch.Tensor)]
        return func(*args, **kwargs or {})


@pytest.mark.parametrize("network", ["cnn", "resnet18-slim"])
def test_on_apples_gpu_no_norm_or_pooling_gets_channels_last(network):
    protocol = TOY.replace(network=network, steps=1, optimizer="sgd", learning_rate=1e-4)
    with Kernels("batch_norm", "pool") as usual:
        expected = trained("vanilla", protocol).network.weights.vector
    with Kernels("batch_norm", "pool") as detoured, computing(MPS, Acceleration()):
        found = trained("vanilla", protocol).network.weights.vector
    assert not all(each.is_contiguous() for each in usual.given)
    assert {each.is_contiguous() for each in detoured.given} == {True}
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("deterministic", "device"), [(True, "cpu"), (False, "meta")])
@pytest.mark.parametrize("how", [{"mode": "bicubic"}, {"mode": "bilinear", "antialias": True}])
def test_a_smooth_resizing_gets_its_deterministic_gradient_from_the_cpu(
    how, deterministic, device, monkeypatch
):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":16:8")
    positions = torch.ones(1, 2, 5, 5, device="meta", requires_grad=True)
    acceleration = Acceleration(deterministic=deterministic)
    with SimulatedGpu(), Kernels("upsample") as kernels, computing(CUDA, acceleration):
        F.interpolate(positions, size=(3, 3), **how).sum().backward()
    assert [each.device.type for each in kernels.given] == [device]
    assert positions.grad.is_meta


def test_no_product_goes_to_triton_while_cuda_trains():
    def kernel():
        lines = torch._C._dispatch_dump("aten::bmm").splitlines()
        return next(line for line in lines if line.startswith("CUDA:"))

    if not torch.version.cuda or "_native" not in kernel():
        pytest.skip("This PyTorch has no such kernel.")
    with computing(CUDA, Acceleration()):
        assert "_native" not in kernel()
    assert "_native" in kernel()
