from torch import nn


def small(protocol):
    pixels = protocol.channels * protocol.image_size**2
    return nn.Sequential(nn.Flatten(), nn.Linear(pixels, 16), nn.ReLU())
