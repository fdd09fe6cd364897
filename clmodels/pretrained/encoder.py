"""A library's model as a module from images in [0, 1] to features."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from clmodels.autograd import without_autocast
from clmodels.protocol import Framing

#: The shares of red, green and blue in grey, as in Pillow.
_LUMA = 0.299, 0.587, 0.114


@dataclass(frozen=True)
class Inputs:
    """How a model wants its images."""

    framing: Framing
    #: One number, or one for each channel.
    mean: Any
    deviation: Any
    #: "L" is grey.
    colours: Literal["RGB", "BGR", "L"]


class Encoder(nn.Module, ABC):
    """Takes square images. Those of another size than the model's are resized as it expects."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, model: Any, inputs: Inputs) -> None:
        super().__init__()
        self.model, self.framing, self.colours = model, inputs.framing, inputs.colours
        for name, values in (("mean", inputs.mean), ("deviation", inputs.deviation)):
            self.register_buffer(name, torch.tensor(values).float().view(-1, 1, 1), False)

    def forward(self, images: Tensor) -> Tensor:
        return self.pooled(self.prepared(images))

    def prepared(self, images: Tensor) -> Tensor:
        """The model's input. Grey becomes colour by broadcasting."""
        if images.shape[-1] != self.framing.side:
            weights = _resizing(images.shape[-1], self.framing, images.device)
            with without_autocast(images.device):
                rows = ((images * 255) @ weights.T).round().clamp(0, 255)  # bytes, as in Pillow
                images = (weights @ rows).round().clamp(0, 255) / 255
        if self.colours != "L":
            images = images.expand(-1, 3, -1, -1)
        elif images.shape[1] == 3:
            images = (images * images.new_tensor(_LUMA).view(3, 1, 1)).sum(1, keepdim=True)
        inputs = (images - self.mean) / self.deviation
        return inputs.flip(1) if self.colours == "BGR" else inputs

    def with_prompts(self, images: Tensor, prompts: Tensor) -> Tensor:
        """The outputs at `prompts`, which are tokens to put after the class token."""

        def insert(_module: nn.Module, _inputs: object, tokens: Tensor) -> Tensor:
            return torch.cat([tokens[:, :1], prompts.to(tokens.dtype), tokens[:, 1:]], dim=1)

        assert self.embedding is not None
        with self.embedding.register_forward_hook(insert):
            return self.tokens(self.prepared(images))[:, 1 : 1 + prompts.shape[1]]

    @property
    def embedding(self) -> nn.Module | None:
        """In a plain vision transformer, the module that gives the tokens with their positions."""
        return None

    @abstractmethod
    def pooled(self, inputs: Tensor) -> Tensor:
        """The features: one row for each image."""

    def tokens(self, inputs: Tensor) -> Tensor:
        """The last outputs of a model that has an `embedding`."""
        raise NotImplementedError


@cache
def _resizing(side: int, framing: Framing, device: torch.device) -> Tensor:
    """Pillow's resizing and the crop, along one axis, as a matrix: new places × old places."""
    impulses = Image.fromarray(np.eye(side, dtype=np.float32))
    resized = impulses.resize((side, framing.resize), Image.Resampling(framing.resample))
    start = framing.margin(framing.resize, framing.side)
    return torch.tensor(np.asarray(resized)[start : start + framing.side]).to(device)
