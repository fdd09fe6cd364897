"""Backbones: the part of the network that all tasks share, from images to features."""

import inspect
from collections import OrderedDict
from collections.abc import Callable

from torch import nn

from clmodels.errors import InputError, match_name
from clmodels.networks.cnn import Cnn, activation_of
from clmodels.own_code.imports import describe, load_object
from clmodels.protocol import Protocol, is_own

MLP_WIDTHS = (400, 400)


def mlp(protocol: Protocol) -> nn.Module:
    """The field's usual network for Split MNIST."""
    layers: OrderedDict[str, nn.Module] = OrderedDict(flatten=nn.Flatten())
    inputs = protocol.channels * protocol.image_size**2
    for number, width in enumerate(MLP_WIDTHS, 1):
        layers[f"dense{number}"] = nn.Linear(inputs, width)
        layers[f"activation{number}"] = activation_of(protocol)
        inputs = width
    return nn.Sequential(layers)


def resnet18(protocol: Protocol) -> nn.Module:
    """torchvision's ResNet-18, untrained and without its classifier."""
    from torchvision import models  # takes seconds to import

    core: nn.Module = models.resnet18()
    core.fc = nn.Identity()
    if protocol.channels != 3:
        core.conv1 = nn.Conv2d(protocol.channels, 64, 7, stride=2, padding=3, bias=False)
    return core


BACKBONES: dict[str, Callable[[Protocol], nn.Module]] = {
    "cnn": Cnn,
    "mlp": mlp,
    "resnet18": resnet18,
}


def build_core(protocol: Protocol) -> nn.Module:
    """A new backbone on the CPU, with weights from PyTorch's global generator."""
    if not is_own(protocol.network):
        return BACKBONES[match_name(protocol.network, BACKBONES, "network")](protocol)
    build, core = load_object(protocol.network), None
    if callable(build) and not isinstance(build, nn.Module):
        try:
            wants_protocol = "protocol" in inspect.signature(build).parameters
            core = build(protocol=protocol) if wants_protocol else build()
        except Exception as error:
            raise InputError(f"Building {protocol.network} failed: {describe(error)}") from error
    if not isinstance(core, nn.Module):
        raise InputError(
            f"protocol.network={protocol.network} must name a class or function that returns a "
            "new torch.nn.Module. It must take no argument, or one argument named protocol."
        )
    return core
