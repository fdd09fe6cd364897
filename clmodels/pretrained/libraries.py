"""What timm and transformers each need to load a model, and how each prepares an image."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from clmodels.errors import InputError
from clmodels.pretrained.encoder import Encoder
from clmodels.pretrained.files import CONFIG, read_json
from clmodels.protocol import Framing

#: The library's own way from an image to the model's input.
Preparation = Callable[[Image.Image], Tensor]


class Unsupported(Exception):
    """Its message completes "The model can't be used, because"."""


def library(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs the package {error.name}, which is not installed. Run "
            "`pip install 'clsweep[pretrained]'`, or `pip install -e '.[pretrained]'` in a "
            "checkout. On a cluster, the workers need it too."
        ) from None


class TimmEncoder(Encoder):
    @property
    def embedding(self) -> nn.Module | None:
        plain = type(self.model).__name__ == "VisionTransformer"
        return self.model.patch_drop if plain and self.model.cls_token is not None else None

    def pooled(self, inputs: Tensor) -> Tensor:
        features: Tensor = self.model(inputs.contiguous(memory_format=torch.channels_last))
        return features

    def tokens(self, inputs: Tensor) -> Tensor:
        tokens: Tensor = self.model.forward_features(inputs)
        return tokens


def from_timm(folder: Path) -> tuple[Encoder, Preparation]:
    timm = library("timm")
    model = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0)
    model.to(memory_format=torch.channels_last)
    data = timm.data.resolve_model_data_config(model)
    side = data["input_size"][-1]
    framing = Framing(
        side=side,
        resize=math.floor(side / data["crop_pct"]),
        resample=Image.Resampling[data["interpolation"].upper()].value,
        squeezes=data["crop_mode"] == "squash",
        rounds=True,
    )
    encoder = TimmEncoder(model, framing, data["mean"], data["std"])
    return encoder, timm.data.create_transform(**data)


class TransformersEncoder(Encoder):
    @property
    def embedding(self) -> nn.Module | None:
        plain = self.model.config.model_type in ("vit", "deit", "dinov2", "dinov2_with_registers")
        return self.model.embeddings if plain else None

    def pooled(self, inputs: Tensor) -> Tensor:
        output = self.model(pixel_values=inputs)
        pooled: Tensor | None = output.get("pooler_output")
        if pooled is not None:
            return pooled.flatten(1)
        last: Tensor = output.last_hidden_state
        return last[:, 0] if last.ndim == 3 else last.mean((2, 3))

    def tokens(self, inputs: Tensor) -> Tensor:
        tokens: Tensor = self.model(pixel_values=inputs).last_hidden_state
        return tokens


def from_transformers(folder: Path) -> tuple[Encoder, Preparation]:
    transformers, settings = library("transformers"), read_json(folder / CONFIG)
    if settings.get("model_type") not in transformers.CONFIG_MAPPING:
        raise Unsupported(
            "transformers does not know its type, and code that comes with a model is never run"
        )
    # Each of these would have transformers fetch a second model, or a kernel.
    for key in ("backbone", "backbone_config", "is_encoder_decoder", "quantization_config"):
        if settings.get(key):
            raise Unsupported(f"it is not a plain image backbone: its {CONFIG} sets {key}")
    local = {"local_files_only": True, "trust_remote_code": False}
    with _quiet(transformers.utils.logging):
        processor = transformers.AutoImageProcessor.from_pretrained(folder, **local)
        config = transformers.AutoConfig.from_pretrained(folder, **local)
        config._attn_implementation = None  # it may name a kernel on the hub
        whole, report = transformers.AutoModel.from_pretrained(
            folder, config=config, use_safetensors=True, use_kernels=False, dtype=torch.float32,
            output_loading_info=True, **local,
        )  # fmt: skip
    model = getattr(whole, "vision_model", whole)
    if hasattr(getattr(model, "pooler", None), "dense"):
        model.pooler = None  # ViT's classifier reads the class token, and leaves this untrained
    if missing := [key for key in report["missing_keys"] if not key.startswith("pooler.dense")]:
        raise Unsupported(f"its file lacks {len(missing)} of the weights, such as {min(missing)}")
    moments = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    encoder = TransformersEncoder(model, _framing_of(processor), *moments)
    return encoder, lambda image: processor(image, return_tensors="pt")["pixel_values"][0]


def _framing_of(processor: Any) -> Framing:
    shortest = processor.size.get("shortest_edge")
    side = resize = shortest or processor.size["height"]
    squeezes = not shortest
    if getattr(processor, "do_center_crop", False):
        side = processor.crop_size["height"]
    elif shortest and getattr(processor, "crop_pct", None):  # ConvNeXt's, which ResNets share
        squeezes = shortest >= 384
        resize = shortest if squeezes else int(shortest / processor.crop_pct)
    return Framing(side, resize, int(processor.resample), squeezes, rounds=False)


@contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    """It would list the classifier's weights as unused, and draw a bar, in every process."""
    with ExitStack() as undo:
        undo.callback(logging.set_verbosity, logging.get_verbosity())
        if logging.is_progress_bar_enabled():
            undo.callback(logging.enable_progress_bar)
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        yield
