"""Dense layers through oneDNN, for a frozen model on a CPU.

PyTorch gives them to MKL, which uses only half of the vector width of AMD's newer CPUs.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


def wide_dense_layers(device: torch.device) -> AbstractContextManager[object]:
    """Only for work that needs no gradient."""
    wide = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return _ThroughOneDnn() if wide and torch.backends.mkldnn.is_available() else nullcontext()


class _ThroughOneDnn(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return (_linear if func is F.linear else func)(*args, **kwargs or {})


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")
    return outputs
