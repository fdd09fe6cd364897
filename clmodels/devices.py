"""Choosing a device, and the process settings under which it trains."""

import ctypes
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch

from clmodels.acceleration import Acceleration
from clmodels.errors import InputError, match_name

__all__ = ["is_out_of_memory", "keep_freed_memory", "pick_device"]

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h
# Only PyTorch's own CUDA allocator raises OutOfMemoryError. The rest are known by their text.
_OUT_OF_MEMORY = re.compile(
    r"(CUDA|HIP)( driver| runtime)?( error:)? out of memory|MPS backend out of memory"
    r"|cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY|Error 2: out of memory"
    r"|\b(CU|HIP)[A-Z_]+_ALLOC(ATION)?_FAILED"
)


def pick_device(requested: str = "auto") -> str:
    """Resolve auto, cpu, cuda or mps. Auto takes CUDA only if a convolution runs on it."""
    device = match_name(requested, ("auto", "cpu", "cuda", "mps"), "device")
    if device == "auto":
        return "cpu" if _fault("cuda") else "cuda"
    if device != "cpu" and (fault := _fault(device)):
        raise InputError(f"device={device} can't be used: {fault}. Use device=cpu.")
    return device


@cache
def _fault(device: str) -> str | None:
    if not getattr(torch, device).is_available():
        return f"PyTorch {torch.__version__} finds no such device"
    try:  # a driver or a card that this build of PyTorch does not support fails only when used
        ones = torch.ones(1, 1, 3, 3, device=device)
        torch.conv2d(ones, ones).item()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return None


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
    """Set PyTorch's process-wide switches for a CUDA device, and put them back afterwards."""
    with ExitStack() as undo:

        def switch(owner: object, name: str, value: object) -> None:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        if device.type == "cuda":
            cudnn: Any = torch.backends.cudnn  # its switches are made at run time
            # Left to itself, PyTorch rounds convolutions to TF32 but not matrix products.
            arithmetic = "ieee" if acceleration.precision == "float32" else "tf32"
            for kernels in (torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn):
                switch(kernels, "fp32_precision", arithmetic)
            if acceleration.deterministic:
                os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
                switch(cudnn, "benchmark", False)
                undo.callback(
                    torch.use_deterministic_algorithms,
                    torch.are_deterministic_algorithms_enabled(),
                    warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
                )
                torch.use_deterministic_algorithms(True)
        yield


def in_bf16(device: torch.device) -> torch.autocast:
    """Without autocast's cache of rounded weights, which a CUDA graph would never refresh."""
    return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)
