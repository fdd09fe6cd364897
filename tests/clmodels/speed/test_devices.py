import platform
import sys

import pytest
import torch

from clmodels import InputError, Network
from clmodels.methods import method_names
from clmodels.speed import devices, gpu_faults
from clmodels.testing import TOY
from tests.clmodels.helpers import trained

NO_DRIVER = RuntimeError("Found no NVIDIA driver on your system. Please check that you have")
CPU_BUILD = AssertionError("Torch not compiled with CUDA enabled")
NONE_VISIBLE = RuntimeError("No CUDA GPUs are available")
OLD_DRIVER = RuntimeError("The NVIDIA driver on your system is too old (found version 12020).")
OLD_CARD = torch.AcceleratorError(
    "CUDA error: no kernel image is available for execution on the device\nFor debugging consider"
)
OLD_CUDNN = RuntimeError("CUDNN_BACKEND_TENSOR_DESCRIPTOR CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH")


@pytest.fixture
def pretend(monkeypatch, tmp_path):
    """Say what a convolution raises, how many GPUs PyTorch counts, and if the driver has any."""

    def setup(error=None, counted=1, device_file=False):
        def conv2d(images, weight):
            if error:
                raise error
            return images[:, :, :1, :1]

        if device_file:
            (tmp_path / "nvidia0").touch()
        (tmp_path / "nvidiactl").touch()
        monkeypatch.setattr(gpu_faults, "_DEVICE_FOLDER", tmp_path)
        monkeypatch.setattr(torch, "ones", lambda *shape, device: torch.zeros(shape))
        monkeypatch.setattr(torch, "conv2d", conv2d)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: counted)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Tesla V100")
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 0))
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80"])

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    return setup


def test_auto_takes_cuda_and_mps_is_on_request(pretend, monkeypatch):
    pretend()
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    assert [*map(devices.pick_device, ("auto", "MPS", "cpu"))] == ["cuda", "mps", "cpu"]
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    with pytest.raises(InputError, match=r"(?s)device=mps cannot be used.*Apple silicon"):
        devices.pick_device("mps")


@pytest.mark.parametrize(
    ("error", "device_file"),
    [(NO_DRIVER, False), (CPU_BUILD, False), (OLD_DRIVER, False), (NONE_VISIBLE, True)],
)
def test_without_a_gpu_auto_takes_the_cpu_and_cuda_is_refused(error, device_file, pretend):
    pretend(error, counted=0, device_file=device_file)
    assert devices.pick_device() == "cpu"
    with pytest.raises(InputError, match="device=cuda cannot be used"):
        devices.pick_device("cuda")


@pytest.mark.parametrize("error", [NONE_VISIBLE, OLD_DRIVER])
def test_a_hidden_gpu_is_no_gpu(error, pretend, monkeypatch):
    pretend(error, counted=0, device_file=True)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.pick_device() == "cpu"


def test_a_cpu_only_pytorch_beside_a_gpu_trains_on_the_cpu_and_says_so(pretend, caplog):
    pretend(CPU_BUILD, counted=0, device_file=True)
    assert devices.pick_device() == "cpu"
    assert "Training on the CPU. This PyTorch is for the CPU only" in caplog.text
    with pytest.raises(InputError, match="install a PyTorch build for CUDA"):
        devices.pick_device("cuda")


@pytest.mark.parametrize("requested", ["auto", "cuda"])
@pytest.mark.parametrize(
    ("error", "counted", "fix"),
    [
        (OLD_CARD, 1, "V100 has compute capability 7.0, but this PyTorch was built for sm_75, "),
        (OLD_DRIVER, 1, "Update the driver"),
        (OLD_CUDNN, 1, "Install PyTorch in a new virtual environment"),
        (NO_DRIVER, 0, "--gpus all"),
        (RuntimeError("CUDA unknown error"), 0, "Check that nvidia-smi lists the GPU"),
        (RuntimeError("cuDNN error: CUDNN_STATUS_ALLOC_FAILED"), 1, "memory is full"),
    ],
)
def test_a_broken_gpu_is_refused_with_its_cause_and_fix(requested, error, counted, fix, pretend):
    pretend(error, counted, device_file=not counted)
    with pytest.raises(InputError) as raised:
        devices.pick_device(requested)
    cause, advice, way_out = str(raised.value).splitlines()
    assert cause.endswith(str(error).splitlines()[0])
    assert fix in advice
    assert "write device=cpu" in way_out
    assert devices.pick_device("cpu") == "cpu"


@pytest.mark.parametrize(("free", "fix"), [(2**27, "memory is full"), (2**34, "may be damaged")])
def test_a_missing_engine_means_a_full_gpu_only_if_it_is_full(free, fix, pretend, monkeypatch):
    pretend(RuntimeError("GET was unable to find an engine to execute this computation"))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free, 2**35))
    with pytest.raises(InputError, match=fix) as raised:
        devices.pick_device()
    assert isinstance(raised.value, devices.GpuFull) == (fix == "memory is full")


def test_the_folder_of_another_cudnn_is_named(pretend, monkeypatch, tmp_path):
    pretend(OLD_CUDNN)
    (tmp_path / "libcudnn.so.9").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path / 'absent'}:{tmp_path}:")
    with pytest.raises(InputError, match="unset LD_LIBRARY_PATH") as raised:
        devices.pick_device()
    assert f"cuDNN from {tmp_path} instead" in str(raised.value)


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
    monkeypatch.setattr("clmodels.networks.optimizer._fused", lambda tensor: False)
    plain = trained("l2", TOY.replace(steps=3)).network.weights.vector
    torch.testing.assert_close(plain, fused, rtol=1e-3, atol=1e-4)


# A few small steps, so that the devices' rounding does not grow.
BRIEF = TOY.replace(optimizer="sgd", steps=2, learning_rate=1e-4)


def first_weights(run):
    return Network(run.protocol, run.seed, labels=run.network.labels).weights.vector


def same_training(found, run):
    """Whether the weights' changes from the first ones differ by under 5% of the run's."""
    expected = run.network.weights.vector
    return (found.cpu() - expected).norm() < 0.05 * (expected - first_weights(run)).norm()


@pytest.mark.parametrize("name", method_names())
def test_the_comparison_rejects_too_little_training(name):
    run = trained(name, BRIEF)
    expected, untrained = run.network.weights.vector, first_weights(run)
    assert same_training(expected.nextafter(untrained), run)
    assert not same_training(untrained, run)
    assert not same_training(untrained.lerp(expected, 0.9), run)


@pytest.mark.parametrize("name", method_names())
@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_every_method_on_a_real_accelerator(device, name):
    if not getattr(torch, device).is_available():
        pytest.skip(f"There is no {device} device.")
    there, here = (trained(name, BRIEF, device=each) for each in (device, "cpu"))
    assert same_training(there.network.weights.vector, here)
