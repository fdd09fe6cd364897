"""Protocols: the network, the training budget and the number of images."""

import dataclasses
from dataclasses import dataclass
from typing import Literal, Self

from clmodels.errors import InputError, match_name
from clmodels.options import option, options_of, parse_options

NormStats = Literal["shared", "per-task", "per-task-affine", "frozen"]
#: Those that score each task with its own batch norms, and so need its identity.
PER_TASK = ("per-task", "per-task-affine")

# Far above real use. They turn a mistyped size into an error before it takes any memory.
MOST_STEPS = 10**7
MOST_REFERENCE_STEPS = 10**8
MOST_IMAGES = 10**9
MOST_DENSE_LAYERS = 1000


def _images_option(default: int | None, doc: str) -> int | None:
    return option(default, doc, at_least=1, at_most=MOST_IMAGES, none_means="all")


@dataclass(frozen=True)
class Protocol:
    """How every method in a comparison is trained. The defaults are the thesis's."""

    name: str = "thesis"
    network: str = option("cnn", "The backbone: cnn (the thesis's), mlp, resnet18, or FILE.py:NAME")
    filters: int = option(128, "Filters in each convolution of cnn", at_least=1, at_most=4096)
    dense: tuple[int, ...] = option(
        (1024, 256), "Widths of the dense layers of cnn", at_least=1, at_most=65536
    )
    activation: Literal["leaky-relu", "relu"] = option(
        "leaky-relu", "The activation function; leaky-relu has a slope of 0.1"
    )
    steps: int = option(400, "Training steps per task", at_least=1, at_most=MOST_STEPS)
    warmup_steps: int = option(
        0,
        "Steps at the start of each task with the backbone frozen",
        at_least=0,
        at_most=MOST_STEPS,
    )
    reference_steps: int | None = option(
        None,
        "Training steps of the reference; auto is as many as all tasks together",
        at_least=1,
        at_most=MOST_REFERENCE_STEPS,
        none_means="auto",
    )
    batch_size: int = option(100, "Images per step", at_least=2, at_most=65536)
    optimizer: Literal["adam", "sgd"] = option("adam", "The optimiser")
    learning_rate: float = option(1e-4, "The learning rate", above=0, at_most=1e30)
    momentum: float = option(0.9, "Momentum of sgd", at_least=0, at_most=1)
    keep_optimizer: bool = option(False, "Keep the optimiser's state from task to task")
    train_images: int | None = _images_option(100, "Training images per class")
    validation_images: int | None = _images_option(1000, "Maximum validation images per class")
    test_images: int | None = _images_option(None, "Maximum test images per class")
    image_size: int = option(32, "Width and height of an image, in pixels", at_least=8, at_most=512)
    channels: int = option(3, "1 for grey, 3 for colour", at_least=1, at_most=3)

    def __post_init__(self) -> None:
        for name, spec in options_of(Protocol).items():
            object.__setattr__(self, name, spec.parse(getattr(self, name), f"protocol.{name}"))
        if self.channels == 2:
            raise InputError("protocol.channels=2 is not allowed: it must be 1 or 3.")
        if not self.dense:
            raise InputError("protocol.dense needs at least one width, such as 128,64.")
        if len(self.dense) > MOST_DENSE_LAYERS:
            raise InputError(
                f"protocol.dense has {len(self.dense):,} widths, and the limit is "
                f"{MOST_DENSE_LAYERS:,}. Give one width per layer, such as 128,64."
            )
        if self.warmup_steps > self.steps:
            raise InputError(
                f"protocol.warmup_steps={self.warmup_steps} is not allowed: "
                f"it must be at most protocol.steps ({self.steps})."
            )

    def replace(self, **fields: object) -> Self:
        """A copy with some fields changed. Values may be text."""
        return dataclasses.replace(self, **parse_options(Protocol, fields, "protocol."))


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol(
            "quick",
            filters=16,
            dense=(128, 64),
            steps=100,
            batch_size=32,
            learning_rate=3e-4,
            validation_images=100,
            test_images=250,
        ),
        Protocol("thesis"),
        Protocol("thesis-relu", activation="relu"),
        Protocol("thesis-single-head", dense=(1024, 128), steps=700, warmup_steps=100),
    )
}


def is_own(network: str) -> bool:
    """Whether `network` is an import path rather than the name of one of ours."""
    return ":" in network or network.endswith(".py")


def get_protocol(name: str, sequence: str | None = None) -> Protocol:
    """The named protocol, with the thesis's exceptions for its two long sequences."""
    protocol = PROTOCOLS[match_name(name, PROTOCOLS, "protocol")]
    if protocol.name == "thesis-relu" and sequence in ("c100-2", "diverse-2"):
        protocol = protocol.replace(steps=200)
    if sequence == "diverse-2":
        protocol = protocol.replace(test_images=100)
    return protocol
