"""Ways around GPU kernels that fail. Each gives the result that the kernel should give."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


@contextmanager
def avoiding_faults(device: torch.device, *, deterministic: bool) -> Iterator[None]:
    """For all code that runs meanwhile, a user's and a library's too."""
    with ExitStack() as detours:
        if device.type == "mps":
            detours.enter_context(_ChannelsFirst())
        if device.type == "cuda" and deterministic:
            detours.enter_context(_ResizingOnTheCpu())
        if device.type == "cuda" and (native := getattr(torch.backends, "python_native", None)):
            # Since 2.14 some products go to Triton, which needs a C compiler. cuBLAS does not.
            detours.enter_context(native.operations_disabled("bmm"))
        yield


class _ChannelsFirst(TorchFunctionMode):
    """On Apple's GPU, batch norm and pooling crash or give wrong gradients on channels-last maps.

    See PyTorch's issues 175189 and 175190. The weights keep the layout that they have elsewhere.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if not (args and ("pool" in name or name == "batch_norm")):
            return func(*args, **kwargs or {})
        result = func(args[0].contiguous(), *args[1:], **kwargs or {})
        if isinstance(result, Tensor) and result.requires_grad:
            result.register_hook(lambda given: None if given is None else given.contiguous())
        return result


class _ResizingOnTheCpu(TorchFunctionMode):
    """CUDA has no deterministic gradient for these, which resize a position embedding."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        smooth = kwargs.get("mode") == "bicubic" or kwargs.get("antialias")
        if func is F.interpolate and smooth and args[0].requires_grad:
            return func(args[0].cpu(), *args[1:], **kwargs).to(args[0].device)
        return func(*args, **kwargs)
