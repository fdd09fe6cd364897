import platform
import sys

import pytest
import torch

from clmodels import InputError, Network, devices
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


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("Tried to allocate 2.00 GiB"),
        torch.AcceleratorError("CUDA error: out of memory\nCUDA kernel errors might be reported"),
        RuntimeError("CUDA driver error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("cuDNN error: CUDNN_STATUS_ALLOC_FAILED"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        RuntimeError("cuFFT error: CUFFT_ALLOC_FAILED"),
        RuntimeError("cusolver error: CUSOLVER_STATUS_ALLOC_FAILED"),
        RuntimeError("MPS backend out of memory (MPS allocated: 8.1 GB)"),
    ],
)
def test_every_failure_to_allocate_on_a_gpu_is_out_of_memory(error):
    assert devices.is_out_of_memory(error)


@pytest.mark.parametrize(
    "error",
    [
        torch.AcceleratorError("CUDA error: an illegal memory access was encountered"),
        RuntimeError("cuDNN error: CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH"),
        RuntimeError("My method ran out of memory slots"),
        KeyError("CUDA out of memory"),
    ],
)
def test_other_errors_are_not_out_of_memory(error):
    assert not devices.is_out_of_memory(error)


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


# A few small steps, so that the devices' rounding does not grow.
BRIEF = TOY.replace(optimizer="sgd", steps=2, learning_rate=1e-4)


def same_training(found, expected):
    """Whether the weights' changes from the initial ones differ by under 5% of the expected."""
    initial = Network(BRIEF, seed=0).weights.vector
    return (found.cpu() - expected).norm() < 0.05 * (expected - initial).norm()


@pytest.mark.parametrize("name", method_names())
def test_the_comparison_rejects_too_little_training(name):
    expected = trained(name, BRIEF).network.weights.vector
    untrained = Network(BRIEF, seed=0).weights.vector
    assert same_training(expected.nextafter(untrained), expected)
    assert not same_training(untrained, expected)
    assert not same_training(untrained.lerp(expected, 0.9), expected)


@pytest.mark.parametrize("name", method_names())
@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_every_method_on_a_real_accelerator(device, name):
    if not getattr(torch, device).is_available():
        pytest.skip(f"There is no {device} device.")
    there, here = (trained(name, BRIEF, device=each).network.weights for each in (device, "cpu"))
    assert same_training(there.vector, here.vector)
