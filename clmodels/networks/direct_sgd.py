"""Plain SGD on the MLP and its shared head, without autograd.

On a small batch autograd takes longer than the arithmetic. Here each layer's update is one product
that is added into its weights, so no gradient of them is ever stored.
"""

import torch
from torch import Tensor, nn

from clmodels.networks.backbones import is_fast_mlp
from clmodels.networks.network import Network

_relu_backward = torch.ops.aten.threshold_backward.default


def suits(network: Network, head: nn.Module) -> bool:
    protocol = network.protocol
    plain = protocol.optimizer == "sgd" and not (protocol.momentum or protocol.weight_decay)
    simple = protocol.activation == "relu" and protocol.normalise == "none"
    whole = head in network.heads.shared and not protocol.warmup_steps
    whole = whole and protocol.backbone_rate == 1
    return is_fast_mlp(protocol) and network.device.type == "cpu" and plain and simple and whole


class DirectSgd:
    def __init__(self, network: Network) -> None:
        linears = [each for each in network.weights.owner.modules() if isinstance(each, nn.Linear)]
        #: Live views: each layer's weight, its transpose and its bias.
        self._layers = [
            (each.weight.detach(), each.weight.detach().T, each.bias.detach()) for each in linears
        ]
        self._inputs: list[Tensor] = []

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The features and the logits."""
        self._inputs = inputs = [images.flatten(1)]
        *hidden, (_, head, head_bias) = self._layers
        for _, transposed, bias in hidden:
            inputs.append(torch.addmm(bias, inputs[-1], transposed).relu_())
        return inputs[-1], torch.addmm(head_bias, inputs[-1], head)

    def descend(self, gradient: Tensor, rate: float) -> None:
        """Update all layers, given the loss's gradient for the logits of the last `forward`."""
        ones = gradient.new_ones(gradient.shape[0])
        for depth in reversed(range(len(self._layers))):
            (weight, _, bias), inputs, of_outputs = (
                self._layers[depth],
                self._inputs[depth],
                gradient.T,
            )
            if depth:
                gradient = _relu_backward(gradient.mm(weight), inputs, 0)
            weight.addmm_(of_outputs, inputs, alpha=-rate)
            bias.addmv_(of_outputs, ones, alpha=-rate)
