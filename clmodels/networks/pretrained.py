"""A pretrained model as the backbone: frozen, with LoRA adapters, or with all weights training."""

from collections.abc import Callable
from copy import deepcopy
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from clmodels.pretrained.encoder import Encoder
from clmodels.pretrained.libraries import library
from clmodels.pretrained.loading import frozen_encoder
from clmodels.protocol import Protocol
from clmodels.speed.acceleration import PLAIN
from clmodels.speed.dense import wide_dense_layers
from clmodels.speed.devices import computing, flushing_denormals, keep_freed_memory
from clmodels.tensors.images import to_images, to_pixels


class Frozen(nn.Module):
    """Passes cached features on. The model is loaded only for images, and is in no checkpoint."""

    def __init__(self, protocol: Protocol) -> None:
        super().__init__()
        self._protocol = protocol
        #: A method's own way from the model and images to features, as with prompts.
        self.steering: Callable[[Encoder, Tensor], Tensor] | None = None

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim == 2:
            return images
        encoder = frozen_encoder(self._protocol, images.device)
        return self.steering(encoder, images) if self.steering else encoder.forward(images)


class Adapted(nn.Module):
    """Only the adapters train: those of the dense layers or, without any, of the convolutions."""

    def __init__(self, protocol: Protocol) -> None:
        super().__init__()
        peft = library("peft")
        self.encoder = deepcopy(frozen_encoder(protocol))
        layers = dict(self.encoder.named_modules())
        dense = [name for name, each in layers.items() if isinstance(each, nn.Linear)]
        convolutions = [
            name for name, each in layers.items() if type(each) is nn.Conv2d and each.groups == 1
        ]
        rank = protocol.lora_rank
        config = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=dense or convolutions)
        peft.inject_adapter_in_model(config, self.encoder)

    def forward(self, images: Tensor) -> Tensor:
        return self.encoder.forward(images)

    def train(self, mode: bool = True) -> Self:
        """The running statistics are a part of the frozen model."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, _BatchNorm):
                module.eval()
        return self


class Standardiser(nn.Module):
    """Gives every model's features the same spread, so that one learning rate suits them all."""

    centre: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(()))

    def fit(self, features: Tensor) -> None:
        """One scale serves all features, because some vary only in later tasks."""
        mean = features.mean(0)
        size, spread = mean.square().mean().sqrt(), (features - mean).square().mean().sqrt()
        spread = torch.where(spread > 1e-6 * size, spread, size)  # equal images have none
        # A class at the origin could win only by the bias, which Adam moves too slowly.
        self.centre.copy_(mean * (1 - spread / (2 * size)).nan_to_num(0).clamp(min=0))
        self.scale.copy_(torch.where(spread > 0, 1 / spread, 1))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.centre) * self.scale


def pretrained_core(protocol: Protocol) -> nn.Module:
    if protocol.tune == "all":
        return deepcopy(frozen_encoder(protocol)).requires_grad_(True)
    return Frozen(protocol) if protocol.tune == "head" else Adapted(protocol)


def features_of(protocol: Protocol, device: str, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
    """For the cache, which all devices share. So a GPU computes them in single precision."""
    keep_freed_memory()
    on = torch.device(device)
    encoder = frozen_encoder(protocol, on)
    with torch.no_grad(), flushing_denormals(), computing(on, PLAIN), wide_dense_layers(on):
        features = encoder.forward(to_images(to_pixels(pixels, on)))
    return features.contiguous().cpu().numpy()
