"""Finding the images that an object still holds, in whatever layout."""

import gc
from collections.abc import Iterator
from types import FunctionType, ModuleType

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def count_held(root: object, pixels: NDArray[np.uint8]) -> int:
    """How many of the images can be reached from `root`, as bytes or as floats."""
    size, held = pixels[0].size, set[bytes]()
    for tensor in _tensors(root):
        if tensor.numel() % size == 0:
            rows = tensor.reshape(-1, size).double()
            held |= _signatures(rows) | _signatures(rows * 255)
    return len(held & _signatures(torch.tensor(pixels).flatten(1).double()))


def _signatures(rows: Tensor) -> set[bytes]:
    """An image's sorted values, which no reordering of its axes changes."""
    return {row.tobytes() for row in rows.round().sort().values.numpy()}


def _tensors(root: object) -> Iterator[Tensor]:
    pending, seen = [root], {id(root): root}
    while pending:
        item = pending.pop()
        found: list[object] = []
        if isinstance(item, Tensor):
            yield item.detach()
            yield item.new_empty(0).set_(item.untyped_storage())  # a view keeps its whole array
        elif isinstance(item, np.ndarray):
            if item.dtype.kind in "uif":
                yield torch.tensor(item.astype(float))
            found = [item.base]
        elif isinstance(item, FunctionType):
            found = [item.__closure__, item.__defaults__]
        elif not isinstance(item, type | ModuleType):
            found = gc.get_referents(item)
        for other in found:
            if id(other) not in seen:
                seen[id(other)] = other
                pending.append(other)
