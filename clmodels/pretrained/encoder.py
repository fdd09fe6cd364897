"""A library's model as a module from images in [0, 1] to features."""

from abc import ABC, abstractmethod
from functools import cache
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from clmodels.protocol import Framing


class Encoder(nn.Module, ABC):
    """Takes square images. Those of another size than the model's are resized as it expects."""

    mean: Tensor
    deviation: Tensor
    #: The number of features.
    width: int

    def __init__(self, model: Any, framing: Framing, mean: Any, deviation: Any) -> None:
        super().__init__()
        self.model, self.framing = model, framing
        for name, values in (("mean", mean), ("deviation", deviation)):
            self.register_buffer(name, torch.tensor(values).float().view(-1, 1, 1), False)

    def forward(self, images: Tensor) -> Tensor:
        return self.pooled(self.prepared(images))

    def prepared(self, images: Tensor) -> Tensor:
        """The model's input. Grey becomes colour by broadcasting."""
        if images.shape[-1] != self.framing.side:
            weights = _resizing(images.shape[-1], self.framing, images.device)
            with torch.autocast("cuda", enabled=False):  # bytes after each axis, as in Pillow
                rows = ((images * 255) @ weights.T).round().clamp(0, 255)
                images = (weights @ rows).round().clamp(0, 255) / 255
        return (images.expand(-1, 3, -1, -1) - self.mean) / self.deviation

    def with_prompts(self, images: Tensor, prompts: Tensor) -> Tensor:
        """The outputs at `prompts`, which are tokens to put after the class token."""

        def insert(_module: nn.Module, _inputs: object, tokens: Tensor) -> Tensor:
            return torch.cat([tokens[:, :1], prompts.to(tokens.dtype), tokens[:, 1:]], dim=1)

        assert self.embedding is not None
        with self.embedding.register_forward_hook(insert):
            return self.tokens(self.prepared(images))[:, 1 : 1 + prompts.shape[1]]

    @property
    @abstractmethod
    def embedding(self) -> nn.Module | None:
        """In a plain vision transformer, the module that gives the tokens with their positions."""

    @abstractmethod
    def pooled(self, inputs: Tensor) -> Tensor:
        """What the model's own classifier would get."""

    @abstractmethod
    def tokens(self, inputs: Tensor) -> Tensor:
        """A transformer's last outputs."""


@cache
def _resizing(side: int, framing: Framing, device: torch.device) -> Tensor:
    """Pillow's resizing and the crop, along one axis, as a matrix: new places × old places."""
    impulses = Image.fromarray(np.eye(side, dtype=np.float32))
    resized = impulses.resize((side, framing.resize), Image.Resampling(framing.resample))
    start = framing.margin(framing.resize, framing.side)
    return torch.tensor(np.asarray(resized)[start : start + framing.side]).to(device)
