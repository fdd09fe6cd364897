"""Networks of the kinds that users bring."""

import torch
from torch import nn


class Plain(nn.Module):
    """Calls view(), works in place and has dropout, as much code in the wild does."""

    def __init__(self, protocol):
        super().__init__()
        self.conv = nn.Conv2d(protocol.channels, 4, (3, 2), stride=2, padding=(2, 1), dilation=2)
        self.norm = nn.BatchNorm2d(4)
        self.dense = nn.Linear(4 * (protocol.image_size // 2) ** 2, 12)
        self.dropout = nn.Dropout(0.2)

    def forward(self, images):
        maps = self.norm(self.conv(images)).relu_()
        return self.dropout(self.dense(maps.view(len(maps), -1)).relu_())


class Odd(nn.Module):
    """Has every kind of parameter for which per-image gradients have no shortcut."""

    def __init__(self):
        super().__init__()
        self.grouped = nn.Conv2d(3, 6, 3, groups=3)
        self.frozen = nn.Linear(6, 6).requires_grad_(False)
        self.over_tokens = nn.Linear(6, 6)
        self.norm = nn.LayerNorm(6)
        self.twice = nn.Linear(6, 6)
        self.gain = nn.Parameter(torch.ones(6))
        self.unused = nn.Linear(2, 2)
        self.last = nn.Linear(6, 5, bias=False)

    def forward(self, images):
        tokens = self.over_tokens(self.frozen(self.grouped(images).flatten(2).mT))
        hidden = self.twice(self.twice(self.norm(tokens).mean(1)).tanh())
        return self.last(hidden * self.gain)


def batch_statistics():
    return nn.Sequential(
        nn.Flatten(), nn.Linear(192, 12), nn.BatchNorm1d(12, track_running_stats=False), nn.ReLU()
    )


class Centred(nn.Sequential):
    """Uses its batch's statistics, with no module that shows it."""

    def __init__(self):
        super().__init__(nn.Flatten(), nn.Linear(192, 12))

    def forward(self, images):
        hidden = super().forward(images)
        return (hidden - hidden.mean(0)).relu()


class Pooled(nn.Module):
    """Ends in global pooling. Its padding leaves per-image gradients no shortcut."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 6, 3, padding="same")
        self.dense = nn.Linear(6, 5)

    def rows(self, maps):
        return maps.flatten(1)

    def forward(self, images):
        return self.dense(self.rows(self.conv(images).relu().mean((2, 3), keepdim=True)))


class Squeezed(Pooled):
    def rows(self, maps):
        return maps.squeeze()


def wrong_size():
    return nn.Linear(5, 5)


def no_parameters():
    return nn.Flatten()


def broken():
    raise KeyError("width")


instance = nn.Flatten()


def with_dropout():
    return nn.Sequential(nn.Flatten(), nn.Linear(192, 8), nn.Dropout(0.5))
