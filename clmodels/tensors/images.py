"""Images on the device. They are stored as bytes and become floats a batch at a time."""

import hashlib
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def to_pixels(array: NDArray[np.uint8], device: torch.device) -> Tensor:
    """Bytes shaped images × height × width × channels, copied to the device."""
    return torch.tensor(np.ascontiguousarray(array)).to(device)


def to_images(pixels: Tensor) -> Tensor:
    """What a network takes: floats in [0, 1], images × channels × height × width."""
    return pixels.permute(0, 3, 1, 2).float().div_(255)


def chunks(pixels: Tensor) -> Iterator[slice]:
    """Slices for a pass over `pixels`: on the CPU, few enough images to stay in its cache."""
    count, height, width, _ = pixels.shape
    size = max(1, (32 if pixels.is_cpu else 512) * 32 * 32 // (height * width))
    return (slice(start, start + size) for start in range(0, count, size))


def mixed_batches(pixels: Tensor, size: int) -> tuple[Tensor, ...]:
    """Image numbers in batches of about `size`, shuffled by a hash of each image's own pixels.

    The same images thus share a batch, in whatever order they are given, and on every device.
    """
    hashes = [hashlib.sha256(image.tobytes()).digest() for image in pixels.cpu().numpy()]
    order = torch.tensor(sorted(range(len(hashes)), key=hashes.__getitem__)).to(pixels.device)
    return order.tensor_split(max(1, len(order) // size))
