"""ResNet-18 in the forms that continual-learning papers use. None has pretrained weights."""

import torch.nn.functional as F
from torch import Tensor, nn

from clmodels.protocol import Protocol


def resnet18(protocol: Protocol) -> nn.Module:
    """torchvision's, with the stem for ImageNet's large images."""
    from torchvision import models  # takes seconds to import

    core: nn.Module = models.resnet18()
    core.fc = nn.Identity()
    if protocol.channels != 3:
        core.conv1 = nn.Conv2d(protocol.channels, 64, 7, stride=2, padding=3, bias=False)
    return core


def small_image_resnet18(protocol: Protocol, filters: int) -> nn.Module:
    """With a 3×3 stem and no max-pooling, so that a 32×32 image ends as a 4×4 map."""
    layers: list[nn.Module] = [_normalised_conv(protocol.channels, filters, 3, 1), nn.ReLU()]
    inputs = filters
    for stage in range(4):
        width = filters * 2**stage
        layers += [Residual(inputs, width, stride=2 if stage else 1), Residual(width, width, 1)]
        inputs = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


class Residual(nn.Module):
    def __init__(self, inputs: int, filters: int, stride: int) -> None:
        super().__init__()
        self.first = _normalised_conv(inputs, filters, 3, stride)
        self.second = _normalised_conv(filters, filters, 3, 1)
        same_shape = stride == 1 and inputs == filters
        self.shortcut = (
            nn.Identity() if same_shape else _normalised_conv(inputs, filters, 1, stride)
        )

    def forward(self, maps: Tensor) -> Tensor:
        return F.relu(self.second(F.relu(self.first(maps))) + self.shortcut(maps))


def _normalised_conv(inputs: int, filters: int, size: int, stride: int) -> nn.Module:
    conv = nn.Conv2d(inputs, filters, size, stride, padding=size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(filters))
