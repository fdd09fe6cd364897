import platform
import sys

import pytest
import torch

from clmodels import InputError, devices
from clmodels.methods import method_names
from clmodels.testing import TOY
from tests.clmodels.helpers import trained


@pytest.fixture
def pretend(monkeypatch):
    """Say which accelerators PyTorch finds, and whether a convolution runs on them."""

    def setup(*found, fault=None):
        def ones(*shape, device):
            if fault:
                raise RuntimeError(fault)
            return torch.zeros(shape)

        for name in ("cuda", "mps"):
            monkeypatch.setattr(
                getattr(torch, name), "is_available", lambda name=name: name in found
            )
        monkeypatch.setattr(torch, "ones", ones)
        devices._fault.cache_clear()

    yield setup
    devices._fault.cache_clear()


def test_auto_takes_cuda_and_mps_is_on_request(pretend):
    pretend("cuda")
    assert devices.pick_device() == "cuda"
    pretend("mps")
    assert (devices.pick_device(), devices.pick_device("MPS")) == ("cpu", "mps")
    pretend()
    with pytest.raises(InputError, match="device=mps can't be used"):
        devices.pick_device("mps")


def test_a_gpu_that_fails_when_used_is_passed_over(pretend):
    pretend("cuda", fault="no kernel image\nand advice")
    assert devices.pick_device() == "cpu"
    with pytest.raises(InputError, match=r"no kernel image\. Use device=cpu"):
        devices.pick_device("cuda")


@pytest.mark.parametrize(("system", "library"), [("darwin", ""), ("win32", ""), ("linux", "musl")])
def test_only_glibc_is_tuned(system, library, monkeypatch):
    monkeypatch.setattr(sys, "platform", system)
    monkeypatch.setattr(platform, "libc_ver", lambda: (library, ""))
    monkeypatch.delattr(devices.ctypes, "CDLL")
    assert devices.keep_freed_memory.__wrapped__() is False


def test_training_leaves_denormals_as_they_were():
    trained("vanilla")
    assert sys.float_info.min / 2 > 0


def test_adam_without_the_fused_kernel_as_on_mps(monkeypatch):
    fused = trained("l2", TOY.replace(steps=3)).network.weights.vector
    monkeypatch.setattr("clmodels.optimizer._fused", lambda tensor: False)
    plain = trained("l2", TOY.replace(steps=3)).network.weights.vector
    torch.testing.assert_close(plain, fused, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_every_method_on_a_real_accelerator(device):
    if not getattr(torch, device).is_available():
        pytest.skip(f"There is no {device} device.")
    protocol = TOY.replace(optimizer="sgd", steps=2, learning_rate=1e-4)
    for name in method_names():
        there, here = (trained(name, protocol, device=each) for each in (device, "cpu"))
        found = there.network.weights.vector.cpu()
        torch.testing.assert_close(found, here.network.weights.vector, rtol=1e-2, atol=1e-3)
