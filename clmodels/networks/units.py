"""What each unit does on a task, and the two estimates of its importance (thesis chapter 3)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clmodels.networks.layers import Layer, watching
from clmodels.networks.network import Network


def unit_activations(
    network: Network, pixels: Tensor, layers: Sequence[Layer], reduction: str = "norm"
) -> list[Tensor]:
    """h for each layer, images × units, in evaluation mode and clamped at 0.

    A feature map is reduced to one number by its "norm" or its "mean".
    """
    if not layers:
        return []
    latest: dict[nn.Module, Tensor] = {}

    def note(module: nn.Module, _inputs: tuple[Tensor, ...], output: Tensor) -> None:
        active = output.relu()
        if active.ndim > 2 and reduction == "norm":
            active = active.square_().sum((2, 3)).sqrt()
        latest[module] = active.mean((2, 3)) if active.ndim > 2 else active

    def side_by_side(images: Tensor) -> Tensor:
        network.features(images)  # may pass a lone image twice
        return torch.cat([latest[layer.last][: len(images)] for layer in layers], dim=1)

    with network.evaluating(), watching([layer.last for layer in layers], note):
        found = network.map_images(side_by_side, pixels)
    return [each.contiguous() for each in torch.split(found, [layer.units for layer in layers], 1)]


def class_moments(activations: Tensor, targets: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Eqs. 3.10 and 3.11: each class's mean and unbiased variance, classes × units."""
    members = F.one_hot(targets, classes).T.to(activations.dtype)
    counts = members.sum(1, keepdim=True)
    means = members @ activations / counts.clamp(min=1)
    variances = members @ (activations - means[targets]).square() / (counts - 1).clamp(min=1)
    return means, variances


def class_separation(activations: Tensor, targets: Tensor, classes: int) -> Tensor:
    """Fisher's ratio for each unit: the variance of the class means over the mean class variance.

    For two classes this is Eq. 3.12. A dead unit gets 0.
    """
    means, variances = class_moments(activations, targets, classes)
    between = (means - means.mean(0)).square().sum(0) / max(classes - 1, 1)
    return between / variances.mean(0).clamp(min=1e-12)
