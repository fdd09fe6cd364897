"""The reconstruction network of Aux-us and Pre-us (thesis Fig. 4.1)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clmodels.cnn import activation_of
from clmodels.network import Network
from clmodels.protocol import Protocol


class Decoder(nn.Module):
    """The core in reverse: its dense layers, then, if it has convolutions, the cnn's."""

    def __init__(self, network: Network, protocol: Protocol) -> None:
        super().__init__()
        hidden = [layer.units for layer in network.layers if layer.dense][:-1]
        self.dense = nn.Sequential()
        inputs = network.width
        for width in reversed(hidden):
            self.dense.extend([nn.Linear(inputs, width), activation_of(protocol)])
            inputs = width

        filters, channels, size = protocol.filters, protocol.channels, protocol.image_size
        if all(layer.dense for layer in network.layers):
            self._shape = (size, size, channels)
            self.dense.append(nn.Linear(inputs, size * size * channels))
            self.convolutions = nn.Sequential()
        else:
            side = -(-size // 4)
            self._shape = (side, side, filters)
            self.dense.extend([nn.Linear(inputs, side * side * filters), activation_of(protocol)])
            self.convolutions = nn.Sequential(
                nn.Conv2d(filters, filters, 3, padding=1),
                activation_of(protocol),
                nn.Upsample(scale_factor=2),
                nn.Conv2d(filters, filters, 3, padding=1),
                activation_of(protocol),
                # The last upsampling is learned, so no wide map is ever made at full size.
                nn.Conv2d(filters, 4 * channels, 1),
                nn.PixelShuffle(2),
            )
        self.to(network.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, features: Tensor) -> Tensor:
        """Logits of the pixels."""
        maps = self.dense(features).unflatten(1, self._shape).permute(0, 3, 1, 2)
        logits: Tensor = self.convolutions(maps)
        return logits

    def loss(self, features: Tensor, images: Tensor) -> Tensor:
        """L_rec: the mean binary cross-entropy over all pixels."""
        logits, size = self(features), images.shape[-1]
        if logits.shape != images.shape:
            logits = logits[..., :size, :size]
        return F.binary_cross_entropy_with_logits(logits, images)
