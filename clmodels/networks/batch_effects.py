"""Finding out whether a user's backbone treats an image differently in different batches."""

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from clmodels.tensors.streams import seeded, stream


def has_batch_statistics(core: nn.Module) -> bool:
    return any(isinstance(one, _BatchNorm) and one.running_mean is None for one in core.modules())


def mixes_images(core: nn.Module, shape: tuple[int, ...]) -> bool:
    """Whether, in evaluation mode, an image's features depend on the other images in its batch."""
    # An untrained network can hide this, as behind a residual branch that starts at zero.
    if has_batch_statistics(core):
        return True
    images = torch.rand(3, *shape, generator=stream("batch effects"))
    darker = torch.cat([images[:1], images[1:] / 4])
    one, other = (_features(core, batch)[0] for batch in (images, darker))
    return not torch.allclose(one, other, rtol=1e-4, atol=1e-6, equal_nan=True)


def needs_two_images(core: nn.Module, shape: tuple[int, ...], width: int) -> bool:
    """Whether a batch of one fails, or loses its batch axis, as it does after `squeeze()`."""
    try:
        return _features(core, torch.zeros(1, *shape)).flatten(1).shape != (1, width)
    except Exception:  # the user's code may raise anything; two images are known to work
        return True


@torch.no_grad()
def _features(core: nn.Module, images: Tensor) -> Tensor:
    core.eval()
    with seeded(images.device, "batch effects"):  # the same dropout, if any stays on
        features: Tensor = core(images)
    return features
