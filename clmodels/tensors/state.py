"""Plain state: tensors, numbers and text in lists, tuples and dicts, as `weights_only` loads."""

from typing import Any

import torch
from torch import Tensor, nn


def snapshot(value: Any, device: str | torch.device = "cpu") -> Any:
    """A copy on `device` that shares nothing with `value`. A module gives its `state_dict`."""
    if isinstance(value, Tensor):
        return value.detach().to(device, copy=True)
    if isinstance(value, nn.Module):
        return snapshot(value.state_dict(), device)
    if isinstance(value, dict):
        return {snapshot(key): snapshot(item, device) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(snapshot(item, device) for item in value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError(
        f"A {type(value).__name__} cannot be saved between tasks. A kept() field may hold only "
        "tensors, Python numbers and strings, or lists, tuples and dicts of them."
    )


def count_bytes(value: Any) -> int:
    """The size of the tensors in `value`."""
    if isinstance(value, Tensor):
        return value.numel() * value.element_size()
    if isinstance(value, nn.Module):
        return count_bytes(value.state_dict())
    if isinstance(value, dict):
        return count_bytes(list(value.values()))
    return sum(map(count_bytes, value)) if isinstance(value, list | tuple) else 0
