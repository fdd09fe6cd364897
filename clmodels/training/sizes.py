"""Starting a method without training it, to find out what can't work or can't fit."""

import torch

from clmodels.data.limits import check_fits
from clmodels.methods.shared.method import Method, start_method
from clmodels.networks.heads import Labels
from clmodels.networks.network import Network
from clmodels.options import options_of
from clmodels.protocol import Protocol, is_own
from clmodels.tensors.state import count_bytes

_CPU, _META = torch.device("cpu"), torch.device("meta")


def check_start(method: Method, protocol: Protocol, labels: Labels) -> Network:
    """What may be large gets tensors that have only a shape. A user's code may need values."""
    ours = not is_own(protocol.network) and all(part.is_built_in() for part in method.parts)
    device = _META if ours and _may_be_large(protocol) else _CPU
    with device if protocol.tuning == "scratch" else _CPU:
        network = Network(protocol, 0, device, labels)
    with device:
        parts = start_method(method, network).parts
    if device == _META:
        weights = count_bytes(network.weights.vector)
        check_fits(weights, "The network's weights", "Choose a smaller network.")
        for part in parts:
            sizes = [name for name, each in options_of(type(part)).items() if each.kind is int]
            keys = " or ".join(f"{part.name}.{name}" for name in sizes)
            check_fits(
                count_bytes(part.kept_state()),
                f"What {part.name} keeps",
                f"Lower {keys}." if keys else "Choose a smaller network.",
            )
    return network


def _may_be_large(protocol: Protocol) -> bool:
    """Such tensors make PyTorch import its compiler, which takes longer than a small network."""
    widths = max(sum(protocol.dense), sum(protocol.mlp))
    wide = protocol.filters > 128 or widths > 2048 or protocol.image_size > 64
    return wide or protocol.tuning != "scratch"
