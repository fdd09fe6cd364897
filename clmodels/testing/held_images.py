"""Finding the images that an object still holds, in whatever layout."""

import gc
from collections.abc import Iterator
from types import FunctionType, ModuleType

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor


def count_held(root: object, pixels: NDArray[np.uint8]) -> int:
    """How many of the images can be reached from `root`: as bytes, as floats or normalised."""
    images = torch.tensor(pixels).double()
    count, height, width, channels = images.shape
    planes = _standardised(images.flatten(1, 2).mT)
    seen, normalised = set[bytes](), torch.zeros(count, dtype=torch.bool)
    for tensor in _tensors(root):
        if tensor.numel() % pixels[0].size == 0:
            rows = tensor.reshape(-1, pixels[0].size).double()
            seen.update(_signatures(rows), _signatures(rows * 255))
            channels_first = rows.reshape(-1, channels, height * width)
            channels_last = rows.reshape(-1, height * width, channels).mT
            for layout in (channels_first, channels_last):
                correlation = torch.einsum("rcp,icp->ric", _standardised(layout), planes)
                normalised |= (correlation.abs() > 0.999).all(2).any(0)
    exact = torch.tensor([signature in seen for signature in _signatures(images.flatten(1))])
    return int((exact | normalised).sum())


def _signatures(rows: Tensor) -> list[bytes]:
    """An image's sorted values, which no reordering of its axes changes."""
    return [row.tobytes() for row in rows.round().sort().values.numpy()]


def _standardised(planes: Tensor) -> Tensor:
    """Each channel at mean 0 and length 1, which undoes any scale and shift."""
    return F.normalize(planes - planes.mean(-1, keepdim=True), dim=-1)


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
