"""The reconstruction network of Aux-us and Pre-us (thesis Fig. 4.1)."""

from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clmodels.errors import InputError
from clmodels.networks.cnn import MOST_WEIGHTS, activation_of
from clmodels.networks.network import Network
from clmodels.options import added, option
from clmodels.protocol import Protocol
from clmodels.revisions import WITH_PLAIN_DECODER

Design = Literal["plain", "batch-norm"]


def design_option() -> Design:
    doc = "The decoder: batch-norm is the thesis's, and plain is faster"
    plain: dict[str, Design] = dict.fromkeys(WITH_PLAIN_DECODER, "plain")
    return added(option("batch-norm", doc, by_protocol=plain))


def unused_by_decoder(idle: dict[str, str], design: Design, protocol: Protocol) -> dict[str, str]:
    """The decoder is built from these fields, even where the backbone is not."""
    used = {"filters"} if design == "batch-norm" else {"filters", "activation"}
    if design == "plain" and protocol.has_network("mlp"):
        used.remove("filters")
    return {key: why for key, why in idle.items() if key not in used}


def check_decoder_size(network: Network, protocol: Protocol, design: Design = "plain") -> None:
    """Its last dense layer grows with the square of the image's size, whatever the backbone."""
    hidden = [layer.units for layer in network.layers if layer.dense][:-1]
    is_dense = design == "plain" and all(layer.dense for layer in network.layers)
    per_pixel = protocol.channels if is_dense else protocol.filters / 16
    if [*hidden, network.width][0] * per_pixel * protocol.image_size**2 > MOST_WEIGHTS:
        raise InputError(
            f"The decoder of aux-us or pre-us would have over {MOST_WEIGHTS:,} weights. "
            "Lower protocol.image_size or protocol.filters."
        )


def make_decoder(design: Design, network: Network, protocol: Protocol) -> "Reconstruction":
    return (Decoder if design == "plain" else NormalisedDecoder)(network, protocol)


class Reconstruction(nn.Module):
    """From features to the logits of the pixels."""

    def loss(self, features: Tensor, images: Tensor) -> Tensor:
        """L_rec: the mean binary cross-entropy over all pixels."""
        logits, size = self(features), images.shape[-1]
        if logits.shape != images.shape:
            logits = logits[..., :size, :size]
        return F.binary_cross_entropy_with_logits(logits, images)


class Decoder(Reconstruction):
    """The backbone in reverse: its dense layers, then, if it has convolutions, the cnn's."""

    def __init__(self, network: Network, protocol: Protocol) -> None:
        super().__init__()
        check_decoder_size(network, protocol)
        hidden = [layer.units for layer in network.layers if layer.dense][:-1]
        self.dense = nn.Sequential()
        inputs = network.width
        for width in reversed(hidden):
            self.dense.extend([nn.Linear(inputs, width), activation_of(protocol)])
            inputs = width

        filters, channels, size = protocol.filters, protocol.channels, protocol.image_size
        self.convolutions = nn.Sequential()
        if all(layer.dense for layer in network.layers):
            self._shape, self._patch = (1, 1, inputs), size
        else:
            side = -(-size // 4)
            self._shape, self._patch = (side, side, filters), 2
            self.dense.extend([nn.Linear(inputs, side * side * filters), activation_of(protocol)])
            self.convolutions = nn.Sequential(
                nn.Conv2d(filters, filters, 3, padding=1),
                activation_of(protocol),
                # Holds every doubling followed by a 3×3 convolution, for 4/9 of the work.
                nn.ConvTranspose2d(filters, filters, 4, stride=2, padding=1),
                activation_of(protocol),
            )
        # Each position gives a square patch of pixels, so no wide map is ever made at full size.
        self.patches = nn.Linear(self._shape[-1], self._patch**2 * channels)
        self.to(network.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, features: Tensor) -> Tensor:
        """Logits of the pixels."""
        maps = self.dense(features).unflatten(1, self._shape).permute(0, 3, 1, 2)
        patches: Tensor = self.patches(self.convolutions(maps).permute(0, 2, 3, 1))
        rows: Tensor = patches.unflatten(3, (self._patch, -1)).transpose(2, 3)
        side = patches.shape[1] * self._patch
        return rows.reshape(len(features), side, side, -1).permute(0, 3, 1, 2)


class NormalisedDecoder(Reconstruction):
    """As its author built it. The norm on the logits keeps them small, so the loss stays large."""

    def __init__(self, network: Network, protocol: Protocol) -> None:
        super().__init__()
        check_decoder_size(network, protocol, "batch-norm")
        filters, side = protocol.filters, -(-protocol.image_size // 4)
        hidden = [layer.units for layer in network.layers if layer.dense][:-1]
        self.layers = nn.Sequential()
        for sizes in pairwise([network.width, *reversed(hidden), filters * side * side]):
            self.layers.extend([nn.Linear(*sizes), nn.ReLU()])
        self.layers.append(nn.Unflatten(1, (filters, side, side)))
        self.layers.extend([_Doubling(filters), _Doubling(filters)])
        self.layers.extend(_normalised_convolution(filters, protocol.channels))
        self.to(network.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, features: Tensor) -> Tensor:
        logits: Tensor = self.layers(features)
        return logits


class _Doubling(nn.Module):
    def __init__(self, filters: int) -> None:
        super().__init__()
        self.conv, self.norm = _normalised_convolution(filters, filters)

    def forward(self, maps: Tensor) -> Tensor:
        """Doubling and a 3×3 convolution, as a transposed convolution with 4/9 of the work."""
        padded = F.pad(self.conv.weight, (1, 1, 1, 1))
        rows = padded[:, :, 1:] + padded[:, :, :-1]
        weight = (rows[..., 1:] + rows[..., :-1]).flip(2, 3).transpose(0, 1)
        maps = maps.contiguous(memory_format=torch.channels_last)
        return F.relu(self.norm(F.conv_transpose2d(maps, weight, stride=2, padding=1)))


def _normalised_convolution(inputs: int, outputs: int) -> tuple[nn.Conv2d, nn.BatchNorm2d]:
    """A decoder is never evaluated, so it needs no running statistics."""
    return (
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs, track_running_stats=False),
    )
