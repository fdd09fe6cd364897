"""Reading autograd's graph. A backward pass would take as much memory as the weights."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor


def inputs_in_graph(result: Tensor) -> Iterator[Any]:
    """Each node of the graph behind `result`, once for each use of it."""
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
