"""The parameters that all tasks share as one vector, so that a penalty is one kernel."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


class Weights:
    """Moves the modules' trainable parameters into `vector`; each becomes a view of it."""

    def __init__(self, core: nn.Module, *shared_heads: nn.Module) -> None:
        self.owner = nn.ModuleList([core, *shared_heads])
        self.parameters = [each for each in self.owner.parameters() if each.requires_grad]
        self._strides = [torch.empty_like(parameter).stride() for parameter in self.parameters]
        self._sizes = [parameter.numel() for parameter in self.parameters]
        self._axes = [_order_in_memory(strides) for strides in self._strides]
        self.vector = self.join(parameter.detach() for parameter in self.parameters)
        for parameter, view in self.split(self.vector).items():
            parameter.data = view
        in_heads = sum(each.numel() for head in shared_heads for each in head.parameters())
        self.of_backbone = self.vector[: len(self.vector) - in_heads]

    def join(self, tensors: Iterable[Tensor]) -> Tensor:
        """One tensor a parameter, such as its gradient, laid out like `vector`."""
        pairs = zip(tensors, self._axes, strict=True)
        return torch.cat([(each.permute(axes) if axes else each).ravel() for each, axes in pairs])

    def split(self, vector: Tensor) -> dict[nn.Parameter, Tensor]:
        """Views of a vector like `vector`, each in the shape of its parameter."""
        pieces = zip(self.parameters, vector.split(self._sizes), self._strides, strict=True)
        return {
            parameter: piece.as_strided(parameter.shape, strides)
            for parameter, piece, strides in pieces
        }


def _order_in_memory(strides: tuple[int, ...]) -> list[int]:
    """The axes from the outermost, or nothing if they are in that order already."""
    axes = sorted(range(len(strides)), key=strides.__getitem__, reverse=True)
    return [] if axes == sorted(axes) else axes
