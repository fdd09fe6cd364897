"""How unlike the memory a new task's images are (proposed in thesis section 6.2)."""

import torch
from torch import Tensor

from clmodels.tensors.images import to_images

MOST_IMAGES = 500
QUANTILES = 16
USUAL = 0.95


def dissimilarity(memory: Tensor, new: Tensor) -> float:
    """The share of the memory's images that would be outliers among the new task's: 0 to 1.

    An outlier is farther from its nearest new image than 95% of the new images are from theirs.
    """
    old, own = _looks(memory), _looks(new)
    if len(own) < 2:
        return 1.0
    nearest_own = torch.cdist(own, own).fill_diagonal_(torch.inf).amin(1)
    outliers = torch.cdist(old, own).amin(1) > nearest_own.quantile(USUAL)
    return float(outliers.float().mean())


def _looks(pixels: Tensor) -> Tensor:
    """Each image's quantiles of brightness, colourfulness and local contrast.

    These tell kinds of image apart, such as photographs and handwriting, more than classes.
    """
    images = to_images(pixels[:: -(-len(pixels) // MOST_IMAGES)].cpu())
    if images.ndim == 2:  # cached features
        return images
    brightness = images.mean(1)
    colourfulness = images.amax(1) - images.amin(1)
    contrast = brightness.diff(dim=1)[:, :, 1:].abs() + brightness.diff(dim=2)[:, 1:].abs()
    levels = (torch.arange(QUANTILES) + 0.5) / QUANTILES
    ranked = [values.flatten(1).sort().values for values in (brightness, colourfulness, contrast)]
    return torch.cat([values[:, (levels * values.shape[1]).long()] for values in ranked], dim=1)
