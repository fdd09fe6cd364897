"""The choices that trade a GPU's speed against exactness."""

from dataclasses import dataclass
from typing import Literal

from clmodels.options import option, options_of

Precision = Literal["float32", "tf32-conv", "tf32", "bf16"]


@dataclass(frozen=True)
class Acceleration:
    """How a CUDA device trains. Any other device ignores it."""

    precision: Precision = option(
        "tf32-conv",
        "Floating-point precision on a GPU, which changes the results; tf32-conv is PyTorch's own "
        "default, and float32 is exact",
    )
    cuda_graph: bool = option(False, "On a GPU, replay the training step as a CUDA graph")
    deterministic: bool = option(False, "On a GPU, use only deterministic algorithms")

    def __post_init__(self) -> None:
        for name, spec in options_of(Acceleration).items():
            object.__setattr__(self, name, spec.parse(getattr(self, name)))


USUAL = Acceleration()
PLAIN = Acceleration("float32", cuda_graph=False)
