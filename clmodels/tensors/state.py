"""Plain state: tensors, numbers and text in lists, tuples and dicts, as `weights_only` loads."""

from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor

_SCALARS = (type(None), bool, int, float, str)


@runtime_checkable
class Stateful(Protocol):
    """A module, or a buffer of examples."""

    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


def snapshot(value: Any, device: str | torch.device = "cpu") -> Any:
    """A copy on `device` that shares nothing with `value`. A module gives its `state_dict`."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, Tensor):
        return value.detach().to(device, copy=True)
    if isinstance(value, Stateful):
        return snapshot(value.state_dict(), device)
    if isinstance(value, dict):
        return {snapshot(key): snapshot(item, device) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(snapshot(item, device) for item in value)
    raise TypeError(
        f"A {type(value).__name__} cannot be saved between tasks. A kept() field may hold only "
        "tensors, Python numbers and strings, or lists, tuples and dicts of them."
    )


def restored(live: Any, saved: Any, device: torch.device) -> Any:
    """`saved` on the device. Where it can, it goes into `live`, which an optimiser may hold."""
    if isinstance(live, Stateful):
        live.load_state_dict(snapshot(saved, device))
    elif isinstance(live, Tensor) and isinstance(saved, Tensor) and live.shape == saved.shape:
        live.detach().copy_(saved)
    else:
        return snapshot(saved, device)
    return live


def count_bytes(value: Any) -> int:
    """The size of the tensors in `value`."""
    if type(value) in _SCALARS:
        return 0
    if isinstance(value, Tensor):
        return value.numel() * value.element_size()
    if isinstance(value, Stateful):
        return count_bytes(value.state_dict())
    if isinstance(value, dict):
        return count_bytes(list(value.values()))
    return sum(map(count_bytes, value)) if isinstance(value, list | tuple) else 0
