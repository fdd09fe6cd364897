"""Random crops and flips, different for each image, done on the device in one gather."""

import torch
import torch.nn.functional as F
from torch import Tensor


def crop_and_flip(pixels: Tensor, generator: torch.Generator, *, flip: bool) -> Tensor:
    """Shift each image by up to an eighth of its side, filling with black, and mirror half."""
    count, side, _, _ = pixels.shape
    margin = side // 8
    top, left = torch.randint(2 * margin + 1, (2, count, 1), generator=generator)
    rows, columns = top + torch.arange(side), left + torch.arange(side)
    if flip:
        mirrored = torch.rand(count, 1, generator=generator) < 0.5
        columns = torch.where(mirrored, columns.flip(1), columns)
    rows, columns = torch.stack([rows, columns]).to(pixels.device, non_blocking=pixels.is_cuda)
    framed = F.pad(pixels, (0, 0, margin, margin, margin, margin))
    images = torch.arange(count, device=pixels.device)
    return framed[images[:, None, None], rows[:, :, None], columns[:, None, :]]
