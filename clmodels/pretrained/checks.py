"""Trying a model on a few images, because its configuration does not tell all that it does."""

from contextlib import ExitStack

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from clmodels.autograd import weights_behind
from clmodels.pretrained.encoder import Encoder
from clmodels.pretrained.framing import framed
from clmodels.pretrained.libraries import Folder, Unsupported, agree


def checked_inputs(encoder: Encoder, folder: Folder) -> Tensor:
    """Two images that are prepared our way, once that has proved to be the library's way too."""
    side = encoder.framing.resize
    patches = np.random.default_rng(0).integers(256, size=(9, 12, 3), dtype=np.uint8)
    image = Image.fromarray(patches).resize((2 * side, 3 * side // 2), Image.Resampling.BICUBIC)
    pixels = torch.tensor(np.asarray(framed(image, encoder.framing.side, encoder.framing)))
    ours = encoder.prepared(pixels.permute(2, 0, 1)[None] / 255)
    theirs = folder.prepared(image.convert("L") if encoder.colours == "L" else image)[None]
    if ours.shape != theirs.shape or ((ours - theirs) * encoder.deviation).abs().mean() > 0.01:
        raise Unsupported(
            "it prepares images in another way than by resizing, cutting a square from the "
            "centre, and normalising each colour"
        )
    return torch.cat([ours, ours.flip(2) / 2])


def check_features(encoder: Encoder, inputs: Tensor, features: Tensor) -> None:
    """They are cached, so they must depend on the image alone. `features` are of `inputs`."""
    if features.ndim != 2:
        raise Unsupported("it pools nothing, so it gives no single row of features for an image")
    if not features.isfinite().all():
        raise Unsupported("some of its features are NaN or infinite")
    if not agree(encoder.pooled(inputs), features):
        raise Unsupported("it gives other features each time that it sees an image")
    if not agree(encoder.pooled(inputs[:1]), features[:1], tolerance=1e-3):
        raise Unsupported("an image's features depend on the other images in its batch")


def adaptable_layers(encoder: Encoder) -> dict[str, nn.Module]:
    """The dense layers or, without any, the plain convolutions."""
    layers = dict(encoder.named_modules())
    dense: dict[str, nn.Module] = {n: e for n, e in layers.items() if isinstance(e, nn.Linear)}
    return dense or {n: e for n, e in layers.items() if type(e) is nn.Conv2d and e.groups == 1}


def layers_in_use(encoder: Encoder) -> dict[str, bool]:
    """Of the adaptable layers that the features depend on: whether the model calls each.

    Where it does not, it only reads the layer's weight.
    """
    layers, called, side = adaptable_layers(encoder), set(), encoder.framing.side
    with ExitStack() as undo, torch.enable_grad():
        undo.callback(encoder.requires_grad_, False)
        for layer in layers.values():
            layer.requires_grad_(True)
            undo.enter_context(layer.register_forward_hook(lambda own, *_: called.add(own)))
        reached = set(weights_behind(encoder(torch.zeros(1, 3, side, side))))
    return {name: each in called for name, each in layers.items() if each.weight in reached}
