"""Small tools for autograd and autocast."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor


def inputs_in_graph(result: Tensor) -> Iterator[Any]:
    """Each node of the graph behind `result`, once for each use of it.

    A backward pass would find them too, but take as much memory as the weights.
    """
    pending: list[Any] = [result.grad_fn]
    visited = set()
    while pending:
        if (node := pending.pop()) is not None:
            yield node
            if node not in visited:
                visited.add(node)
                pending += [earlier for earlier, _ in node.next_functions]


def weights_behind(result: Tensor) -> Iterator[Tensor]:
    """Each weight that `result` depends on, once for each use of it."""
    return (node.variable for node in inputs_in_graph(result) if hasattr(node, "variable"))


def without_autocast(device: torch.device) -> AbstractContextManager[object]:
    """The meta device, which stands in for a GPU in our checks, has no autocast."""
    is_known = torch.amp.autocast_mode.is_autocast_available(device.type)
    return torch.autocast(device.type, enabled=False) if is_known else nullcontext()
