"""From `protocol.network` to a loaded model. A process loads each model once."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image

from clmodels.errors import InputError
from clmodels.pretrained.encoder import Encoder
from clmodels.pretrained.files import (
    CONFIG,
    EXAMPLE,
    Files,
    commit_of,
    find_files,
    hash_of,
    is_timm,
    read_json,
)
from clmodels.pretrained.framing import framed
from clmodels.pretrained.libraries import Preparation, Unsupported, from_timm, from_transformers
from clmodels.protocol import Pretrained, Protocol

_CPU = torch.device("cpu")
#: Both by the model's hash.
_files: dict[str, Files] = {}
_encoders: dict[tuple[str, torch.device], Encoder] = {}


def pinned(protocol: Protocol, commit: str | None = None) -> Protocol:
    """With `pretrained` filled in, if its network is such a model. This may download it."""
    if protocol.pretrained or protocol.tuning == "scratch":
        return protocol
    files = find_files(protocol.network, commit)
    _files[found := hash_of(files)] = files
    encoder = _loaded(protocol.network, found)
    commit = commit_of(protocol.network, files)
    model = Pretrained(found, encoder.width, encoder.framing, commit=commit)
    return replace(protocol, pretrained=model)


def files_of(protocol: Protocol) -> Files:
    """Of a pinned protocol's model. They must still be the same."""
    assert protocol.pretrained
    wanted = protocol.pretrained.hash
    if wanted not in _files:
        files = find_files(protocol.network, protocol.pretrained.commit)
        if (found := hash_of(files)) != wanted:
            raise InputError(
                f"The weights of {protocol.network} have changed: their hash was {wanted} and is "
                f"now {found}. Give a folder with the earlier files, or train again."
            )
        _files[wanted] = files
    return _files[wanted]


def use_files(files: Files) -> None:
    """Take these for the model with their hash, whatever its name. A worker gets them this way."""
    _files[hash_of(files)] = files


def frozen_encoder(protocol: Protocol, device: torch.device = _CPU) -> Encoder:
    """The one that all runs of this process share. Change only a copy of it."""
    assert protocol.pretrained
    wanted = protocol.pretrained.hash
    if (wanted, device) not in _encoders:
        if (wanted, _CPU) not in _encoders:
            files_of(protocol)
        encoder = _loaded(protocol.network, wanted)
        _encoders[wanted, device] = encoder if device == _CPU else deepcopy(encoder).to(device)
    return _encoders[wanted, device]


def _loaded(network: str, its_hash: str) -> Encoder:
    if (its_hash, _CPU) not in _encoders:
        try:
            _encoders[its_hash, _CPU] = _load(_files[its_hash])
        except InputError:
            raise
        except Exception as error:  # the libraries raise all kinds on files that they can't use
            cause = " ".join(str(error).split())[:500].rstrip(".")
            if not isinstance(error, Unsupported):
                cause = f"loading it failed ({type(error).__name__}: {cause})"
            raise InputError(
                f"protocol.network={network} can't be used, because {cause}. If its files are "
                f"damaged, get them again. Otherwise choose another model, such as {EXAMPLE}."
            ) from error
    return _encoders[its_hash, _CPU]


def _load(files: Files) -> Encoder:
    load = from_timm if is_timm(read_json(files[CONFIG])) else from_transformers
    # The library finds no file but those of the hash, and its draws disturb no run's.
    with TemporaryDirectory() as folder, torch.random.fork_rng([]), torch.no_grad():
        for name, path in files.items():
            Path(folder, name).symlink_to(path)
        encoder, preparation = load(Path(folder))
        encoder.eval().requires_grad_(False)
        _, encoder.width = encoder.pooled(_checked_input(encoder, preparation)).shape
    return encoder


def _checked_input(encoder: Encoder, preparation: Preparation) -> torch.Tensor:
    """An image that is prepared our way, once that has proved to be the library's way too."""
    side = encoder.framing.resize
    patches = np.random.default_rng(0).integers(256, size=(9, 12, 3), dtype=np.uint8)
    image = Image.fromarray(patches).resize((2 * side, 3 * side // 2), Image.Resampling.BICUBIC)
    pixels = torch.tensor(np.asarray(framed(image, encoder.framing.side, encoder.framing)))
    ours, theirs = encoder.prepared(pixels.permute(2, 0, 1)[None] / 255), preparation(image)[None]
    if ours.shape != theirs.shape or ((ours - theirs) * encoder.deviation).abs().mean() > 0.01:
        raise Unsupported(
            "it prepares images in another way than by resizing, cutting a square from the "
            "centre, and normalising three colours"
        )
    return ours
