"""The thesis's convolutional core."""

from collections import OrderedDict
from collections.abc import Callable
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from clmodels.errors import InputError
from clmodels.norm_pool import conv_norm_pool
from clmodels.protocol import Protocol

FAST=True
MOST_WEIGHTS = 10**9


def activation_of(protocol: Protocol) -> nn.Module:
    return nn.ReLU() if protocol.activation == "relu" else nn.LeakyReLU(0.1)


class Block(nn.Module):
    """Convolution, batch norm, pooling, activation.

    The activation is monotonic, so pooling first gives the same result for a quarter of the work.
    """

    def __init__(self, inputs: int, protocol: Protocol, *, pooled: bool) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, protocol.filters, 3, padding=1)
        self.norm = nn.BatchNorm2d(protocol.filters)
        self.activation = activation_of(protocol)
        self.pooled = pooled

    def forward(self, maps: Tensor) -> Tensor:
        if not self.pooled:
            maps = self.norm(self.conv(maps))
        elif FAST and maps.is_cpu and self.norm.training and not self._watched():
            maps = conv_norm_pool(maps, self.conv, self.norm)
        else:
            maps = F.max_pool2d(self.norm(self.conv(maps)), 2)
        activated: Tensor = self.activation(maps)
        return activated

    def _watched(self) -> bool:
        return bool(self.conv._forward_hooks or self.norm._forward_hooks)

    def folded(self) -> Callable[[Tensor], Tensor]:
        """The block in evaluation mode, with the batch norm folded into the convolution."""
        conv, norm = self.conv, self.norm
        assert norm.running_mean is not None
        assert norm.running_var is not None
        statistics = norm.running_mean, norm.running_var, norm.eps
        weight, bias = fuse_conv_bn_weights(
            conv.weight, conv.bias, *statistics, norm.weight, norm.bias
        )

        def forward(maps: Tensor) -> Tensor:
            maps = F.conv2d(maps, weight, bias, padding=1)
            activated: Tensor = self.activation(_pool_values(maps) if self.pooled else maps)
            return activated

        return forward


class FlattenChannelsLast(nn.Module):
    """Flattens in the order of memory, which needs no copy."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)


class Cnn(nn.Sequential):
    """Three convolutions, the first two pooled, then the dense layers."""

    def __init__(self, protocol: Protocol) -> None:
        widths = [protocol.filters * (protocol.image_size // 4) ** 2, *protocol.dense]
        shapes = list(pairwise(widths))
        if sum(inputs * outputs for inputs, outputs in shapes) > MOST_WEIGHTS:
            raise InputError(
                f"This cnn would have over {MOST_WEIGHTS:,} weights. Lower protocol.image_size, "
                "protocol.filters or protocol.dense, or use protocol.network=resnet18."
            )
        layers: OrderedDict[str, nn.Module] = OrderedDict(
            conv1=Block(protocol.channels, protocol, pooled=True),
            conv2=Block(protocol.filters, protocol, pooled=True),
            conv3=Block(protocol.filters, protocol, pooled=False),
            flatten=FlattenChannelsLast(),
        )
        for number, shape in enumerate(shapes, 1):
            layers[f"dense{number}"] = nn.Linear(*shape)
            layers[f"activation{number}"] = activation_of(protocol)
        super().__init__(layers)

    def folded(self) -> Callable[[Tensor], Tensor]:
        """A faster equal of this core in evaluation mode, good until the weights next change."""
        stages = [stage.folded() if isinstance(stage, Block) else stage for stage in self]

        def forward(images: Tensor) -> Tensor:
            for stage in stages:
                images = stage(images)
            return images

        return forward


def _pool_values(maps: Tensor) -> Tensor:
    """2×2 max-pooling without the record of where each maximum lay."""
    height, width = (side // 2 * 2 for side in maps.shape[2:])
    rows = torch.maximum(maps[:, :, 0:height:2], maps[:, :, 1:height:2])
    return torch.maximum(rows[..., 0:width:2], rows[..., 1:width:2])
