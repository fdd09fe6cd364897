"""Choosing a device, and the process settings under which it trains."""

import ctypes
import logging
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch

from clmodels.errors import InputError, match_name
from clmodels.speed import gpu_faults
from clmodels.speed.acceleration import Acceleration, Precision
from clmodels.speed.detours import avoiding_faults

__all__ = ["is_out_of_memory", "keep_freed_memory", "pick_device"]

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h
# Only PyTorch's own CUDA allocator raises OutOfMemoryError. The rest are known by their text.
_OUT_OF_MEMORY = re.compile(
    r"(CUDA|HIP)( driver| runtime)?( error:)? out of memory|MPS backend out of memory"
    r"|cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY|Error 2: out of memory"
    r"|\b(CU|HIP)[A-Z_]+_ALLOC(ATION)?_FAILED"
)
#: With fewer free bytes, cuDNN may fail to load its kernels.
_LEAST_FREE = 2**30

log = logging.getLogger(__name__)


class GpuFull(InputError):
    """The GPU may well work once some of its memory is free."""


def pick_device(requested: str = "auto") -> str:
    """Resolve auto, cpu, cuda or mps. Auto gives the CPU only without an NVIDIA GPU or CUDA.

    A GPU that is present but does not work raises `InputError`, with the cause and its fix.
    """
    choice = match_name(requested, ("auto", "cpu", "cuda", "mps"), "device")
    device = "cuda" if choice == "auto" else choice
    if device == "cpu":
        return device
    try:
        _try_out(device)
    except Exception as error:  # PyTorch raises several kinds, AssertionError among them
        if choice == "auto" and not gpu_faults.has_gpu(error):
            return "cpu"
        if choice == "auto" and gpu_faults.is_cpu_build(error):  # the user may have chosen it
            log.warning("Training on the CPU. %s", gpu_faults.advice(error))
            return "cpu"
        is_full = is_out_of_memory(error) or (gpu_faults.lacks_engine(error) and _is_full())
        if is_full:
            advice = "The GPU's memory is full. Stop the other programs that use it, or wait."
        elif device == "mps":
            advice = "It needs a Mac with Apple silicon and a recent macOS."
        else:
            advice = gpu_faults.advice(error)
        problem = "This machine has a GPU, but it" if choice == "auto" else f"device={device}"
        cause = str(error).strip().partition("\n")[0]
        raise (GpuFull if is_full else InputError)(
            f"{problem} cannot be used. PyTorch {torch.__version__} says: {cause}\n"
            f"{advice}\nTo train on the CPU instead, write device=cpu."
        ) from error
    return device


def _try_out(device: str) -> None:
    """A wrong driver, GPU, cuDNN or cuBLAS shows only when it is used."""
    if device == "mps" and not torch.mps.is_available():  # using it would list every backend
        raise RuntimeError("MPS is not available.")
    ones = torch.ones(2, 2, 3, 3, device=device)
    products = torch.conv2d(ones, ones).flatten(1)
    (products @ products).sum().item()


def _is_full() -> bool:
    try:
        return torch.cuda.mem_get_info()[0] < _LEAST_FREE
    except RuntimeError as error:
        return is_out_of_memory(error)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether `error` says that a GPU had too little free memory, whichever library found out."""
    if isinstance(error, torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and _OUT_OF_MEMORY.search(str(error)) is not None


@cache
def keep_freed_memory() -> bool:
    """Have glibc reuse freed memory, where it would unmap and fault in large tensors each step.

    Returns whether it took effect. With any other C library it does nothing.
    """
    if sys.platform != "linux" or platform.libc_ver()[0] != "glibc":
        return False
    mallopt = ctypes.CDLL(None).mallopt
    return bool(mallopt(_M_MMAP_MAX, 0) and mallopt(_M_TRIM_THRESHOLD, 2**31 - 1))


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """Treat denormal numbers as zero. Adam's moments decay into them, and they are very slow."""
    was_flushing = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)


@contextmanager
def computing(device: torch.device, acceleration: Acceleration) -> Iterator[None]:
    """Set PyTorch's process-wide switches for a GPU, and put them back afterwards."""
    with ExitStack() as undo:
        undo.enter_context(avoiding_faults(device, deterministic=acceleration.deterministic))
        if device.type == "cuda":
            undo.enter_context(_allowing_tf32(acceleration.precision))
            if acceleration.deterministic:
                os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
                cudnn = torch.backends.cudnn
                undo.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
                cudnn.benchmark = False
                undo.callback(
                    torch.use_deterministic_algorithms,
                    torch.are_deterministic_algorithms_enabled(),
                    warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
                )
                torch.use_deterministic_algorithms(True)
        yield


@contextmanager
def _allowing_tf32(wanted: Precision) -> Iterator[None]:
    """Set both PyTorch's older TF32 switches and its newer ones.

    While the two disagree, reading an older one raises, and so does `cudnn.flags`. Only the newer
    ones are therefore safe to read.
    """
    backends: Any = torch.backends  # its switches are made at run time
    cudnn, matmul, cpu_matmul = backends.cudnn, backends.cuda.matmul, backends.mkldnn.matmul
    before = [(each, each.fp32_precision) for each in (cudnn.conv, cudnn.rnn, matmul, cpu_matmul)]
    cudnn_before = cudnn.conv.fp32_precision == "tf32"
    matmul_before = "high" if matmul.fp32_precision == "tf32" else "highest"
    if cpu_matmul.fp32_precision == "bf16":
        matmul_before = "medium"

    torch.set_float32_matmul_precision("highest")
    matmul.allow_tf32 = wanted in ("tf32", "bf16")
    cudnn.allow_tf32 = allowed = wanted != "float32"
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "tf32" if allowed else "ieee"
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(matmul_before)
        cudnn.allow_tf32 = cudnn_before
        for kernels, precision in before:
            kernels.fp32_precision = precision


def in_bf16(device: torch.device) -> torch.autocast:
    """Without autocast's cache of rounded weights, which a CUDA graph would never refresh."""
    return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)


def cpu_has_bf16() -> bool:
    """Whether it has x86's or Arm's instructions for bfloat16, and PyTorch can use them."""
    found = map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16", "bf16"))
    return any(found) and bool(torch.backends.mkldnn.is_available())


def precision_warnings(device: str, precision: Precision) -> list[str]:
    if device != "cpu" or precision != "bf16" or cpu_has_bf16():
        return []
    return [
        "This CPU has no instructions for bfloat16 that PyTorch can use, so precision=bf16 is "
        "slower than float32 here, often many times. Start anew without it, or use another machine."
    ]
