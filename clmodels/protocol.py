"""Protocols: the network, the training budget and the number of images."""

import dataclasses
from dataclasses import dataclass
from typing import Literal, Self

from clmodels.errors import InputError, match_name
from clmodels.options import option, options_of, parse_options

NormStats = Literal["shared", "per-task", "per-task-affine", "frozen"]
#: Those that score each task with its own batch norms, and so need its identity.
PER_TASK = ("per-task", "per-task-affine")


@dataclass(frozen=True)
class Protocol:
    """How every method in a comparison is trained. The defaults are the thesis's."""

    name: str = "thesis"
    network: str = option("cnn", "cnn (the thesis's), mlp, resnet18, or FILE.py:NAME")
    filters: int = option(128, "Filters in each convolution of cnn", at_least=1, at_most=4096)
    dense: tuple[int, ...] = option(
        (1024, 256), "Widths of the dense layers of cnn", at_least=1, at_most=65536
    )
    activation: Literal["leaky-relu", "relu"] = option("leaky-relu", "The leak is 0.1")
    steps: int = option(400, "Training steps a task", at_least=1)
    warmup_steps: int = option(0, "First steps of each task with the core frozen", at_least=0)
    reference_steps: int | None = option(
        None, "Steps of the reference; auto is the whole sequence's", at_least=1, none_means="auto"
    )
    batch_size: int = option(100, "Images a step", at_least=2, at_most=65536)
    optimizer: Literal["adam", "sgd"] = option("adam", "The optimiser")
    learning_rate: float = option(1e-4, "The optimiser's rate", above=0)
    momentum: float = option(0.9, "Momentum of sgd", at_least=0, at_most=1)
    keep_optimizer: bool = option(False, "Keep the optimiser's state from task to task")
    train_images: int | None = option(100, "Training images a class", at_least=1, none_means="all")
    validation_images: int | None = option(
        1000, "Most validation images a class", at_least=1, none_means="all"
    )
    test_images: int | None = option(None, "Most test images a class", at_least=1, none_means="all")
    image_size: int = option(32, "Side of the images, in pixels", at_least=8, at_most=512)
    channels: int = option(3, "1 for grey, 3 for colour", at_least=1, at_most=3)

    def __post_init__(self) -> None:
        for name, spec in options_of(Protocol).items():
            object.__setattr__(self, name, spec.parse(getattr(self, name), f"protocol.{name}"))
        if self.channels == 2:
            raise InputError("protocol.channels=2 is not allowed: it must be 1 or 3.")
        if not self.dense:
            raise InputError("protocol.dense needs at least one width, such as 128,64.")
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
