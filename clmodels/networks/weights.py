"""The backbone's parameters as one vector, so that a penalty is one line and one kernel."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


class Weights:
    """Moves the trainable parameters of `core` into `vector`; each becomes a view of it."""

    def __init__(self, core: nn.Module) -> None:
        self.parameters = [parameter for parameter in core.parameters() if parameter.requires_grad]
        self._strides = [torch.empty_like(parameter).stride() for parameter in self.parameters]
        self._sizes = [parameter.numel() for parameter in self.parameters]
        self._axes = [
            sorted(range(len(strides)), key=strides.__getitem__, reverse=True)
            for strides in self._strides
        ]
        self.vector = self.join(parameter.detach() for parameter in self.parameters)
        for parameter, view in self.split(self.vector).items():
            parameter.data = view

    def join(self, tensors: Iterable[Tensor]) -> Tensor:
        """One tensor a parameter, such as its gradient, laid out like `vector`."""
        pairs = zip(tensors, self._axes, strict=True)
        return torch.cat([tensor.permute(axes).reshape(-1) for tensor, axes in pairs])

    def split(self, vector: Tensor) -> dict[nn.Parameter, Tensor]:
        """Views of a vector like `vector`, each in the shape of its parameter."""
        pieces = zip(self.parameters, vector.split(self._sizes), self._strides, strict=True)
        return {
            parameter: piece.as_strided(parameter.shape, strides)
            for parameter, piece, strides in pieces
        }
